//! The Rust crate, as a crate outside this repository uses it.

use weft_e2e::{Job, mpiexec, source, transports};

/// The crate depends on the repository's last commit, as a user's would.
#[test]
fn a_crate_outside_the_tree_runs_as_threads_and_under_mpiexec_and_cannot_misuse_a_buffer() {
    const BUILD: &str = r#"
        set -e
        mkdir -p src/bin
        cp "$1/tests/e2e/programs/outside.rs" "$1/examples/jacobi.rs" "$1/examples/threads.rs" src/bin
        cp "$1/Cargo.lock" .
        printf '[package]\nname = "outside"\nedition = "2024"\n[profile.dev]\ndebug = false\n' > Cargo.toml
        cargo add --quiet weft-mpi --git "file://$(realpath "$1")" --rev "$(git -C "$1" rev-parse HEAD)"
        rm -f "$2"/debug/deps/libweft-*
        cargo build --quiet --target-dir "$2"
    "#;
    let target = format!("{}/outside", env!("CARGO_TARGET_TMPDIR"));
    Job::new("sh").args(["-c", BUILD, "sh", &source("."), &target]).seconds(600).succeeds();
    let [outside, jacobi, threads] = ["outside", "jacobi", "threads"].map(|name| format!("{target}/debug/{name}"));

    // The examples in the docs only have to fail; here each must fail for its own reason.
    let check = ["--edition=2024", "--crate-type=lib", "--emit=metadata", "--error-format=short", "--extern=weft"];
    let folder = format!("-L{target}/debug/deps");
    let misuse = source("tests/e2e/programs/misuse.rs");
    let refusals = Job::new("rustc").args(check).args([folder.as_str(), &misuse]).run().exits(1).stderr;
    for (line, text) in (1..).zip(std::fs::read_to_string(&misuse).unwrap().lines()) {
        let found: String = refusals.lines().filter(|found| found.contains(&format!("misuse.rs:{line}:"))).collect();
        match text.split_once("// refused: ") {
            Some((_, reason)) => assert!(found.contains(reason), "{text}\n{refusals}"),
            None => assert_eq!(found, ""),
        }
    }

    Job::new(&outside).args(["threads"]).succeeds().prints("sums [10, 10, 10, 10]");
    Job::new(&outside).succeeds().prints("sum 1");
    Job::new(&threads).succeeds().prints("π is 3.1415926536");
    for transport in transports() {
        assert_eq!(mpiexec(["-n", "4", &outside]).over(&transport).succeeds().sorted_lines(), ["sum 10"; 4]);
    }
    mpiexec(["-n", "4", &jacobi]).succeeds().prints("The answer equals one rank's.");
    mpiexec(["-n", "4", &outside, "panic"]).fails(&["rank 2: panicked: the mesh is torn"]);
    for held in ["send", "allreduce"] {
        mpiexec(["-n", "2", &outside, held]).fails(&["rank 0: no input file"]);
    }
}
