//! The MPI library that is already in this process, called through its C ABI. Nothing is linked, and nothing is loaded.

use std::ffi::{CStr, c_int, c_void};
use std::sync::OnceLock;

use weft_core::{Result, error};

/// A handle of any of the ABIs. MPICH's are `int`s, which Linux's little-endian ABIs pass in the low half of this.
pub(super) type Handle = usize;

/// The values that differ between the ABIs.
pub(super) struct Constants {
    pub world: Handle,
    pub byte: Handle,
    pub no_info: Handle,
    pub shared: c_int,
    pub thread_multiple: c_int,
}

const STANDARD: Constants = Constants { world: 0x101, byte: 0x247, no_info: 0x130, shared: 221, thread_multiple: 4096 };
const MPICH: Constants =
    Constants { world: 0x4400_0000, byte: 0x4c00_010d, no_info: 0x1c00_0000, shared: 1, thread_multiple: 3 };

/// Python loads its modules' libraries out of the global scope, where only their names find them.
const NAMES: [&CStr; 5] = [c"libmpi_abi.so.1", c"libmpi_abi.so.0", c"libmpi.so.12", c"libmpich.so.12", c"libmpi.so.40"];

/// Each function takes its C name, and turns its code into a `Result`.
macro_rules! library {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        #[allow(non_snake_case)]
        pub(super) struct Library {
            pub constants: Constants,
            $($name: unsafe extern "C" fn($($type),*) -> c_int,)*
        }

        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl Library {
            fn in_scope(scope: *mut c_void) -> Option<Self> {
                Some(Self {
                    $($name: {
                        let name = CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()).ok()?;
                        let function = symbol(scope, name)?;
                        // SAFETY: this is the function's type in every ABI.
                        unsafe { std::mem::transmute::<*mut c_void, unsafe extern "C" fn($($type),*) -> c_int>(function) }
                    },)*
                    constants: constants(scope)?,
                })
            }

            $(
                /// # Safety
                /// The arguments are what the standard asks for.
                pub unsafe fn $name(&self, $($argument: $type),*) -> Result<()> {
                    // SAFETY: the caller's promise.
                    match unsafe { (self.$name)($($argument),*) } {
                        0 => Ok(()),
                        code => Err(error!(Other, "the C library's {} failed with code {code}", stringify!($name))),
                    }
                }
            )*
        }
    };
}

library! {
    MPI_Initialized(flag: *mut c_int);
    MPI_Finalized(flag: *mut c_int);
    MPI_Init_thread(argc: *mut c_int, argv: *mut c_void, required: c_int, provided: *mut c_int);
    MPI_Finalize();
    MPI_Abort(comm: Handle, code: c_int);
    MPI_Comm_rank(comm: Handle, rank: *mut c_int);
    MPI_Comm_size(comm: Handle, size: *mut c_int);
    MPI_Comm_test_inter(comm: Handle, flag: *mut c_int);
    MPI_Comm_split(comm: Handle, colour: c_int, key: c_int, new: *mut Handle);
    MPI_Comm_split_type(comm: Handle, kind: c_int, key: c_int, info: Handle, new: *mut Handle);
    MPI_Comm_create_group(comm: Handle, group: Handle, tag: c_int, new: *mut Handle);
    MPI_Comm_free(comm: *mut Handle);
    MPI_Comm_group(comm: Handle, group: *mut Handle);
    MPI_Group_incl(group: Handle, count: c_int, ranks: *const c_int, new: *mut Handle);
    MPI_Group_free(group: *mut Handle);
    MPI_Bcast(data: *mut c_void, count: c_int, datatype: Handle, root: c_int, comm: Handle);
    MPI_Allgather(own: *const c_void, count: c_int, sent: Handle, all: *mut c_void, each: c_int, received: Handle, comm: Handle);
}

impl Library {
    pub fn find() -> Result<&'static Self> {
        static FOUND: OnceLock<Library> = OnceLock::new();
        if let Some(found) = FOUND.get() {
            return Ok(found);
        }
        // SAFETY: with `RTLD_NOLOAD` this runs no code. The handle is kept, and with it the library.
        let loaded = |name: &CStr| Some(unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) });
        let by_name = NAMES.into_iter().filter_map(loaded).filter(|scope| !scope.is_null());
        let found = std::iter::once(libc::RTLD_DEFAULT).chain(by_name).find_map(Self::in_scope);
        let found = found.ok_or_else(|| {
            error!(Other, "no C library of MPI is loaded; the program must link one, or a library that does")
        })?;
        Ok(FOUND.get_or_init(|| found))
    }

    /// Calls a function that has one result.
    pub fn result<T: Default>(call: impl FnOnce(*mut T) -> Result<()>) -> Result<T> {
        let mut result = T::default();
        call(&raw mut result).map(|()| result)
    }
}

fn symbol(scope: *mut c_void, name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the scope is the global one or an open library.
    Some(unsafe { libc::dlsym(scope, name.as_ptr()) }).filter(|address| !address.is_null())
}

fn constants(scope: *mut c_void) -> Option<Constants> {
    // Open MPI's handles are the addresses of its objects. A program may hold the copy that counts.
    let object =
        |name: &CStr| symbol(libc::RTLD_DEFAULT, name).or_else(|| symbol(scope, name)).map(<*mut c_void>::addr);
    let mut version = [-1; 2];
    if let Some(function) = symbol(scope, c"MPI_Abi_get_version") {
        // SAFETY: this is its type, and it may be called at any time.
        unsafe {
            let function =
                std::mem::transmute::<*mut c_void, unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int>(function);
            function(&raw mut version[0], &raw mut version[1]);
        }
    }
    match object(c"ompi_mpi_comm_world") {
        _ if version[0] >= 1 => Some(STANDARD),
        Some(world) => {
            let (byte, no_info) = (object(c"ompi_mpi_byte")?, object(c"ompi_mpi_info_null")?);
            Some(Constants { world, byte, no_info, shared: 0, thread_multiple: 3 })
        }
        None => Some(MPICH),
    }
}
