//! Peers that do not poll, and senders that stop calling.

use std::time::Duration;

use crate::case::{Verdict, ensure};
use crate::endpoint::{self, Endpoint};
use crate::stage::Stage;
use crate::usage::timed;
use crate::wait::{self, MOMENT, Wait};
use crate::{Case, Rule};

pub const CASES: &[Case] = &[
    Case::contract("contract/pressure/silent-peer", Rule::NoBlocking, 2, silent_peer),
    Case::contract("contract/pressure/calls-return-at-once", Rule::NoBlocking, 2, return_at_once).in_processes(),
    Case::contract("contract/pressure/busy-and-recovery", Rule::BackPressure, 2, busy_and_recovery),
    Case::contract("contract/pressure/full-both-ways", Rule::BackPressure, 2, full_both_ways),
    Case::contract("contract/pressure/others-go-on", Rule::Independence, 3, others_go_on),
    Case::contract("contract/pressure/many-do-not-poll", Rule::Independence, 3, many_do_not_poll).in_processes(),
    Case::contract("contract/pressure/sender-stops-calling", Rule::DoneArrives, 2, sender_stops_calling),
    Case::contract("contract/pressure/each-peer-drains", Rule::DoneArrives, 4, each_peer_drains),
];

const MOST_BUFFERED: usize = 256 << 20;
/// A flood of short messages ends here, far below that many bytes.
const MOST_SHORT: usize = 70_000;
/// A "busy" that lasts so long is taken for a full queue.
const LASTING: Duration = Duration::from_millis(10);

pub fn flood_length(end: &Endpoint<'_>) -> usize {
    end.can.max_message.min(64 << 10)
}

/// Sends to ranks that do not poll, until the backend stays busy for all. Returns how many messages each has taken.
fn flood_each(end: &mut Endpoint<'_>, places: &[u32], length: usize) -> Verdict<Vec<usize>> {
    let (venue, is_short) = (end.stage.venue, length < flood_length(end));
    let (mut counts, mut last) = (vec![0; places.len()], venue.now());
    while venue.now() - last < LASTING
        && (places.len() == 1 || counts.iter().sum::<usize>() * length < 2 * MOST_BUFFERED)
    {
        let mut is_busy = true;
        for (to, count) in places.iter().zip(&mut counts).filter(|(_, count)| !is_short || **count < MOST_SHORT) {
            if end.try_send(*to, length)? {
                (*count, last, is_busy) = (*count + 1, venue.now(), false);
                let bounded = *count * length <= MOST_BUFFERED;
                ensure!(Rule::BackPressure => bounded, "{count} messages of {length} bytes were taken, and none was read");
            }
        }
        if is_busy {
            venue.pause(10 * MOMENT);
            end.poll()?;
        }
    }
    Ok(counts)
}

pub fn flood(end: &mut Endpoint<'_>, to: u32) -> Verdict<usize> {
    Ok(flood_each(end, &[to], flood_length(end))?[0])
}

/// Rank 0 floods rank 1, and every rank learns the count. Only rank 0 has polled.
pub fn fill_with(end: &mut Endpoint<'_>, length: usize) -> Verdict<usize> {
    let stage = end.stage;
    end.meet()?;
    stage.meet_idly()?;
    let count = if stage.rank == 0 { flood_each(end, &[1], length)?[0] } else { 0 };
    Ok(stage.exchange_idly(&count)?[0])
}

pub fn fill(end: &mut Endpoint<'_>) -> Verdict<usize> {
    fill_with(end, flood_length(end))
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

/// Finds a call that waits with a time limit. Only the quickest of several counts, since a busy machine delays some.
fn return_at_once(stage: &Stage<'_>) -> Verdict {
    const SILENT: u32 = 4;
    let ranks = if stage.rank == 0 { 0..1 } else { 1..1 + SILENT };
    let mut ends = stage.join_many(ranks.map(|rank| stage.identity_of(rank, 1 + SILENT)))?;
    if let [end] = &mut ends[..] {
        let length = flood_length(end);
        let quickest =
            |end: &mut Endpoint<'_>, what: &str, (times, limit), call: &dyn Fn(&mut Endpoint<'_>, u32) -> Verdict| {
                let mut least = Duration::MAX;
                for turn in 0..times {
                    let (result, time) = timed(|| call(end, 1 + turn % SILENT));
                    result?;
                    least = least.min(time);
                }
                ensure!(
                    least < limit,
                    "{what} took at least {least:.1?}, each of {times} times, while the peers made no call"
                );
                Ok::<_, crate::Violation>(())
            };
        let (once, often) = ((SILENT, Duration::from_millis(90)), (40, Duration::from_micros(900)));
        quickest(end, "an idle `poll`", often, &|end, _| end.poll().map(drop))?;
        quickest(end, "`connect`", once, &|end, to| end.peer(to).map(drop))?;
        quickest(end, "a first message", once, &|end, to| end.try_send(to, length).map(drop))?;
        flood(end, 1)?;
        quickest(end, "`reserve` with a full queue", often, &|end, _| end.try_send(1, length).map(drop))?;
        quickest(end, "`poll` with a full queue", often, &|end, _| end.poll().map(drop))?;
        quickest(end, "`arm` with a full queue", often, &|end, _| Ok(end.backend.arm().map(drop)?))?;
    }
    stage.meet_idly()?;
    ends.into_iter().for_each(Endpoint::close);
    Ok(())
}

