//! Every algorithm and every table, for every root.

use fastrand::Rng;
use weft_backend::settings::{self, Setting};
use weft_core::{Comm, Rank, Result, Tag};
use weft_sim::{Job, seeds};

use super::check;
use super::model::Kind::{self, *};
use super::model::{Case, ROOTED, ROOTLESS};

/// Each setting, with the collectives whose algorithm it forces.
const FAMILIES: [(&Setting, &[Kind]); 10] = [
    (&settings::BARRIER, &[Barrier]),
    (&settings::BCAST, &[Broadcast]),
    (&settings::REDUCE, &[Reduce]),
    (&settings::ALLREDUCE, &[Allreduce]),
    (&settings::ALLGATHER, &[Allgather, Allgatherv]),
    (&settings::ALLTOALL, &[Alltoall, Alltoallv]),
    (&settings::GATHER, &[Gather]),
    (&settings::SCATTER, &[Scatter]),
    (&settings::REDUCE_SCATTER, &[ReduceScatter, ReduceScatterBlock]),
    (&settings::SCAN, &[Scan, Exscan]),
];

fn algorithms(setting: &Setting) -> &'static [&'static str] {
    let settings::Kind::Keyword(["auto", algorithms @ ..]) = setting.kind else { panic!("{}", setting.name) };
    algorithms
}

/// Runs each kind for every root, or with a few sets of switches. A count is fewer words than ranks, or a few more.
fn sweep(comm: &Comm, kinds: &[Kind], seed: u64) -> Result<()> {
    let ranks = comm.process().job().size();
    let mut rng = Rng::with_seed(seed);
    for &kind in kinds {
        let rounds = match ranks {
            _ if ROOTED.contains(&kind) => ranks,
            64 => 1,
            _ => 2,
        };
        let variant = rng.usize(..8);
        for round in 0..rounds {
            let vector = matches!(kind, Broadcast | Reduce | Allreduce | Scan | Exscan);
            let count = if vector {
                [0, 1, 3, ranks as usize + 3, 2 * ranks as usize + 1][rng.usize(..5)]
            } else {
                rng.usize(1..4)
            };
            let variant = if round % 2 == 0 { variant + round as usize / 2 } else { !variant };
            check(comm, Case::new(kind, count, round, variant), rng.usize(..))?;
        }
    }
    Ok(())
}

#[test]
fn every_algorithm_matches_the_model_for_every_root_on_1_to_17_ranks() {
    (1..=17).for_each(sweep_algorithms);
}

#[test]
fn every_algorithm_matches_the_model_for_every_root_on_64_ranks() {
    sweep_algorithms(64);
}

fn sweep_algorithms(ranks: u32) {
    let most = FAMILIES.iter().map(|(setting, _)| algorithms(setting).len()).max().unwrap();
    for (seed, index) in seeds(1).flat_map(|seed| (0..most).map(move |index| (seed, index))) {
        let (mut job, mut kinds) = (Job::plain(seed, (0..ranks).collect()).set("WEFT_TEAMS", "off"), Vec::new());
        for (setting, family) in FAMILIES {
            if let Some(algorithm) = algorithms(setting).get(index) {
                job = job.set(setting.name, algorithm);
                kinds.extend(family);
            }
        }
        job.run(|world| sweep(world, &kinds, seed << 16 | u64::from(ranks) << 8 | index as u64));
    }
}

#[test]
fn the_parent_table_matches_the_model_on_uneven_nodes_for_every_root() {
    for (seed, ranks) in seeds(1).flat_map(|seed| (3..=17).chain([64]).map(move |ranks: u32| (seed, ranks))) {
        let growing = (0..ranks).map(|rank| (rank + 1).ilog2());
        let nodes = if (seed + u64::from(ranks)) % 2 == 0 {
            growing.collect()
        } else {
            (0..ranks).map(|rank| rank * rank % 5).collect()
        };
        let teams = if ranks % 3 == 0 { "always" } else { "off" };
        let kinds = [Barrier, Broadcast, Reduce, Allreduce, Allreduce, Allgather, Gatherv, Scatterv];
        let kinds = if ranks == 64 { &kinds[..6] } else { &kinds };
        Job::plain(seed, nodes).set("WEFT_TEAMS", teams).run(|world| sweep(world, kinds, seed << 8 | u64::from(ranks)));
    }
}

#[test]
fn every_collective_matches_the_model_on_any_backends() {
    for seed in seeds(24) {
        let kinds = [&ROOTED[..], &ROOTLESS].concat();
        Job::random(seed, 2 + seed as u32 % 5).run(|world| {
            let mut rng = Rng::with_seed(seed);
            kinds.iter().try_for_each(|kind| {
                let case = Case::new(*kind, [0, 1, 9, 200][rng.usize(..4)], rng.u32(..world.size()), rng.usize(..));
                check(world, case, rng.usize(..))
            })
        });
    }
}

#[test]
fn pipelines_carry_vectors_of_several_segments() {
    Job::plain(0, vec![0, 1, 2]).set("WEFT_BCAST", "chain").set("WEFT_SCAN", "chain").run(|world| {
        [(Broadcast, 0), (Scan, 0), (Exscan, 1)]
            .into_iter()
            .try_for_each(|(kind, variant)| check(world, Case::new(kind, 66_000, 1, variant), 0))
    });
}

#[test]
fn intercommunicators_match_the_model_for_every_root() {
    for seed in seeds(8) {
        let (first, second) = [(1, 1), (1, 3), (3, 2), (4, 5)][seed as usize % 4];
        let scans = [Scan, Exscan];
        let kinds: Vec<_> = ROOTED.into_iter().chain(ROOTLESS).filter(|kind| !scans.contains(kind)).collect();
        Job::random(seed, first + second).run(|world| {
            let low = world.rank().0 < first;
            let local = world.split(Some(low.into()), 0)?.unwrap();
            let inter =
                local.create_inter(Rank(0), || Ok((world.clone(), Rank(if low { first } else { 0 }), Tag(0))))?;
            sweep(&inter, &kinds, seed)
        });
    }
}
