//! Communicators: a group, a context, a VCI, and the messages that travel on them.

mod buffered;
mod direct;
mod faults;
mod partitioned;
mod point_to_point;
pub(crate) mod topology;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU16, AtomicU32};
use std::sync::{Arc, Mutex, OnceLock};

pub use buffered::Attachment;
pub use direct::Attempt;
pub use faults::Agreed;
pub use point_to_point::{Inbound, Outbound};
pub use topology::{DistributedGraph, Edge, Graph, Grid, Neighbours, Shape, Topology, balanced_dimensions};

use crate::deadlock::Purpose;
use crate::progress::Pending;
use crate::survival::{Health, HealthPointer, Members};
use crate::sync::lock;
use crate::vci::{Locked, Plan, Runner, Starter, Vci};
use crate::{Completion, Context, Group, Likeness, Process, Rank, Request, Result, error};

/// The offsets of a context that communicators use for themselves.
pub(crate) mod offset {
    pub const CREATION: u8 = 8;
    pub const LEADERS: u8 = 9;
    pub const GREETINGS: u8 = 10;
    pub const PARTITIONS: u8 = 11;
}

/// A communicator. Clones are the same one, and dropping the last frees it; that takes its VCI's lock.
#[derive(Clone)]
pub struct Comm(Arc<Shared>);

struct Shared {
    vci: Arc<Vci>,
    process: Process,
    context: Context,
    rank: Rank,
    health: Health,
    /// Whom ranks in point-to-point calls name: the remote group of an intercommunicator, else the group.
    targets: Group,
    group: Group,
    inter: bool,
    topology: Option<Arc<Topology>>,
    attachment: Attachment,
    /// A bit for each VCI whose addresses all members have of each other.
    connected_vcis: AtomicU16,
    /// How many communicators have been made from this one, if it is an intercommunicator.
    creations: AtomicU32,
    /// The state of its collectives, which a higher layer defines.
    collectives: OnceLock<Box<dyn Send + Sync>>,
}

/// What the members of a new communicator have agreed on.
#[derive(Clone, Copy)]
pub(crate) struct Agreement {
    pub context: Context,
    vci: usize,
    connected_vcis: u16,
    session: u32,
}

impl Agreement {
    /// For a communicator that has no parent.
    pub fn on_first_vci(context: Context, session: u32) -> Self {
        Self { context, vci: 0, connected_vcis: 1, session }
    }

    pub fn with_context(self, context: Context) -> Self {
        Self { context, ..self }
    }

    pub fn on_vci(self, vci: usize) -> Self {
        Self { vci, ..self }
    }
}

/// The world and the rank alone, until the rank is finalized.
#[derive(Default)]
struct Predefined(Mutex<Option<[Comm; 2]>>);

impl Process {
    pub(crate) fn open_predefined(&self) {
        let groups = [(Context::WORLD, self.job()), (Context::ALONE, Group::from_iter([self.own()]))];
        let both =
            groups.map(|(context, group)| Comm::new(self, Agreement::on_first_vci(context, 0), group, None, None));
        *lock(&self.extension::<Predefined>().0) = Some(both);
    }

    pub(crate) fn close_predefined(&self) {
        let both = lock(&self.extension::<Predefined>().0).take();
        drop(both);
    }

    /// `MPI_COMM_WORLD`. Panics once the rank is finalized.
    pub fn world(&self) -> Comm {
        lock(&self.extension::<Predefined>().0).as_ref().expect("the rank is not finalized")[0].clone()
    }

    /// `MPI_COMM_SELF`. Panics once the rank is finalized.
    pub fn alone(&self) -> Comm {
        lock(&self.extension::<Predefined>().0).as_ref().expect("the rank is not finalized")[1].clone()
    }
}

