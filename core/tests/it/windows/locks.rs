//! Passive-target locks.

use fastrand::Rng;
use weft_core::reduction::{Builtin, Op};
use weft_core::window::LockKind;
use weft_core::{Mode, Rank, Source, Tag};
use weft_sim::{Job, seeds};

use super::{Cells, LONG, MEMORIES, Memory, over, sum};

/// Writers raise two cells one after the other, so a reader that sees them differ has shared the lock with one.
#[test]
fn exclusive_locks_exclude_shared_ones_and_lock_all_from_every_node() {
    for seed in seeds(15) {
        Job::random(seed, 4).run(|world| {
            let (cells, rng) = (
                Cells::new(world, MEMORIES[seed as usize % 5], 2)?,
                &mut Rng::with_seed(seed * 8 + u64::from(world.rank().0)),
            );
            let (window, mut raised) = (&cells.window, [0; 4]);
            for _ in 0..8 {
                let (target, kind, mut seen) = (Rank(rng.u32(..2)), rng.u8(..4), [0; 2]);
                match kind {
                    0 => window.lock_all(false)?,
                    1 => window.lock(target, LockKind::Shared, false)?,
                    _ => window.lock(target, LockKind::Exclusive, false)?,
                }
                window.get(&over(&mut seen), cells.place(target.0, 0, 2, LONG)).and(window.flush(target))?;
                assert_eq!(seen[0], seen[1]);
                for cell in (0..2).filter(|_| kind >= 2) {
                    window
                        .put(&over(&mut [seen[0] + 1]), cells.place(target.0, cell, 1, LONG))
                        .and(window.flush(target))?;
                    world.process().progress()?;
                }
                raised[target.0 as usize] += i64::from(kind >= 2);
                if kind == 0 { window.unlock_all()? } else { window.unlock(target)? }
            }
            sum(world, &mut raised)?;
            assert_eq!(cells.own(), [raised[world.rank().0 as usize]; 2]);
            cells.free()
        });
    }
}

#[test]
fn a_rank_that_polls_its_own_window_serves_the_others_meanwhile() {
    for seed in seeds(10) {
        Job::random(seed, 3).run(|world| {
            let cells = Cells::new(world, MEMORIES[seed as usize % 5], 1)?;
            let (window, mut seen) = (&cells.window, [0]);
            while seen[0] < 3 {
                let adds = &mut [i64::from(seen[0] == i64::from(world.rank().0))];
                window.lock(Rank(0), LockKind::Exclusive, false)?;
                window.accumulate(
                    &over(adds),
                    &Op::builtin(Builtin::Sum),
                    Some(&over(&mut seen)),
                    cells.place(0, 0, 1, LONG),
                )?;
                window.unlock(Rank(0))?;
                seen[0] += adds[0];
            }
            cells.free()
        });
    }
}

#[test]
fn a_lock_that_is_never_released_is_reported_with_the_call_that_waits() {
    let run = Job::plain(0, vec![0, 0]).attempt(|world| {
        let cells = Cells::new(world, Memory::Allocated, 1)?;
        if world.rank().0 == 1 {
            world.barrier()?;
            cells.window.lock(Rank(0), LockKind::Shared, false)?;
            return world.send(&over(&mut []), Some(Rank(0)), Tag(0), Mode::Standard);
        }
        cells.window.lock(Rank(0), LockKind::Exclusive, false)?;
        world.barrier()?;
        world.receive(&over(&mut []), Source::Any, None).into_result().map(drop)
    });
    let report = run.failure.expect("the job cannot go on");
    assert!(report.contains("rank 1: waiting in MPI_Win_lock"), "{report}");
}
