//! A virtual communication interface: one set of backends, queues and operations, behind one lock.
//!
//! A rank has one VCI, or several if its threads use different communicators. VCI `i` talks only to VCI `i` of other
//! ranks, and each communicator belongs to one, so VCIs share nothing that a message touches.

mod connect;
mod due;
mod faults;
#[cfg(test)]
mod fuzz;
mod listener;
mod persistent;
mod poll;
mod requests;
mod sleep;
mod tasks;

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use slab::Slab;
use weft_backend::settings;

pub use due::{PROGRESS_EVERY, Slack, Urgency};
use listener::Protocols;
pub use persistent::{Plan, Starter};
pub use sleep::Sleeper;
pub use tasks::{Runner, Task, waking_task};

use crate::Context;
use crate::job::Job;
use crate::net::{Net, Opened, Transport};
use crate::pt2pt::Pt2pt;
use crate::rma::{Origin, Rma, WindowId};
use crate::survival::{HealthPointer, Members, Survival};
use crate::sync::{Guard, Lock, Padded};

pub struct Vci {
    state: Lock<State>,
    number: usize,
    usage: Padded<Usage>,
    /// The progress thread has been asked to look after this VCI. It changes under the lock.
    watched: AtomicBool,
    /// How many communicators it has. It changes under the lock.
    communicators: AtomicU32,
}

/// What other threads read to tell whether anyone is serving a VCI.
#[derive(Default)]
pub struct Usage {
    /// The polls of threads that are awake, and the active messages handled, as last published.
    polls: AtomicU32,
    served: AtomicU32,
}

struct State {
    protocols: Protocols,
    transport: Transport,
    /// How many times the backends were polled, and how many of those polls are not published.
    polls: u64,
    unseen_polls: u64,
    due: due::Due,
    /// Whether a backend packs messages and the progress thread may run, so that sends may be held back.
    may_hold: bool,
    /// How often a wait may poll without leaving the lock, and whether it offers its core to others between polls.
    spins: u32,
    yields: bool,
    /// A message of this size may need this rank after its send or receive has started.
    long_from: usize,
    sleep: sleep::Arming,
    tasks: tasks::Tasks,
    plans: Slab<persistent::Entry>,
    spare_bytes: Vec<u8>,
}

/// A locked VCI.
pub struct Locked<'a> {
    state: Guard<'a, State>,
    vci: &'a Vci,
}

/// A locked VCI that has no sleeper to wake when it is unlocked.
pub struct Entered<'a>(ManuallyDrop<Locked<'a>>);

impl<'a> Deref for Entered<'a> {
    type Target = Locked<'a>;

    #[inline(always)]
    fn deref(&self) -> &Locked<'a> {
        &self.0
    }
}

impl DerefMut for Entered<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl Drop for Entered<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the guard is dropped only here.
        drop(unsafe { std::ptr::read(&self.0.state) });
    }
}

impl Vci {
    /// It reaches only its own rank until it is given backends.
    pub fn new(job: &Arc<Job>, number: usize) -> Self {
        let protocols = Protocols {
            net: Net::new(job, number),
            pt2pt: Pt2pt::new(job),
            rma: Rma::default(),
            survival: Survival::default(),
        };
        let (transport, long_from) = (Transport::new(job, number), usize::MAX);
        let (polls, unseen_polls, spins, sleep, tasks, plans, spare_bytes) = Default::default();
        let state = State {
            protocols,
            transport,
            polls,
            unseen_polls,
            due: due::Due::default(),
            may_hold: false,
            spins,
            yields: false,
            long_from,
            sleep,
            tasks,
            plans,
            spare_bytes,
        };
        Self {
            state: Lock::new(state),
            number,
            usage: Padded::default(),
            watched: false.into(),
            communicators: 0.into(),
        }
    }

    #[inline(always)]
    pub fn number(&self) -> usize {
        self.number
    }

    #[inline(always)]
    pub fn lock(&self) -> Locked<'_> {
        Locked { state: self.state.lock(), vci: self }
    }

    /// Begins a call of the program's, if the thread has the bias, no progress is due, no thread sleeps here, and
    /// nothing is recorded.
    #[inline(always)]
    pub fn try_enter(&self, slack: Slack) -> Option<Entered<'_>> {
        let mut entered = Entered(ManuallyDrop::new(Locked { state: self.state.lock_if_biased()?, vci: self }));
        let is_observed = entered.state.sleep.has_sleepers() | entered.net().recorder.is_some();
        if is_observed || entered.is_due(slack) { None } else { Some(entered) }
    }

    /// `None` if another thread is inside.
    pub fn try_lock(&self) -> Option<Locked<'_>> {
        Some(Locked { state: self.state.try_lock()?, vci: self })
    }

    /// Whether the calling thread was the last to use it.
    #[inline]
    pub fn is_mine(&self) -> bool {
        self.state.is_mine()
    }

    /// A count that stands still while no thread that is awake polls this VCI.
    pub fn polls(&self) -> u32 {
        self.usage.0.polls.load(Relaxed)
    }

    /// How many active messages it has handled.
    pub fn served(&self) -> u32 {
        self.usage.0.served.load(Relaxed)
    }

    pub fn communicators(&self) -> u32 {
        self.communicators.load(Relaxed)
    }

    pub fn is_watched(&self) -> bool {
        self.watched.load(Relaxed)
    }
}

