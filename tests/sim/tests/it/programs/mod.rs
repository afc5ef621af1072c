//! Random legal MPI programs. A program is one list of steps, of which each rank does its part, so it cannot deadlock
//! whatever is buffered. Every result is compared with a sequential model. The simulator fails any run in which the
//! deadlock detector, asked at random moments, raises an alarm.

mod collective;
mod play;
mod script;
mod traffic;

use fastrand::Rng;
use weft_core::Class;
use weft_sim::{End, Fabric, Job, seeds};

use script::Program;

fn draw(seed: u64) -> (Job, Program) {
    let rng = &mut Rng::with_seed(seed ^ 0x5eed);
    let most = if rng.u8(..8) == 0 { 13 } else { 6 };
    let ranks = rng.u32(1..=most);
    (Job::random(seed, ranks), Program::random(rng, ranks, 16))
}

#[test]
fn random_programs_give_the_models_results_and_raise_no_alarm() {
    let (mut migrated, mut unexpected) = (0, 0);
    for seed in seeds(120) {
        let (job, program) = draw(seed);
        for counts in job.run(|world| play::play(&program, world)) {
            (migrated, unexpected) = (migrated + counts.migrated, unexpected + counts.unexpected);
        }
    }
    assert!(seeds(120).count() < 120 || (migrated > 0 && unexpected > 0), "the programs never made a message wait");
}

#[test]
fn a_random_program_runs_on_1024_ranks_on_32_nodes() {
    let mut job = Job::plain(7, (0..1024).map(|rank| rank / 32).collect()).set("WEFT_TEAMS", "always");
    job.far =
        Some(Fabric { busy: 5, started: 20, delay: 300, ..Fabric::plain(weft_backend::table::FEATURE_REMOTE_MEMORY) });
    let program = Program::random(&mut Rng::with_seed(7), 1024, 10);
    assert_eq!(job.run(|world| play::play(&program, world)).len(), 1024);
}

#[test]
fn a_program_runs_the_same_way_each_time() {
    for seed in seeds(120).step_by(10) {
        let (job, program) = draw(seed);
        let [first, second] = [(); 2].map(|()| job.attempt(|world| play::play(&program, world)));
        assert_eq!((first.steps, first.digest), (second.steps, second.digest), "with SIM_SEED={seed}");
    }
}

#[test]
fn deaths_at_random_steps_never_hang_a_survivor_or_give_it_wrong_data() {
    let mut told = 0;
    for seed in seeds(60) {
        let ((mut job, program), mut rng) = (draw(seed), Rng::with_seed(seed));
        let steps = job.attempt(|world| play::play(&program, world)).steps;
        job.deaths = (0..rng.u8(1..3)).map(|_| (rng.u64(..steps), rng.u32(..job.nodes.len() as u32))).collect();
        let run = job.set("WEFT_LOG", "off").attempt(|world| play::play(&program, world));
        assert_eq!(run.failure, None, "with SIM_SEED={seed}");
        for end in run.ends {
            if let End::Failed(error) = end {
                assert_eq!(error.class(), Class::ProcAborted, "with SIM_SEED={seed}: {error}");
                told += 1;
            }
        }
    }
    assert!(seeds(60).count() < 60 || told > 0, "no death ever mattered");
}
