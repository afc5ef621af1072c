//! Ranks that end early, and jobs under pressure: each works, or ends with the rank and the cause.

use rustix::process::Signal;
use weft_e2e::{Ending, Job, OFI, SHM, UCX, case, mpiexec, pass_checks, program, transports};

#[test]
fn a_rank_that_is_killed_exits_or_aborts_is_named_on_every_transport() {
    for transport in transports() {
        let fault = |name| case("tests/checks/faults.c", name).0.over(&transport);
        fault("rank_killed").fails(&["mpiexec: rank 2 was killed by signal 9 (SIGKILL)"]).exits(137);
        fault("rank_exits").fails(&["mpiexec: rank 2 exited with status 0 without calling MPI_Finalize"]).exits(1);
        fault("rank_aborts").fails(&["mpiexec: rank 2 aborted the job with code 42"]).exits(42);
    }
}

#[test]
fn a_job_that_fails_leaves_no_process_and_no_segment() {
    let names = ["rank_killed", "rank_exits", "rank_aborts", "ssend_ssend", "receiver_larger", "receiver_smaller"];
    pass_checks("faults", &names, &SHM);
}

#[test]
fn a_receive_that_has_failed_is_never_written_to() {
    // The shell outlives rank 2, so that `mpiexec` lets the others run on.
    let rank = format!("{}; sleep 14", program("tests/checks/late_write.c"));
    let running = mpiexec(["-n", "3", "sh", "-c", &rank]).start();
    let report = running.await_output("changed afterwards", 1);
    assert!(report.contains("and 0 bytes of its buffer changed"), "{report}");
}

#[test]
fn a_rank_that_never_joins_does_not_hang_the_others() {
    mpiexec([&program("pressure.c"), "plain", ":", "true"]).fails(&["rank 1 exited without calling MPI_Init"]);
}

#[test]
fn a_failure_after_finalize_lets_the_other_ranks_finish() {
    let ending = case("pressure.c", "fails_after_finalize").0.fails(&["rank 0 exited with status 3"]).exits(3);
    assert_eq!(ending.sorted_lines(), ["check: finished 1", "check: finished 2"]);
}

#[test]
fn ranks_that_left_the_group_end_with_a_killed_mpiexec_even_if_they_compute() {
    let apart = "import subprocess, sys; subprocess.run(sys.argv[1:], start_new_session=True)";
    for wrapper in [&["timeout", "600"][..], &["python3", "-c", apart]] {
        let running =
            mpiexec(["-n", "4"]).args(wrapper.iter().copied()).args([&program("crashes.c"), "never_ends"]).start();
        running.await_output("running", 4);
        running.signal(Signal::KILL);
        running.wait().exits(137);
    }
}

#[test]
fn a_script_may_run_one_mpi_program_after_another() {
    let twice = format!("{0} plain && {0} plain", program("pressure.c"));
    mpiexec(["-n", "3", "sh", "-c", &twice]).run().finished(6);
}

#[test]
fn a_script_that_fails_between_two_programs_does_not_hang_those_in_the_second() {
    let script = format!("{0} plain; [ $PMI_RANK = 0 ] && sleep 0.5 && exit 3; {0} plain", program("pressure.c"));
    mpiexec(["-n", "3", "sh", "-c", &script]).fails(&["rank 0 exited with status 3"]).exits(3);
}

#[test]
fn a_rank_whose_sockets_were_closed_or_reused_joins_all_the_same() {
    let reuse =
        "import os, socket, sys; pair = socket.socketpair(); os.dup2(pair[0].fileno(), int(os.environ['PMI_FD']))";
    let twice = "import subprocess, sys; [subprocess.run(sys.argv[1:], check=True) for _ in 'ab']";
    for (wrapper, runs) in [(format!("{reuse}; os.execv(sys.argv[1], sys.argv[1:])"), 1), (twice.into(), 2)] {
        mpiexec(["-n", "3", "python3", "-c", &wrapper, &program("pressure.c"), "plain"]).run().finished(3 * runs);
    }
}

#[test]
fn a_program_that_a_running_rank_starts_does_not_take_its_place() {
    let job = case("crashes.c", "runs_itself").0.env("SELF", &program("crashes.c"));
    job.run().finished(1).says(&["is rank 0 already"]);
}

#[test]
fn a_rank_that_is_cut_off_from_its_launcher_does_not_run_alone() {
    let cut = format!("eval \"exec $PMI_FD>&-\"; unset WEFT_JOB_REJOIN; exec {} plain", program("pressure.c"));
    mpiexec(["-n", "3", "bash", "-c", &cut]).fails(&["PMI_FD names descriptor", "closed it"]);
    mpiexec(["-n", "3", "env", "-u", "PMI_FD", &program("pressure.c"), "plain"]).fails(&["PMI_SIZE is 3"]);
    let alone = |name, value| Job::new(&program("pressure.c")).args(["plain"]).env(name, value);
    alone("SLURM_STEP_NUM_TASKS", "3").fails(&["--mpi=pmi2"]);
    for name in ["PMI_SIZE", "PMI_RANK", "OMPI_COMM_WORLD_SIZE", "PALS_RANKID"] {
        alone(name, "3").fails(&[&format!("{name} is 3"), "a job of its own"]);
    }
}

#[test]
fn signals_and_fork_disturb_nothing_on_any_transport() {
    for transport in transports() {
        for name in ["interrupted", "forks"] {
            case("pressure.c", name).0.over(&transport).run().finished(3);
        }
    }
}

#[test]
fn floods_long_waits_and_denied_copies_stay_within_their_bounds() {
    let names = ["flood", "many_communicators", "many_regions", "idle_wait", "cancel_issend", "no_cross_memory"];
    pass_checks("faults", &names, &SHM);
}

#[test]
fn a_flood_stays_within_its_bound_on_each_netmod() {
    for netmod in [OFI, UCX] {
        pass_checks("faults", &["flood"], &netmod);
    }
}

#[test]
fn a_limit_on_files_that_leaves_no_room_for_shared_memory_is_named() {
    let script = format!("ulimit -f 1024; mpiexec -n 3 {} plain", program("pressure.c"));
    Job::script(&script).fails(&["cannot make shared memory", "`ulimit -f` allows 1048576"]);
}

#[track_caller]
fn works_or_says(ending: Ending, causes: &[&str]) {
    if ending.status == 0 {
        ending.finished(3);
    } else {
        assert!(causes.iter().any(|cause| ending.stderr.contains(cause)), "{ending}");
        ending.says(&["mpiexec: rank "]);
    }
}

#[test]
fn a_rank_without_descriptors_or_memory_works_or_says_so() {
    for name in ["no_descriptors_at_start", "no_descriptors_later"] {
        works_or_says(case("pressure.c", name).0.run(), &["Too many open files"]);
    }
    works_or_says(case("pressure.c", "no_address_space").0.run(), &["Cannot allocate memory", "memory allocation of"]);
}
