//! Operations whose requests were dropped. A drop may come from a `?` on its way out, so it never waits: the rank keeps
//! the buffers until the operation is over.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use weft_core::{Request as Id, State};

use super::{Job, lock};
use crate::Result;
use crate::data::Allocation;

/// Past either limit, the next call that starts a request waits for the oldest orphans.
const MOST_BYTES: usize = 64 << 20;
const MOST_ORPHANS: usize = 1024;

#[derive(Default)]
pub(super) struct Orphans {
    /// Spares the usual call the mutex.
    any: AtomicBool,
    list: Mutex<List>,
}

#[derive(Default)]
struct List {
    /// Oldest first.
    entries: VecDeque<(Id, Vec<Allocation>)>,
    bytes: usize,
}

fn bytes_of(buffers: &[Allocation]) -> usize {
    buffers.iter().map(Allocation::bytes).sum()
}

impl Job {
    /// Keeps the buffers of a dropped request until its operation is over.
    pub fn adopt(&self, id: Id, buffers: Vec<Allocation>) {
        let mut list = lock(&self.shared.orphans.list);
        list.bytes += bytes_of(&buffers);
        list.entries.push_back((id, buffers));
        self.shared.orphans.any.store(true, Relaxed);
    }

    /// Frees the buffers of dropped requests that are over, and waits if there are too many others.
    #[inline]
    pub fn reap(&self, call: &str) -> Result<()> {
        if self.shared.orphans.any.load(Relaxed) { self.reap_down_to(call, MOST_ORPHANS) } else { Ok(()) }
    }

    #[cold]
    pub(super) fn reap_down_to(&self, call: &str, most: usize) -> Result<()> {
        loop {
            let mut list = lock(&self.shared.orphans.list);
            let must_wait = list.entries.len() > most || list.bytes > MOST_BYTES;
            let is_due = |id: Id| must_wait || !matches!(self.process.state(id), Ok(State::Pending));
            let due = list.entries.front().is_some_and(|(id, _)| is_due(*id));
            let Some((id, buffers)) = due.then(|| list.entries.pop_front()).flatten() else {
                self.shared.orphans.any.store(!list.entries.is_empty(), Relaxed);
                return Ok(());
            };
            list.bytes -= bytes_of(&buffers);
            drop(list);
            // Nobody is left to hear of the operation's own error.
            self.process.wait(id).map_err(|error| self.failed(call, error))?;
        }
    }
}
