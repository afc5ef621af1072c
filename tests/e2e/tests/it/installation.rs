//! The installed tree: the wrappers, build systems, `weft info`, and that it all works after a move.

use weft_e2e::{Job, installed, mpiexec, program, source, transports};

const SOLVED: &str = "The answer equals one rank's.";

fn with_solver(script: &str) -> Job {
    let job = Job::script(script).env("SOLVER", &source("examples/jacobi.c"));
    job.env("FORTRAN", &source("tests/e2e/programs/module.f90")).env("TREE", &installed("")).seconds(120)
}

#[test]
fn the_solver_agrees_with_one_rank_on_every_transport_and_without_a_launcher() {
    let solver = program("examples/jacobi.c");
    for transport in transports() {
        mpiexec(["-n", "4", &solver, "30", "60"]).over(&transport).succeeds().prints("on 4 ranks").prints(SOLVED);
    }
    Job::new(&solver).args(["30", "60"]).succeeds().prints("on 1 ranks").prints(SOLVED);
}

#[test]
fn a_moved_tree_uses_its_own_library_and_plugin() {
    let script = "cp -a $TREE 'new, place' && bin=\"$PWD/new, place/bin\" && \"$bin/mpicc\" -o a $SOLVER -lm &&
        LD_DEBUG=files \"$bin/mpirun\" -np 2 a 8 8";
    let loaded = ["new, place/lib/libmpi_abi.so.1", "new, place/lib/weft/libweft_shm.so"];
    with_solver(script).succeeds().prints(SOLVED).says(&loaded);
}

#[test]
fn the_shown_command_builds_the_program() {
    let script = "$(mpicc -show -c $SOLVER) && cc jacobi.o $(mpicc --showme:link) -lm && mpiexec -n 2 a.out 8 8";
    with_solver(script).succeeds().prints(SOLVED);
    let shown = Job::script("WEFT_CXX='ccache g++' mpicxx -show -c 'a b.cc'").succeeds().stdout;
    assert!(shown.starts_with("ccache g++ -I") && shown.ends_with(" -c 'a b.cc'\n"), "{shown}");
}

#[test]
fn cmake_finds_weft_for_c_cxx_and_fortran() {
    let project = "cmake_minimum_required(VERSION 3.13)
        project(user C CXX Fortran)
        find_package(MPI 5.0 REQUIRED)
        add_executable(c $ENV{SOLVER})
        target_link_libraries(c MPI::MPI_C m)
        add_executable(fortran $ENV{FORTRAN})
        target_link_libraries(fortran MPI::MPI_Fortran)";
    let script = "cmake -B out && cmake --build out && mpiexec -n 2 out/c 8 8 && mpiexec -n 2 out/fortran";
    with_solver(script).file("CMakeLists.txt", project).succeeds().prints("on 2 ranks").finished(2);
}

#[test]
fn pkg_config_gives_flags_that_build_a_program() {
    let script = "set -e; export PKG_CONFIG_PATH=$TREE/lib/pkgconfig
        for name in weft mpi; do cc -o c $SOLVER $(pkg-config --cflags --libs $name) -lm; mpiexec -n 2 ./c 8 8; done
        gfortran -o fortran $FORTRAN $(pkg-config --cflags --libs mpi-fort)
        mpiexec -n 2 ./fortran";
    with_solver(script).succeeds().prints("on 2 ranks").finished(2);
}

#[test]
fn a_build_adds_the_modules_once_there_is_a_fortran_compiler() {
    // It stands in for the generator, the compilers and the archiver: only make's choice of steps is under test.
    let tool = r#"#!/bin/sh
        case "$*" in
            standard*) mkdir -p "$2" && touch "$2/mpif.h" ;;
            *modules.f90) touch mpi.mod mpi_f08.mod mpi_ext.mod mpi_f08_ext.mod ;;
            rc*) touch "$2" ;;
            -shared*) touch "$3" ;;
        esac"#;
    let script = r#"set -e; unset MAKEFLAGS; chmod +x tool; install -D tool out/release/weft-c-generator
        touch out/release/libweft_c_standard.a
        for compiler in absent "$PWD/tool"; do
            make -s -C "$SOURCES" install-fortran-standard FORTRAN="$compiler" CARGO=true CC="$PWD/tool" \
                AR="$PWD/tool" CARGO_TARGET_DIR="$PWD/out" PREFIX="$PWD/tree" PROFILE=release DESTDIR=
        done
        ls tree/include"#;
    let job = Job::script(script).file("tool", tool).env("SOURCES", &source(""));
    job.succeeds().prints("left out: install gfortran").prints("mpi_f08.mod");
}

#[test]
fn info_lists_each_backend_or_why_it_cannot_be_used() {
    let job = Job::script("WEFT_BACKEND_PATH=$PWD WEFT_LOG=' Warn ' weft info --json").file("libweft_bad.so", "text");
    let info: serde_json::Value = serde_json::from_str(&job.succeeds().stdout).unwrap();
    let entry =
        |list: &str, name: &str| info[list].as_array().unwrap().iter().find(|entry| entry["name"] == name).unwrap();
    assert!(entry("backends", "shm")["path"].as_str().unwrap().ends_with("lib/weft/libweft_shm.so"));
    assert_eq!(entry("backends", "shm")["capabilities"]["features"][0], "remote_memory");
    assert_eq!(entry("backends", "bad")["usable"], false);
    assert!(entry("backends", "bad")["error"].as_str().unwrap().contains("libweft_bad.so: cannot be loaded"));
    assert_eq!(entry("settings", "WEFT_LOG")["value"], "warn");
}
