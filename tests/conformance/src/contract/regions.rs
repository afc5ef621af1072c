//! Registered memory: its edges, its number, its size, and addresses that come again.

use std::time::Duration;

use weft_backend::table::{ATOMIC_ADD, FEATURE_REMOTE_MEMORY};

use crate::access::{Access, Change, Exposed, Region, refusal};
use crate::case::{Verdict, ensure};
use crate::data::{fill, holds};
use crate::pages::Pages;
use crate::stage::Stage;
use crate::usage::spare_memory;
use crate::{Case, Rule};

pub const CASES: &[Case] = &[
    Case::contract("contract/memory/regions", Rule::Regions, 2, remapped).needing(FEATURE_REMOTE_MEMORY),
    Case::contract("contract/memory/exact-fit", Rule::Regions, 2, exact_fit).needing(FEATURE_REMOTE_MEMORY),
    Case::contract("contract/memory/many-registrations", Rule::Regions, 3, many).needing(FEATURE_REMOTE_MEMORY),
    Case::contract("contract/memory/far-offsets", Rule::Regions, 2, far_offsets).needing(FEATURE_REMOTE_MEMORY),
];

/// Each round maps new pages at the same address, which a cache of registrations must notice. Rank 1's are read-only,
/// unless the backend refuses those, as the caches that pin all memory for writing do. A region that overlaps the one in
/// use is closed first.
fn remapped(stage: &Stage<'_>) -> Verdict {
    const BYTES: usize = 256 << 10;
    let (mut end, mut pages) = (stage.join()?, Pages::new(BYTES)?);
    let length = end.can.max_transfer.min(BYTES / 2);
    pages.make_read_only()?;
    let probe = end.try_register(pages.whole(), false)?;
    let takes_read_only = probe.map(|probe| end.backend.deregister(probe.number)).transpose()?.is_some();
    if !takes_read_only && stage.rank == 1 {
        stage.remark(format_args!("the backend refuses read-only memory, so that goes in messages"));
    }
    for round in 0..6 {
        pages.renew()?;
        if stage.rank == 1 {
            fill(round, pages.at(1001, length));
            takes_read_only.then(|| pages.make_read_only()).transpose()?;
        }
        let inner = pages.part(1001..1001 + length);
        let [first, own, twin] = [pages.whole(), inner, inner].map(|bytes| end.register(bytes, stage.rank == 0));
        let own = own?;
        end.backend.deregister(first?.number)?;
        end.backend.deregister(twin?.number)?;
        let regions = end.exchange(&own)?;
        // In turn, rank 0 gets the bytes, and rank 1 puts them from its read-only pages.
        let (here, there) = ((&own, 0), (&regions[1 - stage.rank as usize], 0));
        match (stage.rank, round % 2) {
            (0, 0) => end.perform(1, Access::Get { here, there, length })?,
            (1, 1) => {
                end.perform(0, Access::Put { here, there, length }).and_then(|()| end.perform(0, Access::Flush))?
            }
            _ => {}
        }
        end.meet()?;
        holds(format_args!("a transfer from mapping {round} at one address"), pages.at(1001, length), round)?;
        end.backend.deregister(own.number)?;
    }
    pages.free()?;
    end.finish()
}

/// Transfers fill their regions exactly, and a page that faults follows. Before each, the region's start is also
/// registered alone and read-only, which a cache must not take for the whole.
fn exact_fit(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    let most = end.can.max_transfer;
    for (label, length) in (0..).zip([1, 2, 7, 8, 63, 4095, 4096, 4097, 65_535, 65_536, 65_537].map(|it| most.min(it)))
    {
        let pages = Pages::new(length)?;
        let start = end.register(pages.part(0..length.div_ceil(2)), false)?;
        let mut own = Exposed { region: end.register(pages.whole(), true)?, pages };
        fill(2 * label + u64::from(stage.rank), own.pages.all());
        let theirs = end.trade(&own.region, 1)?;
        let (here, there) = ((&own.region, 0), (&theirs, 0));
        if stage.rank == 0 {
            end.perform(1, Access::Get { here, there, length })?;
            holds(format_args!("a get of a whole region of {length} bytes"), own.pages.all(), 2 * label + 1)?;
            fill(2 * label, own.pages.all());
            end.perform(1, Access::Put { here, there, length })?;
            end.perform(1, Access::Flush)?;
        }
        end.meet()?;
        holds(format_args!("a put to a whole region of {length} bytes"), own.pages.all(), 2 * label)?;
        end.backend.deregister(start.number)?;
        end.withdraw(own)?;
    }
    end.finish()
}

