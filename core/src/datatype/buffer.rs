//! User memory, seen as a stream of packed bytes. Every pointer into it is followed here.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Arc;

use weft_backend::machine::copy_past_caches;

use super::copy::{self, Side};
use super::plan::Plan;
use super::walk::{Blocks, Strip, Visitor, walk};
use super::{Datatype, device};

/// Memory that an operation reads or writes. The promise that it is valid is made once, by whoever makes the buffer.
pub struct Buffer {
    /// The first byte if there is no plan; else what the plan's displacements count from.
    pub(super) base: *mut u8,
    pub(super) len: usize,
    pub(super) plan: Option<Arc<Plan>>,
}

// SAFETY: the maker's promise covers use from any thread.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl Clone for Buffer {
    /// Always inlined, so that a copy made in a cold branch does not keep the original out of registers.
    #[inline(always)]
    fn clone(&self) -> Self {
        let Some(plan) = &self.plan else { return Self { plan: None, ..*self } };
        Self { plan: Some(plan.clone()), ..*self }
    }
}

impl Buffer {
    /// `count` elements of `datatype` at `base`, which is null for `MPI_BOTTOM`. The memory is the host's;
    /// [`Buffer::locate`] takes any.
    ///
    /// # Safety
    /// For as long as the buffer or a clone is used, their data must be readable and unchanged by others; and, if the
    /// buffer is ever written to, writable and not read by others.
    #[inline]
    pub unsafe fn new(base: *mut u8, count: usize, datatype: &Datatype) -> Self {
        let len = count.wrapping_mul(datatype.size);
        let plan = if datatype.dense { None } else { Self::plan_for(count, datatype) };
        let base = if plan.is_none() { base.wrapping_offset(datatype.true_lower_bound) } else { base };
        Self { base, len, plan }
    }

    #[inline(never)]
    fn plan_for(count: usize, datatype: &Datatype) -> Option<Arc<Plan>> {
        let plan = datatype.plan();
        (count > 1 || (count == 1 && !plan.is_block())).then(|| plan.clone())
    }

    /// `len` contiguous bytes.
    ///
    /// # Safety
    /// As for [`Buffer::new`].
    #[inline]
    pub const unsafe fn from_raw(base: *mut u8, len: usize) -> Self {
        Self { base, len, plan: None }
    }

    /// The bytes of a slice, which it does not borrow.
    ///
    /// # Safety
    /// As for [`Buffer::new`].
    #[inline]
    pub const unsafe fn over<T>(elements: &mut [T]) -> Self {
        Self { base: elements.as_mut_ptr().cast(), len: size_of_val(elements), plan: None }
    }

    #[inline]
    pub const fn empty() -> Self {
        Self { base: std::ptr::dangling_mut(), len: 0, plan: None }
    }

    /// The length of the packed stream, in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The first byte, if the stream is one block of the host's memory. An empty buffer's may be null.
    #[inline]
    pub fn contiguous(&self) -> Option<*mut u8> {
        self.plan.is_none().then_some(self.base)
    }

    /// The same as a slice, whose address is not null.
    #[inline]
    pub fn as_bytes(&self) -> Option<*mut [u8]> {
        let base = std::ptr::NonNull::new(self.contiguous()?).unwrap_or(std::ptr::NonNull::dangling());
        Some(std::ptr::slice_from_raw_parts_mut(base.as_ptr(), self.len))
    }

    /// Some bytes of the stream, as a buffer. Panics unless they are within it.
    pub fn part(&self, bytes: Range<usize>) -> Self {
        self.check(bytes.start, bytes.len());
        let displacement = match &self.plan {
            _ if bytes.is_empty() => return Self::empty(),
            Some(plan) if bytes.start.is_multiple_of(plan.size) => {
                plan.extent.wrapping_mul((bytes.start / plan.size) as isize)
            }
            Some(plan) if plan.is_device_block() => bytes.start as isize,
            Some(_) => return self.gather([Ok(bytes)]).expect("a part is no larger than the whole"),
            None => bytes.start as isize,
        };
        Self { base: self.base.wrapping_offset(displacement), len: bytes.len(), plan: self.plan.clone() }
    }

    /// What the displacements of [`Buffer::blocks`] count from.
    #[inline]
    pub fn base(&self) -> *mut u8 {
        self.base
    }

    /// The blocks that hold `bytes` of the stream, as (displacement from [`Buffer::base`], length).
    pub fn blocks(&self, bytes: Range<usize>) -> Blocks {
        self.check(bytes.start, bytes.len());
        match &self.plan {
            Some(plan) => Blocks::new(plan.clone(), bytes),
            None => Blocks::single(0, bytes),
        }
    }

    /// Fills `out` with the stream's bytes from `offset` on. Panics if the stream ends first.
    #[inline(always)]
    pub fn pack(&self, offset: usize, out: &mut [u8]) {
        // SAFETY: the slice is writable.
        unsafe { self.transfer::<true>(offset, out.as_mut_ptr(), out.len()) }
    }

    /// Writes `bytes` to the stream from `offset` on. Panics if the stream ends first.
    #[inline(always)]
    pub fn unpack(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: the slice is readable, and unpacking only reads it.
        unsafe { self.transfer::<false>(offset, bytes.as_ptr().cast_mut(), bytes.len()) }
    }

