//! Arming a VCI's backends, and waking the threads that sleep on them.
//!
//! An arming holds until the VCI polls, or anything at all happens in it. Whoever ends it rings every sleeper's alarm
//! as it leaves the lock. A sleeper that finds an arming in force joins it, so sleepers do not keep waking each other.

use std::sync::{Arc, Mutex};

use super::{Locked, State};
use crate::Result;
use crate::deadlock::Purpose;
use crate::net::Watch;
use crate::sync::Alarm;

/// A thread that sleeps, or is about to.
pub struct Sleeper {
    pub alarm: Alarm,
    /// Its thread's id and what it waits for, while it sleeps on every VCI.
    pub asleep: Mutex<Option<(u32, Purpose)>>,
}

#[derive(Default)]
pub struct Arming {
    sleepers: Vec<Arc<Sleeper>>,
    /// The VCI's activity and polls when its backends were armed, and what they gave.
    armed: Option<((u64, u64), Watch)>,
}

impl Arming {
    #[inline(always)]
    pub fn has_sleepers(&self) -> bool {
        !self.sleepers.is_empty()
    }
}

impl State {
    pub(super) fn moment(&self) -> (u64, u64) {
        (self.protocols.net.activity(), self.polls)
    }

    fn arming(&self) -> Option<&Watch> {
        self.sleep.armed.as_ref().filter(|(moment, _)| *moment == self.moment()).map(|(_, watch)| watch)
    }

    #[cold]
    #[inline(never)]
    pub(super) fn wake_sleepers(&mut self) {
        if self.arming().is_none() {
            self.sleep.sleepers.drain(..).for_each(|sleeper| sleeper.alarm.ring());
        }
    }
}

impl Locked<'_> {
    /// Has a sleeper woken when anything happens here. `None` if something has, or a backend has work.
    pub fn arm(&mut self, sleeper: &Arc<Sleeper>) -> Result<Option<Watch>> {
        if self.state.arming().is_none() {
            self.forget(sleeper);
            self.state.wake_sleepers();
            if self.progress_unseen()? {
                return Ok(None);
            }
            let (moment, (net, transport)) = (self.state.moment(), self.network());
            let watch = transport.arm().inspect_err(|error| net.halt(error.clone()))?;
            self.state.sleep.armed = watch.map(|watch| (moment, watch));
        }
        // A team's members wake this rank only for what they publish from now on.
        self.state.test_teams()?;
        let Some(watch) = self.state.arming().cloned() else { return Ok(None) };
        self.forget(sleeper);
        self.state.sleep.sleepers.push(sleeper.clone());
        Ok(Some(watch))
    }

    /// True if it was to be woken.
    pub fn forget(&mut self, sleeper: &Arc<Sleeper>) -> bool {
        self.state.sleep.sleepers.extract_if(.., |other| Arc::ptr_eq(other, sleeper)).count() > 0
    }

    /// Whether nothing has happened since the backends were armed. One that wakes nobody shows the end of a team's
    /// collective only when it is asked.
    pub fn is_still_idle(&mut self) -> bool {
        let must_ask = self.state.arming().is_some_and(|watch| watch.needs_polling);
        (!must_ask || self.state.test_teams().is_ok()) && self.state.arming().is_some()
    }

    pub fn sleepers(&self) -> &[Arc<Sleeper>] {
        &self.state.sleep.sleepers
    }
}
