//! The predefined datatypes or operations, found by their handles in a few instructions.

use std::{
    ptr,
    sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize, Ordering::*},
};

use crate::abi::{self, Constant};

pub(crate) struct Predefined<T>([(AtomicUsize, AtomicPtr<T>); 256]);

/// No two predefined handles of one kind have the same index, in any ABI.
#[inline(always)]
fn index(handle: usize) -> usize {
    (if abi::is_mpich() { handle ^ (handle >> 24) } else { handle }) % 256
}

impl<T> Predefined<T> {
    pub const fn new() -> Self {
        let mut places = [const { (AtomicUsize::new(0), AtomicPtr::new(ptr::null_mut())) }; 256];
        // The key of a vacant place is a handle that has another index.
        places[0].0 = AtomicUsize::new(1);
        Self(places)
    }

    pub fn define(&self, handle: Constant, object: T) {
        let (key, pointer) = &self.0[index(handle.word())];
        pointer.store(Box::leak(Box::new(object)), Release);
        key.store(handle.word(), Release);
    }

    #[inline(always)]
    pub fn find(&self, handle: usize) -> Option<&'static T> {
        let (key, pointer) = &self.0[index(handle)];
        if key.load(Acquire) != handle {
            return None;
        }
        // SAFETY: a key is stored after its pointer, which came from a leaked box.
        Some(unsafe { pointer.load(Relaxed).as_ref().unwrap_unchecked() })
    }
}

/// A byte for some of the predefined handles, which takes one load: each place holds a handle, and below it the byte.
pub(crate) struct Bytes([AtomicU64; 256]);

impl Bytes {
    pub const fn new() -> Self {
        let mut places = [const { AtomicU64::new(0) }; 256];
        // As above.
        places[0] = AtomicU64::new(1 << 8);
        Self(places)
    }

    pub fn define(&self, handle: Constant, byte: u8) {
        self.0[index(handle.word())].store((handle.word() as u64) << 8 | u64::from(byte), Relaxed);
    }

    pub fn remove(&self, handle: Constant) {
        let index = index(handle.word());
        self.0[index].store(if index == 0 { 1 << 8 } else { 0 }, Relaxed);
    }

    #[inline(always)]
    pub fn find(&self, handle: usize) -> Option<u8> {
        let place = self.0[index(handle)].load(Relaxed);
        (place >> 8 == handle as u64).then_some(place as u8)
    }
}
