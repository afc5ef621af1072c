//! What the running rank can do besides MPI.

use weft_core::launch::Scheduler;

use crate::launcher::Member;
use crate::schedule::give_way;
use crate::world::{self, FAR, NEAR, Place};

/// The job's clock, in steps.
pub fn now() -> u64 {
    world::with(|world| world.now)
}

/// Lets other ranks run for a step, as a rank does that computes. Panics if the job has failed.
pub fn pause() {
    give_way(false);
    if world::with(|world| world.failure.is_some()) {
        std::panic::resume_unwind(Box::new("the job has failed"));
    }
}

/// Whether the descriptor of one of its backends is readable.
pub fn is_woken() -> bool {
    world::with(|world| [NEAR, FAR].into_iter().any(|side| world.port(Place { rank: world.running, side }).rung))
}

/// Dies here. It runs on to its end, but all its calls fail.
pub fn die() {
    world::with(|world| world.execute(world.running));
}

/// Its side of the launcher.
pub fn scheduler() -> impl Scheduler {
    Member(world::with(|world| world.running))
}
