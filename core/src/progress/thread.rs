//! The progress thread, which serves peers while the program computes.
//!
//! It starts when a call first returns with something that a peer may need this rank for. While the program keeps
//! polling, the thread only looks at a counter now and then, ever less often. Once the program stays away, the thread
//! sleeps on the backends in its place. When nothing is left that a peer could need, it sleeps until it is alerted.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use weft_backend::Level;
use weft_backend::settings::{PROGRESS, Settings};

use super::sleep::{Bed, NAPS};
use super::{Progress, run_tasks};
use crate::op::MAX_VCIS;
use crate::sync::lock;
use crate::system::Join;
use crate::vci::{Runner, Sleeper, Urgency, Vci};
use crate::{Result, error};

/// The least and the most time between two looks at a program that is polling.
const TICKS: (Duration, Duration) = (Duration::from_micros(250), Duration::from_millis(4));
/// The most while active messages are coming, or with `WEFT_PROGRESS=thread`.
const EAGER_TICK: Duration = Duration::from_micros(500);
/// Looks between two checks that a busy VCI still needs watching. A check takes the lock, and so its bias.
const TICKS_PER_CHECK: u32 = 16;
/// How long the thread keeps polling after it has served something, since more usually follows.
const LINGER: Duration = Duration::from_micros(50);
/// A program that polls less often than this keeps the origins of active messages waiting.
const SLOW_POLL: Duration = Duration::from_micros(10);
/// The program is back once it has polled this often.
const BACK: u32 = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Never,
    WhenNeeded,
    Always,
}

/// The states of `ProgressThread::pace`.
const RELAXED: u8 = 0;
const PROMPT: u8 = 1;
const URGED: u8 = 2;

pub struct ProgressThread {
    mode: Mode,
    /// Set at the first attempt to start it.
    join: OnceLock<Mutex<Option<Join>>>,
    sleeper: OnceLock<Arc<Sleeper>>,
    /// Its id, or 0.
    pub id: AtomicU32,
    /// Whether it looks at the least interval, and whether it has been asked to since its last look.
    pace: AtomicU8,
    stop: AtomicBool,
}

impl ProgressThread {
    pub fn new(settings: &Settings) -> Self {
        let mode = match settings.text(&PROGRESS) {
            Some("caller") => Mode::Never,
            Some("thread") => Mode::Always,
            _ => Mode::WhenNeeded,
        };
        let (join, sleeper, id, stop) = Default::default();
        Self { mode, join, sleeper, id, pace: AtomicU8::new(RELAXED), stop }
    }

    pub fn ring(&self) {
        self.sleeper.get().inspect(|sleeper| sleeper.alarm.ring());
    }

    pub fn is_running(&self) -> bool {
        self.join.get().is_some_and(|join| lock(join).is_some())
    }
}

impl Progress {
    pub(super) fn watch_if_always(&self, vci: &Vci) {
        if self.thread.mode == Mode::Always || self.job.survives() {
            self.call(vci, |locked| locked.want_progress_thread(Urgency::Eventually));
        }
    }

    /// Tells the thread that a VCI is watched, and starts it if this is the first time.
    pub(super) fn alert(&self, urgency: Urgency) {
        let thread = &self.thread;
        if thread.mode == Mode::Never || thread.stop.load(SeqCst) {
            return;
        }
        thread.join.get_or_init(|| {
            let progress = self.this.upgrade().expect("a rank that is called is alive");
            let started = self.job.system().spawn("weft-progress", Box::new(move || progress.serve_in_background()));
            let complain =
                |cause| self.job.log(Level::Warn, format_args!("no progress thread can be started: {cause}"));
            Mutex::new(started.map_err(complain).ok())
        });
        if urgency == Urgency::Eventually || thread.pace.swap(URGED, SeqCst) == RELAXED {
            // It may have taken its sleeper just now, and have missed what this thread did.
            std::sync::atomic::fence(SeqCst);
            thread.ring();
        }
    }

    pub fn stop_thread(&self) {
        self.stop_death_thread();
        self.thread.stop.store(true, SeqCst);
        self.thread.ring();
        let join = self.thread.join.get().and_then(|join| lock(join).take());
        join.into_iter().for_each(|join| join());
    }

    fn serve_in_background(&self) {
        self.thread.id.store(self.job.system().thread(), SeqCst);
        // The program's next call reports a broken job.
        match Bed::new(self, if self.thread.mode == Mode::Always { Runner::Program } else { Runner::Background }) {
            Ok(mut bed) => drop(self.look_after(&mut bed).map_err(|error| self.settle(error))),
            Err(error) => self.job.log(Level::Warn, format_args!("the progress thread ends: {error}")),
        }
    }

