//! Programs that were built against another MPI library: making them run on Weft, and noticing when they do not.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Result, ensure};
use weft_core::launch::wire::field;

use super::program::Program;

/// The library that answers the dynamic loader's search for any MPI library with Weft's: api/c/loader/redirect.c.
const REDIRECT: &str = "weft/redirect.so";

/// An Open MPI that is not redirected, such as a statically linked one, would run each rank as a job of its own. Asked
/// for this component, it fails in `MPI_Init` and prints the name.
const NO_SUCH_COMPONENT: &str = "this_rank_is_on_Open_MPI_and_not_on_Weft_so_link_it_again";

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Abi {
    /// MPICH and Intel MPI: libmpi.so.12
    Mpich,
    /// Open MPI 3 to 5: libmpi.so.40
    Openmpi,
    /// The MPI 5.0 standard ABI: libmpi_abi.so.1
    Standard,
}

impl Abi {
    /// The C library, and then the bindings of other languages.
    fn libraries(self) -> &'static [&'static str] {
        match self {
            Self::Mpich => &["libmpi.so.12", "libmpifort.so.12", "libmpicxx.so.12"],
            Self::Openmpi => &["libmpi.so.40", "libmpi_mpifh.so.40", "libmpi_cxx.so.40"],
            Self::Standard => &["libmpi_abi.so.1", "libmpifort_abi.so.1"],
        }
    }
}

/// `weft exec`.
#[derive(clap::Args)]
pub struct Exec {
    /// Also preload the libraries of this ABI, for a program whose MPI library has an unusual name
    #[arg(long, ignore_case = true)]
    abi: Option<Abi>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

impl Exec {
    /// Becomes the program. It returns only if that cannot be run, with the status that a shell would give.
    pub fn run(self) -> Result<ExitCode> {
        let folder = std::env::current_dir()?;
        let mut program = Program { command: self.command, origin: folder.clone(), folder, environment: Vec::new() };
        prepare(self.abi, &mut program)?;
        let name = &program.command[0];
        let mut command = Command::new(program.locate(&[]).unwrap_or_else(|| name.into()));
        command.envs(program.environment.iter().filter_map(|(name, value)| Some((name, value.as_ref()?))));
        let cause = command.arg0(name).args(&program.command[1..]).exec();
        eprintln!("weft: {}: {cause}", name.display());
        Ok(ExitCode::from(if cause.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 }))
    }
}

/// Sets the variables that make a program's ranks run on this tree's libraries, whichever MPI it was built for.
pub fn prepare(abi: Option<Abi>, program: &mut Program) -> Result<()> {
    let lib = crate::prefix()?.join("lib");
    if let Some(abi) = abi {
        preload(abi, &lib, program)?;
    }
    // The loader splits `LD_AUDIT` at colons.
    let redirect = lib.join(REDIRECT);
    if redirect.exists() && !lib.as_os_str().as_bytes().contains(&b':') && !is_native(program, &lib) {
        append(program, "LD_AUDIT", redirect.as_ref(), b':');
        // With an auditor, glibc's clean-up for valgrind frees memory that the loader did not allocate, and is reported.
        append(program, "VALGRIND_OPTS", "--run-libc-freeres=no".as_ref(), b' ');
        program.environment.push(("OMPI_MCA_pml".into(), Some(NO_SUCH_COMPONENT.into())));
    }
    Ok(())
}

/// Adds Weft's libraries to `LD_PRELOAD`, where they outrank a library of any name. They go last, so that a profiler
/// that is preloaded too still sees the calls.
fn preload(abi: Abi, lib: &Path, program: &mut Program) -> Result<()> {
    let library = abi.libraries()[0];
    ensure!(lib.join(library).exists(), "{} has no {library}: install Weft with `make install`", lib.display());
    ensure!(
        !lib.as_os_str().as_bytes().iter().any(|byte| b" :".contains(byte)),
        "--abi needs LD_PRELOAD, which cannot hold the blank or colon in {}: move Weft to another folder",
        lib.display()
    );
    for path in abi.libraries().iter().map(|name| lib.join(name)).filter(|path| path.exists()) {
        append(program, "LD_PRELOAD", path.as_ref(), b':');
    }
    // AddressSanitizer refuses to follow a preloaded library, in case that replaces `malloc`. Weft's do not.
    append(program, "ASAN_OPTIONS", "verify_asan_link_order=0".as_ref(), b':');
    Ok(())
}

/// Adds an item to a variable that is a list, unless it is there.
fn append(program: &mut Program, name: &str, item: &OsStr, separator: u8) {
    let earlier = program.variable(name, &[]).filter(|list| !list.is_empty());
    if !earlier.iter().flat_map(|list| list.as_bytes().split(|byte| *byte == separator)).any(|it| it == item.as_bytes())
    {
        let items: Vec<OsString> = earlier.into_iter().chain([item.into()]).collect();
        program.environment.push((name.into(), Some(items.join(OsStr::from_bytes(&[separator])))));
    }
}

/// Whether the program, or one that it is given as in `valgrind ./program`, finds this tree's library unaided.
fn is_native(program: &Program, lib: &Path) -> bool {
    let arguments = program.command.iter().skip(1).map(|word| program.folder.join(word));
    let is_program = |file: &PathBuf| file.metadata().is_ok_and(|it| it.is_file() && it.mode() & 0o111 != 0);
    program.locate(&[]).into_iter().chain(arguments).filter(is_program).any(|file| was_built_here(&file, lib))
}

/// Whether this tree's wrappers built a file for the standard ABI.
fn was_built_here(file: &Path, lib: &Path) -> bool {
    /// A linker puts the names of a program's libraries, and its run path, near its start.
    const HEAD: u64 = 1 << 18;
    let mut head = Vec::with_capacity(HEAD as usize);
    let read = File::open(file).and_then(|file| file.take(HEAD).read_to_end(&mut head));
    let has = |text: &[u8]| {
        let whole = [b"\0", text, b"\0"].concat();
        // SAFETY: both are slices, given with their lengths.
        !unsafe { libc::memmem(head.as_ptr().cast(), head.len(), whole.as_ptr().cast(), whole.len()) }.is_null()
    };
    read.is_ok() && head.starts_with(b"\x7fELF") && has(b"libmpi_abi.so.1") && has(lib.as_os_str().as_bytes())
}

/// Why the job cannot go on, if a PMI request shows a rank to be on another library. Weft's client says who it is.
pub fn complaint(request: &str) -> Option<&'static str> {
    (field(request, "cmd") == Some("init") && field(request, "weft").is_none()).then_some(
        "runs on another MPI library, not on Weft. If that is a shared library of MPICH's family under an unusual \
         name, start the job with `mpiexec --abi mpich`; if it is linked statically, build the program with Weft's mpicc",
    )
}
