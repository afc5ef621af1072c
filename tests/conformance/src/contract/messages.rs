//! Messages between two ranks: their sizes, their contents and their order.

use weft_backend::table::HEAD;

use crate::case::Verdict;
use crate::data::lengths;
use crate::endpoint::{Content, Endpoint};
use crate::stage::Stage;
use crate::usage::spare_memory;
use crate::wait::A_WHILE;
use crate::{Case, Rule};

pub const CASES: &[Case] = &[
    Case::contract("contract/messages/every-size", Rule::Whole, 2, every_size),
    Case::contract("contract/messages/by-send", Rule::Whole, 2, by_send),
    Case::contract("contract/messages/in-place", Rule::InPlace, 2, in_place),
    Case::contract("contract/messages/plain-bytes", Rule::Whole, 2, plain_bytes),
    Case::contract("contract/messages/order-both-ways", Rule::Order, 2, order),
    Case::contract("contract/messages/short-commits", Rule::Loan, 2, short_commits),
];

/// Rank 0 sends each of these, and rank 1 sends as much back. Few round trips keep it quick on a busy machine.
fn echo(
    end: &mut Endpoint<'_>,
    lengths: &[usize],
    send: fn(&mut Endpoint<'_>, u32, usize) -> Verdict<bool>,
) -> Verdict {
    let (rank, other) = (end.place, 1 - end.place);
    let send_all = |end: &mut Endpoint<'_>, burst: &[usize]| {
        burst
            .iter()
            .try_for_each(|length| end.until(format_args!("room for {length} bytes"), |end| send(end, other, *length)))
    };
    let longest = lengths.iter().copied().max().unwrap_or(1);
    for burst in lengths.chunks(((64 << 20) / longest).clamp(1, 32)) {
        if rank == 0 {
            send_all(end, burst)?;
        }
        burst.iter().try_for_each(|length| end.expect(other, *length))?;
        if rank == 1 {
            send_all(end, burst)?;
        }
    }
    Ok(())
}

/// Odd lengths also leave the next loan unaligned, in a backend that packs them. Every length up to a jumbo frame's
/// finds the edges of a transport's own packets.
fn every_size(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    let can = end.can;
    let affordable = end.exchange(&(spare_memory() / 16).min(stage.scaled(64 << 20, 1 << 30)))?.into_iter().min();
    let most = can.max_message.min(affordable.unwrap_or_default());
    if most < can.max_message && stage.rank == 0 {
        stage.remark(format_args!("messages were tried up to {most} of {} bytes", can.max_message));
    }
    let mut all = lengths(stage.scaled(300, 18_500), &[can.piece, can.pack_limit, can.eager_limit], most);
    all.extend((0..if most > 1 << 20 { 4 } else { 100 }).map(|less| most - less));
    echo(&mut end, &all, |end, to, length| end.try_send_within(to, length, length))?;
    let mut rng = stage.rng();
    let drawn: Vec<usize> = (0..stage.scaled(20, 2000)).map(|_| rng.usize(1..=most.min(1 << 20))).collect();
    echo(&mut end, &drawn, |end, to, length| end.try_send(to, length))?;
    end.finish()
}

fn by_send(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    let can = end.can;
    let mut all = lengths(
        stage.scaled(200, 2100),
        &[can.piece, can.pack_limit, HEAD + can.in_place_from],
        can.max_message.min(1 << 20),
    );
    all.retain(|length| *length >= HEAD);
    echo(&mut end, &all, |end, to, length| end.try_send_at_once(to, length))?;
    end.finish()
}

/// The receiver is late, so that bodies wait in the backend, between messages that are copied. Each is spoiled as soon as
/// its loan has ended.
fn in_place(stage: &Stage<'_>) -> Verdict {
    let (mut end, mut rng) = (stage.join()?, stage.rng());
    let (least, most) = (HEAD + end.can.in_place_from, end.can.max_message);
    if end.can.in_place_from == 0 || least > most {
        return Err(stage.skip("the backend does not send in place".into()));
    }
    for _ in 0..stage.scaled(1, 4) {
        let mut draw =
            |_| if rng.bool() { rng.usize(least..=most.min(least.max(1 << 20))) } else { rng.usize(HEAD..100) };
        let burst: Vec<usize> = (0..200).map(&mut draw).collect();
        if stage.rank == 0 {
            burst.iter().try_for_each(|length| end.until("room", |end| end.try_send_at_once(1, *length)))?;
        } else {
            stage.venue.pause(A_WHILE);
            burst.iter().try_for_each(|length| end.expect(0, *length))?;
        }
        end.meet()?;
    }
    end.finish()
}

/// Runs of equal messages, whose bytes may look like an empty slot, a flag or a separator.
fn plain_bytes(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    let most = end.can.max_message.min(40_000);
    let sizes = [1, 1, 2, 4, 8, 8, 8, 16, 24, 32, 64, 64, most / 3, most, most, 1];
    for byte in (0..=u8::MAX).rev().filter(|byte| stage.scaled([0, 1, b'\n', 0xff].contains(byte), true)) {
        end.content = Content::Plain(byte);
        echo(&mut end, &sizes, |end, to, length| end.try_send(to, length))?;
    }
    end.finish()
}

/// Small and large messages alternate at random, since transports often take different paths for them.
fn order(stage: &Stage<'_>) -> Verdict {
    let (mut end, mut rng, other) = (stage.join()?, stage.rng(), 1 - stage.rank);
    let most = end.can.max_message.min(128 << 10);
    end.heard.impatient = stage.rank == 0;
    for _ in 0..stage.scaled(20, 300) {
        let mut draw = |_| if rng.u8(..8) == 0 { rng.usize(8..=most) } else { rng.usize(8..100) };
        let burst: Vec<usize> = (0..100).map(&mut draw).collect();
        burst.iter().try_for_each(|length| end.send(other, *length))?;
        burst.iter().try_for_each(|length| end.expect(other, *length))?;
    }
    end.finish()
}

fn short_commits(stage: &Stage<'_>) -> Verdict {
    let (mut end, mut rng) = (stage.join()?, stage.rng());
    let most = end.can.max_message.min(128 << 10);
    for _ in 0..stage.scaled(300, 20_000) {
        let reserved = if rng.bool() { most } else { rng.usize(1..=most) };
        let length = if rng.bool() { rng.usize(1..=reserved) } else { rng.usize(1..=reserved.min(40)) };
        match stage.rank {
            0 => end.until("room", |end| end.try_send_within(1, length, reserved))?,
            _ => end.expect(0, length)?,
        }
    }
    end.finish()
}
