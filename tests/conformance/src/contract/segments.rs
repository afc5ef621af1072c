//! Mapped memory, and the wake-up that goes with a store to it.

use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use weft_backend::table::FEATURE_MAPPED_MEMORY;

use super::sleep::linger;
use crate::case::{Verdict, ensure};
use crate::data::{pattern, same};
use crate::endpoint::{Endpoint, Wait};
use crate::stage::Stage;
use crate::{Case, Rule, Violation};

pub const CASES: &[Case] = &[
    Case::contract("contract/segments/shared-bytes", Rule::Segments, 2, shared_bytes).needing(FEATURE_MAPPED_MEMORY),
    Case::contract("contract/segments/store-and-wake", Rule::Wake, 2, store_and_wake).needing(FEATURE_MAPPED_MEMORY),
];

/// The least size of a page.
const PAGE: usize = 4096;

pub struct Segment {
    base: NonNull<u8>,
    length: usize,
}

impl Segment {
    fn new(call: &str, base: NonNull<u8>, length: usize) -> Verdict<Self> {
        ensure!(Rule::Segments => base.addr().get().is_multiple_of(PAGE), "`{call}` gave the address {base:p}");
        Ok(Self { base, length })
    }

    /// The cases let ranks meet between one's writing and another's use.
    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: it is mapped until `unmap` takes it, and no other rank uses it meanwhile.
        unsafe { std::slice::from_raw_parts_mut(self.base.as_ptr(), self.length) }
    }
}

impl Endpoint<'_> {
    /// Returns the segment and its name.
    pub fn create_segment(&mut self, length: usize) -> Verdict<(Segment, Vec<u8>)> {
        let mut name = Vec::new();
        let refused = Violation { rule: Some(Rule::Claims), seen: format!("`create_segment` refused {length} bytes") };
        let base = self.backend.create_segment(length, &mut name)?.ok_or(refused)?;
        Ok((Segment::new("create_segment", base, length)?, name))
    }

    /// Rank 0 creates a segment, and rank 1 maps it.
    fn share_segment(&mut self, length: usize) -> Verdict<Segment> {
        let created = (self.stage.rank == 0).then(|| self.create_segment(length)).transpose()?;
        let names = self.exchange(created.as_ref().map_or(&[], |(_, name)| name))?;
        let peer = self.peer(0)?;
        let segment = match created {
            Some((segment, _)) => segment,
            None => {
                let base = self.backend.map_segment(peer, &names[0], length)?;
                Segment::new("map_segment", base.ok_or_else(|| self.stage.refused("to map a segment"))?, length)?
            }
        };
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
            let data = pattern(writer.into(), length);
            end.meet()?;
            if stage.rank == writer {
                segment.bytes().copy_from_slice(&data);
            }
            end.meet()?;
            same(format_args!("a segment that rank {writer} has written"), segment.bytes(), &data)?;
        }
        if stage.rank == 0 {
            end.unmap(segment)?;
            end.meet()?;
        } else {
            end.meet()?;
            same("a segment that its creator has unmapped", segment.bytes(), &pattern(0, length))?;
            end.unmap(segment)?;
        }
    }
    end.finish()
}

/// The ranks count in turns, first slowly and then as fast as they can.
fn store_and_wake(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    let (segment, other) = (end.share_segment(8)?, end.peer(1 - stage.rank)?);
    // SAFETY: the word is aligned, stays mapped until the end, and is used only atomically.
    let counter = unsafe { AtomicU64::from_ptr(segment.base.as_ptr().cast()) };
    end.wait = Wait::Sleeping;
    for turn in (u64::from(stage.rank)..600).step_by(2) {
        end.until("a store that `wake` follows", |_| Ok(counter.load(Acquire) == turn))?;
        if turn < 4 {
            linger(stage);
        }
        counter.store(turn + 1, Release);
        end.backend.wake(other)?;
    }
    end.unmap(segment)?;
    end.finish()
}
