//! The suite for accelerators. Each case checks one rule, in a process of its own, so that a crash or a hang is a result.

mod cases;
mod neighbour;

use std::ffi::OsString;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::process::{Signal, set_parent_process_death_signal};
use weft_backend::accelerator::instance::Instance;
use weft_backend::accelerator::registry::Plugin;

use crate::case::Verdict;
use crate::report::{Ending, Stated};
pub use cases::CASES;

/// Tells a process its part: a seed, a space, and a case's name or [`NEIGHBOUR`].
const PART: &str = "WEFT_JOB_ACCELERATOR_CASE";
const NEIGHBOUR: &str = "neighbour";
/// The exit statuses of a case that has come to its end, and has not passed. What it saw is its last line of output.
const FAILED: i32 = 70;
const SKIPPED: i32 = 77;

#[derive(Clone, Copy)]
pub struct Case {
    pub name: &'static str,
    pub rule: &'static str,
    /// `Some` says which optional call the accelerator has refused.
    body: fn(&Instance, &mut fastrand::Rng) -> Verdict<Option<&'static str>>,
}

impl Stated for Case {
    fn name(&self) -> &'static str {
        self.name
    }

    fn text(&self) -> &'static str {
        self.rule
    }
}

/// If this process is one of a case, plays its part and never returns.
pub fn serve(plugin: &Path) {
    let Some((seed, part)) =
        env::var(PART).ok().and_then(|it| it.split_once(' ').map(|(a, b)| (a.to_owned(), b.to_owned())))
    else {
        return;
    };
    let play = || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        let accelerator = Instance::open(Plugin::load(plugin)?, None)?;
        match CASES.iter().find(|case| case.name == part) {
            Some(case) => (case.body)(&accelerator, &mut fastrand::Rng::with_seed(seed.parse()?)),
            None => neighbour::serve(&accelerator).map(|()| None),
        }
    };
    let (status, last_line) = match play() {
        Ok(None) => std::process::exit(0),
        Ok(Some(refused)) => (SKIPPED, format!("it refuses `{refused}`")),
        Err(violation) => (FAILED, violation.seen),
    };
    eprintln!("\n{}", last_line.replace('\n', " "));
    std::process::exit(status)
}

pub struct Suite {
    /// With its arguments, a command that calls [`serve`].
    pub program: PathBuf,
    pub arguments: Vec<OsString>,
    pub seed: u64,
    pub time_limit: Duration,
}

impl Suite {
    /// How a case has ended, and what its processes wrote.
    pub fn run(&self, case: &Case) -> io::Result<(Ending<Case>, String)> {
        let mut log = tempfile::tempfile()?;
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).env(PART, format!("{} {}", self.seed, case.name));
        let mut child = command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?).spawn()?;
        let began = Instant::now();
        let status = loop {
            match child.try_wait()? {
                Some(status) => break Some(status),
                None if began.elapsed() > self.time_limit => break child.kill().and(child.wait()).map(|_| None)?,
                None => thread::sleep(Duration::from_millis(2)),
            }
        };
        let mut bytes = Vec::new();
        log.rewind().and_then(|()| log.read_to_end(&mut bytes))?;
        let output = String::from_utf8_lossy(&bytes);
        let (before, last) = output.trim_end().rsplit_once('\n').unwrap_or_default();
        let failed = |seen: String| Ending::Failed { rule: *case, seen };
        let (ending, output) = match status.map(|status| (status, status.code())) {
            Some((_, Some(0))) => (Ending::Passed, &*output),
            Some((_, Some(SKIPPED))) => (Ending::Skipped(last.into()), before),
            Some((_, Some(FAILED))) => (failed(last.into()), before),
            Some((status, _)) => (failed(format!("its process ended with {status}")), &*output),
            None => (failed(format!("it had not ended after {} seconds", self.time_limit.as_secs())), &*output),
        };
        Ok((ending, output.trim().into()))
    }
}
