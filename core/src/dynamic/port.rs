//! Ports. The name `weft:SOCKET:SECRET` leads to an abstract Unix socket, and `…:PORT:HOST` also to a TCP one. That is
//! opened only by a job with a netmod, since no other could talk to a second machine. A caller must show the secret.
//! It is then invited, and confirms; so a caller that has given up meanwhile costs the server no `MPI_Comm_accept`.

use std::io;
use std::net::{Ipv4Addr, TcpListener, TcpStream, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rustix::rand::{GetRandomFlags, getrandom};
use weft_backend::settings::CONNECT_TIMEOUT;

use super::line::Line;
use crate::deadlock::Purpose;
use crate::sync::lock;
use crate::{Process, Result, error};

/// In hexadecimal digits.
const SECRET: usize = 32;
/// How many callers may be waiting to be checked; beyond that the oldest is dropped.
const CALLERS: usize = 128;
/// What a caller waits even with a limit of 0, so that it reaches a server that is accepting already.
const LEAST_WAIT: Duration = Duration::from_millis(100);
/// The invitation, and the answer to it.
const NOD: &[u8] = b"+";

pub struct Port {
    name: String,
    secret: String,
    near: UnixListener,
    far: Option<TcpListener>,
    /// Each with what it has shown so far.
    callers: Mutex<Vec<(Line, [u8; SECRET], usize)>>,
}

impl Port {
    pub fn open(process: &Process) -> Result<Self> {
        let networked = process.first_vci().view().2.links()[1].is_some();
        Self::listen(networked).map_err(|cause| error!(Port, "cannot open a port: {cause}"))
    }

    fn listen(networked: bool) -> io::Result<Self> {
        let mut random = [0; 8 + SECRET / 2];
        getrandom(&mut random, GetRandomFlags::empty())?;
        let (socket, secret) = (hex::encode(&random[..8]), hex::encode(&random[8..]));
        let near = UnixListener::bind_addr(&address(&socket)?)?;
        near.set_nonblocking(true)?;
        let mut name = format!("weft:{socket}:{secret}");
        let far = networked.then(|| TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0))).transpose()?;
        if let Some(far) = &far {
            far.set_nonblocking(true)?;
            name += &format!(":{}:{}", far.local_addr()?.port(), rustix::system::uname().nodename().to_string_lossy());
        }
        Ok(Self { name, secret, near, far, callers: Mutex::default() })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Waits for a caller who knows the secret, for as long as `hopeful` gives no error.
    pub fn accept(&self, process: &Process, mut hopeful: impl FnMut() -> Result<()>) -> Result<Line> {
        loop {
            let admit = || self.admit().map_or_else(|| hopeful().map(|()| None), |line| Ok(Some(line)));
            let line = process.wait_in(&Purpose::Outside("another job to connect"), admit)?;
            match line.exchange(process, NOD, NOD.len()) {
                Err(_) if !process.is_broken() => {}
                confirmed => return confirmed.map(|_| line),
            }
        }
    }

    fn admit(&self) -> Option<Line> {
        let mut callers = lock(&self.callers);
        let near = || Some(OwnedFd::from(self.near.accept().ok()?.0));
        let far = || Some(OwnedFd::from(self.far.as_ref()?.accept().ok()?.0));
        callers.extend(near().or_else(far).map(|socket| (Line::new(socket), [0; SECRET], 0)));
        if callers.len() > CALLERS {
            callers.remove(0);
        }
        let mut place = 0;
        while let Some((line, shown, filled)) = callers.get_mut(place) {
            match line.fill(shown, filled) {
                Ok(false) => place += 1,
                Ok(true) if shown == self.secret.as_bytes() => return Some(callers.remove(place).0),
                _ => drop(callers.remove(place)),
            }
        }
        None
    }
}

fn address(socket: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("weft-port-{socket}"))
}

pub fn connect(process: &Process, name: &str, limit: Option<Duration>) -> Result<Line> {
    let default = Duration::from_secs(process.settings().number(&CONNECT_TIMEOUT).unwrap_or(0) as u64);
    let limit = limit.unwrap_or(if default.is_zero() { Duration::MAX } else { default }).max(LEAST_WAIT);
    let began = Instant::now();
    let (socket, secret, far) =
        parse(name).ok_or_else(|| error!(Port, "{name:?} is not the name of a port of Weft's"))?;
    let near = address(socket).and_then(|address| UnixStream::connect_addr(&address)).map(OwnedFd::from);
    let connected = near.or_else(|cause| far.map_or(Err(cause), |far| dial(far, limit)));
    let line = Line::new(connected.map_err(|cause| match far {
        Some((host, _)) => error!(Port, "the port on {host} is closed or out of reach: {cause}"),
        None => error!(Port, "the port is closed, or is on another machine and its job has no WEFT_NETMOD: {cause}"),
    })?);
    line.exchange_while(process, secret.as_bytes(), NOD.len(), || match began.elapsed() < limit {
        true => Ok(()),
        false => Err(error!(
            Port,
            "the port is open, but no MPI_Comm_accept came within {limit:?}; the hint `timeout` or {} sets that limit",
            CONNECT_TIMEOUT.name
        )),
    })?;
    line.exchange(process, NOD, 0)?;
    Ok(line)
}

/// Connects to the first of the host's addresses that answers. Ports listen on IPv4.
fn dial(far: (&str, u16), limit: Duration) -> io::Result<OwnedFd> {
    let addresses = far.to_socket_addrs()?.filter(|address| address.is_ipv4());
    let none = Err(io::ErrorKind::AddrNotAvailable.into());
    let connected =
        addresses.fold(none, |found, address| found.or_else(|_| TcpStream::connect_timeout(&address, limit)));
    connected.map(OwnedFd::from)
}

type Parts<'a> = (&'a str, &'a str, Option<(&'a str, u16)>);

fn parse(name: &str) -> Option<Parts<'_>> {
    match name.splitn(5, ':').collect::<Vec<_>>()[..] {
        [_, _, secret, ..] if secret.len() != SECRET => None,
        ["weft", socket, secret] => Some((socket, secret, None)),
        ["weft", socket, secret, port, host] => Some((socket, secret, Some((host, port.parse().ok()?)))),
        _ => None,
    }
}
