//! Operations whose requests were dropped. A drop may come from a `?` on its way out, so it never waits: the rank keeps
//! the buffer until the operation is over.

use std::alloc::{Layout, dealloc};
use std::collections::VecDeque;
use std::mem::ManuallyDrop;

use weft_core::{Process, Request as Id};

/// Past either limit, the next nonblocking call waits for the oldest orphans.
const MOST_BYTES: usize = 64 << 20;
const MOST_ORPHANS: usize = 1024;

/// The memory of a vector of plain data.
pub(crate) struct Allocation(*mut u8, Layout);

// SAFETY: nothing is done with the memory but to free it.
unsafe impl Send for Allocation {}

impl<T: Copy> From<Vec<T>> for Allocation {
    fn from(vector: Vec<T>) -> Self {
        let mut vector = ManuallyDrop::new(vector);
        Self(vector.as_mut_ptr().cast(), Layout::array::<T>(vector.capacity()).expect("a vector has this layout"))
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if self.1.size() != 0 {
            // SAFETY: a vector allocated it with this layout.
            unsafe { dealloc(self.0, self.1) }
        }
    }
}

/// Oldest first.
#[derive(Default)]
pub(crate) struct Orphans {
    list: VecDeque<(Id, Allocation)>,
    bytes: usize,
}

impl Orphans {
    pub fn push(&mut self, id: Id, buffer: Allocation) {
        self.bytes += buffer.1.size();
        self.list.push_back((id, buffer));
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// Takes out the oldest, if it is over or there are too many, or in any case with `all`. The caller waits for it.
    pub fn next_due(&mut self, process: &Process, all: bool) -> Option<(Id, Allocation)> {
        let is_due = all || self.bytes > MOST_BYTES || self.list.len() > MOST_ORPHANS;
        let (id, _) = self.list.front()?;
        if !is_due && matches!(process.state(*id), Ok(weft_core::State::Pending)) {
            return None;
        }
        self.list.pop_front().inspect(|(_, buffer)| self.bytes -= buffer.1.size())
    }
}
