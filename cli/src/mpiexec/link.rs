//! The supervisor's end of a connection to a proxy in another process, usually through ssh.
//!
//! The launcher's command line ends in `HOST sh`, and the shell is told on its input to become the proxy. So nothing
//! that the user typed passes through a shell, and launchers that quote as ssh does work like those that do not.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::Signal;

use super::event::Event;
use super::options::JobOptions;
use super::output::Text;
use super::plan::Host;
use super::protocol::{GREETING, Impatient, ToProxy, read_frame, write_frames};
use super::{hosts, signals};

pub const PROXY_FLAG: &str = "--proxy";
/// No terminal is there to answer a prompt, and none may be put between the two ends.
const SSH: &str = "ssh -x -T -o BatchMode=yes -o ConnectTimeout=10";

/// What starts a shell on a host.
#[derive(Clone, Debug, PartialEq)]
pub enum Launcher {
    /// This machine needs neither of these two.
    Ssh,
    Scheduler(Vec<String>),
    /// One `step` serves all such hosts.
    Srun,
    /// Every host is this machine.
    Fork,
    /// The user's, in a shell's words.
    Command(String),
}

impl Launcher {
    /// Reads `--launcher`, which may also be one of Hydra's names.
    pub fn named(name: &str) -> Self {
        match name {
            "fork" => Self::Fork,
            "slurm" => Self::Srun,
            "ssh" | "pbs" => Self::Command(SSH.into()),
            "lsf" => Self::Command("blaunch".into()),
            "sge" => Self::Command("qrsh -inherit -V".into()),
            command => Self::Command(command.into()),
        }
    }

    fn shell_on(&self, host: &str) -> Result<Command> {
        let words: Vec<String> = match self {
            Self::Fork => return Ok(Command::new("sh")),
            Self::Ssh | Self::Scheduler(_) if hosts::is_this_machine(host) => return Ok(Command::new("sh")),
            Self::Srun => unreachable!("a step starts these proxies"),
            Self::Ssh => SSH.split(' ').map(Into::into).collect(),
            Self::Scheduler(words) => words.clone(),
            Self::Command(command) => {
                let words = shlex::split(command).filter(|words| !words.is_empty());
                words.with_context(|| format!("cannot read --launcher `{command}` as a command"))?
            }
        };
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).args([host, "sh"]);
        Ok(command)
    }
}

/// What makes a shell a proxy. A prefix counts only if Weft is there, since a script may still name another MPI's.
pub fn script(options: &JobOptions, flag: &str) -> Result<Vec<u8>> {
    let quote =
        |path: &Path| Ok::<_, anyhow::Error>(shlex::bytes::try_quote(path.as_os_str().as_bytes())?.into_owned());
    let arguments = format!(" {flag} {}", options.host_timeout.as_secs_f64()).into_bytes();
    let own = quote(&std::env::current_exe().context("cannot find mpiexec's own file")?)?;
    let mut script = Vec::new();
    if let Some(prefix) = &options.prefix {
        let [weft, mpiexec] = ["bin/weft", "bin/mpiexec"].map(|file| quote(&prefix.join(file)));
        script = [&b"test -x "[..], &weft?[..], b" && exec ", &mpiexec?[..], &arguments, b"; "].concat();
    }
    Ok([&script[..], b"exec ", &own, &arguments, b"\n"].concat())
}

/// The process that starts one proxy, or all those of a step.
pub struct LauncherProcess {
    pub program: String,
    child: Child,
    complaints: JoinHandle<()>,
}

impl LauncherProcess {
    /// Its lines of error are printed behind `label`.
    pub fn start(mut command: Command, label: &str, printer: Sender<Text>) -> Result<(Self, ChildStdin, ChildStdout)> {
        let (program, label) = (command.get_program().to_string_lossy().into_owned(), label.to_owned());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // SAFETY: the closure makes only calls that are safe after `fork`.
        unsafe { command.process_group(0).pre_exec(|| signals::prepare_child(Signal::TERM)) };
        let mut child = command.spawn().with_context(|| format!("cannot run {program}"))?;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((input, output), errors) = pipes.context("the launcher has no pipes")?;
        let complaints = thread::Builder::new().spawn(move || {
            for line in BufReader::new(errors).split(b'\n').map_while(Result::ok) {
                let line = String::from_utf8_lossy(&line);
                let text = line.strip_prefix(&format!("{label}: ")).unwrap_or(&line).trim_end();
                let _ = printer.send(Text::note(&format!("{label}: {text}")));
            }
        })?;
        Ok((Self { program, child, complaints }, input, output))
    }

