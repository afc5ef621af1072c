//! A rank serves its peers whatever it calls, and while it computes; and its threads may all be in MPI at once.

use weft_e2e::{OFI, SHM, TCP, UCX, case, mpiexec, pass_checks, program};

#[test]
fn a_rank_that_keeps_calling_serves_all_its_operations() {
    for transport in [SHM, OFI, UCX] {
        pass_checks("progress", &[], &transport);
    }
}

#[test]
fn nothing_starves_or_grows_quadratic_under_load() {
    let names = [
        "waitsome_is_fair",
        "lock_all_is_granted",
        "spaced_sends_leave",
        "waitsome_takes_many",
        "growing_dynamic_window",
    ];
    for transport in [SHM, OFI, UCX] {
        pass_checks("load", &names, &transport);
    }
    pass_checks("load", &["unfreed_groups"], &SHM);
}

#[test]
fn a_rank_that_computes_is_served_by_its_progress_thread() {
    for transport in [SHM, OFI, UCX, TCP] {
        for name in ["sender_computes", "receiver_computes", "target_computes", "asleep_and_deaf_to_signals"] {
            case("background.c", name).0.over(&transport).run().finished(2);
        }
    }
}

#[test]
fn a_job_that_never_needs_a_progress_thread_has_none() {
    case("background.c", "never_needed").0.run().finished(2);
}

#[test]
fn a_second_thread_in_a_collective_of_one_communicator_gets_an_error() {
    for teams in ["always", "off"] {
        case("background.c", "two_threads_in_one_collective").0.env("WEFT_TEAMS", teams).run().finished(2);
    }
}

#[test]
fn eight_threads_may_mix_every_kind_of_call_on_every_backend() {
    for transport in [SHM, OFI, UCX, TCP] {
        let storm = mpiexec(["-n", "3", &program("tests/checks/storm.c"), "2", "8", "1", "15"]);
        storm.over(&transport).seconds(120).succeeds().prints("storm: right; 3 ranks of 8 threads");
    }
}
