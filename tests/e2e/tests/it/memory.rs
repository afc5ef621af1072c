//! Memory that Weft allocates: between containers, after `fork`, under a cache of registrations, and once it is freed.

use weft_e2e::{OFI, SHM, case, mpiexec, pass_all_cases, pass_checks, program};

#[test]
fn a_forked_child_has_its_own_copy_and_freed_memory_returns() {
    pass_all_cases("memory.c", &[SHM]);
    pass_checks("load", &["freed_memory_returns", "freed_windows_return", "busy_communicators"], &SHM);
    pass_checks("load", &["busy_communicators"], &OFI);
}

#[test]
fn pages_are_unmapped_where_a_cache_of_registrations_sees_it() {
    pass_checks("pinned", &[], &SHM);
}

#[test]
fn windows_are_shared_with_a_container_for_each_rank() {
    pass_checks("containers", &[], &SHM);
    let (job, ranks) = case("memory.c", "neighbours_map_allocated_memory");
    job.env("WEFT_SHM_ATTACH", "socket").run().finished(ranks);
}

#[test]
fn ranks_in_pid_namespaces_of_their_own_reach_the_job_that_they_spawn() {
    mpiexec(["-n", "2", "unshare", "-Urpf", &program("rounding.c"), "merged"]).succeeds().prints("check: finished 1");
}
