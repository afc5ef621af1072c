//! The measurements behind `weft bench`: each test on the bare backend, and on MPI over that backend alone.
//!
//! They run as jobs of the suite's runners, so they go wherever the suite does. No checking layer is in the way.

mod bare;
mod mpi;
mod tuning;

use std::io;
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde::{Deserialize, Serialize};
pub use tuning::Tuned;
use weft_backend::registry::Plugin;
use weft_backend::settings::Settings;
use weft_backend::{Capabilities, instance::Instance};
use weft_core::launch::Launcher;

use crate::case::{Verdict, with_mpi};
use crate::stage::Stage;
use crate::{Effort, Suite, Venue};

/// A figure is the median of this many batches.
const BATCHES: u32 = 5;
/// The most messages in flight in a stream, and the most bytes.
const WINDOW: (usize, usize) = (64, 16 << 20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Layer {
    Bare,
    Mpi,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Test {
    Latency,
    Bandwidth,
    Rate,
    Put,
    Get,
    Atomic,
    Barrier,
    Bcast,
    Allreduce,
    Alltoall,
}

impl Test {
    pub const ALL: [Self; 10] = {
        use Test::*;
        [Latency, Bandwidth, Rate, Put, Get, Atomic, Barrier, Bcast, Allreduce, Alltoall]
    };

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// What is timed.
    pub fn title(self) -> &'static str {
        match self {
            Self::Latency => "half of a ping-pong",
            Self::Bandwidth | Self::Rate => "a stream one way",
            Self::Put => "a put and its flush",
            Self::Get => "a get",
            Self::Atomic => "a fetch-and-add",
            Self::Barrier | Self::Bcast | Self::Allreduce | Self::Alltoall => "one of a run of collectives",
        }
    }

    pub fn unit(self) -> &'static str {
        match self {
            Self::Bandwidth => "MB/s",
            Self::Rate => "million/s",
            _ => "µs",
        }
    }

    /// In the test's unit, given the time of one operation.
    pub fn value(self, bytes: usize, seconds: f64) -> f64 {
        match self {
            Self::Bandwidth => bytes as f64 / seconds / 1e6,
            Self::Rate => 1e-6 / seconds,
            _ => seconds * 1e6,
        }
    }

    pub fn is_collective(self) -> bool {
        matches!(self, Self::Barrier | Self::Bcast | Self::Allreduce | Self::Alltoall)
    }

    /// From 8 bytes up to `most`, each four times the last, as far as they say something about this test.
    pub fn sizes(self, most: usize) -> Vec<usize> {
        let range = match self {
            Self::Barrier => return vec![0],
            Self::Atomic => 8..=8,
            Self::Rate => 8..=4096,
            Self::Bcast | Self::Allreduce | Self::Alltoall => 8..=1 << 20,
            _ => 8..=1 << 30,
        };
        let all = [8].into_iter().chain((2..=15).map(|power| 1 << (2 * power)).skip(1));
        all.filter(|size| range.contains(size) && *size <= most.max(8)).collect()
    }

    /// How many operations one round has.
    fn operations(self, bytes: usize) -> usize {
        match self {
            Self::Latency => 2,
            Self::Bandwidth | Self::Rate => (WINDOW.1 / bytes).clamp(1, WINDOW.0),
            _ => 1,
        }
    }
}

/// What one job measures.
#[derive(Clone, Serialize, Deserialize)]
pub struct Request {
    pub layer: Layer,
    /// Each a test and a size, which is a multiple of 8.
    pub points: Vec<(Test, usize)>,
    /// For each point.
    pub time: Duration,
}

#[derive(Serialize, Deserialize)]
pub struct Answer {
    /// For each point, the time of one operation, unless the backend lacks it.
    pub seconds: Vec<Option<f64>>,
    /// Only from the bare backend.
    pub description: Option<Description>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Description {
    pub name: String,
    pub provider: String,
    max_message: usize,
    /// The values in force, in the order of `TUNABLE`.
    sizes: [usize; 4],
}

impl Description {
    fn of(backend: &Instance) -> Self {
        let can @ Capabilities { max_message, eager_limit, piece, pack_limit, remote_from, .. } =
            *backend.capabilities();
        Self {
            name: backend.name().into(),
            provider: can.provider(),
            max_message,
            sizes: [eager_limit, piece, pack_limit, remote_from],
        }
    }
}

/// One rank's side of what is measured.
trait Subject {
    /// Runs that many rounds. False, on rank 0, if the backend lacks the operation or refuses it.
    fn run(&mut self, test: Test, bytes: usize, rounds: u64) -> Verdict<bool>;

