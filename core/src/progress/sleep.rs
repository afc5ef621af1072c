//! How a thread sleeps on several VCIs at once.
//!
//! It arms them, checks once more what it waits for, and then sleeps in `poll(2)` on their descriptors and its own
//! alarm, without any lock. It leaves alone a VCI that another thread is serving, and naps until that is over.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use smallvec::SmallVec;

use super::{Progress, run_tasks};
use crate::deadlock::Purpose;
use crate::job::Job;
use crate::op::MAX_VCIS;
use crate::sync::{Alarm, lock};
use crate::vci::{Runner, Sleeper, Vci};
use crate::{Result, error};

/// The first and the longest sleep where something cannot wake the thread.
pub const NAPS: (Duration, Duration) = (Duration::from_micros(50), Duration::from_millis(5));
/// The longest sleep on a network library's descriptor. Some providers give one that nothing ever signals.
const NETMOD_LIMIT: Duration = Duration::from_millis(50);

pub fn new_sleeper(job: &Job) -> Result<Arc<Sleeper>> {
    let doorbell = job.system().doorbell();
    let doorbell = doorbell.map_err(|cause| error!(Other, "cannot make a descriptor to sleep on: {cause}"))?;
    Ok(Arc::new(Sleeper { alarm: Alarm::new(doorbell), asleep: Mutex::default() }))
}

pub fn readable(fd: i32) -> libc::pollfd {
    libc::pollfd { fd, events: libc::POLLIN, revents: 0 }
}

