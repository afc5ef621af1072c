//! Notices that the program has loaded a driver, which it may do at any time, and opens the plugin for it.
//!
//! A driver is known by the name of its file. The API reports each library that is loaded, if it can. If it cannot, the
//! loader's count of libraries is read for every buffer.

use std::ffi::{CStr, CString, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use weft_backend::Level;
use weft_backend::accelerator::instance::Instance;
use weft_backend::accelerator::registry::{self, Candidate, Choice, Plugin};
use weft_backend::settings::{self, Settings};

use crate::{Result, error};

/// What the API does for this module.
#[derive(Clone, Copy)]
pub struct Hooks {
    /// Whether [`library_loaded`] will be called for each library.
    pub reports_libraries: fn() -> bool,
    /// From now on, any buffer may be a device's. It may be called while the dynamic loader is locked.
    pub expect_devices: fn(),
    pub log: fn(Level, &str),
    /// Ends the job.
    pub fail: fn(&str) -> !,
}

pub struct Accelerator {
    pub(super) instance: Instance,
    pub(super) hooks: Hooks,
    /// How many of other ranks' allocations stay mapped, and of its own stay registered with a card.
    pub(crate) mappings: usize,
}

struct Watch {
    candidates: Vec<Candidate>,
    settings: Settings,
    hooks: Hooks,
}

static WATCH: OnceLock<Watch> = OnceLock::new();
/// Whether buffers must be looked at.
static IS_EXPECTED: AtomicBool = AtomicBool::new(false);
/// How many libraries the loader had ever added when they were last searched.
static SEARCHED: AtomicU64 = AtomicU64::new(0);
/// The first driver that was seen, and the plugin for it.
static DRIVER: OnceLock<(&Candidate, CString)> = OnceLock::new();
/// `None` if the driver's plugin cannot be opened.
static OPENED: OnceLock<Option<Accelerator>> = OnceLock::new();

/// Begins to look out for drivers, or opens the accelerator that the settings name. Only the first call counts.
pub fn watch(settings: &Settings, hooks: Hooks) -> Result<()> {
    if WATCH.get().is_some() {
        return Ok(());
    }
    let refused = |cause: &dyn std::fmt::Display| error!(Other, "WEFT_ACCELERATOR: {cause}");
    let candidates = match registry::choice(settings).map_err(|cause| refused(&cause))? {
        Choice::Among(candidates) => candidates,
        Choice::Named(named) => {
            let driver = search(std::slice::from_ref(&named)).map(|(_, file)| file);
            let opened = open(&named, driver.as_deref(), settings, hooks).map_err(|cause| refused(&cause))?;
            OPENED.get_or_init(|| Some(opened));
            expect_devices(hooks);
            Vec::new()
        }
    };
    let watch = WATCH.get_or_init(|| Watch { candidates, settings: settings.clone(), hooks });
    if !watch.candidates.is_empty() && !(hooks.reports_libraries)() {
        expect_devices(hooks);
    }
    library_loaded();
    Ok(())
}

fn expect_devices(hooks: Hooks) {
    IS_EXPECTED.store(true, SeqCst);
    (hooks.expect_devices)();
}

/// Whether any buffer may be a device's.
#[inline]
pub fn is_expected() -> bool {
    IS_EXPECTED.load(Relaxed)
}

/// Looks for a driver among the process's libraries. It loads nothing, so the dynamic loader may be locked.
pub fn library_loaded() {
    let Some(watch) = WATCH.get().filter(|watch| !watch.candidates.is_empty() && DRIVER.get().is_none()) else {
        return;
    };
    let mut added = 0;
    each_library(|library| {
        added = library.dlpi_adds;
        true
    });
    if added == SEARCHED.load(Acquire) {
        return;
    }
    if let Some(driver) = search(&watch.candidates) {
        DRIVER.get_or_init(|| driver);
        expect_devices(watch.hooks);
    }
    SEARCHED.store(added, Release);
}

/// The accelerator, if the program has loaded its driver.
#[inline]
pub(crate) fn current() -> Option<&'static Accelerator> {
    #[inline(never)]
    fn find() -> Option<&'static Accelerator> {
        if let Some(opened) = OPENED.get() {
            return opened.as_ref();
        }
        library_loaded();
        let ((candidate, file), Watch { settings, hooks, .. }) = (DRIVER.get()?, WATCH.get()?);
        let warn = |cause: &String| {
            if settings.logs(Level::Warn) {
                (hooks.log)(Level::Warn, &format!("{file:?} is loaded, but its memory cannot be used: {cause}"));
            }
        };
        OPENED.get_or_init(|| open(candidate, Some(file), settings, *hooks).inspect_err(warn).ok()).as_ref()
    }
    if is_expected() { find() } else { None }
}

/// The memory allocation kinds that work beyond the host's; none without a device. If the program has loaded no driver,
/// they are tried only for a caller that `insists`.
pub fn kinds(insists: bool) -> Vec<String> {
    let usable = |accelerator: &Accelerator| {
        let has_devices = accelerator.instance.count_devices().is_ok_and(|count| count > 0);
        has_devices.then(|| accelerator.instance.plugin().kinds())
    };
    if let Some(accelerator) = current() {
        return usable(accelerator).unwrap_or_default();
    }
    let Some(Watch { candidates, settings, hooks }) = WATCH.get().filter(|_| insists && OPENED.get().is_none()) else {
        return Vec::new();
    };
    let mut opened = candidates.iter().filter_map(|candidate| open(candidate, None, settings, *hooks).ok());
    let Some(found) = opened.find(|accelerator| usable(accelerator).is_some()) else { return Vec::new() };
    expect_devices(*hooks);
    OPENED.get_or_init(|| Some(found)).as_ref().and_then(usable).unwrap_or_default()
}

fn open(
    candidate: &Candidate,
    driver: Option<&CStr>,
    settings: &Settings,
    hooks: Hooks,
) -> Result<Accelerator, String> {
    let plugin = Plugin::load(&candidate.path).map_err(|cause| cause.to_string())?;
    let instance = Instance::open(plugin, driver).map_err(|cause| cause.to_string())?;
    if settings.logs(Level::Info) {
        (hooks.log)(Level::Info, &format!("accelerator {} serves device memory", candidate.name));
    }
    Ok(Accelerator { instance, hooks, mappings: settings.number(&settings::ACCELERATOR_MAPPINGS).unwrap_or(0) })
}

/// The first of the process's libraries that is a candidate's driver.
fn search(candidates: &[Candidate]) -> Option<(&Candidate, CString)> {
    let mut found = None;
    each_library(|library| {
        // SAFETY: the loader's names are C strings, which last as long as the visit.
        let file = (!library.dlpi_name.is_null()).then(|| unsafe { CStr::from_ptr(library.dlpi_name) });
        found =
            file.and_then(|file| Some((candidates.iter().find(|it| it.is_driven_by(file.to_bytes()))?, file.into())));
        found.is_some()
    });
    found
}

/// Visits the process's libraries until `visit` answers true.
fn each_library<F: FnMut(&libc::dl_phdr_info) -> bool>(mut visit: F) {
    unsafe extern "C" fn call<F: FnMut(&libc::dl_phdr_info) -> bool>(
        library: *mut libc::dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a library's description, and the closure that it was given.
        unsafe { (*visit.cast::<F>())(&*library) }.into()
    }
    // SAFETY: the closure outlasts the call.
    unsafe { libc::dl_iterate_phdr(Some(call::<F>), (&raw mut visit).cast()) };
}
