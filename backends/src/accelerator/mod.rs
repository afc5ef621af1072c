//! The second kind of plugin: one that reaches memory which the host must not touch, such as a GPU's.
//!
//! Authors implement [`Accelerator`] and call [`export_accelerator!`](crate::export_accelerator). An accelerator only
//! tells addresses apart and copies; it never sees a peer, a message or a datatype.

#[doc(hidden)]
pub mod export;
#[cfg(feature = "host")]
#[doc(hidden)]
pub mod instance;
#[cfg(feature = "host")]
#[doc(hidden)]
pub mod registry;
pub mod table;

use std::ffi::CStr;
use std::os::fd::OwnedFd;
use std::path::Path;

pub use table::{Allocation, Direction, Rows};

use crate::Result;

/// A vendor's driver. Any thread may make any call, at the same time as others, and its state in the driver is
/// afterwards as it was before. The seven calls without a default are all that MPI needs.
#[allow(unused_variables)]
pub trait Accelerator: Sized + Send + Sync + 'static {
    /// What logs and errors call it.
    const NAME: &'static CStr;
    /// The accelerator's own version.
    const RELEASE: &'static CStr = c"unversioned";
    /// The MPI standard's memory allocation kinds that it serves, with commas between. The first has no restrictor.
    const KINDS: &'static CStr;

    /// Binds to the driver, without starting it. `driver` is the file of it that the program has loaded, if any. It is
    /// called once in a process, and nothing is ever closed.
    fn open(driver: Option<&Path>) -> Result<Self>;

    /// Starts the driver, and says how many devices there are.
    fn count_devices(&self) -> Result<u32>;

    /// The allocation that holds an address. `None` for any other address, which includes the host's pinned memory. It
    /// does not start the driver.
    fn classify(&self, address: usize) -> Result<Option<Allocation>>;

    /// Allocates memory on a device, or on the first one if that is 0.
    fn allocate(&self, device: u64, length: usize) -> Result<Allocation>;

    /// Frees what `allocate` has made.
    ///
    /// # Safety
    /// Nothing uses it any more.
    unsafe fn free(&self, made: &Allocation) -> Result<()>;

    /// Starts at least one copy, and returns an event that stands for all of them. They come after the work that the
    /// program has left to the driver's default queue. The host's side need not be pinned.
    ///
    /// # Safety
    /// Both sides of each copy are valid, and left alone, until `test` has answered true.
    unsafe fn copy(&self, device: u64, direction: Direction, copies: &[Rows]) -> Result<u64>;

    /// Whether the event's copies have ended. True frees it.
    ///
    /// # Safety
    /// The event came from `copy` on this device, and is not freed.
    unsafe fn test(&self, device: u64, event: u64) -> Result<bool>;

    /// Makes copies to and from these pages of the host's faster. False if it cannot.
    ///
    /// # Safety
    /// The pages are never freed.
    unsafe fn pin(&self, device: u64, base: *mut u8, length: usize) -> Result<bool> {
        Ok(false)
    }

    /// A handle of at most [`table::MAX_HANDLE`] bytes, with which another process of this machine maps the allocation.
    /// It is called for each message, and first waits for the work that a copy would come after.
    fn share(&self, allocation: &Allocation) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    /// Maps another process's allocation for copies on `device`, and returns its first address.
    fn map(&self, device: u64, handle: &[u8]) -> Result<Option<usize>> {
        Ok(None)
    }

    /// Undoes `map`. The owner may have freed the memory, and the program may have reset the device.
    ///
    /// # Safety
    /// No copy uses the mapping any more.
    unsafe fn unmap(&self, device: u64, base: usize) -> Result<()> {
        Ok(())
    }

    /// Opens an allocation to a network card: a dma-buf descriptor, and the offset of the allocation in it.
    fn export_to_card(&self, allocation: &Allocation) -> Result<Option<(OwnedFd, usize)>> {
        Ok(None)
    }
}
