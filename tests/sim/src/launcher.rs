//! The simulated launcher: values, fences, and the deadlock detector, which it runs at random moments.

use std::collections::HashMap;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::Instant;

use weft_core::deadlock::{Detector, Finding};
use weft_core::launch::{DeathNotices, Heard, Launcher, NodeMap, Watcher};
use weft_core::system::System;
use weft_core::{Result, error};

use crate::obituary::Notices;
use crate::schedule::{Condition, switch_threads};
use crate::system::{Kernel, LIFELINE, QUESTIONS};
use crate::world::{self, World};

/// The steps between rounds of the detector, on average, for each rank.
const ROUND_EVERY: usize = 30;
/// Enough for an alarm, if one is due.
const LAST_ROUNDS: u32 = 3;

pub struct Board {
    values: HashMap<(u32, String), Vec<u8>>,
    /// How many fences each rank has entered, and all together.
    entered: Vec<usize>,
    entries: usize,
    /// The launcher has ended the job because this rank died.
    gone: Option<u32>,
    detector: Detector,
    /// The detector reads no clock, and needs only this one moment.
    began: Instant,
    asked: Vec<bool>,
    /// How many rounds were begun only because no rank could run.
    last_rounds: u32,
}

impl Board {
    pub fn new(size: usize) -> Self {
        let began = Instant::now();
        Self {
            values: HashMap::new(),
            entered: vec![0; size],
            entries: 0,
            gone: None,
            detector: Detector::new(size, began),
            began,
            asked: vec![false; size],
            last_rounds: 0,
        }
    }
}

impl World {
    /// The launcher has seen a rank die.
    pub fn hang_up(&mut self, dead: u32) {
        self.board.gone.get_or_insert(dead);
        (0..self.seats.len() as u32).for_each(|rank| self.unblock(rank));
    }

    /// Whether a rank's line to the launcher has hung up.
    pub fn is_cut_off(&mut self, rank: u32) -> bool {
        self.board.gone.is_some() || self.seat(rank).dead
    }

    pub fn is_asked(&self, rank: u32) -> bool {
        self.board.asked[rank as usize]
    }

    fn has_passed_fence(&self, rank: u32) -> bool {
        let Board { entered, entries, .. } = &self.board;
        match self.survives() {
            true => {
                entered.iter().zip(&self.seats).all(|(theirs, seat)| seat.dead || *theirs >= entered[rank as usize])
            }
            false => *entries >= entered[rank as usize] * self.seats.len(),
        }
    }

    /// Starts a round of the detector now and then, and ends a job in which no rank can run.
    pub fn watch(&mut self) {
        let halted = self.ready.is_empty();
        if halted {
            self.board.last_rounds += 1;
            // A question makes a rank poll, which would hide a lost wake-up if the job were let off.
            self.failure.get_or_insert_with(|| "no rank can run, and the deadlock detector has raised no alarm".into());
        }
        if halted || self.board.detector.due().is_some() && self.rng.usize(..ROUND_EVERY * self.seats.len()) == 0 {
            for rank in self.board.detector.begin_round() {
                self.board.asked[rank as usize] = true;
                self.unblock(rank);
            }
        }
        if self.ready.is_empty() || self.board.last_rounds == LAST_ROUNDS + 1 && halted {
            let cause = format!("{}\n{}", self.failure.take().unwrap_or_default(), self.board.detector.picture());
            self.fail(cause);
        }
    }
}

/// One rank's launcher.
pub struct Member(pub u32);

impl Launcher for Member {
    fn rank(&self) -> u32 {
        self.0
    }

    fn size(&self) -> u32 {
        world::with(|world| world.seats.len() as u32)
    }

    fn job_name(&self) -> String {
        world::with(|world| world.name.to_string())
    }

    fn node_map(&self) -> Result<NodeMap> {
        Ok(world::with(|world| world.job.nodes.iter().copied().collect()))
    }

    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        world::with(|world| {
            (!world.seat(self.0).dead).then(|| world.board.values.insert((self.0, key.into()), value.into()))
        });
        Ok(())
    }

    fn fence(&self) -> Result<()> {
        self.enter_fence();
        let rank = self.0;
        switch_threads(Some(Condition::new(move |world| world.has_passed_fence(rank) || world.is_cut_off(rank))));
        self.has_passed_fence().map(drop)
    }

    fn get(&self, rank: u32, key: &str) -> Result<Vec<u8>> {
        let value = world::with(|world| world.board.values.get(&(rank, key.into())).cloned());
        value.ok_or_else(|| error!(Other, "rank {rank} has published no `{key}`"))
    }

    fn lifeline(&self) -> Option<RawFd> {
        Some(LIFELINE)
    }

    fn watcher(&self) -> Option<&dyn Watcher> {
        Some(self)
    }

    fn spares_survivors(&self) -> bool {
        false
    }

    fn death_notices(&self) -> Option<Box<dyn DeathNotices + '_>> {
        Some(Box::new(Notices::open(self.0)))
    }

    fn system(&self) -> Arc<dyn System> {
        Arc::new(Kernel(self.0))
    }

    fn finalize(&self) -> Result<()> {
        Ok(())
    }

    fn abort(&self, status: i32) -> ! {
        // A rank that aborts after a planned death takes its own life, and is no failure of the job.
        world::with(|world| (world.has_seen_death() && !world.survives()).then(|| world.execute(self.0)));
        std::panic::resume_unwind(Box::new(format!("it aborted with status {status}")))
    }
}

impl Watcher for Member {
    fn descriptor(&self) -> RawFd {
        QUESTIONS
    }

    fn hear(&self) -> Heard {
        Heard::Question
    }

    fn answer(&self, snapshot: &str) {
        world::with(|world| {
            let board = &mut world.board;
            board.asked[self.0 as usize] = false;
            if let Some(Finding::Deadlock(report)) = board.detector.hear(self.0, snapshot, board.began) {
                if board.last_rounds > 0 {
                    world.failure = None;
                }
                // The survivors of a death may well be deadlocked, but the dead rank does not answer.
                world.fail(report);
            }
        });
    }
}

impl Member {
    pub fn enter_fence(&self) {
        world::with(|world| {
            world.board.entered[self.0 as usize] += 1;
            world.board.entries += 1;
            if world.board.entries.is_multiple_of(world.seats.len()) || world.survives() {
                (0..world.seats.len() as u32).for_each(|rank| world.unblock(rank));
            }
        });
    }

    pub fn has_passed_fence(&self) -> Result<bool> {
        world::with(|world| {
            let passed = world.has_passed_fence(self.0);
            match world.board.gone.or(world.seat(self.0).dead.then_some(self.0)) {
                Some(rank) if !passed => Err(error!(ProcAborted, "rank {rank} ended before the fence")),
                _ => Ok(passed),
            }
        })
    }
}
