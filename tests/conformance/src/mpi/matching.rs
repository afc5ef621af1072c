//! Which receive gets which message.

use fastrand::Rng;
use weft_core::{Comm, Mode, Rank, Source, Tag};

use super::{expect, over, send};
use crate::Case;
use crate::case::{Verdict, ensure};
use crate::data::{pattern, same};

pub const CASES: &[Case] = &[
    Case::mpi("mpi/matching/wildcards-keep-order", 4, wildcards_keep_order),
    Case::mpi("mpi/matching/flood-out-of-credit", 2, flood_out_of_credit).with(&[("WEFT_EAGER_MEMORY", "1")]),
    Case::mpi("mpi/matching/synchronous-and-cancelled", 2, synchronous_and_cancelled),
];

/// Short and long messages of three senders race for wildcard receives and matched probes.
fn wildcards_keep_order(world: &Comm, rng: &mut Rng) -> Verdict {
    let lengths: Vec<usize> = (0..60).map(|number| rng.usize(..[50, 50, 5000, 200_000][number % 4])).collect();
    let label = |rank: u32, number: usize| u64::from(rank) << 32 | number as u64;
    let (own, process) = (world.rank().0, world.process());
    if own != 0 {
        return (0..)
            .zip(&lengths)
            .try_for_each(|(tag, length)| send(world, 0, tag, label(own, tag as usize), *length));
    }
    let (mut next, mut bytes) = ([0; 4], vec![0; 200_000]);
    for turn in 0..3 * lengths.len() {
        let status = if turn % 2 == 0 {
            world.receive(&over(&mut bytes), Source::Any, None).into_result()?
        } else {
            let (message, _) = world.probe_matched(Source::Any, None)?;
            process.wait(process.start_receive_matched(message, &over(&mut bytes))?)?.into_result()?
        };
        let Source::Rank(Rank(from)) = status.source else { return Err("a message has no source".into()) };
        let number = next[from as usize];
        next[from as usize] += 1;
        ensure!(status.tag == Some(Tag(number as i32)), "message {number} of rank {from} was due: {status:?}");
        same(
            format_args!("message {number} of rank {from}"),
            &bytes[..status.bytes],
            &pattern(label(from, number), lengths[number]),
        )?;
    }
    Ok(())
}

/// The last of many messages is received first.
fn flood_out_of_credit(world: &Comm, rng: &mut Rng) -> Verdict {
    let mut messages: Vec<Vec<u8>> = (0..400).map(|label| pattern(label, rng.usize(..600))).collect();
    if world.rank().0 == 1 {
        let mut all = messages.iter().enumerate().rev();
        return all.try_for_each(|(tag, bytes)| expect(world, 0, Some(tag as i32), tag as u64, bytes.len()).map(drop));
    }
    let start =
        |(tag, bytes): (i32, &mut Vec<u8>)| world.start_send(&over(bytes), Some(Rank(1)), Tag(tag), Mode::Standard);
    for request in (0..).zip(&mut messages).map(start).collect::<Result<Vec<_>, _>>()? {
        world.process().wait(request)?.into_result()?;
    }
    Ok(())
}

fn synchronous_and_cancelled(world: &Comm, _: &mut Rng) -> Verdict {
    let process = world.process();
    for length in [0, 100, 300_000] {
        if world.rank().0 == 1 {
            expect(world, 0, Some(3), 3, 8)?;
            ensure!(world.try_probe(Source::Any, Some(Tag(1)))?.is_none(), "a cancelled message is still there");
            expect(world, 0, None, 2, length)?;
            continue;
        }
        let mut bytes = pattern(2, length);
        let [withdrawn, kept] =
            [1, 2].map(|tag| world.start_send(&over(&mut bytes), Some(Rank(1)), Tag(tag), Mode::Synchronous));
        let (withdrawn, kept) = (withdrawn?, kept?);
        process.cancel(withdrawn)?;
        ensure!(process.wait(withdrawn)?.into_result()?.cancelled, "an unmatched send could not be cancelled");
        ensure!(process.test(kept)?.is_none(), "a synchronous send was complete before its receive was posted");
        send(world, 1, 3, 3, 8)?;
        process.wait(kept)?.into_result()?;
    }
    Ok(())
}
