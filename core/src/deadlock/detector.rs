//! The launcher's side: when to ask, and what the answers prove. It does no I/O and reads no clock.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::{Snapshot, picture};
use crate::group::name_ranks;

/// The line that asks a rank for its snapshot.
pub const QUESTION: &str = "?";
/// The pause after a round that shows nothing, and after one that looks like a deadlock.
const REST: Duration = Duration::from_secs(1);
const SECOND_LOOK: Duration = Duration::from_millis(250);
/// How long nothing may arrive before that is worth a warning.
const STANDSTILL: Duration = Duration::from_secs(30);

/// A report for the user.
pub enum Finding {
    Deadlock(String),
    /// Nothing moves, but messages are in flight. A slow link looks the same, so the job may go on.
    Standstill(String),
}

/// The round before, in which every rank was stuck.
struct Suspicion {
    answers: Vec<Option<Snapshot>>,
    /// When they first looked so; `None` once that has been reported.
    since: Option<Instant>,
}

pub struct Detector {
    /// Who has a question unanswered. No one is asked twice, so a rank that never sleeps gathers no backlog.
    asked: Vec<bool>,
    /// The answers of the latest round.
    answers: Vec<Option<Snapshot>>,
    missing: usize,
    /// The ranks that a job which survives has lost. The messages that they sent and took are in no answer.
    ended: BTreeSet<u32>,
    suspicion: Option<Suspicion>,
    due: Option<Instant>,
}

impl Detector {
    pub fn new(size: usize, now: Instant) -> Self {
        let (missing, ended, suspicion) = Default::default();
        Self { asked: vec![false; size], answers: vec![None; size], missing, ended, suspicion, due: Some(now + REST) }
    }

    /// The job goes on without this rank.
    pub fn go_on_without(&mut self, rank: u32, now: Instant) {
        self.ended.insert(rank);
        (self.asked[rank as usize], self.answers[rank as usize]) = (false, None);
        (self.suspicion, self.due) = (None, Some(now + REST));
    }

    /// When the next round should begin; `None` while one is under way.
    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    /// Begins a round, and returns the ranks to send [`QUESTION`] to. It may also be called before it is due.
    pub fn begin_round(&mut self) -> Vec<u32> {
        // An answer that is on its way now may be older than the last round, and so cannot confirm it.
        if self.due.take().is_none() {
            self.suspicion = None;
        }
        self.answers.fill(None);
        self.missing = self.answers.len() - self.ended.len();
        (0..)
            .zip(&mut self.asked)
            .filter(|(rank, _)| !self.ended.contains(rank))
            .filter_map(|(rank, asked)| (!std::mem::replace(asked, true)).then_some(rank))
            .collect()
    }

    /// Takes a rank's answer.
    pub fn hear(&mut self, rank: u32, line: &str, now: Instant) -> Option<Finding> {
        self.record(rank, line).then(|| self.judge(now))?
    }

    /// True if that completes the round.
    pub(crate) fn record(&mut self, rank: u32, line: &str) -> bool {
        if !self.asked.get_mut(rank as usize).is_some_and(std::mem::take) {
            return false;
        }
        self.answers[rank as usize] = Snapshot::from_line(line, self.answers.len());
        self.missing -= 1;
        self.missing == 0
    }

    pub(crate) fn answers(&mut self) -> impl Iterator<Item = &mut Snapshot> {
        self.answers.iter_mut().flatten()
    }

