//! Whose turn it is. Each thread of each rank is a coroutine. In a backend's call it gives way to other ranks, and in the
//! operating system's to its own rank's threads too.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::NonNull;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, Yielder};
use weft_core::{Error, Result};

use crate::Job;
use crate::world::{self, WORLD, World};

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

/// What a thread sleeps for. Whatever makes it true from outside the rank must call [`World::unblock`].
pub struct Condition(Box<dyn Fn(&mut World) -> bool>);

impl Condition {
    pub fn new(is_met: impl Fn(&mut World) -> bool + 'static) -> Self {
        Self(Box::new(is_met))
    }
}

#[derive(Default)]
struct Thread {
    yielder: Option<NonNull<Yielder<(), ()>>>,
    sleeps_for: Option<Condition>,
    has_ended: bool,
}

/// A rank, as the scheduler sees it.
pub struct Seat {
    threads: Vec<Thread>,
    /// The thread that runs, or ran last.
    pub current: usize,
    /// That thread is in a backend's call, under a lock, so no other of the rank may run.
    is_inside: bool,
    blocked: bool,
    /// All its calls fail, so that it runs to its end and frees its memory.
    pub dead: bool,
    killed: bool,
}

impl Seat {
    pub fn new() -> Self {
        Self {
            threads: vec![Thread::default()],
            current: 0,
            is_inside: false,
            blocked: false,
            dead: false,
            killed: false,
        }
    }

    /// When the first thread ends, so does the process.
    pub fn live_threads(&self) -> impl Iterator<Item = usize> {
        (0..self.threads.len()).filter(|thread| !self.threads[*thread].has_ended && !self.threads[0].has_ended)
    }
}

fn suspend(is_inside: bool, sleeps_for: Option<Condition>) {
    let yielder = world::with(|world| {
        let seat = world.seat(world.running);
        (seat.is_inside, seat.threads[seat.current].sleeps_for) = (is_inside, sleeps_for);
        seat.threads[seat.current].yielder.expect("a running thread has started")
    });
    // SAFETY: the yielder lives on the stack of the running thread, which is the caller.
    unsafe { yielder.as_ref() }.suspend(());
}

/// Lets other ranks run.
pub fn give_way() {
    suspend(true, None);
}

/// Lets any thread of any rank run. The caller holds no lock, and runs again only once the condition is met.
pub fn switch_threads(sleeps_for: Option<Condition>) {
    suspend(false, sleeps_for);
}

/// Starts a thread of the running rank, and returns its number.
pub fn spawn(body: Box<dyn FnOnce()>) -> usize {
    world::with(|world| {
        world.newborn.push(body);
        let threads = &mut world.seat(world.running).threads;
        threads.push(Thread::default());
        threads.len() - 1
    })
}

pub fn join(thread: usize) {
    let rank = world::with(|world| world.running);
    switch_threads(Some(Condition::new(move |world| world.seat(rank).threads[thread].has_ended)));
}

/// Gives way by the job's chance.
pub fn hesitate() {
    if world::with(|world| world.chance(world.job.preemption)) {
        give_way();
    }
}

