//! Which table a communicator gets, and when a team replaces it.

use weft_core::collective::Operation;
use weft_core::{Comm, Result};
use weft_sim::{Job, live_teams, seeds};

use super::check;
use super::model::{Case, Kind};

fn use_often(comm: &Comm) -> Result<()> {
    (0..30).try_for_each(|_| comm.barrier())
}

/// How many teams all ranks have together, once all have come here. It uses a collective that no team does.
fn teams_of_all(world: &Comm) -> Result<usize> {
    let meet = || check(world, Case::new(Kind::ReduceScatterBlock, 1, 0, 0), 0);
    meet()?;
    let teams = live_teams();
    meet().map(|()| teams)
}

#[test]
fn a_communicator_gets_the_table_for_its_layout() {
    for (nodes, table) in [(vec![0, 0, 0], "node"), (vec![0, 1, 2], "flat"), (vec![0, 1, 0], "parent")] {
        assert_eq!(Job::plain(0, nodes).run(|world| Ok(world.collective_table())), [table; 3]);
    }
}

#[test]
fn a_replaced_table_leaves_the_others_on_the_defaults_and_is_released_with_its_communicator() {
    Job::plain(0, vec![0; 4]).run(|world| {
        let (busy, quiet) = (world.dup()?, world.dup()?);
        quiet.barrier()?;
        assert_eq!(teams_of_all(world)?, 0, "a communicator that is hardly used pays for no team");
        use_often(&busy)?;
        quiet.barrier()?;
        assert!(busy.collective_table().starts_with("node, replaced by sim"));
        assert_eq!([world, &quiet, &busy.dup()?].map(Comm::collective_table), ["node"; 3]);
        assert_eq!(teams_of_all(world)?, 4);
        drop(busy);
        assert_eq!(teams_of_all(world)?, 0);

        use_often(&quiet)?;
        quiet.conclude(Operation::CommFree)?;
        assert_eq!(teams_of_all(world)?, 0);
        Ok(())
    });
}

#[test]
fn a_parent_gets_a_team_on_each_node_and_one_across_them() {
    let tables = Job::plain(0, vec![0, 0, 1]).run(|world| use_often(world).map(|()| world.collective_table()));
    let levels = tables.iter().map(|table| (table.contains("within the node"), table.contains("across nodes")));
    assert_eq!(levels.collect::<Vec<_>>(), [(true, true), (true, false), (false, true)]);
}

#[test]
fn if_one_rank_cannot_set_up_a_team_then_none_has_one() {
    let mut outcomes = std::collections::BTreeSet::new();
    for seed in seeds(30) {
        let mut job = Job::plain(seed, vec![0; 4]).set("WEFT_TEAMS", "always");
        job.near.as_mut().unwrap().refused = 80;
        let ends = job.run(|world| {
            check(world, Case::new(Kind::Allreduce, 5, 0, 0), 0)?;
            Ok((world.collective_table() != "node", teams_of_all(world)?))
        });
        assert!(ends == [(true, 4); 4] || ends == [(false, 0); 4], "seed {seed}: {ends:?}");
        outcomes.insert(ends[0]);
    }
    assert!(outcomes.len() == 2 || seeds(30).count() < 30);
}

#[test]
fn a_forced_algorithm_or_a_setting_keeps_teams_away() {
    let table = |job: Job| job.run(|world| use_often(world).map(|()| world.collective_table())).remove(0);
    assert_eq!(table(Job::plain(0, vec![0; 2]).set("WEFT_TEAMS", "off")), "node");
    let mut forced = Job::plain(0, vec![0; 2]).set("WEFT_BARRIER", "binomial");
    forced.near.as_mut().unwrap().can.collectives = 1 << weft_backend::table::COLLECTIVE_BARRIER;
    assert_eq!(table(forced), "node");
}
