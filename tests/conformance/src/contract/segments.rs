//! Mapped memory, and the wake-up that goes with a store to it.

use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use weft_backend::table::FEATURE_MAPPED_MEMORY;

use super::sleep::{RACING, jitter, linger};
use crate::case::Verdict;
use crate::data::{fill, holds, same, spoil};
use crate::endpoint::Endpoint;
use crate::stage::Stage;
use crate::usage::spare_memory;
use crate::wait::Wait;
use crate::{Case, Rule, Violation};

pub const CASES: &[Case] = &[
    Case::contract("contract/segments/shared-bytes", Rule::Segments, 2, shared_bytes).needing(FEATURE_MAPPED_MEMORY),
    Case::contract("contract/segments/many-at-once", Rule::Segments, 3, many).needing(FEATURE_MAPPED_MEMORY),
    Case::contract("contract/segments/large", Rule::Segments, 2, large).needing(FEATURE_MAPPED_MEMORY).in_processes(),
    Case::contract("contract/segments/outlast-close", Rule::Segments, 2, outlast_close).needing(FEATURE_MAPPED_MEMORY),
    Case::contract("contract/segments/store-and-wake", Rule::Wake, 2, store_and_wake).needing(FEATURE_MAPPED_MEMORY),
];

/// The least size of a page.
const PAGE: usize = 4096;

pub struct Segment {
    base: NonNull<u8>,
    length: usize,
}

impl Segment {
    /// The cases let ranks meet between one's writing and another's use.
    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: it is mapped until `unmap` takes it, and no other rank uses it meanwhile.
        unsafe { std::slice::from_raw_parts_mut(self.base.as_ptr(), self.length) }
    }
}

impl Endpoint<'_> {
    /// Returns the segment and its name, unless it is refused.
    fn try_create_segment(&mut self, length: usize) -> Verdict<Option<(Segment, Vec<u8>)>> {
        let mut name = Vec::new();
        self.stage.venue.advance();
        Ok(self.backend.create_segment(length, &mut name)?.map(|base| (Segment { base, length }, name)))
    }

    pub fn create_segment(&mut self, length: usize) -> Verdict<(Segment, Vec<u8>)> {
        let refused =
            || Violation { rule: Some(Rule::Claims), seen: format!("`create_segment` refused {length} bytes") };
        self.try_create_segment(length)?.ok_or_else(refused)
    }

    pub fn map(&mut self, of: u32, name: &[u8], length: usize) -> Verdict<Segment> {
        let (peer, mut name) = (self.peer(of)?, name.to_vec());
        let base =
            self.backend.map_segment(peer, &name, length)?.ok_or_else(|| self.stage.refused("to map a segment"))?;
        spoil(&mut name);
        Ok(Segment { base, length })
    }

    /// Rank 0 creates a segment, and rank 1 maps it.
    fn share_segment(&mut self, length: usize) -> Verdict<Segment> {
        let (created, name) = (self.stage.rank == 0).then(|| self.create_segment(length)).transpose()?.unzip();
        let name = self.exchange(&name)?.swap_remove(0).unwrap_or_default();
        let segment = created.map_or_else(|| self.map(0, &name, length), Ok)?;
        self.meet().map(|()| segment)
    }

    pub fn unmap(&mut self, Segment { base, length }: Segment) -> Verdict {
        // SAFETY: the backend gave it, and it is given up here.
        Ok(unsafe { self.backend.unmap_segment(base, length) }?)
    }
}

fn shared_bytes(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    // A size comes twice, in case a segment is reused.
    for length in [1, PAGE - 1, PAGE, PAGE + 1, PAGE + 1, 3 << 20] {
        let mut segment = end.share_segment(length)?;
        same("a new segment", segment.bytes(), &vec![0; length])?;
        for writer in [1, 0] {
            end.meet()?;
            if stage.rank == writer {
                fill(writer.into(), segment.bytes());
            }
            end.meet()?;
            holds(format_args!("a segment that rank {writer} has written"), segment.bytes(), writer.into())?;
        }
        if stage.rank == 0 {
            end.unmap(segment)?;
            end.meet()?;
        } else {
            end.meet()?;
            holds("a segment that its creator has unmapped", segment.bytes(), 0)?;
            end.unmap(segment)?;
        }
    }
    end.finish()
}

