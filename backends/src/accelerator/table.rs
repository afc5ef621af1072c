//! The C table between the core and an accelerator. Every structure here only ever grows at its end.

use std::ffi::{c_char, c_int, c_void};

use crate::table::Status;

/// The version of the table that the symbol `weft_accelerator_v1` gives.
pub const ACCELERATOR_VERSION: u32 = 1;
/// The most bytes of the handle of a shared allocation.
pub const MAX_HANDLE: usize = 256;
/// The bytes of a `Cause`.
pub const CAUSE_BYTES: usize = 512;

/// Where a call that answers `FAILED` says why.
#[repr(C)]
pub struct Cause {
    /// UTF-8, ending with a zero byte.
    pub text: [u8; CAUSE_BYTES],
}

/// One allocation of memory that the host must not touch.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Allocation {
    /// The accelerator's own name for where it lies, such as a context. Never 0. One copy reaches any allocations that
    /// have the same.
    pub device: u64,
    /// Its first address.
    pub base: usize,
    /// Its bytes.
    pub length: usize,
    /// No other allocation of this process ever has the same, not even a later one at this address.
    pub id: u64,
}

/// Which sides of a copy are device memory.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// Only the destination.
    ToDevice = 1,
    /// Only the source.
    ToHost = 2,
    /// Both.
    WithinDevice = 3,
}

/// A copy of equal rows, which may lie anywhere within their allocations. The two sides do not overlap.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Rows {
    /// The first byte of the destination.
    pub to: *mut u8,
    /// The first byte of the source.
    pub from: *const u8,
    /// The bytes of a row; never 0.
    pub width: usize,
    /// How many rows there are; never 0.
    pub count: usize,
    /// The distance between the starts of the destination's rows; at least `width`.
    pub to_pitch: usize,
    /// The same for the source.
    pub from_pitch: usize,
}

/// An accelerator. The calls up to `test` are required; any of the rest may be null. Any thread may make any call, at
/// the same time as others, and its state in the driver is afterwards as it was before. Each call's comment ends with
/// the answers that it may give. Any may also answer `FAILED`, after writing to `cause`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct AcceleratorTable {
    /// The bytes of this structure, as the accelerator was compiled.
    pub size: u32,
    /// `ACCELERATOR_VERSION`.
    pub version: u32,
    /// What logs and errors call it.
    pub name: *const c_char,
    /// The accelerator's own version.
    pub release: *const c_char,
    /// The MPI standard's memory allocation kinds that it serves, with commas between. The first has no restrictor.
    pub kinds: *const c_char,

    /// Binds to the driver, without starting it, and stores the state that every other call is given. `driver` is the
    /// file of it that the program has loaded, or null. It is called once, and nothing is ever closed. `DONE`.
    pub open: Option<unsafe extern "C" fn(driver: *const c_char, state: *mut *mut c_void, cause: *mut Cause) -> Status>,
    /// Starts the driver, and stores how many devices there are. `DONE`.
    pub count_devices: Option<unsafe extern "C" fn(state: *mut c_void, count: *mut u32, cause: *mut Cause) -> Status>,
    /// Finds the allocation that holds an address, without starting the driver. `DONE`; or `REFUSED` for any other
    /// address, which includes the host's pinned memory.
    pub classify: Option<
        unsafe extern "C" fn(state: *mut c_void, address: usize, found: *mut Allocation, cause: *mut Cause) -> Status,
    >,
    /// Allocates memory on a `device`, or on the first one if that is 0. `DONE`.
    pub allocate: Option<
        unsafe extern "C" fn(
            state: *mut c_void,
            device: u64,
            length: usize,
            made: *mut Allocation,
            cause: *mut Cause,
        ) -> Status,
    >,
    /// Frees what `allocate` has made. `DONE`.
    pub free: Option<unsafe extern "C" fn(state: *mut c_void, made: *const Allocation, cause: *mut Cause) -> Status>,
    /// Starts `count` copies, at least one, and stores an event that stands for all of them. They come after the work
    /// that the program has left to the driver's default queue. The host's side need not be pinned. `DONE`.
    pub copy: Option<
        unsafe extern "C" fn(
            state: *mut c_void,
            device: u64,
            direction: Direction,
            copies: *const Rows,
            count: usize,
            event: *mut u64,
            cause: *mut Cause,
        ) -> Status,
    >,
    /// `DONE` if the event's copies have ended, which frees it; or `BUSY`.
    pub test: Option<unsafe extern "C" fn(state: *mut c_void, device: u64, event: u64, cause: *mut Cause) -> Status>,

    /// Makes copies to and from these pages of the host's faster. They are never freed. `DONE`, or `REFUSED`.
    pub pin: Option<
        unsafe extern "C" fn(
            state: *mut c_void,
            device: u64,
            base: *mut u8,
            length: usize,
            cause: *mut Cause,
        ) -> Status,
    >,
    /// Writes a handle of at most `MAX_HANDLE` bytes, and its length, with which another process of this machine maps the
    /// allocation. It is called for each message, and first waits for the work that a copy would come after. `DONE`, or
    /// `REFUSED`.
    pub share: Option<
        unsafe extern "C" fn(
            state: *mut c_void,
            allocation: *const Allocation,
            handle: *mut u8,
            length: *mut usize,
            cause: *mut Cause,
        ) -> Status,
    >,
    /// Maps another process's allocation for copies on `device`, and stores its first address. `DONE`, or `REFUSED`.
    pub map: Option<
        unsafe extern "C" fn(
            state: *mut c_void,
            device: u64,
            handle: *const u8,
            length: usize,
            base: *mut usize,
            cause: *mut Cause,
        ) -> Status,
    >,
    /// Undoes `map`. The owner may have freed the memory, and the program may have reset the device. `DONE`.
    pub unmap: Option<unsafe extern "C" fn(state: *mut c_void, device: u64, base: usize, cause: *mut Cause) -> Status>,
    /// Opens an allocation to a network card: stores a dma-buf descriptor, which the caller closes, and the offset of
    /// the allocation in it. `DONE`, or `REFUSED`.
    pub export_to_card: Option<
        unsafe extern "C" fn(
            state: *mut c_void,
            allocation: *const Allocation,
            descriptor: *mut c_int,
            offset: *mut usize,
            cause: *mut Cause,
        ) -> Status,
    >,
}

// SAFETY: its pointers lead to constant text.
unsafe impl Send for AcceleratorTable {}
// SAFETY: as above.
unsafe impl Sync for AcceleratorTable {}
