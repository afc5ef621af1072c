//! The predefined datatypes or operations, found by their handles in a few instructions.

use std::{
    ptr,
    sync::atomic::{AtomicPtr, AtomicUsize, Ordering::*},
};

use crate::abi::{self, Constant};

pub(crate) struct Predefined<T>([(AtomicUsize, AtomicPtr<T>); 256]);

/// No two predefined handles of one kind have the same index, in either ABI.
#[inline(always)]
fn index(handle: usize) -> usize {
    (if abi::is_mpich() { handle ^ (handle >> 24) } else { handle }) % 256
}

impl<T> Predefined<T> {
    pub const fn new() -> Self {
        Self([const { (AtomicUsize::new(0), AtomicPtr::new(ptr::null_mut())) }; 256])
    }

    pub fn define(&self, handle: Constant, object: T) {
        let (key, pointer) = &self.0[index(handle.word())];
        pointer.store(Box::leak(Box::new(object)), Release);
        key.store(handle.word(), Release);
    }

    #[inline(always)]
    pub fn find(&self, handle: usize) -> Option<&'static T> {
        let (key, pointer) = &self.0[index(handle)];
        // SAFETY: the pointer is null, or came from a leaked box.
        if key.load(Acquire) == handle { unsafe { pointer.load(Acquire).as_ref() } } else { None }
    }
}
