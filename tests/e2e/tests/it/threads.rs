//! Ranks as threads of a C program, on `programs/threads.c`.

use weft_e2e::{Job, mpiexec, program};

#[test]
fn a_c_program_runs_its_ranks_as_threads_alone_or_within_a_job() {
    Job::new(&program("threads.c")).succeeds().prints("all jobs ended well");
    mpiexec(["-n", "2", &program("threads.c"), "inside"]).succeeds().prints("all jobs ended well");
}

#[test]
fn a_thread_that_leaves_without_finalizing_is_named() {
    Job::new(&program("threads.c")).args(["leaves"]).fails(&["rank 1 returned without calling MPI_Finalize"]);
}

#[test]
fn a_deadlock_among_threads_ends_the_program_with_the_report() {
    Job::new(&program("threads.c")).args(["deadlock"]).fails(&["MPI_Recv: deadlock", "cycle: rank 0 -> 1 -> 0"]);
}
