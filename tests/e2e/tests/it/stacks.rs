//! Where a job failed or hangs, and its debuggers, on `programs/crashes.c`.

use rustix::process::Signal;
use weft_e2e::{Job, case, installed, mpiexec, program, source};

fn job(name: &str) -> Job {
    case("crashes.c", name).0
}

/// The place of the line that has this marker, as in `crashes.c:12`.
fn line(marker: &str) -> String {
    let text = std::fs::read_to_string(source("tests/e2e/programs/crashes.c")).unwrap();
    format!("crashes.c:{}", text.lines().position(|line| line.ends_with(&format!("/* @{marker} */"))).unwrap() + 1)
}

/// The frames under the heading that holds `heading`, without their folders.
#[track_caller]
fn stack(stderr: &str, heading: &str) -> Vec<String> {
    let without_processes = |line: &str| line.split(['(', ')']).step_by(2).collect::<String>().replace("  ", " ");
    let lines = stderr.lines().skip_while(|line| !without_processes(line).ends_with(heading)).skip(1);
    let brief =
        |frame: &str| frame.split(' ').map(|word| word.rsplit('/').next().unwrap()).collect::<Vec<_>>().join(" ");
    let frames: Vec<_> = lines.map_while(|line| line.strip_prefix("    ")).map(brief).collect();
    assert!(!frames.is_empty(), "no stack under {heading:?} in\n{stderr}");
    frames
}

fn at(function: &str, marker: &str) -> String {
    format!("{function} at {}", line(marker))
}

const SEGV: &str = "crashed with signal 11 at:";

#[test]
fn a_crash_shows_its_file_and_line_here_and_on_another_host() {
    for launcher in [&[][..], &["--launcher", "fork"]] {
        let job = mpiexec(launcher.iter().copied()).args(["-n", "4", &program("crashes.c"), "rank_2_crashes"]);
        let ending = job.fails(&[", pid ", "was killed by signal 11"]).exits(139);
        let frames = stack(&ending.stderr, &format!("mpiexec: rank 2 {SEGV}"));
        assert_eq!(frames[..2], [at("store", "store"), at("rank_2_crashes", "rank_2_crashes")]);
        assert!(frames.last().unwrap().starts_with("main at crashes.c:"), "{ending}");
    }
}

#[test]
fn ranks_that_crash_alike_share_one_stack() {
    let job = mpiexec(["--disable-auto-cleanup", "-n", "3", &program("crashes.c"), "all_crash"]);
    assert_eq!(stack(&job.run().exits(139).stderr, &format!("ranks 0-2 {SEGV}"))[0], at("store", "store"));
}

#[test]
fn a_crash_without_a_launcher_shows_its_place_too() {
    let ending = Job::new(&program("crashes.c")).args(["calls_nothing"]).run().exits(139);
    assert_eq!(stack(&ending.stderr, &format!("weft: rank 0 {SEGV}"))[0], at("calls_nothing", "calls_nothing"));
}

#[test]
fn an_overflowed_or_damaged_stack_and_a_bad_buffer_are_placed() {
    let ending = job("overflows").run().exits(139);
    assert!(stack(&ending.stderr, SEGV).iter().any(|frame| frame.starts_with(&at("recurse", "recurse"))), "{ending}");
    let ending = job("smash").run().exits(134);
    assert!(stack(&ending.stderr, "crashed with signal 6 at:").contains(&at("smash", "smash")), "{ending}");
    let frames = stack(&job("sends_from_nowhere").run().exits(139).stderr, SEGV);
    assert!(
        frames.windows(2).any(|pair| pair == ["MPI_Sendrecv".into(), at("sends_from_nowhere", "bad_buffer")]),
        "{frames:?}"
    );
}

#[test]
fn a_handler_of_the_programs_or_a_sanitizers_is_left_in_place() {
    let ending = job("has_own_handler").run().exits(11).prints("handled");
    assert!(!ending.stderr.contains("crashed"), "{ending}");
    let build = format!(
        "mpicc -g -fsanitize=address -I{} {} -o checked",
        source("tests/checks"),
        source("tests/e2e/programs/crashes.c")
    );
    Job::script(&format!("{build} && mpiexec -n 4 ./checked rank_2_crashes"))
        .fails(&["AddressSanitizer: SEGV", &line("store")]);
}

