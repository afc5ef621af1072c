//! What a launcher that simulates its job decides in place of the machine, so that a seed alone determines a run.

use crate::Result;

/// Why a sleep has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waking {
    /// A backend's descriptor is readable.
    Backend,
    /// The deadlock detector wants a snapshot, and no descriptor is readable.
    Question,
    LauncherGone,
    Otherwise,
}

/// With one of these, a rank starts no thread, and what it does depends on no clock, address or random number.
pub trait Scheduler {
    /// Stands in for the job's random number.
    fn job_number(&self) -> u64;

    /// Whether the ranks on this machine outnumber its cores.
    fn is_crowded(&self) -> bool;

    /// Stands in for `poll(2)` on the armed backends. If `timed`, one of them cannot wake a sleeper.
    fn sleep(&self, timed: bool) -> Waking;

    /// Takes the answer to a [`Waking::Question`].
    fn answer(&self, snapshot: &str);

    /// Begins a fence, whose end ends a sleep.
    fn enter_fence(&self);

    /// Whether all ranks have entered that fence.
    fn has_passed_fence(&self) -> Result<bool>;
}
