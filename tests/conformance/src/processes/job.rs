//! One runner's processes of a case: it starts them, watches them, and says how they ended. None outlives its case.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Instant;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use weft_backend::check::{Entry, Record};

use super::board::Board;
use super::*;
use crate::wait::A_WHILE;
use crate::{Rule, usage};

struct Process {
    rank: u32,
    child: Child,
    status: Option<ExitStatus>,
    /// The calls that it is in, and when each was first seen.
    calls: Vec<(Record, Instant)>,
    /// How long it had waited for cores when progress stopped.
    queued: Option<Duration>,
}

/// Dropping it kills the processes.
pub struct Job {
    processes: Vec<Process>,
    board: Board,
    /// The board's count of progress, and when that last changed.
    progress: (u64, Instant),
    /// The publications that every runner has. `None` if there is no other runner.
    copied: Option<HashSet<String>>,
    folder: TempDir,
}

/// What one runner tells the others at each look.
#[derive(Serialize, Deserialize)]
pub struct News {
    /// A rank, its fences and its progress.
    counters: Vec<(u32, u64, u64)>,
    pub publications: Vec<(String, Vec<u8>)>,
    pub trouble: Option<Trouble>,
    pub has_crashed: bool,
    pub has_ended: bool,
}

/// What one runner knows once its ranks are gone.
#[derive(Default, Serialize, Deserialize)]
pub struct Findings {
    pub crash: Option<String>,
    /// A call that has not returned.
    pub hang: Option<Trouble>,
    /// The ranks that were still running, and what each had long been waiting for.
    pub running: Vec<(u32, Option<String>)>,
    pub output: String,
}

impl Drop for Job {
    fn drop(&mut self) {
        // Both fail only for a rank that is gone already.
        self.processes.iter_mut().for_each(|process| _ = process.child.kill());
        self.processes.iter_mut().for_each(|process| _ = process.child.wait());
    }
}

impl Job {
    /// Starts these ranks, each as `command`.
    pub fn start(command: &mut Command, orders: &Orders, ranks: &[u32], is_alone: bool) -> io::Result<Self> {
        let private = fs::Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("weft-conform-").permissions(private).tempdir()?;
        fs::create_dir(folder.path().join(PUBLISHED))?;
        fs::write(folder.path().join(ORDERS), postcard::to_stdvec(orders).map_err(io::Error::other)?)?;
        let board = Board::open(&folder.path().join(BOARD), orders.nodes.len())?;
        let output = File::options().create(true).append(true).open(folder.path().join(OUTPUT))?;
        command.env(FOLDER, folder.path()).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        let mut job = Self {
            processes: Vec::new(),
            board,
            progress: (0, Instant::now()),
            copied: (!is_alone).then(HashSet::new),
            folder,
        };
        for &rank in ranks {
            let child = command.env(RANK, rank.to_string()).spawn()?;
            job.processes.push(Process { rank, child, status: None, calls: Vec::new(), queued: None });
        }
        Ok(job)
    }

    pub fn read(&self, file: &str) -> Option<Vec<u8>> {
        fs::read(self.folder.path().join(file)).ok()
    }

    fn text(&self, file: &str) -> Option<String> {
        Some(String::from_utf8_lossy(&self.read(file)?).into_owned()).filter(|text| !text.is_empty())
    }

    /// For how long no rank has made progress. On a busy machine, the time for which one had no core counts for a tenth.
    pub fn idle_time(&mut self) -> Duration {
        let progress = self.board.progress();
        if std::mem::replace(&mut self.progress.0, progress) != progress {
            self.progress.1 = Instant::now();
            self.processes.iter_mut().for_each(|process| process.queued = None);
        }
        let idle = self.progress.1.elapsed();
        let starved =
            self.processes.iter_mut().filter(|process| process.status.is_none() && idle > A_WHILE).map(|process| {
                let now = usage::queued(process.child.id());
                now.saturating_sub(*process.queued.get_or_insert(now))
            });
        idle - starved.max().unwrap_or_default().min(idle) * 9 / 10
    }

