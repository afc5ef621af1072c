//! Buffers in an accelerator's memory.
//!
//! Such a buffer always has a plan, even for one block. So the rest of the core takes it for noncontiguous, never
//! follows its pointer, and reaches it only by packing, unpacking and copying, which come here.

mod pipeline;
mod strips;

use std::ops::Range;
use std::ptr::with_exposed_provenance_mut;
use std::sync::{Arc, Mutex};

use super::plan::{Plan, Run};
use super::{Buffer, Datatype};
use crate::accelerator::{self, Accelerator, Allocation, holds};
use crate::sync::lock;
use pipeline::{Reader, Writer};
use strips::Layout;

/// The size of the plan of one block, which therefore serves any part of it.
const BLOCK: usize = isize::MAX as usize;
/// Blocks that count from a variable should all lie in that variable. Programs do join a few, so this many are looked at.
const SAMPLED_BLOCKS: usize = 16;
/// No page has memory of two kinds.
const PAGE: usize = 4096;
/// The bytes that pass through the host at a time, between two buffers that no one copy can join.
const RELAYED: usize = 4 << 20;

/// What a plan knows of the device that its blocks lie on.
pub(super) struct OnDevice {
    accelerator: &'static Accelerator,
    allocation: Allocation,
    /// Whether that allocation has all blocks. If not, others lie in other allocations, or in the host's memory.
    has_all: bool,
    /// Present in a buffer that is read or written in many pieces, with the base that their offsets count from.
    pipeline: Option<(usize, Mutex<Pipeline>)>,
}

enum Pipeline {
    Reading(Reader),
    Writing(Writer),
}

impl Plan {
    pub(super) fn is_device_block(&self) -> bool {
        self.size == BLOCK && self.device.is_some()
    }

    fn on(&self, device: OnDevice) -> Arc<Self> {
        Arc::new(Self { runs: self.runs.clone(), device: Some(Box::new(device)), ..*self })
    }
}

impl Buffer {
    /// [`Buffer::new`], for memory of the program's, which may be a device's.
    ///
    /// # Safety
    /// As for [`Buffer::new`].
    #[inline]
    pub unsafe fn locate(base: *mut u8, count: usize, datatype: &Datatype) -> Self {
        // SAFETY: the caller's promise.
        let buffer = unsafe { Self::new(base, count, datatype) };
        match accelerator::current() {
            Some(accelerator) => buffer.located(accelerator, &|| datatype.span(count).unwrap_or_default()),
            None => buffer,
        }
    }

    /// The same for [`Buffer::from_raw`].
    ///
    /// # Safety
    /// As for [`Buffer::new`].
    #[inline]
    pub unsafe fn locate_raw(base: *mut u8, len: usize) -> Self {
        // SAFETY: the caller's promise.
        let buffer = unsafe { Self::from_raw(base, len) };
        match accelerator::current() {
            Some(accelerator) => buffer.located(accelerator, &|| 0..len as isize),
            None => buffer,
        }
    }

    /// `len` bytes at `start`, in an allocation.
    ///
    /// # Safety
    /// As for [`Buffer::new`].
    pub(crate) unsafe fn within(
        accelerator: &'static Accelerator,
        allocation: Allocation,
        start: usize,
        len: usize,
    ) -> Self {
        let device = Some(Box::new(OnDevice { accelerator, allocation, has_all: true, pipeline: None }));
        let plan = Plan { runs: Box::new([Run::block(0, BLOCK)]), size: BLOCK, extent: BLOCK as isize, device };
        Self { base: with_exposed_provenance_mut(start), len, plan: Some(Arc::new(plan)) }
    }

    /// `span` gives the displacements that the blocks of a noncontiguous buffer lie between.
    #[inline(never)]
    fn located(self, accelerator: &'static Accelerator, span: &dyn Fn() -> Range<isize>) -> Self {
        let base = self.base.addr();
        let plan = match &self.plan {
            _ if self.is_empty() => return self,
            Some(plan) => plan,
            None => {
                let Some(allocation) = accelerator.classify(base) else { return self };
                // SAFETY: it is the same memory.
                return unsafe { Self::within(accelerator, allocation, base, self.len) };
            }
        };
        let Range { start, end } = span();
        let span = base.wrapping_add_signed(start)..base.wrapping_add_signed(end);
        // Blocks that count from `MPI_BOTTOM` may lie anywhere.
        let blocks = self.blocks(0..self.len).take(if base == 0 { usize::MAX } else { SAMPLED_BLOCKS });
        let starts = blocks.map(|(displacement, _)| base.wrapping_add_signed(displacement));
        let mut page = None;
        let mut samples = [span.start, span.end.wrapping_sub(1)].into_iter().chain(starts);
        let found =
            samples.find_map(|at| (page.replace(at / PAGE) != Some(at / PAGE)).then(|| accelerator.classify(at))?);
        let Some(allocation) = found else { return self };
        let device = OnDevice { accelerator, allocation, has_all: holds(&allocation, &span), pipeline: None };
        Self { plan: Some(plan.on(device)), ..self }
    }

