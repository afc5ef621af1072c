//! Tasks: the futures of nonblocking collectives and of whatever else takes several steps. They are polled outside the
//! lock, so they may call the program's functions.
//!
//! A task that awaits an operation of its VCI is polled again when that completes. One that awaits anything else, such
//! as a word in shared memory, is polled at every turn of progress.

use std::pin::Pin;
use std::task::{self, Poll, RawWaker, RawWakerVTable, Waker};

use slab::Slab;

use super::{Locked, State, Urgency, Vci};
use crate::op::{Stage, Waiter};
use crate::{Completion, Context, Request, Result, datatype::Buffer, error};

pub type Task = Pin<Box<dyn Future<Output = Completion> + Send>>;

/// Which threads may poll a task, or which kind of thread is polling.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Runner {
    /// The program's. Such a task may call the program's functions.
    Program,
    /// The progress thread too.
    Background,
}

struct Entry {
    /// Absent while a thread polls it.
    future: Option<Task>,
    request: Request,
    runner: Runner,
    /// In this poll it has asked to be woken, or it has been woken.
    parked: bool,
    woken: bool,
    is_ready: bool,
    /// The VCI's moment when this poll began.
    taken_at: (u64, u64),
}

#[derive(Default)]
pub struct Tasks {
    entries: Slab<Entry>,
    /// Those that are to be polled, oldest first.
    ready: Vec<u32>,
    /// How many early messages there had been when every task was last polled.
    unexpected_seen: u64,
    running: usize,
    in_background: usize,
}

impl Tasks {
    pub fn any_in_background(&self) -> bool {
        self.in_background > 0
    }

    /// Takes out the tasks that never finished.
    pub fn take_all(&mut self) -> Vec<Task> {
        self.entries.iter_mut().filter_map(|(_, entry)| entry.future.take()).collect()
    }

    fn wake(&mut self, id: u32) {
        let Some(entry) = self.entries.get_mut(id as usize) else { return };
        entry.woken = true;
        if entry.future.is_some() && !std::mem::replace(&mut entry.is_ready, true) {
            self.ready.push(id);
        }
    }
}

/// A task's waker is only its name: its VCI's number and its own.
static NAME: RawWakerVTable = RawWakerVTable::new(|name| RawWaker::new(name, &NAME), |_| {}, |_| {}, |_| {});

/// The task of this VCI that is being polled with `waker`, if it is one.
#[inline]
pub fn waking_task(vci: &Vci, waker: &Waker) -> Option<u32> {
    let name = waker.data().addr();
    (std::ptr::eq(waker.vtable(), &NAME) && name >> 32 == vci.number).then_some(name as u32)
}

impl State {
    #[inline(always)]
    pub(super) fn has_tasks_to_run(&self) -> bool {
        !self.tasks.ready.is_empty() | !self.protocols.net.ops.woken.is_empty()
    }
}

impl Locked<'_> {
    /// A request that stays pending until [`Locked::complete`] is called for it.
    pub fn open_request(&mut self, context: Context) -> Result<Request> {
        Ok(self.net().ops.insert(context, Stage::Open, &Buffer::empty(), 1)?.id())
    }

    pub fn complete(&mut self, request: Request, completion: Completion) -> Result<()> {
        if completion.error.as_ref().is_some_and(|error| error.class().is_fault()) {
            self.net().job().deaths().count_interruption();
        }
        let ops = &mut self.net().ops;
        let op = ops.find(request)?;
        if !matches!(op.stage, Stage::Open) {
            return Err(error!(Request, "the request is not a generalized request that is still pending"));
        }
        op.status = completion.status;
        completion.error.into_iter().for_each(|error| op.set_error(error));
        ops.complete(request);
        Ok(())
    }

    /// Has a task polled when a pending operation completes, and not before.
    pub fn park(&mut self, task: u32, request: Request) {
        self.net().ops.alive(request).set_waiter(Waiter::Task(task));
        self.state.tasks.entries[task as usize].parked = true;
    }

    #[inline(always)]
    pub fn has_tasks_to_run(&self) -> bool {
        self.state.has_tasks_to_run()
    }

    #[inline]
    pub fn has_tasks(&self) -> bool {
        !self.state.tasks.entries.is_empty()
    }

    /// Whether a thread is in a task, or one has been woken, so that the VCI may go on with nothing arriving.
    pub fn has_task_under_way(&self) -> bool {
        let Tasks { entries, ready, running, .. } = &self.state.tasks;
        let is_woken = |id: &u32| entries[*id as usize].woken;
        *running > 0 || ready.iter().any(is_woken) || !self.state.protocols.net.ops.woken.is_empty()
    }

    /// Has every task polled if messages have come early meanwhile. One of those may show a collective to be mismatched.
    pub fn show_tasks_early_messages(&mut self) {
        let (unexpected, tasks) = (self.state.protocols.pt2pt.unexpected(), &mut self.state.tasks);
        if std::mem::replace(&mut tasks.unexpected_seen, unexpected) != unexpected {
            let ids: Vec<usize> = tasks.entries.iter().map(|(id, _)| id).collect();
            ids.into_iter().for_each(|id| tasks.wake(id as u32));
        }
    }
}