/// What one thread sleeps on.
pub struct Bed<'a> {
    progress: &'a Progress,
    sleeper: Arc<Sleeper>,
    runner: Runner,
    /// The backends' descriptors, each with its VCI.
    descriptors: SmallVec<[(i32, &'a Vci); 4]>,
    armed: SmallVec<[&'a Vci; 2]>,
    /// The VCIs that must be polled after a sleep that nothing ended, and after how long at the latest.
    unreliable: SmallVec<[&'a Vci; 2]>,
    limit: Option<Duration>,
    /// Some backend cannot wake the thread, or some VCI is left to another.
    naps: bool,
    /// Every VCI is armed; or, if not, at least those that nobody else serves.
    is_whole: bool,
    is_made: bool,
    /// Each VCI's count of polls at the last look.
    seen: [Option<u32>; MAX_VCIS],
    /// Whether the last sleep found the alarm's descriptor readable.
    alarm_readable: bool,
    has_slept: bool,
}

impl<'a> Bed<'a> {
    pub fn new(progress: &'a Progress, runner: Runner) -> Result<Self> {
        let spare = lock(&progress.spare_sleepers).pop();
        Ok(Self {
            progress,
            sleeper: spare.map_or_else(|| new_sleeper(&progress.job), Ok)?,
            runner,
            descriptors: SmallVec::new(),
            armed: SmallVec::new(),
            unreliable: SmallVec::new(),
            limit: None,
            naps: false,
            is_whole: false,
            is_made: false,
            seen: [None; MAX_VCIS],
            alarm_readable: false,
            has_slept: false,
        })
    }

    pub fn sleeper(&self) -> &Arc<Sleeper> {
        &self.sleeper
    }

    pub fn is_made(&self) -> bool {
        self.is_made
    }

    /// Forgets what has rung the alarm so far.
    pub fn reset(&mut self) {
        self.sleeper.alarm.reset(std::mem::take(&mut self.alarm_readable));
    }

    /// Arms `home`, and those of the `chosen` VCIs that no other thread serves. The progress thread has no home, and
    /// chooses only such. True if anything happened instead.
    pub fn make(&mut self, home: Option<&Vci>, chosen: impl Fn(&Vci) -> bool) -> Result<bool> {
        self.reset();
        if home.is_some() && !std::mem::replace(&mut self.has_slept, true) {
            self.progress.probe.stirrings.fetch_add(1, Relaxed);
        }
        (self.descriptors, self.unreliable, self.limit) = Default::default();
        (self.naps, self.is_whole, self.is_made) = (false, true, true);
        let mut happened = false;
        for vci in self.progress.vcis().filter(|vci| chosen(vci)) {
            let is_unused = self.seen[vci.number()].replace(vci.polls()) == Some(vci.polls());
            let locked = match home {
                Some(home) if home.number() == vci.number() => Some(vci.lock()),
                Some(_) if !is_unused && !vci.is_mine() => None,
                _ => vci.try_lock(),
            };
            let Some(mut locked) = locked else {
                (self.naps, self.is_whole) = (true, false);
                continue;
            };
            let before = locked.net().activity();
            locked.show_tasks_early_messages();
            match locked.arm(&self.sleeper)? {
                // The progress thread need not wake for a VCI on which a thread of the program's sleeps.
                Some(_) if home.is_none() && locked.sleepers().len() > 1 => {}
                Some(watch) => {
                    if !self.armed.iter().any(|other| other.number() == vci.number()) {
                        self.armed.push(vci);
                    }
                    self.descriptors.extend(watch.descriptors.iter().map(|descriptor| (*descriptor, vci)));
                    self.unreliable.extend((watch.needs_polling || watch.has_netmod).then_some(vci));
                    self.limit = self.limit.or(watch.has_netmod.then_some(NETMOD_LIMIT));
                    self.naps |= watch.needs_polling;
                }
                None => self.is_made = false,
            }
            happened |= locked.net().activity() != before;
            run_tasks(vci, locked, self.runner);
        }
        Ok(happened)
    }

    /// Sleeps on the alarm alone. False if the time has passed without a ring.
    pub fn rest(&mut self, limit: Option<Duration>) -> bool {
        let mut alarm = [readable(self.sleeper.alarm.descriptor())];
        if !self.sleeper.alarm.has_rung() {
            self.progress.job.system().poll(&mut alarm, limit);
        }
        self.alarm_readable |= alarm[0].revents != 0;
        self.sleeper.alarm.has_rung()
    }

    /// Has the next sleep last no longer than a nap.
    pub fn only_nap(&mut self) {
        self.naps = true;
    }

    /// Sleeps, unless the alarm has rung since the bed was made. True if a backend ended the sleep, or had anything.
    /// A thread with a `purpose` is the program's.
    pub fn sleep(&mut self, purpose: Option<&Purpose>, nap: Duration) -> Result<bool> {
        let Self { progress, ref sleeper, .. } = *self;
        let (system, launcher) = (progress.job.system(), progress.job.launcher());
        // What lies outside the job has no descriptor here.
        let limit = if self.naps || matches!(purpose, Some(Purpose::Outside(_))) { Some(nap) } else { self.limit };
        let purpose = purpose.filter(|_| self.is_whole);
        let mut all: SmallVec<[libc::pollfd; 8]> = SmallVec::new();
        all.push(libc::pollfd { events: libc::POLLRDHUP, ..readable(launcher.lifeline().unwrap_or(-1)) });
        all.push(readable(sleeper.alarm.descriptor()));
        all.push(readable(purpose.and_then(|_| progress.questions()).unwrap_or(-1)));
        all.extend(self.descriptors.iter().map(|(descriptor, _)| readable(*descriptor)));

        *lock(&sleeper.asleep) = purpose.map(|purpose| (system.thread(), *purpose));
        let began = system.now();
        while !sleeper.alarm.has_rung() {
            all.iter_mut().for_each(|descriptor| descriptor.revents = 0);
            system.poll(&mut all, limit);
            let has = |place: usize| all[place].revents != 0;
            if has(0) || has(1) || (3..all.len()).any(has) {
                break;
            }
            // Sleep on after a question or a signal: awake, the rank could take steps in shared memory that its next
            // answer would not show.
            if (has(2) && !progress.testify()) || limit.is_some() {
                break;
            }
        }
        *lock(&sleeper.asleep) = None;
        purpose.inspect(|_| progress.probe.note_sleep(system.now() - began));
        self.alarm_readable = all[1].revents != 0;
        if all[0].revents != 0 {
            return Err(error!(ProcAborted, "the launcher is gone"));
        }

        let fired = self.descriptors.iter().zip(&all[3..]).filter(|(_, descriptor)| descriptor.revents != 0);
        let mut due: SmallVec<[&Vci; 4]> = fired.map(|((_, vci), _)| *vci).collect();
        let mut happened = !due.is_empty();
        progress.probe.stirrings.fetch_add(happened.into(), Relaxed);
        due.extend(self.unreliable.iter().copied().filter(|_| !sleeper.alarm.has_rung()));
        // A poll ends the arming. A thread that is inside may do no more than look, so this waits for it.
        for vci in due {
            let mut locked = vci.lock();
            locked.forget(sleeper);
            happened |= locked.progress_unseen()?;
            run_tasks(vci, locked, self.runner);
        }
        Ok(happened)
    }
}

impl Drop for Bed<'_> {
    fn drop(&mut self) {
        // The progress thread leaves a VCI to a thread that has armed it, and must learn that this one is gone.
        for vci in self.armed.iter().filter(|vci| vci.is_watched()) {
            let mut locked = vci.lock();
            if locked.forget(&self.sleeper) {
                locked.notify();
            }
        }
        self.reset();
        lock(&self.progress.spare_sleepers).push(self.sleeper.clone());
    }
}