/// Each rank makes many, and maps the first part of each of the others'. Half are given up, and made again. A backend
/// may refuse beyond its limit.
fn many(stage: &Stage<'_>) -> Verdict {
    const FEWEST: usize = 8;
    let (mut end, mut kept) = (stage.join()?, Vec::new());
    for round in 0..2 {
        let (mut names, label) =
            (Vec::new(), |rank: u32, index: usize| (round * 3 + u64::from(rank)) << 32 | index as u64);
        for index in 0..stage.scaled(20, 1100) {
            let length = 1 + index * 977 % (3 * PAGE);
            let made = if index < FEWEST && round == 0 {
                Some(end.create_segment(length)?)
            } else {
                end.try_create_segment(length)?
            };
            let Some((mut segment, name)) = made else { break };
            same("a new segment", segment.bytes(), &vec![0; length])?;
            fill(label(stage.rank, index), segment.bytes());
            kept.push((segment, label(stage.rank, index), index));
            names.push((name, length));
        }
        let names = end.exchange(&names)?;
        for other in stage.others() {
            for (index, (name, length)) in names[other as usize].iter().enumerate() {
                kept.push((end.map(other, name, length.div_ceil(1 + index % 3))?, label(other, index), index));
            }
        }
        end.meet()?;
        // Of a quarter, the creator's mapping goes; of another, its peers' too.
        let goes = |(_, label, index): &mut (Segment, u64, usize)| {
            *index % 4 == 0 || *index % 4 == 1 && (*label >> 32) % 3 == u64::from(stage.rank)
        };
        kept.extract_if(.., goes).collect::<Vec<_>>().into_iter().try_for_each(|(segment, ..)| end.unmap(segment))?;
        end.meet()?;
        for (segment, label, index) in &mut kept {
            holds(format_args!("segment {index} of rank {}", (*label >> 32) % 3), segment.bytes(), *label)?;
        }
    }
    kept.into_iter().try_for_each(|(segment, ..)| end.unmap(segment))?;
    end.finish()
}

/// A segment of over 4 GiB, of which few pages are touched, and a small one after it. A backend may refuse the first.
fn large(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    let top = end.exchange(&(spare_memory() / 4).ilog2().min(32))?[0];
    let length = (1 << top) + 3 * PAGE;
    let (created, name) = if stage.rank == 0 { end.try_create_segment(length)?.unzip() } else { (None, None) };
    let Some(name) = end.exchange(&name)?.swap_remove(0) else {
        return Err(stage.skip(format!("the backend refused a segment of {length} bytes")));
    };
    let mut large = created.map_or_else(|| end.map(0, &name, length), Ok)?;
    let mut small = end.share_segment(PAGE)?;
    let offsets = (16..=top).map(|bit| (1 << bit) + usize::from(bit as u8) * 64).chain([0, length - 64]);
    if stage.rank == 0 {
        offsets.clone().for_each(|at| fill(at as u64, &mut large.bytes()[at..][..64]));
        fill(1, small.bytes());
    }
    end.meet()?;
    for at in offsets {
        holds(format_args!("offset {at:#x} of a segment"), &large.bytes()[at..][..64], at as u64)?;
    }
    holds("a segment that was made after a large one", small.bytes(), 1)?;
    end.meet()?;
    [large, small].into_iter().try_for_each(|segment| end.unmap(segment))?;
    end.finish()
}

fn outlast_close(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    let mut segment = end.share_segment(5 * PAGE)?;
    if stage.rank == 1 {
        fill(1, segment.bytes());
    }
    end.finish()?;
    stage.meet_idly()?;
    holds("a segment that was still mapped at `close`", segment.bytes(), 1)
}

/// The ranks count in turns: first slowly, then both asleep, and then with one that answers the moment it can.
fn store_and_wake(stage: &Stage<'_>) -> Verdict {
    let (mut end, mut rng) = (stage.join()?, stage.rng());
    let (segment, other) = (end.share_segment(8)?, end.peer(1 - stage.rank)?);
    // SAFETY: the word is aligned, stays mapped until the end, and is used only atomically.
    let counter = unsafe { AtomicU64::from_ptr(segment.base.as_ptr().cast()) };
    let (mut turn, mut lap) = (u64::from(stage.rank), 0);
    end.laps(stage.scaled((2, 2), (6, 600)), RACING, |end| {
        end.wait = if lap % 3 == 1 + stage.rank { Wait::Spinning } else { Wait::Sleeping };
        lap += 1;
        for _ in 0..stage.scaled(150, 500) {
            end.watch("a store that `wake` follows", |_| Ok(counter.load(Acquire) == turn))?;
            if turn < 4 {
                linger(stage);
            }
            counter.store(turn + 1, Release);
            end.backend.wake(other)?;
            turn += 2;
            jitter(&mut rng);
        }
        Ok(())
    })?;
    end.unmap(segment)?;
    end.finish()
}
