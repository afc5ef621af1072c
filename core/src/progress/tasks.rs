//! Schedules: futures that progress polls on every turn, outside the lock, so they need no wakers and may call users'
//! functions. One future serves an operation's blocking, nonblocking and persistent forms.

use std::pin::{Pin, pin};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{self, Poll, Waker};

use crate::deadlock::Purpose;
use crate::{Completion, Context, Process, Request, Result};

type Schedule = Pin<Box<dyn Future<Output = Completion> + Send>>;

#[derive(Default)]
pub struct Tasks {
    /// How many there are, running or not; it spares the fast path the mutex.
    alive: AtomicUsize,
    list: Mutex<List>,
}

#[derive(Default)]
struct List {
    /// Oldest first.
    resting: Vec<(Request, Schedule)>,
    /// A thread has taken the tasks out to poll them.
    running: bool,
    /// Another thread wanted them polled meanwhile.
    again: bool,
}

impl Tasks {
    fn list(&self) -> MutexGuard<'_, List> {
        self.list.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline(always)]
    pub(super) fn any(&self) -> bool {
        self.alive.load(Relaxed) != 0
    }

    /// Drops the tasks that never finished.
    pub fn clear(&self) {
        let unfinished = std::mem::take(&mut self.list().resting);
        drop(unfinished);
    }
}

#[inline]
fn poll_once<T>(future: Pin<&mut (impl Future<Output = T> + ?Sized)>) -> Option<T> {
    match future.poll(&mut task::Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}

impl Process {
    /// Runs a schedule to its end on the caller's stack.
    #[inline]
    pub fn block_on<T>(&self, future: impl Future<Output = Result<T>>) -> Result<T> {
        self.block_in(&Purpose::Requests, future)
    }

    /// Like [`Process::block_on`], with the words for a report of deadlock.
    #[inline]
    pub fn block_in<T>(&self, purpose: &Purpose, future: impl Future<Output = Result<T>>) -> Result<T> {
        let mut future = pin!(future);
        self.wait_in(purpose, || poll_once(future.as_mut()).transpose())
    }

    /// Starts a schedule, which progress takes to its end. Its errors belong to the communicator of `context`.
    pub fn spawn<T: Into<Completion>>(
        &self,
        context: Context,
        future: impl Future<Output = T> + Send + 'static,
    ) -> Result<Request> {
        self.spawn_boxed(context, Box::pin(async { future.await.into() }))
    }

    fn spawn_boxed(&self, context: Context, mut schedule: Schedule) -> Result<Request> {
        let request = self.open_request(context)?;
        match poll_once(schedule.as_mut()) {
            Some(completion) => self.complete(request, completion)?,
            None => {
                let mut list = self.tasks().list();
                list.resting.push((request, schedule));
                list.again = true;
                self.tasks().alive.fetch_add(1, Relaxed);
                drop(list);
                // Another thread may have taken in what the task waits for, and gone to sleep, since it was polled.
                self.notify();
            }
        }
        Ok(request)
    }

    #[inline]
    pub(super) fn run_tasks(&self) {
        if self.tasks().any() {
            self.poll_tasks();
        }
    }

    #[inline(never)]
    fn poll_tasks(&self) {
        let tasks = self.tasks();
        let mut list = tasks.list();
        if std::mem::replace(&mut list.running, true) {
            list.again = true;
            return;
        }
        list.again = true;
        while std::mem::take(&mut list.again) {
            let mut taken = std::mem::take(&mut list.resting);
            drop(list);
            taken.retain_mut(|(request, schedule)| {
                let Some(completion) = poll_once(schedule.as_mut()) else { return true };
                self.complete(*request, completion).expect("only its task completes a task's request");
                tasks.alive.fetch_sub(1, Relaxed);
                false
            });
            list = tasks.list();
            taken.append(&mut list.resting);
            list.resting = taken;
        }
        list.running = false;
    }
}
