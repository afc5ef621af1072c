//! Long messages, by whichever method the backend allows.

use fastrand::Rng;
use weft_core::datatype::{Basic, Buffer, Datatype, Recipe};
use weft_core::{Class, Comm, Mode, Rank, Source, Tag};

use super::{expect, over, send};
use crate::Case;
use crate::case::{Verdict, ensure};
use crate::data::{lengths, pattern, same};

pub const CASES: &[Case] = &[
    Case::mpi("mpi/rendezvous/sizes-both-ways", 2, sizes_both_ways),
    Case::mpi("mpi/rendezvous/strided-and-truncated", 2, strided_and_truncated),
];

/// Both ranks send at once, from and to odd addresses, with receives that are posted early and late.
fn sizes_both_ways(world: &Comm, rng: &mut Rng) -> Verdict {
    let (process, own, other) = (world.process(), world.rank().0, Rank(1 - world.rank().0));
    let link = process.link_to(world.group().peer(other))?;
    let can = process.with_backend(link, |backend| Ok::<_, weft_core::Error>(*backend.capabilities()))?;
    // A frame's header takes 32 bytes of a message.
    let in_messages = [can.max_message - 32, can.piece, can.eager_limit, can.stream_limit];
    let limits = [&in_messages[..], &[can.remote_from, can.split_from, can.max_transfer]].concat();
    for length in [vec![0], lengths(0, &limits, (can.max_message * 512).clamp(1 << 17, 2 << 20))].concat() {
        let (offset, label) = (rng.usize(..16), |rank: u32| length as u64 * 2 + u64::from(rank));
        let (mut out, mut room) = ([vec![0; offset], pattern(label(own), length)].concat(), vec![0; length + 3]);
        let sent = world.start_send(&over(&mut out[offset..]), Some(other), Tag(0), Mode::Standard)?;
        if rng.bool() {
            world.probe(Source::Rank(other), None)?;
        }
        let status = world.receive(&over(&mut room[3..]), Source::Rank(other), None).into_result()?;
        same(
            format_args!("a message of {length} bytes"),
            &room[3..][..status.bytes],
            &pattern(label(other.0), length),
        )?;
        process.wait(sent)?.into_result()?;
    }
    Ok(())
}

fn strided_and_truncated(world: &Comm, _: &mut Rng) -> Verdict {
    const BLOCKS: usize = 3000;
    const BLOCK: usize = 100;
    let old = Datatype::basic(Basic::Byte).clone();
    let every_other = Datatype::new(Recipe::Vector { count: BLOCKS, len: BLOCK, stride: 2 * BLOCK as isize, old })?;
    let (data, mut spread) = (pattern(1, BLOCKS * BLOCK), vec![0; 2 * BLOCKS * BLOCK]);
    // SAFETY: the vector outlives the blocking calls below.
    let strided = unsafe { Buffer::new(spread.as_mut_ptr(), 1, &every_other) };
    if world.rank().0 == 0 {
        send(world, 1, 0, 1, data.len())?;
        expect(world, 1, None, 1, data.len())?;
        send(world, 1, 0, 1, data.len())?;
        return send(world, 1, 0, 2, 8);
    }
    world.receive(&strided, Source::Any, None).into_result()?;
    let gaps = data.chunks(BLOCK).flat_map(|block| [block, &[0; BLOCK]]);
    same("a message received with a stride", &spread, &gaps.collect::<Vec<_>>().concat())?;
    world.send(&strided, Some(Rank(0)), Tag(0), Mode::Standard)?;

    let mut short = vec![0; 100_002];
    let error = world.receive(&over(&mut short[..100_001]), Source::Any, None).error;
    ensure!(error.as_ref().is_some_and(|error| error.class() == Class::Truncate), "a short buffer gave {error:?}");
    same("a truncated message", &short, &[&data[..100_001], &[0]].concat())?;
    expect(world, 0, None, 2, 8).map(drop)
}