impl Vci {
    /// Starts a task, which progress takes to its end. Its errors belong to the communicator of `context`. With a
    /// `Background` runner, `overlaps` asks for the progress thread.
    pub fn spawn(&self, context: Context, future: Task, runner: Runner, overlaps: bool) -> Result<Request> {
        let mut locked = self.lock();
        let request = locked.open_request(context)?;
        let (taken_at, tasks) = (locked.state.moment(), &mut locked.state.tasks);
        let entry = Entry { future: None, request, runner, parked: false, woken: false, is_ready: false, taken_at };
        let id = tasks.entries.insert(entry) as u32;
        (tasks.running, tasks.in_background) =
            (tasks.running + 1, tasks.in_background + usize::from(runner == Runner::Background));
        if overlaps && runner == Runner::Background {
            locked.want_progress_thread(Urgency::Eventually);
        }
        drop(locked);
        self.poll_task(id, future);
        Ok(request)
    }

    /// Polls once each task that is ready, and that this thread may poll. `locked` is this VCI.
    #[inline(never)]
    pub fn run_tasks(&self, mut locked: Locked<'_>, runner: Runner) {
        // Work that is done on the way may want further cards.
        while locked.net().wants_cards() {
            locked.state.tasks.running += 1;
            locked.connect_wanted();
            locked.state.tasks.running -= 1;
        }
        let (moment, state) = (locked.state.moment(), &mut *locked.state);
        state.protocols.net.ops.woken.drain(..).for_each(|id| state.tasks.wake(id));
        let Tasks { entries, ready, running, .. } = &mut state.tasks;
        let mut taken = smallvec::SmallVec::<[(u32, Task); 4]>::new();
        ready.retain(|id| {
            let entry = &mut entries[*id as usize];
            let stays = runner == Runner::Background && entry.runner == Runner::Program;
            if !stays {
                (entry.parked, entry.woken, entry.is_ready, entry.taken_at) = (false, false, false, moment);
                taken.extend(entry.future.take().map(|future| (*id, future)));
            }
            stays
        });
        *running += taken.len();
        drop(locked);
        // If a function of the program's throws, the rest are put back.
        let mut rest = PutBack(self, taken.into_iter());
        for (id, future) in &mut rest.1 {
            self.poll_task(id, future);
        }
    }

    fn poll_task(&self, id: u32, mut future: Task) {
        let name = std::ptr::without_provenance(self.number << 32 | id as usize);
        // SAFETY: the table's functions never follow the pointer.
        let waker = unsafe { Waker::new(name, &NAME) };
        let thrown = Thrown(self, id);
        let polled = future.as_mut().poll(&mut task::Context::from_waker(&waker));
        std::mem::forget(thrown);
        match polled {
            Poll::Ready(completion) => {
                drop(future);
                self.end_task(id, completion);
            }
            Poll::Pending => self.put_back(id, future),
        }
    }

    fn put_back(&self, id: u32, future: Task) {
        let mut locked = self.lock();
        let (moment, tasks) = (locked.state.moment(), &mut locked.state.tasks);
        let entry = &mut tasks.entries[id as usize];
        (entry.future, entry.is_ready) = (Some(future), entry.woken || !entry.parked);
        tasks.running -= 1;
        // Another thread may have taken in what the task waits for, and gone to sleep, since it was polled.
        let wakes_others = entry.is_ready && entry.taken_at != moment;
        tasks.ready.extend(entry.is_ready.then_some(id));
        if wakes_others {
            locked.notify();
        }
    }

    fn end_task(&self, id: u32, completion: Completion) {
        let mut locked = self.lock();
        let tasks = &mut locked.state.tasks;
        let Entry { request, runner, .. } = tasks.entries.remove(id as usize);
        (tasks.running, tasks.in_background) =
            (tasks.running - 1, tasks.in_background - usize::from(runner == Runner::Background));
        locked.complete(request, completion).expect("only its task completes a task's request");
    }
}

/// Ends a task whose poll does not return.
struct Thrown<'a>(&'a Vci, u32);

impl Drop for Thrown<'_> {
    fn drop(&mut self) {
        self.0.end_task(self.1, error!(Other, "a function of the program's threw an exception").into());
    }
}

struct PutBack<'a>(&'a Vci, smallvec::IntoIter<[(u32, Task); 4]>);

impl Drop for PutBack<'_> {
    fn drop(&mut self) {
        self.1.by_ref().for_each(|(id, future)| self.0.put_back(id, future));
    }
}
