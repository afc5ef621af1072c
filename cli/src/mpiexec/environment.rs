//! What each program of the command line comes to: its file, its folder, and its ranks' variables.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};
use weft_backend::settings::FT;
use weft_core::launch::wire::{INITIAL_ERRHANDLER, MEMORY_ALLOC_KINDS, PARENT};

use super::foreign;
use super::options::{JobOptions, ProgramOptions};
use super::program::{Program, Variable};

/// Scripts read it under Open MPI's name, and a spawned job inherits it.
pub const UNIVERSE_SIZE: &str = "OMPI_UNIVERSE_SIZE";

pub fn program(job: &JobOptions, options: &ProgramOptions, origin: &Path) -> Result<Program> {
    let folder =
        options.wdir.as_ref().or(job.gwdir.as_ref()).map_or_else(|| origin.into(), |folder| origin.join(folder));
    let mut command = options.command.clone();
    if let Some(folders) = options.path.as_ref().filter(|_| !command[0].as_bytes().contains(&b'/')) {
        let found =
            env::split_paths(folders).map(|folder| origin.join(folder).join(&command[0])).find(|file| file.is_file());
        command[0] = found.map_or_else(|| command[0].clone(), Into::into);
    }
    let mut environment: Vec<Variable> = withheld(job, options).map(|name| (name, None)).collect();
    for text in job.genv.iter().chain(&options.env) {
        environment.push(variable(text)?);
    }
    let errhandler = options.initial_errhandler.as_ref().map(|name| name.to_ascii_lowercase().into());
    environment.push((INITIAL_ERRHANDLER.into(), errhandler));
    environment.push((MEMORY_ALLOC_KINDS.into(), job.memory_alloc_kinds.clone().map(Into::into)));
    environment.extend(job.ft_setting().map(|value| (FT.name.into(), Some(value.into()))));
    // A spawned rank may run `mpiexec` itself, and that job has no parent.
    environment.extend((!job.spawned).then(|| (PARENT.into(), None)));
    let mut program = Program { command, folder, origin: origin.into(), environment };
    foreign::prepare(job.abi, &mut program)?;
    Ok(program)
}

/// The variables of this process that a program does not get.
fn withheld<'a>(job: &'a JobOptions, options: &'a ProgramOptions) -> impl Iterator<Item = OsString> + 'a {
    let has = |lists: &[String], name: &OsStr| {
        lists.iter().flat_map(|list| list.split(',')).any(|listed| listed.trim() == name)
    };
    let passed = if options.envlist.is_empty() { &job.genvlist } else { &options.envlist };
    env::vars_os()
        .map(|(name, _)| name)
        .filter(move |name| has(&job.genvexcl, name) || !passed.is_empty() && !has(passed, name))
}

/// Reads `NAME=VALUE`, or `NAME` for this process's value.
fn variable(text: &OsString) -> Result<Variable> {
    let mut parts = text.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    let name = parts.next().filter(|name| !name.is_empty()).with_context(|| format!("{text:?} names no variable"))?;
    Ok((name.into(), parts.next().map(Into::into).or_else(|| env::var_os(name))))
}

/// How many threads the program's ranks will start.
pub fn threads(program: &Program) -> Option<u32> {
    program.variable("OMP_NUM_THREADS", &[])?.to_str()?.split(',').next()?.trim().parse().ok()
}

/// This process's variables, less those that describe this host or this login.
pub fn portable() -> Vec<Variable> {
    const LOCAL: [&str; 8] = [
        "HOST",
        "HOSTNAME",
        "DISPLAY",
        "XAUTHORITY",
        "KRB5CCNAME",
        "TMPDIR",
        "DBUS_SESSION_BUS_ADDRESS",
        "XDG_RUNTIME_DIR",
    ];
    let local = |name: &str| LOCAL.contains(&name) || ["SSH_", "SLURM"].iter().any(|prefix| name.starts_with(prefix));
    env::vars_os()
        .filter(|(name, _)| !name.to_str().is_some_and(local))
        .map(|(name, value)| (name, Some(value)))
        .collect()
}