/// A queue may be bounded by bytes or by slots, so it is filled with long messages and with short ones.
fn busy_and_recovery(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    let long = flood_length(&end);
    end.greet(1 - stage.rank)?;
    for length in stage.scaled(&[long, long][..], &[long, 1, long, 40, long / 2 + 1, 100, long]) {
        let count = fill_with(&mut end, *length)?;
        match stage.rank {
            0 => (0..20).try_for_each(|_| end.send(1, *length)).and_then(|()| end.drain())?,
            _ => (0..count + 20).try_for_each(|_| end.expect(0, *length))?,
        }
    }
    end.finish()
}

/// Each fills its queue to the other before it polls, so neither's receiving may wait for its sending.
fn full_both_ways(stage: &Stage<'_>) -> Verdict {
    let (mut end, other) = (stage.join()?, 1 - stage.rank);
    let length = flood_length(&end);
    end.greet(other)?;
    for wait in [Wait::Polling, Wait::Sleeping] {
        end.meet()?;
        stage.meet_idly()?;
        let mut count = 0;
        while count * length < 32 << 20 && end.try_send(other, length)? {
            count += 1;
        }
        let counts = stage.exchange_idly(&count)?;
        end.wait = wait;
        (0..20).try_for_each(|_| end.send(other, length))?;
        (0..counts[other as usize] + 20).try_for_each(|_| end.expect(other, length))?;
        end.drain()?;
    }
    end.finish()
}

fn others_go_on(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    let length = flood_length(&end);
    stage.others().try_for_each(|other| end.greet(other))?;
    let count = fill(&mut end)?;
    match stage.rank {
        0 => {
            (0..50).try_for_each(|_| end.send(2, length).and_then(|()| end.expect(2, 8)))?;
            let peer = end.peer(2)?;
            end.until("`drained` for the peer that polls", |end| Ok(!end.heard.undrained.contains(&peer)))?;
            end.meet()?;
        }
        2 => (0..50).try_for_each(|_| end.expect(0, length).and_then(|()| end.send(0, 8))).and_then(|()| end.meet())?,
        _ => stage.meet_idly().and_then(|()| (0..count).try_for_each(|_| end.expect(0, length)))?,
    }
    end.finish()
}

/// The hub fills its queues to all peers but one, which would use up a pool of buffers that they share.
fn many_do_not_poll(stage: &Stage<'_>) -> Verdict {
    let mut ends = stage.join_crowd(stage.scaled(6, 70))?;
    let (length, live) = (flood_length(&ends[0]), ends[0].places() - 1);
    let silent: Vec<u32> = (1..live).collect();
    match &mut ends[..] {
        [hub] if stage.rank == 0 => silent.iter().try_for_each(|to| hub.send(*to, 8)).and_then(|()| hub.drain())?,
        _ => wait::until_each(&mut ends, "the hub's first message", |_, end| Ok(end.place == live || end.take(0, 8)?))?,
    }
    wait::meet(stage, &mut ends)?;
    stage.meet_idly()?;
    let counts = if stage.rank == 0 { flood_each(&mut ends[0], &silent, length)? } else { Vec::new() };
    let counts = stage.exchange_idly(&counts)?.swap_remove(0);
    for end in &mut ends {
        match end.place {
            0 => (0..20).try_for_each(|_| end.send(live, length).and_then(|()| end.expect(live, 8)))?,
            place if place == live => (0..20).try_for_each(|_| end.expect(0, length).and_then(|()| end.send(0, 8)))?,
            _ => end.wait = Wait::Away,
        }
    }
    wait::meet(stage, &mut ends)?;
    ends.iter_mut().for_each(|end| end.wait = Wait::Polling);
    wait::until_each(&mut ends, "the messages that had waited", |_, end| {
        let due = counts.get((end.place as usize).wrapping_sub(1)).map_or(0, |count| 1 + *count as u32);
        while end.received(0) < due && end.take(0, length)? {}
        Ok(end.received(0) >= due)
    })?;
    endpoint::finish(stage, ends)
}

/// The very first message, then bursts of small and of long ones, and last a full queue.
fn sender_stops_calling(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    let (long, mut rng) = (flood_length(&end), stage.rng());
    let drawn = (0..stage.scaled(0, 100)).map(|_| (rng.usize(1..200), 1 + rng.usize(..long) / rng.usize(1..40)));
    for (count, length) in [(1, 8), (1, 8), (1, long), (300, 40), (100, long), (0, long)].into_iter().chain(drawn) {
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

/// Rank 0 has full queues to three peers, which begin to poll one after another. It stops calling at the last `drained`.
fn each_peer_drains(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    let length = flood_length(&end);
    match stage.rank {
        0 => stage.others().try_for_each(|other| end.greet(other))?,
        _ => end.greet(0)?,
    }
    end.meet()?;
    stage.meet_idly()?;
    let counts = if stage.rank == 0 { flood_each(&mut end, &[1, 2, 3], length)? } else { Vec::new() };
    let counts = stage.exchange_idly(&counts)?.swap_remove(0);
    if stage.rank == 0 {
        end.wait = Wait::Sleeping;
        end.drain()?;
        stage.meet_idly()?;
    } else {
        stage.idle_for(LASTING * (stage.rank % 3));
        (0..counts[stage.rank as usize - 1]).try_for_each(|_| end.expect(0, length))?;
        end.meet()?;
    }
    end.finish()
}
