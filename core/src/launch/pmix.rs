//! The client of PMIx, which `prterun` and `srun --mpi=pmix` serve. The site's library is loaded only under them.
//!
//! The layouts and numbers are those of the PMIx standard's ABI.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;

use super::Launcher;
use crate::{Result, error};

const LIBRARY: &str = "libpmix.so.2";
const EVERY_RANK: u32 = u32::MAX - 1;
const GLOBAL_SCOPE: u8 = 3;
const BOOL: u16 = 1;
const STRING: u16 = 3;
const UINT32: u16 = 14;
const BYTE_OBJECT: u16 = 27;

/// `pmix_proc_t`
#[repr(C)]
#[derive(Clone, Copy)]
struct Name {
    job: [u8; 256],
    rank: u32,
}

/// `pmix_value_t`
#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
union Data {
    flag: bool,
    number: u32,
    bytes: Bytes,
    string: *mut c_char,
    largest_member: [usize; 3],
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Bytes {
    start: *const u8,
    length: usize,
}

/// `pmix_info_t`
#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

struct Functions {
    init: unsafe extern "C" fn(*mut Name, *const Info, usize) -> c_int,
    finalize: unsafe extern "C" fn(*const Info, usize) -> c_int,
    abort: unsafe extern "C" fn(c_int, *const c_char, *const Name, usize) -> c_int,
    put: unsafe extern "C" fn(u8, *const c_char, *const Value) -> c_int,
    commit: unsafe extern "C" fn() -> c_int,
    fence: unsafe extern "C" fn(*const Name, usize, *const Info, usize) -> c_int,
    get: unsafe extern "C" fn(*const Name, *const c_char, *const Info, usize, *mut *mut Value) -> c_int,
    error_string: unsafe extern "C" fn(c_int) -> *const c_char,
}

impl Functions {
    fn load() -> Result<Self, libloading::Error> {
        use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
        // SAFETY: this is the system's PMIx, whose components need its symbols to be global. It is never unloaded,
        // and each field has the type that the standard gives its function.
        unsafe {
            let library = std::mem::ManuallyDrop::new(Library::open(Some(LIBRARY), RTLD_NOW | RTLD_GLOBAL)?);
            Ok(Self {
                init: *library.get(b"PMIx_Init")?,
                finalize: *library.get(b"PMIx_Finalize")?,
                abort: *library.get(b"PMIx_Abort")?,
                put: *library.get(b"PMIx_Put")?,
                commit: *library.get(b"PMIx_Commit")?,
                fence: *library.get(b"PMIx_Fence")?,
                get: *library.get(b"PMIx_Get")?,
                error_string: *library.get(b"PMIx_Error_string")?,
            })
        }
    }

    fn check(&self, call: &str, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: the function returns a static string for any status.
        let cause = unsafe { CStr::from_ptr((self.error_string)(status)) };
        Err(error!(Other, "{call} failed: {}", cause.to_string_lossy()))
    }
}

enum Found {
    Number(u32),
    Bytes(Vec<u8>),
    Other,
}

pub(super) struct Client {
    functions: Functions,
    name: Name,
    size: u32,
    /// How often this process has joined the job before. The server keeps the values of those times.
    life: u32,
}

impl Client {
    pub(super) fn connect() -> Result<Self> {
        let functions = Functions::load().map_err(|cause| {
            error!(Other, "the launcher offers PMIx, but {cause}: add the folder of its {LIBRARY} to LD_LIBRARY_PATH")
        })?;
        let mut name = Name { job: [0; 256], rank: 0 };
        // SAFETY: `name` is writable, and there are no directives.
        functions.check("PMIx_Init", unsafe { (functions.init)(&mut name, ptr::null(), 0) })?;
        let mut client = Self { functions, name, size: 0, life: super::next_life() };
        client.size = client.number(EVERY_RANK, c"pmix.job.size")?;
        if name.rank >= client.size {
            return Err(error!(Other, "PMIx calls this process rank {} of {}", name.rank, client.size));
        }
        Ok(client)
    }

