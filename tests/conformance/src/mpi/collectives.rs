//! Collectives, by the core's algorithms and by the backend's teams.

use fastrand::Rng;
use weft_backend::table::FEATURE_COLLECTIVES;
use weft_core::collective::{Blocks, Collective, Reduction, Root};
use weft_core::datatype::{Basic, Datatype};
use weft_core::reduction::{Builtin, Op};
use weft_core::{Comm, Rank};

use super::over;
use crate::Case;
use crate::case::Verdict;
use crate::data::{pattern, same};

pub const CASES: &[Case] = &[
    Case::mpi("mpi/collectives/by-messages", 5, on_world_and_halves).with(&[("WEFT_TEAMS", "off")]),
    Case::mpi("mpi/collectives/by-teams", 5, on_world_and_halves)
        .with(&[("WEFT_TEAMS", "always")])
        .needing(FEATURE_COLLECTIVES),
];

fn on_world_and_halves(world: &Comm, rng: &mut Rng) -> Verdict {
    let half = world.split(Some((world.rank().0 % 2).into()), -(world.rank().0 as i32))?.ok_or("no communicator")?;
    for words in [0, 1, 300, 20_000] {
        for comm in [world, &half] {
            each_operation(comm, words, Rank(rng.u32(..6) % comm.size()), rng.bool())?;
        }
    }
    Ok(())
}

/// Each rank gives `words` words, or as many for each rank.
fn each_operation(comm: &Comm, words: usize, root: Rank, blocking: bool) -> Verdict {
    let (own, size, bytes) = (comm.rank().0 as usize, comm.size() as usize, 8 * words);
    let inputs: Vec<Vec<u8>> = (0..size).map(|rank| pattern((words + rank) as u64, size * bytes)).collect();
    let block = |rank: usize, place: usize| &inputs[rank][place * bytes..][..bytes];
    let from_all = |place: usize| (0..size).map(|rank| block(rank, place)).collect::<Vec<_>>().concat();
    let word = |rank: usize, at: usize| bytemuck::pod_read_unaligned::<u64>(&inputs[rank][8 * at..][..8]);
    let sums: Vec<u64> = (0..words).map(|at| (0..size).fold(0, |sum, rank| word(rank, at).wrapping_add(sum))).collect();
    let sums: &[u8] = bytemuck::cast_slice(&sums);
    let reducer = Op::builtin(Builtin::Sum).bind(Datatype::basic(Basic::Uint64))?;

    let (mut input, mut output) = (inputs[own].clone(), vec![0u8; size * bytes]);
    let (all_in, all_out) = (over(&mut input), over(&mut output));
    let (one_in, one_out, nothing) = (all_in.part(0..bytes), all_out.part(0..bytes), all_out.part(0..0));
    let check = |name: &str, collective: Collective, expected: &[u8]| -> Verdict {
        match blocking {
            true => comm.run(&collective)?,
            false => _ = comm.process().wait(comm.start(collective)?)?.into_result()?,
        }
        let what = format_args!("{name} of {bytes} bytes on {size} ranks, with the table {}", comm.collective_table());
        same(what, &all_out.part(0..expected.len()).to_vec(), expected)?;
        all_out.unpack(0, &vec![0; size * bytes]);
        Ok(())
    };
    let is_root = comm.rank() == root;
    let at_root = |buffer| if is_root { Clone::clone(buffer) } else { nothing.clone() };
    let sum = |receive| Reduction { send: Some(one_in.clone()), receive, reducer: reducer.clone() };
    let (from_root, root, send) = (root.0 as usize, Root::Rank(root), Some(one_in.clone()));

    check("MPI_Barrier", Collective::Barrier, &[])?;
    one_out.copy_from(&at_root(&one_in));
    check("MPI_Bcast", Collective::Broadcast { data: one_out.clone(), root }, block(from_root, 0))?;
    check("MPI_Allreduce", Collective::Allreduce(sum(one_out.clone())), sums)?;
    check(
        "MPI_Reduce",
        Collective::Reduce { reduction: sum(at_root(&one_out)), root },
        if is_root { sums } else { &[] },
    )?;
    let gather = Collective::Gather { send: send.clone(), receive: Blocks::Even(at_root(&all_out)), root };
    check("MPI_Gather", gather, &if is_root { from_all(0) } else { Vec::new() })?;
    let scatter = Collective::Scatter { send: Blocks::Even(at_root(&all_in)), receive: Some(one_out.clone()), root };
    check("MPI_Scatter", scatter, block(from_root, own))?;
    let receive = Blocks::Even(all_out.clone());
    check("MPI_Allgather", Collective::Allgather { send, receive: receive.clone() }, &from_all(0))?;
    check("MPI_Alltoall", Collective::Alltoall { send: Some(Blocks::Even(all_in.clone())), receive }, &from_all(own))
}
