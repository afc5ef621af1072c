//! Turns an [`Accelerator`] into a C table. No panic and no Rust layout passes through it.
//!
//! Every entry has one safety contract, that of the table: `state` came from `open`, and each pointer is valid for what
//! the table says of it.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::fd::IntoRawFd;
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::slice;

use super::Accelerator;
use super::table::*;
use crate::Result;
use crate::table::{BUSY, DONE, FAILED, REFUSED, Status};

/// Makes this crate, built as a `cdylib`, a plugin that offers the given [`Accelerator`].
#[macro_export]
macro_rules! export_accelerator {
    ($accelerator:ty) => {
        /// The plugin's entry point.
        #[unsafe(no_mangle)]
        pub extern "C" fn weft_accelerator_v1() -> *const $crate::accelerator::table::AcceleratorTable {
            static TABLE: $crate::accelerator::table::AcceleratorTable =
                $crate::accelerator::export::table::<$accelerator>();
            &TABLE
        }
    };
}

pub const fn table<A: Accelerator>() -> AcceleratorTable {
    AcceleratorTable {
        size: size_of::<AcceleratorTable>() as u32,
        version: ACCELERATOR_VERSION,
        name: A::NAME.as_ptr(),
        release: A::RELEASE.as_ptr(),
        kinds: A::KINDS.as_ptr(),
        open: Some(open::<A>),
        count_devices: Some(count_devices::<A>),
        classify: Some(classify::<A>),
        allocate: Some(allocate::<A>),
        free: Some(free::<A>),
        copy: Some(copy::<A>),
        test: Some(test::<A>),
        pin: Some(pin::<A>),
        share: Some(share::<A>),
        map: Some(map::<A>),
        unmap: Some(unmap::<A>),
        export_to_card: Some(export_to_card::<A>),
    }
}

unsafe fn guard(cause: *mut Cause, call: impl FnOnce() -> Result<Status>) -> Status {
    let text = match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(status)) => return status,
        Ok(Err(error)) => error.to_string(),
        Err(_) => "it panicked".into(),
    };
    let length = text.len().min(CAUSE_BYTES - 1);
    // SAFETY: the table's contract, and the text and its zero fit.
    unsafe {
        cause.cast::<u8>().copy_from_nonoverlapping(text.as_ptr(), length);
        cause.cast::<u8>().add(length).write(0);
    }
    FAILED
}

unsafe extern "C" fn open<A: Accelerator>(driver: *const c_char, state: *mut *mut c_void, cause: *mut Cause) -> Status {
    // SAFETY: the table's contract.
    unsafe {
        guard(cause, || {
            let driver = (!driver.is_null()).then(|| Path::new(OsStr::from_bytes(CStr::from_ptr(driver).to_bytes())));
            state.write(Box::into_raw(Box::new(A::open(driver)?)).cast());
            Ok(DONE)
        })
    }
}

/// Defines entries whose bodies get the accelerator, and give a status or an error.
macro_rules! entries {
    ($(fn $name:ident($it:ident $(, $parameter:ident: $type:ty)*) $body:block)*) => {$(
        unsafe extern "C" fn $name<A: Accelerator>(
            state: *mut c_void,
            $($parameter: $type,)*
            cause: *mut Cause,
        ) -> Status {
            // SAFETY: the table's contract, which is also that of the trait's unsafe calls.
            unsafe {
                let $it = &*state.cast::<A>();
                guard(cause, || Ok($body))
            }
        }
    )*};
}

entries! {
    fn count_devices(it, count: *mut u32) {
        count.write(it.count_devices()?);
        DONE
    }

    fn classify(it, address: usize, found: *mut Allocation) {
        it.classify(address)?.map(|allocation| found.write(allocation)).map_or(REFUSED, |()| DONE)
    }

    fn allocate(it, device: u64, length: usize, made: *mut Allocation) {
        made.write(it.allocate(device, length)?);
        DONE
    }

    fn free(it, made: *const Allocation) {
        it.free(&*made)?;
        DONE
    }

    fn copy(it, device: u64, direction: Direction, copies: *const Rows, count: usize, event: *mut u64) {
        event.write(it.copy(device, direction, slice::from_raw_parts(copies, count))?);
        DONE
    }

    fn test(it, device: u64, event: u64) {
        if it.test(device, event)? { DONE } else { BUSY }
    }

    fn pin(it, device: u64, base: *mut u8, length: usize) {
        if it.pin(device, base, length)? { DONE } else { REFUSED }
    }

    fn share(it, allocation: *const Allocation, handle: *mut u8, length: *mut usize) {
        match it.share(&*allocation)? {
            Some(bytes) => crate::export::hand_over(&bytes, MAX_HANDLE, handle, length)?,
            None => REFUSED,
        }
    }

    fn map(it, device: u64, handle: *const u8, length: usize, base: *mut usize) {
        it.map(device, slice::from_raw_parts(handle, length))?.map(|at| base.write(at)).map_or(REFUSED, |()| DONE)
    }

    fn unmap(it, device: u64, base: usize) {
        it.unmap(device, base)?;
        DONE
    }

    fn export_to_card(it, allocation: *const Allocation, descriptor: *mut c_int, offset: *mut usize) {
        let Some((exported, at)) = it.export_to_card(&*allocation)? else { return Ok(REFUSED) };
        descriptor.write(exported.into_raw_fd());
        offset.write(at);
        DONE
    }
}
