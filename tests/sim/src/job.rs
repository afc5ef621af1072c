//! The description of a simulated job, and the ways to run one.

use std::ops::Range;

use fastrand::Rng;
use weft_backend::registry::Plugin;
use weft_backend::settings::Settings;
use weft_backend::table::FEATURE_MAPPED_MEMORY;
use weft_core::{Backends, Comm, Config, Process, Result};

use crate::backend::Simulated;
use crate::fabric::pick;
use crate::launcher::Member;
use crate::world::{FAR, NEAR};
use crate::{End, Fabric, Run, schedule};

/// The seeds for a test: `0..count`, unless `SIM_SEEDS` gives another count or `SIM_SEED` names one seed.
pub fn seeds(count: u64) -> Range<u64> {
    let number = |name: &str| -> Option<u64> {
        let text = std::env::var(name).ok().filter(|text| !text.is_empty())?;
        Some(text.trim().parse().unwrap_or_else(|_| panic!("{name}={text:?} is not a whole number")))
    };
    number("SIM_SEED").map_or(0..number("SIM_SEEDS").unwrap_or(count), |seed| seed..seed + 1)
}

#[derive(Clone)]
pub struct Job {
    pub seed: u64,
    /// The machine of each rank.
    pub nodes: Vec<u32>,
    /// The backends within a machine and between machines.
    pub near: Option<Fabric>,
    pub far: Option<Fabric>,
    /// Whether ranks believe that they outnumber the cores, and so do not spin.
    pub oversubscribed: bool,
    /// The chance, in percent, that a rank gives way in a backend's call. It always does in a `poll` that finds nothing.
    pub preemption: u8,
    /// Steps, each with the rank that dies at it.
    pub deaths: Vec<(u64, u32)>,
    /// After so many steps the job counts as one that never ends.
    pub step_limit: u64,
    pub settings: Vec<(String, String)>,
}

impl Job {
    /// Well-mannered backends with every optional group, but mapped memory only within a machine.
    pub fn plain(seed: u64, nodes: Vec<u32>) -> Self {
        Self {
            seed,
            nodes,
            near: Some(Fabric::plain(Fabric::EVERYTHING)),
            far: Some(Fabric::plain(Fabric::EVERYTHING & !FEATURE_MAPPED_MEMORY)),
            oversubscribed: true,
            preemption: 10,
            deaths: Vec::new(),
            step_limit: 20_000_000,
            settings: vec![("WEFT_SPIN_MICROSECONDS".into(), "0".into())],
        }
    }

    /// Draws the layout, both backends, the credit, and the use of teams and of the progress thread from the seed.
    pub fn random(seed: u64, ranks: u32) -> Self {
        let rng = &mut Rng::with_seed(!seed);
        let width = rng.u32(1..=ranks);
        let nodes: Vec<u32> = match rng.u8(..4) {
            0 => vec![0; ranks as usize],
            1 => (0..ranks).map(|rank| rank / width).collect(),
            2 => (0..ranks).map(|rank| rank % width).collect(),
            _ => (0..ranks).map(|_| rng.u32(..width)).collect(),
        };
        let near = (rng.u8(..5) != 0).then(|| Fabric::random(rng, Fabric::EVERYTHING));
        let networked = near.is_none() || nodes.iter().any(|node| *node != nodes[0]);
        let far = networked.then(|| Fabric::random(rng, Fabric::EVERYTHING & !FEATURE_MAPPED_MEMORY | Fabric::OFFLOAD));
        Self {
            near,
            far,
            oversubscribed: rng.u8(..8) != 0,
            preemption: pick(rng, &[0, 10, 60]),
            ..Self::plain(seed, nodes)
        }
        .set("WEFT_EAGER_MEMORY", pick(rng, &["1", "32M"]))
        .set("WEFT_TEAMS", pick(rng, &["auto", "always", "always"]))
        .set("WEFT_PROGRESS", pick(rng, &["auto", "auto", "auto", "caller", "thread"]))
        .set("WEFT_WINDOW_EXCHANGE", pick(rng, &["0", "64"]))
    }

    /// Adds a `WEFT_` setting, which overrides an earlier one.
    pub fn set(mut self, name: &str, value: &str) -> Self {
        self.settings.push((name.into(), value.into()));
        self
    }

    /// Runs `body` on each rank, between `MPI_Init` and `MPI_Finalize`, and returns the ranks' results. Panics, with
    /// the seed, if a rank fails or the job cannot go on.
    #[track_caller]
    pub fn run<T>(&self, body: impl Fn(&Comm) -> Result<T>) -> Vec<T> {
        self.attempt(body).results()
    }

    /// Like [`Job::run`], but tells how each rank ended.
    pub fn attempt<T>(&self, body: impl Fn(&Comm) -> Result<T>) -> Run<T> {
        self.launch(|config| {
            let process = Process::start(config)?;
            process.set_serial_calls(true);
            let end = End::of(|| body(&process.world()));
            if !matches!(end, End::Returned(_)) {
                // As a process that exits, it takes no further part; finalizing only frees its memory.
                schedule::fail_running_rank(&end);
            }
            let finalized = process.finalize();
            end.resume().and_then(|result| finalized.map(|()| result))
        })
    }

    /// Runs `main` on each rank, with what it needs to start MPI or to open the backends itself.
    pub fn launch<T>(&self, main: impl Fn(Config) -> Result<T>) -> Run<T> {
        let settings = Settings::new(self.settings.iter().cloned()).unwrap_or_else(|cause| panic!("{cause}"));
        let backends = Backends {
            intranode: self.near.map(|_| Plugin::of::<Simulated<NEAR>>()),
            internode: self.far.map(|_| Plugin::of::<Simulated<FAR>>()),
        };
        schedule::run(self, &|rank| {
            let launcher = Box::new(Member(rank));
            main(Config { launcher, settings: settings.clone(), backends: Some(backends.clone()) })
        })
    }
}
