//! An open accelerator, as the core and the tools call it. [`Accelerator`](super::Accelerator) documents each call.

use std::ffi::{CStr, c_void};
use std::mem::MaybeUninit;
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr::{null, null_mut};

use super::registry::Plugin;
use super::table::{Allocation, CAUSE_BYTES, Cause, Direction, MAX_HANDLE, Rows};
use crate::table::{BUSY, DONE, FAILED, REFUSED, Status};

#[derive(Debug, thiserror::Error)]
#[error("accelerator {name}: {call}: {cause}")]
pub struct Failure {
    name: String,
    call: &'static str,
    pub cause: String,
}

type Result<T> = std::result::Result<T, Failure>;

pub struct Instance {
    plugin: Plugin,
    state: *mut c_void,
}

// SAFETY: the contract lets any thread make any call.
unsafe impl Send for Instance {}
// SAFETY: as above.
unsafe impl Sync for Instance {}

/// Calls an entry of the table. True for `DONE`, and false for the one `other` answer that it may give. An entry that is
/// absent refuses.
macro_rules! call {
    ($self:ident.$entry:ident($($argument:expr),*), $other:expr) => {
        $self.plugin.judge(stringify!($entry), $other, |cause| {
            // SAFETY: the state is the accelerator's own, and the pointers are to the calling function's variables, or
            // are ones that its caller vouches for.
            $self.plugin.table().$entry.map_or(REFUSED, |entry| unsafe { entry($self.state, $($argument,)* cause) })
        })
    };
}

impl Plugin {
    fn judge(&self, call: &'static str, other: Status, entry: impl FnOnce(*mut Cause) -> Status) -> Result<bool> {
        // Every buffer of a call is classified, so only the first byte is cleared.
        let mut room = MaybeUninit::<Cause>::uninit();
        let text = room.as_mut_ptr().cast::<u8>();
        // SAFETY: it is the first byte of the room.
        unsafe { text.write(0) };
        let cause = match entry(text.cast()) {
            DONE => return Ok(true),
            answer if answer == other => return Ok(false),
            // SAFETY: the text ends with a zero byte, at the latest with the room's last.
            FAILED => unsafe {
                text.add(CAUSE_BYTES - 1).write(0);
                CStr::from_ptr(text.cast()).to_string_lossy().into_owned()
            },
            answer => format!("it answered {answer}, which this call may not"),
        };
        Err(Failure { name: self.name(), call, cause })
    }
}

impl Instance {
    pub fn open(plugin: Plugin, driver: Option<&CStr>) -> Result<Self> {
        let (mut state, driver) = (null_mut(), driver.map_or(null(), CStr::as_ptr));
        plugin.judge("open", DONE, |cause| {
            // SAFETY: the pointers are valid for the call.
            plugin.table().open.map_or(REFUSED, |open| unsafe { open(driver, &mut state, cause) })
        })?;
        Ok(Self { plugin, state })
    }

    pub fn plugin(&self) -> &Plugin {
        &self.plugin
    }

    pub fn count_devices(&self) -> Result<u32> {
        let mut count = 0;
        call!(self.count_devices(&mut count), DONE).map(|_| count)
    }

    pub fn classify(&self, address: usize) -> Result<Option<Allocation>> {
        let mut found = Allocation::default();
        Ok(call!(self.classify(address, &mut found), REFUSED)?.then_some(found))
    }

    pub fn allocate(&self, device: u64, length: usize) -> Result<Allocation> {
        let mut made = Allocation::default();
        call!(self.allocate(device, length, &mut made), DONE).map(|_| made)
    }

    /// # Safety
    /// As in the trait.
    pub unsafe fn free(&self, made: &Allocation) -> Result<()> {
        call!(self.free(made), DONE).map(drop)
    }

    /// # Safety
    /// As in the trait.
    pub unsafe fn copy(&self, device: u64, direction: Direction, copies: &[Rows]) -> Result<u64> {
        let mut event = 0;
        call!(self.copy(device, direction, copies.as_ptr(), copies.len(), &mut event), DONE).map(|_| event)
    }

    /// # Safety
    /// As in the trait.
    pub unsafe fn test(&self, device: u64, event: u64) -> Result<bool> {
        call!(self.test(device, event), BUSY)
    }

    /// # Safety
    /// As in the trait.
    pub unsafe fn pin(&self, device: u64, base: *mut u8, length: usize) -> Result<bool> {
        call!(self.pin(device, base, length), REFUSED)
    }

    pub fn share(&self, allocation: &Allocation) -> Result<Option<Vec<u8>>> {
        let (mut handle, mut length) = ([0; MAX_HANDLE], 0);
        let is_shared = call!(self.share(allocation, handle.as_mut_ptr(), &mut length), REFUSED)?;
        Ok(is_shared.then(|| handle[..length.min(MAX_HANDLE)].to_vec()))
    }

    pub fn map(&self, device: u64, handle: &[u8]) -> Result<Option<usize>> {
        let mut base = 0;
        Ok(call!(self.map(device, handle.as_ptr(), handle.len(), &mut base), REFUSED)?.then_some(base))
    }

    /// # Safety
    /// As in the trait.
    pub unsafe fn unmap(&self, device: u64, base: usize) -> Result<()> {
        call!(self.unmap(device, base), DONE).map(drop)
    }

    pub fn export_to_card(&self, allocation: &Allocation) -> Result<Option<(OwnedFd, usize)>> {
        let (mut descriptor, mut offset) = (-1, 0);
        let is_exported = call!(self.export_to_card(allocation, &mut descriptor, &mut offset), REFUSED)?;
        if is_exported && descriptor < 0 {
            let cause = "it answered DONE, and stored no descriptor".into();
            return Err(Failure { name: self.plugin.name(), call: "export_to_card", cause });
        }
        // SAFETY: the descriptor is open, and the caller's to close.
        Ok(is_exported.then(|| (unsafe { OwnedFd::from_raw_fd(descriptor) }, offset)))
    }
}