    /// In this order, a rank's end or fence is never told before what it had published.
    pub fn look(&mut self) -> io::Result<News> {
        let mut counters = Vec::new();
        for Process { rank, child, status, calls, .. } in &mut self.processes {
            *status = child.try_wait()?;
            let row = &self.board.rows()[*rank as usize];
            counters.push((*rank, row.fences.load(Acquire), row.progress.load(Relaxed)));
            let since =
                |record| calls.iter().find(|(seen, _)| *seen == record).map_or_else(Instant::now, |(_, since)| *since);
            *calls = row.journal.records().filter(Record::is_under_way).map(|record| (record, since(record))).collect();
        }
        let mut publications = Vec::new();
        if let Some(copied) = &mut self.copied {
            for file in fs::read_dir(self.folder.path().join(PUBLISHED))? {
                let (path, name) = file.map(|file| (file.path(), file.file_name().to_string_lossy().into_owned()))?;
                if copied.insert(name.clone()) {
                    publications.push((name, fs::read(path)?));
                }
            }
        }
        Ok(News {
            counters,
            publications,
            trouble: self.read(FAILURE).and_then(|bytes| postcard::from_bytes(&bytes).ok()),
            has_crashed: self.processes.iter().any(|process| self.crash(process).is_some()),
            has_ended: self.processes.iter().all(|process| process.status.is_some()),
        })
    }

    /// Shows this runner's ranks what another runner's have done. True if one of those has entered a fence.
    pub fn copy(&mut self, news: &News) -> io::Result<bool> {
        for (name, bytes) in &news.publications {
            fs::write(self.folder.path().join(PUBLISHED).join(name), bytes)?;
            self.copied.get_or_insert_default().insert(name.clone());
        }
        Ok(news.counters.iter().fold(false, |has_moved, &(rank, fences, progress)| {
            let row = &self.board.rows()[rank as usize];
            row.progress.store(progress, Relaxed);
            (row.fences.swap(fences, Release) != fences) || has_moved
        }))
    }

    /// Stops every rank, so that none sees the others die.
    pub fn freeze(&self) {
        for process in self.processes.iter().filter(|process| process.status.is_none()) {
            let _ = kill_process(Pid::from_child(&process.child), Signal::STOP);
        }
    }

    /// Kills the ranks. A call that has lasted for `long` counts as a hang.
    pub fn end(&mut self, long: Duration) -> io::Result<Findings> {
        let mut findings = Findings::default();
        for process in self.processes.iter_mut().filter(|process| process.status.is_none()) {
            let _ = process.child.kill();
            // A rank that was on its way out already keeps its own status.
            process.status = Some(process.child.wait()?).filter(|status| status.signal() != Some(libc::SIGKILL));
        }
        for process @ Process { rank, status, calls, .. } in &self.processes {
            findings.crash = findings.crash.or_else(|| self.crash(process));
            findings.running.extend(status.is_none().then(|| (*rank, self.text(&confidence(*rank)))));
            if let Some((Record { call, .. }, since)) = calls.iter().find(|(_, since)| since.elapsed() > long) {
                let rule = match call.entry {
                    Entry::Open => Rule::Open,
                    Entry::Close => Rule::Close,
                    _ => Rule::NoBlocking,
                };
                let seen = format!("rank {rank}: `{call}` had not returned after {:.0?}", since.elapsed());
                findings.hang.get_or_insert(Trouble::Failed(Some(rule.name().into()), seen));
            }
        }
        Ok(Findings { output: self.text(OUTPUT).unwrap_or_default(), ..findings })
    }

    /// How a rank ended and in which call, if it did so without a word, or crashed on its way out.
    fn crash(&self, &Process { rank, status, .. }: &Process) -> Option<String> {
        let (status, took_leave) = (status?, self.read(&farewell(rank)).is_some());
        let how = match status.signal() {
            _ if self.read(&format!("{FAILURE}-{rank}")).is_some() => return None,
            None if took_leave && status.success() => return None,
            Some(libc::SIGKILL) if took_leave => return None,
            Some(signal) => {
                format!("was killed by {}", signal_hook::low_level::signal_name(signal).unwrap_or("a signal"))
            }
            None => format!("exited with status {}", status.code().unwrap_or_default()),
        };
        let records: Vec<Record> = self.board.rows()[rank as usize].journal.records().collect();
        let calls: Vec<_> = records.iter().filter(|it| it.is_under_way()).map(|it| format!("`{}`", it.call)).collect();
        Some(match (&calls[..], records.first()) {
            ([], None) => format!("rank {rank} {how}"),
            ([], Some(last)) => format!("rank {rank} {how} outside the backend's calls, after `{}`", last.call),
            _ => format!("rank {rank} {how} in {}", calls.join(" or ")),
        })
    }
}
