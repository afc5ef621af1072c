//! Loads libfabric, once, and turns its results into errors. The library is never unloaded.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;

use libfabric_sys::*;
use weft_backend::Result;
use weft_backend::network::preset;

/// Keeps the libraries of PSM providers from taking over signal handlers and the rank's cores.
const DEFAULTS: [(&str, &str); 4] = [
    ("IPATH_NO_BACKTRACE", "1"),
    ("IPATH_NO_CPUAFFINITY", "1"),
    ("HFI_NO_BACKTRACE", "1"),
    ("HFI_NO_CPUAFFINITY", "1"),
];

type GetInfo = unsafe extern "C" fn(u32, *const c_char, *const c_char, u64, *const fi_info, *mut *mut fi_info) -> c_int;

/// The calls that are not inline.
pub struct Library {
    pub getinfo: GetInfo,
    pub dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    pub freeinfo: unsafe extern "C" fn(*mut fi_info),
    pub fabric: unsafe extern "C" fn(*mut fi_fabric_attr, *mut *mut fid_fabric, *mut c_void) -> c_int,
    pub version: unsafe extern "C" fn() -> u32,
    strerror: unsafe extern "C" fn(c_int) -> *const c_char,
}

static LIBRARY: OnceLock<std::result::Result<Library, String>> = OnceLock::new();

pub fn library() -> Result<&'static Library> {
    Ok(LIBRARY.get_or_init(load).as_ref().map_err(String::as_str)?)
}

fn load() -> std::result::Result<Library, String> {
    unsafe fn symbol<T>(handle: *mut c_void, name: &CStr, version: &CStr) -> std::result::Result<T, String> {
        // SAFETY: the handle is open, and the caller gives the symbol's own type, a pointer to a function.
        unsafe {
            let address = libc::dlvsym(handle, name.as_ptr(), version.as_ptr());
            if address.is_null() { Err(text(libc::dlerror())) } else { Ok(std::mem::transmute_copy(&address)) }
        }
    }
    // SAFETY: the types are those of the header. The versions are those of 1.17, whose structures later ones extend.
    unsafe {
        preset(&DEFAULTS);
        let handle = libc::dlopen(c"libfabric.so.1".as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL);
        if handle.is_null() {
            return Err(format!("{}; install libfabric1, or add it to LD_LIBRARY_PATH", text(libc::dlerror())));
        }
        Ok(Library {
            getinfo: symbol(handle, c"fi_getinfo", c"FABRIC_1.3")?,
            dupinfo: symbol(handle, c"fi_dupinfo", c"FABRIC_1.3")?,
            freeinfo: symbol(handle, c"fi_freeinfo", c"FABRIC_1.3")?,
            fabric: symbol(handle, c"fi_fabric", c"FABRIC_1.1")?,
            version: symbol(handle, c"fi_version", c"FABRIC_1.0")?,
            strerror: symbol(handle, c"fi_strerror", c"FABRIC_1.0")?,
        })
    }
}

/// # Safety
/// The pointer is null, or a C string.
pub unsafe fn text(string: *const c_char) -> String {
    // SAFETY: the caller's promise.
    if string.is_null() { String::new() } else { unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned() }
}

#[cold]
pub fn describe(code: c_int) -> String {
    // SAFETY: any code has a static text.
    library().map_or(String::new(), |library| unsafe { text((library.strerror)(code.abs())) })
}

#[inline]
pub fn check(call: &str, result: c_int) -> Result<()> {
    if result < 0 { Err(format!("{call}: {}", describe(result)).into()) } else { Ok(()) }
}

/// Whether an operation was posted. False means "busy".
#[inline]
pub fn posted(call: &str, result: isize) -> Result<bool> {
    if result == -FI_EAGAIN as isize { Ok(false) } else { check(call, result as c_int).map(|()| true) }
}

/// An open libfabric object, which begins with a `fid`.
pub struct Object<T>(pub *mut T);

impl<T> Object<T> {
    pub fn open(call: &str, open: impl FnOnce(*mut *mut T) -> c_int) -> Result<Self> {
        let mut object = std::ptr::null_mut();
        check(call, open(&mut object)).map(|()| Self(object))
    }

    pub fn fid(&self) -> *mut fid {
        self.0.cast()
    }

    pub fn close(&mut self) {
        if !self.0.is_null() {
            // SAFETY: the object is open, and is forgotten here.
            unsafe { fi_close(std::mem::take(&mut self.0).cast()) };
        }
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        self.close();
    }
}
