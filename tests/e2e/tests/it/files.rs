//! MPI-IO, against a model and against the standard.

use weft_e2e::{Job, SHM, case, installed, pass_all_cases, program, transports};

#[test]
fn random_views_and_accesses_match_a_model() {
    pass_all_cases("file_model.c", &[SHM]);
    for transport in transports().iter().skip(1) {
        case("file_model.c", "two_ranks").0.over(transport).run().finished(2);
    }
}

#[test]
fn pointers_atomicity_representations_and_errors_follow_the_standard() {
    pass_all_cases("files.c", &[SHM]);
}

#[test]
fn what_sync_confirmed_survives_a_killed_job() {
    let launch = format!("'{}' -n 3 '{}' killed", installed("bin/mpiexec"), program("files.c"));
    Job::script(&format!("! {launch} && ls -A && od -An -td4 -w24 survivor | xargs"))
        .succeeds()
        .prints("survivor\n0 1 2 3 4 5\n");
}

#[test]
fn the_benchmark_writes_the_file_that_it_checks() {
    let arguments = ["-n", "2", &program("bench/collective_write.c"), "file", "5"];
    weft_e2e::mpiexec(arguments).succeeds().prints("collective_write ");
}
