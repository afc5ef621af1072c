//! Proxies that are the tasks of one Slurm step. On some networks only the processes of one step can reach each other,
//! and a step for each host would burden the controller.
//!
//! The tasks share `srun`'s streams, so each proxy needs a connection of its own. It listens on the interface over which
//! Slurm reaches `srun`, and prints its address and a secret. It takes the first connection that shows the secret, and
//! listens no more. The supervisor opens no port, for login nodes seldom admit connections.

use std::collections::HashMap;
use std::env;
use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsRawFd;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::rand::{GetRandomFlags, getrandom};

use super::event::Event;
use super::link::{self, LauncherProcess, Link};
use super::options::{self, JobOptions};
use super::output::Text;
use super::scheduler::slurm;

pub const PROXY_FLAG: &str = "--proxy-in-step";
/// Begins the line `MARK HOST ADDRESS SECRET`, or `MARK HOST` from a task that could not become a proxy.
const MARK: &str = "weft-proxy-of-step";
/// How long a proxy waits for the secret on a connection.
const FIRST_WORD: Duration = Duration::from_secs(5);

/// Starts one `srun` for these hosts, each with its number in the plan. Returns their links in the same order.
pub fn open(
    hosts: &[(u32, &str)],
    options: &JobOptions,
    events: &Sender<Event>,
    printer: &Sender<Text>,
) -> Result<(LauncherProcess, Vec<Link>)> {
    let (names, patience): (Vec<&str>, _) = (hosts.iter().map(|(_, name)| *name).collect(), options.host_timeout);
    let started = LauncherProcess::start(slurm::srun(&names), "srun", printer.clone());
    let (srun, mut input, output) = started.with_context(|| format!("cannot reach host {}", names[0]))?;
    // To a rank that runs `mpiexec` itself, as `MPI_Comm_spawn` does, its proxy is a step of one task.
    let preamble = format!("trap 'echo \"{MARK} $SLURMD_NODENAME\"' EXIT; export SLURM_STEP_NUM_TASKS=1; ");
    // If `srun` has ended already, the end of its output says so.
    let _ = input.write_all(&[preamble.as_bytes(), &link::script(options, PROXY_FLAG)?].concat());

    let (mut awaited, mut links) = (HashMap::new(), Vec::new());
    for &(number, name) in hosts {
        let (announce, announced) = mpsc::channel::<String>();
        awaited.insert(name.to_ascii_lowercase(), announce);
        links.push(Link::open(number, patience, events.clone(), move || {
            let words = announced.recv_timeout(patience).map_err(|cause| match cause {
                RecvTimeoutError::Timeout => io::ErrorKind::TimedOut.into(),
                RecvTimeoutError::Disconnected => io::Error::other("`srun` ended before it started a proxy there"),
            })?;
            let stream = call(&words, patience)?;
            Ok((stream.try_clone()?.into(), stream.into()))
        })?);
    }
    thread::Builder::new().spawn(move || {
        for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
            if let Some((_, rest)) = String::from_utf8_lossy(&line).split_once(MARK) {
                let (name, words) = rest.trim().split_once(' ').unwrap_or((rest.trim(), ""));
                awaited.remove(&name.to_ascii_lowercase()).map(|link| link.send(words.into()));
            }
        }
    })?;
    Ok((srun, links))
}

/// Connects to a proxy, given its address and its secret.
fn call(words: &str, patience: Duration) -> io::Result<TcpStream> {
    let (address, secret) = words.split_once(' ').ok_or_else(|| io::Error::other("its proxy could not be started"))?;
    let address: SocketAddr = address.parse().map_err(io::Error::other)?;
    let unreachable = |cause| io::Error::other(format!("cannot connect to its proxy at {address}: {cause}"));
    let mut stream = TcpStream::connect_timeout(&address, patience).map_err(unreachable)?;
    stream.set_nodelay(true)?;
    stream.write_all(secret.as_bytes()).map(|()| stream)
}

/// The proxy's side. It makes the supervisor's connection this process's standard input and output.
pub fn await_supervisor(patience: &OsStr) -> Result<()> {
    let deadline = Instant::now() + options::seconds(&patience.to_string_lossy()).map_err(|cause| anyhow!(cause))?;
    let variable = |name| env::var(name).with_context(|| format!("Slurm has not set {name}"));
    let (host, srun) = (variable("SLURMD_NODENAME")?, variable("SLURM_LAUNCH_NODE_IPADDR")?);
    let listener = srun.parse().map_err(io::Error::other).and_then(listen_towards);
    let listener = listener.with_context(|| format!("{host} cannot listen for mpiexec, which is at {srun}"))?;
    let mut random = [0; 16];
    getrandom(&mut random, GetRandomFlags::empty())?;
    let secret = format!("{:032x}", u128::from_ne_bytes(random));
    writeln!(io::stdout(), "{MARK} {host} {} {secret}", listener.local_addr()?)?;

    let shows_secret = |mut stream: &TcpStream| {
        let mut shown = [0; 32];
        stream.set_read_timeout(Some(FIRST_WORD)).and_then(|()| stream.read_exact(&mut shown)).is_ok()
            && shown == secret.as_bytes()
    };
    let stream = loop {
        let left = deadline.saturating_duration_since(Instant::now());
        let callers = poll(&mut [PollFd::new(&listener, PollFlags::IN)], left.try_into().ok().as_ref())?;
        ensure!(callers > 0 && !left.is_zero(), "mpiexec has not connected to its proxy on {host}");
        if let Some((stream, _)) = listener.accept().ok().filter(|(stream, _)| shows_secret(stream)) {
            break stream;
        }
    };
    stream.set_nodelay(true).and(stream.set_read_timeout(None))?;
    for standard in [libc::STDIN_FILENO, libc::STDOUT_FILENO] {
        // SAFETY: both descriptors are open, and nothing is buffered for the standard streams.
        ensure!(unsafe { libc::dup2(stream.as_raw_fd(), standard) } >= 0, io::Error::last_os_error());
    }
    Ok(())
}

/// Listens on the one address from which this host would reach `other`.
fn listen_towards(other: IpAddr) -> io::Result<TcpListener> {
    let any: IpAddr = if other.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    // Connecting a datagram socket only chooses its route. Nothing is sent.
    let probe = UdpSocket::bind((any, 0))?;
    probe.connect((other, 1))?;
    TcpListener::bind((probe.local_addr()?.ip(), 0))
}
