//! Puts and gets. Rank 0 acts on the memory of rank 1, which polls meanwhile.

use std::time::Duration;

use weft_backend::table::FEATURE_REMOTE_MEMORY;

use super::sleep::linger;
use crate::access::Access;
use crate::case::Verdict;
use crate::data::{fill, holds, lengths, pattern, same, scramble, spoil};
use crate::endpoint::Endpoint;
use crate::stage::Stage;
use crate::usage::spare_memory;
use crate::wait::Wait;
use crate::{Case, Rule};

pub const CASES: &[Case] = &[
    Case::contract("contract/memory/gets-unaligned", Rule::Get, 2, gets).needing(FEATURE_REMOTE_MEMORY),
    Case::contract("contract/memory/puts-unaligned", Rule::Put, 2, puts).needing(FEATURE_REMOTE_MEMORY),
    Case::contract("contract/memory/many-in-flight", Rule::Tokens, 2, in_flight).needing(FEATURE_REMOTE_MEMORY),
    Case::contract("contract/memory/longest-transfer", Rule::Put, 2, longest)
        .needing(FEATURE_REMOTE_MEMORY)
        .in_processes()
        .slow(),
];

/// Bytes on both sides of a transfer, which must not change.
const MARGIN: usize = 128;

fn transfer_lengths(end: &Endpoint<'_>) -> Vec<usize> {
    let most = end.can.max_transfer.min(end.stage.scaled(2 << 20, 4 << 20));
    let mut all = lengths(end.stage.scaled(17, 1600), &[end.can.max_message, end.can.split_from], most);
    let mut rng = end.stage.rng();
    all.extend((0..end.stage.scaled(0, 300)).map(|_| rng.usize(1..=most.min(200_000))));
    // Multiples of what a packet may carry, for a transport that cuts transfers into such.
    let packets = (0..end.stage.scaled(0, 130)).map(|header| 2 * (end.can.max_message.min(70_000) + 64 - header));
    all.extend(packets.filter(|length| *length <= most));
    all.sort_unstable();
    all
}

/// The margins, and `data` somewhat after the first of them.
fn framed(offset: usize, data: &[u8]) -> Vec<u8> {
    [&vec![0x55; offset], data, &[0x55; MARGIN]].concat()
}

fn gets(stage: &Stage<'_>) -> Verdict {
    let (mut end, mut rng) = (stage.join()?, stage.rng());
    let lengths = transfer_lengths(&end);
    let source = pattern(1, lengths[lengths.len() - 1] + 2 * MARGIN);
    let mut own = end.expose(source.len(), stage.rank == 0)?;
    own.pages.all().copy_from_slice(&source);
    let theirs = end.trade(&own.region, 1)?;
    for length in lengths.into_iter().filter(|_| stage.rank == 0) {
        let (here, there) = (rng.usize(..MARGIN), rng.usize(..MARGIN));
        own.pages.at(0, here + length + MARGIN).fill(0x55);
        end.perform(1, Access::Get { here: (&own.region, here), there: (&theirs, there), length })?;
        let what = format_args!("after a get of {length} bytes to offset {here}");
        same(what, own.pages.at(0, here + length + MARGIN), &framed(here, &source[there..][..length]))?;
    }
    end.meet()?;
    if stage.rank == 1 {
        same("the memory that was read", own.pages.all(), &source)?;
    }
    end.finish_with(own)
}

fn puts(stage: &Stage<'_>) -> Verdict {
    let (mut end, mut rng) = (stage.join()?, stage.rng());
    let lengths = transfer_lengths(&end);
    let mut own = end.expose(lengths[lengths.len() - 1] + 2 * MARGIN, stage.rank == 1)?;
    own.pages.all().fill(0x55);
    let theirs = end.trade(&own.region, 1)?;
    for (label, length) in (0..).zip(lengths) {
        let (here, there) = (rng.usize(..MARGIN), rng.usize(..MARGIN));
        if stage.rank == 0 {
            fill(label, own.pages.at(here, length));
            end.perform(1, Access::Put { here: (&own.region, here), there: (&theirs, there), length })?;
            holds(format_args!("the source of a put of {length} bytes"), own.pages.at(here, length), label)?;
            spoil(own.pages.at(here, length));
            end.perform(1, Access::Flush)?;
            end.send(1, 8)?;
            end.expect(1, 8)?;
        } else {
            end.expect(0, 8)?;
            let touched = own.pages.at(0, there + length + MARGIN);
            let what = format_args!("after a put of {length} bytes to offset {there}");
            same(what, touched, &framed(there, &pattern(label, length)))?;
            touched.fill(0x55);
            end.send(0, 8)?;
        }
    }
    end.finish_with(own)
}

