//! Many ranks, and long use.

use weft_e2e::{Job, OFI, UCX, mpiexec, program};

#[test]
fn memory_per_rank_at_256_ranks_is_within_twice_that_at_16() {
    let [few, many] = ["16", "256"].map(|ranks| {
        let ending = mpiexec(["-n", ranks, &program("scale.c")]).seconds(180).succeeds();
        print!("{}", ending.stdout);
        ending.stdout.split(' ').next().unwrap().parse::<u32>().unwrap()
    });
    assert!(few > 0 && many <= 2 * few, "{few} KiB at 16 ranks, {many} KiB at 256");
}

#[test]
fn a_claim_of_100_000_ranks_adds_under_1_mib_to_the_start_of_one() {
    for netmod in [OFI, UCX] {
        let [few, many] = ["256", "100000"].map(|ranks| {
            let job = Job::new(&program("claimed.c")).args([ranks]).over(&netmod).env("WEFT_SHM", "on");
            job.succeeds().stdout.trim().parse::<u32>().unwrap()
        });
        println!("MPI_Init with shm and {}: {few} KiB at 256 ranks, {many} KiB at 100,000", netmod.name);
        assert!(few > 0 && many < few + 1024, "{}: {few} KiB at 256 ranks, {many} KiB at 100,000", netmod.name);
    }
}

#[test]
fn the_program_of_the_long_run_gets_right_answers() {
    // Too short a run to judge memory by: that is `make soak`.
    let ending = mpiexec(["-n", "3", &program("soak.c"), "0.2"]).run();
    assert_eq!(ending.stdout.matches("KiB a rank").count(), 10, "{ending}");
}

#[test]
fn valgrind_finds_no_error_in_the_examples() {
    for (example, sizes) in [("examples/jacobi.c", ["256", "3"]), ("examples/stencil4d.c", ["2", "1"])] {
        let valgrind = mpiexec(["-n", "2", "valgrind", "--quiet", "--error-exitcode=9", "--leak-check=full"]);
        valgrind.args([program(example).as_str()]).args(sizes).seconds(180).succeeds();
    }
}
