//! The launcher's side for ranks that are threads: one more thread asks them, and fails their waits on an alarm.

use std::collections::{BTreeSet, HashSet};
use std::io::{self, BufRead, BufReader};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, poll};

use super::watcher::VERDICT;
use super::wire::send_line;
use crate::deadlock::dormancy::{Doing, doing};
use crate::deadlock::{Detector, Finding, QUESTION};
use crate::sync::lock;
use crate::system::{Linux, System};

/// The threads that had work of their own before a job began, and run none of its ranks.
pub type Elders = Arc<Mutex<Vec<u32>>>;

/// The threads that the watchers of this process have heard from, and the watchers themselves. They keep jobs that are
/// deadlocked side by side from waiting for each other.
static SLEEPERS: Mutex<BTreeSet<u32>> = Mutex::new(BTreeSet::new());

/// Returns each rank's socket. The watcher ends when a rank closes its own.
pub fn watch(size: usize, elders: Elders) -> io::Result<Vec<UnixStream>> {
    let (sockets, far): (Vec<_>, Vec<_>) = (0..size).map(|_| UnixStream::pair()).collect::<io::Result<_>>()?;
    let older = Linux.threads().unwrap_or_default();
    *lock(&elders) = older.iter().copied().filter(|thread| !matches!(doing(*thread), Doing::Dormant { .. })).collect();
    let mut watcher = Interrogator { sockets, older, elders, heard: HashSet::new() };
    std::thread::Builder::new().name("weft-watcher".into()).spawn(move || watcher.interrogate())?;
    Ok(far)
}

struct Interrogator {
    sockets: Vec<UnixStream>,
    /// All threads from before the job: the elders, and those that were dormant.
    older: Vec<u32>,
    elders: Elders,
    /// What this watcher has put into [`SLEEPERS`].
    heard: HashSet<u32>,
}

impl Interrogator {
    fn interrogate(&mut self) -> Option<()> {
        let mut detector = Detector::new(self.sockets.len(), Instant::now());
        self.publish(HashSet::from([Linux.thread()]));
        loop {
            let rest = detector.due()?.saturating_duration_since(Instant::now()).try_into().ok()?;
            if poll(&mut [PollFd::new(self.sockets.first()?, PollFlags::RDHUP)], Some(&rest)) == Ok(1) {
                return None;
            }
            detector.begin_round().into_iter().for_each(|rank| _ = send_line(&self.sockets[rank as usize], QUESTION));
            for (rank, socket) in (0..).zip(&self.sockets) {
                detector.record(rank, &BufReader::new(socket).lines().next()?.ok()?);
            }
            self.publish(
                detector.answers().flat_map(|answer| answer.own_threads.clone()).chain([Linux.thread()]).collect(),
            );
            // Each rank counts the other ranks among the threads that might call it.
            let others = detector.answers().flat_map(|answer| std::mem::take(&mut answer.other_threads));
            let others: BTreeSet<u32> = others.filter(|thread| !self.heard.contains(thread)).collect();
            let first = detector.answers().next()?;
            match self.stirrings_of(&others) {
                Some(stirrings) => first.activity += stirrings,
                None => first.other_threads.extend(others),
            }
            if let Some(Finding::Deadlock(report)) = detector.judge(Instant::now()) {
                let verdict = format!("{VERDICT}{}", report.replace('\n', "\t"));
                self.sockets.iter().for_each(|socket| _ = send_line(socket, &verdict));
            }
        }
    }

    fn publish(&mut self, heard: HashSet<u32>) {
        let mut sleepers = lock(&SLEEPERS);
        sleepers.retain(|thread| !self.heard.contains(thread));
        sleepers.extend(&heard);
        self.heard = heard;
    }

    /// `None` if one of these threads may yet call a rank. Otherwise a number that changes whenever a dormant one has run.
    fn stirrings_of(&self, threads: &BTreeSet<u32>) -> Option<u64> {
        let (elders, sleepers) = (lock(&self.elders).clone(), lock(&SLEEPERS).clone());
        let (mut sum, mut has_young, mut has_waker) = (0, false, false);
        for thread in threads {
            match doing(*thread) {
                Doing::Dormant { stirrings } => {
                    sum += stirrings;
                    has_young |= !self.older.contains(thread);
                }
                Doing::Polling if sleepers.contains(thread) => {}
                // Even an elder may be computing for a rank, as a pool's worker does.
                Doing::Running => return None,
                _ if !elders.contains(thread) => return None,
                // This is how a test harness waits for its tests.
                Doing::TimedWait if *thread == std::process::id() => {}
                _ => has_waker = true,
            }
        }
        // An elder that waits for a timer or for input is taken not to call MPI, but it may wake a rank's own thread.
        (!(has_young && has_waker)).then_some(sum)
    }
}

impl Drop for Interrogator {
    fn drop(&mut self) {
        self.publish(HashSet::new());
    }
}
