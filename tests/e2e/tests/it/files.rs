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
fn a_killed_job_leaves_what_sync_confirmed_and_nothing_else() {
    let launch = format!("'{}' -n 3 '{}' killed", installed("bin/mpiexec"), program("files.c"));
    Job::script(&format!(
        "! {launch} && ls -A -I .stdout -I .stderr | xargs echo files: && od -An -td4 -w24 survivor | xargs"
    ))
    .succeeds()
    .prints("files: survivor\n0 1 2 3 4 5\n");
}

#[test]
fn the_benchmark_writes_the_file_that_it_checks() {
    let arguments = ["-n", "2", &program("bench/collective_write.c"), "file", "5"];
    weft_e2e::mpiexec(arguments).succeeds().prints("collective_write ");
}

/// Run by `make test-cluster`.
mod cluster {
    use weft_e2e::{Job, cases, installed, program, source};

    #[test]
    #[ignore = "needs User-Mode Linux"]
    fn nothing_is_lost_or_stale_with_an_nfs_client_for_each_rank() {
        let mut all: Vec<_> = cases("tests/nfs/nfs.c").into_iter().map(|case| ("tests/nfs/nfs.c", case)).collect();
        all.push(("file_model.c", ("two_ranks".into(), 2)));
        // The others are about errors and limits of a local file system, or take too long here.
        let is_wanted =
            |name: &str| ["pointer_in_a_file", "atomic", "appending"].iter().any(|part| name.contains(part));
        all.extend(cases("files.c").into_iter().filter(|(name, _)| is_wanted(name)).map(|case| ("files.c", case)));
        let launch = |(file, (name, ranks)): &(&str, (String, u32))| {
            let rank = |rank| format!("-n 1 -wdir /mnt/{rank} '{}' {name}", program(file));
            let ranks: Vec<_> = (0..*ranks).map(rank).collect();
            format!("echo {name}; '{}' {}\n", installed("bin/mpiexec"), ranks.join(" : "))
        };
        let script = all.iter().map(launch).collect::<String>() + "sleep 1; echo left: $(ls -A export) .";
        let tools = format!("{}/nfs", std::env::var("E2E_TOOLS").expect("run `make test-cluster`"));
        let guest = Job::new(&source("tests/nfs/guest")).args([&tools, "script"]).file("script", &script);
        let ranks = all.iter().map(|(_, (_, ranks))| ranks).sum();
        guest.seconds(300).run().prints("guest: status 0").prints("left: .").finished(ranks);
    }
}
