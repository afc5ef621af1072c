//! Intercommunicators: between two groups of one job, or with a job that was spawned.

use std::ffi::OsStr;
use std::ops::Deref;
use std::process::Command;

use weft_core::dynamic::Program;
use weft_core::{Tag, error};

use crate::comm::rank;
use crate::job::lock;
use crate::{Comm, Group, Result};

/// A communicator between two groups. It has the methods of [`Comm`].
///
/// [`rank`](Comm::rank) and [`size`](Comm::size) are those of the own group. Every other rank that a call names is one of the
/// other group, and a collective gives each group the other's data. In a collective with a root, the root passes
/// [`ROOT`](Self::ROOT), the rest of its group [`ASIDE`](Self::ASIDE), and the other group the root's rank.
///
/// ```
/// weft::threads(3, |world| {
///     let is_manager = world.rank() == 0;
///     let side = world.split(is_manager.into(), 0)?;
///     let others = side.intercomm(0, world, is_manager.into(), 0)?;
///     assert_eq!(others.allreduce_value(1, weft::Sum)?, if is_manager { 2 } else { 1 });
///     Ok(())
/// })?;
/// # Ok::<(), weft::Error>(())
/// ```
#[derive(Debug)]
pub struct InterComm(Comm);

/// # Other groups and other jobs
impl Comm {
    /// Joins this communicator's ranks to those of another. Collective over both.
    ///
    /// Each side has a `leader`, and only its last three arguments count: a communicator that holds both leaders, the other
    /// one's rank in it, and a tag that both pass.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     let other = world.split(world.rank(), 0)?.intercomm(0, world, 1 - world.rank(), 0)?;
    ///     assert_eq!(other.allgather_value(world.rank())?, [1 - world.rank()]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn intercomm(&self, leader: usize, both: &Comm, other_leader: usize, tag: i32) -> Result<InterComm> {
        let way = || match both.job.process.own() == self.job.process.own() {
            true => Ok((both.core.clone(), rank(other_leader), Tag(tag))),
            false => Err(error!(Comm, "the two communicators belong to different ranks")),
        };
        self.inter("intercomm", || self.core.create_inter(rank(leader), way))
    }

    /// Starts a job of `ranks` processes, in which [`parent`](Self::parent) leads back here. Collective; only the root's
    /// `command` and `ranks` count.
    ///
    /// The command's program, arguments, added variables and folder are used. Weft's `mpiexec` must be on the `PATH`. The
    /// root does not end before the new job has.
    ///
    /// ```no_run
    /// fn main() -> weft::Result<()> {
    ///     weft::run(|world| match world.parent() {
    ///         Some(manager) => manager.send_value(world.rank(), 0, 0),
    ///         None => {
    ///             let workers = world.spawn(&std::process::Command::new(std::env::current_exe()?), 2, 0)?;
    ///             assert_eq!(workers.receive_value::<usize>(0, 0)? + workers.receive_value::<usize>(1, 0)?, 1);
    ///             Ok(())
    ///         }
    ///     })
    /// }
    /// ```
    pub fn spawn(&self, command: &Command, ranks: usize, root: usize) -> Result<InterComm> {
        self.inter("spawn", || self.core.spawn(rank(root), || Ok(vec![program(command, ranks)?]))?.children)
    }

    /// The job that spawned this one, if one did and they have not disconnected.
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     assert!(world.parent().is_none());
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn parent(&self) -> Option<InterComm> {
        lock(&self.job.shared.parent).clone().map(|core| InterComm(Comm::predefined(core, self.job.clone())))
    }

    fn inter(
        &self,
        call: &'static str,
        make: impl FnOnce() -> weft_core::Result<weft_core::Comm>,
    ) -> Result<InterComm> {
        self.call(call, || Ok(InterComm(self.child(make()?))))
    }
}

