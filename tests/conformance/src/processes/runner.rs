//! Starts the ranks of a case, and judges how they end. None outlives its case.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;
use weft_backend::table::*;
use weft_core::launch::name_ranks;

use super::*;
use crate::{Case, Ending, Rule};

/// How many of the last lines of the ranks' output a failure shows.
const LINES_SHOWN: usize = 20;

const FEATURE_NAMES: [(u32, &str); 5] = [
    (FEATURE_REMOTE_MEMORY, "remote memory"),
    (FEATURE_ATOMICS, "atomics"),
    (FEATURE_MAPPED_MEMORY, "mapped memory"),
    (FEATURE_COLLECTIVES, "collectives"),
    (FEATURE_DEATH_NOTICE, "notice of deaths"),
];

/// The suite, for one backend.
pub struct Suite {
    /// A program, with its arguments, that calls [`serve`].
    pub program: PathBuf,
    pub arguments: Vec<OsString>,
    pub seed: u64,
    /// For each case.
    pub time_limit: Duration,
}

/// The processes of one case. Dropping it kills them.
struct Job {
    ranks: Vec<Child>,
    folder: TempDir,
}

impl Drop for Job {
    fn drop(&mut self) {
        // Both fail only for a rank that is gone already.
        self.ranks.iter_mut().for_each(|rank| _ = rank.kill());
        self.ranks.iter_mut().for_each(|rank| _ = rank.wait());
    }
}

impl Suite {
    /// The backend's `FEATURE_` bits, or `None` if it cannot be opened. It is an error if it cannot even be loaded.
    pub fn features(&self) -> io::Result<Option<u32>> {
        let mut job = self.start(PROBE, 1, &[], 0)?;
        job.watch(self.time_limit)?;
        match job.read(UNLOADABLE) {
            Some(cause) => Err(io::Error::other(cause)),
            None => Ok(job.read(FEATURES).and_then(|bits| bits.parse().ok())),
        }
    }

    /// Runs one case. If the features are not known, it is run whatever it needs.
    pub fn run(&self, case: &Case, features: Option<u32>) -> io::Result<Ending> {
        let lacking = case.needs & !features.unwrap_or(!0);
        if let Some((_, name)) = FEATURE_NAMES.iter().find(|(bit, _)| lacking & bit != 0) {
            return Ok(Ending::Skipped(format!("the backend does not claim {name}")));
        }
        let mut job = self.start(case.name, case.ranks, case.settings, features.unwrap_or(0))?;
        let Some((heading, seen)) = job.watch(self.time_limit)? else { return Ok(Ending::Passed) };
        if heading == SKIPPED {
            return Ok(Ending::Skipped(seen));
        }
        let rule = Rule::ALL.iter().copied().find(|rule| rule.name() == heading);
        let output = job.read(OUTPUT).unwrap_or_default();
        let lines: Vec<&str> = output.lines().filter(|line| !line.is_empty()).collect();
        let output = lines[lines.len().saturating_sub(LINES_SHOWN)..].join("\n");
        Ok(Ending::Failed { rule: rule.unwrap_or(case.rule), seen, output })
    }

    fn start(&self, name: &str, ranks: u32, settings: &[(&str, &str)], features: u32) -> io::Result<Job> {
        use std::os::unix::fs::PermissionsExt;
        let private = fs::Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("weft-conform-").permissions(private).tempdir()?;
        File::create(folder.path().join(FENCE))?;
        let output = File::options().create(true).append(true).open(folder.path().join(OUTPUT))?;
        // A rank that can say what it waited for gives up before the runner does.
        let (mut job, patience) = (Job { ranks: Vec::new(), folder }, self.time_limit.as_millis() / 2);
        for rank in 0..ranks {
            let mut command = Command::new(&self.program);
            command.args(&self.arguments).envs(settings.iter().copied()).env(FOLDER, job.folder.path());
            command.env(ORDERS, format!("{name} {rank} {} {patience} {features}", self.seed));
            command.env("WEFT_JOB_LAUNCHER_PID", std::process::id().to_string());
            job.ranks
                .push(command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?).spawn()?);
        }
        Ok(job)
    }
}

impl Job {
    fn read(&self, file: &str) -> Option<String> {
        Some(String::from_utf8_lossy(&fs::read(self.folder.path().join(file)).ok()?).into_owned())
    }

    /// Waits for the ranks. Returns what went wrong first, after the heading that a rank gave it, if any.
    fn watch(&mut self, limit: Duration) -> io::Result<Option<(String, String)>> {
        let began = Instant::now();
        loop {
            // What a rank reports may only follow from another's crash, so that is looked for afterwards, and wins.
            let reported = self.read(FAILURE);
            let statuses = self.ranks.iter_mut().map(Child::try_wait).collect::<io::Result<Vec<_>>>()?;
            let ended = || (0..).zip(&statuses).filter_map(|(rank, status)| Some((rank, (*status)?)));
            let crash = ended().find_map(|(rank, status)| self.crash(rank, status));
            match (crash, reported.as_ref().and_then(|text| text.split_once('\n'))) {
                (Some(crash), _) => return Ok(Some((String::new(), crash))),
                (None, Some((heading, seen))) => return Ok(Some((heading.into(), seen.into()))),
                (None, None) if ended().count() == statuses.len() && self.read(FAILURE).is_none() => return Ok(None),
                (None, None) if began.elapsed() > limit => {
                    let late = name_ranks((0..).zip(&statuses).filter(|(_, it)| it.is_none()).map(|(rank, _)| rank));
                    return Ok(Some((String::new(), format!("{late} had not ended after {limit:?}"))));
                }
                (None, None) => std::thread::sleep(Duration::from_millis(2)),
            }
        }
    }

    /// How a rank ended, if it did so without a word, or crashed on its way out.
    fn crash(&self, rank: u32, status: ExitStatus) -> Option<String> {
        let took_leave = self.read(&farewell(rank)).is_some();
        match status.signal() {
            _ if self.read(&format!("{FAILURE}-{rank}")).is_some() => None,
            None if took_leave && status.success() => None,
            Some(signal_hook::consts::SIGKILL) if took_leave => None,
            Some(signal) => {
                let name = signal_hook::low_level::signal_name(signal).unwrap_or("a signal");
                Some(format!("rank {rank} was killed by {name}"))
            }
            None => Some(format!("rank {rank} exited with status {}", status.code().unwrap_or_default())),
        }
    }
}
