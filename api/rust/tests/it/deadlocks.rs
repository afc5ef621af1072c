//! The deadlock detector, beside threads that are no ranks.

use std::sync::mpsc::{Sender, channel};
use std::thread;
use std::time::Duration;

use weft::Comm;

/// Longer than the detector needs for an alarm.
const LONG_ENOUGH: Duration = Duration::from_millis(1800);

type Task = Box<dyn FnOnce() + Send>;

/// A pool of one thread, which waits for work as rayon's do.
fn pool() -> Sender<Task> {
    let (pool, tasks) = channel::<Task>();
    thread::spawn(move || tasks.into_iter().for_each(|task| task()));
    pool
}

fn wait_in_vain(world: &Comm) -> weft::Result<u8> {
    world.receive_value(1 - world.rank(), 0)
}

/// Each rank waits until a thread of `pool` has sent on rank 0's behalf.
fn wait_for_a_worker(world: &Comm, pool: &Sender<Task>, before: impl FnOnce() + Send + 'static) -> weft::Result<u8> {
    let (lent, own) = (world.duplicate()?, world.duplicate()?);
    if world.rank() == 1 {
        return own.send_value(lent.receive_value::<u8>(0, 0)?, 0, 0).map(|()| 7);
    }
    let task = move || {
        before();
        lent.send_value(7u8, 1, 0).unwrap();
    };
    pool.send(Box::new(task)).unwrap();
    own.receive_value(1, 0)
}

#[test]
fn deadlocks_side_by_side_are_found_beside_idle_pools_and_joins() {
    let programs: [fn(&Comm) -> weft::Result<u8>; 3] = [
        wait_in_vain,
        |world| (pool(), wait_in_vain(world)).1,
        |world| thread::scope(|scope| scope.spawn(|| wait_in_vain(world)).join().unwrap()),
    ];
    for job in programs.map(|program| thread::spawn(move || weft::threads(2, program))) {
        let error = job.join().unwrap().unwrap_err().to_string();
        assert!(error.contains("cycle: rank 0 -> 1 -> 0"), "{error}");
    }
}

#[test]
fn a_worker_that_is_yet_to_send_prevents_the_alarm_even_if_it_is_older_than_the_job() {
    let pool = pool();
    thread::sleep(Duration::from_millis(100));
    let ended = weft::threads(2, |world| wait_for_a_worker(world, &pool, || thread::sleep(LONG_ENOUGH)));
    assert_eq!(ended.unwrap(), [7, 7]);
}

#[test]
fn an_older_thread_that_is_yet_to_wake_a_worker_prevents_the_alarm() {
    let (feeder, input) = channel();
    let input = std::sync::Arc::new(std::sync::Mutex::new(input));
    thread::spawn(move || (thread::sleep(LONG_ENOUGH), feeder.send(())));
    let ended = weft::threads(2, |world| {
        let input = input.clone();
        wait_for_a_worker(world, &pool(), move || input.lock().unwrap().recv().unwrap())
    });
    assert_eq!(ended.unwrap(), [7, 7]);
}
