use weft_e2e::*;

#[test]
fn a_c_program_runs_its_ranks_as_threads_alone_or_within_a_job() {
    Job::new(&program("threads.c")).succeeds().prints("all jobs ended well");
    mpiexec(["-n", "2", &program("threads.c"), "inside"]).succeeds().prints("all jobs ended well");
}

#[test]
fn a_thread_that_leaves_without_finalizing_is_named() {
    Job::new(&program("threads.c")).args(["leaves"]).fails(&["rank 1 returned without calling MPI_Finalize"]);
}
