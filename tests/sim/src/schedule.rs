//! Whose turn it is. Each rank is a coroutine, which gives way only inside the backend or the launcher.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::NonNull;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, Yielder};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use weft_core::{Error, Result};

use crate::Job;
use crate::world::{self, FAR, NEAR, Place, WORLD, World};

const STACK_BYTES: usize = 2 << 20;
/// The most steps between a death and the launcher's ending of the job.
const GRACE: u64 = 2000;

/// How a rank ended.
#[derive(Debug)]
pub enum End<T> {
    Returned(T),
    Failed(Error),
    Panicked(String),
    /// As [`Job::deaths`] planned.
    Killed,
}

impl<T> End<T> {
    pub(crate) fn of(work: impl FnOnce() -> Result<T>) -> Self {
        let text = |panic: Box<dyn Any + Send>| {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            text.unwrap_or("no message").to_owned()
        };
        match catch_unwind(AssertUnwindSafe(work)) {
            Ok(result) => result.map_or_else(Self::Failed, Self::Returned),
            Err(panic) => Self::Panicked(text(panic)),
        }
    }

    /// Undoes [`End::of`].
    pub(crate) fn resume(self) -> Result<T> {
        match self {
            Self::Returned(result) => Ok(result),
            Self::Failed(error) => Err(error),
            Self::Panicked(text) => resume_unwind(Box::new(text)),
            Self::Killed => unreachable!("only the scheduler says so"),
        }
    }
}

/// How a job ended.
#[derive(Debug)]
pub struct Run<T> {
    pub seed: u64,
    pub ends: Vec<End<T>>,
    /// The first thing that went wrong: a rank's panic, its error unless a planned death came before, an alarm of the
    /// deadlock detector, or a job that could not go on. It ends all other ranks.
    pub failure: Option<String>,
    pub steps: u64,
    /// Of who ran when, and of what was sent.
    pub digest: u64,
}

impl<T> Run<T> {
    /// Each rank's result. Panics, with the seed, unless all have one.
    #[track_caller]
    pub fn results(self) -> Vec<T> {
        let results =
            self.ends.into_iter().map(|end| if let End::Returned(result) = end { Some(result) } else { None });
        match (results.collect(), self.failure) {
            (Some(results), None) => results,
            (_, failure) => {
                panic!("with SIM_SEED={}: {}", self.seed, failure.as_deref().unwrap_or("a rank was killed"))
            }
        }
    }
}

#[derive(Default)]
pub struct Seat {
    yielder: Option<NonNull<Yielder<(), ()>>>,
    blocked: bool,
    /// Something other than a backend wants it awake.
    pub nudged: bool,
    /// All its calls fail, so that it runs to its end and frees its memory.
    pub dead: bool,
    killed: bool,
}

/// Lets other ranks run. If `blocked`, this one runs again only after [`World::unblock`].
pub fn give_way(blocked: bool) {
    let yielder = world::with(|world| {
        let rank = world.running;
        world.seat(rank).blocked = blocked;
        if !blocked {
            world.ready.push(rank);
        }
        world.seat(rank).yielder.expect("a running rank has started")
    });
    // SAFETY: the yielder lives on the stack of the running rank, which is the caller.
    unsafe { yielder.as_ref() }.suspend(());
}

/// Gives way by the job's chance.
pub fn hesitate() {
    if world::with(|world| world.chance(world.job.preemption)) {
        give_way(false);
    }
}

/// The running rank has ended with an error or a panic.
pub fn fail_running_rank<T>(end: &End<T>) {
    world::with(|world| {
        let rank = world.running;
        match end {
            _ if world.seat(rank).dead => {}
            End::Failed(_) if world.seats.iter().any(|seat| seat.killed) => world.kill(rank),
            End::Failed(error) => world.fail(format!("rank {rank}: {error}")),
            End::Panicked(text) => world.fail(format!("rank {rank} panicked: {text}")),
            End::Returned(_) | End::Killed => {}
        }
    });
}

impl World {
    pub fn unblock(&mut self, rank: u32) {
        if std::mem::take(&mut self.seat(rank).blocked) {
            self.ready.push(rank);
        }
    }

    pub fn nudge(&mut self, rank: u32) {
        self.seat(rank).nudged = true;
        self.unblock(rank);
    }

    /// Ends the whole job.
    pub fn fail(&mut self, cause: String) {
        self.failure.get_or_insert(cause);
        for rank in 0..self.seats.len() as u32 {
            self.seat(rank).dead = true;
            self.nudge(rank);
        }
    }

    /// A planned death.
    pub fn execute(&mut self, rank: u32) {
        self.seat(rank).killed = true;
        self.kill(rank);
    }

    fn kill(&mut self, rank: u32) {
        self.seat(rank).dead = true;
        self.nudge(rank);
        [NEAR, FAR].into_iter().for_each(|side| self.announce_death(Place { rank, side }));
        let time = self.now + self.rng.u64(..GRACE);
        self.at(time, move |world| world.hang_up(rank));
    }

    /// The next rank to run. There is always one, because a job that cannot go on is ended.
    fn choose(&mut self, steps: u64) -> u32 {
        while let Some(place) = self.job.deaths.iter().position(|(step, _)| *step <= steps) {
            let (_, rank) = self.job.deaths.swap_remove(place);
            if !self.seat(rank).dead {
                self.execute(rank);
            }
        }
        self.advance();
        self.watch();
        if steps == self.job.step_limit {
            self.fail(format!("the job has not ended after {steps} steps"));
        }
        self.running = self.ready.swap_remove(self.rng.usize(..self.ready.len()));
        self.note(self.running.into());
        self.running
    }
}

pub fn run<T>(job: &Job, main: &dyn Fn(u32) -> Result<T>) -> Run<T> {
    // Each rank holds a descriptor. If the limit cannot rise, the rank that reaches it says so.
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });

    assert!(WORLD.replace(Some(World::new(job))).is_none(), "a simulated rank cannot run a job of its own");
    let size = job.nodes.len();
    let ends: Vec<std::cell::Cell<End<T>>> = (0..size).map(|_| End::Killed.into()).collect();
    let start = |rank: u32| {
        let (stack, place) = (DefaultStack::new(STACK_BYTES).expect("memory for a stack"), &ends[rank as usize]);
        let body = move |yielder: &Yielder<(), ()>, ()| {
            world::with(|world| world.seat(rank).yielder = Some(yielder.into()));
            let end = End::of(|| main(rank));
            fail_running_rank(&end);
            if !world::with(|world| world.seat(rank).killed) {
                place.set(end);
            }
            world::with(|world| world.seat(rank).dead = true);
        };
        // SAFETY: the coroutines are dropped before what they borrow.
        unsafe { Coroutine::with_stack_unchecked(stack, body) }
    };
    let mut ranks: Vec<Coroutine<(), (), ()>> = (0..size as u32).map(start).collect();
    let (mut left, mut steps) = (size, 0);
    while left > 0 {
        let rank = world::with(|world| world.choose(steps));
        left -= usize::from(ranks[rank as usize].resume(()).as_return().is_some());
        steps += 1;
    }
    drop(ranks);
    let World { failure, digest, .. } = WORLD.take().expect("it was set above");
    Run { seed: job.seed, ends: ends.into_iter().map(std::cell::Cell::into_inner).collect(), failure, steps, digest }
}
