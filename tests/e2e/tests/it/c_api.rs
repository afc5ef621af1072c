//! The C API in every ABI.

mod fortran;
mod switching;

use std::fs;

use tempfile::TempDir;
use weft_e2e::{Job, SHM, cases, installed, mpiexec, pass_all_cases, pass_checks, program, source, transports};

const ABIS: [&str; 3] = ["--abi=standard", "--abi=mpich", "--abi=openmpi"];

/// Builds a file of `tests/e2e/programs` into `folder`.
fn build(folder: &TempDir, wrapper: &str, abi: &str, file: &str) -> String {
    let (input, output) =
        (source(&format!("tests/e2e/programs/{file}")), format!("{}/program", folder.path().display()));
    Job::new(&installed(wrapper)).args([abi, "-I", &source("tests/checks"), &input, "-o", &output]).succeeds();
    output
}

#[test]
fn every_form_of_message_and_completion_works() {
    pass_all_cases("messages.c", &transports());
}

#[test]
fn handles_errors_attributes_and_sessions_work() {
    pass_all_cases("objects.c", &[SHM]);
}

#[test]
fn the_same_programs_pass_in_the_other_abis() {
    for (abi, file) in ABIS[1..].iter().flat_map(|abi| ["messages.c", "objects.c", "tools.c"].map(|file| (abi, file))) {
        let folder = TempDir::new().unwrap();
        let built = build(&folder, "bin/mpicc", abi, file);
        for (name, ranks) in cases(file) {
            mpiexec(["-n", &ranks.to_string(), &built, &name]).run().finished(ranks);
        }
    }
}

#[test]
fn a_job_goes_on_after_a_bad_call() {
    pass_checks("faults", &["truncation", "invalid_rank", "freed_handle", "stale_handle", "garbage_handle"], &SHM);
}

#[test]
fn a_fatal_error_names_the_rank_the_call_and_the_cause() {
    for (when, message) in [
        ("before", "rank 0: MPI_Send: called before MPI_Init"),
        ("fatal", "rank 0: MPI_Send: tag -5 is not valid: tags run from 0 to 2147483647 (MPI_ERR_TAG)"),
        ("after", "rank 0: MPI_Type_size: called after MPI_Finalize"),
    ] {
        mpiexec([&program("lifetime.c"), when]).fails(&[message]);
    }
}

#[test]
fn a_program_with_only_sessions_ends_cleanly() {
    assert_eq!(mpiexec(["-n", "2", &program("lifetime.c"), "sessions"]).succeeds().stderr, "");
}

#[test]
fn tools_find_categories_variables_and_events() {
    pass_all_cases("tools.c", &[SHM]);
}

#[test]
fn an_exception_from_a_callback_reaches_the_program() {
    for abi in ABIS {
        let folder = TempDir::new().unwrap();
        mpiexec(["-n", "2", &build(&folder, "bin/mpicxx", abi, "throwing.cc")]).run().finished(2);
    }
}

#[test]
fn constructors_sessions_and_corners_behave_as_in_other_libraries() {
    for suite in ["habits", "corners", "peers"] {
        pass_checks(suite, &[], &SHM);
    }
    pass_checks("load", &["short_sends_are_buffered", "same_sum_every_call"], &SHM);
}

#[test]
fn each_library_exports_all_that_its_header_declares() {
    for (abi, folder) in ABIS.into_iter().zip(["include", "include/mpich", "include/openmpi"]) {
        let header = fs::read_to_string(installed(&format!("{folder}/mpi.h"))).unwrap();
        let declared = header.lines().filter(|line| line.ends_with(");") && !line.starts_with("typedef"));
        let names: Vec<_> = declared.filter_map(|line| line.split([' ', '(']).nth(1)).collect();
        assert!(names.len() > 1200);
        let text = format!("#include <mpi.h>\nvoid *all[] = {{{}}};\nint main() {{}}", names.join(", "));
        Job::script(&format!("mpicc {abi} all.c && ./a.out")).file("all.c", &text).succeeds();
        let strict =
            format!("mpicc {abi} -std=c89 -Wall -Wextra -Werror -c h.c && mpicxx {abi} -Wall -Werror -xc++ -c h.c");
        Job::script(&strict).file("h.c", "#include <mpi.h>\n").succeeds();
    }
}
