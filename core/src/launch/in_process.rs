//! A job whose ranks are threads of this process. A rank that goes away fails the others' fences; it never hangs them.

use std::collections::HashMap;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use super::threads::{self, Elders};
use super::{Launcher, Watcher};
use crate::sync::lock;
use crate::system::{Linux, System};
use crate::{Result, error};

/// One launcher for each rank of a new job. `nodes[rank]` is the machine that the rank is said to be on.
pub fn in_process(nodes: &[u32]) -> Vec<Box<dyn Launcher>> {
    let job = Job::new(nodes);
    // Short of descriptors or threads, the job runs without a deadlock detector.
    let mut watchers = threads::watch(nodes.len(), job.elders.clone()).unwrap_or_default().into_iter();
    (0..nodes.len() as u32)
        .map(|rank| Box::new(Member { rank, job: job.clone(), watcher: watchers.next() }) as _)
        .collect()
}

/// A job of one rank, for a program that was started directly. It gets no thread that it did not ask for.
pub(super) fn alone() -> Box<dyn Launcher> {
    Box::new(Member { rank: 0, job: Job::new(&[0]), watcher: None })
}

struct Job {
    name: String,
    nodes: Vec<u32>,
    state: Mutex<State>,
    changed: Condvar,
    elders: Elders,
}

impl Job {
    fn new(nodes: &[u32]) -> Arc<Self> {
        Arc::new(Self {
            name: super::random_job_name(),
            nodes: nodes.to_vec(),
            state: Mutex::default(),
            changed: Condvar::new(),
            elders: Elders::default(),
        })
    }
}

#[derive(Default)]
struct State {
    values: HashMap<(u32, String), Vec<u8>>,
    /// How many ranks wait in the current fence.
    arrived: usize,
    /// How many fences have completed.
    fences: u64,
    /// The first rank that went away.
    gone: Option<u32>,
}

struct Member {
    rank: u32,
    job: Arc<Job>,
    watcher: Option<UnixStream>,
}

impl Member {
    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.job.state)
    }
}

impl Launcher for Member {
    fn is_in_process(&self) -> bool {
        true
    }

    fn rank(&self) -> u32 {
        self.rank
    }

    fn size(&self) -> u32 {
        self.job.nodes.len() as u32
    }

    fn job_name(&self) -> String {
        self.job.name.clone()
    }

    fn universe_size(&self) -> u32 {
        std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32).max(self.size())
    }

    fn node_map(&self) -> Result<super::NodeMap> {
        Ok(self.job.nodes.iter().copied().collect())
    }

    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        self.state().values.insert((self.rank, key.to_owned()), value.to_vec());
        Ok(())
    }

    fn fence(&self) -> Result<()> {
        lock(&self.job.elders).retain(|&elder| elder != Linux.thread());
        let mut state = self.state();
        let fence = state.fences;
        state.arrived += 1;
        if state.arrived == self.job.nodes.len() {
            state.arrived = 0;
            state.fences += 1;
            self.job.changed.notify_all();
        }
        while state.fences == fence {
            if let Some(rank) = state.gone {
                return Err(error!(ProcAborted, "rank {rank} ended while the others were waiting for it"));
            }
            state = self.job.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        Ok(())
    }

    fn get(&self, rank: u32, key: &str) -> Result<Vec<u8>> {
        let value = self.state().values.get(&(rank, key.to_owned())).cloned();
        value.ok_or_else(|| error!(Other, "rank {rank} has published no `{key}`"))
    }

    fn watcher(&self) -> Option<&dyn Watcher> {
        Some(self.watcher.as_ref()?)
    }

    fn finalize(&self) -> Result<()> {
        self.watcher.iter().for_each(|socket| _ = socket.shutdown(Shutdown::Both));
        Ok(())
    }

    fn abort(&self, status: i32) -> ! {
        super::crash::show_failing_call_of(Some(self.rank), status);
        super::exit_now(status, || ())
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.state().gone.get_or_insert(self.rank);
        self.job.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_put_before_a_fence_are_visible_after_it() {
        std::thread::scope(|scope| {
            for launcher in in_process(&[0, 0, 1]) {
                scope.spawn(move || {
                    launcher.put("card", &[launcher.rank() as u8]).unwrap();
                    launcher.fence().unwrap();
                    (0..3).for_each(|rank| assert_eq!(launcher.get(rank, "card").unwrap(), [rank as u8]));
                });
            }
        });
    }

    #[test]
    fn a_rank_that_is_gone_fails_the_fence() {
        let mut launchers = in_process(&[0, 0]);
        launchers.pop();
        assert!(launchers[0].fence().unwrap_err().to_string().contains("rank 1 ended"));
    }
}
