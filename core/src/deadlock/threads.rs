//! The launcher's side for ranks that are threads: one more thread asks them, and fails their waits on an alarm.

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, poll};

use super::{Detector, Finding, QUESTION};
use crate::launch::wire::send_line;
use crate::process::lock;

/// Opens the line that carries a report back to the ranks, with tabs for its line breaks.
pub(super) const VERDICT: char = '!';

/// The ids of this process's threads.
pub fn all() -> Option<Vec<u32>> {
    std::fs::read_dir("/proc/self/task").ok()?.map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect()
}

pub fn own() -> u32 {
    rustix::thread::gettid().as_raw_pid() as u32
}

/// The threads from before a job that run none of its ranks. They are taken not to call MPI.
pub type Elders = Arc<Mutex<Vec<u32>>>;

/// Returns each rank's socket. The watcher ends when a rank closes its own.
pub fn watch(size: usize, elders: Elders) -> io::Result<Vec<UnixStream>> {
    let (near, far): (Vec<_>, Vec<_>) = (0..size).map(|_| UnixStream::pair()).collect::<io::Result<_>>()?;
    *lock(&elders) = all().unwrap_or_default();
    std::thread::Builder::new().name("weft-watcher".into()).spawn(move || interrogate(&near, &elders))?;
    Ok(far)
}

fn interrogate(sockets: &[UnixStream], elders: &Elders) -> Option<()> {
    lock(elders).push(own());
    let mut detector = Detector::new(sockets.len(), Instant::now());
    loop {
        let rest = detector.due()?.saturating_duration_since(Instant::now()).try_into().ok()?;
        if poll(&mut [PollFd::new(sockets.first()?, PollFlags::RDHUP)], Some(&rest)) == Ok(1) {
            return None;
        }
        detector.begin_round().into_iter().for_each(|rank| _ = send_line(&sockets[rank as usize], QUESTION));
        for (rank, socket) in (0..).zip(sockets) {
            detector.record(rank, &BufReader::new(socket).lines().next()?.ok()?);
        }
        // Each rank counts the other ranks among the threads that might call it.
        let known: HashSet<u32> =
            detector.answers().flat_map(|answer| answer.own_threads.clone()).chain(lock(elders).clone()).collect();
        detector.answers().for_each(|answer| answer.other_threads.retain(|thread| !known.contains(thread)));
        if let Some(Finding::Deadlock(report)) = detector.judge(Instant::now()) {
            let verdict = format!("{VERDICT}{}", report.replace('\n', "\t"));
            sockets.iter().for_each(|socket| _ = send_line(socket, &verdict));
        }
    }
}
