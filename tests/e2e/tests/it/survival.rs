//! Jobs that outlive a rank or a host.

use std::time::Duration;
use std::{env, fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use weft_e2e::{Ending, Job, OFI, Running, SHM, Transport, UCX, cases, eventually, mpiexec, pass_checks, program};

const RIGHT: &str = "The answer equals one rank's.";
/// All senders write to one ring of their receiver's.
const SHARED_RINGS: Transport = Transport { name: "shared rings", environment: &[("WEFT_SHM_RINGS", "0")] };

fn tolerant<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Job {
    mpiexec(["--with-ft", "ulfm"]).args(arguments)
}

#[track_caller]
fn survivors_finish(ending: Ending, ranks: u32) {
    assert!(!ending.stderr.contains("WRONG"), "{ending}");
    ending.says(&["mpiexec: rank 2", "the job goes on"]).finished(ranks - 1);
}

fn pass_cases(transport: &Transport, is_wanted: impl Fn(&str) -> bool) {
    for (name, ranks) in cases("deaths.c").into_iter().filter(|(name, _)| is_wanted(name)) {
        survivors_finish(
            tolerant(["-n", &ranks.to_string(), &program("deaths.c"), &name]).over(transport).run(),
            ranks,
        );
    }
}

#[test]
fn every_kind_of_call_ends_when_a_rank_dies() {
    pass_checks("survivors", &[], &SHM);
    pass_cases(&SHM, |name| !name.contains("orderly_end"));
}

/// These cases need a backend that reports a peer's close as its loss.
#[test]
fn a_connected_job_that_ends_in_good_order_has_not_failed() {
    pass_cases(&UCX, |name| name.contains("orderly_end") || name == "replacements");
}

#[test]
fn netmods_go_on_serving_the_living() {
    for transport in [OFI, UCX] {
        pass_cases(&transport, |name| {
            ["messages_with_the_dead", "long_collectives", "lock_of_the_dead"].contains(&name)
        });
    }
}

#[test]
fn without_the_option_a_death_ends_the_job_and_with_hydras_it_gives_the_status() {
    let solver = program("examples/jacobi_survivor.c");
    mpiexec(["-n", "4", &solver]).fails(&["mpiexec: rank 1 was killed by signal 9 (SIGKILL)"]).exits(137);
    mpiexec(["-disable-auto-cleanup", "-n", "4", &solver]).run().exits(137).prints("3 of 4 ranks").prints(RIGHT);
}

/// The process of a rank, once it has been started.
fn process_of(running: &Running, rank: u32) -> Option<i32> {
    let mark = format!("\0PMI_RANK={rank}\0");
    let is_it = |pid: &i32| {
        let variables = [&[0], &fs::read(format!("/proc/{pid}/environ")).unwrap_or_default()[..]].concat();
        String::from_utf8_lossy(&variables).contains(&mark)
    };
    running.processes().into_iter().find(is_it)
}

fn kill(pid: i32) -> bool {
    kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).is_ok()
}

/// `E2E_KILLS` sets the number of runs. The moments reach from before `MPI_Init` into `MPI_Finalize`.
#[test]
fn the_solver_is_right_whenever_a_rank_is_killed() {
    let wanted = env::var("E2E_KILLS").map_or(12, |runs| runs.parse().expect("E2E_KILLS is a number"));
    let solver = program("examples/jacobi_survivor.c");
    let (mut kills, mut lifetime) = (0, Duration::from_millis(400));
    while kills < wanted {
        let transport = [SHM, SHARED_RINGS, UCX, SHM, OFI][kills % 5];
        let running = tolerant(["-n", "4", &solver, "96", "1000", "-1"]).over(&transport).start();
        let (rank, mut victim) = (fastrand::u32(..4), None);
        eventually(|| {
            victim = process_of(&running, rank);
            victim.is_some()
        });
        thread::sleep(lifetime.mul_f64(fastrand::f64()));
        let has_struck = process_of(&running, rank).is_some_and(kill);
        let ending = running.wait().exits(0).prints(RIGHT);
        assert!(!ending.stdout.contains("WRONG"), "{ending}");
        // The span of the moments follows the length of the runs.
        lifetime = lifetime.mul_f64(if has_struck { 1.05 } else { 0.8 });
        kills += usize::from(ending.stderr.contains("SIGKILL"));
    }
}

#[test]
fn the_job_outlives_a_whole_host() {
    let solver = program("examples/jacobi_survivor.c");
    let ranks = format!("echo started; exec {solver} 96 20000 -1");
    let running = tolerant(["--launcher", "fork", "-H", "a:2,b:2", "sh", "-c", &ranks])
        .over(&Transport { name: "shm and ofi", environment: &[("WEFT_NETMOD", "ofi"), ("FI_PROVIDER", "tcp")] });
    let running = running.start();
    running.await_output("started", 4);
    thread::sleep(Duration::from_millis(700));
    let status = fs::read_to_string(format!("/proc/{}/status", process_of(&running, 3).unwrap())).unwrap();
    let proxy = status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok()).unwrap();
    assert!(running.processes().contains(&proxy) && kill(proxy));
    running.wait().exits(0).says(&["lost host b (ranks 2-3)", "the job goes on"]).prints("2 of 4 ranks").prints(RIGHT);
}
