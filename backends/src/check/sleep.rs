//! Turns a lost wake-up from a hang into a report.
//!
//! The core is told that the backend has no descriptor, so it polls between naps. Those polls reach the backend only
//! when its descriptor is readable, as if the core were asleep on it, or when it has been silent for long. If such an
//! overdue poll has work, the descriptor should have said so.

use std::os::fd::RawFd;
use std::time::{Duration, Instant};

use super::Broken;
use crate::instance::Backstage;
use crate::table::{DONE, Level, REFUSED, Status};

/// No round number, so that it does not keep step with a program that sends once a second.
const SILENCE: Duration = Duration::from_millis(1370);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Poll {
    Due,
    Needless,
    Overdue,
}

#[derive(Default)]
pub(super) struct SleepCheck {
    armed: Option<(RawFd, Instant)>,
    /// The last overdue poll had work. Once may be chance: it can come between the look at the descriptor and the poll.
    suspected: bool,
}

/// What `poll(2)` says of the descriptor now.
fn state_of(descriptor: RawFd) -> i16 {
    let mut watched = libc::pollfd { fd: descriptor, events: libc::POLLIN, revents: 0 };
    // SAFETY: the list has one entry.
    unsafe { libc::poll(&mut watched, 1, 0) };
    watched.revents
}

impl SleepCheck {
    pub fn is_armed(&self) -> bool {
        self.armed.is_some()
    }

    pub fn disarm(&mut self) {
        self.armed = None;
    }

    /// Takes the backend's descriptor, and returns the answer for the core.
    pub fn arm(&mut self, descriptor: RawFd) -> Result<Status, Broken> {
        if descriptor < 0 {
            // A backend that only its own rank can give work has nothing to wait for.
            return Ok(DONE);
        } else if state_of(descriptor) & libc::POLLNVAL != 0 {
            return Err(("quiet", format!("gave the descriptor {descriptor}, which is not open")));
        }
        self.armed = Some((descriptor, Instant::now()));
        Ok(REFUSED)
    }

    pub fn before_poll(&mut self) -> Poll {
        let Some((descriptor, since)) = self.armed else { return Poll::Due };
        let need = match (state_of(descriptor) != 0, since.elapsed() >= SILENCE) {
            (true, _) => Poll::Due,
            (false, true) => Poll::Overdue,
            (false, false) => return Poll::Needless,
        };
        self.disarm();
        need
    }

    /// `wakes_by` is the rule that promised a wake-up for what the poll reported, if it reported anything.
    pub fn after_overdue_poll(&mut self, wakes_by: Option<&'static str>, backstage: &Backstage) -> Option<Broken> {
        let again = std::mem::replace(&mut self.suspected, wakes_by.is_some());
        let (rule, seen) = (wakes_by?, format!("had work, and the descriptor had been unreadable for {SILENCE:?}"));
        if !again {
            backstage.log(Level::Warn, &format!("it has probably broken the rule `{rule}`: `poll()` {seen}"));
        }
        again.then_some((rule, seen))
    }
}
