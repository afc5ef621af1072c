//! The supervisor's end of a connection to an agent in another process, usually through ssh.
//!
//! The launcher's command line ends in `HOST sh`, and the shell is told on its input to become the agent. So nothing
//! that the user typed passes through a shell, and launchers that quote as ssh does work like those that do not.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::Signal;

use super::news::News;
use super::printer::Text;
use super::protocol::{Event, GREETING, Impatient, Order, read_frame, write_frames};
use super::{hosts, signals};

pub const AGENT_FLAG: &str = "--agent";
/// No terminal is there to answer a prompt, and none may be put between the two ends.
const SSH: &str = "ssh -x -T -o BatchMode=yes -o ConnectTimeout=10";

pub struct Link {
    /// `None` once the link is closed.
    orders: Option<Sender<Order>>,
    pub launcher: String,
    child: Child,
    complaints: JoinHandle<()>,
}

impl Link {
    /// Starts an agent on `name`. Its events, and then the end of the link, arrive as `news` about `host`.
    pub fn open(
        (host, name): (u32, &str),
        launcher: Option<&str>,
        patience: Duration,
        news: Sender<News>,
        printer: Sender<Text>,
    ) -> Result<Self> {
        let mut words = match launcher {
            None if hosts::is_this_machine(name) => Vec::new(),
            Some("fork") => Vec::new(),
            None | Some("ssh") => SSH.split(' ').chain([name]).map(Into::into).collect(),
            Some(command) => {
                let words = shlex::split(command).filter(|words| !words.is_empty());
                let words = words.with_context(|| format!("cannot read --launcher `{command}` as a command"))?;
                words.into_iter().chain([name.into()]).collect()
            }
        };
        words.push("sh".into());
        let binary = std::env::current_exe().context("cannot find mpiexec's own file")?;
        let arguments = format!(" {AGENT_FLAG} {}\n", patience.as_secs_f64());
        let script =
            [b"exec ", &*shlex::bytes::try_quote(binary.as_os_str().as_bytes())?, arguments.as_bytes()].concat();

        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // SAFETY: the closure makes only calls that are safe after `fork`.
        unsafe { command.process_group(0).pre_exec(|| signals::prepare_child(Signal::TERM)) };
        let mut child =
            command.spawn().with_context(|| format!("cannot reach host {name}: cannot run {}", words[0]))?;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((mut input, output), errors) = pipes.context("the launcher has no pipes")?;

        let (orders, queue) = mpsc::channel();
        let (greeted, greeting) = mpsc::channel();
        thread::Builder::new().spawn(move || {
            // The shell may read ahead, so nothing follows the script until the agent has taken over.
            if input.write_all(&script).is_ok() && greeting.recv().is_ok() {
                let _ = write_frames(input, &queue, patience);
            }
        })?;
        thread::Builder::new().spawn(move || {
            let mut output = BufReader::new(Impatient { pipe: output, patience: Some(patience) });
            let mut listen = || -> io::Result<()> {
                await_greeting(&mut output)?;
                let _ = (greeted.send(()), news.send(News::Event(host, Event::Ready)));
                while news.send(News::Event(host, read_frame(&mut output)?)).is_ok() {}
                Ok(())
            };
            if let Err(cause) = listen() {
                let _ = news.send(News::Lost(host, cause));
            }
        })?;
        let name = name.to_owned();
        let complaints = thread::Builder::new().spawn(move || {
            for line in BufReader::new(errors).split(b'\n').map_while(Result::ok) {
                let _ = printer.send(Text::Note(format!("{name}: {}", String::from_utf8_lossy(&line).trim_end())));
            }
        })?;
        Ok(Self { orders: Some(orders), launcher: words.swap_remove(0), child, complaints })
    }

    pub fn send(&self, order: Order) {
        // If the link has broken, its reader reports that.
        let _ = self.orders.as_ref().map(|orders| orders.send(order));
    }

    /// Ends the launcher's process by `deadline`. Returns its status if it ended unforced.
    pub fn close(&mut self, deadline: Instant) -> Option<ExitStatus> {
        self.orders = None;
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