impl Comm {
    /// Makes a communicator of `group`, which holds this process, visible, with the messages that came for it early.
    pub(crate) fn new(
        process: &Process,
        Agreement { context, vci, connected_vcis, session }: Agreement,
        group: Group,
        remote: Option<Group>,
        topology: Option<Arc<Topology>>,
    ) -> Self {
        let (inter, group) = (remote.is_some(), group.in_session(session));
        let targets = remote.map_or_else(|| group.clone(), |remote| remote.in_session(session));
        let vci = process.vcis().vci(vci).expect("the members have opened the VCI that they agree on").clone();
        let members = Members { local: group.clone(), remote: inter.then(|| targets.clone()) };
        let shared = Arc::new(Shared {
            vci,
            process: process.clone(),
            context,
            rank: group.rank_of(process.own()).expect("a communicator holds its own process"),
            health: Health::default(),
            inter,
            targets,
            group,
            topology,
            attachment: Attachment::default(),
            connected_vcis: connected_vcis.into(),
            creations: AtomicU32::new(0),
            collectives: OnceLock::new(),
        });
        // SAFETY: the word lies in the `Arc`, which closes the communicator when it is dropped.
        shared.vci.lock().open_communicator(context, members, unsafe { HealthPointer::new(&shared.health) });
        Self(shared)
    }

    /// For a communicator of some of its members, on the same VCI.
    pub(crate) fn bequeath(&self, context: Context) -> Agreement {
        let (connected_vcis, session) = (self.0.connected_vcis.load(Acquire), self.group().session());
        Agreement { context, vci: self.vci().number(), connected_vcis, session }
    }

    /// Whether all members are known to have opened a VCI, and to have each other's addresses.
    pub(crate) fn is_connected_on(&self, vci: usize) -> bool {
        self.0.connected_vcis.load(Acquire) & 1 << vci != 0
    }

    pub(crate) fn note_connected_on(&self, vci: usize) {
        self.0.connected_vcis.fetch_or(1 << vci, Release);
    }

    /// A tag for one more communicator that is made from an intercommunicator.
    pub(crate) fn count_creation(&self) -> u32 {
        self.0.creations.fetch_add(1, Relaxed)
    }

    #[inline(always)]
    pub fn process(&self) -> &Process {
        &self.0.process
    }

    #[inline(always)]
    pub(crate) fn vci(&self) -> &Vci {
        &self.0.vci
    }

    pub(crate) fn shared_vci(&self) -> Arc<Vci> {
        self.0.vci.clone()
    }

    /// The number of its VCI. Threads that use communicators of different VCIs do not meet.
    pub fn vci_number(&self) -> usize {
        self.vci().number()
    }

