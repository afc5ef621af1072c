//! A rank, as a value: one operating-system process may hold many. It is a handle to the rank's job and VCIs, through
//! which a program completes its requests.

mod faults;
mod joining;
mod lists;
mod requests;

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use weft_backend::instance::Instance;
use weft_backend::settings::Settings;
use weft_backend::{Level, Peer};

use crate::datatype::Buffer;
use crate::deadlock::Purpose;
use crate::job::Job;
use crate::launch::Launcher;
use crate::op::{Link, Stage};
use crate::progress::{Pending, Progress};
use crate::recording::Recorder;
use crate::sync::Extensions;
use crate::vci::{Locked, Runner};
use crate::{Completion, Context, Envelope, Error, Group, Mode, Pattern, Request, Result};

/// One rank. Any thread may use it, and clones are the same rank.
#[derive(Clone)]
pub struct Process {
    progress: Arc<Progress>,
    extensions: Arc<Extensions>,
}

/// What a rank has counted, over all its VCIs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Messages that came before their receive was posted, and before their communicator existed.
    pub unexpected: u64,
    pub migrated: u64,
    /// What waits now.
    pub posted_receives: u64,
    pub unexpected_messages: u64,
    pub unexpected_bytes: u64,
    pub active_requests: u64,
    /// How often waits have slept, and for how long.
    pub sleeps: u64,
    pub sleep_nanoseconds: u64,
    /// The bytes that have left in messages, for each backend by its name.
    pub bytes_sent: Vec<(String, u64)>,
    /// How many VCIs are open.
    pub vcis: u64,
}

impl Process {
    /// A rank that has met no other yet.
    pub(crate) fn new(job: Job) -> Result<Self> {
        Ok(Self { progress: Progress::new(Arc::new(job))?, extensions: Arc::default() })
    }

    #[inline(always)]
    pub(crate) fn vcis(&self) -> &Progress {
        &self.progress
    }

