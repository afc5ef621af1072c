//! The calls that open and close a window's epochs, and the flushes.

use weft_core::window::{Assertions, LockKind};

use super::Window;
use crate::abi::{self, Constant};
use crate::{Group, Out, Result, error, point::destination};

/// Any assertion of the one-sided chapter is taken in any call, as other MPIs take them.
fn assertions(assert: i32) -> Result<Assertions> {
    let all = [abi::MODE_NOCHECK, abi::MODE_NOPRECEDE, abi::MODE_NOPUT, abi::MODE_NOSTORE, abi::MODE_NOSUCCEED];
    if assert & !all.map(Constant::get).iter().sum::<i32>() != 0 {
        return Err(error!(Assert, "{assert:#x} is no combination of the MPI_MODE_NO… assertions"));
    }
    Ok(Assertions {
        no_check: assert & abi::MODE_NOCHECK.get() != 0,
        no_succeed: assert & abi::MODE_NOSUCCEED.get() != 0,
    })
}

pub fn MPI_Win_fence(assert: i32, win: &Window) -> Result {
    Ok(win.window.fence(assertions(assert)?)?)
}

pub fn MPI_Win_post(group: &Group, assert: i32, win: &Window) -> Result {
    Ok(win.window.post(&group.group, assertions(assert)?)?)
}

pub fn MPI_Win_start(group: &Group, assert: i32, win: &Window) -> Result {
    Ok(win.window.start(&group.group, assertions(assert)?)?)
}

pub fn MPI_Win_complete(win: &Window) -> Result {
    Ok(win.window.complete()?)
}

pub fn MPI_Win_wait(win: &Window) -> Result {
    Ok(win.window.wait()?)
}

pub fn MPI_Win_test(win: &Window, flag: Out) -> Result {
    flag.set(win.window.test()?);
    Ok(())
}

pub fn MPI_Win_lock(lock_type: i32, rank: i32, assert: i32, win: &Window) -> Result {
    let kind =
        abi::choose(lock_type, &[(abi::LOCK_SHARED, LockKind::Shared), (abi::LOCK_EXCLUSIVE, LockKind::Exclusive)]);
    let kind = kind.ok_or_else(|| error!(Locktype, "{lock_type} is neither MPI_LOCK_SHARED nor MPI_LOCK_EXCLUSIVE"))?;
    let unchecked = assertions(assert)?.no_check;
    Ok(destination(rank)?.map_or(Ok(()), |rank| win.window.lock(rank, kind, unchecked))?)
}

pub fn MPI_Win_unlock(rank: i32, win: &Window) -> Result {
    Ok(destination(rank)?.map_or(Ok(()), |rank| win.window.unlock(rank))?)
}

pub fn MPI_Win_lock_all(assert: i32, win: &Window) -> Result {
    Ok(win.window.lock_all(assertions(assert)?.no_check)?)
}

pub fn MPI_Win_unlock_all(win: &Window) -> Result {
    Ok(win.window.unlock_all()?)
}

pub fn MPI_Win_flush(rank: i32, win: &Window) -> Result {
    let Some(rank) = destination(rank)? else { return Ok(()) };
    Ok(win.window.flush(rank)?)
}

#[inline(always)]
pub fn MPI_Win_flush_local(rank: i32, win: &Window) -> Result {
    let Some(rank) = destination(rank)? else { return Ok(()) };
    Ok(win.window.flush_local(rank)?)
}

pub fn MPI_Win_flush_all(win: &Window) -> Result {
    Ok(win.window.flush_all()?)
}

pub fn MPI_Win_flush_local_all(win: &Window) -> Result {
    Ok(win.window.flush_local_all()?)
}

#[inline]
pub fn MPI_Win_sync(win: &Window) -> Result {
    Ok(win.window.sync()?)
}