/// All three ranks keep very many regions open, close half of them in a random order, and open others. Rank 0 then moves
/// data between its own and those of both peers, whose keys may well be equal. A backend may refuse beyond its limit.
fn many(stage: &Stage<'_>) -> Verdict {
    const BYTES: usize = 64;
    const FEWEST: usize = 64;
    let (mut end, mut rng, most) = (stage.join()?, stage.rng(), stage.scaled(300, 70_000));
    let (mut pages, mut regions) = (Pages::new(most * BYTES)?, Vec::<Option<Region>>::new());
    let deadline = stage.venue.now() + Duration::from_secs(3);
    while regions.len() < most && (regions.len() < 4200 || stage.venue.now() < deadline) {
        let bytes = pages.part(regions.len() * BYTES..(regions.len() + 1) * BYTES);
        match if regions.len() < FEWEST { Some(end.register(bytes, true)?) } else { end.try_register(bytes, true)? } {
            None => break,
            region => regions.push(region),
        }
    }
    let count = end.exchange(&regions.len())?.into_iter().min().unwrap_or_default();
    if count < most && stage.rank == 0 {
        stage.remark(format_args!("the backend or the time allowed {count} of {most} regions at once"));
    }
    let mut order: Vec<usize> = (0..count).collect();
    for round in 0..2 {
        rng.shuffle(&mut order);
        let edges = (0..count).filter(|index| *index < 80 || index % 256 < 2 || count - index < 80);
        let mut chosen: Vec<usize> = edges.chain(order.iter().copied().take(1000)).collect();
        chosen.sort_unstable();
        chosen.dedup();
        let label = |rank: u32, index: usize| (round * 3 + u64::from(rank)) << 32 | index as u64;
        chosen.iter().for_each(|index| fill(label(stage.rank, *index), pages.at(index * BYTES, BYTES)));
        let shown = end.exchange(&chosen.iter().map(|index| regions[*index].clone()).collect::<Vec<_>>())?;
        for (place, index) in chosen.iter().enumerate().filter(|_| stage.rank == 0) {
            let [Some(own), Some(one), Some(two)] = [0, 1, 2].map(|rank| shown[rank][place].as_ref()) else { continue };
            end.perform(1, Access::Get { here: (own, 0), there: (one, 0), length: BYTES })?;
            holds(
                format_args!("a get from region {index} of {count}"),
                pages.at(index * BYTES, BYTES),
                label(1, *index),
            )?;
            end.perform(2, Access::Put { here: (own, 0), there: (two, 0), length: BYTES })?;
        }
        if stage.rank == 0 {
            end.perform(2, Access::Flush)?;
        }
        end.meet()?;
        for (place, index) in chosen.iter().enumerate().filter(|_| stage.rank == 2) {
            if shown.iter().all(|regions| regions[place].is_some()) {
                holds(
                    format_args!("a put to region {index} of {count}"),
                    pages.at(index * BYTES, BYTES),
                    label(1, *index),
                )?;
            }
        }
        if round == 0 {
            for index in &order[..count / 2] {
                regions[*index].take().map(|region| end.backend.deregister(region.number)).transpose()?;
                stage.venue.advance();
            }
            for index in &order[..count / 4] {
                regions[*index] = end.try_register(pages.part(index * BYTES..(index + 1) * BYTES), true)?;
            }
        }
    }
    for region in regions.into_iter().flatten() {
        end.backend.deregister(region.number)?;
        stage.venue.advance();
    }
    pages.free()?;
    end.finish()
}

/// A region of over 4 GiB, of which few pages are touched. Transfers lie across and beyond each power of two in it.
fn far_offsets(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    let length = end.can.max_transfer.min(3000) & !7;
    // A card pins the whole region.
    let affordable = end.exchange(&(spare_memory() / 4))?.into_iter().min().unwrap_or_default();
    let mut top = affordable.ilog2().min(32);
    let mut own = loop {
        let pages = Pages::new((1 << top) + 8 * length)?;
        let region = end.try_register_for_all(pages.whole())?;
        if region.is_none() && top <= 20 {
            return Err(refusal(1 << top));
        }
        match (end.exchange(&region.is_some())? == [true; 2], region) {
            (true, Some(region)) => break Exposed { pages, region },
            (_, Some(region)) => end.withdraw(Exposed { pages, region })?,
            (_, None) => pages.free()?,
        }
        top -= 1;
    };
    if top < 32 && stage.rank == 0 {
        stage.remark(format_args!("the backend or the memory allowed a region of only {} bytes", 1u64 << top));
    }
    let theirs = end.trade(&own.region, 1)?;
    let offsets: Vec<usize> = (15..=top).flat_map(|bit| [(1 << bit) - 8, (1 << bit) + 2 * length]).collect();
    for at in offsets.iter().copied().filter(|_| stage.rank == 1) {
        fill(at as u64, own.pages.at(at, length));
    }
    end.meet()?;
    for at in offsets.iter().copied().filter(|_| stage.rank == 0) {
        let (here, there) = ((&own.region, at), (&theirs, at));
        end.perform(1, Access::Get { here, there, length })?;
        holds(format_args!("a get at offset {at:#x}"), own.pages.at(at, length), at as u64)?;
        if end.can.has_atomic(ATOMIC_ADD, 8) {
            let due = bytemuck::pod_read_unaligned::<u64>(own.pages.at(at, 8));
            let former = end.atomic(1, there, Change { width: 8, op: ATOMIC_ADD, operand: 1, expected: 0 })?;
            ensure!(former == due, "an atomic at offset {at:#x} gave {former:#x}, not {due:#x}");
        }
        fill(!at as u64, own.pages.at(at, length));
        end.perform(1, Access::Put { here, there, length })?;
        end.perform(1, Access::Flush)?;
    }
    end.meet()?;
    for at in offsets {
        holds(format_args!("a put at offset {at:#x}"), own.pages.at(at, length), !at as u64)?;
    }
    end.finish_with(own)
}
