//! Runs jobs on one backend, and finds the first cause of a failure. Every runner makes the same calls.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::Command;

use serde::de::DeserializeOwned;
use weft_backend::table::*;
use weft_core::launch::{name_ranks, random_job_name};

use super::interruption::Interruption;
use super::job::{Findings, Job};
use super::*;
use crate::{Case, Ending, Rule};

/// How many of the last lines of the ranks' output are shown.
const LINES_SHOWN: usize = 20;
/// The pause between two looks at the ranks. With several runners it grows while no rank enters a fence.
const PAUSES: [Duration; 2] = [Duration::from_micros(500), Duration::from_millis(20)];

const FEATURE_NAMES: [(u32, &str); 7] = [
    (FEATURE_REMOTE_MEMORY, "remote memory"),
    (FEATURE_ATOMICS, "atomics"),
    (FEATURE_OFFLOADED_MEMORY, "offloaded memory"),
    (FEATURE_OFFLOADED_ATOMICS, "offloaded atomics"),
    (FEATURE_MAPPED_MEMORY, "mapped memory"),
    (FEATURE_COLLECTIVES, "collectives"),
    (FEATURE_DEATH_NOTICE, "notice of deaths"),
];

/// The suite, for one backend.
pub struct Suite<'a> {
    /// A program, with its arguments, that calls [`serve`].
    pub program: PathBuf,
    pub arguments: Vec<OsString>,
    pub runners: &'a Runners,
    pub seed: u64,
    pub effort: Effort,
    /// How long a case may go without progress.
    pub time_limit: Duration,
    /// Called often while a job runs.
    pub tick: &'a dyn Fn(),
}

/// How a job ended.
struct Outcome {
    trouble: Option<Trouble>,
    output: String,
    result: Option<Vec<u8>>,
}

impl Outcome {
    fn result<T: DeserializeOwned>(&self) -> Option<T> {
        postcard::from_bytes(self.result.as_ref()?).ok()
    }
}

