//! The rows latency_8B and latency_1M of mpibench.c, through the Rust API.
//!
//! Usage: `mpiexec -n 2 latency` for ranks as processes, `latency threads` for ranks as threads.

use std::time::{Duration, Instant};

use weft::{Comm, Result};

const BATCHES: usize = 7;
const BATCH: Duration = Duration::from_millis(15);

/// The seconds that `trips` round trips take.
fn batch(world: &Comm, out: &[u64], room: &mut [u64], trips: u32) -> Result<f64> {
    let (other, first) = (1 - world.rank(), world.rank() == 0);
    world.barrier()?;
    let began = Instant::now();
    for _ in 0..trips {
        if first {
            world.send(out, other, 0)?;
        }
        world.receive(room, other, 0)?;
        if !first {
            world.send(out, other, 0)?;
        }
    }
    world.broadcast_value(began.elapsed().as_secs_f64(), 0)
}

fn measure(world: &Comm) -> Result<()> {
    for (row, bytes) in [("latency_8B", 8), ("latency_1M", 1 << 20)] {
        let pattern = |owner: usize| (0..bytes / 8).map(|place| 16 * place + owner as u64).collect::<Vec<u64>>();
        let (out, mut room, mut trips) = (pattern(world.rank()), pattern(2), 16);
        while batch(world, &out, &mut room, trips)? < BATCH.as_secs_f64() {
            trips *= 2;
        }
        let mut times = (0..BATCHES).map(|_| batch(world, &out, &mut room, trips)).collect::<Result<Vec<f64>>>()?;
        assert!(room == pattern(1 - world.rank()), "{row}: wrong data");
        times.sort_by(f64::total_cmp);
        if world.rank() == 0 {
            println!("{row} {:.1} 0", times[BATCHES / 2] * 1e9 / f64::from(2 * trips));
        }
    }
    Ok(())
}

fn main() -> Result<()> {
    if std::env::args().any(|word| word == "threads") {
        weft::threads(2, measure).map(drop)
    } else {
        weft::run(measure)
    }
}
