//! The Rust crate, as a project outside this repository uses it: from the packages that would be published.

use std::sync::OnceLock;

use weft_e2e::{Job, installed, mpiexec, source, transports};

/// The path of a program of that project, which is built once.
fn built(name: &str) -> String {
    const BUILD: &str = r#"
        set -e
        cargo package --quiet --no-verify --exclude-lockfile --allow-dirty --manifest-path "$1/Cargo.toml" \
            --target-dir packaged -p weft-mpi -p weft-mpi-derive -p weft-mpi-core -p weft-backend -p weft-shm
        mkdir -p crates src/bin
        for crate in packaged/package/*.crate; do tar -C crates -mxzf "$crate"; done
        for folder in crates/*; do ls "$folder"/{README.md,LICENSE-MIT,LICENSE-APACHE}; grep keywords "$folder/Cargo.toml"; done
        cp "$1/tests/e2e/programs/outside.rs" crates/weft-mpi-[0-9]*/examples/{halo,jacobi,sample_sort,task_farm,threads}.rs src/bin
        cp "$1/Cargo.lock" .
        cat > Cargo.toml <<END
            [package]
            name = "outside"
            edition = "2024"
            [profile.dev]
            debug = false
            [dependencies]
            futures = { version = "0.3", default-features = false, features = ["executor"] }
            ndarray = "0.17"
            num-complex = "0.4"
            serde = { version = "1", features = ["derive"] }
            weft-mpi = { version = "*", features = ["complex", "ndarray", "serde"] }
            [patch.crates-io]
            $(for folder in crates/*; do name=${folder#crates/}; echo "${name%-*}.path = \"$folder\""; done)
END
        rm -f "$2"/debug/deps/lib{weft,weft_mpi_derive}-*
        cargo build --quiet --target-dir "$2"
    "#;
    static TARGET: OnceLock<String> = OnceLock::new();
    let target = TARGET.get_or_init(|| {
        let target = format!("{}/outside", env!("CARGO_TARGET_TMPDIR"));
        Job::new("bash").args(["-c", BUILD, "bash", &source("."), &target]).seconds(600).succeeds();
        target
    });
    format!("{target}/debug/{name}")
}

#[test]
fn a_program_runs_as_threads_alone_and_under_mpiexec_on_every_transport() {
    let outside = built("outside");
    Job::new(&outside).args(["threads"]).succeeds().prints("sums [10, 10, 10, 10]");
    Job::new(&outside).succeeds().prints("sum 1");
    for transport in transports() {
        assert_eq!(mpiexec(["-n", "4", &outside]).over(&transport).succeeds().sorted_lines(), ["sum 10"; 4]);
        mpiexec(["-n", "2", &outside, "overlap"]).over(&transport).succeeds();
    }
}

#[test]
fn a_lost_peer_is_an_error_value_in_a_job_that_survives() {
    let ending = mpiexec(["--with-ft", "ulfm", "-n", "4", &built("outside"), "survive"]).run().exits(0);
    assert_eq!(ending.sorted_lines(), ["sum 5"; 3]);
}

#[test]
fn a_failure_is_explained_whatever_is_in_flight() {
    let outside = built("outside");
    let jobs = [
        ("4", "panic", "rank 2: panicked: the mesh is torn"),
        ("2", "send", "rank 0: no input file"),
        ("2", "allreduce", "rank 0: no input file"),
        ("2", "deadlock", "for a message from rank 1, tag 4"),
    ];
    for (running, cause) in jobs.map(|(ranks, name, cause)| (mpiexec(["-n", ranks, &outside, name]).start(), cause)) {
        running.wait().exits(1).says(&[cause]);
    }
}

#[test]
fn a_task_that_waits_does_not_spin() {
    mpiexec(["-n", "2", &built("outside"), "await"]).succeeds().prints("late, and slept");
}

#[test]
fn a_spawned_job_meets_its_parent() {
    let spawning = Job::script(&format!("mpiexec -n 2 '{}' spawn", built("outside")));
    spawning.succeeds().prints(r#"5 ranks, of which 3 say (Some("a child's"), "/")"#);
}

#[test]
fn the_examples_run_as_threads_and_under_mpiexec() {
    Job::new(&built("threads")).succeeds().prints("π is 3.1415926536");
    mpiexec(["-n", "4", &built("jacobi")]).succeeds().prints("The answer equals one rank's.");
    for (name, result) in [("sample_sort", "40000 records are in order"), ("task_farm", "3 workers found 9592 primes")]
    {
        Job::new(&built(name)).args(["threads"]).succeeds().prints(result);
        mpiexec(["-n", "4", &built(name)]).succeeds().prints(result);
    }
    // A run that is resumed twice, on other grids, ends with the very bits of one rank's.
    let script = r#"set -e; "$HALO" whole 60; mpiexec -n 4 "$HALO" parts 20; "$HALO" threads parts 20
        mpiexec -n 3 "$HALO" parts 20; cmp whole parts"#;
    let ending = Job::script(script).env("HALO", &built("halo")).succeeds();
    let last = ending.stdout.lines().filter(|line| line.starts_with("After 60 steps the mean temperature is 7.627776"));
    assert_eq!(last.count(), 2, "{ending}");
}

#[test]
fn each_misuse_is_refused_by_the_compiler_for_its_own_reason() {
    let check = ["--edition=2024", "--crate-type=lib", "--emit=metadata", "--error-format=short"];
    let crates = ["--extern=weft", "--extern=ndarray", "--extern=num_complex"];
    let (folder, misuse) = (format!("-L{}", built("deps")), source("tests/e2e/programs/misuse.rs"));
    let refusals = Job::new("rustc").args(check).args(crates).args([folder.as_str(), &misuse]).run().exits(1).stderr;
    for (line, text) in (1..).zip(std::fs::read_to_string(&misuse).unwrap().lines()) {
        let found: String = refusals.lines().filter(|found| found.contains(&format!("misuse.rs:{line}:"))).collect();
        match text.split_once("// refused: ") {
            Some((_, reason)) => assert!(found.contains(reason), "{text}\n{refusals}"),
            None => assert_eq!(found, ""),
        }
    }
}

#[test]
fn communicators_cross_between_rust_and_c_in_every_abi() {
    const SCRIPT: &str = r#"
        set -e
        rust() { rustc --edition=2024 --extern=weft -L"$DEPS" -L. "$PROGRAMS/beside_c.rs" "$@"; }
        c() { mpicc --abi="$abi" -Wall -Wextra -Werror "$PROGRAMS/beside_rust.c" "$@"; }
        export LD_LIBRARY_PATH=$PWD
        rust --cfg guest --crate-type=cdylib
        for abi in $ABIS; do
            c -shared -fPIC -o libbeside_rust.so
            c -DPROGRAM -L. -lbeside_c -o c_program
            test -e beside_c || rust -lbeside_rust
            mpiexec -n 4 ./c_program
            mpiexec -n 4 ./beside_c
        done
        WEFT_SHM=off WEFT_NETMOD=ofi FI_PROVIDER=tcp mpiexec -n 4 ./beside_c
        ! mpiexec -n 4 ./beside_c fail
    "#;
    let others =
        ["mpich", "openmpi"].into_iter().filter(|abi| std::fs::exists(installed(&format!("include/{abi}"))).unwrap());
    let abis = Vec::from_iter(others.chain(["standard"]));
    let job = Job::script(SCRIPT).env("DEPS", &built("deps")).env("PROGRAMS", &source("tests/e2e/programs"));
    let ending = job.env("ABIS", &abis.join(" ")).seconds(300).succeeds();
    let expected = ["4321 13 13", "4321 24 24"].map(|line| vec![line; 2 * (2 * abis.len() + 1)]).concat();
    assert_eq!(ending.sorted_lines(), expected);
    ending.says(&["not between MPI_Init and MPI_Finalize", "rank 1: no input file"]);
}
