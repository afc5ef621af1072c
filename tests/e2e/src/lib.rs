//! The harness of the end-to-end tests. They run on the installed tree that `E2E_PREFIX` names; `make test` sets it.
//! Every command has a time limit, and fails its test if it leaves a process behind.

mod job;
mod transport;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};
use std::{env, fs};

pub use job::{Ending, Job, Running, eventually, is_alive};
pub use transport::{OFI, SHM, TCP, Transport, UCX, transports};

/// A file of the installed tree, such as `bin/mpiexec`.
pub fn installed(path: &str) -> String {
    let prefix = env::var("E2E_PREFIX").expect("set E2E_PREFIX to an installed tree, or run `make test`");
    format!("{prefix}/{path}")
}

/// A file of the repository, such as `examples/jacobi.c`.
pub fn source(path: &str) -> String {
    format!("{}/../../{path}", env!("CARGO_MANIFEST_DIR"))
}

/// Compiles a C or C++ file once, and returns the program. A bare name is a file in `tests/e2e/programs`.
pub fn program(file: &str) -> String {
    static BUILT: Mutex<BTreeMap<String, Arc<OnceLock<String>>>> = Mutex::new(BTreeMap::new());
    let built = BUILT.lock().unwrap().entry(file.into()).or_default().clone();
    let build = || {
        let folder = env::current_exe().unwrap().with_file_name("programs");
        fs::create_dir_all(&folder).unwrap();
        let output = folder.join(file.replace(['/', '.'], "-")).to_str().unwrap().to_owned();
        let input = if file.contains('/') { source(file) } else { source(&format!("tests/e2e/programs/{file}")) };
        let wrapper = if Path::new(file).extension().unwrap() == "c" { "bin/mpicc" } else { "bin/mpicxx" };
        let flags = ["-O1", "-g", "-Wall", "-Wextra", "-Werror", "-pthread", "-I", &source("tests/checks")];
        Job::new(&installed(wrapper)).args(flags).args([&input, "-o", &output, "-lm"]).seconds(120).succeeds();
        output
    };
    built.get_or_init(build).clone()
}

/// Builds a shared library in a folder of its own, and returns it.
pub fn library(name: &str, arguments: &[&str]) -> String {
    let folder = env::current_exe().unwrap().with_file_name("libraries").join(name);
    fs::create_dir_all(&folder).unwrap();
    let output = folder.join(name).to_str().unwrap().to_owned();
    let flags = ["-O1", "-g", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-I", &installed("include")];
    Job::new("cc").args(flags).args(["-o", &output]).args(arguments.iter().copied()).seconds(120).succeeds();
    output
}

/// `mpiexec` with these arguments.
pub fn mpiexec<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Job {
    Job::new(&installed("bin/mpiexec")).args(arguments)
}

/// The names and rank counts of the cases in a program that is built on `tests/checks/check.h`.
pub fn cases(file: &str) -> Vec<(String, u32)> {
    let listing = Job::new(&program(file)).args(["--list"]).succeeds().stdout;
    listing
        .lines()
        .map(|line| line.split_once(' ').unwrap())
        .map(|(name, n)| (name.into(), n.parse().unwrap()))
        .collect()
}

/// The launch of one case of such a program, and its number of ranks.
pub fn case(file: &str, name: &str) -> (Job, u32) {
    let (_, ranks) = cases(file).into_iter().find(|(known, _)| known == name).expect("no such case");
    (mpiexec(["-n", &ranks.to_string(), &program(file), name]), ranks)
}

/// Runs every case of such a program on each of `transports`. Every rank must finish.
pub fn pass_all_cases(file: &str, transports: &[Transport]) {
    for (name, ranks) in cases(file) {
        for transport in transports {
            mpiexec(["-n", &ranks.to_string(), &program(file), &name]).over(transport).run().finished(ranks);
        }
    }
}

/// Runs the named checks (all, if none is named) of `tests/checks/cases.c` or `faults.c`, under their own judge.
pub fn pass_checks(suite: &str, names: &[&str], transport: &Transport) {
    let run = Job::new(&source("tests/checks/run")).args([&installed(""), suite, "--verbose", "--seconds=30"]);
    run.args(names.iter().copied()).over(transport).seconds(600).succeeds();
}
