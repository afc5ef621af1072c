//! Progress across a rank's VCIs: who serves which, how a thread waits, and what happens when the job fails.
//!
//! A thread serves the VCI of the call that it is in, the others that it used last, and any that nobody has served for
//! a while. It never waits for another thread's lock to do so.

mod deaths;
mod pending;
mod probe;
mod report;
mod settle;
mod sleep;
mod thread;
mod wait;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use weft_backend::settings;

pub use pending::Pending;

use crate::job::Job;
use crate::net::Opened;
use crate::op::MAX_VCIS;
use crate::sync::{Padded, lock};
use crate::vci::{Locked, Runner, Slack, Sleeper, Task, Vci};
use crate::{Context, Request, Result};

/// How often a wait polls before it leaves the lock: with one VCI, and when others need their turns.
const SPINS: (u32, u32) = (256, 48);
/// The same on an oversubscribed machine, with one VCI. The wait yields between these polls: after a context switch all code
/// is slow, so the least of it should run.
const YIELDS: u32 = 12;
/// A VCI that nobody has polled for this long is served by whoever notices.
const NEGLECT: Duration = Duration::from_millis(1);

pub struct Progress {
    first: Arc<Vci>,
    job: Arc<Job>,
    /// Whether any VCI is open but the first.
    several: AtomicBool,
    further: [OnceLock<Arc<Vci>>; MAX_VCIS - 1],
    /// Held while a VCI is opened.
    opening: Mutex<()>,
    /// What the users of each VCI last saw of the others.
    looks: [Padded<Look>; MAX_VCIS],
    /// How long a wait keeps its core.
    patience: Duration,
    spare_sleepers: Mutex<Vec<Arc<Sleeper>>>,
    thread: thread::ProgressThread,
    deaths: deaths::DeathThread,
    probe: probe::Probe,
    this: Weak<Self>,
}

struct Turn {
    happened: bool,
    /// A task may end with nothing else happening, and may run at every turn without ending.
    ran_tasks: bool,
}

#[derive(Default)]
struct Look {
    /// In nanoseconds.
    time: AtomicU64,
    polls: [AtomicU32; MAX_VCIS],
}

impl Progress {
    pub fn new(job: Arc<Job>) -> Result<Arc<Self>> {
        let patience = Duration::from_micros(job.settings().number(&settings::SPIN_MICROSECONDS).unwrap_or(0) as u64);
        // Made now, so that a rank that has run out of descriptors can still sleep.
        let spare_sleepers = Mutex::new(vec![sleep::new_sleeper(&job)?]);
        Ok(Arc::new_cyclic(|this| Self {
            first: Arc::new(Vci::new(&job, 0)),
            several: AtomicBool::new(false),
            further: Default::default(),
            opening: Mutex::default(),
            looks: Default::default(),
            patience,
            spare_sleepers,
            thread: thread::ProgressThread::new(job.settings()),
            deaths: deaths::DeathThread::default(),
            probe: probe::Probe::default(),
            this: this.clone(),
            job,
        }))
    }

    #[inline(always)]
    pub fn job(&self) -> &Job {
        &self.job
    }

    #[inline(always)]
    pub fn first(&self) -> &Arc<Vci> {
        &self.first
    }

    #[inline(always)]
    pub fn vci(&self, number: usize) -> Option<&Arc<Vci>> {
        if number == 0 { Some(&self.first) } else { self.further.get(number - 1)?.get() }
    }

    /// The VCI that has a request. The first will refuse one that names a VCI that is not open.
    #[inline(always)]
    pub fn vci_of(&self, request: Request) -> &Vci {
        self.vci(request.vci()).unwrap_or(&self.first)
    }

    /// The open VCIs, in order.
    pub fn vcis(&self) -> impl Iterator<Item = &Vci> {
        let further = if self.has_several() { &self.further[..] } else { &[] };
        std::iter::once(&*self.first).chain(further.iter().filter_map(|vci| vci.get().map(Arc::as_ref)))
    }

    #[inline]
    fn has_several(&self) -> bool {
        self.several.load(Acquire)
    }

    /// Gives the first VCI its backends, once the rank has met its job.
    pub fn install(&self, opened: Opened) {
        self.first.lock().install(opened);
        self.opened(&self.first);
    }

    /// A VCI, which is opened if need be.
    pub fn open(&self, number: usize) -> Result<&Arc<Vci>> {
        let _alone = lock(&self.opening);
        if let Some(vci) = self.vci(number) {
            return Ok(vci);
        }
        let (vci, mut first) = (Vci::new(&self.job, number), self.first.lock());
        let (net, transport) = first.network();
        let opened = net.check().and_then(|()| transport.open_again())?;
        drop(first);
        vci.lock().install(opened);
        let vci = self.further[number - 1].get_or_init(|| Arc::new(vci));
        self.several.store(true, Release);
        self.opened(vci);
        vci.lock().learn_of_deaths();
        Ok(vci)
    }