    /// Every rank gets rank 0's number, and none goes on before all have come.
    fn agree(&mut self, number: u64) -> Verdict<u64>;
}

/// Gives each rank of a machine a processor of its own, if there are enough. Two that spin on one would only take turns.
fn bind(launcher: &dyn Launcher) -> Verdict {
    let (nodes, rank, allowed) = (launcher.nodes()?, launcher.rank() as usize, sched_getaffinity(None)?);
    let neighbours = |ranks: &[u32]| ranks.iter().filter(|node| **node == nodes[rank]).count();
    if allowed.count() as usize >= neighbours(&nodes) {
        let mut own = CpuSet::new();
        let mut processors = (0..CpuSet::MAX_CPU).filter(|processor| allowed.is_set(*processor));
        own.set(processors.nth(neighbours(&nodes[..rank])).ok_or("there are too few processors")?);
        sched_setaffinity(None, &own)?;
    }
    Ok(())
}

impl Request {
    pub(crate) fn run(
        &self,
        backend: (Plugin, u32),
        launcher: Box<dyn Launcher>,
        settings: Settings,
        venue: &dyn Venue,
    ) -> Verdict<Answer> {
        bind(&*launcher)?;
        match self.layer {
            Layer::Bare => bare::measure(&Stage::new(backend.0, &*launcher, settings, venue, (0, Effort::Full))?, self),
            Layer::Mpi => with_mpi(backend, launcher, settings, |world| mpi::measure(world, self, venue)),
        }
    }

    /// The bytes of the longest vector or message.
    fn longest(&self) -> usize {
        self.points.iter().map(|(_, bytes)| *bytes).max().unwrap_or_default().max(8)
    }

    /// Batches grow until one is long enough, which also warms up. Rank 0's clock counts.
    fn time_each(&self, subject: &mut impl Subject, venue: &dyn Venue) -> Verdict<Vec<Option<f64>>> {
        let mut time = |&(test, bytes): &(Test, usize)| {
            let (mut rounds, mut times, mut is_warm) = (subject.agree(1)?, Vec::new(), [false; 2]);
            while rounds > 0 {
                let began = Instant::now();
                let is_offered = subject.run(test, bytes, rounds)?;
                let time = began.elapsed();
                venue.advance();
                if is_warm == [true; 2] {
                    times.push(time.as_secs_f64() / (rounds as usize * test.operations(bytes)) as f64);
                } else {
                    // One long batch may be a connection's set-up, so it takes two in a row.
                    is_warm = [is_warm[1], time >= self.time / BATCHES / 2];
                    rounds *= if is_warm[1] { 1 } else { 2 };
                }
                rounds = subject.agree(if is_offered && times.len() < BATCHES as usize { rounds } else { 0 })?;
            }
            times.sort_by(f64::total_cmp);
            Ok(times.get(times.len() / 2).copied())
        };
        self.points.iter().map(&mut time).collect()
    }
}

/// A backend that opens, ready to be measured.
pub struct Bench<'a> {
    suite: Suite<'a>,
    features: u32,
    pub description: Description,
}

impl<'a> Bench<'a> {
    pub fn new(suite: Suite<'a>) -> io::Result<Self> {
        let features = suite.features()?.map_err(io::Error::other)?;
        let nothing = Request { layer: Layer::Bare, points: Vec::new(), time: Duration::ZERO };
        let description = suite.measure(nothing, 2, &[], features)?.description;
        Ok(Self {
            suite,
            features,
            description: description.ok_or_else(|| io::Error::other("it gave no description"))?,
        })
    }

    /// For each point, the time of one operation, unless the backend lacks it.
    pub fn measure(&self, request: Request, ranks: u32) -> io::Result<Vec<Option<f64>>> {
        if request.points.is_empty() {
            return Ok(Vec::new());
        }
        Ok(self.suite.measure(request, ranks, &[], self.features)?.seconds)
    }
}
