//! The exports' hook for `WEFT_PROFILE` and `WEFT_TRACE`. Off, it costs them one test of a flag.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use weft_core::{Process, Span};

use crate::{Handle, Type, rank};

/// Whether any rank of this process is recorded.
static RECORDED: AtomicBool = AtomicBool::new(false);

pub(crate) fn note(process: &Process) {
    RECORDED.fetch_or(process.is_recorded(), Relaxed);
}

#[inline(always)]
pub fn is_recorded() -> bool {
    RECORDED.load(Relaxed)
}

#[inline(never)]
pub fn observe(name: &'static str, bytes: Option<usize>) -> Option<Span<'static>> {
    rank::process().ok()?.observe(name, bytes)
}

/// The bytes that a count and a datatype's handle name. The call itself will refuse bad ones.
#[inline(never)]
pub fn stated(count: i64, datatype: usize) -> Option<usize> {
    let size = Handle::<Type>::from_c(datatype).get().map_or(0, |it| it.datatype.size());
    Some(size.saturating_mul(count.try_into().unwrap_or(0)))
}
