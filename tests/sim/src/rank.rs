//! What the running rank can do besides MPI.

use std::cell::Cell;

use crate::launcher::Member;
use crate::schedule;
use crate::world;

/// The job's clock, in steps.
pub fn now() -> u64 {
    world::with(|world| world.now)
}

/// Lets others run for a step, as a thread does that computes. Panics if the job has failed.
pub fn pause() {
    schedule::switch_threads(None);
    if world::with(|world| world.failure.is_some()) {
        std::panic::resume_unwind(Box::new("the job has failed"));
    }
}

/// Runs `body` on so many new threads of this rank, and returns their results. Panics if one of them does.
pub fn threads<T>(count: usize, body: impl Fn(usize) -> T) -> Vec<T> {
    let results: Vec<Cell<Option<T>>> = (0..count).map(|_| Cell::new(None)).collect();
    let start = |number: usize| {
        let (body, result) = (&body, &results[number]);
        let body: Box<dyn FnOnce() + '_> = Box::new(move || result.set(Some(body(number))));
        // SAFETY: the thread is joined below, before anything that it borrows is gone.
        schedule::spawn(unsafe { std::mem::transmute::<Box<dyn FnOnce() + '_>, Box<dyn FnOnce()>>(body) })
    };
    (0..count).map(start).collect::<Vec<_>>().into_iter().for_each(schedule::join);
    results.into_iter().map(|result| result.into_inner().expect("a thread has panicked")).collect()
}

/// Whether the descriptor of one of its backends is readable.
pub fn is_woken() -> bool {
    world::with(|world| world.places_of(world.running).any(|place| world.port(place).rung))
}

/// Dies here. It runs on to its end, but all its calls fail.
pub fn die() {
    world::with(|world| world.execute(world.running));
}

/// Its side of the launcher.
pub fn launcher() -> Member {
    Member(world::with(|world| world.running))
}
