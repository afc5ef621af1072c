//! When to question the ranks: regularly for the deadlock detector, and at once when the user wants a picture.

use std::time::{Duration, Instant};

use weft_core::deadlock::{Detector, Finding};

/// How long a picture waits for answers. A rank that gives none is not asleep in MPI.
const EXPOSURE: Duration = Duration::from_millis(500);

pub struct Probe {
    detector: Detector,
    picture_due: Option<Instant>,
}

pub enum Duty {
    Ask(Vec<u32>),
    Show(String),
}

impl Probe {
    pub fn new(size: usize) -> Self {
        Self { detector: Detector::new(size, Instant::now()), picture_due: None }
    }

    /// Takes a rank's answer.
    pub fn hear(&mut self, rank: u32, line: &str) -> Option<Finding> {
        self.detector.hear(rank, line, Instant::now())
    }

    pub fn go_on_without(&mut self, rank: u32) {
        self.detector.go_on_without(rank, Instant::now());
    }

    pub fn want_picture(&mut self) -> Duty {
        self.picture_due = Some(Instant::now() + EXPOSURE);
        Duty::Ask(self.detector.begin_round())
    }

    /// No regular round begins while a picture is wanted, since it would wipe the answers.
    pub fn due(&self) -> Option<Instant> {
        self.picture_due.or(self.detector.due())
    }

    /// What is to be done now that it is due.
    pub fn duty(&mut self) -> Duty {
        match self.picture_due.take() {
            Some(_) => Duty::Show(self.detector.picture()),
            None => Duty::Ask(self.detector.begin_round()),
        }
    }
}