    /// Ends it by `deadline`. Returns its status if it ended unforced.
    pub fn close(&mut self, deadline: Instant) -> Option<ExitStatus> {
        let mut status = None;
        while (status.is_none() || !self.complaints.is_finished()) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
            status = self.child.try_wait().ok().flatten();
        }
        status.or_else(|| self.child.try_wait().ok().flatten()).or_else(|| {
            signals::send(-(self.child.id() as i32), libc::SIGKILL);
            let _ = self.child.wait();
            None
        })
    }
}

pub struct Link {
    /// `None` once the link is closed.
    messages: Option<Sender<ToProxy>>,
    /// Absent if a step has started the proxy.
    launcher: Option<LauncherProcess>,
}

impl Link {
    /// Starts a proxy on the host of this number, with a launcher of its own.
    pub fn launch(
        number: u32,
        host: &Host,
        options: &JobOptions,
        events: Sender<Event>,
        printer: Sender<Text>,
    ) -> Result<Self> {
        let (name, script) = (&host.name, script(options, PROXY_FLAG)?);
        let started = LauncherProcess::start(host.launcher.shell_on(name)?, name, printer);
        let (launcher, mut input, output) = started.with_context(|| format!("cannot reach host {name}"))?;
        let link = Self::open(number, options.host_timeout, events, move || {
            // If the launcher has ended already, the end of its output says so.
            let _ = input.write_all(&script);
            Ok((input.into(), output.into()))
        })?;
        Ok(Self { launcher: Some(launcher), ..link })
    }

    /// `connect` gives a proxy's input and output. Its messages, and then the end of the link, arrive as `events`.
    pub fn open(
        number: u32,
        patience: Duration,
        events: Sender<Event>,
        connect: impl FnOnce() -> io::Result<(OwnedFd, OwnedFd)> + Send + 'static,
    ) -> Result<Self> {
        let (messages, queue) = mpsc::channel();
        thread::Builder::new().spawn(move || {
            let listen = || -> io::Result<()> {
                let (input, output) = connect()?;
                let (input, mut output) =
                    (File::from(input), BufReader::new(Impatient { pipe: output, patience: Some(patience) }));
                // The shell may read ahead, so nothing follows the script until the proxy has taken over.
                await_greeting(&mut output)?;
                thread::Builder::new().spawn(move || {
                    let _ = write_frames(&input, &queue, patience);
                    // A socket is still open for reading, so closing this descriptor would not end it.
                    let _ = rustix::net::shutdown(&input, rustix::net::Shutdown::Write);
                })?;
                while events.send(Event::Proxy(number, read_frame(&mut output)?)).is_ok() {}
                Ok(())
            };
            if let Err(cause) = listen() {
                let _ = events.send(Event::Lost(number, cause));
            }
        })?;
        Ok(Self { messages: Some(messages), launcher: None })
    }

    pub fn send(&self, message: ToProxy) {
        // If the link has broken, its reader reports that.
        if let Some(messages) = &self.messages {
            drop(messages.send(message));
        }
    }

    /// Lets the proxy see the end of its input.
    pub fn hang_up(&mut self) {
        self.messages = None;
    }

    /// Ends its own launcher by `deadline`. Returns that one's name and status if it ended unforced.
    pub fn close(&mut self, deadline: Instant) -> Option<(&str, ExitStatus)> {
        self.hang_up();
        let launcher = self.launcher.as_mut()?;
        launcher.close(deadline).map(|status| (&*launcher.program, status))
    }
}

/// Skips what a login script prints.
fn await_greeting(output: &mut impl BufRead) -> io::Result<()> {
    let (name, version) = GREETING.rsplit_once(' ').unwrap_or_default();
    for line in output.take(1 << 20).split(b'\n') {
        match String::from_utf8_lossy(&line?).strip_prefix(name).map(str::trim) {
            Some(theirs) if theirs == version => return Ok(()),
            Some(theirs) => return Err(io::Error::other(format!("it has Weft {theirs:.20}, and this host {version}"))),
            None => {}
        }
    }
    Err(io::ErrorKind::UnexpectedEof.into())
}
