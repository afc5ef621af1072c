//! Windows on a card that serves accesses and atomics alone. Its atomics lose what a processor stores meanwhile.

use std::cell::Cell;

use fastrand::Rng;
use weft_backend::table::{ATOMIC_ADD, ATOMIC_COMPARE_AND_SWAP, ATOMIC_READ, FEATURE_MAPPED_MEMORY};
use weft_core::datatype::{Basic, Buffer, Datatype, Recipe};
use weft_core::reduction::{Builtin, Op};
use weft_core::window::{Action, Form, LockKind, Place, Placement, Window};
use weft_core::{Rank, Source, Tag};
use weft_sim::{Fabric, Job, rank, seeds};

use super::model::follow_a_plan;
use super::{Cells, LONG, MEMORIES, Memory, over, sum};

const INT: &Datatype = Datatype::basic(Basic::Int);

/// With an odd seed the card has only what InfiniBand demands.
fn job(seed: u64, nodes: &[u32]) -> Job {
    let mut far =
        Fabric { busy: 5, started: 50, ..Fabric::plain(Fabric::EVERYTHING & !FEATURE_MAPPED_MEMORY | Fabric::OFFLOAD) };
    if seed % 2 == 1 {
        (far.can.atomics, far.can.wide_atomics) =
            (0, 1 << ATOMIC_READ | 1 << ATOMIC_ADD | 1 << ATOMIC_COMPARE_AND_SWAP);
    }
    Job { far: Some(far), ..Job::plain(seed, nodes.into()) }
        .set("WEFT_WINDOW_EXCHANGE", ["64", "0"][seed as usize / 2 % 2])
}

#[test]
fn random_accesses_match_the_model() {
    for seed in seeds(6) {
        job(seed, &[0, 1, 0]).run(|world| follow_a_plan(world, seed, MEMORIES[seed as usize % 3]));
    }
}

#[test]
fn a_target_that_makes_no_call_is_locked_written_read_and_added_to() {
    for seed in seeds(4) {
        let is_over = Cell::new(false);
        job(seed, &[0, 1]).set("WEFT_PROGRESS", "caller").set("WEFT_WINDOW_EXCHANGE", "64").run(|world| {
            let cells = Cells::new(world, MEMORIES[seed as usize % 3], 101)?;
            let (window, mut out, mut back, mut former) = (&cells.window, [7; 100], [0; 100], [-1]);
            world.barrier()?;
            if world.rank().0 == 0 {
                window.lock(Rank(1), LockKind::Exclusive, false)?;
                window.put(&over(&mut out), cells.place(1, 1, 100, LONG)).and(window.flush(Rank(1)))?;
                window.get(&over(&mut back), cells.place(1, 1, 100, LONG))?;
                for op in [Builtin::Sum, Builtin::Prod] {
                    let place = cells.place(1, 0, 1, LONG);
                    window.accumulate(&over(&mut [5]), &Op::builtin(op), Some(&over(&mut former)), place)?;
                }
                window.unlock(Rank(1))?;
                assert_eq!((back, former), (out, [5]));
                is_over.set(true);
            } else {
                while !is_over.get() {
                    rank::pause();
                }
                assert_eq!(cells.own()[..2], [25, 7]);
            }
            cells.free()
        });
    }
}