impl Locked<'_> {
    /// Gives the VCI its backends.
    pub fn install(&mut self, opened: Opened) {
        let State { protocols: Protocols { net, survival, .. }, transport, long_from, may_hold, .. } = &mut *self.state;
        transport.install(opened);
        *may_hold = net.job().settings().text(&settings::PROGRESS) != Some("caller")
            && transport.links().into_iter().flatten().any(|it| transport.backend(it).capabilities().pack_limit > 0);
        *long_from =
            transport.links().into_iter().flatten().map(|it| transport.eager_limit(it)).min().unwrap_or(usize::MAX);
        net.recorder = net.job().membership().and_then(|membership| membership.recorder.clone());
        net.traffic.events += 1;
        survival.join_job(net);
    }

    /// Makes a communicator visible, with the messages that came for it early.
    pub fn open_communicator(&mut self, context: Context, members: Members, health: HealthPointer) {
        self.vci.communicators.store(self.vci.communicators() + 1, Relaxed);
        let Protocols { net, pt2pt, survival, .. } = &mut self.state.protocols;
        pt2pt.open(net, context, members.targets().clone());
        survival.open(net, context, members, health);
        if net.has_faults_due() {
            self.flush();
        }
    }

    pub fn close_communicator(&mut self, context: Context) {
        self.vci.communicators.store(self.vci.communicators() - 1, Relaxed);
        let Protocols { net, pt2pt, survival, .. } = &mut self.state.protocols;
        let has_receives = pt2pt.close(net, context);
        survival.close(pt2pt, context, has_receives);
    }

    /// Memory for a call to use under the lock, or to take away.
    #[inline(always)]
    pub fn spare_bytes(&mut self) -> &mut Vec<u8> {
        &mut self.state.spare_bytes
    }

    pub fn set_spins(&mut self, spins: u32, yields: bool) {
        (self.state.spins, self.state.yields) = (spins, yields);
    }

    #[inline(always)]
    pub fn net(&mut self) -> &mut Net {
        &mut self.state.protocols.net
    }

    /// For calls of backends. One that may end another thread's wait must be followed by [`Locked::notify`].
    #[inline(always)]
    pub fn network(&mut self) -> (&mut Net, &mut Transport) {
        let State { protocols, transport, .. } = &mut *self.state;
        (&mut protocols.net, transport)
    }

    #[inline(always)]
    pub fn messages(&mut self) -> (&mut Pt2pt, &mut Net) {
        let Protocols { net, pt2pt, .. } = &mut self.state.protocols;
        (pt2pt, net)
    }

    pub fn windows(&mut self) -> (&mut Rma, &mut Net) {
        let Protocols { net, rma, .. } = &mut self.state.protocols;
        (rma, net)
    }

    #[inline(always)]
    pub fn window(&mut self, id: WindowId) -> Origin<'_> {
        let State { protocols: Protocols { net, rma, .. }, transport, .. } = &mut *self.state;
        Origin::new(rma, net, transport, id)
    }

    /// For reports.
    #[inline(always)]
    pub fn view(&self) -> (&Pt2pt, &Net, &Transport) {
        let State { protocols, transport, .. } = &*self.state;
        (&protocols.pt2pt, &protocols.net, transport)
    }

    /// Wakes waiters in other threads, after a change that the VCI cannot see.
    #[inline]
    pub fn notify(&mut self) {
        self.net().traffic.events += 1;
    }

    /// For the progress thread: whether a peer may still need this rank. If none does, the VCI is watched no longer.
    pub fn still_needs_watching(&mut self) -> bool {
        let State { protocols: Protocols { net, rma, .. }, long_from, tasks, .. } = &*self.state;
        let needed = !net.is_drained()
            || net.job().survives()
            || rma.may_be_needed()
            || tasks.any_in_background()
            || net.ops.pending().any(|op| op.buffer.len() > *long_from || op.lacks_credit());
        self.vci.watched.store(needed && !net.has_failed(), Relaxed);
        self.vci.is_watched()
    }

    /// Ends the VCI. Returns what holds communicators, which must be dropped outside the lock.
    pub fn close(&mut self) -> impl Sized + use<> {
        let State { protocols: Protocols { net, pt2pt, rma, survival }, transport, tasks, plans, .. } =
            &mut *self.state;
        net.close(transport);
        net.halt(crate::error!(Other, "MPI has been finalized"));
        // The C API keeps the rank to the end, and valgrind takes a hash table that is kept for a leak.
        if net.ops.pending().next().is_none() {
            pt2pt.release_tables();
            rma.release_tables();
            survival.release_tables();
        }
        (tasks.take_all(), plans.iter_mut().map(|(_, entry)| entry.take()).collect::<Vec<_>>())
    }
}

impl Drop for Locked<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.state.sleep.has_sleepers() {
            self.state.wake_sleepers();
        }
    }
}
