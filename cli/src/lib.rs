//! Weft's commands. The binaries `weft` and `mpiexec` call in here; nothing else should.

mod accelerator;
mod bench;
mod conform;
mod info;
pub mod mpiexec;
mod new_backend;
mod progress;
mod topology;
pub mod weft;
mod wrapper;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// The installed tree that this command is part of. It follows from the command's own place, so the tree can be moved.
fn prefix() -> Result<PathBuf> {
    let binary = std::env::current_exe().context("cannot find Weft's folder")?;
    binary.ancestors().nth(2).map(Path::to_owned).context("cannot find Weft's folder")
}
