//! How instances wait: by polling, or asleep on their descriptors. One thread may wait for many at once.
//!
//! No wait depends on how fast the machine is. One fails only when no rank of the case has made progress for long.

use std::fmt::Display;
use std::os::fd::RawFd;
use std::slice;
use std::time::Duration;

use weft_backend::Sleep;

use crate::case::{Verdict, ensure};
use crate::endpoint::Endpoint;
use crate::stage::Stage;

/// How long a rank watches for something that must not happen.
pub const A_WHILE: Duration = Duration::from_millis(50);
/// The shortest pause. On a busy machine a yield costs a whole time slice, and the shortest sleep far less.
pub const MOMENT: Duration = Duration::from_micros(5);
const NAP: Duration = Duration::from_micros(100);
/// Turns without an event, after which a rank pauses for a moment, and then for longer.
const EAGERNESS: [u32; 2] = [20, 100];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    Polling,
    /// Polls with hardly a pause, for work that shows no event until its end.
    Spinning,
    /// Polls only when the backend says so.
    Sleeping,
    /// Sleeps until it has what it waits for, and is then not called again.
    Leaving,
    /// Is not called at all.
    Away,
}

/// One instance's part in a wait.
#[derive(Default)]
pub struct Waiter {
    /// It is armed, and this has not become readable.
    descriptor: Option<RawFd>,
    is_served: bool,
}

/// The time for which no rank has made progress.
pub struct Patience<'a> {
    stage: &'a Stage<'a>,
    progress: u64,
    since: Duration,
    has_confided: bool,
}

impl<'a> Patience<'a> {
    pub fn new(stage: &'a Stage<'a>) -> Self {
        Self { stage, progress: stage.venue.progress(), since: stage.venue.now(), has_confided: false }
    }

    /// The share of the patience that has run out. A rank that has waited for long tells the runner for what.
    pub fn spent(&mut self, wait: impl Display) -> f64 {
        let venue = self.stage.venue;
        let (progress, now) = (venue.progress(), venue.now());
        if std::mem::replace(&mut self.progress, progress) != progress {
            self.since = now;
        }
        let spent = (now - self.since).div_duration_f64(venue.patience());
        if spent > 0.25 && !std::mem::replace(&mut self.has_confided, true) {
            venue.confide(Some(&wait.to_string()));
        }
        spent
    }

    fn end(self) {
        self.stage.venue.advance();
        if self.has_confided {
            self.stage.venue.confide(None);
        }
    }
}

