//! What a complete flush promises.

use std::collections::VecDeque;

use weft_backend::table::FEATURE_REMOTE_MEMORY;

use crate::access::Access;
use crate::case::{Verdict, ensure};
use crate::data::{fill, holds, spoil};
use crate::stage::Stage;
use crate::wait::MOMENT;
use crate::{Case, Rule};

pub const CASES: &[Case] = &[
    Case::contract("contract/memory/flush-then-message", Rule::Flush, 2, then_message).needing(FEATURE_REMOTE_MEMORY),
    Case::contract("contract/memory/flush-then-look", Rule::Flush, 3, then_look).needing(FEATURE_REMOTE_MEMORY),
];

/// The flush begins while the puts are still in flight, and a message follows it at once. The first has nothing to do.
fn then_message(stage: &Stage<'_>) -> Verdict {
    const PUTS: usize = 16;
    let mut end = stage.join()?;
    let longest = end.can.max_transfer.min(64 << 10);
    let mut own = end.expose(PUTS * longest, true)?;
    let theirs = end.trade(&own.region, 1)?;
    if stage.rank == 0 {
        end.until("the end of \"busy\" for a flush", |end| {
            Ok(end.attempt(1, Access::Flush, 0)? != weft_backend::Outcome::Busy)
        })?;
        end.complete("a flush that follows no put")?;
    }
    for round in 0..stage.scaled(20, 400) {
        let length = if round % 2 == 0 { longest } else { 8 };
        if stage.rank == 0 {
            fill(round, own.pages.at(0, PUTS * length));
            for put in 0..PUTS {
                let (here, there) = ((&own.region, put * length), (&theirs, put * length));
                end.start(1, Access::Put { here, there, length }, put as u64)?;
            }
            end.start(1, Access::Flush, u64::MAX)?;
            end.until("the completion of a flush", |end| Ok(!end.heard.in_flight.contains(&u64::MAX)))?;
            end.send(1, 8)?;
            end.complete("the puts")?;
            end.expect(1, 8)?;
        } else {
            end.expect(0, 8)?;
            holds(
                format_args!("after {PUTS} puts of {length} bytes and a flush"),
                own.pages.at(0, PUTS * length),
                round,
            )?;
            end.send(0, 8)?;
        }
    }
    end.finish_with(own)
}

/// A message behind a flush would arrive behind the puts even if the flush only kept them in order. So here the origin
/// and its two targets take turns, and the launcher says when a flush is complete. The target then looks without a call.
///
/// Each target gets a put, a flush, another put and another flush, all in flight together. Rank 2 polls less than rank 1.
fn then_look(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    let longest = end.can.max_transfer.min(stage.scaled(20_000, 300_000));
    let mut own = end.expose(4 * longest, true)?;
    let regions = end.exchange(&own.region)?;
    for (round, length) in
        (0..).zip([8, 8, longest.min(3000), longest, 1, longest].into_iter().take(stage.scaled(4, 6)))
    {
        // Block b belongs to target 1 + b % 2. Its put has the token 2b, and the flush behind that 2b + 1.
        let (target, label) = (|block: usize| 1 + block as u32 % 2, |block: usize| 4 * round + block as u64);
        let mut unstarted: VecDeque<u64> = (0..8).collect();
        (0..4).filter(|_| stage.rank == 0).for_each(|block| fill(label(block), own.pages.at(block * longest, length)));
        end.meet()?;
        stage.meet_idly()?;
        let (mut polls, deadline) = (1, stage.venue.now() + 2 * stage.venue.patience());
        loop {
            for _ in (0..polls + 20).filter(|_| stage.rank == 0) {
                while let Some(&token) = unstarted.front() {
                    let (block, to) = (token as usize / 2, target(token as usize / 2));
                    let (here, there) = ((&own.region, block * longest), (&regions[to as usize], block * longest));
                    let access = if token % 2 == 0 { Access::Put { here, there, length } } else { Access::Flush };
                    if !end.try_start(to, access, token)? {
                        break;
                    }
                    unstarted.pop_front();
                }
                end.poll()?;
                stage.venue.pause(MOMENT);
            }
            let has_ended: [bool; 8] = std::array::from_fn(|token| {
                !unstarted.contains(&(token as u64)) && !end.heard.in_flight.contains(&(token as u64))
            });
            for block in (0..4).filter(|block| stage.rank == 0 && has_ended[2 * block]) {
                spoil(own.pages.at(block * longest, length));
            }
            let has_ended = stage.exchange_idly(&has_ended)?[0];
            for block in (0..4).filter(|block| target(*block) == stage.rank) {
                if has_ended[2 * block + 1] || block < 2 && has_ended[2 * block + 5] {
                    let what = format_args!(
                        "a put of {length} bytes whose flush is complete, with no call of its target since"
                    );
                    holds(what, own.pages.at(block * longest, length), label(block))?;
                }
            }
            if has_ended == [true; 8] {
                break;
            }
            for _ in 0..[0, polls, polls / 4][stage.rank as usize] {
                end.poll()?;
                stage.venue.pause(MOMENT);
            }
            stage.meet_idly()?;
            polls += polls.min(50);
            let is_in_time = stage.venue.now() < deadline || polls < 200;
            ensure!(is_in_time, "puts and flushes of {length} bytes did not end while the ranks took turns");
        }
    }
    end.finish_with(own)
}