    /// The same, for a stream that is too long for the caches. It then spares reading each line before it is written.
    #[inline(never)]
    pub(crate) fn unpack_past_caches(&self, offset: usize, bytes: &[u8]) {
        let Some(base) = self.contiguous() else { return self.unpack(offset, bytes) };
        self.check(offset, bytes.len());
        // SAFETY: the bytes are within the stream, which is writable and so apart from a slice that is borrowed.
        unsafe { copy_past_caches(bytes.as_ptr(), base.add(offset), bytes.len()) }
    }

    /// The whole stream, packed.
    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.len);
        // SAFETY: the transfer fills the capacity just reserved.
        unsafe {
            self.transfer::<true>(0, bytes.as_mut_ptr(), self.len);
            bytes.set_len(self.len);
        }
        bytes
    }

    /// Copies the start of `source` to the start of this stream, as much as the shorter one holds.
    #[inline]
    pub fn copy_from(&self, source: &Buffer) {
        let len = self.len.min(source.len);
        match (&self.plan, &source.plan) {
            // SAFETY: both have those bytes, by their makers' promises.
            (None, None) => unsafe { super::copy::block(source.base, self.base, len) },
            _ => self.copy_part(0, source, 0, len),
        }
    }

    /// Copies `len` bytes at `from` in `source` to `offset` in this stream. Panics if either ends first.
    #[inline]
    pub(crate) fn copy_part(&self, offset: usize, source: &Buffer, from: usize, len: usize) {
        self.check(offset, len);
        source.check(from, len);
        // SAFETY: the contiguous side has those bytes, by the checks and its maker's promise.
        unsafe {
            match (&self.plan, &source.plan) {
                (_, None) => self.transfer::<false>(offset, source.base.wrapping_add(from), len),
                (None, _) => source.transfer::<true>(from, self.base.wrapping_add(offset), len),
                _ => self.relay(offset, source, from, len),
            }
        }
    }

    /// Copies between two noncontiguous streams through a stage that stays in the first-level cache.
    #[inline(never)]
    fn relay(&self, offset: usize, source: &Buffer, from: usize, len: usize) {
        const STAGE: usize = 8192;
        if self.is_on_device() || source.is_on_device() {
            return self.relay_on_device(offset, source, from, len);
        }
        let mut stage = MaybeUninit::<[u8; STAGE]>::uninit();
        for done in (0..len).step_by(STAGE) {
            let take = STAGE.min(len - done);
            // SAFETY: the stage holds `take` bytes, which the first transfer fills.
            unsafe {
                source.transfer::<true>(from + done, stage.as_mut_ptr().cast(), take);
                self.transfer::<false>(offset + done, stage.as_mut_ptr().cast(), take);
            }
        }
    }

    #[inline(always)]
    fn check(&self, offset: usize, len: usize) {
        assert!(offset <= self.len && len <= self.len - offset, "a copy passes the end of its buffer");
    }

    /// Moves `len` bytes between the stream and `packed`, which the caller vouches for.
    #[inline(always)]
    unsafe fn transfer<const PACK: bool>(&self, offset: usize, packed: *mut u8, len: usize) {
        self.check(offset, len);
        let memory = self.base.wrapping_add(offset);
        // SAFETY: the bytes are within the stream, which its maker vouched for.
        unsafe {
            match &self.plan {
                None if PACK => copy::block(memory, packed, len),
                None => copy::block(packed, memory, len),
                Some(plan) => noncontiguous::<PACK>(plan, self.base, offset, packed, len),
            }
        }
    }
}

/// Copies the blocks of a walk. Only `transfer` makes one, for bytes that both sides have.
struct Copier<const PACK: bool> {
    base: *mut u8,
    packed: *mut u8,
}

impl<const PACK: bool> Visitor for Copier<PACK> {
    #[inline(always)]
    fn visit(&mut self, strip: Strip, packed: usize, packed_stride: usize) {
        let memory = Side { first: self.base.wrapping_offset(strip.offset), stride: strip.stride };
        let stream = Side { first: self.packed.wrapping_add(packed), stride: packed_stride as isize };
        let (from, to) = if PACK { (memory, stream) } else { (stream, memory) };
        // SAFETY: the walk shows only blocks of the stream, and only places within the bytes it was asked for.
        unsafe { copy::strided(from, to, strip.len, strip.count) };
    }
}

#[inline(never)]
unsafe fn noncontiguous<const PACK: bool>(plan: &Plan, base: *mut u8, offset: usize, packed: *mut u8, len: usize) {
    match &plan.device {
        None => walk(plan, offset..offset + len, &mut Copier::<PACK> { base, packed }),
        // SAFETY: the caller vouches for both sides.
        Some(on) => unsafe { device::transfer::<PACK>((base, plan, on), offset..offset + len, packed) },
    }
}

impl Default for Buffer {
    fn default() -> Self {
        Self::empty()
    }
}

impl std::fmt::Debug for Buffer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let layout = if self.plan.is_some() { "noncontiguous" } else { "contiguous" };
        write!(f, "{} {layout} bytes at {:p}", self.len, self.base)
    }
}
