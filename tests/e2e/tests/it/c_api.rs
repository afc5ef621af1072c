//! The C API in both ABIs, Fortran, and binaries that were built for another MPI library.

use std::fs;

use tempfile::TempDir;
use weft_e2e::{Job, SHM, cases, installed, mpiexec, pass_all_cases, pass_checks, program, source, transports};

const ABIS: [&str; 2] = ["--abi=standard", "--abi=mpich"];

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
fn the_same_programs_pass_in_mpichs_abi() {
    for file in ["messages.c", "objects.c"] {
        let folder = TempDir::new().unwrap();
        let built = build(&folder, "bin/mpicc", "--abi=mpich", file);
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
fn fortran_programs_work_in_both_abis() {
    for (abi, file) in ABIS.into_iter().flat_map(|abi| [(abi, "module.f90"), (abi, "include.f"), (abi, "modern.f90")]) {
        let folder = TempDir::new().unwrap();
        mpiexec(["-n", "2", &build(&folder, "bin/mpifort", abi, file)]).run().finished(2);
    }
}

/// Builds `a.out` for MPICH's ABI, with a run path to a library that only greets the launcher as MPICH does.
fn on_a_stranger(then: &str) -> Job {
    let stranger = r#"
        #include <stdio.h>
        #include <stdlib.h>
        #include <unistd.h>
        static int say(const char *line) {
            char reply[999];
            int launcher = atoi(getenv("PMI_FD"));
            dprintf(launcher, "%s\n", line);
            return read(launcher, reply, sizeof reply) <= 0;
        }
        int MPI_Init() { exit(say("cmd=init pmi_version=1 pmi_subversion=1") || say("cmd=finalize")); }"#;
    let script = format!(
        "mkdir old && cc -shared -fPIC stranger.c -o old/libmpi.so.12 && \
         cc {} -I{} -L{} -lmpi -Wl,--disable-new-dtags,-rpath,$PWD/old && {then}",
        source("tests/e2e/programs/lifetime.c"),
        installed("include/mpich"),
        installed("lib"),
    );
    Job::script(&script).file("stranger.c", stranger)
}

#[test]
fn the_abi_option_outranks_a_run_path() {
    let ending = on_a_stranger("mpiexec --abi MPICH -n 2 ./a.out").succeeds().prints("2 ranks on Weft");
    assert_eq!(ending.stderr, "");
}

#[test]
fn a_program_on_another_library_ends_the_job_with_the_remedy() {
    on_a_stranger("mpiexec -n 2 ./a.out").fails(&["another MPI library", "--abi mpich"]);
}

#[test]
fn both_libraries_export_all_that_their_headers_declare() {
    for (abi, folder) in ABIS.into_iter().zip(["include", "include/mpich"]) {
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
