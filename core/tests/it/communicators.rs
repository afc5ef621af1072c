//! Making communicators and topologies, and partitioned messages.

use weft_core::communicator::Grid;
use weft_core::{Class, Comm, Group, Likeness, Mode, Rank, Source, Tag};

use crate::job::*;

fn world_ranks(group: &Group) -> Vec<u32> {
    group.peers().map(|peer| peer.index()).collect()
}

/// Every member hears from every target, under the right rank.
fn assert_connected(comm: &Comm) {
    let own = comm.process().own().index() as u8;
    (0..comm.targets().size()).for_each(|to| send(comm, Rank(to), 0, vec![own]));
    for (from, peer) in comm.targets().peers().enumerate() {
        assert_eq!(receive(comm, Source::Rank(Rank(from as u32)), None, 1).0, [peer.index() as u8]);
    }
}

#[test]
fn a_split_orders_by_key_then_rank_and_leaves_out_the_undefined() {
    run(6, &[], |world| {
        let rank = world.rank().0;
        let part = world.split((rank != 4).then_some(u64::from(rank % 2)), -(rank as i32 / 4)).unwrap();
        let expected = [Some(vec![0, 2]), Some(vec![5, 1, 3])][rank as usize % 2].clone().filter(|_| rank != 4);
        assert_eq!(part.as_ref().map(|part| world_ranks(part.group())), expected);
        part.inspect(assert_connected);
    });
}

#[test]
fn a_split_by_type_keeps_to_nodes_unless_a_colour_spans_them() {
    for seed in weft_sim::seeds(12) {
        let job = weft_sim::Job::random(seed, 7);
        job.run(|world| {
            let own = world.rank().0;
            let is_near = |rank: &u32| job.nodes[*rank as usize] == job.nodes[own as usize];
            for spans in [false, true] {
                // Rank 3 passes MPI_UNDEFINED, and so does not know the type.
                let colour = (own != 3).then_some(if spans { 0 } else { job.nodes[own as usize].into() });
                let part = world.split_by_type(colour, -(own as i32), spans && own != 3)?;
                let expected = (0..7).rev().filter(|rank| *rank != 3 && (spans || is_near(rank))).collect();
                assert_eq!(part.as_ref().map(|part| world_ranks(part.group())), colour.map(|_| expected));
                part.map(|part| part.barrier()).transpose()?;
            }
            Ok(())
        });
    }
}

#[test]
fn a_group_makes_a_communicator_without_the_other_ranks() {
    run(5, &[], |world| {
        for members in [[4, 0, 2, 1], [3, 2, 1, 0]] {
            let group = world.group().include(members).unwrap();
            if group.contains(world.process().own()) {
                let comm = world.create_among(&group, Tag(1)).unwrap().unwrap();
                assert_eq!(comm.group().compare(&group), Likeness::Identical);
                assert_connected(&comm);
            }
        }
    });
}

#[test]
fn intercommunicators_duplicate_split_and_merge() {
    run(5, &[], |world| {
        let (rank, low) = (world.rank().0, world.rank().0 < 2);
        let local = world.split(Some(low.into()), 0).unwrap().unwrap();
        let inter = local.create_inter(Rank(1), || Ok((world.clone(), Rank(if low { 3 } else { 1 }), Tag(5)))).unwrap();
        let copy = inter.dup().unwrap();
        assert_eq!(copy.compare(&inter), Likeness::Congruent);
        assert_eq!(world_ranks(copy.targets()), if low { vec![2, 3, 4] } else { vec![0, 1] });
        assert_connected(&copy);

        let part = inter.split(Some([0, 1, 0, 2, 0][rank as usize]), -(rank as i32)).unwrap();
        let remote = [Some(vec![4, 2]), None, Some(vec![0]), None, Some(vec![0])];
        assert_eq!(part.as_ref().map(|part| world_ranks(part.targets())), remote[rank as usize]);
        part.inspect(assert_connected);
        assert_eq!(world_ranks(inter.merge(low).unwrap().group()), [2, 3, 4, 0, 1]);
    });
}

#[test]
fn a_leader_that_cannot_meet_the_other_fails_its_whole_group() {
    run(3, &[], |world| {
        let error = world.create_inter(Rank(0), || Ok((world.clone(), Rank(9), Tag(0)))).err().unwrap();
        assert!(error.to_string().contains("rank 9 does not exist"), "{error}");
    });
}

#[test]
fn a_grid_slices_into_rows_and_distributed_edges_reach_both_their_ends() {
    run(7, &[], |world| {
        let grid = world.create_grid(Grid::new([(2, false), (3, true)]).unwrap()).unwrap();
        assert_eq!(grid.is_some(), world.rank() != Rank(6));
        if let Some(grid) = grid {
            let (row, first) = (grid.dup().unwrap().slice_grid(&[false, true]).unwrap(), grid.rank().0 / 3 * 3);
            assert_eq!(world_ranks(row.group()), [first, first + 1, first + 2]);
            assert_eq!(row.grid().unwrap().periodic(), [true]);
            assert_eq!(row.graph().unwrap_err().class(), Class::Topology);
        }
        let ring: Vec<_> = (0..7).map(|rank| (Rank(rank), (Rank((rank + 1) % 7), rank as i32))).collect();
        let comm = world.create_distributed_graph(if world.rank() == Rank(3) { &ring } else { &[] }, true).unwrap();
        let (graph, rank) = (comm.distributed_graph().unwrap(), world.rank().0);
        assert_eq!(graph.destinations, [(Rank((rank + 1) % 7), rank as i32)]);
        assert_eq!(graph.sources, [(Rank((rank + 6) % 7), (rank as i32 + 6) % 7)]);
    });
}

#[test]
fn a_partition_arrives_before_the_others_are_ready() {
    run(2, &[], |world| {
        let (process, mut data) = (world.process(), vec![0; 600_000]);
        let sends = world.rank() == Rank(0);
        let request = match sends {
            true => world.partitioned_send(&over(&mut data), 6, Some(Rank(1)), Tag(2)),
            false => world.partitioned_receive(&over(&mut data), 3, Source::Rank(Rank(0)), Some(Tag(2))),
        };
        let request = request.unwrap();
        for round in 0..3 {
            process.start_persistent(request).unwrap();
            if sends {
                data.copy_from_slice(&pattern(round, 600_000));
                process.mark_ready(request, [5, 0, 4]).unwrap();
                assert_eq!(process.mark_ready(request, [4]).unwrap_err().class(), Class::Arg);
                receive(world, Source::Any, Some(2), 0);
                process.mark_ready(request, 1..4).unwrap();
            } else {
                while !process.has_arrived(request, 2).unwrap() {}
                assert!(!process.has_arrived(request, 0).unwrap());
                assert!(data[400_000..] == pattern(round, 600_000)[400_000..]);
                world.send(&over(&mut []), Some(Rank(0)), Tag(2), Mode::Standard).unwrap();
            }
            process.wait(request).unwrap().into_result().unwrap();
            assert!(data == pattern(round, 600_000));
        }
    });
}
