//! Channels: every step arrives whole, and none overruns the one before.

use fastrand::Rng;
use weft_core::window::Channel;
use weft_core::{Class, Comm, Rank, Result};
use weft_sim::{Job, seeds};

/// The data must be whole when it comes, and stay so while the receiver lets the others run on.
fn run_steps(world: &Comm, seed: u64, destinations: &[Option<u32>], bytes: usize) -> Result<()> {
    let (own, rng) = (world.rank().0, &mut Rng::with_seed(seed * 8 + u64::from(world.rank().0)));
    let source = destinations.iter().position(|to| *to == Some(own)).map(|rank| rank as u32);
    let channel = Channel::create(world, destinations[own as usize].map(Rank), source.map(Rank), bytes, None)?;
    for step in 1..12u8 {
        // SAFETY: the buffer has that many bytes, and no step is under way.
        unsafe { channel.send_buffer().write_bytes(step * 8 + own as u8, bytes) };
        channel.start()?;
        let received = match rng.bool() {
            true => channel.wait()?,
            false => std::iter::repeat_with(|| channel.test()).find_map(Result::transpose).unwrap()?,
        };
        for _ in 0..[1, 1, 40][own as usize % 3] {
            // SAFETY: it is valid until the next start.
            let received = unsafe { std::slice::from_raw_parts(received, bytes) };
            assert!(
                received == vec![source.map_or(0, |source| step * 8 + source as u8); bytes],
                "step {step} is wrong"
            );
            world.process().progress()?;
        }
    }
    // SAFETY: it is not used again.
    unsafe { channel.free() }
}

#[test]
fn rings_lines_and_self_loops_deliver_every_step_whole_and_never_overrun() {
    for seed in seeds(20) {
        let shapes =
            [[Some(1), Some(2), Some(0)], [Some(1), Some(2), None], [Some(2), Some(1), None], [Some(2), None, Some(0)]];
        let (shape, bytes) = (shapes[seed as usize % 4], [0, 1, 700, 6000, 8][seed as usize % 5]);
        Job::random(seed, 3).run(|world| run_steps(world, seed, &shape, bytes));
    }
}

/// The sender is in a barrier, and only progress can make its third write.
#[test]
fn a_write_that_has_to_wait_is_made_by_progress() {
    for seed in seeds(8) {
        Job::random(seed, 2).run(|world| {
            let sends = world.rank().0 == 0;
            let channel = Channel::create(world, sends.then_some(Rank(1)), (!sends).then_some(Rank(0)), 2000, None)?;
            (!sends).then(|| world.barrier()).transpose()?;
            for step in 1..=3 {
                // SAFETY: no step is under way.
                unsafe { channel.send_buffer().write(step) };
                channel.start()?;
                if sends && step == 3 {
                    assert_eq!(channel.test()?, None);
                    world.barrier().and(world.barrier())?;
                }
                // SAFETY: it is valid until the next start.
                assert_eq!(unsafe { channel.wait()?.read() }, if sends { 0 } else { step });
            }
            (!sends).then(|| world.barrier()).transpose()?;
            // SAFETY: it is not used again.
            unsafe { channel.free() }
        });
    }
}

#[test]
fn ends_that_do_not_pair_up_fail_on_every_rank() {
    Job::plain(0, vec![0, 0, 1]).run(|world| {
        let (own, right) = (world.rank().0, Some(Rank((world.rank().0 + 1) % 3)));
        let failure = |source, bytes| Channel::create(world, right, source, bytes, None).err().unwrap();
        assert_eq!(failure(right, 8).to_string(), "rank 0 sends to rank 1, whose source is rank 2");
        assert_eq!(failure(Some(Rank((own + 2) % 3)), 8 + own as usize / 2).class(), Class::Count);
        assert_eq!(failure(Some(Rank((own + 2) % 3)), usize::MAX / 2).class(), Class::NoMem);
        Ok(())
    });
}
