//! Rust and C in one job: a Rust program that calls parallel HDF5, or a Rust library within a C or Python program.
//!
//! The C side keeps its own MPI library, which may be Weft's in either ABI, MPICH or Open MPI. That library joins the job
//! under its own launcher, and the Rust ranks find each other through it. The two then carry their messages apart:
//!
//! - A message that is sent from Rust is received in Rust, and one from C in C.
//! - A call into one side makes no progress for the other. Finish one side's operations before you wait in the other.
//! - A deadlock among the Rust calls is not detected.

mod bridge;
mod library;

use std::fmt::Display;
use std::ops::Deref;
use std::panic::resume_unwind;
use std::ptr::null_mut;
use std::sync::Arc;

use weft_backend::settings::Settings;
use weft_core::{Config, Process, error};

use crate::job::{Job, claim_process, unstarted};
use crate::{Comm, Error, Result};
use bridge::AsLauncher;
pub(crate) use bridge::Bridge;
use library::Library;

/// What `MPI_Comm` is in some ABI: an `int` in MPICH's, a pointer in the standard's and in Open MPI's, or the integer that
/// mpi4py gives as `comm.handle`.
///
/// ```
/// use weft::ffi::Handle;
///
/// assert_eq!(i32::from_bits(0x4400_0000).to_bits(), 0x4400_0000);
/// ```
pub trait Handle: Copy {
    /// The handle as a word.
    ///
    /// ```
    /// assert_eq!(weft::ffi::Handle::to_bits(-1i32), 0xffff_ffff);
    /// ```
    fn to_bits(self) -> usize;

    /// Undoes [`to_bits`](Self::to_bits).
    ///
    /// ```
    /// assert_eq!(<*mut () as weft::ffi::Handle>::from_bits(0x101).addr(), 0x101);
    /// ```
    fn from_bits(bits: usize) -> Self;
}

impl Handle for i32 {
    fn to_bits(self) -> usize {
        self as u32 as usize
    }

    fn from_bits(bits: usize) -> Self {
        bits as i32
    }
}

impl Handle for usize {
    fn to_bits(self) -> usize {
        self
    }

    fn from_bits(bits: usize) -> Self {
        bits
    }
}

impl<T> Handle for *mut T {
    fn to_bits(self) -> usize {
        self.expose_provenance()
    }

    fn from_bits(bits: usize) -> Self {
        std::ptr::with_exposed_provenance_mut(bits)
    }
}

/// Like [`weft::run`](crate::run), for a program that also uses a C library of MPI, and links it.
///
/// It initialises that library before `program`, with `MPI_THREAD_MULTIPLE`, and finalizes it afterwards.
///
/// ```
/// let unlinked = weft::ffi::run(|world| world.to_c().map(drop));
/// assert!(unlinked.unwrap_err().to_string().contains("no C library of MPI is loaded"));
/// ```
pub fn run<T>(program: impl FnOnce(&Comm) -> Result<T>) -> Result<T> {
    try_run(program)
}

/// Like [`run`], for a program with an error type of its own.
///
/// ```
/// let unlinked = weft::ffi::try_run::<_, Box<dyn std::error::Error>>(|world| Ok(world.barrier()?));
/// assert!(unlinked.is_err());
/// ```
pub fn try_run<T, E: From<Error> + Display>(program: impl FnOnce(&Comm) -> Result<T, E>) -> Result<T, E> {
    let failed = |error| unstarted("ffi::run", &error);
    let library = Library::find().map_err(failed)?;
    claim_process("ffi::run")?;
    // SAFETY: the arguments are those of the standard, and the library runs until the job has left it below.
    let job = unsafe {
        if Library::result(|flag| library.MPI_Initialized(flag)).map_err(failed)? != 0 {
            return Err(failed(error!(Other, "the C library is initialised already; use weft::ffi::Guest")).into());
        }
        let required = library.constants.thread_multiple;
        Library::result(|level| library.MPI_Init_thread(null_mut(), null_mut(), required, level)).map_err(failed)?;
        start(library, library.constants.world).map_err(failed)?
    };
    let value = job.live(program).unwrap_or_else(|panic| resume_unwind(panic))?;
    // SAFETY: this call started the library.
    unsafe { library.MPI_Finalize() }.map_err(failed)?;
    Ok(value)
}

/// # Safety
/// As for [`Bridge::over`].
unsafe fn start(library: &'static Library, comm: library::Handle) -> weft_core::Result<Job> {
    // SAFETY: the caller's promise.
    let bridge = Arc::new(unsafe { Bridge::over(library, comm)? });
    let settings = Settings::from_environment().map_err(|cause| error!(Arg, "{cause}"))?;
    let process = Process::start(Config { launcher: Box::new(AsLauncher(bridge.clone())), settings, backends: None })?;
    Ok(Job::bridged(process, bridge))
}

