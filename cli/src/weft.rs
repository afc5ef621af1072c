//! The `weft` command: its definition, and the manual pages and completions that follow from it.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser};
use clap_complete::Shell;
#[cfg(not(feature = "plugins-only"))]
use weft_shm as _;

use crate::{bench, conform, info, mpiexec, new_backend, topology, wrapper};

/// Inspect and test an installation of Weft, an MPI library
#[derive(Parser)]
#[command(name = "weft", version)]
enum Weft {
    /// List the backends and accelerators, with their capabilities or why they cannot be used, and the settings
    Info {
        /// Describe only these backends, accelerators or plugins
        #[arg(value_name = "NAME|PATH")]
        backends: Vec<String>,
        /// Write JSON
        #[arg(long)]
        json: bool,
    },
    /// Prove a backend: check each rule of the contract, and then MPI over that backend alone. Or prove an accelerator
    Conform(conform::Options),
    /// Run one rank on Weft under another launcher, whichever MPI its program was built for
    Exec(mpiexec::foreign::Exec),
    /// Measure backends side by side, bare and under MPI, and find the sizes that suit each
    Bench(bench::Options),
    /// Write a new backend, which builds and conforms as it stands
    NewBackend {
        /// The backend's name, which is also that of the new folder
        name: String,
        /// Write it in C, and not as a Rust crate
        #[arg(long)]
        c: bool,
    },
    /// List the processors in each part of this machine, one part a line
    Topology {
        /// The kind of part
        level: topology::Level,
    },
    /// Write manual pages and shell completions
    Manuals {
        /// The folder to write under, such as PREFIX/share
        share: PathBuf,
    },
}

pub fn main() -> ExitCode {
    let invoked = PathBuf::from(env::args_os().next().unwrap_or_default());
    let name = invoked.file_name().unwrap_or_default().to_string_lossy();
    let outcome = match wrapper::invoked() {
        Some((language, arguments)) => wrapper::run(language, arguments),
        None => run(Weft::parse()),
    };
    outcome.unwrap_or_else(|error| {
        if error.downcast_ref::<std::io::Error>().is_none_or(|error| error.kind() != std::io::ErrorKind::BrokenPipe) {
            eprintln!("{name}: {error:#}");
        }
        ExitCode::FAILURE
    })
}

fn run(command: Weft) -> Result<ExitCode> {
    match command {
        Weft::Info { backends, json } => std::io::stdout().write_all(info::report(&backends, json)?.as_bytes())?,
        Weft::Exec(exec) => return exec.run(),
        Weft::Conform(options) => return conform::run(&options),
        Weft::Bench(options) => bench::run(&options)?,
        Weft::NewBackend { name, c } => new_backend::create(&name, c)?,
        Weft::Topology { level } => topology::print(level)?,
        Weft::Manuals { share } => {
            write_manuals(&share).with_context(|| format!("cannot write {}", share.display()))?
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn write_manuals(share: &Path) -> Result<()> {
    let folder = |path: &str| fs::create_dir_all(share.join(path)).map(|()| share.join(path));
    let wrappers = wrapper::LANGUAGES.iter().map(wrapper::definition);
    for command in [Weft::command(), mpiexec::definition()].into_iter().chain(wrappers) {
        clap_mangen::generate_to(command, folder("man/man1")?)?;
    }
    fs::write(share.join("man/man1/mpirun.1"), ".so man1/mpiexec.1\n")?;
    for (name, command) in
        [("weft", Weft::command()), ("mpiexec", mpiexec::definition()), ("mpirun", mpiexec::definition())]
    {
        for (shell, path) in [
            (Shell::Bash, folder("bash-completion/completions")?.join(name)),
            (Shell::Zsh, folder("zsh/site-functions")?.join(format!("_{name}"))),
            (Shell::Fish, folder("fish/vendor_completions.d")?.join(format!("{name}.fish"))),
        ] {
            clap_complete::generate(shell, &mut command.clone(), name, &mut fs::File::create(path)?);
        }
    }
    Ok(())
}
