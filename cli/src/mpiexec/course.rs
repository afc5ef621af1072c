//! The course of a job towards its end: which failure counts, when the ranks are killed, and when to stop waiting.
//! It does no I/O and reads no clock. Its phases only go forwards, and the ranks are swept away exactly once.

use std::collections::HashMap;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use weft_core::launch::exit_status;

use super::failure::Failure;
use super::pmi::Stage;
use super::signals;

/// After an abort: time for its message to arrive, and for the death of a rank that may have caused it.
const ABORT_GRACE: Duration = Duration::from_millis(50);
/// The same after an abort over a lost peer, whose network library may close its sockets well before the process ends.
const LOSS_GRACE: Duration = Duration::from_secs(1);
/// `MPI_ERR_PROC_ABORTED`, in the standard ABI and in MPICH's.
const LOSS_CODES: [i32; 2] = [58, 76];
/// How long the ranks' own children may outlive a job that went well.
const STRAGGLER_GRACE: Duration = Duration::from_secs(2);
/// How long a job that was told to stop may take over its last output.
const LAST_WORDS: Duration = Duration::from_secs(2);
const TIMED_OUT: u8 = 124;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Running,
    /// This rank has aborted; the rest are killed at the given time.
    Aborting(u32, Instant),
    /// The ranks have been passed a signal, and are killed at the given time.
    Stopping(Instant),
    /// The agents are yet to be told to clean up, with this much patience.
    Ended(Duration),
    /// The agents are cleaning up.
    Sweeping,
    /// Only the output is left.
    Flushing,
}

/// What the supervisor has to do next.
#[derive(Debug, PartialEq)]
pub enum Step {
    /// The time limit has passed: show what the ranks wait for, and then call [`Course::end`].
    ShowOverdue,
    /// Have the agents kill what still runs after this long.
    Sweep(Duration),
    /// Close the links, and print the failure behind the last output.
    Flush,
    /// Leave, though output or a host is stuck.
    Leave,
}

pub struct Course {
    phase: Phase,
    failure: Option<Failure>,
    exited: Vec<bool>,
    running: usize,
    /// The first rank that ended without ending the job.
    departed: Option<u32>,
    /// What is to blame if one of these ranks ends before `MPI_Finalize`.
    excuses: HashMap<u32, Failure>,
    time_limit: Option<(Duration, Instant)>,
    last_moment: Option<Instant>,
}

impl Course {
    pub fn new(size: usize, time_limit: Option<Duration>, now: Instant) -> Self {
        Self {
            phase: Phase::Running,
            failure: None,
            exited: vec![false; size],
            running: size,
            departed: None,
            excuses: HashMap::new(),
            time_limit: time_limit.map(|limit| (limit, now + limit)),
            last_moment: None,
        }
    }

    /// Whether nothing has begun to end the job.
    pub fn is_running(&self) -> bool {
        self.phase == Phase::Running
    }

    /// The first failure.
    pub fn failure(&self) -> Option<&Failure> {
        self.failure.as_ref()
    }

    /// A rank that no later barrier can include.
    pub fn departed(&self) -> Option<u32> {
        self.departed
    }

    /// When time alone will bring the next step.
    pub fn due(&self) -> Option<Instant> {
        [self.kill_time(), self.time_limit.map(|(_, time)| time), self.last_moment].into_iter().flatten().min()
    }

    /// Each step is given once. `swept` says that no agent is at work any more.
    pub fn next_step(&mut self, now: Instant, swept: bool) -> Option<Step> {
        if self.kill_time().is_some_and(|time| time <= now) {
            self.end();
        }
        match self.phase {
            Phase::Ended(patience) => {
                self.phase = Phase::Sweeping;
                Some(Step::Sweep(patience))
            }
            _ if self.last_moment.is_some_and(|time| time <= now) => Some(Step::Leave),
            Phase::Sweeping if swept => {
                self.phase = Phase::Flushing;
                Some(Step::Flush)
            }
            _ => {
                let (limit, _) = self.time_limit.take_if(|(_, time)| *time <= now)?;
                self.blame(Failure::new(TIMED_OUT, format!("the job ran past its time limit of {limit:?}")));
                self.last_moment = Some(now + LAST_WORDS);
                Some(Step::ShowOverdue)
            }
        }
    }

    /// Ends the job at once.
    pub fn end(&mut self) {
        self.end_within(Duration::ZERO);
    }

