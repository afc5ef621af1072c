//! The suite on the simulator, which proves both: the simulator keeps the contract, and the suite asks for no more.

use std::os::fd::RawFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fastrand::Rng;
use weft_backend::table::FEATURE_MAPPED_MEMORY;
use weft_conformance::{Case, Effort, Venue};
use weft_core::{Config, error};
use weft_sim::{End, Fabric, Job, rank, seeds};

#[derive(Default)]
struct Simulation {
    progress: AtomicU64,
}

impl Venue for Simulation {
    fn now(&self) -> Duration {
        Duration::from_micros(10 * rank::now())
    }

    fn patience(&self) -> Duration {
        Duration::from_secs(5)
    }

    fn advance(&self) {
        self.progress.fetch_add(1, Relaxed);
    }

    fn progress(&self) -> u64 {
        self.progress.load(Relaxed)
    }

    fn pause(&self, _: Duration) {
        rank::pause();
    }

    fn sleep_on(&self, _: &[RawFd], limit: Duration) -> Vec<bool> {
        let end = self.now() + limit;
        while !rank::is_woken() && self.now() < end {
            rank::pause();
        }
        vec![rank::is_woken()]
    }

    fn enter_fence(&self) {
        rank::launcher().enter_fence();
    }

    fn has_passed_fence(&self) -> bool {
        rank::launcher().has_passed_fence().unwrap()
    }

    fn on_another_thread(&self, work: &mut (dyn FnMut() + Send)) {
        work();
    }

    fn skip(&self, why: &str) {
        panic!("{why}, though it was set to refuse nothing");
    }

    fn die(&self) {
        rank::die();
    }
}

fn cases() -> Vec<Case> {
    weft_conformance::cases().into_iter().filter(|case| !case.needs_processes).collect()
}

fn run(case: &Case, seed: u64, mut fabric: Fabric) {
    if case.name.ends_with("in-place") {
        fabric.can.in_place_from = 24;
    }
    let features = fabric.can.features;
    let (near, far) = if features & FEATURE_MAPPED_MEMORY != 0 { (Some(fabric), None) } else { (None, Some(fabric)) };
    let job = Job { near, far, ..Job::plain(seed, vec![0; case.ranks as usize]) };
    let job = case.settings.iter().fold(job, |job, (name, value)| job.set(name, value));
    let venue = Simulation::default();
    let run = job.launch(|Config { launcher, settings, backends }| {
        let plugin = backends.and_then(|backends| backends.intranode.or(backends.internode)).unwrap();
        case.run((plugin, features), launcher, settings, &venue, (seed, Effort::Quick))
            .map_err(|broken| error!(Other, "{broken:?}"))
    });
    let passed = run.failure.is_none() && run.ends.iter().all(|end| matches!(end, End::Returned(()) | End::Killed));
    assert!(passed, "{} with SIM_SEED={seed}: {run:?}", case.name);
}

#[test]
fn a_well_mannered_simulated_backend_passes_every_case() {
    cases().iter().for_each(|case| run(case, 0, Fabric::plain(Fabric::EVERYTHING | Fabric::OFFLOAD)));
}

#[test]
fn simulated_backends_that_take_every_liberty_pass_every_case() {
    for seed in seeds(1) {
        for (number, case) in (0..).zip(cases()) {
            let rng = &mut Rng::with_seed(seed << 16 | number);
            let mut draws = std::iter::repeat_with(|| Fabric::random(rng, Fabric::EVERYTHING | Fabric::OFFLOAD));
            let mut fabric = draws.find(|fabric| case.needs & !fabric.can.features == 0).unwrap();
            fabric.delay = fabric.delay.min(20);
            if case.name.starts_with("contract") {
                // A group that refuses cannot be proved.
                fabric.refused = 0;
            }
            run(&case, seed, fabric);
        }
    }
}
