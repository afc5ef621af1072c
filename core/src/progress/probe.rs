//! The rank's side of deadlock detection: who is asleep and why, and the snapshot made from that. Nothing here runs
//! until a wait sleeps.

use std::os::fd::RawFd;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use weft_backend::settings::DEADLOCK;

use super::Progress;
use super::report::Report;
use super::sleep::readable;
use crate::deadlock::{Purpose, Snapshot, dormancy};
use crate::launch::Heard;
use crate::op::Stage;
use crate::sync::lock;
use crate::vci::{Locked, Vci};
use crate::{Group, error};

#[derive(Default)]
pub struct Probe {
    /// How many waits have gone to sleep, or been woken by a backend. Work in shared memory shows in nothing else.
    pub stirrings: AtomicU64,
    sleeps: AtomicU64,
    nanoseconds_asleep: AtomicU64,
    /// The threads that backends started. Whoever answers a question holds this.
    library_threads: Mutex<Vec<u32>>,
    /// The program has promised that no thread calls MPI while another is in it.
    serial: AtomicBool,
    /// The launcher has closed its line.
    unwatched: AtomicBool,
}

impl Probe {
    pub fn note_sleep(&self, length: Duration) {
        self.sleeps.fetch_add(1, Relaxed);
        self.nanoseconds_asleep.fetch_add(length.as_nanos() as u64, Relaxed);
    }
}

impl Progress {
    /// Says whether the thread level is below `MPI_THREAD_MULTIPLE`. Idle threads, such as OpenMP's, are then not taken
    /// for possible senders, and communicators share one VCI.
    pub fn set_serial(&self, serial: bool) {
        self.probe.serial.store(serial, Relaxed);
    }

    pub fn is_serial(&self) -> bool {
        self.probe.serial.load(Relaxed)
    }

    pub fn set_library_threads(&self, threads: Vec<u32>) {
        *lock(&self.probe.library_threads) = threads;
    }

    /// How often waits have slept, and for how many nanoseconds in all.
    pub fn sleeps(&self) -> (u64, u64) {
        (self.probe.sleeps.load(Relaxed), self.probe.nanoseconds_asleep.load(Relaxed))
    }

    /// The descriptor on which the launcher asks, if it does.
    pub(super) fn questions(&self) -> Option<RawFd> {
        Some(self.job.launcher().watcher().filter(|_| !self.probe.unwatched.load(Relaxed))?.descriptor())
    }

    /// For a sleeper: reads the launcher's line and answers it. False if the sleep is to end.
    #[cold]
    pub(super) fn testify(&self) -> bool {
        let (library_threads, launcher) = (lock(&self.probe.library_threads), self.job.launcher());
        let Some(watcher) = launcher.watcher().filter(|_| self.questions().is_some()) else { return false };
        // Another sleeper may have answered meanwhile.
        let mut line = [readable(watcher.descriptor())];
        self.job.system().poll(&mut line, Some(Duration::ZERO));
        let mut vcis: Vec<Locked<'_>> = self.vcis().map(Vci::lock).collect();
        let is_armed = vcis.iter_mut().all(Locked::is_still_idle);
        if line[0].revents == 0 || !is_armed {
            return is_armed;
        }
        match watcher.hear() {
            Heard::Question => watcher.answer(&self.snapshot(&vcis, &library_threads).to_line()),
            Heard::Verdict(report) => vcis.iter_mut().for_each(|vci| vci.net().fail(error!(Other, "{report}"))),
            Heard::Closed => self.probe.unwatched.store(true, Relaxed),
        }
        self.questions().is_some()
    }

    fn snapshot(&self, vcis: &[Locked<'_>], library_threads: &[u32]) -> Snapshot {
        let (own, views) = (self.job.own(), || vcis.iter().map(Locked::view));
        let is_everywhere =
            |sleeper: &&Arc<_>| vcis.iter().all(|it| it.sleepers().iter().any(|it| Arc::ptr_eq(it, sleeper)));
        let sleepers = vcis[0].sleepers().iter().filter(is_everywhere).filter(|sleeper| !sleeper.alarm.has_rung());
        let (mut own_threads, purposes): (Vec<u32>, Vec<Purpose>) = sleepers.filter_map(|it| *lock(&it.asleep)).unzip();
        own_threads.extend(library_threads);
        own_threads.extend([&self.thread.id, &self.deaths.id].map(|id| id.load(Relaxed)).iter().filter(|id| **id != 0));
        own_threads.sort_unstable();
        // A generalized request, or a transfer to a file, is completed by another thread at any thread level.
        let helped = views().any(|(_, net, _)| net.ops.pending().any(|op| matches!(op.stage, Stage::Open)));
        let all_threads = if self.is_serial() && !helped { Some(Vec::new()) } else { self.job.system().threads() };
        let mut other_threads: Vec<u32> =
            all_threads.iter().flatten().copied().filter(|thread| !own_threads.contains(thread)).collect();
        // In a job of threads the watcher looks, once for all ranks.
        let dormant = if self.job.launcher().is_in_process() { 0 } else { dormancy::discount(&mut other_threads) };
        let is_foreign =
            |group: &Group| !group.is_of_one_job() || group.peers().take(1).any(|it| !it.is_sibling_of(own));
        let is_open_ended = purposes.iter().any(|purpose| matches!(purpose, Purpose::Outside(_)))
            || vcis.iter().any(Locked::has_task_under_way)
            || views().any(|(pt2pt, net, transport)| {
                net.is_finalizing()
                    || transport.has_met_other_jobs()
                    || pt2pt.communicators().any(|it| is_foreign(it.1))
            });
        let mut snapshot = Snapshot {
            activity: self.probe.stirrings.load(Relaxed) + dormant,
            stuck: !purposes.is_empty()
                && !is_open_ended
                && all_threads.is_some()
                && self.job.settings().is(&DEADLOCK, "on"),
            own_threads,
            other_threads,
            ..Snapshot::default()
        };
        for (_, net, transport) in views() {
            snapshot.activity += net.activity();
            snapshot.started += net.traffic.sent + transport.transfers_started();
            snapshot.started += u64::from(net.has_work() || !net.is_drained());
            snapshot.ended += net.traffic.delivered + net.traffic.completed;
        }
        if !purposes.is_empty() {
            let report = Report { own, vcis, purposes: &purposes };
            (snapshot.waits, snapshot.near_misses) = (report.waits(), report.near_misses());
        }
        snapshot
    }
}
