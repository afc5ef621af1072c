//! Spawned and connected jobs, on `programs/dynamic.c`.

use weft_e2e::{Job, case, mpiexec, pass_all_cases, program, transports};

#[test]
fn jobs_spawn_connect_and_join() {
    pass_all_cases("dynamic.c", &transports());
}

#[test]
fn a_program_without_a_launcher_can_spawn() {
    Job::new(&program("dynamic.c")).args(["alone"]).succeeds().finished(1);
}

#[test]
fn a_parent_ends_only_after_its_children() {
    case("dynamic.c", "a_job_outlasts_its_child_without_disconnecting").0.succeeds().prints("check: lingered");
}

#[test]
fn the_death_of_a_child_ends_its_parent() {
    mpiexec(["-n", "2", &program("dynamic.c"), "wait_for_a_child_that_dies"]).fails(&["SIGKILL", "of a connected job"]);
}

#[test]
fn a_job_that_a_spawned_rank_starts_with_mpiexec_has_no_parent() {
    let inherited = "the port of the job that spawned the caller";
    mpiexec(["-n", "1", &program("dynamic.c"), "alone"]).env("WEFT_JOB_PARENT", inherited).succeeds().finished(1);
}

#[test]
fn a_connect_has_a_time_limit_without_a_hint() {
    let job = Job::new(&program("dynamic.c")).args(["connect_in_vain"]).env("WEFT_CONNECT_TIMEOUT", "1");
    job.fails(&["no MPI_Comm_accept came within 1s", "MPI_ERR_PORT"]);
}

#[test]
fn a_spawn_can_choose_the_first_error_handler() {
    case("tests/checks/corners.c", "initial_errhandler").0.run().finished(1);
}

#[test]
fn a_disconnected_child_outlives_its_parent_whether_that_ends_well_or_not() {
    let jobs = [("2", "leave_a_child", 0), ("1", "leave_a_child_and_abort", 7)];
    for (running, status) in
        jobs.map(|(ranks, name, status)| (mpiexec(["-n", ranks, &program("dynamic.c"), name]).start(), status))
    {
        let ending = running.wait().exits(status);
        assert_eq!(ending.stdout.matches("check: outlived").count(), 2, "{ending}");
    }
}

#[test]
fn a_connected_child_ends_with_its_parent_even_outside_mpi() {
    mpiexec([&program("dynamic.c"), "abort_while_a_child_computes"]).fails(&["had not disconnected"]).exits(7);
    Job::new(&program("dynamic.c")).args(["abort_while_a_child_computes"]).run().exits(7);
}

#[test]
fn a_time_limit_ends_a_disconnected_child_too() {
    let script = format!("mpiexec --timeout 1 sh -c '{} leave_a_child_for_good'", program("dynamic.c"));
    Job::script(&script).fails(&["time limit"]).exits(124);
}

#[test]
fn a_spawn_fills_the_slots_that_its_parent_has_left() {
    let stand_in = "HOST=$1 exec sh";
    let job = mpiexec(["--launcher", "sh ssh", "-H", "a:2,b:2", "-n", "1", &program("dynamic.c"), "fill_the_universe"]);
    let ending = job.file("ssh", stand_in).succeeds();
    assert_eq!(ending.sorted_lines(), ["check: finished 0", "child 0 on a", "child 1 on b", "child 2 on b"]);
}
