//! The deadlock detector, on `programs/deadlocks.c`. These jobs mostly sleep, so each test runs its own side by side.

use rustix::process::Signal;
use weft_e2e::{Job, Running, case, mpiexec, program, transports};

fn job(name: &str) -> Job {
    case("deadlocks.c", name).0
}

#[test]
fn each_kind_of_deadlock_is_explained() {
    let ring = "ranks 0-5: waiting for a message from own rank - 1, tag 3, on MPI_COMM_WORLD";
    let expected: [(&str, &[&str]); 10] = [
        ("ring", &[ring, "cycle: rank 0 -> 5 -> 4 -> 3 -> 2 -> 1 -> 0"]),
        ("large_sends", &["rank 0: waiting for rank 1 to receive 16777216 bytes, tag 5", "cycle: rank 0 -> 1 -> 0"]),
        ("too_many_short_sends", &["to receive 1000 bytes, tag 6", "buffering has run out"]),
        ("wrong_tag", &["near miss: rank 1 holds a message from rank 0, tag 7, on MPI_COMM_WORLD, but asks for tag 8"]),
        ("wrong_communicator", &["tag 7, on communicator", "of 2 ranks, but asks for it on MPI_COMM_WORLD"]),
        (
            "missed_barrier",
            &["rank 0: waiting for a message from any rank, any tag", "ranks 1-4: waiting in MPI_Barrier"],
        ),
        ("sender_finalizes", &["rank 0: waiting in MPI_Finalize", "rank 1: waiting for a message from rank 0, tag 4"]),
        ("every_thread_waits", &["from rank 1, tag 1", "from rank 1, tag 2"]),
        ("joining_a_thread_that_waits", &["cycle: rank 0 -> 1 -> 0"]),
        ("beside_an_idle_thread", &["cycle: rank 0 -> 1 -> 0"]),
    ];
    for (running, phrases) in expected.map(|(name, phrases)| (job(name).start(), phrases)) {
        running.wait().exits(1).says(&["mpiexec: deadlock"]).says(phrases);
    }
}

#[test]
fn a_deadlock_is_found_on_every_transport_and_beside_a_progress_thread() {
    let start = |transport| {
        let job = |name| job(name).over(transport);
        [job("wrong_tag"), job("every_thread_waits").env("WEFT_PROGRESS", "thread")].map(Job::start)
    };
    for running in transports().iter().flat_map(start).collect::<Vec<Running>>() {
        running.wait().exits(1).says(&["mpiexec: deadlock"]);
    }
}

#[test]
fn a_deadlock_is_found_through_the_agents_of_other_hosts() {
    mpiexec(["--launcher", "fork", "-n", "2", &program("deadlocks.c"), "wrong_tag"]).fails(&["deadlock", "near miss"]);
}

#[test]
fn a_deadlock_is_found_among_ranks_that_wake_to_look_for_dead_peers() {
    // With so few descriptors, shared memory watches most of its peers by a timer.
    let script = format!("mpiexec -n 12 sh -c 'ulimit -n 40; exec {} all_connected'", program("deadlocks.c"));
    Job::script(&script).fails(&["mpiexec: deadlock", "ranks 0-11: waiting"]);
}

#[test]
fn a_job_that_is_only_slow_raises_no_alarm() {
    let names = ["one_sleeps", "one_polls", "a_thread_sends_later", "one_is_stopped", "slow_rally", "slow_barriers"];
    let start = |name| {
        ["caller", "thread"].map(|progress| {
            let (job, ranks) = case("deadlocks.c", name);
            (job.env("WEFT_PROGRESS", progress).start(), ranks)
        })
    };
    for (running, ranks) in names.map(start).into_iter().flatten() {
        running.wait().finished(ranks);
    }
}

#[test]
fn rounds_without_a_pause_between_them_raise_no_alarm_in_a_busy_job() {
    let job = mpiexec(["-n", "2", &program("deadlocks.c"), "long_reductions"]);
    let running = job.env("WEFT_SPIN_MICROSECONDS", "0").env("WEFT_TEAMS", "always").start();
    running.await_output("reducing", 2);
    // Each signal begins a round at once.
    for _ in 0..2000 {
        running.signal(Signal::QUIT);
        std::thread::sleep(std::time::Duration::from_micros(500));
    }
    running.wait().finished(2);
}

#[test]
fn with_the_detector_off_a_time_limit_still_shows_the_waits() {
    let ending = job("wrong_tag").env("WEFT_DEADLOCK", "off").env("MPIEXEC_TIMEOUT", "3").run().exits(124);
    assert!(!ending.stderr.contains("mpiexec: deadlock"), "{ending}");
    ending.says(&["the job at this moment", "near miss"]);
}

#[test]
fn a_signal_shows_a_live_job_and_lets_it_go_on() {
    let running = job("one_sleeps").start();
    running.await_output("asleep", 1);
    running.signal(Signal::QUIT);
    running.wait().finished(3).says(&["rank 0: not asleep in MPI", "rank 1: waiting for a message from rank 0, tag 0"]);
}
