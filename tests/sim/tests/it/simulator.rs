//! The simulator's own promises.

use weft_core::datatype::Buffer;
use weft_core::{Comm, Mode, Rank, Result, Source, Tag};
use weft_sim::{End, Job, seeds};

fn over(bytes: &mut [u8]) -> Buffer {
    // SAFETY: each test keeps the bytes until the operation is complete.
    unsafe { Buffer::over(bytes) }
}

/// Rank 0 takes a message from each other rank, and returns the order in which they came.
fn race(world: &Comm) -> Result<Vec<u32>> {
    let (mut order, mut bytes) = (Vec::new(), vec![7; 20_001]);
    world.barrier()?;
    if world.rank().0 == 0 {
        for _ in 1..world.size() {
            bytes.fill(0);
            world.receive(&over(&mut bytes), Source::Any, None).into_result()?;
            assert_eq!(bytes[1..], [7; 20_000]);
            order.push(bytes[0].into());
        }
    } else {
        bytes[0] = world.rank().0 as u8;
        world.send(&over(&mut bytes), Some(Rank(0)), Tag(0), Mode::Standard)?;
    }
    Ok(order)
}

#[test]
fn the_same_seed_gives_the_same_run_and_others_give_other_orders() {
    let mut orders = std::collections::HashSet::new();
    for seed in 0..40 {
        let [first, second] = [(); 2].map(|()| Job::random(seed, 5).attempt(race));
        assert_eq!((first.digest, first.steps), (second.digest, second.steps), "seed {seed}");
        let order = first.results();
        assert_eq!(order, second.results());
        orders.insert(order);
    }
    assert!(orders.len() > 10);
}

#[test]
fn a_deadlock_ends_the_job_with_the_detectors_report() {
    for seed in seeds(20) {
        let run = Job::random(seed, 3).attempt(|world| {
            world.receive(&Buffer::empty(), Source::Rank(Rank((world.rank().0 + 1) % 3)), Some(Tag(4))).into_result()
        });
        let failure = run.failure.unwrap();
        assert!(failure.starts_with("deadlock") && failure.contains("tag 4"), "seed {seed}: {failure}");
    }
}

#[test]
fn a_panic_of_one_rank_ends_the_others_and_is_the_failure() {
    let run = Job::random(1, 4).attempt(|world| {
        assert!(world.rank().0 != 2, "on purpose");
        world.barrier()
    });
    assert_eq!(run.failure.as_deref(), Some("rank 2 panicked: on purpose"));
    assert!(run.ends.iter().all(|end| !matches!(end, End::Returned(()))));
}

#[test]
fn a_job_that_polls_for_ever_reaches_the_step_limit() {
    let job = Job { step_limit: 1000, ..Job::plain(0, vec![0, 1]) };
    let run = job.attempt::<()>(|world| {
        loop {
            world.process().progress()?;
        }
    });
    assert!(run.failure.unwrap().contains("after 1000 steps"));
}
