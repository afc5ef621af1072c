//! Progress and waiting: a wait spins briefly, then yields, then sleeps.

mod lock;
mod sleep;
mod tasks;
mod thread;
mod threads;

use std::time::{Duration, Instant};

pub use lock::{Biased, Guard, Lock};
use sleep::Arming;
pub use sleep::Sleepers;
pub use tasks::Tasks;
pub use thread::ProgressThread;
pub use threads::this_thread;

use crate::deadlock::Purpose;
use crate::protocol::Engine;
use crate::{Process, Result};

/// Turns between looks at the clock, and before the first.
const SPINS: u32 = 128;
/// How long a wait spins without offering its core to others.
const SELFISH: Duration = Duration::from_micros(100);
/// The first and the longest sleep where a backend cannot wake the rank.
const NAPS: (Duration, Duration) = (Duration::from_micros(50), Duration::from_millis(5));

/// How long one waiter has seen nothing happen.
struct Idle {
    stage: Stage,
    /// The stage to go back to when something happens.
    fresh: Stage,
    has_slept: bool,
}

#[derive(Clone, Copy)]
enum Stage {
    Spinning {
        turns: u32,
        since: Option<Instant>,
    },
    Yielding {
        since: Option<Instant>,
    },
    Drowsy {
        nap: Duration,
    },
    /// The waiter has checked its condition since it saw this arming.
    Armed {
        nap: Duration,
        arming: Arming,
    },
}

impl Idle {
    #[inline]
    fn new(crowded: bool) -> Self {
        let fresh = if crowded { Stage::Yielding { since: None } } else { Stage::Spinning { turns: 0, since: None } };
        Self { stage: fresh, fresh, has_slept: false }
    }

    fn in_background() -> Self {
        let fresh = Stage::Drowsy { nap: NAPS.0 };
        Self { stage: fresh, fresh, has_slept: true }
    }
}

impl Process {
    /// Makes progress once, without waiting. True if anything happened.
    #[inline]
    pub fn progress(&self) -> Result<bool> {
        let happened = {
            let mut engine = self.engine();
            let before = engine.activity();
            engine.progress()?;
            engine.activity() != before
        };
        self.run_tasks();
        Ok(happened)
    }

    /// The engine, if a wait may spin in it: no other thread and no task needs a turn.
    #[inline(always)]
    pub(crate) fn idle_engine(&self) -> Option<Biased<'_, Engine>> {
        if self.tasks().any() { None } else { self.own_engine() }
    }

    /// The start of a wait that others may interrupt with work. `None` once nothing has happened for a while, or
    /// anything waits in a queue of matching.
    #[inline(always)]
    pub(crate) fn spin_while_busy<T>(
        &self,
        mut ready: impl FnMut(&mut Engine) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        while let Some(mut engine) = self.idle_engine() {
            let before = engine.activity();
            let found = engine.spin_for(&mut ready)?;
            if found.is_some() || engine.activity() == before || !engine.mail.matching.is_empty() {
                return Ok(found);
            }
        }
        Ok(None)
    }

    /// Wakes waiters in other threads, after a change that the engine cannot see.
    pub fn notify(&self) {
        self.engine().mail.events += 1;
    }

    /// Asks `ready`, and once more after progress if need be. A crowded rank that finds nothing gives up its core.
    #[inline]
    pub fn test_for<T>(&self, mut ready: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
        if let Some(found) = ready()? {
            return Ok(Some(found));
        }
        let happened = self.progress()?;
        let found = ready()?;
        if found.is_none() && !happened && self.is_crowded() {
            std::thread::yield_now();
        }
        Ok(found)
    }

    /// Makes progress until `ready` has an answer. It runs outside the lock. What it looks at must change only through
    /// the engine, with [`Process::notify`], or with a backend's `wake`.
    #[inline]
    pub fn wait_for<T>(&self, ready: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        self.wait_in(&Purpose::Requests, ready)
    }

    /// Like [`Process::wait_for`], with the words for a report of deadlock.
    #[inline]
    pub fn wait_in<T>(&self, purpose: &Purpose, mut ready: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        let mut idle = Idle::new(self.is_crowded());
        loop {
            if let Some(found) = ready()? {
                return Ok(found);
            }
            self.turn(&mut idle, purpose)?;
        }
    }

    /// One turn of a wait. The waiter checks its condition between turns.
    #[inline(never)]
    fn turn(&self, idle: &mut Idle, purpose: &Purpose) -> Result<()> {
        match &mut idle.stage {
            Stage::Spinning { turns, since } => {
                *turns += 1;
                if self.progress()? {
                    idle.stage = idle.fresh;
                } else if *turns % SPINS == 0
                    && since.get_or_insert_with(Instant::now).elapsed() >= SELFISH.min(self.patience())
                {
                    idle.stage = Stage::Yielding { since: *since };
                }
                Ok(())
            }
            _ => self.slow_turn(idle, purpose),
        }
    }

    #[inline(never)]
    fn slow_turn(&self, idle: &mut Idle, purpose: &Purpose) -> Result<()> {
        idle.stage = match idle.stage {
            Stage::Spinning { .. } => idle.stage,
            // The first turn does not yield: what the waiter wants may have arrived already.
            Stage::Yielding { since } => {
                if since.is_some() {
                    std::thread::yield_now();
                }
                match since {
                    _ if self.progress()? => idle.fresh,
                    Some(since) if since.elapsed() >= self.patience() => Stage::Drowsy { nap: NAPS.0 },
                    _ => Stage::Yielding { since: since.or_else(|| Some(Instant::now())) },
                }
            }
            Stage::Drowsy { nap } => {
                let mut engine = self.engine();
                engine.witness.stirrings += u64::from(!std::mem::replace(&mut idle.has_slept, true));
                let (before, mut arming) = (engine.activity(), engine.arming());
                if arming.is_none() {
                    engine.progress()?;
                    if engine.activity() == before {
                        arming = engine.arm()?;
                    }
                }
                let happened = engine.activity() != before;
                drop(engine);
                self.run_tasks();
                arming.map_or(if happened { idle.fresh } else { idle.stage }, |arming| Stage::Armed { nap, arming })
            }
            Stage::Armed { nap, arming } if self.sleep(arming, nap, purpose) => idle.fresh,
            Stage::Armed { nap, .. } => Stage::Drowsy { nap: (nap * 2).min(NAPS.1) },
        };
        Ok(())
    }
}