fn program(command: &Command, ranks: usize) -> weft_core::Result<Program> {
    let line = |text: &OsStr| match text.as_encoded_bytes().iter().any(|byte| b"\n\r".contains(byte)) {
        true => Err(error!(Arg, "{text:?} cannot be passed to a spawned job: it is not one line")),
        false => Ok(text.to_owned()),
    };
    let mut hints = Vec::new();
    if let Some(folder) = command.get_current_dir() {
        hints.push(("wdir".into(), line(folder.as_os_str())?));
    }
    for (name, value) in command.get_envs() {
        let value = value.ok_or_else(|| error!(Arg, "the variable {name:?} cannot be removed from a spawned job"))?;
        hints.push(("env".into(), [line(name)?, line(value)?].join(OsStr::new("="))));
    }
    Ok(Program {
        command: command.get_program().into(),
        arguments: command.get_args().map(Into::into).collect(),
        ranks,
        hints,
    })
}

impl InterComm {
    /// What the root of a collective passes as `root`.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     let other = world.split(world.rank(), 0)?.intercomm(0, world, 1 - world.rank(), 0)?;
    ///     let root = if world.rank() == 1 { weft::InterComm::ROOT } else { 0 };
    ///     assert_eq!(other.broadcast_value(world.rank(), root)?, 1);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub const ROOT: usize = usize::MAX - 1;

    /// What the other ranks of the root's group pass as `root`. They neither give nor get anything.
    ///
    /// ```
    /// weft::threads(3, |world| {
    ///     let is_last = world.rank() == 2;
    ///     let other = world.split(is_last.into(), 0)?.intercomm(0, world, if is_last { 0 } else { 2 }, 0)?;
    ///     let root = [weft::InterComm::ROOT, weft::InterComm::ASIDE, 0][world.rank()];
    ///     assert_eq!(other.broadcast_value(world.rank(), root)?, [0, 1, 0][world.rank()]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub const ASIDE: usize = usize::MAX - 2;

    /// How many ranks the other group has.
    ///
    /// ```
    /// weft::threads(3, |world| {
    ///     let is_first = world.rank() == 0;
    ///     let other = world.split(is_first.into(), 0)?.intercomm(0, world, is_first.into(), 0)?;
    ///     assert_eq!(other.size() + other.remote_size(), 3);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn remote_size(&self) -> usize {
        self.peers()
    }

    /// The other group.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     let other = world.split(world.rank(), 0)?.intercomm(0, world, 1 - world.rank(), 0)?;
    ///     assert_eq!(other.remote_group(), world.group().exclude(&[world.rank()])?);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn remote_group(&self) -> Group {
        self.wrap_group(self.core.targets())
    }

    /// The same two groups, with traffic of their own. Collective.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     let other = world.split(world.rank(), 0)?.intercomm(0, world, 1 - world.rank(), 0)?;
    ///     assert_eq!(other.duplicate()?.remote_size(), 1);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn duplicate(&self) -> Result<Self> {
        self.0.duplicate().map(Self)
    }

    /// One communicator of both groups, in which the group that passes `high` comes last. Collective.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     let other = world.split(world.rank(), 0)?.intercomm(0, world, 1 - world.rank(), 0)?;
    ///     assert_eq!(other.merge(world.rank() == 0)?.rank(), 1 - world.rank());
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn merge(&self, high: bool) -> Result<Comm> {
        self.call("merge", || Ok(self.child(self.core.merge(high)?)))
    }

    /// Parts the two groups. Two jobs that no other communicator joins then end, or fail, each on its own. Collective.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     world.split(world.rank(), 0)?.intercomm(0, world, 1 - world.rank(), 0)?.disconnect()
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn disconnect(self) -> Result<()> {
        let parent = lock(&self.job.shared.parent).take_if(|parent| parent.context() == self.core.context());
        drop(parent);
        self.call("disconnect", || self.core.disconnect())
    }
}

impl Deref for InterComm {
    type Target = Comm;

    fn deref(&self) -> &Comm {
        &self.0
    }
}