/// Rank 0 sleeps while it waits, and rank 1 begins to poll late. Tokens use all 64 bits, and one is zero. Each get is
/// checked, and each put's source overwritten, as soon as its token has come.
fn in_flight(stage: &Stage<'_>) -> Verdict {
    let (mut end, mut rng, transfers) = (stage.join()?, stage.rng(), stage.scaled(600, 70_000));
    let room = end.can.max_transfer.min(stage.scaled(1000, 200));
    let mut own = end.expose(transfers * room, true)?;
    let plan: Vec<(bool, usize)> = (0..transfers).map(|_| (rng.bool(), rng.usize(1..=room))).collect();
    for (number, (is_put, length)) in plan.iter().enumerate().filter(|(_, (is_put, _))| *is_put == (stage.rank == 0)) {
        fill(number as u64 + u64::from(*is_put), own.pages.at(number * room, *length));
    }
    let theirs = end.trade(&own.region, 1)?;
    let check = |pages: &mut crate::pages::Pages, number: usize| {
        let ((is_put, length), kind) = (plan[number], ["get", "put"][usize::from(plan[number].0)]);
        holds(
            format_args!("{kind} {number} of many"),
            pages.at(number * room, length),
            number as u64 + u64::from(is_put),
        )
    };
    if stage.rank == 0 {
        end.wait = Wait::Sleeping;
        let (mut started, mut ended) = (0, 0);
        end.until("the completion of many puts and gets", |end| {
            while let Some(&(is_put, length)) = plan.get(started) {
                let (here, there) = ((&own.region, started * room), (&theirs, started * room));
                let access =
                    if is_put { Access::Put { here, there, length } } else { Access::Get { here, there, length } };
                if !end.try_start(1, access, scramble(started as u64))? {
                    break;
                }
                started += 1;
            }
            while ended < started && !end.heard.in_flight.contains(&scramble(ended as u64)) {
                check(&mut own.pages, ended)?;
                spoil(own.pages.at(ended * room, room));
                stage.venue.advance();
                ended += 1;
            }
            Ok(ended == transfers)
        })?;
        end.perform(1, Access::Flush)?;
    } else {
        linger(stage);
    }
    end.meet()?;
    match stage.rank {
        0 => same("the memory of transfers that were complete", own.pages.all(), &vec![0xdd; transfers * room])?,
        _ => (0..transfers).try_for_each(|number| check(&mut own.pages, number))?,
    }
    end.finish_with(own)
}

/// A put and a get of each of a few lengths up to `max_transfer`, as far as memory and time allow.
fn longest(stage: &Stage<'_>) -> Verdict {
    const BUDGET: Duration = Duration::from_secs(20);
    let mut end = stage.join()?;
    let affordable = end.exchange(&(spare_memory() / 4))?.into_iter().min().unwrap_or_default();
    let wanted = end.can.max_transfer.min(stage.scaled((1 << 24) + 4097, (1 << 32) + 4097));
    let (most, mut done, mut rate) = (wanted.min(affordable), 0, f64::INFINITY);
    end.wait = Wait::Spinning;
    for length in [(1 << 24) + 4097, (1 << 27) + 1, 1 << 30, (1 << 31) + 1, most].map(|length| length.min(most)) {
        if length == done || end.exchange(&(length as f64 / rate > BUDGET.as_secs_f64()))?[0] {
            break;
        }
        let began = stage.venue.now();
        let mut own = end.expose(length, true)?;
        own.pages.prefer_huge_pages();
        let theirs = end.trade(&own.region, 1)?;
        let (here, there) = ((&own.region, 0), (&theirs, 0));
        if stage.rank == 0 {
            fill(1, own.pages.all());
            end.perform(1, Access::Put { here, there, length })?;
            end.perform(1, Access::Flush)?;
        }
        end.meet()?;
        if stage.rank == 1 {
            holds(format_args!("after a put of {length} bytes"), own.pages.all(), 1)?;
            fill(2, own.pages.all());
        }
        end.meet()?;
        if stage.rank == 0 {
            let got = end.perform(1, Access::Get { here, there, length });
            let got = got.and_then(|()| holds(format_args!("after a get of {length} bytes"), own.pages.all(), 2));
            got.map_err(|violation| violation.or_rule(Rule::Get))?;
        }
        end.meet()?;
        end.withdraw(own)?;
        (done, rate) = (length, length as f64 / (stage.venue.now() - began).as_secs_f64());
    }
    if done < wanted && stage.rank == 0 {
        stage.remark(format_args!("there was memory and time for transfers of up to {done} of {wanted} bytes"));
    }
    end.finish()
}
