//! Tells a dead or unreachable peer from one that only computes, where the traffic goes over IP sockets.
//!
//! The libraries cannot: to them both are silent. So each rank listens on a port, and its peers hold a connection to it
//! that the two kernels keep alive. No byte is ever read from one or written to one, so there is nothing to admit a
//! stranger to. The connections stay in the listener's queue: the kernel resets them if the process dies, and an
//! orderly end accepts and closes them, which tells the two apart.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::time::Duration;

use hashbrown::HashMap;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use rustix::time::{ClockId, Timespec, clock_gettime};

use crate::settings::NET_TIMEOUT;
use crate::{Level, Peer, Result, Services, Sleep};

/// Stands for the library's descriptor among the peers.
const LIBRARY: u64 = u64::MAX;
/// A rank that polls without sleeping looks at its peers this often.
const PERIOD: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

/// What became of a peer.
pub enum Fate {
    Closed,
    Lost(String),
}

pub struct Watch {
    epoll: OwnedFd,
    listener: Option<TcpListener>,
    seconds: u32,
    lines: HashMap<Peer, (TcpStream, SocketAddr)>,
    /// The library's descriptor, while it is in `epoll`. It is there only for a sleep, since nesting slows each packet.
    nested: Option<RawFd>,
    due: Timespec,
}

impl Watch {
    /// `ip` is the address that the rank's messages arrive at, if they use IP sockets.
    pub fn new(services: &Services, ip: Option<IpAddr>) -> Result<Self> {
        let seconds = services.number(NET_TIMEOUT.name).unwrap_or(0).min(86_400) as u32;
        let queue =
            std::fs::read_to_string("/proc/sys/net/core/somaxconn").ok().and_then(|text| text.trim().parse().ok());
        let fits = services.job_size() <= queue.unwrap_or(128);
        if !fits {
            services.log(Level::Info, "links are not watched: the job has more ranks than net.core.somaxconn");
        }
        let listen = |ip| {
            let listener = TcpListener::bind((ip, 0))?;
            net::listen(&listener, i32::MAX)?;
            listener.set_nonblocking(true).map(|()| listener)
        };
        let listener = ip.filter(|_| fits && seconds > 0).map(listen).transpose();
        let listener = listener.map_err(|cause| format!("cannot listen for peers: {cause}"))?;
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        Ok(Self { epoll, listener, seconds, lines: HashMap::new(), nested: None, due: Timespec::default() })
    }

    pub fn is_on(&self) -> bool {
        self.listener.is_some()
    }

    /// What peers pass to `follow`. It is empty if this rank cannot be watched.
    pub fn address(&self) -> String {
        let address = self.listener.as_ref().and_then(|listener| listener.local_addr().ok());
        address.map_or(String::new(), |address| address.to_string())
    }

    pub fn follow(&mut self, peer: Peer, address: &str) -> Result<()> {
        if address.is_empty() || self.seconds == 0 {
            return Ok(());
        }
        let address = address.parse().map_err(|_| "its address is malformed")?;
        let line = self.dial(address).map_err(|cause| format!("cannot connect to {}: {cause}", address.ip()))?;
        epoll::add(&self.epoll, &line, EventData::new_u64(peer.0), EventFlags::RDHUP)?;
        self.lines.insert(peer, (line, address));
        Ok(())
    }

    fn dial(&self, address: SocketAddr) -> io::Result<TcpStream> {
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let socket = net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?;
        let interval = Duration::from_secs((self.seconds / 6).max(1).into());
        sockopt::set_socket_keepalive(&socket, true)?;
        sockopt::set_tcp_keepidle(&socket, interval)?;
        sockopt::set_tcp_keepintvl(&socket, interval)?;
        sockopt::set_tcp_user_timeout(&socket, self.seconds * 1000)?;
        match net::connect(&socket, &address) {
            Ok(()) | Err(Errno::INPROGRESS) => Ok(socket.into()),
            Err(cause) => Err(cause.into()),
        }
    }

    /// One descriptor for the peers and for the library's own, which must stay open until the next `poll`.
    pub fn arm(&mut self, library: RawFd) -> Result<Sleep> {
        if self.lines.is_empty() {
            return Ok(Sleep::On(library));
        }
        if self.nested.is_none() {
            // SAFETY: the caller keeps the descriptor open.
            let descriptor = unsafe { BorrowedFd::borrow_raw(library) };
            epoll::add(&self.epoll, descriptor, EventData::new_u64(LIBRARY), EventFlags::IN)?;
            self.nested = Some(library);
        }
        self.due = Timespec::default();
        Ok(Sleep::On(self.epoll.as_raw_fd()))
    }

    /// A peer that has ended, each once. Most calls cost only a look at the clock.
    #[inline]
    pub fn poll(&mut self) -> Option<(Peer, Fate)> {
        let now = clock_gettime(ClockId::MonotonicCoarse);
        if now < self.due { None } else { self.look(now) }
    }

    #[cold]
    fn look(&mut self, now: Timespec) -> Option<(Peer, Fate)> {
        if let Some(library) = self.nested.take() {
            // SAFETY: as in `arm`.
            epoll::delete(&self.epoll, unsafe { BorrowedFd::borrow_raw(library) }).ok()?;
        }
        let mut events = [epoll::Event { flags: EventFlags::empty(), data: EventData::new_u64(0) }];
        if epoll::wait(&self.epoll, &mut events[..], Some(&Timespec::default())) != Ok(1) {
            self.due = now + PERIOD;
            return None;
        }
        let peer = Peer({ events[0].data }.u64());
        let (line, address) = self.lines.remove(&peer)?;
        // A forked child may share the socket, so closing it would not take it out.
        epoll::delete(&self.epoll, &line).ok()?;
        let (Ok(Some(error)) | Err(error)) = line.take_error() else { return Some((peer, Fate::Closed)) };
        let (ip, seconds) = (address.ip(), self.seconds);
        let cause = match error.kind() {
            ErrorKind::ConnectionReset => "its process has died".into(),
            ErrorKind::ConnectionRefused => format!("it has ended, or cannot be reached at {ip}: {error}"),
            ErrorKind::TimedOut => {
                format!("cannot reach it: its host at {ip} has not answered for {seconds} s ({})", NET_TIMEOUT.name)
            }
            _ => format!("cannot reach its host at {ip}: {error}"),
        };
        Some((peer, Fate::Lost(cause)))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        while self.listener.as_ref().is_some_and(|listener| listener.accept().is_ok()) {}
    }
}
