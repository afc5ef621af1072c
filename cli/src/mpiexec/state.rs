//! The job's state machine: which failure counts, when the ranks are killed, and when to stop waiting.
//! It does no I/O and reads no clock. Its phases only go forwards, and the ranks are swept away exactly once.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use weft_core::launch::wire::LOSS_CODES;
use weft_core::launch::{exit_status, name_ranks};

use super::failure::Failure;
use super::pmi::Stage;
use super::signals;

/// After an abort: time for its message to arrive, and for the death of a rank that may have caused it.
const ABORT_GRACE: Duration = Duration::from_millis(50);
/// The same after an abort over a lost peer, whose network library may close its sockets well before the process ends.
const LOSS_GRACE: Duration = Duration::from_secs(1);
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
    /// The proxies are yet to be told to clean up, with this much patience.
    Ended(Duration),
    /// The proxies are cleaning up.
    Sweeping,
    /// Only the output is left.
    Flushing,
}

/// What the death of a rank does to its job.
#[derive(Clone, Copy, PartialEq)]
pub enum OnDeath {
    End,
    /// The others go on, and the job counts as failed.
    GoOn,
    /// The same, but it counts as failed only if no rank survives.
    Forgive,
}

/// What the supervisor has to do next.
#[derive(Debug, PartialEq)]
pub enum Step {
    /// The time limit has passed: show what the ranks wait for, and then call [`JobState::end`].
    TimeLimit,
    /// Have the proxies kill what still runs after this long.
    Sweep(Duration),
    /// Close the links, and print the failure behind the last output.
    Flush,
    /// Leave, though output or a host is stuck.
    Leave,
}

pub struct JobState {
    phase: Phase,
    failure: Option<Failure>,
    /// How each rank has ended, if it has.
    exits: Vec<Option<ExitStatus>>,
    running: usize,
    on_death: OnDeath,
    /// The first death that was forgiven, and whether any rank has come to a proper end.
    forgiven: Option<Failure>,
    has_survivor: bool,
    is_overdue: bool,
    /// The first rank that ended without ending the job.
    departed: Option<u32>,
    /// What is to blame if one of these ranks ends before `MPI_Finalize`.
    excuses: HashMap<u32, Failure>,
    time_limit: Option<(Duration, Instant)>,
    last_moment: Option<Instant>,
}

impl JobState {
    pub fn new(time_limit: Option<Duration>, on_death: OnDeath, now: Instant) -> Self {
        Self {
            phase: Phase::Running,
            failure: None,
            exits: Vec::new(),
            running: 0,
            on_death,
            forgiven: None,
            has_survivor: false,
            is_overdue: false,
            departed: None,
            excuses: HashMap::new(),
            time_limit: time_limit.map(|limit| (limit, now + limit)),
            last_moment: None,
        }
    }

    pub fn start(&mut self, size: usize) {
        (self.exits, self.running) = (vec![None; size], size);
    }

    pub fn has_live_ranks(&self) -> bool {
        self.running > 0
    }

    /// Whether the time limit has passed.
    pub fn is_overdue(&self) -> bool {
        self.is_overdue
    }

    /// Gives a job that was told to stop this much longer for its last output.
    pub fn extend(&mut self, by: Duration) {
        self.last_moment = self.last_moment.map(|time| time + by);
    }

