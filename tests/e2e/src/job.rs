//! One command of a test: in a folder and a session of its own, by which its processes are found afterwards.

use std::fs::{self, File};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{env, fmt, thread};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::Transport;

/// Keeps the network libraries on loopback.
const LOOPBACK: [&str; 5] = ["FI_TCP_IFACE", "FI_NET_IFACE", "FI_SOCKETS_IFACE", "FI_UDP_IFACE", "UCX_NET_DEVICES"];

#[must_use]
pub struct Job {
    command: Command,
    folder: TempDir,
    limit: Duration,
}

static NO_KALLSYMS: LazyLock<String> =
    LazyLock::new(|| crate::library("no_kallsyms.so", &[&crate::source("tests/e2e/programs/no_kallsyms.c")]));

impl Job {
    pub fn new(program: &str) -> Self {
        let (mut command, folder) = (Command::new(program), TempDir::new().unwrap());
        for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"WEFT_")) {
            command.env_remove(name);
        }
        let file = |name| File::create(folder.path().join(name)).unwrap();
        command.envs(LOOPBACK.map(|name| (name, "lo"))).env_remove("OMP_NUM_THREADS").current_dir(folder.path());
        command.stdin(Stdio::null()).stdout(file(".stdout")).stderr(file(".stderr"));
        // SAFETY: `setsid` is safe after `fork`.
        unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
        Self { command, folder, limit: Duration::from_secs(60) }
    }

    /// A `bash` script, which finds the installed commands on its PATH.
    pub fn script(text: &str) -> Self {
        let path = format!("{}:{}", crate::installed("bin"), env::var("PATH").unwrap());
        Self::new("bash").args(["-c", text]).env("PATH", &path)
    }

    pub fn args<'a>(mut self, arguments: impl IntoIterator<Item = &'a str>) -> Self {
        self.command.args(arguments);
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn over(self, transport: &Transport) -> Self {
        let prefix = crate::installed("");
        let job = if transport.name.starts_with("ofi") { self.env("LD_PRELOAD", &NO_KALLSYMS) } else { self };
        transport.environment.iter().fold(job, |job, (name, value)| job.env(name, &value.replace("$PREFIX/", &prefix)))
    }

    /// Puts a file into the folder that the command runs in.
    pub fn file(self, name: &str, text: &str) -> Self {
        fs::write(self.folder.path().join(name), text).unwrap();
        self
    }

    pub fn seconds(mut self, limit: u64) -> Self {
        self.limit = Duration::from_secs(limit);
        self
    }

    pub fn start(mut self) -> Running {
        let child = self.command.spawn().unwrap_or_else(|error| panic!("cannot run {:?}: {error}", self.command));
        Running { child, deadline: Instant::now() + self.limit, job: self }
    }

    #[track_caller]
    pub fn run(self) -> Ending {
        self.start().wait()
    }

    #[track_caller]
    pub fn succeeds(self) -> Ending {
        self.run().exits(0)
    }

    /// It must fail, and say each of `phrases` on standard error.
    #[track_caller]
    pub fn fails(self, phrases: &[&str]) -> Ending {
        let ending = self.run();
        assert_ne!(ending.status, 0, "{ending}");
        ending.says(phrases)
    }
}

/// A command under way. Dropping it kills its processes.
pub struct Running {
    job: Job,
    child: Child,
    deadline: Instant,
}

