//! Moves a packed stream between a device and the host through two pinned stages: the device copies one while the host
//! copies the other.

use std::collections::VecDeque;
use std::ops::Range;

use super::strips::{Download, Layout};
use crate::accelerator::{Copies, Stage};

fn stage(layout: &Layout<'_>) -> Stage {
    Stage::new(layout.device.accelerator, layout.device.allocation.device)
}

/// Some bytes of the stream, on their way to a stage.
struct Fetched {
    /// It comes first, so that it is dropped, and waited for, before the stage.
    download: Download,
    stage: Stage,
    bytes: Range<usize>,
}

pub struct Reader {
    ahead: VecDeque<Fetched>,
    /// Nothing from here on is fetched before it is asked for.
    end: usize,
}

impl Reader {
    pub fn until(end: usize) -> Self {
        Self { ahead: VecDeque::new(), end }
    }

    /// # Safety
    /// The stream has `bytes`, and all up to the reader's end; `out` has room for `bytes`.
    pub unsafe fn read(&mut self, layout: &Layout<'_>, mut bytes: Range<usize>, mut out: *mut u8) {
        self.end = self.end.max(bytes.end);
        while !bytes.is_empty() {
            if self.ahead.front().is_some_and(|first| !first.bytes.contains(&bytes.start)) {
                self.ahead.clear();
            }
            while let next = self.ahead.back().map_or(bytes.start, |last| last.bytes.end)
                && self.ahead.len() < 2
                && next < self.end
            {
                let (stage, bytes) = (stage(layout), next..self.end.min(next + Stage::BYTES));
                // SAFETY: the stage has room for the bytes, and outlasts the download.
                let download = unsafe { layout.download(bytes.clone(), stage.base()) };
                self.ahead.push_back(Fetched { download, stage, bytes });
            }
            let first = &mut self.ahead[0];
            let (skip, take) = (bytes.start - first.bytes.start, first.bytes.end.min(bytes.end) - bytes.start);
            first.download.wait();
            // SAFETY: the stage now holds these bytes, and the caller has room for them.
            unsafe { out.copy_from_nonoverlapping(first.stage.base().add(skip), take) };
            (bytes.start, out) = (bytes.start + take, out.wrapping_add(take));
            if bytes.start == first.bytes.end {
                self.ahead.pop_front();
            }
        }
    }
}

pub struct Writer {
    /// The stage that the host fills, and the bytes of the stream that it holds so far.
    filling: Option<(Stage, Range<usize>)>,
    /// The stage that the device reads. The copies are dropped first.
    leaving: Option<(Copies, Stage)>,
    /// When this many more bytes have been written, all must be on the device.
    missing: usize,
}

impl Writer {
    pub fn of(bytes: usize) -> Self {
        Self { filling: None, leaving: None, missing: bytes }
    }

    /// # Safety
    /// The stream has `bytes`, and `data` as many.
    pub unsafe fn write(&mut self, layout: &Layout<'_>, mut bytes: Range<usize>, mut data: *const u8) {
        self.missing = self.missing.saturating_sub(bytes.len());
        while !bytes.is_empty() {
            if self.filling.as_ref().is_some_and(|(_, held)| held.end != bytes.start || held.len() == Stage::BYTES) {
                self.send(layout);
            }
            let (stage, held) = self.filling.get_or_insert_with(|| (stage(layout), bytes.start..bytes.start));
            let take = bytes.len().min(Stage::BYTES - held.len());
            // SAFETY: the stage has room for that many more, and the caller has them.
            unsafe { stage.base().add(held.len()).copy_from_nonoverlapping(data, take) };
            (held.end, bytes.start, data) = (held.end + take, bytes.start + take, data.wrapping_add(take));
        }
        if self.missing == 0 {
            self.send(layout);
            self.leaving = None;
        }
    }

    fn send(&mut self, layout: &Layout<'_>) {
        if let Some((stage, held)) = self.filling.take() {
            // SAFETY: the stage holds these bytes of the stream, and outlasts the copies.
            self.leaving = Some((unsafe { layout.upload(held, stage.base()) }, stage));
        }
    }
}
