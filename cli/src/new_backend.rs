//! `weft new-backend`: an example under a new name. In Rust it is the TCP one, with its own copy of `weft-backend`; in C
//! it is the one over Unix sockets.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// Below the installation's prefix.
const RUST_TEMPLATE: &str = "share/weft/new-backend";
const C_TEMPLATE: &str = "share/weft/new-backend-c";
/// `WEFT_NETMOD` gives these another meaning, and Cargo would confuse the last with the crate's dependency.
const TAKEN: [&str; 4] = ["auto", "none", "shm", "backend"];

pub fn create(typed: &str, in_c: bool) -> Result<()> {
    let name = typed.trim().to_ascii_lowercase();
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_';
    ensure!(
        name.starts_with(|c: char| c.is_ascii_alphabetic()) && name.chars().all(is_plain) && name.len() <= 64,
        "{typed:?} cannot name a backend: use up to 64 letters, digits and underscores, with a letter first"
    );
    ensure!(!TAKEN.contains(&&*name), "the name {name} is taken; choose another");
    let template = crate::prefix()?.join(if in_c { C_TEMPLATE } else { RUST_TEMPLATE });
    ensure!(template.is_dir(), "{} is missing; `make install` writes it", template.display());

    let folder = Path::new(&name);
    fs::create_dir(folder).with_context(|| format!("cannot create the folder {name}"))?;
    copy(&template, folder, &name).inspect_err(|_| _ = fs::remove_dir_all(folder))?;
    let (code, build, plugin) = match in_c {
        true => (format!("{name}.c"), "make", format!("./libweft_{name}.so")),
        false => ("src/lib.rs".into(), "cargo build --release", format!("target/release/libweft_{name}.so")),
    };
    println!(
        "Created the backend {name}. Its code is in {name}/{code}. To build it, prove it and measure it:\n\n    \
         cd {name}\n    {build}\n    weft conform {plugin}\n    weft bench {plugin}"
    );
    Ok(())
}

/// Copies a folder of text, with the name in place of each `@NAME@`, also in files' names, and in capitals for `@UPPER@`.
fn copy(from: &Path, to: &Path, name: &str) -> Result<()> {
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (source, target) = (entry.path(), to.join(entry.file_name().to_string_lossy().replace("@NAME@", name)));
        if source.is_dir() {
            fs::create_dir(&target)?;
            copy(&source, &target, name)?;
        } else {
            let text = fs::read_to_string(&source).with_context(|| format!("cannot read {}", source.display()))?;
            let text = text.replace("@NAME@", name).replace("@UPPER@", &name.to_ascii_uppercase());
            fs::write(&target, text).with_context(|| format!("cannot write {}", target.display()))?;
        }
    }
    Ok(())
}
