//! The driver's calls that the plugin makes.
//!
//! Their types are cudarc's, which the compiler checks. They are looked up here and not by cudarc, which would search
//! for a `libcuda.so` of its own, and might find a toolkit's stub beside the library that the program uses.

use std::ffi::{CStr, c_char, c_int, c_uint, c_ulonglong, c_void};
use std::fmt;
use std::mem::ManuallyDrop;
use std::path::Path;

use cudarc::driver::sys::{self, *};
use libloading::Library;

/// What a call has answered, other than success. A newer driver has codes that cudarc's `enum` could not hold.
#[derive(Debug)]
pub struct Failure {
    call: &'static str,
    code: u32,
    name: Option<&'static CStr>,
}

impl Failure {
    pub fn is(&self, code: CUresult) -> bool {
        self.code == code as u32
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name.map_or("an error".into(), CStr::to_string_lossy);
        write!(formatter, "{} answered {name} ({})", self.call, self.code)
    }
}

impl std::error::Error for Failure {}

pub type Result<T> = std::result::Result<T, Failure>;

macro_rules! calls {
    ($($name:ident($($parameter:ident: $type:ty),*);)*) => {
        /// A call that this driver is too old to have answers `CUDA_ERROR_NOT_SUPPORTED`.
        #[allow(non_snake_case, reason = "the calls have their C names")]
        pub struct Driver {
            error_name: Option<unsafe extern "C" fn(u32, *mut *const c_char) -> u32>,
            $($name: Option<unsafe extern "C" fn($($type),*) -> u32>,)*
        }

        $(const _: unsafe fn($($type),*) -> CUresult = sys::$name;)*

        #[allow(non_snake_case, reason = "the calls have their C names")]
        impl Driver {
            /// # Safety
            /// The library is the CUDA driver, and is never unloaded.
            unsafe fn of(library: &Library) -> Self {
                // SAFETY: the caller's promise, and each symbol is given its own type.
                unsafe {
                    Self {
                        error_name: library.get(b"cuGetErrorName").ok().map(|symbol| *symbol),
                        $($name: library.get(stringify!($name).as_bytes()).ok().map(|symbol| *symbol),)*
                    }
                }
            }

            $(pub unsafe fn $name(&self, $($parameter: $type),*) -> Result<()> {
                // SAFETY: the caller keeps the call's contract.
                let code = self.$name.map(|call| unsafe { call($($parameter),*) });
                self.judge(stringify!($name), code.unwrap_or(CUresult::CUDA_ERROR_NOT_SUPPORTED as u32))
            })*
        }
    };
}

calls! {
    cuInit(flags: c_uint);
    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    cuCtxGetId(context: CUcontext, id: *mut c_ulonglong);
    cuCtxPushCurrent_v2(context: CUcontext);
    cuCtxPopCurrent_v2(context: *mut CUcontext);
    cuThreadExchangeStreamCaptureMode(mode: *mut CUstreamCaptureMode);
    cuPointerGetAttributes(count: c_uint, which: *mut CUpointer_attribute, values: *mut *mut c_void, address: CUdeviceptr);
    cuMemAlloc_v2(address: *mut CUdeviceptr, length: usize);
    cuMemFree_v2(address: CUdeviceptr);
    cuMemHostRegister_v2(base: *mut c_void, length: usize, flags: c_uint);
    cuMemGetHandleForAddressRange(handle: *mut c_void, base: CUdeviceptr, length: usize, kind: CUmemRangeHandleType, flags: c_ulonglong);
    cuStreamCreate(stream: *mut CUstream, flags: c_uint);
    cuStreamQuery(stream: CUstream);
    cuStreamSynchronize(stream: CUstream);
    cuEventCreate(event: *mut CUevent, flags: c_uint);
    cuEventRecord(event: CUevent, stream: CUstream);
    cuEventQuery(event: CUevent);
    cuMemcpyAsync(to: CUdeviceptr, from: CUdeviceptr, length: usize, stream: CUstream);
    cuMemcpy2DAsync_v2(copy: *const CUDA_MEMCPY2D, stream: CUstream);
    cuIpcGetMemHandle(handle: *mut CUipcMemHandle, base: CUdeviceptr);
    cuIpcOpenMemHandle_v2(base: *mut CUdeviceptr, handle: CUipcMemHandle, flags: c_uint);
    cuIpcCloseMemHandle(base: CUdeviceptr);
}

impl Driver {
    /// Binds to this file, or else to the system's driver.
    pub fn load(file: Option<&Path>) -> weft_backend::Result<Self> {
        // SAFETY: it is the driver, which stays loaded.
        let driver = unsafe {
            let library = Library::new(file.unwrap_or("libcuda.so.1".as_ref()));
            Self::of(&ManuallyDrop::new(library.map_err(|cause| format!("NVIDIA's driver cannot be loaded: {cause}"))?))
        };
        driver.cuPointerGetAttributes.ok_or("the driver's library has no cuPointerGetAttributes")?;
        Ok(driver)
    }

    fn judge(&self, call: &'static str, code: u32) -> Result<()> {
        if code == CUresult::CUDA_SUCCESS as u32 {
            return Ok(());
        }
        let mut name = std::ptr::null();
        // SAFETY: the call stores null, or a constant C string.
        let name = unsafe {
            self.error_name.map(|error_name| error_name(code, &mut name));
            (!name.is_null()).then(|| CStr::from_ptr(name))
        };
        Err(Failure { call, code, name })
    }
}
