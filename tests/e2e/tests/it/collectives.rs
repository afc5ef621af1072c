//! The collectives' C functions, and what ranks that disagree are told.

use weft_e2e::{Job, Transport, case, pass_all_cases, transports};

#[test]
fn every_collective_takes_its_arguments_in_all_three_forms() {
    pass_all_cases("collectives.c", &transports());
    pass_all_cases("collectives.c", &[Transport { name: "teams", environment: &[("WEFT_TEAMS", "always")] }]);
}

#[test]
fn the_log_names_the_table_and_what_replaces_it() {
    let job = || case("collectives.c", "legal_differences").0.env("WEFT_LOG", "info");
    job().succeeds().says(&["of 3 ranks, has the node table of collectives", "shm replaces the node table"]);
    assert!(!job().env("WEFT_TEAMS", "off").succeeds().stderr.contains("replaces"));
    job().env("WEFT_BCAST", "rnig").fails(&["WEFT_BCAST=\"rnig\" is not valid", "binomial, linear, ring, chain"]);
}

/// A case on every transport by messages, and in shared memory with a team as well.
fn launches(name: &str) -> Vec<Job> {
    let launch = || case("mismatches.c", name).0;
    let mut all: Vec<_> = transports().iter().map(|transport| launch().over(transport)).collect();
    all.push(launch().env("WEFT_TEAMS", "always"));
    all
}

#[test]
fn a_mismatch_names_both_ranks_and_their_calls() {
    let roots = ["MPI_Bcast (root 0, 16 bytes)", "MPI_Bcast (root 1, 16 bytes)"];
    for (name, [first, second]) in [
        ("operations", ["MPI_Barrier", "MPI_Allreduce (MPI_SUM, 4 bytes)"]),
        ("team_and_messages", ["MPI_Scan (MPI_SUM, 4 bytes)", "MPI_Barrier"]),
        ("reductions", ["MPI_Allreduce (MPI_SUM, 8 bytes)", "MPI_Allreduce (MPI_MAX, 8 bytes)"]),
        ("sizes", ["MPI_Allreduce (MPI_SUM, 4 bytes)", "MPI_Allreduce (MPI_SUM, 4194304 bytes)"]),
        ("nonblocking", ["MPI_Allgather (4 bytes)", "MPI_Allgather (8 bytes)"]),
        ("roots_of_long_data", ["MPI_Bcast (root 0, 4194304 bytes)", "MPI_Bcast (root 1, 4194304 bytes)"]),
        ("listed_count", ["MPI_Gatherv (root 0, 12 bytes)", "MPI_Gatherv (root 0, 8 bytes)"]),
        ("constructor", ["MPI_Comm_dup", "MPI_Barrier"]),
        ("finalize_early", ["MPI_Finalize", "MPI_Barrier"]),
    ] {
        for launch in launches(name) {
            launch.fails(&[
                "mismatched collectives",
                &format!("rank 0 called {first}"),
                &format!("rank 1 called {second}"),
            ]);
        }
    }
    for launch in launches("roots_then_barrier") {
        launch.fails(&["mismatched collectives"]).says(&roots);
    }
}

#[test]
fn what_nobody_receives_is_reported_at_the_next_collective_or_free_or_finalize() {
    for name in ["unexpected_block", "roots_then_free", "roots_then_finalize"] {
        for launch in launches(name) {
            launch.fails(&["mismatched collectives"]);
        }
    }
}

#[test]
fn ranks_that_each_wait_for_the_other_as_root_are_shown_their_calls() {
    let waits = ["rank 0: waiting in MPI_Bcast (root 1, 16 bytes)", "rank 1: waiting in MPI_Bcast (root 0, 16 bytes)"];
    case("mismatches.c", "no_root").0.fails(&waits);
}

#[test]
fn overlapping_buffers_are_refused() {
    case("mismatches.c", "overlap").0.fails(&["the send and receive buffers overlap", "use MPI_IN_PLACE"]);
}
