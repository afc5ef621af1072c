//! Which of the program's calls must make progress before they return, and when they alert the progress thread.

use std::sync::atomic::Ordering::Relaxed;

use super::Locked;
use crate::Result;

/// One in this many calls makes progress even if it has its answer, so that a rank serves its peers whatever it calls.
pub const PROGRESS_EVERY: u8 = 16;
/// Where the program's waits poll anyway, only one in this many of those calls polls too. It would take in the messages
/// of the program's next step before their receives are posted; but a wait that ends at once may not reach every backend.
const POLL_AGAIN_EVERY: u8 = 8;

/// How many calls progress that is due may still be put off.
#[derive(Clone, Copy)]
pub enum Slack {
    None = 0,
    /// For calls that start a request. They come in bursts, and a poll in the middle of one would turn the messages
    /// whose receives are about to be posted into unexpected ones.
    Burst = 240,
}

/// How soon the progress thread is needed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// If the program stays away.
    Eventually,
    /// A short message has not left.
    Soon,
}

pub struct Due {
    /// Calls before the one that is due.
    countdown: i32,
    /// The polls that calls have made for being due, the VCI's count of all polls after the last such call, and how many
    /// of them have not polled since one did.
    polls: u64,
    polls_then: u64,
    skipped: u8,
    /// The calls that have collected requests.
    collections: u64,
    /// This call has held a send back.
    pub has_held: bool,
    /// The latest send has gone to its backend, and another is expected at once.
    pub expects_send: bool,
    /// For each [`Urgency`], whether this call has asked for the progress thread.
    wanted: [bool; 2],
}

impl Default for Due {
    fn default() -> Self {
        Self {
            countdown: i32::from(PROGRESS_EVERY) - 1,
            polls: 0,
            polls_then: 0,
            skipped: 0,
            collections: 0,
            has_held: false,
            expects_send: false,
            wanted: [false; 2],
        }
    }
}

impl Locked<'_> {
    /// Counts a call of the program's. True if it must make progress, or alert the progress thread, before it returns.
    #[inline(always)]
    pub fn is_due(&mut self, slack: Slack) -> bool {
        let due = &mut self.state.due;
        due.countdown = due.countdown.wrapping_sub(1);
        due.countdown < -(slack as i32)
    }

    /// Notes a wait that may end without a poll.
    #[inline(always)]
    pub fn note_wait(&mut self) {
        self.state.due.collections += 1;
    }

    /// A count that moves whenever the program waits or tests, and not while it only starts requests.
    #[inline]
    pub(super) fn waits(&self) -> u64 {
        self.state.polls - self.state.due.polls + self.state.due.collections
    }

    /// Notes that a peer may need this rank after the call has returned.
    #[inline]
    pub fn want_progress_thread(&mut self, urgency: Urgency) {
        if urgency == Urgency::Soon || !self.vci.is_watched() {
            let due = &mut self.state.due;
            (due.wanted[urgency as usize], due.countdown) = (true, -(Slack::Burst as i32));
        }
    }

    /// For a call that is due: makes progress, unless waits have done so or it has just held a send back, and starts the
    /// count again. `alert` is set if the progress thread is then wanted.
    pub fn catch_up(&mut self, alert: &mut Option<Urgency>) -> Result<bool> {
        let state = &mut *self.state;
        let (due, net, before) = (&mut state.due, &state.protocols.net, state.polls);
        let has_polled = before != due.polls_then && !net.has_work() && net.is_drained();
        due.skipped = if has_polled { (due.skipped + 1) % POLL_AGAIN_EVERY } else { 0 };
        let polls = !std::mem::take(&mut due.has_held) && due.skipped == 0;
        let happened = if polls { self.glance(Self::progress) } else { Ok(false) };
        let state = &mut *self.state;
        let due = &mut state.due;
        (due.countdown, due.polls, due.polls_then) =
            (i32::from(PROGRESS_EVERY) - 1, due.polls + state.polls - before, state.polls);
        // That poll has often shown a short message to have left.
        *alert = match std::mem::take(&mut due.wanted) {
            [_, true] if !state.protocols.net.is_drained() => Some(Urgency::Soon),
            [eventually, _] => eventually.then_some(Urgency::Eventually),
        };
        if alert.is_some() {
            self.vci.watched.store(true, Relaxed);
        }
        happened
    }
}
