//! Writes everything that repeats per function or per constant, from the description in `api/c/spec`.
//!
//! The build scripts take the Rust from here; `make` takes the rest through this crate's program.

mod bodies;
mod constant;
mod exports;
mod fortran;
mod function;
mod header;
mod linker;
mod observed;

use std::{env, fs, io, path::Path};

pub use constant::rust_constants;

/// A binary interface for which a library is built.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    Standard,
    Mpich,
    OpenMpi,
}

impl Abi {
    pub const ALL: [Self; 3] = [Self::Standard, Self::Mpich, Self::OpenMpi];

    pub fn name(self) -> &'static str {
        ["standard", "mpich", "openmpi"][self as usize]
    }
}

/// The build script of an ABI's library crate.
pub fn build_exports(abi: Abi) -> io::Result<()> {
    println!("cargo::rerun-if-changed=../src");
    let out = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    write_if_changed(&Path::new(&out).join("exports.rs"), &exports::rust(abi, &bodies::find(Path::new("../src"))?))
}

/// Writes an ABI's headers, linker scripts and Fortran bindings into `folder`.
pub fn write_interface(abi: Abi, folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let files = [
        ("mpi.h", header::text(abi)),
        ("aliases.ld", linker::aliases(abi)),
        ("objects.c", linker::objects(abi)),
        ("mpif.h", fortran::include_file(abi)),
        ("modules.f90", fortran::modules(abi)),
        ("foreign.f90", fortran::foreign_modules(abi)),
        ("foreign.c", fortran::foreign_constants(abi)),
        ("bindings.h", fortran::c_header(abi)),
        ("fortran.c", fortran::c_source()),
        ("descriptors.c", fortran::descriptor_source()),
        ("fortran.ld", fortran::aliases(abi)),
    ];
    files.iter().try_for_each(|(name, text)| write_if_changed(&folder.join(name), text))
}

/// Leaves an up-to-date file alone, so that `make` does not rebuild what depends on it.
fn write_if_changed(path: &Path, text: &str) -> io::Result<()> {
    if fs::read_to_string(path).is_ok_and(|old| old == text) { Ok(()) } else { fs::write(path, text) }
}

/// The lines of a description that are neither blank nor comments.
fn entries(text: &'static str) -> impl Iterator<Item = &'static str> {
    text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'))
}