    pub(crate) fn judge(&mut self, now: Instant) -> Option<Finding> {
        let stuck =
            |answer: &Option<Snapshot>| answer.as_ref().is_some_and(|it| it.stuck && it.other_threads.is_empty());
        let in_flight =
            self.answers.iter().flatten().fold(0u64, |sum, it| sum.wrapping_add(it.started).wrapping_sub(it.ended));
        self.due = Some(now + REST);
        match &mut self.suspicion {
            Some(Suspicion { answers, since }) if *answers == self.answers && !self.ended.is_empty() => {
                since.take_if(|since| now - *since >= STANDSTILL)?;
                Some(Finding::Standstill(format!(
                    "warning: every survivor has waited {STANDSTILL:?}; has a rank met the death of {}, and not revoked \
                     the communicator?\n{}",
                    name_ranks(self.ended.iter().copied()),
                    self.picture()
                )))
            }
            Some(Suspicion { answers, .. }) if *answers == self.answers && in_flight == 0 => Some(Finding::Deadlock(
                format!("deadlock: every rank waits, and no message is on its way\n{}", self.picture()),
            )),
            Some(Suspicion { answers, since }) if *answers == self.answers => {
                since.take_if(|since| now - *since >= STANDSTILL)?;
                Some(Finding::Standstill(format!(
                    "warning: every rank has waited {STANDSTILL:?} for messages that left and have not arrived; \
                     is the network cut?\n{}",
                    self.picture()
                )))
            }
            _ => {
                let suspicious = (0..).zip(&self.answers).all(|(rank, it)| stuck(it) || self.ended.contains(&rank));
                self.suspicion = suspicious.then(|| Suspicion { answers: self.answers.clone(), since: Some(now) });
                if suspicious && in_flight == 0 {
                    self.due = Some(now + SECOND_LOOK);
                }
                None
            }
        }
    }

    /// What the latest round has shown so far, in indented lines.
    pub fn picture(&self) -> String {
        picture::draw(&self.answers, &self.ended)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Whether rounds of these answers, one from each rank, end in an alarm.
    fn alarms(rounds: &[[&str; 2]]) -> bool {
        let mut detector = Detector::new(2, Instant::now());
        rounds.iter().any(|answers| {
            detector.begin_round();
            let answers = (0..).zip(answers).filter(|(_, line)| !line.is_empty());
            answers.filter_map(|(rank, line)| detector.hear(rank, line, Instant::now())).count() > 0
        })
    }

    const STUCK: [&str; 2] = ["5 3 1 1\tw1 on @", "9 1 3 1\tw0 on @"];

    #[test]
    fn an_alarm_needs_two_like_rounds_in_a_row() {
        assert!(alarms(&[STUCK, STUCK]));
        assert!(!alarms(&[STUCK]));
        assert!(!alarms(&[STUCK, ["6 3 1 1\tw1 on @", STUCK[1]]]));
        assert!(!alarms(&[STUCK, [STUCK[0], ""], STUCK]));
    }

    #[test]
    fn a_message_in_flight_a_free_thread_or_a_silent_rank_prevents_it() {
        for other in ["9 1 2 1", "9 1 3 1\to77", "9 1 3 0", "", "rubbish"] {
            assert!(!alarms(&[[STUCK[0], other]; 4]), "{other}");
        }
    }

    #[test]
    fn a_message_that_never_arrives_draws_one_warning_and_no_alarm() {
        let began = Instant::now();
        let mut detector = Detector::new(1, began);
        let findings = (0..100).filter_map(|second| {
            detector.begin_round();
            let finding = detector.hear(0, "5 3 2 1\tw0 on @", began + Duration::from_secs(second))?;
            Some((second, matches!(finding, Finding::Standstill(_))))
        });
        assert_eq!(findings.collect::<Vec<_>>(), [(30, true)]);
    }

    #[test]
    fn survivors_that_wait_in_vain_draw_one_warning_and_no_alarm() {
        let began = Instant::now();
        let mut detector = Detector::new(2, began);
        detector.begin_round();
        detector.go_on_without(1, began);
        let findings = (0..100).filter_map(|second| {
            detector.begin_round();
            detector.hear(0, "5 3 3 1\tw0 on @", began + Duration::from_secs(second))
        });
        assert!(matches!(&findings.collect::<Vec<_>>()[..], [Finding::Standstill(it)] if it.contains("rank 1: ended")));
    }

    proptest! {
        #[test]
        fn fuzz_answers(lines in prop::collection::vec((0..4u32, r"(1 0 0 1|\PC{0,9})(\t[townx][0-9]{0,2} ?(@|\PC){0,3}){0,3}"), 0..12)) {
            let mut detector = Detector::new(3, Instant::now());
            for (rank, line) in lines {
                detector.begin_round();
                prop_assert!(detector.hear(rank, &line, Instant::now()).is_none());
                prop_assert!(detector.picture().lines().all(|line| line.starts_with("  ")));
                if let Some(snapshot) = Snapshot::from_line(&line, 3) {
                    prop_assert_eq!(Snapshot::from_line(&snapshot.to_line(), 3), Some(snapshot));
                }
            }
        }
    }
}
