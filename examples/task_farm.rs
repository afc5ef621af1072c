//! Rank 0 hands out tasks of uneven cost. It runs one async function for each worker, and sleeps while they all wait.
//!
//! Usage: `mpiexec -n 4 task_farm`, or `task_farm threads`.

use std::cell::RefCell;
use std::ops::Range;

use futures::executor::block_on;
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use weft::{Comm, Result};

const LIMIT: u64 = 100_000;
const TASK: u64 = 2_500;

#[derive(Serialize, Deserialize)]
enum Order {
    FindPrimes(Range<u64>),
    Stop,
}

/// Keeps one worker busy until no task is left, and returns all that it found.
async fn supervise(world: &Comm, worker: usize, tasks: &RefCell<Vec<Range<u64>>>) -> Result<Vec<u64>> {
    let (mut found, next) = (Vec::new(), || tasks.borrow_mut().pop());
    while let Some(task) = next() {
        world.start_send_object(&Order::FindPrimes(task), worker, 0)?.await?;
        found.extend(world.start_receive_vec::<u64>(worker, 0)?.await?.0);
    }
    world.start_send_object(&Order::Stop, worker, 0)?.await?;
    Ok(found)
}

async fn manage(world: &Comm) -> Result<()> {
    let tasks = RefCell::new((0..LIMIT / TASK).map(|task| task * TASK..(task + 1) * TASK).collect());
    let primes = try_join_all((1..world.size()).map(|worker| supervise(world, worker, &tasks))).await?.concat();
    println!("{} workers found {} primes below {LIMIT}.", world.size() - 1, primes.len());
    Ok(())
}

async fn work(world: &Comm) -> Result<()> {
    let is_prime = |number: &u64| *number > 1 && (2..=number.isqrt()).all(|divisor| !number.is_multiple_of(divisor));
    while let (Order::FindPrimes(range), _) = world.start_receive_object(0, 0)?.await? {
        world.start_send(range.filter(is_prime).collect(), 0, 0)?.await?;
    }
    Ok(())
}

fn program(world: &Comm) -> Result<()> {
    match world.rank() {
        _ if world.size() == 1 => Err("the farm needs at least 2 ranks".into()),
        0 => block_on(manage(world)),
        _ => block_on(work(world)),
    }
}

fn main() -> Result<()> {
    if std::env::args().any(|word| word == "threads") {
        weft::threads(4, program).map(drop)
    } else {
        weft::run(program)
    }
}
