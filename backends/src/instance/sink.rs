//! The way from a backend's `poll` back to its caller.

use std::ffi::{CStr, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::slice;

use crate::Peer;
use crate::table::Sink;

/// Takes what a backend's `poll` reports; see [`Events`](crate::Events).
pub trait Listener {
    fn message(&mut self, from: Peer, bytes: &[u8]) -> bool;
    fn drained(&mut self, peer: Peer);
    fn completed(&mut self, token: u64);
    fn lost(&mut self, peer: Peer, cause: &str);
}

pub(super) const fn sink_calls<L: Listener>() -> Sink {
    /// A listener that panics has left its state half changed, beneath a backend's frames: nothing can go on.
    #[inline(always)]
    unsafe fn tell<L, T>(context: *mut c_void, event: impl FnOnce(&mut L) -> T) -> T {
        // SAFETY: `poll` made the context from a `&mut L` that it holds throughout.
        let listener = unsafe { &mut *context.cast::<L>() };
        catch_unwind(AssertUnwindSafe(|| event(listener))).unwrap_or_else(|_| std::process::abort())
    }
    unsafe extern "C" fn message<L: Listener>(
        context: *mut c_void,
        from: Peer,
        bytes: *const u8,
        length: usize,
    ) -> bool {
        // SAFETY: the table's contract: the context is the one that came with the sink, and the backend lends `length` bytes.
        unsafe { tell(context, |listener: &mut L| listener.message(from, slice::from_raw_parts(bytes, length))) }
    }
    unsafe extern "C" fn drained<L: Listener>(context: *mut c_void, peer: Peer) {
        // SAFETY: the table's contract: the context is the one that came with the sink.
        unsafe { tell(context, |listener: &mut L| listener.drained(peer)) }
    }
    unsafe extern "C" fn completed<L: Listener>(context: *mut c_void, token: u64) {
        // SAFETY: the table's contract: the context is the one that came with the sink.
        unsafe { tell(context, |listener: &mut L| listener.completed(token)) }
    }
    unsafe extern "C" fn lost<L: Listener>(context: *mut c_void, peer: Peer, cause: *const c_char) {
        // SAFETY: the table's contract: the context is the one that came with the sink, and the cause ends with a zero byte.
        unsafe { tell(context, |listener: &mut L| listener.lost(peer, &CStr::from_ptr(cause).to_string_lossy())) }
    }
    Sink { message: message::<L>, drained: drained::<L>, completed: completed::<L>, lost: lost::<L> }
}