/// The ranks of a C or Python program's communicator, as a Rust library sees them. It has the methods of [`Comm`].
///
/// Making one costs as much as starting a job, so a library keeps it. [`leave`](Self::leave) is collective. A guest that is
/// merely dropped stays until the process ends, so that a rank that fails never waits for the others.
///
/// ```
/// use weft::ffi::Guest;
///
/// /// `double total(MPI_Comm comm, double own)`, in MPICH's ABI. NaN if it fails.
/// pub unsafe extern "C" fn total(comm: i32, own: f64) -> f64 {
///     let work = |guest: Guest| guest.allreduce_value(own, weft::Sum).and_then(|sum| guest.leave().map(|()| sum));
///     unsafe { Guest::join(comm) }.and_then(work).unwrap_or(f64::NAN)
/// }
/// # assert!(unsafe { total(0x4400_0000, 1.0) }.is_nan());
/// ```
#[derive(Debug)]
pub struct Guest(Comm);

impl Guest {
    /// Starts Rust ranks in the places of the communicator's. Collective over it.
    ///
    /// # Safety
    ///
    /// `comm` is a live communicator of the MPI library in this process. That library is not finalized until the guest
    /// has left, and its thread level allows calls from this thread, and from those that call [`leave`](Self::leave) and
    /// [`Comm::to_c`].
    ///
    /// ```
    /// // SAFETY: with no library in the process, the handle is never used.
    /// let unlinked = unsafe { weft::ffi::Guest::join(0x4400_0000) };
    /// assert!(unlinked.unwrap_err().to_string().contains("no C library of MPI is loaded"));
    /// ```
    pub unsafe fn join(comm: impl Handle) -> Result<Self> {
        // SAFETY: the caller's promise; the two questions may be asked at any time.
        let join = || unsafe {
            let library = Library::find()?;
            let has_begun = Library::result(|flag| library.MPI_Initialized(flag))? != 0;
            match Library::result(|flag| library.MPI_Finalized(flag))? {
                0 if has_begun => start(library, comm.to_bits()),
                _ => Err(error!(Other, "the C library is not between MPI_Init and MPI_Finalize")),
            }
        };
        Ok(Self(join().map_err(|error| unstarted("ffi::Guest::join", &error))?.world()))
    }

    /// Ends the Rust ranks, once all have called this.
    ///
    /// ```no_run
    /// # let comm = 0x4400_0000;
    /// let guest = unsafe { weft::ffi::Guest::join(comm) }?;
    /// guest.barrier()?;
    /// guest.leave()?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn leave(self) -> Result<()> {
        self.0.job.leave()
    }
}

impl Deref for Guest {
    type Target = Comm;

    fn deref(&self) -> &Comm {
        &self.0
    }
}

/// A communicator of the C library's, from [`Comm::to_c`]. Dropping it frees it.
///
/// ```no_run
/// weft::ffi::run(|world| {
///     let half = world.split(world.rank() % 2, 0)?;
///     let for_c: weft::ffi::CComm = half.to_c()?;
///     Ok(())
/// })?;
/// # Ok::<(), weft::Error>(())
/// ```
pub struct CComm {
    bridge: Arc<Bridge>,
    handle: library::Handle,
}

/// # C libraries
impl Comm {
    /// A communicator of the C library's with the same ranks in the same order, and no topology. Collective.
    ///
    /// The job must come from [`ffi::run`](run) or be a [`Guest`].
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     assert!(world.to_c().unwrap_err().to_string().contains("weft::ffi::run"));
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn to_c(&self) -> Result<CComm> {
        self.call("to_c", || {
            let bridge = self.job.shared.bridge.clone();
            let bridge = bridge.ok_or_else(|| error!(Other, "this job has no C side; start it with weft::ffi::run"))?;
            self.core.check_intra()?;
            if !self.core.group().peers().all(|peer| peer.is_sibling_of(self.job.process.own())) {
                return Err(error!(
                    Comm,
                    "the communicator has ranks of a spawned job, which the C side does not know"
                ));
            }
            // No rank waits in C for one that still needs it to make progress here.
            self.core.barrier()?;
            Ok(CComm { handle: bridge.create(self.core.group())?, bridge })
        })
    }
}

impl CComm {
    /// The `MPI_Comm`, as whichever type the C function is declared with. It is valid until this is dropped or the job ends.
    ///
    /// ```no_run
    /// weft::ffi::run(|world| {
    ///     let comm = world.to_c()?;
    ///     let handle: *mut std::ffi::c_void = comm.handle();
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn handle<H: Handle>(&self) -> H {
        H::from_bits(self.handle)
    }
}

impl std::fmt::Debug for CComm {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "CComm({:#x})", self.handle)
    }
}

impl Drop for CComm {
    fn drop(&mut self) {
        // Nobody is left to hear of an error.
        drop(self.bridge.free(self.handle));
    }
}