    /// One call of the program's, under the VCI's lock.
    #[inline(always)]
    pub(crate) fn call<T>(&self, body: impl FnOnce(&mut Locked<'_>) -> T) -> T {
        self.process().vcis().call(self.vci(), body)
    }

    /// For a call that needs no progress itself: a rank that keeps calling serves its peers, whichever calls it makes.
    pub fn keep_moving(&self) {
        self.call(|_| ());
    }

    /// Makes progress until `ready` has an answer.
    #[inline]
    pub(crate) fn wait_in<T>(&self, purpose: &Purpose, ready: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        self.process().vcis().wait(self.vci(), purpose, ready)
    }

    /// Asks `ready`, and once more after progress if need be.
    #[inline]
    pub(crate) fn test_for<T>(&self, ready: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
        self.process().vcis().test(self.vci(), ready)
    }

    /// Runs a future to its end on the caller's stack.
    #[inline]
    pub(crate) fn block_in<T>(&self, purpose: &Purpose, future: impl Future<Output = Result<T>>) -> Result<T> {
        self.process().vcis().block_on(self.vci(), purpose, future)
    }

    /// Starts a task, which progress takes to its end on a thread of the program's.
    pub fn spawn_task<T: Into<Completion>>(&self, future: impl Future<Output = T> + Send + 'static) -> Result<Request> {
        self.spawn_on(Runner::Program, false, future)
    }

    /// See [`Vci::spawn`].
    pub(crate) fn spawn_on<T: Into<Completion>>(
        &self,
        runner: Runner,
        overlaps: bool,
        future: impl Future<Output = T> + Send + 'static,
    ) -> Result<Request> {
        let task = Box::pin(Completing(future));
        self.process().vcis().spawn(self.vci(), self.context(), task, runner, overlaps)
    }

    /// Starts an operation of the library's own, and gives it as a future.
    #[inline]
    pub(crate) fn pending(&self, start: impl FnOnce(&mut Locked<'_>) -> Result<Request>) -> Pending<'_> {
        let request = start(&mut self.vci().lock());
        self.process().pending(request)
    }

    /// An inactive persistent request, which keeps the communicator.
    pub(crate) fn plan(&self, context: Context, plan: Plan) -> Result<Request> {
        let mut entry = Some((plan, Box::new(self.clone()) as _));
        let request = self.vci().lock().persistent(context, &mut entry);
        drop(entry);
        request
    }

    /// The same for one whose every start calls `starter`, outside the lock.
    pub(crate) fn plan_call(&self, starter: Starter) -> Result<Request> {
        self.plan(self.context(), Plan::Call(Some(starter)))
    }

    #[inline(always)]
    pub fn context(&self) -> Context {
        self.0.context
    }

    #[inline(always)]
    pub fn rank(&self) -> Rank {
        self.0.rank
    }

    /// The size of the local group.
    #[inline]
    pub fn size(&self) -> u32 {
        self.0.group.size()
    }

    /// The local group.
    #[inline]
    pub fn group(&self) -> &Group {
        &self.0.group
    }

    /// `None` for an intracommunicator.
    #[inline]
    pub fn remote_group(&self) -> Option<&Group> {
        self.0.inter.then_some(&self.0.targets)
    }

    pub fn check_intra(&self) -> Result<()> {
        self.remote_group().map_or(Ok(()), |_| Err(error!(Comm, "the communicator is an intercommunicator")))
    }

    /// The group whose ranks sends and receives name.
    #[inline(always)]
    pub fn targets(&self) -> &Group {
        &self.0.targets
    }

    pub fn topology(&self) -> Option<&Topology> {
        self.0.topology.as_deref()
    }

    pub(crate) fn shared_topology(&self) -> Option<Arc<Topology>> {
        self.0.topology.clone()
    }

    pub fn neighbours(&self) -> Option<&Neighbours> {
        self.topology().map(Topology::neighbours)
    }

    /// The buffer of `MPI_Comm_attach_buffer`.
    pub fn attachment(&self) -> &Attachment {
        &self.0.attachment
    }

    /// The state of its collectives, which is made on first use.
    ///
    /// # Safety
    /// Every call names the same type.
    #[inline(always)]
    pub(crate) unsafe fn collective_state<T: Default + Send + Sync + 'static>(&self) -> &T {
        // SAFETY: by the caller's promise, it was made as a `T`.
        unsafe { &*std::ptr::from_ref(&**self.0.collectives.get_or_init(|| Box::<T>::default())).cast() }
    }

    pub fn compare(&self, other: &Self) -> Likeness {
        if self.context() == other.context() {
            return Likeness::Identical;
        } else if self.0.inter != other.0.inter {
            return Likeness::Unequal;
        }
        self.group().compare(other.group()).max(self.targets().compare(other.targets())).max(Likeness::Congruent)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.vci.lock().close_communicator(self.context);
    }
}

/// A future whose output becomes a request's result. An `async` block around it would hold it twice.
struct Completing<F>(F);

impl<F: Future<Output: Into<Completion>>> Future for Completing<F> {
    type Output = Completion;

    fn poll(self: std::pin::Pin<&mut Self>, context: &mut std::task::Context<'_>) -> std::task::Poll<Completion> {
        // SAFETY: the field is never moved out of this wrapper.
        unsafe { self.map_unchecked_mut(|wrapper| &mut wrapper.0) }.poll(context).map(Into::into)
    }
}
