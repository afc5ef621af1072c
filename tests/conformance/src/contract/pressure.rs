//! Peers that do not poll, and senders that stop calling.

use std::time::Duration;

use crate::case::{Verdict, ensure};
use crate::endpoint::Endpoint;
use crate::stage::Stage;
use crate::{Case, Rule};

pub const CASES: &[Case] = &[
    Case::contract("contract/pressure/silent-peer", Rule::NoBlocking, 2, silent_peer),
    Case::contract("contract/pressure/busy-and-recovery", Rule::BackPressure, 2, busy_and_recovery),
    Case::contract("contract/pressure/others-go-on", Rule::Independence, 3, others_go_on),
    Case::contract("contract/pressure/sender-stops-calling", Rule::DoneArrives, 2, sender_stops_calling),
];

const MOST_BUFFERED: usize = 256 << 20;
/// A "busy" that lasts so long is taken for a full queue.
const LASTING: Duration = Duration::from_millis(10);

pub fn flood_length(end: &Endpoint<'_>) -> usize {
    end.can.max_message.min(64 << 10)
}

/// Sends to a rank that does not poll until the backend stays busy. Returns how many messages it took.
pub fn flood(end: &mut Endpoint<'_>, to: u32) -> Verdict<usize> {
    let (length, venue) = (flood_length(end), end.stage.venue);
    let (mut count, mut last) = (0, venue.now());
    loop {
        if end.try_send(to, length)? {
            (count, last) = (count + 1, venue.now());
            let bounded = count * length <= MOST_BUFFERED;
            ensure!(Rule::BackPressure => bounded, "{count} messages of {length} bytes were taken, and none was read");
        } else if venue.now() - last < LASTING {
            venue.pause(false);
            end.poll()?;
        } else {
            return Ok(count);
        }
    }
}

/// Rank 0 floods rank 1, and every rank learns the count. Only rank 0 has polled.
pub fn fill(end: &mut Endpoint<'_>) -> Verdict<usize> {
    let stage = end.stage;
    end.meet()?;
    stage.meet_idly()?;
    let count = if stage.rank == 0 { flood(end, 1)? } else { 0 };
    Ok(usize::from_le_bytes(stage.exchange(&count.to_le_bytes(), || stage.meet_idly())?[0][..].try_into()?))
}

/// Rank 1 makes no call until rank 0 has connected, sent, polled and armed. One that waited would reach the time limit.
fn silent_peer(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    let mut sent = 0;
    if stage.rank == 0 {
        for _ in 0..10 {
            sent += usize::from(end.try_send(1, 100)?);
            end.backend.arm()?;
            end.poll()?;
        }
    }
    stage.meet_idly()?;
    match stage.rank {
        0 => (sent..10).try_for_each(|_| end.send(1, 100))?,
        _ => (0..10).try_for_each(|_| end.expect(0, 100))?,
    }
    end.finish()
}

fn busy_and_recovery(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    let length = flood_length(&end);
    end.greet(1 - stage.rank)?;
    for _ in 0..2 {
        let count = fill(&mut end)?;
        match stage.rank {
            0 => (0..20).try_for_each(|_| end.send(1, length)).and_then(|()| end.drain())?,
            _ => (0..count + 20).try_for_each(|_| end.expect(0, length))?,
        }
    }
    end.finish()
}

fn others_go_on(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    let length = flood_length(&end);
    stage.others().try_for_each(|other| end.greet(other))?;
    let count = fill(&mut end)?;
    match stage.rank {
        0 => (0..50).try_for_each(|_| end.send(2, length).and_then(|()| end.expect(2, 8))).and_then(|()| end.meet())?,
        2 => (0..50).try_for_each(|_| end.expect(0, length).and_then(|()| end.send(0, 8))).and_then(|()| end.meet())?,
        _ => stage.meet_idly().and_then(|()| (0..count).try_for_each(|_| end.expect(0, length)))?,
    }
    end.finish()
}

/// The very first message, then bursts of small and of long ones, and last a full queue.
fn sender_stops_calling(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    let long = flood_length(&end);
    for (count, length) in [(1, 8), (1, 8), (1, long), (300, 40), (100, long), (0, long)] {
        let waiting = if count == 0 { fill(&mut end)? } else { 0 };
        match stage.rank {
            0 => (0..count)
                .try_for_each(|_| end.send(1, length))
                .and_then(|()| end.drain())
                .and_then(|()| stage.meet_idly())?,
            _ => (0..count + waiting).try_for_each(|_| end.expect(0, length)).and_then(|()| end.meet())?,
        }
    }
    end.finish()
}
