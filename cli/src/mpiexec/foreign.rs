//! Programs that were built against another MPI library: making them run on Weft, and noticing when they do not.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::iter;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, ensure};
use weft_core::launch::wire::field;

use super::program::Program;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Abi {
    /// MPICH and Intel MPI: libmpi.so.12
    Mpich,
    /// The MPI 5.0 standard ABI: libmpi_abi.so.1
    Standard,
}

/// Adds Weft's libraries to the ranks' `LD_PRELOAD`, which outranks a program's run path. They go last, so that a
/// profiler that is preloaded too still sees the calls.
pub fn preload(abi: Abi, program: &mut Program) -> Result<()> {
    let lib = crate::prefix()?.join("lib");
    let (library, bindings): (_, &[_]) = match abi {
        Abi::Mpich => ("libmpi.so.12", &["libmpifort.so.12", "libmpicxx.so.12"]),
        Abi::Standard => ("libmpi_abi.so.1", &["libmpifort_abi.so.1"]),
    };
    ensure!(lib.join(library).exists(), "{} has no {library}: install Weft with `make install`", lib.display());
    ensure!(
        !lib.as_os_str().as_bytes().iter().any(|byte| b" :".contains(byte)),
        "--abi needs LD_PRELOAD, which cannot hold the blank or colon in {}: move Weft to another folder",
        lib.display()
    );
    let earlier = program.variable("LD_PRELOAD", &[]);
    let own = iter::once(&library).chain(bindings).map(|name| lib.join(name)).filter(|path| path.exists());
    let all: Vec<OsString> = earlier.into_iter().chain(own.map(Into::into)).collect();
    program.environment.push(("LD_PRELOAD".into(), Some(all.join(":".as_ref()))));
    Ok(())
}

/// The warning for a PMI request that shows a rank to be on another library. Weft's client says who it is.
pub fn warning_for_request(request: &str) -> Option<&'static str> {
    (field(request, "cmd") == Some("init") && field(request, "weft").is_none()).then_some(
        "runs on another MPI library, not on Weft. If the program was built against MPICH or Intel MPI, start it with \
         `mpiexec --abi mpich`; otherwise build it with Weft's mpicc",
    )
}

/// The warning for a program that is linked with Open MPI, whose ranks never speak to this launcher.
pub fn warning_for_program(program: &Program) -> Option<String> {
    /// A linker puts the names of a program's libraries near its start.
    const HEAD: u64 = 1 << 18;
    let (name, file) = (program.command.first()?, program.locate(&[])?);
    let mut head = Vec::with_capacity(HEAD as usize);
    File::open(file).ok()?.take(HEAD).read_to_end(&mut head).ok()?;
    let names = |library: &[u8]| {
        // SAFETY: both are slices, given with their lengths.
        !unsafe { libc::memmem(head.as_ptr().cast(), head.len(), library.as_ptr().cast(), library.len()) }.is_null()
    };
    (head.starts_with(b"\x7fELF")
        && [40, 20].iter().any(|version| names(format!("\0libmpi.so.{version}\0").as_bytes())))
    .then(|| {
        format!(
            "warning: {} is linked with Open MPI, which cannot join a job of Weft's: build it again with Weft's mpicc",
            name.display()
        )
    })
}
