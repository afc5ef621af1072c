//! What `make` runs to get the generated files that are not Rust.

use std::{env, io, path::Path};

use weft_c_generator::{Abi, write_interface};

fn main() -> io::Result<()> {
    let (name, folder) = (env::args().nth(1).unwrap_or_default(), env::args_os().nth(2));
    let chosen = Abi::ALL.into_iter().find(|abi| abi.name() == name).zip(folder);
    let (abi, folder) =
        chosen.ok_or_else(|| io::Error::other("usage: weft-c-generator standard|mpich|openmpi FOLDER"))?;
    write_interface(abi, Path::new(&folder))
}
