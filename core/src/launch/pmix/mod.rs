//! The client of PMIx, which `prterun` and `srun --mpi=pmix` serve. The site's library is loaded only under them.
//!
//! `bindings.rs` is checked in, so that Weft builds where PMIx's headers are absent. `make test-cluster` checks that it
//! is what bindgen makes of them.

#[rustfmt::skip]
#[allow(dead_code, non_camel_case_types, non_snake_case, unsafe_op_in_unsafe_fn, clippy::all, clippy::undocumented_unsafe_blocks)]
mod bindings;

use std::ffi::{CStr, CString, c_int};
use std::mem::ManuallyDrop;
use std::ptr;

use bindings::*;

use super::Launcher;
use crate::{Result, error};

const LIBRARY: &str = "libpmix.so.2";
const EVERY_RANK: u32 = WEFT_PMIX_RANK_WILDCARD;

impl Pmix {
    fn load() -> Result<ManuallyDrop<Self>, libloading::Error> {
        use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
        // SAFETY: this is the system's PMIx, whose components need its symbols to be global. It is never unloaded.
        unsafe { Self::from_library(Library::open(Some(LIBRARY), RTLD_NOW | RTLD_GLOBAL)?).map(ManuallyDrop::new) }
    }

    fn check(&self, call: &str, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: the function returns a static string for any status.
        let cause = unsafe { CStr::from_ptr(self.PMIx_Error_string(status)) };
        Err(error!(Other, "{call} failed: {}", cause.to_string_lossy()))
    }
}

enum Found {
    Number(u32),
    Bytes(Vec<u8>),
    Other,
}

pub(super) struct Client {
    functions: ManuallyDrop<Pmix>,
    name: pmix_proc_t,
    size: u32,
    /// How often this process has joined the job before. The server keeps the values of those times.
    life: u32,
}

impl Client {
    pub(super) fn connect() -> Result<Self> {
        let functions = Pmix::load().map_err(|cause| {
            error!(Other, "the launcher offers PMIx, but {cause}: add the folder of its {LIBRARY} to LD_LIBRARY_PATH")
        })?;
        let mut name = pmix_proc_t::default();
        // SAFETY: `name` is writable, and there are no directives.
        functions.check("PMIx_Init", unsafe { functions.PMIx_Init(&mut name, ptr::null_mut(), 0) })?;
        let mut client = Self { functions, name, size: 0, life: super::next_life() };
        client.size = client.number(EVERY_RANK, PMIX_JOB_SIZE)?;
        if name.rank >= client.size {
            return Err(error!(Other, "PMIx calls this process rank {} of {}", name.rank, client.size));
        }
        Ok(client)
    }

    fn find(&self, rank: u32, key: &CStr) -> Result<Found> {
        let mut value = ptr::null_mut();
        // SAFETY: the name and key outlive the call, and `value` is writable.
        let status = unsafe {
            self.functions.PMIx_Get(&pmix_proc_t { rank, ..self.name }, key.as_ptr(), ptr::null(), 0, &mut value)
        };
        self.functions.check(&format!("PMIx_Get of {key:?} for rank {}", rank as i32), status)?;
        // SAFETY: on success `value` is ours, from `malloc` as are its bytes, and `type_` names the union's member.
        unsafe {
            let data = (*value).data;
            let found = match u32::from((*value).type_) {
                PMIX_UINT32 => Found::Number(data.uint32),
                PMIX_BYTE_OBJECT if data.bo.bytes.is_null() => Found::Bytes(Vec::new()),
                PMIX_BYTE_OBJECT => {
                    let bytes = std::slice::from_raw_parts(data.bo.bytes.cast(), data.bo.size).to_vec();
                    libc::free(data.bo.bytes.cast());
                    Found::Bytes(bytes)
                }
                PMIX_STRING if !data.string.is_null() => {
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
        format!(
            "{}/{}",
            CStr::from_bytes_until_nul(bytemuck::cast_slice(&self.name.nspace)).unwrap_or_default().to_string_lossy(),
            self.life
        )
    }

    fn program(&self) -> u32 {
        self.number(self.name.rank, PMIX_APPNUM).unwrap_or(0)
    }

    fn universe_size(&self) -> u32 {
        self.number(EVERY_RANK, PMIX_UNIV_SIZE).unwrap_or(0).max(self.size)
    }

    fn node_map(&self) -> Result<super::NodeMap> {
        let text = |key: &CStr| match self.find(EVERY_RANK, key) {
            Ok(Found::Bytes(bytes)) => String::from_utf8(bytes).ok(),
            _ => None,
        };
        // Two answers spare a question about every rank: PMI's map, which Slurm gives, and the ranks of this machine.
        if let Some(map) = text(c"pmix.anlmap").and_then(|map| super::process_mapping::parse_mapping(&map, self.size)) {
            return Ok(map);
        } else if text(c"pmix.lpeers").is_some_and(|ranks| ranks.split(',').count() == self.size as usize) {
            return Ok((0..self.size).map(|_| 0).collect());
        }
        // Servers give "pmix.nodeid" only for the ranks on their own machine.
        super::number_machines((0..self.size).map(|rank| match self.find(rank, PMIX_HOSTNAME)? {
            Found::Bytes(name) => Ok(name),
            _ => Err(error!(Other, "PMIx does not name the host of rank {rank}")),
        }))
    }

    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        let (key, mut data) = (self.own_key(key)?, pmix_value_t { type_: PMIX_BYTE_OBJECT as _, ..Default::default() });
        data.data.bo = pmix_byte_object_t { bytes: value.as_ptr().cast_mut().cast(), size: value.len() };
        // SAFETY: the key and the bytes outlive the call, which copies them.
        self.functions.check("PMIx_Put", unsafe { self.functions.PMIx_Put(PMIX_GLOBAL as _, key.as_ptr(), &mut data) })
    }

    fn fence(&self) -> Result<()> {
        let (mut collect, key) = (pmix_info_t::default(), PMIX_COLLECT_DATA.to_bytes());
        collect.key[..key.len()].copy_from_slice(bytemuck::cast_slice(key));
        (collect.value.type_, collect.value.data.flag) = (PMIX_BOOL as _, true);
        // SAFETY: the library is initialised.
        self.functions.check("PMIx_Commit", unsafe { self.functions.PMIx_Commit() })?;
        let everyone = pmix_proc_t { rank: EVERY_RANK, ..self.name };
        // SAFETY: both arrays have one element and outlive the call.
        self.functions.check("PMIx_Fence", unsafe { self.functions.PMIx_Fence(&everyone, 1, &collect, 1) })
    }

    fn get(&self, rank: u32, key: &str) -> Result<Vec<u8>> {
        match self.find(rank, &self.own_key(key)?)? {
            Found::Bytes(bytes) => Ok(bytes),
            _ => Err(error!(Other, "PMIx returned a damaged `{key}` of rank {rank}")),
        }
    }

    fn finalize(&self) -> Result<()> {
        // SAFETY: the library is initialised, and there are no directives.
        self.functions.check("PMIx_Finalize", unsafe { self.functions.PMIx_Finalize(ptr::null(), 0) })
    }

    fn abort(&self, status: i32) -> ! {
        super::show_failing_call(status);
        super::exit_now(status, || {
            // SAFETY: the message is a C string, and no list of processes means the whole job.
            unsafe { self.functions.PMIx_Abort(status, c"a rank aborted the job".as_ptr(), ptr::null_mut(), 0) };
        })
    }
}