/// The owner, its neighbour and a far rank add to the same integers, of both widths, aligned or not, few or many.
#[test]
fn no_update_is_lost_between_the_card_and_the_processors() {
    const BYTES: usize = 2048;
    let uneven =
        Datatype::new(Recipe::HindexedBlock { len: 1, displacements: vec![0, 12], old: LONG.clone() }).unwrap();
    // The displacement, the count and the type at the target, and the type and number of the operands.
    let shapes =
        [(0, 1, LONG, 8, 1), (0, 1, &uneven, 8, 2), (12, 1, LONG, 8, 1), (24, 3, INT, 4, 3), (64, 70, LONG, 8, 70)];
    for seed in seeds(6) {
        job(seed, &[0, 0, 1]).run(|world| {
            let (window, rng) = (
                Window::allocate(world, BYTES, 1, Placement::default())?,
                &mut Rng::with_seed(seed * 4 + u64::from(world.rank().0)),
            );
            let mut counts = [0; 5];
            for _ in 0..4 {
                window.lock(Rank(0), if rng.u8(..4) == 0 { LockKind::Exclusive } else { LockKind::Shared }, false)?;
                for _ in 0..6 {
                    let shape = rng.usize(..shapes.len());
                    let (displacement, count, datatype, width, words) = shapes[shape];
                    let mut ones = 1u64.to_le_bytes()[..width].repeat(words);
                    // SAFETY: the operands outlast the flush.
                    let (ones, place) = (
                        unsafe { Buffer::over(&mut ones) },
                        Place { rank: Some(Rank(0)), displacement, count, datatype },
                    );
                    window
                        .accumulate(&ones, &Op::builtin(Builtin::Sum), None, place)
                        .and(window.flush_local(Rank(0)))?;
                    counts[shape] += 1;
                }
                window.unlock(Rank(0))?;
            }
            sum(world, &mut counts)?;
            if world.rank().0 == 0 {
                // SAFETY: each offset below lies in the window, and no rank writes any more.
                let low_half =
                    |offset| i64::from(unsafe { window.own_part().base.add(offset).cast::<i32>().read_unaligned() });
                let due = [counts[0] + counts[1], counts[1] + counts[2], counts[3], counts[4], counts[4]];
                assert_eq!([0, 12, 32, 64, 64 + 69 * 8].map(low_half), due);
            }
            // SAFETY: nothing uses the window afterwards.
            unsafe { window.free() }
        });
    }
}

/// The holder stays until the others have long parked. Each then raises a cell that only an exclusive lock protects.
#[test]
fn ranks_that_wait_long_for_a_lock_each_get_it() {
    for seed in seeds(4) {
        job(seed, &[0, 0, 1, 2]).run(|world| {
            let (cells, is_first) = (Cells::new(world, Memory::Allocated, 1)?, u64::from(world.rank().0) == seed % 4);
            let (window, mut seen) = (&cells.window, [0]);
            is_first.then(|| window.lock(Rank(0), LockKind::Exclusive, false)).transpose()?;
            world.barrier()?;
            if is_first {
                (0..6000).try_for_each(|_| world.process().progress().map(drop))?;
            } else {
                window.lock(Rank(0), LockKind::Shared, false).and_then(|()| window.unlock(Rank(0)))?;
                window.lock(Rank(0), LockKind::Exclusive, false)?;
            }
            window.get(&over(&mut seen), cells.place(0, 0, 1, LONG)).and(window.flush(Rank(0)))?;
            window.put(&over(&mut [seen[0] + 1]), cells.place(0, 0, 1, LONG)).and(window.unlock(Rank(0)))?;
            world.barrier()?;
            assert_eq!(cells.own(), [if world.rank().0 == 0 { 4 } else { 0 }]);
            cells.free()
        });
    }
}

#[test]
fn a_lock_that_is_never_released_is_still_reported() {
    let run = job(0, &[0, 1]).attempt(|world| {
        let cells = Cells::new(world, Memory::Allocated, 1)?;
        (world.rank().0 == 0).then(|| cells.window.lock(Rank(0), LockKind::Exclusive, false)).transpose()?;
        world.barrier()?;
        (world.rank().0 == 1).then(|| cells.window.lock(Rank(0), LockKind::Shared, false)).transpose()?;
        world.barrier()
    });
    let report = run.failure.expect("the job cannot go on");
    assert!(report.contains("rank 1: waiting in MPI_Win_lock"), "{report}");
}

#[test]
fn a_notification_stays_behind_a_put_that_the_card_carries() {
    for seed in seeds(6) {
        job(seed, &[0, 1]).run(|world| {
            let (process, cells) = (world.process(), Cells::new(world, Memory::Allocated, 2000)?);
            let (window, mut out) = (&cells.window, vec![9; 2000]);
            window.lock_all(true)?;
            if world.rank().0 == 0 {
                let form = Form { request: false, notification: Some(Tag(1)) };
                window.access(Action::Put(&over(&mut out)), cells.place(1, 0, 2000, LONG), form)?;
            } else {
                let arrival = window.notifications(Source::Any, None, 1)?;
                process
                    .start_persistent(arrival)
                    .and_then(|()| process.wait(arrival))
                    .and_then(|_| process.free(arrival))?;
                assert_eq!(cells.own(), out);
            }
            window.unlock_all()?;
            cells.free()
        });
    }
}
