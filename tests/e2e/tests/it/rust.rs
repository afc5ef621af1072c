use weft_e2e::*;

/// The crate depends on the repository's last commit, as a user's would.
#[test]
fn a_crate_outside_the_tree_runs_as_threads_and_under_mpiexec() {
    const BUILD: &str = r#"
        set -e
        mkdir -p src/bin
        cp "$1/tests/e2e/programs/outside.rs" "$1/examples/jacobi.rs" "$1/examples/threads.rs" src/bin
        cp "$1/Cargo.lock" .
        printf '[package]\nname = "outside"\nedition = "2024"\n[profile.dev]\ndebug = false\n' > Cargo.toml
        cargo add --quiet weft-mpi --git "file://$(realpath "$1")" --rev "$(git -C "$1" rev-parse HEAD)"
        cargo build --quiet --target-dir "$2"
    "#;
    let target = format!("{}/outside", env!("CARGO_TARGET_TMPDIR"));
    Job::new("sh").args(["-c", BUILD, "sh", &source("."), &target]).seconds(600).succeeds();
    let [outside, jacobi, threads] = ["outside", "jacobi", "threads"].map(|name| format!("{target}/debug/{name}"));

    Job::new(&outside).args(["threads"]).succeeds().prints("sums [10, 10, 10, 10]");
    Job::new(&outside).succeeds().prints("sum 1");
    Job::new(&threads).succeeds().prints("π is 3.1415926536");
    for transport in transports() {
        assert_eq!(mpiexec(["-n", "4", &outside]).over(&transport).succeeds().sorted_lines(), ["sum 10"; 4]);
    }
    mpiexec(["-n", "4", &jacobi]).succeeds().prints("The answer equals one rank's.");
    mpiexec(["-n", "4", &outside, "panic"]).fails(&["rank 2: panicked: the mesh is torn"]);
}
