//! Long runs, in which counters wrap and rare faults get their chance.
//!
//! Each passes 65,536 operations on one link however slow the backend is, and goes further while its time lasts.

use std::time::Duration;

use weft_backend::table::*;

use super::teams::form_ordinary;
use crate::case::Verdict;
use crate::endpoint::Endpoint;
use crate::stage::Stage;
use crate::team::{ELEMENT, Plan};
use crate::wait::Wait;
use crate::{Case, Rule};

pub const CASES: &[Case] = &[
    Case::contract("contract/endurance/messages-both-ways", Rule::Order, 2, both_ways),
    Case::contract("contract/endurance/short-messages", Rule::Order, 2, short_messages),
    Case::contract("contract/endurance/gigabytes", Rule::Order, 2, gigabytes),
    Case::contract("contract/endurance/transfers", Rule::Tokens, 2, transfers).needing(FEATURE_REMOTE_MEMORY),
    Case::contract("contract/endurance/collectives", Rule::TeamResults, 2, collectives).needing(FEATURE_COLLECTIVES),
];

/// No power of two is a multiple of it, so a counter wraps with messages in flight.
const LAP: usize = 35_023;

/// Sends that many messages if `sends`, and takes as many if `takes`.
pub fn stream(
    end: &mut Endpoint<'_>,
    (sends, takes): (bool, bool),
    count: usize,
    length: impl Fn(u32) -> usize,
) -> Verdict {
    let other = 1 - end.place;
    let last = end.received(other) + if takes { count as u32 } else { 0 };
    for _ in (0..count).filter(|_| sends) {
        end.send(other, length(end.sent(other)))?;
        while end.received(other) < last && end.take(other, length(end.received(other)))? {}
    }
    while end.received(other) < last {
        end.expect(other, length(end.received(other)))?;
    }
    Ok(())
}

/// Runs laps of `each` units until there have been `least`, and then up to `most` while the budget lasts.
fn endure(
    end: &mut Endpoint<'_>,
    (what, each): (&str, usize),
    (least, most, seconds): (usize, usize, u64),
    lap: impl FnMut(&mut Endpoint<'_>) -> Verdict,
) -> Verdict {
    let (stage, counts) = (end.stage, (least.div_ceil(each), most.div_ceil(each)));
    end.wait = Wait::Spinning;
    let done = each * end.laps(stage.scaled((1, 1), counts), Duration::from_secs(seconds), lap)?;
    if done < most && stage.rank == 0 {
        stage.remark(format_args!("there was time for {done} of {most} {what}"));
    }
    Ok(())
}

fn both_ways(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    let (length, lap) = (end.mixed_lengths(), stage.scaled(2000, LAP));
    endure(&mut end, ("messages", lap), (280_000, 1_100_000, 4), |end| {
        end.heard.impatient = !end.heard.impatient;
        stream(end, (true, true), lap, length)
    })?;
    end.finish()
}

/// A sequence number may have 24 bits.
fn short_messages(stage: &Stage<'_>) -> Verdict {
    let (mut end, lap) = (stage.join()?, stage.scaled(2000, 4 * LAP));
    let way = (stage.rank == 0, stage.rank == 1);
    endure(&mut end, ("messages", lap), (lap, 17_000_000, 5), |end| {
        stream(end, way, lap, |number| 5 + number as usize % 4)
    })?;
    end.finish()
}

/// A count of bytes may have 32 bits.
fn gigabytes(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    let (length, way) = (end.can.max_message.min(256 << 10) - 3, (stage.rank == 0, stage.rank == 1));
    let count = stage.scaled(1 << 20, 50usize << 20).div_ceil(length);
    endure(&mut end, ("bytes", count * length), (1, 4_500_000_000, 20), |end| stream(end, way, count, |_| length))?;
    end.finish()
}

fn transfers(stage: &Stage<'_>) -> Verdict {
    let (mut end, lap) = (stage.join()?, stage.scaled(200, LAP / 5));
    let mut batches = crate::batch::Batches::new(&mut end)?;
    endure(&mut end, ("puts, and as many gets and flushes", lap), (70_000, 280_000, 3), |end| batches.run(end, lap))?;
    end.finish_with(batches.own)
}

fn collectives(stage: &Stage<'_>) -> Verdict {
    let (mut end, mut rng, lap) = (stage.join()?, stage.rng(), stage.scaled(300, LAP / 5));
    let mut team = form_ordinary(&mut end, &[1, 0], 4 * ELEMENT)?;
    endure(&mut end, ("collectives", lap), (70_000, 450_000, 3), |end| {
        (0..lap).try_for_each(|_| team.run(end, Plan::draw(end, &mut rng, 4)).map(drop))
    })?;
    team.disband(&mut end)?;
    end.finish()
}