/// The running rank has ended with an error or a panic.
pub fn fail_running_rank<T>(end: &End<T>) {
    world::with(|world| {
        let rank = world.running;
        match end {
            _ if world.seat(rank).dead => {}
            End::Failed(_) if world.has_seen_death() && !world.survives() => world.kill(rank),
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

    /// Whether a planned death has happened.
    pub fn has_seen_death(&self) -> bool {
        self.seats.iter().any(|seat| seat.killed)
    }

    /// Ends the whole job.
    pub fn fail(&mut self, cause: String) {
        self.failure.get_or_insert(cause);
        for rank in 0..self.seats.len() as u32 {
            self.seat(rank).dead = true;
            self.unblock(rank);
        }
    }

    /// A planned death.
    pub fn execute(&mut self, rank: u32) {
        self.seat(rank).killed = true;
        self.kill(rank);
    }

    fn kill(&mut self, rank: u32) {
        self.seat(rank).dead = true;
        self.unblock(rank);
        self.announce_death(rank);
        if self.survives() {
            return self.announce_end(rank);
        }
        let time = self.now + self.rng.u64(..GRACE);
        self.at(time, move |world| world.hang_up(rank));
    }

    /// The threads of a rank that can run now.
    fn runnable(&mut self, rank: u32) -> Vec<usize> {
        if self.seat(rank).is_inside {
            return vec![self.seat(rank).current];
        }
        let mut threads: Vec<usize> = self.seat(rank).live_threads().collect();
        threads.retain(|thread| {
            let condition = self.seat(rank).threads[*thread].sleeps_for.take();
            let is_met = condition.as_ref().is_none_or(|it| it.0(self));
            self.seat(rank).threads[*thread].sleeps_for = condition;
            is_met
        });
        threads
    }

    /// The next rank to run, and its thread unless all of those turn out to sleep. A job that cannot go on is ended.
    fn choose(&mut self, steps: u64) -> (u32, Option<usize>) {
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
        let rank = self.ready.swap_remove(self.rng.usize(..self.ready.len()));
        let threads = self.runnable(rank);
        let thread = self.rng.choice(threads);
        self.running = rank;
        self.seat(rank).current = thread.unwrap_or_default();
        self.note(rank.into());
        (rank, thread)
    }

    /// After a rank's turn.
    fn requeue(&mut self, rank: u32) {
        match self.runnable(rank).is_empty() {
            true => self.seat(rank).blocked = self.seat(rank).live_threads().count() > 0,
            false => self.ready.push(rank),
        }
    }
}

/// A thread, which ends the job if it panics.
///
/// # Safety
/// It is not resumed once what `body` borrows is gone.
unsafe fn coroutine(body: impl FnOnce()) -> Coroutine<(), (), ()> {
    let own = |change: &dyn Fn(&mut Thread)| {
        world::with(|world| {
            let seat = world.seat(world.running);
            change(&mut seat.threads[seat.current]);
            seat.is_inside = false;
        })
    };
    let body = move |yielder: &Yielder<(), ()>, ()| {
        own(&|thread| thread.yielder = Some(yielder.into()));
        fail_running_rank(&End::of(|| {
            body();
            Ok(())
        }));
        own(&|thread| thread.has_ended = true);
    };
    // SAFETY: the caller's promise.
    unsafe { Coroutine::with_stack_unchecked(DefaultStack::new(STACK_BYTES).expect("memory for a stack"), body) }
}

pub fn run<T>(job: &Job, main: &dyn Fn(u32) -> Result<T>) -> Run<T> {
    assert!(WORLD.replace(Some(World::new(job))).is_none(), "a simulated rank cannot run a job of its own");
    let size = job.nodes.len();
    let ends: Vec<std::cell::Cell<End<T>>> = (0..size).map(|_| End::Killed.into()).collect();
    let start = |rank: u32| {
        let place = &ends[rank as usize];
        let body = move || {
            let end = End::of(|| main(rank));
            fail_running_rank(&end);
            if !world::with(|world| world.seat(rank).killed) {
                place.set(end);
            }
            world::with(|world| {
                if !std::mem::replace(&mut world.seat(rank).dead, true) && world.survives() {
                    world.announce_end(rank);
                }
            });
        };
        // SAFETY: the coroutines are dropped before what they borrow.
        vec![unsafe { coroutine(body) }]
    };
    let mut ranks: Vec<Vec<Coroutine<(), (), ()>>> = (0..size as u32).map(start).collect();
    let (mut left, mut steps) = (size, 0);
    while left > 0 {
        let (rank, thread) = world::with(|world| world.choose(steps));
        let threads = &mut ranks[rank as usize];
        if let Some(thread) = thread {
            left -= usize::from(threads[thread].resume(()).as_return().is_some() && thread == 0);
        }
        // SAFETY: a thread's body borrows nothing, or is joined by the thread that it borrows from.
        threads.extend(
            world::with(|world| std::mem::take(&mut world.newborn)).into_iter().map(|it| unsafe { coroutine(it) }),
        );
        world::with(|world| world.requeue(rank));
        steps += 1;
    }
    // SAFETY: as in a process that exits, threads that are left never run again, and nothing points into their stacks.
    ranks.iter_mut().flatten().filter(|thread| thread.started()).for_each(|thread| unsafe { thread.force_reset() });
    drop(ranks);
    let World { failure, digest, .. } = WORLD.take().expect("it was set above");
    Run { seed: job.seed, ends: ends.into_iter().map(std::cell::Cell::into_inner).collect(), failure, steps, digest }
}