    pub fn fail(&mut self, failure: Failure) {
        self.blame(failure);
        self.end();
    }

    pub fn abort(&mut self, rank: u32, who: &str, code: i32, now: Instant) {
        if self.is_running() {
            let own = Failure::new(exit_status(code), format!("{who} aborted the job with code {code}"));
            let excuse = self.excuses.remove(&rank);
            self.blame(excuse.unwrap_or(own));
            self.phase = Phase::Aborting(rank, now + if LOSS_CODES.contains(&code) { LOSS_GRACE } else { ABORT_GRACE });
        }
    }

    /// `mpiexec` has got a signal to stop. If that was passed on, the ranks have `grace` to end by themselves.
    pub fn stop(&mut self, signal: i32, grace: Option<Duration>, now: Instant) {
        self.blame(Failure::of_signal(signal, format!("stopped by {}", signals::describe(signal))));
        match grace {
            Some(grace) if self.is_running() => self.phase = Phase::Stopping(now + grace),
            _ => self.end(),
        }
        self.last_moment = Some(now + grace.unwrap_or_default() + LAST_WORDS);
    }

    pub fn excuse(&mut self, rank: u32, cause: Failure) {
        self.excuses.insert(rank, cause);
    }

    /// A rank has ended at `stage`.
    pub fn bury(&mut self, rank: u32, who: &str, status: ExitStatus, stage: Stage) {
        if std::mem::replace(&mut self.exited[rank as usize], true) {
            return;
        }
        self.running -= 1;
        let excuse = self.excuses.remove(&rank).filter(|_| stage != Stage::Finalized);
        match (self.phase, excuse.or_else(|| Failure::of_exit(who, status, stage))) {
            (Phase::Running, None) => _ = self.departed.get_or_insert(rank),
            // No one waits for it any more, so the others may finish their work.
            (Phase::Running, Some(failure)) if stage == Stage::Finalized && status.signal().is_none() => {
                self.blame(failure);
                self.departed.get_or_insert(rank);
            }
            (Phase::Running, Some(failure)) => self.fail(failure),
            // A rank that sees its peer die aborts, and that news can come first.
            (Phase::Aborting(aborter, _), Some(failure)) if aborter != rank && stage != Stage::Finalized => {
                self.failure = Some(failure);
                self.end();
            }
            _ => {}
        }
        if self.running == 0 {
            self.end_within(if self.is_running() { STRAGGLER_GRACE } else { Duration::ZERO });
        }
    }

    fn blame(&mut self, failure: Failure) {
        self.failure.get_or_insert(failure);
    }

    fn end_within(&mut self, patience: Duration) {
        if matches!(self.phase, Phase::Running | Phase::Aborting(..) | Phase::Stopping(_)) {
            self.phase = Phase::Ended(patience);
        }
    }

    fn kill_time(&self) -> Option<Instant> {
        match self.phase {
            Phase::Aborting(_, time) | Phase::Stopping(time) => Some(time),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AT_ONCE: Option<Step> = Some(Step::Sweep(Duration::ZERO));

    #[test]
    fn a_death_outranks_the_abort_that_it_caused() {
        let now = Instant::now();
        let mut course = Course::new(3, None, now);
        course.abort(0, "rank 0", LOSS_CODES[0], now);
        assert_eq!(course.next_step(now + ABORT_GRACE, false), None);
        course.bury(2, "rank 2", ExitStatus::from_raw(libc::SIGKILL), Stage::Inside);
        assert_eq!(course.next_step(now, false), AT_ONCE);
        course.bury(1, "rank 1", ExitStatus::from_raw(libc::SIGTERM), Stage::Inside);
        assert_eq!(course.failure().unwrap().message, "rank 2 was killed by signal 9 (SIGKILL)");
        assert_eq!([false, true, true].map(|swept| course.next_step(now, swept)), [None, Some(Step::Flush), None]);
    }

    #[test]
    fn a_stopped_job_is_killed_after_its_grace_and_left_if_it_sticks() {
        let (now, grace) = (Instant::now(), Duration::from_secs(5));
        let mut course = Course::new(1, None, now);
        course.stop(libc::SIGINT, Some(grace), now);
        let steps = [(); 2].map(|()| course.next_step(course.due().unwrap(), false));
        assert_eq!(steps, [AT_ONCE, Some(Step::Leave)]);
        assert_eq!((course.due(), course.failure().unwrap().status), (Some(now + grace + LAST_WORDS), 130));
    }
}