    fn opened(&self, new: &Vci) {
        let (spins, yields) = match (self.job.is_oversubscribed(), self.has_several()) {
            (false, several) => (if several { SPINS.1 } else { SPINS.0 }, false),
            (true, false) if self.job.system().preempts() && !self.patience.is_zero() => (YIELDS, true),
            (true, _) => (0, false),
        };
        for vci in self.vcis() {
            let mut locked = vci.lock();
            locked.set_spins(spins, yields);
            // Whoever sleeps must now watch the new one too.
            locked.notify();
        }
        self.watch_if_always(new);
    }

    /// Does one call of the program's under a VCI's lock, and then any progress that is due.
    #[inline(always)]
    pub fn call<T>(&self, vci: &Vci, body: impl FnOnce(&mut Locked<'_>) -> T) -> T {
        self.call_with(Slack::None, vci, body)
    }

    #[inline(always)]
    pub fn call_with<T>(&self, slack: Slack, vci: &Vci, body: impl FnOnce(&mut Locked<'_>) -> T) -> T {
        let mut locked = vci.lock();
        let result = body(&mut locked);
        let is_due = locked.is_due(slack);
        drop(locked);
        if is_due {
            self.keep_moving(vci);
        }
        result
    }

    #[cold]
    #[inline(never)]
    fn keep_moving(&self, vci: &Vci) {
        let mut alert = None;
        // A failure stays, and is reported by the next wait.
        drop(self.serve(vci, vci.lock(), |locked| locked.catch_up(&mut alert)));
        if let Some(urgency) = alert {
            self.alert(urgency);
        }
    }

    /// Makes progress once, without waiting. True if anything happened.
    pub fn progress(&self, home: &Vci) -> Result<bool> {
        self.take_turn(home).map(|turn| turn.happened)
    }

    #[inline(never)]
    fn take_turn(&self, home: &Vci) -> Result<Turn> {
        let mut ran_tasks = false;
        let poll =
            |locked: &mut Locked<'_>| locked.progress_inline().inspect(|_| ran_tasks = locked.has_tasks_to_run());
        let happened = self.serve(home, home.lock(), poll).map_err(|error| self.settle(error))?;
        Ok(Turn { happened, ran_tasks })
    }

    /// One turn of a thread that is awake: polls its own VCI, runs that one's tasks, and sees to the others.
    #[inline(always)]
    fn serve<'a>(
        &self,
        home: &Vci,
        mut locked: Locked<'a>,
        poll: impl FnOnce(&mut Locked<'a>) -> Result<bool>,
    ) -> Result<bool> {
        let happened = poll(&mut locked)?;
        locked.publish_usage();
        let looks_around = locked.has_tasks() || self.has_several();
        run_tasks(home, locked, Runner::Program);
        Ok(if looks_around { self.look_around(home)? | happened } else { happened })
    }

    #[inline(never)]
    fn look_around(&self, home: &Vci) -> Result<bool> {
        let (look, now) = (&self.looks[home.number()].0, self.job.system().now().as_nanos() as u64);
        let is_time = now.wrapping_sub(look.time.load(Relaxed)) >= NEGLECT.as_nanos() as u64;
        if is_time {
            look.time.store(now, Relaxed);
            home.lock().show_tasks_early_messages();
        }
        let mut happened = false;
        for vci in self.vcis().filter(|vci| vci.number() != home.number()) {
            let is_neglected = || look.polls[vci.number()].swap(vci.polls(), Relaxed) == vci.polls();
            if (vci.is_mine() || is_time && is_neglected())
                && let Some(mut locked) = vci.try_lock()
            {
                happened |= locked.progress()?;
                locked.publish_usage();
                run_tasks(vci, locked, Runner::Program);
            }
        }
        Ok(happened)
    }

    /// Starts a task on a VCI. See [`Vci::spawn`].
    pub fn spawn(&self, vci: &Vci, context: Context, task: Task, runner: Runner, overlaps: bool) -> Result<Request> {
        vci.spawn(context, task, runner, overlaps).inspect(|_| self.call(vci, |_| ()))
    }
}

/// Lets go of a VCI, and polls those of its tasks that are ready.
#[inline(always)]
fn run_tasks(vci: &Vci, locked: Locked<'_>, runner: Runner) {
    if locked.has_tasks_to_run() {
        vci.run_tasks(locked, runner);
    }
}
