//! What `make` runs to get the generated files that are not Rust.

use std::{env, io, path::Path};

use weft_c_generator::{Abi, missing_page, write_interface};

fn main() -> io::Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["standard", folder] => write_interface(Abi::Standard, Path::new(folder)),
        ["mpich", folder] => write_interface(Abi::Mpich, Path::new(folder)),
        ["missing", sources] => missing_page(Path::new(sources)).map(|page| print!("{page}")),
        _ => Err(io::Error::other("usage: weft-c-generator standard FOLDER | mpich FOLDER | missing SOURCES")),
    }
}
