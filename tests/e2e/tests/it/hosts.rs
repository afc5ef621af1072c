//! `mpiexec` with several hosts. A script stands in for ssh, and runs each host's proxy on this machine.

use rustix::process::{Pid, Signal, kill_process};
use weft_e2e::{Job, Running, mpiexec};

/// Like ssh, it hands its words to a shell, drops the environment, and may print a banner.
const SSH: &str = r#"
host=$1; shift
[ $host = down ] && { echo "connect to host down: No route to host" >&2; exit 255; }
printf 'Welcome'
cd / && exec env -i HOST=$host PATH=$PATH sh -c "$*"
"#;

fn cluster<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Job {
    mpiexec(["--launcher", "sh ssh"]).args(arguments).file("ssh", SSH)
}

#[test]
fn ranks_run_where_the_host_file_says_with_the_callers_folder_and_variables() {
    let job =
        cluster(["-f", "hosts", "-n", "4", "sh", "-c", "echo $PMI_RANK $HOST $MPI_LOCALRANKID $KEPT $(ls hosts)"]);
    let ending = job.file("hosts", "# two\r\na\r\n\r\nb slots=2\r\n").env("KEPT", "kept").succeeds();
    assert_eq!(ending.sorted_lines(), ["0 a 0 kept hosts", "1 b 0 kept hosts", "2 b 1 kept hosts", "3 a 1 kept hosts"]);
}

#[test]
fn a_host_file_may_have_comments_in_any_encoding_and_a_mistake_in_it_is_named() {
    let run = |text: &str| Job::script(&format!("printf '{text}' >hosts; mpiexec -f hosts echo ran"));
    run(r"# r\351serv\351\nlocalhost\n").succeeds().prints("ran");
    run(r"localhost\nlocalhost:two\n").fails(&["host file hosts: line 2: localhost has `two` slots"]);
}

#[test]
fn arguments_reach_a_remote_rank_exactly_as_typed() {
    let words = ["two words", "", "$HOME", "'\"", "a;b", "*", "\\n", "line\nbreak", "é", "-n"];
    let ending = cluster(["--hosts", "a", "printf", "<%s>"]).args(words).succeeds();
    assert_eq!(ending.stdout, words.map(|word| format!("<{word}>")).concat());
}

#[test]
fn an_unreachable_host_is_named_and_no_rank_starts() {
    let ending = cluster(["--hosts", "a,down:2", "echo", "ran"])
        .fails(&["down: connect to host down: No route to host", "cannot reach host down (ranks 1-2)"]);
    assert_eq!(ending.stdout, "");
}

#[test]
fn a_rank_that_dies_is_named_with_its_host() {
    let job = cluster(["--hosts", "a,b", "sh", "-c", "[ $HOST = b ] && kill -TERM $$; sleep 600"]);
    job.fails(&["rank 1 on b was killed by signal 15 (SIGTERM)"]);
}

/// A job on two hosts, and the proxy of the second.
fn waiting_job(host_timeout: &str) -> (Running, Pid) {
    let rank = "echo $HOST $WEFT_JOB_LAUNCHER_PID; sleep 600; :";
    let job = cluster(["--host-timeout", host_timeout, "--hosts", "a,b", "sh", "-c", rank]).start();
    let proxy = job.await_output("\n", 2).lines().find_map(|line| line.strip_prefix("b ")?.parse().ok());
    (job, Pid::from_raw(proxy.unwrap()).unwrap())
}

#[test]
fn a_lost_host_ends_the_job() {
    let (job, proxy) = waiting_job("30");
    kill_process(proxy, Signal::KILL).unwrap();
    job.wait().exits(1).says(&["lost host b (rank 1)"]);
}

#[test]
fn a_silent_host_ends_the_job_after_the_stated_time() {
    let (job, proxy) = waiting_job("2");
    kill_process(proxy, Signal::STOP).unwrap();
    job.wait().exits(1).says(&["lost host b (rank 1): no word from it for 2s"]);
}