    /// The first VCI, which has the predefined communicators and all dealings with other jobs.
    #[inline]
    pub(crate) fn first_vci(&self) -> Locked<'_> {
        self.progress.first().lock()
    }

    /// A higher layer's state for this rank.
    pub(crate) fn extension<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        self.extensions.get()
    }

    /// This process.
    #[inline]
    pub fn own(&self) -> Peer {
        self.progress.job().own()
    }

    /// The processes that were started with this one.
    pub fn job(&self) -> Group {
        Group::of_job(self.own(), self.progress.job().size())
    }

    pub fn launcher(&self) -> &dyn Launcher {
        &**self.progress.job().launcher()
    }

    pub fn settings(&self) -> &Settings {
        self.progress.job().settings()
    }

    pub fn log(&self, level: Level, text: fmt::Arguments<'_>) {
        self.progress.job().log(level, text);
    }

    /// See [`Job::node_of`].
    pub fn node_of(&self, peer: Peer) -> u64 {
        self.progress.job().node_of(peer)
    }

    pub(crate) fn new_context(&self) -> Context {
        self.progress.job().new_context()
    }

    #[inline(always)]
    pub(crate) fn recorder(&self) -> Option<&Recorder> {
        self.progress.job().membership()?.recorder.as_deref()
    }

    /// Ends the recording of messages.
    pub(crate) fn take_recorder(&self) -> Option<Arc<Recorder>> {
        self.progress.vcis().filter_map(|vci| vci.lock().net().recorder.take()).last()
    }

    /// Whether the job has failed or ended, so that every wait fails.
    pub fn is_broken(&self) -> bool {
        self.first_vci().net().has_failed()
    }

    /// Says whether the thread level is below `MPI_THREAD_MULTIPLE`.
    pub fn set_serial_calls(&self, serial: bool) {
        self.progress.set_serial(serial);
    }

    /// The backend that serves a peer on the first VCI, connected.
    pub fn link_to(&self, peer: Peer) -> Result<Link> {
        let mut first = self.first_vci();
        first.reach(peer);
        let (net, transport) = first.network();
        Ok(net.connected(peer, transport)?.route.link)
    }

    /// Calls a backend of the first VCI under its lock. `call` must not use the rank.
    pub fn with_backend<T, E: Into<Error>>(
        &self,
        link: Link,
        call: impl FnOnce(&mut Instance) -> Result<T, E>,
    ) -> Result<T> {
        let mut first = self.first_vci();
        first.notify();
        let (net, transport) = first.network();
        net.check()?;
        call(transport.backend(link)).map_err(Into::into)
    }

    pub fn counts(&self) -> Counts {
        let (sleeps, sleep_nanoseconds) = self.progress.sleeps();
        let mut counts = Counts { sleeps, sleep_nanoseconds, ..Counts::default() };
        for vci in self.progress.vcis() {
            let mut vci = vci.lock();
            let (pt2pt, net, _) = vci.view();
            let is_posted = |stage| matches!(stage, Stage::Posted { .. } | Stage::Counting { .. });
            counts.vcis += 1;
            counts.unexpected += pt2pt.unexpected();
            counts.migrated += pt2pt.migrated();
            counts.posted_receives += net.ops.pending().filter(|op| is_posted(op.stage)).count() as u64;
            counts.active_requests += net.ops.pending().count() as u64;
            counts.unexpected_messages += pt2pt.messages().count() as u64;
            counts.unexpected_bytes += pt2pt.messages().map(|(_, length)| length as u64).sum::<u64>();
            let (net, transport) = vci.network();
            for (_, link, bytes) in net.connected_peers() {
                let name = transport.backend(link).name();
                match counts.bytes_sent.iter_mut().find(|(known, _)| known == name) {
                    Some((_, sum)) => *sum += bytes,
                    None => counts.bytes_sent.push((name.into(), bytes)),
                }
            }
        }
        counts
    }

    /// The envelopes and lengths of the messages that wait for a receive, in one communicator or in all.
    pub fn unreceived(&self, context: Option<Context>) -> Vec<(Envelope, usize)> {
        let is_wanted = |(it, _): &(Envelope, usize)| context.is_none_or(|wanted| wanted == it.context.communicator());
        self.progress
            .vcis()
            .flat_map(|vci| vci.lock().view().0.messages().filter(is_wanted).collect::<Vec<_>>())
            .collect()
    }

    /// Makes progress once, without waiting. True if anything happened.
    pub fn progress(&self) -> Result<bool> {
        self.progress.progress(self.progress.first())
    }

    /// Ends the sleep of [`Process::wait_for`] in other threads, after a change that no VCI can see.
    pub fn notify(&self) {
        self.first_vci().notify();
    }

    /// Asks `ready`, and once more after progress if need be.
    pub fn test_for<T>(&self, ready: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
        self.progress.test(self.progress.first(), ready)
    }

    /// Makes progress until `ready` has an answer. What it looks at must change only through a request, with
    /// [`Process::notify`], or with a backend's `wake`.
    pub fn wait_for<T>(&self, ready: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        self.wait_in(&Purpose::Condition, ready)
    }

    /// Like [`Process::wait_for`], with the words for a report of deadlock.
    pub fn wait_in<T>(&self, purpose: &Purpose, ready: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        self.progress.call(self.progress.first(), |_| ());
        self.progress.wait(self.progress.first(), purpose, ready)
    }

    /// Runs a future to its end on the caller's stack.
    pub fn block_on<T>(&self, future: impl Future<Output = Result<T>>) -> Result<T> {
        self.progress.call(self.progress.first(), |_| ());
        self.progress.block_on(self.progress.first(), &Purpose::Condition, future)
    }

    /// Starts a task, which progress takes to its end. Its errors belong to the communicator of `context`.
    pub fn spawn<T: Into<Completion>>(
        &self,
        context: Context,
        future: impl Future<Output = T> + Send + 'static,
    ) -> Result<Request> {
        let task = Box::pin(async { future.await.into() });
        self.progress.spawn(self.progress.first(), context, task, Runner::Program, false)
    }

    /// Takes charge of any request, as a future.
    #[inline]
    pub fn pending(&self, request: Result<Request>) -> Pending<'_> {
        self.progress.pending(request)
    }

    /// Starts a send of the library's own on the first VCI, to any process.
    pub(crate) fn post_send(&self, peer: Peer, envelope: Envelope, buffer: &Buffer, mode: Mode) -> Pending<'_> {
        let request = self.first_vci().send(peer, envelope, buffer, mode == Mode::Synchronous);
        self.pending(request)
    }

    pub(crate) fn post_receive(&self, pattern: Pattern, buffer: &Buffer) -> Pending<'_> {
        let request = self.first_vci().post(pattern, buffer);
        self.pending(request)
    }
}
