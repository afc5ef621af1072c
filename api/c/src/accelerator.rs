//! Device memory: how this library learns that a driver is loaded, and what it tells programs that ask.
//!
//! The short ways in have no instruction to spare for a look at their buffers. They take only predefined types with a
//! plain size, so those sizes are withdrawn when a driver appears, and all buffers then take the way that classifies.

use std::collections::BTreeSet;
use std::ffi::{CString, c_void};
use std::io::Write;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStringExt;
use std::ptr::NonNull;
use std::sync::Mutex;

use weft_backend::Level;
use weft_backend::registry::installed_folders;
use weft_backend::settings::Settings;
use weft_core::accelerator::{self, Hooks};

use crate::{Out, Result, datatype, error, lock, rank};

/// The memory allocation kinds that need no accelerator.
const HOST_KINDS: [&str; 5] = ["mpi", "system", "mpi:alloc_mem", "mpi:win_allocate", "mpi:win_allocate_shared"];
/// The kinds that `MPIX_GPU_SUPPORT_CUDA`, `_ZE` and `_HIP` stand for, by their values.
const GPU_TYPES: [&str; 3] = ["cuda", "level_zero", "rocm"];

/// The lists of kinds that sessions have asked for. What works for one works for the whole process.
static REQUESTED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

const HOOKS: Hooks = Hooks {
    reports_libraries,
    expect_devices: datatype::withdraw_plain_sizes,
    log: |level, text| {
        let warning = if level == Level::Warn { "warning: " } else { "" };
        let _ = std::io::stderr().write_all(format!("weft: {}{warning}{text}\n", rank::label()).as_bytes());
    },
    fail: |cause| rank::abort(1, &format!("{}{cause}", rank::label())),
};

/// The C library's start files make the `_init` of every shared library call a function of this name, if the process
/// has one; it is meant for `gprof`. So this runs within each `dlopen`, before the program can use what it has loaded.
#[unsafe(no_mangle)]
extern "C" fn __gmon_start__() {
    library_loaded();
}

extern "C" fn library_loaded() {
    accelerator::library_loaded();
}

/// Sees to it that later libraries find such a function. False if they find another's, as in a program built with `-pg`.
fn reports_libraries() -> bool {
    let library_of = |address: *const c_void| {
        let mut info = MaybeUninit::<libc::Dl_info>::uninit();
        // SAFETY: `dladdr` fills `info` when it succeeds.
        unsafe { (libc::dladdr(address, info.as_mut_ptr()) != 0).then(|| info.assume_init().dli_fbase) }
    };
    // SAFETY: the program's own handle searches the global scope, and needs no closing.
    let found = unsafe { libc::dlsym(libc::dlopen(std::ptr::null(), libc::RTLD_LAZY), c"__gmon_start__".as_ptr()) };
    if found.is_null() {
        load_announcer().is_some()
    } else {
        // A function would not do to name this library: one with the same code as that one may share its symbol.
        library_of(found) == library_of((&raw const REQUESTED).cast())
    }
}

/// For when this library was loaded with `RTLD_LOCAL`.
fn load_announcer() -> Option<()> {
    let file = installed_folders().into_iter().map(|folder| folder.join("announce.so")).find(|file| file.is_file())?;
    let file = CString::new(file.into_os_string().into_vec()).ok()?;
    // SAFETY: it is Weft's own library, which is never unloaded, and this is the type of its one variable.
    unsafe {
        let library = NonNull::new(libc::dlopen(file.as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL))?;
        let callback = NonNull::new(libc::dlsym(library.as_ptr(), c"weft_library_loaded".as_ptr()))?;
        callback.cast::<extern "C" fn()>().write(library_loaded);
    }
    Some(())
}

/// For the start of a rank, once the predefined types exist.
pub(crate) fn watch(settings: &Settings) -> Result {
    accelerator::watch(settings, HOOKS)?;
    // A query may have found a driver before there were sizes to withdraw.
    if accelerator::is_expected() {
        datatype::withdraw_plain_sizes();
    }
    Ok(())
}

/// The kinds of an accelerator that has a device. Programs ask before they load a driver, and before `MPI_Init`.
fn device_kinds() -> Vec<String> {
    // `MPI_Init` reports what is wrong with the settings.
    Settings::from_environment().iter().for_each(|settings| drop(accelerator::watch(settings, HOOKS)));
    accelerator::kinds(true)
}

pub(crate) fn request_kinds(kinds: String) {
    lock(&REQUESTED).insert(kinds);
}

/// The value of `mpi_memory_alloc_kinds`: the defaults, those of the requested kinds that work, as they were spelt,
/// and the kind of an accelerator whose driver the program has loaded.
pub(crate) fn granted_kinds() -> String {
    let of_job = std::env::var(weft_core::launch::wire::MEMORY_ALLOC_KINDS).unwrap_or_default();
    let of_sessions = lock(&REQUESTED).clone();
    let listed = [&of_job].into_iter().chain(&of_sessions).flat_map(|list| list.split(','));
    let requested: Vec<_> = listed.map(str::trim).filter(|kind| !kind.is_empty()).collect();
    let is_hosts = |kind: &str| HOST_KINDS.iter().any(|known| known.eq_ignore_ascii_case(kind));
    let of_device = accelerator::kinds(!requested.iter().all(|kind| is_hosts(kind)));
    let works = |kind: &&str| is_hosts(kind) || of_device.iter().any(|known| known.eq_ignore_ascii_case(kind));
    let mut granted = HOST_KINDS[..2].to_vec();
    for kind in requested.into_iter().filter(works).chain(of_device.first().map(String::as_str)) {
        if !granted.contains(&kind) {
            granted.push(kind);
        }
    }
    granted.join(",")
}

fn supports(kind: &str) -> bool {
    device_kinds().iter().any(|known| known == kind)
}

pub fn MPIX_GPU_query_support(gpu_type: i32, is_supported: Out) -> Result {
    let unknown = || error!(Arg, "`gpu_type` is {gpu_type}, and none of MPIX_GPU_SUPPORT_CUDA, _ZE and _HIP");
    is_supported.set(supports(GPU_TYPES.get(gpu_type as usize).ok_or_else(unknown)?));
    Ok(())
}

pub fn MPIX_Query_cuda_support() -> i32 {
    supports("cuda").into()
}

pub fn MPIX_Query_hip_support() -> i32 {
    supports("rocm").into()
}

pub fn MPIX_Query_rocm_support() -> i32 {
    supports("rocm").into()
}

pub fn MPIX_Query_ze_support() -> i32 {
    supports("level_zero").into()
}