    /// A line for each way in which ranks have ended.
    pub fn endings(&self) -> Vec<String> {
        let mut ranks: BTreeMap<String, Vec<u32>> = BTreeMap::new();
        for (rank, exit) in (0..).zip(&self.exits) {
            let ending = match exit.map(|status| (status.code(), status.signal().unwrap_or(0))) {
                Some((Some(code), _)) => format!("exit status {code}"),
                Some((None, signal)) => signals::describe(signal),
                None => "ended by mpiexec".into(),
            };
            ranks.entry(ending).or_default().push(rank);
        }
        let mut ranks: Vec<_> = ranks.into_iter().collect();
        ranks.sort_by_key(|(_, ranks)| ranks[0]);
        ranks.into_iter().map(|(ending, ranks)| format!("{}: {ending}", name_ranks(ranks))).collect()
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

    /// Each step is given once. `swept` says that no proxy is at work any more.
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
                (self.last_moment, self.is_overdue) = (Some(now + LAST_WORDS), true);
                Some(Step::TimeLimit)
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

    /// If `rank` ends before `MPI_Finalize`, that is put down to `cause`.
    pub fn excuse(&mut self, rank: u32, cause: Failure) {
        self.excuses.insert(rank, cause);
    }

    /// Whether the job goes on if a rank dies now.
    pub fn survives(&self) -> bool {
        self.on_death != OnDeath::End && self.is_running()
    }

    /// In a job that survives: these ranks are gone with their host.
    pub fn ranks_lost(&mut self, ranks: &[u32], failure: Failure) {
        for rank in ranks.iter().filter(|rank| self.exits[**rank as usize].is_none()).collect::<Vec<_>>() {
            self.excuses.insert(*rank, Failure::new(failure.status, &failure.message));
            self.rank_exited(*rank, "", ExitStatus::from_raw(libc::SIGKILL), Stage::Inside);
        }
    }

    /// A rank has ended at `stage`. Returns what has happened to it, if it has died and the job goes on.
    pub fn rank_exited(&mut self, rank: u32, who: &str, status: ExitStatus, stage: Stage) -> Option<String> {
        if self.exits[rank as usize].replace(status).is_some() {
            return None;
        }
        self.running -= 1;
        let mut death = None;
        let excuse = self.excuses.remove(&rank).filter(|_| stage != Stage::Finalized);
        match (self.phase, excuse.or_else(|| Failure::of_exit(who, status, stage))) {
            (Phase::Running, Some(failure)) if self.survives() && stage != Stage::Finalized => {
                // The survivors may have ended before this news comes.
                death = Some(failure.message.clone()).filter(|_| self.running > 0 || self.has_survivor);
                let first = if self.on_death == OnDeath::Forgive { &mut self.forgiven } else { &mut self.failure };
                first.get_or_insert(failure);
            }
            // Once a rank is finalized, being killed costs the job nothing.
            (Phase::Running, Some(failure))
                if self.on_death == OnDeath::Forgive && status.signal() == Some(libc::SIGKILL) =>
            {
                death = Some(failure.message);
            }
            (Phase::Running, failure) if self.survives() => {
                self.has_survivor = true;
                failure.into_iter().for_each(|failure| self.blame(failure));
            }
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
            self.failure = self.failure.take().or(self.forgiven.take().filter(|_| !self.has_survivor));
            self.end_within(if self.is_running() { STRAGGLER_GRACE } else { Duration::ZERO });
        }
        death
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
        let mut state = JobState::new(None, OnDeath::End, now);
        state.start(3);
        state.abort(0, "rank 0", LOSS_CODES[0], now);
        assert_eq!(state.next_step(now + ABORT_GRACE, false), None);
        state.rank_exited(2, "rank 2", ExitStatus::from_raw(libc::SIGKILL), Stage::Inside);
        assert_eq!(state.next_step(now, false), AT_ONCE);
        state.rank_exited(1, "rank 1", ExitStatus::from_raw(libc::SIGTERM), Stage::Inside);
        assert_eq!(state.failure().unwrap().message, "rank 2 was killed by signal 9 (SIGKILL)");
        assert_eq!([false, true, true].map(|swept| state.next_step(now, swept)), [None, Some(Step::Flush), None]);
    }

    #[test]
    fn a_death_is_forgiven_only_if_a_rank_survives() {
        for (last, stage, status) in [(0, Stage::Finalized, None), (libc::SIGSEGV, Stage::Inside, Some(137))] {
            let mut state = JobState::new(None, OnDeath::Forgive, Instant::now());
            state.start(2);
            assert!(state.rank_exited(1, "rank 1", ExitStatus::from_raw(libc::SIGKILL), Stage::Inside).is_some());
            assert!(state.is_running());
            state.rank_exited(0, "rank 0", ExitStatus::from_raw(last), stage);
            assert_eq!(state.failure().map(|failure| failure.status), status);
        }
    }

    #[test]
    fn a_death_is_told_though_the_survivors_end_first() {
        let mut state = JobState::new(None, OnDeath::Forgive, Instant::now());
        state.start(2);
        state.rank_exited(0, "rank 0", ExitStatus::from_raw(0), Stage::Finalized);
        let death = state.rank_exited(1, "rank 1", ExitStatus::from_raw(libc::SIGKILL), Stage::Inside);
        assert_eq!(death.as_deref(), Some("rank 1 was killed by signal 9 (SIGKILL)"));
        assert!(state.failure().is_none());
    }

    #[test]
    fn a_stopped_job_is_killed_after_its_grace_and_left_if_it_sticks() {
        let (now, grace) = (Instant::now(), Duration::from_secs(5));
        let mut state = JobState::new(None, OnDeath::End, now);
        state.stop(libc::SIGINT, Some(grace), now);
        let steps = [(); 2].map(|()| state.next_step(state.due().unwrap(), false));
        assert_eq!(steps, [AT_ONCE, Some(Step::Leave)]);
        assert_eq!((state.due(), state.failure().unwrap().status), (Some(now + grace + LAST_WORDS), 130));
    }
}