impl Suite<'_> {
    /// The backend's `FEATURE_` bits, or why it cannot be opened. It is an error if it cannot even be loaded.
    pub fn features(&self) -> io::Result<Result<u32, String>> {
        let outcome = self.play(Task::Probe, 2, &[], 0, self.time_limit)?;
        match outcome.trouble {
            Some(Trouble::Unloadable(cause)) => Err(io::Error::other(cause)),
            Some(Trouble::Failed(_, cause) | Trouble::Skipped(cause)) => Ok(Err(cause)),
            None => Ok(outcome.result().ok_or_else(|| "it gave no features".into())),
        }
    }

    /// Runs one case, and returns the last of its output too. If the features are not known, it is run whatever it needs.
    pub fn run(&self, case: &Case, features: Option<u32>) -> io::Result<(Ending, String)> {
        let lacking = case.needs & !features.unwrap_or(!0);
        if let Some((_, name)) = FEATURE_NAMES.iter().find(|(bit, _)| lacking & bit != 0) {
            return Ok((Ending::Skipped(format!("the backend does not claim {name}")), String::new()));
        }
        let (task, limit) = (Task::Case(case.name.into()), self.time_limit * case.slowness);
        let Outcome { trouble, output, .. } =
            self.play(task, case.ranks, case.settings, features.unwrap_or(0), limit)?;
        let ending = match trouble {
            None => Ending::Passed,
            Some(Trouble::Skipped(why)) => Ending::Skipped(why),
            Some(Trouble::Unloadable(seen)) => Ending::Failed { rule: Rule::Open, seen },
            Some(Trouble::Failed(rule, seen)) => {
                Ending::Failed { rule: rule.as_deref().and_then(Rule::named).unwrap_or(case.rule), seen }
            }
        };
        Ok((ending, output))
    }

    /// Runs one measurement, with these settings on top of the user's.
    pub(crate) fn measure(
        &self,
        request: bench::Request,
        ranks: u32,
        settings: &[(&str, &str)],
        features: u32,
    ) -> io::Result<bench::Answer> {
        let outcome = self.play(Task::Bench(request), ranks, settings, features, self.time_limit)?;
        match &outcome.trouble {
            Some(Trouble::Failed(_, cause) | Trouble::Skipped(cause) | Trouble::Unloadable(cause)) => {
                Err(io::Error::other(format!("{cause}\n{}", outcome.output).trim_end()))
            }
            None => outcome.result().ok_or_else(|| io::Error::other("rank 0 gave no result")),
        }
    }

    fn play(
        &self,
        task: Task,
        ranks: u32,
        settings: &[(&str, &str)],
        features: u32,
        limit: Duration,
    ) -> io::Result<Outcome> {
        let (runners, dealt) = (self.runners, self.runners.deal(ranks));
        let nodes = dealt.iter().map(|runner| runners.node_of(*runner)).collect();
        let job_name = runners.agree(random_job_name())?;
        // A rank that can say what it waited for gives up before the runner does.
        let orders =
            Orders { task, job_name, seed: self.seed, effort: self.effort, patience: limit / 2, features, nodes };
        let own_ranks: Vec<u32> = (0..ranks).filter(|rank| dealt[*rank as usize] == runners.own()).collect();
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).envs(settings.iter().copied());
        if runners.count() == 1 {
            command.env("WEFT_JOB_LAUNCHER_PID", std::process::id().to_string());
        }
        let interruption = Interruption::defer()?;
        let mut job = Job::start(&mut command, &orders, &own_ranks, runners.count() == 1)?;

        let mut pause = PAUSES[0];
        let (reported, idle) = loop {
            interruption.check()?;
            let (news, idle): (Vec<_>, Vec<Duration>) =
                runners.share((job.look()?, job.idle_time()))?.into_iter().unzip();
            let idle = idle.into_iter().min().unwrap_or_default();
            let mut has_moved = false;
            for (_, news) in (0..).zip(&news).filter(|(runner, _)| *runner != runners.own()) {
                has_moved |= job.copy(news)?;
            }
            let is_over = news.iter().all(|news| news.has_ended) || news.iter().any(|news| news.has_crashed);
            let reported = news.into_iter().find_map(|news| news.trouble);
            if is_over || reported.is_some() || idle > limit {
                break (reported, idle);
            }

            (self.tick)();
            pause = if has_moved { PAUSES[0] } else { (pause + pause / 16).min(PAUSES[1]) };
            std::thread::sleep(pause);
        };
        job.freeze();
        runners.share(())?;
        // A long call is a hang only if it has held everything up.
        let findings = runners.share(job.end(if idle > limit / 4 { limit / 4 } else { Duration::MAX })?)?;
        let output = last_lines(findings.iter().flat_map(|found| found.output.lines()));
        Ok(Outcome {
            trouble: first_cause(reported, findings, limit),
            output,
            result: job.read(&publication(0, RESULT)),
        })
    }
}

/// What a rank reports may only follow from another's crash or hang, so those come first.
fn first_cause(reported: Option<Trouble>, findings: Vec<Findings>, limit: Duration) -> Option<Trouble> {
    let mut running: Vec<_> = findings.iter().flat_map(|found| found.running.clone()).collect();
    running.sort();
    let crash = findings.iter().find_map(|found| found.crash.clone()).map(|seen| Trouble::Failed(None, seen));
    let standstill = || {
        let ranks = name_ranks(running.iter().map(|(rank, _)| *rank));
        (!running.is_empty())
            .then(|| Trouble::Failed(None, format!("{ranks} had not ended after {limit:?} without progress")))
    };
    let mut cause =
        crash.or_else(|| findings.into_iter().find_map(|found| found.hang)).or(reported).or_else(standstill);
    if let Some(Trouble::Failed(_, seen)) = &mut cause {
        seen.extend(running.into_iter().filter_map(|(rank, wait)| Some(format!("\nmeanwhile, rank {rank} {}", wait?))));
    }
    cause
}

/// Each line comes once.
fn last_lines<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    let mut seen = std::collections::HashSet::new();
    let lines: Vec<&str> = lines.filter(|line| !line.is_empty() && seen.insert(*line)).collect();
    lines[lines.len().saturating_sub(LINES_SHOWN)..].join("\n")
}
