//! Dynamic processes: spawning, ports and published names.

use std::{ffi::OsString, os::fd::BorrowedFd, time::Duration};

use weft_core::dynamic::{Program, Spawn};

use crate::{
    Communicator, Handle, Handles, Info, Numbers, Place, Result, Strings, Text, abi, communicator::member, error,
    error::at_root, rank, rank::process,
};

fn program(command: OsString, argv: Strings, ranks: i64, info: Handle<Info>) -> Result<Program> {
    let ranks = usize::try_from(ranks).map_err(|_| error!(Arg, "`maxprocs` is {ranks}, and must not be negative"))?;
    Ok(Program {
        command,
        arguments: argv.until_null()?,
        ranks,
        hints: info.optional()?.map(Info::pairs).unwrap_or_default(),
    })
}

fn spawn(
    programs: impl FnOnce() -> Result<Vec<Program>>,
    root: i32,
    comm: &Communicator,
    intercomm: Place<Communicator>,
    errcodes: Numbers,
) -> Result {
    intercomm.set_null();
    let Spawn { ranks, children } = comm.comm.spawn(member(root)?, at_root(programs))?;
    if !errcodes.is_null() {
        let code = if children.is_ok() { 0 } else { abi::ERR_SPAWN.get() };
        errcodes.write((0..ranks).map(|_| code))?;
    }
    intercomm.descend(comm, Some(children?))
}

pub fn MPI_Comm_spawn(
    command: Text,
    argv: Strings,
    maxprocs: i64,
    info: Handle<Info>,
    root: i32,
    comm: &Communicator,
    intercomm: Place<Communicator>,
    array_of_errcodes: Numbers,
) -> Result {
    spawn(|| Ok(vec![program(command.read()?, argv, maxprocs, info)?]), root, comm, intercomm, array_of_errcodes)
}

pub fn MPI_Comm_spawn_multiple(
    count: i32,
    commands: Strings,
    argvs: Strings,
    maxprocs: Numbers,
    infos: Handles<Info>,
    root: i32,
    comm: &Communicator,
    intercomm: Place<Communicator>,
    array_of_errcodes: Numbers,
) -> Result {
    let programs = || {
        let count = count.max(0) as usize;
        let all = commands.read(count)?.into_iter().zip(maxprocs.read(count)?).zip(infos.places(count)?).enumerate();
        all.map(|(place, ((command, ranks), info))| program(command, argvs.row(place), ranks, info.handle())).collect()
    };
    spawn(programs, root, comm, intercomm, array_of_errcodes)
}

pub fn MPI_Comm_get_parent(parent: Place<Communicator>) -> Result {
    let handle = Handle::new(rank::current()?.parent);
    parent.set(if handle.get().is_ok() { handle } else { Handle::null() });
    Ok(())
}

pub fn MPI_Open_port(_info: Option<&Info>, port_name: Text) -> Result {
    port_name.write(&process()?.open_port()?, abi::MAX_PORT_NAME.word()).map(drop)
}

pub fn MPI_Close_port(port_name: String) -> Result {
    Ok(process()?.close_port(&port_name)?)
}

pub fn MPI_Comm_accept(
    port: Text,
    _info: Handle<Info>,
    root: i32,
    comm: &Communicator,
    new: Place<Communicator>,
) -> Result {
    new.descend(comm, Some(comm.comm.accept(member(root)?, at_root(|| port.read()))?))
}

pub fn MPI_Comm_connect(
    port: Text,
    info: Handle<Info>,
    root: i32,
    comm: &Communicator,
    new: Place<Communicator>,
) -> Result {
    let request = || Ok((port.read()?, time_limit(info)?));
    new.set_null();
    new.descend(comm, Some(comm.comm.connect(member(root)?, at_root(request))?))
}

/// The hint `timeout`, in seconds.
fn time_limit(info: Handle<Info>) -> Result<Option<Duration>> {
    let read = |text: String| {
        let limit = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        limit.ok_or_else(|| error!(InfoValue, "the hint `timeout` is {text:?}, and must be a number of seconds"))
    };
    info.optional()?.and_then(|info| info.keyword("timeout")).map(read).transpose()
}

pub fn MPI_Comm_join(fd: usize, intercomm: Place<Communicator>) -> Result {
    let local = rank::current()?;
    // SAFETY: the program keeps its socket open during the call, which only duplicates the descriptor.
    intercomm.descend(&local.alone, Some(local.process.join(unsafe { BorrowedFd::borrow_raw(fd as i32) })?))
}

pub fn MPI_Comm_disconnect(comm: Place<Communicator>) -> Result {
    Ok(comm.give_up()?.comm.disconnect()?)
}

pub fn MPI_Publish_name(service_name: String, _info: Option<&Info>, port_name: String) -> Result {
    Ok(process()?.publish_name(&service_name, &port_name)?)
}

pub fn MPI_Unpublish_name(service_name: String, _info: Option<&Info>, _port_name: Text) -> Result {
    Ok(process()?.unpublish_name(&service_name)?)
}

pub fn MPI_Lookup_name(service_name: String, _info: Option<&Info>, port_name: Text) -> Result {
    port_name.write(&process()?.look_up_name(&service_name)?, abi::MAX_PORT_NAME.word()).map(drop)
}
