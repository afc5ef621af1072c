//! Packets lost as they are in life: many ranks send to one that does not poll, until its buffers overflow.

use super::pressure::flood_length;
use super::sleep::linger;
use crate::case::Verdict;
use crate::endpoint::{self, Endpoint};
use crate::stage::Stage;
use crate::traffic::{Traffic, star};
use crate::wait::{self, Wait};
use crate::{Case, Rule};

pub const CASES: &[Case] = &[
    Case::contract("contract/overflow/senders-sleep-and-leave", Rule::Overflow, 3, senders_leave).in_processes(),
    Case::contract("contract/overflow/requests-and-replies", Rule::Overflow, 3, requests_and_replies).in_processes(),
    Case::contract("contract/overflow/acknowledgements", Rule::Overflow, 3, acknowledgements).in_processes(),
];

/// Together, their windows exceed the largest buffer that Linux usually gives a socket.
fn senders(stage: &Stage<'_>) -> u32 {
    stage.scaled(12, 200)
}

/// Every fourth sender's messages are short. They come last, and take up the room that the long ones have left.
fn length_for(place: u32, long: usize) -> usize {
    if place % 4 == 2 { 8 } else { long }
}

/// The senders at these places each send until they are busy, while the hub makes no call. Returns, on every rank, how
/// many messages each place has sent in all.
fn overwhelm(
    stage: &Stage<'_>,
    ends: &mut [Endpoint<'_>],
    long: usize,
    sends: impl Fn(u32) -> bool,
) -> Verdict<Vec<u32>> {
    for (length, is_short) in [(long, false), (8, true)] {
        let mut left = vec![(stage.scaled(1 << 20, 512 << 10) / length).clamp(8, 300); ends.len()];
        let is_due = |place: u32| place != 0 && sends(place) && (length_for(place, 0) != 0) == is_short;
        for _ in 0..3 {
            for (end, left) in ends.iter_mut().zip(&mut left).filter(|(end, _)| is_due(end.place)) {
                while *left > 0 && end.try_send(0, length)? {
                    *left -= 1;
                }
                end.poll()?;
            }
        }
        stage.meet_idly()?;
    }
    Ok(stage.exchange_idly(&ends.iter().map(|end| end.sent(0)).collect::<Vec<_>>())?.concat())
}

/// Takes all that has been sent to the hub.
fn take_all(hub: &mut Endpoint<'_>, counts: &[u32], long: usize) -> Verdict {
    for (from, count) in (0..).zip(counts).skip(1) {
        (hub.received(from)..*count).try_for_each(|_| hub.expect(from, length_for(from, long)))?;
    }
    Ok(())
}

/// A sender sleeps until `drained`, and is then never called. The last one sends a single message when the hub is full,
/// so no later message reveals its loss. In the first round the hub has never heard of the senders.
fn senders_leave(stage: &Stage<'_>) -> Verdict {
    let mut ends = stage.join_crowd(senders(stage))?;
    let (long, last) = (flood_length(&ends[0]), ends[0].places() - 1);
    for (round, length) in [long, long, long.min(3000), long.min(1000)].into_iter().take(stage.scaled(2, 4)).enumerate()
    {
        let mut counts = overwhelm(stage, &mut ends, length, |place| place != last)?;
        counts[last as usize] += 1;
        let mut is_sent = false;
        if stage.rank == 0 {
            // In one round it stays full for so long that what is sent again is lost as well.
            (0..if round == 3 { 70 } else { 1 }).for_each(|_| linger(stage));
            ends[0].wait = if round % 2 == 0 { Wait::Polling } else { Wait::Sleeping };
            take_all(&mut ends[0], &counts, length)?;
            ends[0].meet()?;
        } else {
            ends.iter_mut().for_each(|end| end.wait = Wait::Leaving);
            wait::until_each(&mut ends, "`drained`", |_, end| {
                is_sent = is_sent || end.place == last && end.try_send(0, length_for(last, length))?;
                Ok((is_sent || end.place != last) && end.heard.undrained.is_empty())
            })?;
            stage.meet_idly()?;
        }
        stage.meet_idly()?;
    }
    ends.iter_mut().for_each(|end| end.wait = Wait::Polling);
    endpoint::finish(stage, ends)
}

/// With the hub's buffers full, all begin their next message, put, flush, get or atomic. The requests to the hub are then
/// lost, and so are the acknowledgements and replies to its own, which it may therefore repeat.
fn requests_and_replies(stage: &Stage<'_>) -> Verdict {
    let mut ends = stage.join_crowd(senders(stage))?;
    let (mut all, length) = (Traffic::prepare(stage, &mut ends, star)?, flood_length(&ends[0]));
    ends.iter_mut().for_each(|end| end.wait = Wait::Sleeping);
    Traffic::run(&mut all, &mut ends, 1, 4)?;
    // Five steps at a time, so that each kind comes first once.
    for _ in 0..4 {
        wait::meet(stage, &mut ends)?;
        stage.meet_idly()?;
        let counts = overwhelm(stage, &mut ends, length, |_| true)?;
        for (traffic, end) in all.iter_mut().zip(&mut ends) {
            traffic.order(0, 5);
            traffic.advance(end)?;
        }
        if stage.rank == 0 {
            linger(stage);
            take_all(&mut ends[0], &counts, length)?;
        }
        Traffic::run(&mut all, &mut ends, 0, 0)?;
        wait::meet(stage, &mut ends)?;
        Traffic::run(&mut all, &mut ends, 2, 0)?;
    }
    Traffic::end(stage, all, &mut ends)?;
    endpoint::finish(stage, ends)
}

/// With its buffers full, the hub sends one message to each peer. The acknowledgements are lost, and no later message
/// makes up for them.
fn acknowledgements(stage: &Stage<'_>) -> Verdict {
    let mut ends = stage.join_crowd(senders(stage))?;
    let length = flood_length(&ends[0]);
    ends.iter_mut().for_each(|end| end.wait = Wait::Sleeping);
    for _ in 0..2 {
        wait::meet(stage, &mut ends)?;
        stage.meet_idly()?;
        let counts = overwhelm(stage, &mut ends, length, |_| true)?;
        if let ([hub], 0) = (&mut ends[..], stage.rank) {
            (1..hub.places()).try_for_each(|to| hub.send(to, 8))?;
            (0..3).for_each(|_| linger(stage));
            take_all(hub, &counts, length)?;
            hub.drain()?;
        } else {
            wait::until_each(&mut ends, "the hub's message", |_, end| end.take(0, 8))?;
        }
    }
    endpoint::finish(stage, ends)
}
