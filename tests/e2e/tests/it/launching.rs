//! `mpiexec` on one machine, with shell scripts as ranks.

use rustix::process::Signal;
use weft_e2e::{Job, eventually, is_alive, mpiexec};

#[test]
fn each_program_of_a_list_gets_its_own_ranks_folder_and_variables() {
    let show = "echo $PMI_RANK/$PMI_SIZE $A $B $C $(test $PWD = /usr && pwd)";
    let first = ["-genv", "A", "a", "-x", "C", "-np", "2", "-env", "B", "b", "sh", "-c", show];
    let job = mpiexec(first).args([":", "-wdir", "/usr", "sh", "-c", show]).env("C", "c");
    assert_eq!(job.succeeds().sorted_lines(), ["0/3 a b c", "1/3 a b c", "2/3 a c /usr"]);
}

#[test]
fn lines_written_in_pieces_arrive_whole_and_labelled() {
    let ending = mpiexec(["-l", "-n", "3", "sh", "-c", "printf one; sleep 0.3; echo ' line'; printf end"]).succeeds();
    let expected: Vec<_> = (0..3).flat_map(|rank| [format!("[{rank}] end"), format!("[{rank}] one line")]).collect();
    assert_eq!(ending.sorted_lines(), expected);
}

#[test]
fn standard_input_reaches_rank_0_alone_and_binary_output_is_unchanged() {
    for launcher in ["", "--launcher fork"] {
        let script = format!("head -c 20M /dev/urandom >in && mpiexec {launcher} -n 3 cat <in | cmp - in");
        Job::script(&script).succeeds();
    }
}

#[test]
fn endless_input_that_no_one_reads_does_not_hold_the_job() {
    Job::script("yes | mpiexec -n 2 sleep 0.1 && yes | mpiexec --launcher fork -n 2 sleep 0.1").succeeds();
}

#[test]
fn gigabytes_of_input_arrive_and_are_not_stored_on_the_way() {
    Job::script("head -c 2G /dev/zero | mpiexec -n 2 wc -c").succeeds().prints("2147483648");
    let peak = "sleep 0.5; grep VmHWM /proc/$SUPERVISOR/status";
    let relayed = Job::script(&format!("export SUPERVISOR=$$; exec mpiexec --launcher fork sh -c '{peak}' </dev/zero"));
    let ending = relayed.succeeds();
    assert!(ending.stdout.split_whitespace().nth(1).unwrap().parse::<u32>().unwrap() < 32 << 10, "{ending}");
}

#[test]
fn a_closed_output_pipe_ends_the_job() {
    let job = Job::script("mpiexec -n 2 yes | head -1; exit ${PIPESTATUS[0]}");
    job.fails(&["cannot write to standard output: Broken pipe"]).exits(141);
}

#[test]
fn output_that_no_one_reads_does_not_hold_up_the_time_limit() {
    let job = Job::script("mkfifo stuck; exec 3<>stuck; mpiexec --timeout 0.3 -n 2 yes >stuck");
    job.fails(&["time limit"]).exits(124);
}

#[test]
fn a_time_limit_that_passes_during_the_last_output_is_named() {
    let script = "mpiexec --timeout 0.5 head -c 100000 /dev/zero | (sleep 1; wc -c); exit ${PIPESTATUS[0]}";
    Job::script(script).fails(&["the job ran past its time limit of 500ms"]).exits(124);
}

#[test]
fn the_first_failure_ends_the_job_and_gives_its_status() {
    let failing = |how: &str| mpiexec(["-n", "3", "sh", "-c", &format!("[ $PMI_RANK = 1 ] && {how}; sleep 600")]);
    failing("exit 7").fails(&["rank 1 exited with status 7"]).exits(7);
    failing("kill -9 $$").fails(&["rank 1 was killed by signal 9 (SIGKILL)"]).exits(137);
}

#[test]
fn a_program_that_cannot_start_is_named_once() {
    let ending = mpiexec(["-n", "1", "sleep", "600", ":", "-n", "4", "./absent"]).run().exits(127);
    assert_eq!(ending.stderr, "mpiexec: cannot start rank 1: ./absent: No such file or directory (os error 2)\n");
    mpiexec(["text"]).file("text", "").fails(&["text: Permission denied"]).exits(126);
    mpiexec(["-wdir", "/absent", "true"]).fails(&["there is no folder /absent"]);
}

#[test]
fn ctrl_c_reaches_every_rank_and_those_that_ignore_it_are_killed() {
    let rank = "trap 'echo caught' INT; echo up; while :; do sleep 0.05; done";
    let job = mpiexec(["--kill-after", "1", "-n", "3", "sh", "-c", rank]).start();
    job.await_output("up", 3);
    job.signal(Signal::INT);
    assert_eq!(job.wait().exits(130).stdout.matches("caught").count(), 3);
}

#[test]
fn a_killed_mpiexec_takes_the_ranks_and_their_children_along() {
    for launcher in [&[][..], &["--launcher", "fork"]] {
        let job = mpiexec(launcher.iter().copied()).args(["-n", "2", "sh", "-c", "sleep 600 & echo $!; wait"]).start();
        let children = job.await_output("\n", 2);
        job.signal(Signal::KILL);
        assert!(eventually(|| !children.lines().any(|pid| is_alive(pid.parse().unwrap()))));
        job.wait().exits(137);
    }
}

#[test]
fn a_child_that_left_the_group_ends_with_the_job() {
    let ending = mpiexec(["sh", "-c", "setsid sleep 600 & echo $!; sleep 0.1; exit 1"]).run().exits(1);
    assert!(!is_alive(ending.stdout.trim().parse().unwrap()));
}

#[test]
fn a_reader_that_the_shell_started_is_not_taken_for_a_ranks_child() {
    Job::script("(exec mpiexec sh -c 'echo kept; exit 1' > >(sleep 0.3; cat)) | cat").succeeds().prints("kept");
}

#[test]
fn ranks_get_a_core_each_if_they_fit_and_no_binding_if_not() {
    let processors = |options: &str| {
        let script = format!("mpiexec {options} grep Cpus_allowed_list /proc/self/status | sort -u");
        Job::script(&script).succeeds().stdout
    };
    let everything = processors("--bind-to none");
    let cores = Job::script("weft topology core").succeeds().stdout.lines().count();
    assert_eq!(processors(&format!("-n {cores}")).lines().count(), cores);
    assert_eq!(processors(&format!("-n {}", cores + 1)), everything);
    assert_eq!(processors(&format!("-n {cores} -x OMP_NUM_THREADS=2")), everything);
    let sockets = Job::script("weft topology socket").succeeds().stdout.lines().count();
    assert_eq!(processors(&format!("-n {} --bind-to SOCKET", 2 * sockets)).lines().count(), sockets);
}

#[test]
fn three_hundred_ranks_start_under_a_low_limit_on_files_and_keep_that_limit() {
    let ending = Job::script("ulimit -Sn 256; mpiexec -n 300 sh -c 'ulimit -Sn'").succeeds();
    assert_eq!(ending.sorted_lines(), ["256"; 300]);
    Job::script("ulimit -n 64; mpiexec -n 300 sleep 600").fails(&["cannot start rank", "Too many open files"]);
}

#[test]
fn rubbish_on_the_launchers_socket_names_the_rank() {
    mpiexec(["bash", "-c", "echo rubbish >&$PMI_FD; sleep 600"]).fails(&["rank 0 sent `rubbish`"]);
}
