//! A wait spins briefly, then yields, then sleeps.

use std::pin::pin;
use std::task::{self, Poll, Waker};
use std::time::Duration;

use super::sleep::{Bed, NAPS};
use super::{Progress, Turn};
use crate::Result;
use crate::deadlock::Purpose;
use crate::vci::{Locked, Runner, Vci};

/// Polls between looks at the clock.
const POLLS_PER_LOOK: u32 = 128;
/// How long a wait spins without offering its core to others.
const SELFISH: Duration = Duration::from_micros(100);

/// How long a waiter has seen nothing happen.
#[derive(Clone, Copy)]
enum Stage {
    Spinning {
        turns: u32,
        since: Option<Duration>,
    },
    Yielding {
        since: Option<Duration>,
    },
    /// It is about to arm the VCIs.
    Drowsy {
        nap: Duration,
    },
    /// It has, and has checked its condition since.
    Armed {
        nap: Duration,
    },
}

struct Waiter<'a> {
    progress: &'a Progress,
    home: &'a Vci,
    purpose: &'a Purpose,
    stage: Stage,
    bed: Option<Box<Bed<'a>>>,
}

impl Progress {
    /// Makes progress until `ready` has an answer. It runs outside the lock. What it looks at must change only through
    /// a VCI, with [`Locked::notify`] on `home`, or with a backend's `wake`.
    #[inline]
    pub fn wait<T>(&self, home: &Vci, purpose: &Purpose, mut ready: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        let mut waiter = Waiter { progress: self, home, purpose, stage: self.fresh_stage(), bed: None };
        loop {
            match ready() {
                Ok(Some(found)) => return Ok(found),
                Ok(None) => waiter.turn().map_err(|error| self.settle(error))?,
                Err(error) => return Err(self.settle_if_failed(home, error)),
            }
        }
    }

    /// Runs a future to its end on the caller's stack.
    #[inline]
    pub fn block_on<T>(&self, home: &Vci, purpose: &Purpose, future: impl Future<Output = Result<T>>) -> Result<T> {
        let mut future = pin!(future);
        self.wait(home, purpose, || match future.as_mut().poll(&mut task::Context::from_waker(Waker::noop())) {
            Poll::Ready(output) => output.map(Some),
            Poll::Pending => Ok(None),
        })
    }

    /// Asks `ready`, and once more if progress has brought anything. On an oversubscribed machine, a rank that finds
    /// nothing gives up its core.
    #[inline(always)]
    pub fn test<T>(&self, home: &Vci, mut ready: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
        let mut last_turn = None;
        let happened = loop {
            match (ready()?, last_turn) {
                (Some(found), Some(_)) => return Ok(Some(found)),
                (Some(found), None) => {
                    self.call(home, |_| ());
                    return Ok(Some(found));
                }
                (None, Some(happened)) => break happened,
                (None, None) => match self.take_turn(home)? {
                    Turn { happened: false, ran_tasks: false } => break false,
                    Turn { happened, .. } => last_turn = Some(happened),
                },
            }
        };
        if !happened && self.job.is_oversubscribed() {
            self.job.yield_now();
        }
        Ok(None)
    }

    #[inline]
    fn fresh_stage(&self) -> Stage {
        match self.job.is_oversubscribed() {
            true => Stage::Yielding { since: None },
            false => Stage::Spinning { turns: 0, since: None },
        }
    }
}

impl Waiter<'_> {
    /// One turn of a wait. The waiter checks its condition between turns.
    #[inline(never)]
    fn turn(&mut self) -> Result<()> {
        let Self { progress, home, purpose, .. } = *self;
        let system = progress.job.system();
        let next = match self.stage {
            Stage::Spinning { turns, since } => {
                let poll = if purpose.follows_traffic() { Locked::spin_for_activity } else { Locked::progress };
                let turns = if purpose.follows_traffic() { 0 } else { (turns + 1) % POLLS_PER_LOOK };
                // A rank with several VCIs has several threads, which may well outnumber its cores.
                let selfish = if progress.has_several() { Duration::ZERO } else { SELFISH.min(progress.patience) };
                (!progress.serve(home, home.lock(), poll)?).then(|| match (turns == 0).then(|| system.now()) {
                    None => Stage::Spinning { turns, since },
                    Some(now) if now - since.unwrap_or(now) >= selfish => {
                        Stage::Yielding { since: since.or(Some(now)) }
                    }
                    Some(now) => Stage::Spinning { turns, since: since.or(Some(now)) },
                })
            }
            Stage::Yielding { since } => {
                // The first turn does not yield: what the waiter wants may have arrived already.
                since.inspect(|_| progress.job.yield_now());
                (!progress.serve(home, home.lock(), Locked::progress)?).then(|| match since {
                    Some(since) if system.now() - since >= progress.patience => Stage::Drowsy { nap: NAPS.0 },
                    _ => Stage::Yielding { since: since.or_else(|| Some(system.now())) },
                })
            }
            Stage::Drowsy { nap } => {
                let bed = match &mut self.bed {
                    Some(bed) => bed,
                    none => none.insert(Box::new(Bed::new(progress, Runner::Program)?)),
                };
                let happened = bed.make(Some(home), |_| true)?;
                (!happened).then_some(if bed.is_made() { Stage::Armed { nap } } else { self.stage })
            }
            Stage::Armed { nap } => {
                let happened = self.bed.as_mut().expect("an armed waiter has a bed").sleep(Some(purpose), nap)?;
                (!happened).then_some(Stage::Drowsy { nap: (nap * 2).min(NAPS.1) })
            }
        };
        self.stage = next.unwrap_or_else(|| progress.fresh_stage());
        Ok(())
    }
}