    fn find(&self, rank: u32, key: &CStr) -> Result<Found> {
        let mut value = ptr::null_mut();
        // SAFETY: the name and key outlive the call, and `value` is writable.
        let status =
            unsafe { (self.functions.get)(&Name { rank, ..self.name }, key.as_ptr(), ptr::null(), 0, &mut value) };
        self.functions.check(&format!("PMIx_Get of {key:?} for rank {}", rank as i32), status)?;
        // SAFETY: on success `value` is ours, from `malloc` as are its bytes, and `kind` names the union's member.
        unsafe {
            let found = match &*value {
                Value { kind: UINT32, data } => Found::Number(data.number),
                Value { kind: BYTE_OBJECT, data } if data.bytes.start.is_null() => Found::Bytes(Vec::new()),
                Value { kind: BYTE_OBJECT, data } => {
                    let bytes = std::slice::from_raw_parts(data.bytes.start, data.bytes.length).to_vec();
                    libc::free(data.bytes.start as *mut c_void);
                    Found::Bytes(bytes)
                }
                Value { kind: STRING, data } if !data.string.is_null() => {
                    let bytes = CStr::from_ptr(data.string).to_bytes().to_vec();
                    libc::free(data.string.cast());
                    Found::Bytes(bytes)
                }
                _ => Found::Other,
            };
            libc::free(value.cast());
            Ok(found)
        }
    }

    fn number(&self, rank: u32, key: &CStr) -> Result<u32> {
        match self.find(rank, key)? {
            Found::Number(number) => Ok(number),
            _ => Err(error!(Other, "PMIx's {key:?} is not a number")),
        }
    }

    fn own_key(&self, key: &str) -> Result<CString> {
        CString::new(format!("weft.{}.{key}", self.life)).map_err(|_| error!(Intern, "{key:?} is not a valid key"))
    }
}

impl Launcher for Client {
    fn rank(&self) -> u32 {
        self.name.rank
    }

    fn size(&self) -> u32 {
        self.size
    }

    fn job_name(&self) -> String {
        format!("{}/{}", CStr::from_bytes_until_nul(&self.name.job).unwrap_or_default().to_string_lossy(), self.life)
    }

    fn program(&self) -> u32 {
        self.number(self.name.rank, c"pmix.appnum").unwrap_or(0)
    }

    fn universe_size(&self) -> u32 {
        self.number(EVERY_RANK, c"pmix.univ.size").unwrap_or(0).max(self.size)
    }

    fn nodes(&self) -> Result<Vec<u32>> {
        // Servers give "pmix.nodeid" only for the ranks on their own machine.
        super::number_machines((0..self.size).map(|rank| match self.find(rank, c"pmix.hname")? {
            Found::Bytes(name) => Ok(name),
            _ => Err(error!(Other, "PMIx does not name the host of rank {rank}")),
        }))
    }

    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        let bytes = Bytes { start: value.as_ptr(), length: value.len() };
        let (key, value) = (self.own_key(key)?, Value { kind: BYTE_OBJECT, data: Data { bytes } });
        // SAFETY: the key and the bytes outlive the call, which copies them.
        self.functions.check("PMIx_Put", unsafe { (self.functions.put)(GLOBAL_SCOPE, key.as_ptr(), &value) })
    }

    fn fence(&self) -> Result<()> {
        const COLLECT: &[u8] = b"pmix.collect";
        let mut collect = Info { key: [0; 512], flags: 0, value: Value { kind: BOOL, data: Data { flag: true } } };
        collect.key[..COLLECT.len()].copy_from_slice(COLLECT);
        // SAFETY: the library is initialised.
        self.functions.check("PMIx_Commit", unsafe { (self.functions.commit)() })?;
        let everyone = Name { rank: EVERY_RANK, ..self.name };
        // SAFETY: both arrays have one element and outlive the call.
        self.functions.check("PMIx_Fence", unsafe { (self.functions.fence)(&everyone, 1, &collect, 1) })
    }

    fn get(&self, rank: u32, key: &str) -> Result<Vec<u8>> {
        match self.find(rank, &self.own_key(key)?)? {
            Found::Bytes(bytes) => Ok(bytes),
            _ => Err(error!(Other, "PMIx returned a damaged `{key}` of rank {rank}")),
        }
    }

    fn finalize(&self) -> Result<()> {
        // SAFETY: the library is initialised, and there are no directives.
        self.functions.check("PMIx_Finalize", unsafe { (self.functions.finalize)(ptr::null(), 0) })
    }

    fn abort(&self, status: i32) -> ! {
        super::exit_now(status, || {
            // SAFETY: the message is a C string, and no list of processes means the whole job.
            unsafe { (self.functions.abort)(status, c"a rank aborted the job".as_ptr(), ptr::null(), 0) };
        })
    }
}
