//! Several VCIs and the progress thread, on the simulator.

use std::cell::Cell;

use weft_core::collective::{Collective, Root};
use weft_core::datatype::{Basic, Datatype};
use weft_core::window::{LockKind, Place, Placement, Window};
use weft_core::{Comm, Mode, Rank, Result, Source, Tag};
use weft_sim::{Job, rank, seeds};

use crate::job::{over, pattern};

/// Communicators as a program at `MPI_THREAD_MULTIPLE` gets them.
fn duplicates(world: &Comm, count: usize) -> Result<Vec<Comm>> {
    world.process().set_serial_calls(false);
    (0..count).map(|_| world.dup()).collect()
}

fn ring_and_broadcast(comm: &Comm, seed: usize) -> Result<()> {
    let (own, size) = (comm.rank().0, comm.size());
    let (next, before) = (Rank((own + 1) % size), Rank((own + size - 1) % size));
    for length in [0, 8, 700, 12_000] {
        let (mut sent, mut received) = (pattern(seed + own as usize, length), vec![0; length]);
        let inbound = (&over(&mut received), Source::Rank(before), Some(Tag(1)));
        comm.exchange((&over(&mut sent), Some(next), Tag(1)), inbound, false).into_result()?;
        assert_eq!(received, pattern(seed + before.0 as usize, length));
        let request = comm.start(Collective::Broadcast { data: over(&mut sent), root: Root::Rank(Rank(0)) })?;
        comm.process().wait(request)?.into_result()?;
        assert_eq!(sent, pattern(seed, length));
    }
    Ok(())
}

#[test]
fn threads_on_different_communicators_get_different_vcis_and_their_own_messages() {
    for seed in seeds(40) {
        Job::random(seed, 3).run(|world| {
            let comms = duplicates(world, 3)?;
            let mut numbers: Vec<usize> = comms.iter().chain([world]).map(Comm::vci_number).collect();
            numbers.sort_unstable();
            numbers.dedup();
            assert_eq!(numbers.len(), 4);
            rank::threads(3, |thread| ring_and_broadcast(&comms[thread], 10 * thread))
                .into_iter()
                .collect::<Result<()>>()
        });
    }
}

#[test]
fn threads_share_vcis_once_their_number_is_reached() {
    for seed in seeds(20) {
        Job::random(seed, 2).set("WEFT_VCIS", "2").run(|world| {
            let comms = duplicates(world, 4)?;
            assert_eq!(world.process().counts().vcis, 2);
            rank::threads(4, |thread| ring_and_broadcast(&comms[thread], thread)).into_iter().collect::<Result<()>>()
        });
    }
}

#[test]
fn a_program_with_one_thread_at_a_time_has_one_vci() {
    let vcis = Job::plain(0, vec![0, 1]).run(|world| world.dup().map(|_copy| world.process().counts().vcis));
    assert_eq!(vcis, [1, 1]);
}

#[test]
fn a_wait_on_one_vci_serves_the_others() {
    for seed in seeds(40) {
        Job::random(seed, 2).set("WEFT_PROGRESS", "caller").run(|world| {
            let (comms, mut long) = (duplicates(world, 2)?, pattern(world.rank().0 as usize, 30_000));
            if world.rank().0 == 0 {
                comms[0].send(&over(&mut long), Some(Rank(1)), Tag(0), Mode::Synchronous)?;
                return comms[1].send(&over(&mut []), Some(Rank(1)), Tag(0), Mode::Standard);
            }
            let receive = comms[0].start_receive(&over(&mut long), Source::Any, None)?;
            comms[1].receive(&over(&mut []), Source::Any, None).into_result()?;
            world.process().wait(receive)?.into_result()?;
            assert_eq!(long, pattern(0, 30_000));
            Ok(())
        });
    }
}

#[test]
fn a_deadlock_of_threads_on_several_vcis_is_reported() {
    for seed in seeds(10) {
        let run = Job::random(seed, 2).attempt(|world| {
            let comms = duplicates(world, 2)?;
            let stuck =
                |thread: usize| comms[thread].receive(&over(&mut []), Source::Any, Some(Tag(70 + thread as i32)));
            // The first thread must be in MPI too, or it might yet send.
            let request = comms[0].start_receive(&over(&mut []), Source::Any, Some(Tag(70)))?;
            stuck(1).into_result().and(world.process().wait(request)?.into_result())
        });
        let failure = run.failure.unwrap();
        assert!(
            failure.starts_with("deadlock") && failure.contains("tag 70") && failure.contains("tag 71"),
            "{seed}: {failure}"
        );
    }
}

/// Computes, with no call of MPI, until another rank says so. The job ends at its step limit if none does.
fn compute_until(done: &Cell<bool>) {
    while !done.get() {
        rank::pause();
    }
}

#[test]
fn a_rank_that_computes_still_sends_and_receives_long_messages() {
    for seed in seeds(60) {
        let (done, computes) = (Cell::new(false), seed as u32 % 2);
        let job = Job { step_limit: 1_000_000, ..Job::random(seed, 2) };
        job.set("WEFT_PROGRESS", "auto").set("WEFT_EAGER_LIMIT", "1000").run(|world| {
            let (own, mut long) = (world.rank().0, pattern(world.rank().0 as usize, 30_000));
            let request = match own {
                0 => world.start_send(&over(&mut long), Some(Rank(1)), Tag(0), Mode::Standard)?,
                _ => world.start_receive(&over(&mut long), Source::Any, None)?,
            };
            if own == computes {
                compute_until(&done);
            }
            world.process().wait(request)?.into_result()?;
            done.set(true);
            assert_eq!(long, pattern(0, 30_000));
            Ok(())
        });
    }
}

#[test]
fn a_rank_that_computes_still_serves_its_window() {
    for seed in seeds(60) {
        let done = Cell::new(false);
        Job { step_limit: 1_000_000, ..Job::random(seed, 2) }.set("WEFT_PROGRESS", "auto").run(|world| {
            let window = Window::allocate(world, 3000, 1, Placement::default())?;
            if world.rank().0 == 0 {
                let place = || Place {
                    rank: Some(Rank(1)),
                    displacement: 0,
                    count: 3000,
                    datatype: Datatype::basic(Basic::Byte),
                };
                let (mut put, mut got) = (pattern(3, 3000), vec![0; 3000]);
                window.lock(Rank(1), LockKind::Exclusive, false)?;
                window.put(&over(&mut put), place())?;
                window.flush(Rank(1))?;
                window.get(&over(&mut got), place())?;
                window.unlock(Rank(1))?;
                assert_eq!(got, put);
                done.set(true);
            }
            compute_until(&done);
            // SAFETY: nothing uses the window's memory afterwards.
            unsafe { window.free() }
        });
    }
}
