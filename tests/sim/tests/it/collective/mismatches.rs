//! Ranks that disagree about a collective.

use fastrand::Rng;
use weft_sim::{Job, seeds};

use super::model::Kind::*;
use super::model::{Case, Trial};

/// One rank differs from the rest in one way. Some rank must say so, unless all wait and nothing was sent to tell.
#[test]
fn no_mismatch_goes_unnoticed() {
    let kinds = [Barrier, Broadcast, Gather, Scatter, Reduce, Allgather, Alltoall, Allreduce, ReduceScatterBlock, Scan];
    let (mut named, mut tried) = (0, 0);
    for seed in seeds(150) {
        let (rng, ranks) = (&mut Rng::with_seed(seed), 2 + seed as u32 % 4);
        let usual = Case::new(rng.choice(kinds).unwrap(), [1, 40][rng.usize(..2)], rng.u32(..ranks), 0);
        let odd = match (usual.kind, rng.u8(..4)) {
            (Broadcast | Gather | Scatter | Reduce, 0) => Case { root: (usual.root + 1) % ranks, ..usual },
            (Reduce | Allreduce | ReduceScatterBlock | Scan, 1) => Case { ordered: true, ..usual },
            (kind, 2) if kind != Barrier => Case { count: usual.count + 1, ..usual },
            (kind, _) => Case {
                kind: kinds[(kinds.iter().position(|known| *known == kind).unwrap() + rng.usize(1..10)) % 10],
                ..usual
            },
        };
        let culprit = rng.u32(..ranks);
        let run = Job::random(seed, ranks).attempt(|world| {
            world.barrier()?;
            let trial = Trial::new(world, if world.rank().0 == culprit { odd } else { usual })?;
            world.run(&trial.collective)
        });
        let says = |phrase| run.failure.as_ref().is_some_and(|failure| failure.contains(phrase));
        assert!(
            says("mismatched collectives") || says("deadlock"),
            "seed {seed}: {usual:?} and {odd:?}: {:?}",
            run.failure
        );
        named += u32::from(says("mismatched collectives"));
        tried += 1;
    }
    assert!(tried < 100 || named > tried * 3 / 4, "only {named} of {tried} were named");
}