#[test]
fn a_fatal_error_and_an_abort_show_the_call() {
    let frames = stack(&job("rank_1_aborts").run().exits(3).stderr, "rank 1 failed at:");
    assert_eq!(frames[..2], ["MPI_Abort".into(), at("rank_1_aborts", "rank_1_aborts")]);
    let frames = stack(&job("sends_to_no_rank").fails(&["MPI_ERR_RANK"]).stderr, "failed at:");
    assert_eq!(frames[..2], ["MPI_Send".into(), at("sends_to_no_rank", "sends_to_no_rank")]);
    let frames = stack(&job("calls_too_late").fails(&["after MPI_Finalize"]).stderr, "rank 0 failed at:");
    assert_eq!(frames[..2], ["MPI_Barrier".into(), at("call_too_late", "call_too_late")]);
}

#[test]
fn a_deadlock_shows_each_stack_once_also_behind_a_wrapper() {
    let wrapper = "import subprocess, sys; subprocess.run(sys.argv[1:])";
    let wrapped = mpiexec(["-n", "4", "python3", "-c", wrapper, &program("crashes.c"), "deadlock"]);
    for running in [job("deadlock").start(), wrapped.start()] {
        let ending = running.wait().exits(1).says(&["mpiexec: deadlock"]);
        assert_eq!(
            stack(&ending.stderr, "rank 0 is at:")[..2],
            ["MPI_Barrier".into(), at("deadlock", "deadlock_barrier")]
        );
        assert_eq!(stack(&ending.stderr, "ranks 1-3 are at:")[..2], ["MPI_Recv".into(), at("receive", "receive")]);
    }
}

#[test]
fn a_time_limit_shows_ranks_that_compute_poll_and_wait() {
    let ending = job("never_ends").env("MPIEXEC_TIMEOUT", "2").run().exits(124);
    assert_eq!(stack(&ending.stderr, "another thread of rank 0 is at:")[0], at("compute", "compute"));
    assert!(stack(&ending.stderr, "rank 1 is at:").contains(&at("never_ends", "polls")), "{ending}");
    assert_eq!(stack(&ending.stderr, "ranks 2-3 are at:")[1], at("receive", "receive"));
}

#[test]
fn taking_the_stack_of_a_live_rank_does_not_disturb_it() {
    let running = job("sleeps_undisturbed").start();
    running.await_output("asleep", 1);
    running.signal(Signal::QUIT);
    assert!(stack(&running.wait().finished(1).stderr, "rank 0 is at:").contains(&at("sleeps_undisturbed", "sleeps")));
}

/// Rank 0 runs under gdb, which takes its time over the stop before it prints the stack.
fn debugged(name: &str, others: &str) -> Job {
    let gdb = [
        "gdb",
        "-batch",
        "-nx",
        "-iex",
        "set debuginfod enabled off",
        "-ex",
        "run",
        "-ex",
        "shell sleep 1.5",
        "-ex",
        "bt",
        "--args",
    ];
    mpiexec(gdb).args([&program("crashes.c"), name, ":", "-n", others, &program("crashes.c"), name])
}

#[test]
fn a_debugger_stops_at_the_failing_call_and_the_job_waits_for_it() {
    let jobs = [("sends_to_no_rank", "1", "sends_to_no_rank"), ("deadlock", "3", "deadlock_barrier")];
    for (running, marker) in jobs.map(|(name, others, marker)| (debugged(name, others).start(), marker)) {
        running.wait().says(&["a debugger holds rank 0"]).prints(&line(marker));
    }
}

#[test]
fn a_parallel_debugger_finds_the_ranks_before_they_leave_mpi_init() {
    let entry = "printf \"%s %s \", ((char ***) &MPIR_proctable)[0][3], ((char ***) &MPIR_proctable)[0][4]";
    let pid = "eval \"shell grep -z ^PMI_RANK= /proc/%d/environ\", ((int **) &MPIR_proctable)[0][10]";
    let commands = [
        "set language c",
        "break MPIR_Breakpoint",
        "run",
        "printf \"%d ranks, state %d\\n\", *(int *) &MPIR_proctable_size, *(int *) &MPIR_debug_state",
        entry,
        pid,
        "continue",
    ];
    let gdb = Job::new("gdb")
        .args(["-batch", "-nx", "-iex", "set debuginfod enabled off"])
        .args(commands.into_iter().flat_map(|command| ["-ex", command]));
    let ending =
        gdb.args(["--args", &installed("bin/mpiexec"), "-n", "3", &program("pressure.c"), "plain"]).run().finished(3);
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    ending.prints("3 ranks, state 1").prints(&format!("{host} {} ", program("pressure.c"))).prints("PMI_RANK=1");
}
