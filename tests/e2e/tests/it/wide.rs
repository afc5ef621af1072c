//! The collectives as on a large node with a core for each rank, whose paths a small machine never takes.

use std::sync::LazyLock;

use weft_e2e::{Job, cases, library, mpiexec, program, source};

fn on_a_wide_node(ranks: u32, file: &str, case: &str) -> Job {
    static PRELOAD: LazyLock<String> = LazyLock::new(|| {
        format!("LD_PRELOAD={}", library("wide.so", &["-std=gnu2x", &source("tests/e2e/programs/wide.c")]))
    });
    let job = mpiexec(["--bind-to", "none", "-n", &ranks.to_string(), "env", &PRELOAD, &program(file), case]);
    // The cores are not really there, so nobody may spin for long.
    job.env("WEFT_SPIN_MICROSECONDS", "20")
}

#[test]
fn every_collective_works_with_and_without_teams() {
    for (name, ranks) in cases("collectives.c") {
        for teams in ["off", "always"] {
            on_a_wide_node(ranks, "collectives.c", &name).env("WEFT_TEAMS", teams).run().finished(ranks);
        }
    }
}

#[test]
fn a_floating_point_reduction_has_the_same_bits_with_and_without_a_team() {
    for teams in ["off", "always"] {
        for ranks in [2, 3, 19] {
            on_a_wide_node(ranks, "rounding.c", "node").env("WEFT_TEAMS", teams).run().finished(ranks);
        }
    }
    mpiexec(["-n", "19", &program("rounding.c"), "node"]).run().finished(19);
}

#[test]
fn a_sum_over_two_jobs_keeps_its_bits_when_a_team_is_set_up() {
    mpiexec(["-n", "3", &program("rounding.c"), "merged"]).succeeds().prints("check: finished 2");
}