    /// Whether any of it is memory that the host must not touch.
    #[inline]
    pub fn is_on_device(&self) -> bool {
        self.plan.as_ref().is_some_and(|plan| plan.device.is_some())
    }

    fn layout(&self) -> Option<Layout<'_>> {
        let plan = self.plan.as_deref()?;
        Some(Layout { base: self.base, plan, device: plan.device.as_deref()? })
    }

    /// The accelerator and the allocation, if all of the buffer lies in one.
    pub(crate) fn allocation(&self) -> Option<(&'static Accelerator, Allocation)> {
        self.layout().filter(|it| it.device.has_all).map(|it| (it.device.accelerator, it.device.allocation))
    }

    /// Whether it is one block of a device's memory, which begins at [`Buffer::base`].
    pub(crate) fn is_device_block(&self) -> bool {
        self.plan.as_ref().is_some_and(|plan| plan.is_device_block())
    }

    /// The same buffer, for packing these bytes in order, piece by piece. A device copies ahead meanwhile.
    #[inline]
    pub(crate) fn reading_ahead(&self, bytes: &Range<usize>) -> Self {
        if self.is_on_device() { self.piped(Pipeline::Reading(Reader::until(bytes.end))) } else { self.clone() }
    }

    /// Prepares for so many bytes to be unpacked, piece by piece. A device has them only once the last has come.
    #[inline]
    pub(crate) fn write_behind(&mut self, bytes: usize) {
        if self.is_on_device() {
            *self = self.piped(Pipeline::Writing(Writer::of(bytes)));
        }
    }

    #[cold]
    fn piped(&self, pipeline: Pipeline) -> Self {
        let Some(Layout { base, plan, device }) = self.layout() else { return self.clone() };
        let pipeline = Some((base.addr(), Mutex::new(pipeline)));
        Self { plan: Some(plan.on(OnDevice { pipeline, ..*device })), ..*self }
    }

    /// Copies between two buffers with plans, of which at least one is a device's. The bytes are within both.
    #[cold]
    pub(super) fn relay_on_device(&self, offset: usize, source: &Buffer, from: usize, len: usize) {
        let device = |buffer: &Buffer| buffer.allocation().map(|(_, allocation)| allocation.device);
        if let (Some(to), Some(out)) = (self.layout(), source.layout())
            && device(self).is_some_and(|ours| Some(ours) == device(source))
        {
            // SAFETY: both buffers have the bytes, and the block is on the same device as the other side.
            unsafe {
                if source.is_device_block() {
                    return to.copy_within_device::<false>(offset..offset + len, source.base.wrapping_add(from));
                } else if self.is_device_block() {
                    return out.copy_within_device::<true>(from..from + len, self.base.wrapping_add(offset));
                }
            }
        }
        let mut stage = vec![0; len.min(RELAYED)];
        for done in (0..len).step_by(RELAYED) {
            stage.truncate(len - done);
            source.pack(from + done, &mut stage);
            self.unpack(offset + done, &stage);
        }
    }
}

/// Moves `bytes` of a stream to or from the host's memory at `packed`.
///
/// # Safety
/// Both sides have those bytes.
#[cold]
pub(super) unsafe fn transfer<const PACK: bool>(
    (base, plan, device): (*mut u8, &Plan, &OnDevice),
    bytes: Range<usize>,
    packed: *mut u8,
) {
    let layout = &Layout { base, plan, device };
    let mut pipeline = device.pipeline.as_ref().filter(|(origin, _)| *origin == base.addr()).map(|(_, it)| lock(it));
    // SAFETY: the caller's promise.
    unsafe {
        match pipeline.as_deref_mut() {
            Some(Pipeline::Reading(reader)) if PACK => reader.read(layout, bytes, packed),
            Some(Pipeline::Writing(writer)) if !PACK => writer.write(layout, bytes, packed),
            _ if PACK => Reader::until(bytes.end).read(layout, bytes, packed),
            _ => Writer::of(bytes.len()).write(layout, bytes, packed),
        }
    }
}