    fn look_after(&self, bed: &mut Bed<'_>) -> Result<()> {
        let thread = &self.thread;
        thread.sleeper.get_or_init(|| bed.sleeper().clone());
        std::sync::atomic::fence(SeqCst);
        let (longest, mut tick) = (if thread.mode == Mode::Always { EAGER_TICK } else { TICKS.1 }, TICKS.0);
        for look in 1u32.. {
            bed.reset();
            let is_idle = !self.vcis().any(Vci::is_watched);
            // Whoever urges the thread after this sees its pace, and rings unless that is prompt.
            let pace = if tick == TICKS.0 && !is_idle { PROMPT } else { RELAXED };
            if thread.pace.swap(pace, SeqCst) == URGED && pace == RELAXED {
                tick = TICKS.0;
                continue;
            } else if thread.stop.load(SeqCst) {
                break;
            }
            let mut before = [(0, 0); MAX_VCIS];
            self.vcis().for_each(|vci| before[vci.number()] = (vci.polls(), vci.served()));
            if bed.rest((!is_idle).then_some(tick)) {
                tick = if is_idle { TICKS.0 } else { tick };
                self.first.try_lock().map_or(Ok(()), |mut first| first.net().check())?;
                continue;
            }
            let (mut neglected, mut longest) = ([false; MAX_VCIS], longest);
            for vci in self.vcis().filter(|vci| vci.is_watched()) {
                let (polls, served) = before[vci.number()];
                let polls = vci.polls().wrapping_sub(polls);
                longest = if vci.served() == served { longest } else { EAGER_TICK };
                neglected[vci.number()] = polls == 0 || (vci.served() != served && SLOW_POLL * polls < tick);
                if neglected[vci.number()] || look.is_multiple_of(TICKS_PER_CHECK) {
                    neglected[vci.number()] &= self.needs_watching(vci);
                }
            }
            let was_useful = neglected.contains(&true) && self.stand_in(bed, &neglected)?;
            tick = if was_useful || thread.pace.load(SeqCst) == URGED { TICKS.0 } else { (2 * tick).min(longest) };
        }
        Ok(())
    }

    fn needs_watching(&self, vci: &Vci) -> bool {
        vci.try_lock().is_some_and(|mut locked| self.thread.mode == Mode::Always || locked.still_needs_watching())
    }

    /// Serves some VCIs until the program is back, or is needed no more. True if there was anything to do.
    fn stand_in(&self, bed: &mut Bed<'_>, chosen: &[bool; MAX_VCIS]) -> Result<bool> {
        let is_chosen = |vci: &Vci| chosen[vci.number()];
        let polls = || self.vcis().filter(|vci| is_chosen(vci)).fold(0u32, |sum, vci| sum.wrapping_add(vci.polls()));
        let (began, mut was_useful, mut nap) = (polls(), false, NAPS.0);
        let is_over = || self.thread.stop.load(SeqCst) || polls().wrapping_sub(began) >= BACK;
        let is_needed = || self.vcis().filter(|vci| is_chosen(vci)).any(|vci| self.needs_watching(vci));
        while !is_over() {
            let mut happened = bed.make(None, is_chosen)?;
            if !happened && bed.is_made() {
                if self.vcis().any(|vci| vci.is_watched() && !is_chosen(vci)) {
                    bed.only_nap();
                    nap = nap.max(TICKS.0);
                }
                // Making the bed has reset the alarm, and with it any ring that came meanwhile.
                happened = !is_over() && bed.sleep(None, nap)?;
                nap = (2 * nap).min(NAPS.1);
                // Each poll of the program's rings, and a few of those do not show that it is back.
                if !happened && (self.has_several() || bed.sleeper().alarm.has_rung() && !is_needed()) {
                    break;
                }
            }
            if happened {
                (was_useful, nap) = (true, NAPS.0);
                self.linger(is_chosen, is_over)?;
                if !is_needed() {
                    break;
                }
            }
        }
        Ok(was_useful)
    }

    fn linger(&self, is_chosen: impl Fn(&Vci) -> bool, is_over: impl Fn() -> bool) -> Result<()> {
        let system = self.job.system();
        let runner = if self.thread.mode == Mode::Always { Runner::Program } else { Runner::Background };
        let mut last = system.now();
        while !is_over() {
            let mut happened = false;
            for vci in self.vcis().filter(|vci| is_chosen(vci)) {
                let Some(mut locked) = vci.try_lock() else { return Ok(()) };
                happened |= locked.progress_unseen()?;
                run_tasks(vci, locked, runner);
            }
            if happened {
                last = system.now();
            } else if system.now() - last >= LINGER.min(self.patience) {
                break;
            } else if self.job.is_oversubscribed() {
                system.yield_now();
            }
        }
        Ok(())
    }

    /// Fails if a thread that the settings ask for is not running.
    pub fn check_thread(&self) -> Result<()> {
        match self.thread.mode == Mode::Always && !self.thread.is_running() {
            true => Err(error!(Other, "cannot start the thread of WEFT_PROGRESS=thread")),
            false => Ok(()),
        }
    }
}
