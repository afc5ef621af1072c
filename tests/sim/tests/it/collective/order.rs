//! Collectives that overlap, and the orders in which ranks may start them.

use std::cell::Cell;

use fastrand::Rng;
use weft_core::Result;
use weft_sim::{Job, seeds};

use super::model::{Case, Kind, ROOTED, ROOTLESS, Trial};
use super::{check, wait};

fn any_case(rng: &mut Rng, ranks: u32) -> Case {
    let kind = rng.choice([&ROOTED[..], &ROOTLESS].concat()).unwrap();
    Case::new(kind, [1, 5, 60][rng.usize(..3)], rng.u32(..ranks), rng.usize(..))
}

#[test]
fn no_rank_leaves_a_barrier_before_all_have_come() {
    for seed in seeds(60) {
        let (ranks, came) = (2 + seed as u32 % 9, Cell::new(0));
        let algorithm = ["auto", "auto", "dissemination", "binomial"][seed as usize % 4];
        Job::random(seed, ranks).set("WEFT_BARRIER", algorithm).run(|world| {
            for round in 1..=3 {
                came.set(came.get() + 1);
                world.barrier()?;
                assert!(came.get() >= round * ranks);
            }
            Ok(())
        });
    }
}

/// There are enough of them for teams to be set up half way through.
#[test]
fn nonblocking_collectives_overlap_each_other_and_blocking_ones() {
    for seed in seeds(8) {
        Job::random(seed, 3 + seed as u32 % 2).run(|world| {
            let (mut rng, mut open) = (Rng::with_seed(seed), Vec::new());
            for _ in 0..70 {
                let case = any_case(&mut rng, world.size());
                if rng.u8(..6) == 0 {
                    check(world, case, 0)?;
                } else {
                    let trial = Trial::new(world, case)?;
                    open.push((world.start(trial.collective.clone())?, trial));
                }
            }
            Rng::with_seed(world.rank().0.into()).shuffle(&mut open);
            open.into_iter().try_for_each(|(request, mut trial)| wait(world, request).and_then(|()| trial.judge()))
        });
    }
}

#[test]
fn ranks_may_start_persistent_collectives_in_different_orders() {
    for seed in seeds(12) {
        Job::random(seed, 2 + seed as u32 % 3).run(|world| {
            let (mut rng, mut own_rng) = (Rng::with_seed(seed), Rng::with_seed(world.rank().0.into()));
            let prepare = |_| {
                let trial = Trial::new(world, any_case(&mut rng, world.size()))?;
                Ok((world.persistent(trial.collective.clone())?, trial))
            };
            let mut all = (0..8).map(prepare).collect::<Result<Vec<_>>>()?;
            for _ in 0..3 {
                own_rng.shuffle(&mut all);
                all.iter().try_for_each(|(request, _)| world.process().start_persistent(*request))?;
                world.barrier()?;
                all.iter_mut().try_for_each(|(request, trial)| wait(world, *request).and_then(|()| trial.judge()))?;
            }
            all.into_iter().try_for_each(|(request, _)| world.process().free(request))
        });
    }
}

#[test]
fn ranks_may_interleave_blocking_and_nonblocking_calls_differently() {
    for seed in seeds(10) {
        Job::random(seed, 3).run(|world| {
            let mut trial = Trial::new(world, Case::new(Kind::Allreduce, 3, 0, 0))?;
            let barrier_first = world.rank().0 == 1;
            barrier_first.then(|| world.barrier()).transpose()?;
            let request = world.start(trial.collective.clone())?;
            (!barrier_first).then(|| world.barrier()).transpose()?;
            wait(world, request).and_then(|()| trial.judge())
        });
    }
}
