//! The simulated launcher: values, fences, sleep, and the deadlock detector, which it runs at random moments.

use std::collections::HashMap;
use std::time::Instant;

use weft_core::deadlock::{Detector, Finding};
use weft_core::launch::{Launcher, Scheduler, Waking};
use weft_core::{Result, error};

use crate::schedule::give_way;
use crate::world::{self, FAR, NEAR, Place, World};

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
        (0..self.seats.len() as u32).for_each(|rank| self.nudge(rank));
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
        self.job_number().to_string()
    }

    fn nodes(&self) -> Result<Vec<u32>> {
        Ok(world::with(|world| world.job.nodes.clone()))
    }

    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        world::with(|world| world.board.values.insert((self.0, key.into()), value.into()));
        Ok(())
    }

    fn fence(&self) -> Result<()> {
        self.enter_fence();
        while !self.has_passed_fence()? {
            give_way(true);
        }
        Ok(())
    }

    fn get(&self, rank: u32, key: &str) -> Result<Vec<u8>> {
        let value = world::with(|world| world.board.values.get(&(rank, key.into())).cloned());
        value.ok_or_else(|| error!(Other, "rank {rank} has published no `{key}`"))
    }

    fn scheduler(&self) -> Option<&dyn Scheduler> {
        Some(self)
    }

    fn finalize(&self) -> Result<()> {
        Ok(())
    }

    fn abort(&self, status: i32) -> ! {
        panic!("it aborted with status {status}")
    }
}

impl Scheduler for Member {
    fn job_number(&self) -> u64 {
        world::with(|world| world.first.0)
    }

    fn is_crowded(&self) -> bool {
        world::with(|world| world.job.crowded)
    }

    fn sleep(&self, timed: bool) -> Waking {
        let rank = self.0;
        if timed && world::with(|world| world.chance(20)) {
            give_way(false);
            return Waking::Otherwise;
        }
        let look = |world: &mut World| {
            if world.board.gone.is_some() || world.seat(rank).dead {
                Some(Waking::LauncherGone)
            } else if [NEAR, FAR].into_iter().any(|side| world.port(Place { rank, side }).rung) {
                Some(Waking::Backend)
            } else if world.board.asked[rank as usize] {
                Some(Waking::Question)
            } else {
                std::mem::take(&mut world.seat(rank).nudged).then_some(Waking::Otherwise)
            }
        };
        loop {
            match world::with(look) {
                Some(waking) => return waking,
                None => give_way(true),
            }
        }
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

    fn enter_fence(&self) {
        world::with(|world| {
            world.board.entered[self.0 as usize] += 1;
            world.board.entries += 1;
            if world.board.entries.is_multiple_of(world.seats.len()) {
                (0..world.seats.len() as u32).for_each(|rank| world.nudge(rank));
            }
        });
    }

    fn has_passed_fence(&self) -> Result<bool> {
        world::with(|world| {
            let passed = world.board.entries >= world.board.entered[self.0 as usize] * world.seats.len();
            match world.board.gone.or(world.seat(self.0).dead.then_some(self.0)) {
                Some(rank) if !passed => Err(error!(ProcAborted, "rank {rank} ended before the fence")),
                _ => Ok(passed),
            }
        })
    }
}