/// Serves the instances until `ready`. A wait for a fence has no limit, and looks at the fence during its sleeps.
fn wait<'a>(
    stage: &Stage<'_>,
    ends: &mut [Endpoint<'a>],
    (what, is_fence): (&dyn Display, bool),
    mut ready: impl FnMut(&mut [Endpoint<'a>]) -> Verdict<bool>,
) -> Verdict {
    let venue = stage.venue;
    ends.iter_mut().for_each(|end| end.waiter = Waiter::default());
    if ready(ends)? {
        venue.advance();
        return Ok(());
    }
    let (mut patience, mut fruitless) = (Patience::new(stage), 0u32);
    'turns: loop {
        let is_called =
            |end: &Endpoint<'_>| end.wait != Wait::Away && !(end.wait == Wait::Leaving && end.waiter.is_served);
        let (mut descriptors, mut is_any_awake) = (Vec::new(), false);
        for end in ends.iter_mut().filter(|end| is_called(end)) {
            if matches!(end.wait, Wait::Sleeping | Wait::Leaving)
                && end.waiter.descriptor.is_none()
                && let Sleep::On(descriptor) = end.backend.arm()?
            {
                end.waiter.descriptor = Some(descriptor);
            }
            descriptors.extend(end.waiter.descriptor);
            is_any_awake |= end.waiter.descriptor.is_none();
        }
        if !descriptors.is_empty() && !is_any_awake && ready(ends)? {
            break;
        }
        let slice = match (is_any_awake, is_fence) {
            (true, _) => Duration::ZERO,
            (false, true) => 5 * NAP,
            (false, false) => A_WHILE,
        };
        let mut readable = Vec::new();
        while !descriptors.is_empty() {
            readable = venue.sleep_on(&descriptors, slice);
            if is_any_awake || readable.contains(&true) {
                break;
            } else if is_fence && ready(ends)? {
                break 'turns;
            }
            // A sleeper gives up before the ranks that poll for it, so that the failure names the cause.
            let spent = patience.spent(format_args!("sleeps until {what}"));
            let limit = venue.patience() * 3 / 4;
            ensure!(
                is_fence || spent < 0.75,
                "the descriptor stayed unreadable for {limit:?} while {what} was awaited"
            );
        }
        let (mut readable, mut has_news) = (readable.into_iter(), false);
        for end in ends.iter_mut().filter(|end| is_called(end)) {
            if end.waiter.descriptor.is_none() || readable.next() == Some(true) {
                end.waiter.descriptor = None;
                has_news |= end.poll()?;
            }
        }
        if ready(ends)? {
            break;
        }
        fruitless = if has_news { 0 } else { fruitless + 1 };
        let spent = patience.spent(format_args!("polls until {what}"));
        ensure!(is_fence || spent < 1.0, "{what} was awaited in vain for {:?}", venue.patience());
        let spins = ends.iter().any(|end| end.wait == Wait::Spinning);
        if spins && spent < 0.5 || !is_any_awake && !descriptors.is_empty() && spent < 0.1 {
            if fruitless % EAGERNESS[0] == EAGERNESS[0] - 1 {
                // A peer that is silent for this long has no core, and to wake so often would keep it from one.
                venue.pause((MOMENT * (1 + fruitless / EAGERNESS[1])).min(NAP));
            }
        } else if fruitless > EAGERNESS[0] || descriptors.is_empty() && !is_any_awake {
            venue.pause(if spent > 0.1 {
                10 * NAP
            } else if fruitless > EAGERNESS[1] {
                NAP
            } else {
                MOMENT
            });
        }
    }
    patience.end();
    Ok(())
}

/// Waits until `step` has answered true for each instance. It is called at first, and again after each `poll`.
pub fn until_each<'a>(
    ends: &mut [Endpoint<'a>],
    what: impl Display,
    mut step: impl FnMut(usize, &mut Endpoint<'a>) -> Verdict<bool>,
) -> Verdict {
    let Some(stage) = ends.first().map(|end| end.stage) else { return Ok(()) };
    wait(stage, ends, (&what, false), |ends| {
        for (index, end) in ends.iter_mut().enumerate() {
            if !end.waiter.is_served && end.waiter.descriptor.is_none() {
                end.waiter.is_served = step(index, end)?;
            }
        }
        Ok(ends.iter().all(|end| end.waiter.is_served))
    })
}

/// Waits for all ranks, and serves the instances meanwhile.
pub fn meet(stage: &Stage<'_>, ends: &mut [Endpoint<'_>]) -> Verdict {
    stage.venue.enter_fence();
    finish_meeting(stage, ends)
}

/// The rest of [`meet`], for a rank that has entered the fence.
pub fn finish_meeting(stage: &Stage<'_>, ends: &mut [Endpoint<'_>]) -> Verdict {
    wait(stage, ends, (&"the other ranks have done their part", true), |_| Ok(stage.venue.has_passed_fence()))
}

/// Serves the instances for this long.
pub fn serve_for(stage: &Stage<'_>, ends: &mut [Endpoint<'_>], time: Duration) -> Verdict {
    let end = stage.venue.now() + time;
    wait(stage, ends, (&"some time has passed", true), |_| Ok(stage.venue.now() >= end))
}

impl Endpoint<'_> {
    /// Waits until `ready`, which may call the backend, and so is not asked between `arm` and `poll`.
    pub fn until(&mut self, what: impl Display, mut ready: impl FnMut(&mut Self) -> Verdict<bool>) -> Verdict {
        let ready = |ends: &mut [Self]| Ok(ends[0].waiter.descriptor.is_none() && ready(&mut ends[0])?);
        wait(self.stage, slice::from_mut(self), (&what, false), ready)
    }

    /// Waits for a store or a team. As in the core, `ready` is asked once more after `arm`.
    pub fn watch(&mut self, what: impl Display, mut ready: impl FnMut(&mut Self) -> Verdict<bool>) -> Verdict {
        wait(self.stage, slice::from_mut(self), (&what, false), |ends| ready(&mut ends[0]))
    }

    pub fn meet(&mut self) -> Verdict {
        meet(self.stage, slice::from_mut(self))
    }

    pub fn serve_for(&mut self, time: Duration) -> Verdict {
        serve_for(self.stage, slice::from_mut(self), time)
    }

    /// Repeats `lap`, with the same result on all ranks: `least` times, and then up to `most` while `budget` lasts.
    /// Returns how many laps there were.
    pub fn laps(
        &mut self,
        (least, most): (usize, usize),
        budget: Duration,
        mut lap: impl FnMut(&mut Self) -> Verdict,
    ) -> Verdict<usize> {
        let (venue, deadline) = (self.stage.venue, self.stage.venue.now() + budget);
        for done in 0..most {
            if done >= least && self.exchange(&(venue.now() > deadline))?[0] {
                return Ok(done);
            }
            lap(self)?;
        }
        Ok(most)
    }
}
