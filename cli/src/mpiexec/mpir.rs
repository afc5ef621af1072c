//! The MPIR Process Acquisition Interface, by which a parallel debugger finds the ranks. It reads these symbols in
//! `mpiexec`; their names and layouts are those of the MPI Forum's document.
#![allow(non_upper_case_globals)]

use std::ffi::{CString, c_char};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicPtr};

/// `MPIR_PROCDESC`
#[repr(C)]
pub struct Descriptor {
    host_name: *const c_char,
    executable_name: *const c_char,
    pid: AtomicI32,
}

const SPAWNED: i32 = 1;

#[unsafe(no_mangle)]
static MPIR_proctable: AtomicPtr<Descriptor> = AtomicPtr::new(std::ptr::null_mut());
#[unsafe(no_mangle)]
static MPIR_proctable_size: AtomicI32 = AtomicI32::new(0);
#[unsafe(no_mangle)]
static MPIR_debug_state: AtomicI32 = AtomicI32::new(0);
/// The debugger sets it.
#[unsafe(no_mangle)]
static MPIR_being_debugged: AtomicI32 = AtomicI32::new(0);
/// These two speak by being there: `mpiexec` is no rank, and ranks go on without being attached to.
#[unsafe(no_mangle)]
static MPIR_i_am_starter: AtomicI32 = AtomicI32::new(1);
#[unsafe(no_mangle)]
static MPIR_partial_attach_ok: AtomicI32 = AtomicI32::new(1);

/// The debugger stops here once the table is filled. The ranks wait in `MPI_Init` until it lets `mpiexec` go on.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn MPIR_Breakpoint() {
    // Otherwise the compiler may take it that no one reads or writes these.
    std::hint::black_box((
        &MPIR_proctable,
        &MPIR_proctable_size,
        &MPIR_debug_state,
        &MPIR_being_debugged,
        &MPIR_i_am_starter,
        &MPIR_partial_attach_ok,
    ));
}

pub fn is_being_debugged() -> bool {
    MPIR_being_debugged.load(SeqCst) != 0
}

/// The table, which is never freed.
pub struct Table(&'static [Descriptor]);

impl Table {
    /// Takes each rank's host and the path of its program.
    pub fn new<'a>(ranks: impl Iterator<Item = (&'a str, &'a [u8])>) -> Self {
        let mut strings = std::collections::HashMap::new();
        let mut keep = |text: &'a [u8]| {
            *strings.entry(text).or_insert_with(|| CString::new(text).unwrap_or_default().into_raw().cast_const())
        };
        let describe = |(host, path): (&'a str, _)| Descriptor {
            host_name: keep(host.as_bytes()),
            executable_name: keep(path),
            pid: AtomicI32::new(0),
        };
        Self(ranks.map(describe).collect::<Vec<_>>().leak())
    }

    pub fn pid(&self, rank: u32) -> i32 {
        self.0[rank as usize].pid.load(SeqCst)
    }

    pub fn set_pid(&self, rank: u32, pid: i32) {
        self.0[rank as usize].pid.store(pid, SeqCst);
    }

    /// Call it once every rank has a process.
    pub fn publish(&self) {
        MPIR_proctable.store(self.0.as_ptr().cast_mut(), SeqCst);
        MPIR_proctable_size.store(self.0.len() as i32, SeqCst);
        MPIR_debug_state.store(SPAWNED, SeqCst);
        MPIR_Breakpoint();
    }
}