impl Running {
    pub fn folder(&self) -> &Path {
        self.job.folder.path()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits until standard output and error together hold `text` that many times, and returns standard output.
    #[track_caller]
    pub fn await_output(&self, text: &str, times: usize) -> String {
        loop {
            let so_far = self.ending(-1);
            if so_far.stdout.matches(text).count() + so_far.stderr.matches(text).count() >= times {
                return so_far.stdout;
            }
            assert!(Instant::now() < self.deadline && is_alive(self.child.id() as i32), "no {text:?} from {so_far}");
            thread::sleep(Duration::from_millis(5));
        }
    }

    #[track_caller]
    pub fn wait(mut self) -> Ending {
        // The command stays unreaped until the end, so that its session's id cannot pass to a stranger.
        while is_alive(self.child.id() as i32) {
            assert!(Instant::now() < self.deadline, "ran past its time limit: {}", self.ending(-1));
            thread::sleep(Duration::from_millis(2));
        }
        assert!(eventually(|| self.processes().is_empty()), "left {:?} running: {}", self.processes(), self.ending(-1));
        let status = self.child.wait().unwrap();
        self.ending(status.code().unwrap_or_else(|| 128 + status.signal().unwrap()))
    }

    /// The live processes in the command's session or folder.
    pub fn processes(&self) -> Vec<i32> {
        let all = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let in_folder = |pid| fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|folder| folder == self.folder());
        let ours = |&pid: &i32| session(pid).is_some_and(|session| session == self.child.id() || in_folder(pid));
        all.filter(ours).collect()
    }

    fn ending(&self, status: i32) -> Ending {
        let read = |name| String::from_utf8_lossy(&fs::read(self.folder().join(name)).unwrap()).into_owned();
        Ending { command: format!("{:?}", self.job.command), status, stdout: read(".stdout"), stderr: read(".stderr") }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if thread::panicking() || is_alive(self.child.id() as i32) {
            // A script gets to undo what it has set up.
            if is_alive(self.child.id() as i32) && kill_process(Pid::from_child(&self.child), Signal::TERM).is_ok() {
                eventually(|| !is_alive(self.child.id() as i32));
            }
            self.processes().into_iter().filter_map(Pid::from_raw).for_each(|pid| _ = kill_process(pid, Signal::KILL));
            let _ = self.child.wait();
        }
    }
}

/// The session of a process that is alive.
fn session(pid: i32) -> Option<u32> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
    fields[3].parse().ok().filter(|_| !["Z", "X"].contains(&fields[0]))
}

pub fn is_alive(pid: i32) -> bool {
    session(pid).is_some()
}

/// Whether `condition` comes true within five seconds.
pub fn eventually(mut condition: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + Duration::from_secs(5);
    while !condition() {
        if Instant::now() > deadline {
            return false;
        }
        thread::sleep(Duration::from_millis(5));
    }
    true
}

/// How a command ended. Death by a signal is the status 128 plus its number.
pub struct Ending {
    command: String,
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ending {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{self}");
        self
    }

    /// Standard error holds each of `phrases`.
    #[track_caller]
    pub fn says(self, phrases: &[&str]) -> Self {
        for phrase in phrases {
            assert!(self.stderr.contains(phrase), "no {phrase:?} from {self}");
        }
        self
    }

    /// Standard output holds `phrase`.
    #[track_caller]
    pub fn prints(self, phrase: &str) -> Self {
        assert!(self.stdout.contains(phrase), "no {phrase:?} from {self}");
        self
    }

    /// All `ranks` of a program that is built on `check.h` came to its end.
    #[track_caller]
    pub fn finished(self, ranks: u32) -> Self {
        assert_eq!(self.stdout.matches("check: finished").count(), ranks as usize, "{self}");
        self.exits(0)
    }

    pub fn sorted_lines(&self) -> Vec<&str> {
        let mut lines: Vec<_> = self.stdout.lines().collect();
        lines.sort();
        lines
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { command, status, stdout, stderr } = self;
        let (stdout, stderr) = (both_ends(stdout), both_ends(stderr));
        write!(formatter, "{command}\nstatus {status}\n--- output\n{stdout}\n--- error\n{stderr}")
    }
}

/// Leaves out the middle of a long text. The cause of a failure is usually at its end.
fn both_ends(text: &str) -> String {
    const KEPT: usize = 3000;
    match text.char_indices().nth_back(KEPT).filter(|_| text.chars().count() > 2 * KEPT) {
        Some((tail, _)) => format!("{text:.KEPT$}\n[...]\n{}", &text[tail..]),
        None => text.into(),
    }
}
