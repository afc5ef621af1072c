//! A netmod for Weft over TCP, with only the required calls. That is enough for all of MPI.
//!
//! Each direction of a pair has its own connection, which the sender makes. It opens with a greeting, the receiver's
//! key and the sender's identity, and then carries messages, each behind its length. Whoever does not show the key is
//! dropped unheard. Nothing is encrypted, so a job on several machines needs a network that you trust.
//!
//! The names in brackets are rules of `backend-contract.md`, which `weft conform` checks.

use std::collections::HashMap;
use std::ffi::CStr;
use std::io::{self, ErrorKind, Read, Write};
use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::event::{Timespec, epoll};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use weft_backend::table::FEATURE_DEATH_NOTICE;
use weft_backend::{Backend, Capabilities, Events, Key, Level, Outcome, Peer, Result, Services, Sleep};

weft_backend::export_backend!(Tcp);

const MAX_MESSAGE: usize = 64 << 10;
/// The bytes of a message's length.
const PREFIX: usize = 4;
/// A key and a peer.
const GREETING: usize = 16 + 8;
/// With this much waiting for one peer's socket, `reserve` is busy [back-pressure].
const BACKLOG: usize = 256 << 10;
/// Any address in the network to use, for a job on several machines.
const NETWORK: &str = "WEFT_X_TCP_NETWORK";

/// One rank's end of the network.
struct Tcp {
    services: Services,
    /// Watches every socket, and tells them apart by their descriptors.
    epoll: OwnedFd,
    listener: TcpListener,
    outgoing: HashMap<Peer, Outgoing>,
    sockets: HashMap<u64, Socket>,
}

enum Socket {
    To(Peer),
    From(Incoming),
}

struct Outgoing {
    /// `None` once the peer is lost.
    stream: Option<TcpStream>,
    /// What the socket has not taken yet, and behind it the loan, if there is one.
    unsent: Vec<u8>,
    loan: usize,
    /// A `commit` has answered `Started`, so `drained` is owed.
    owes_drained: bool,
}

struct Incoming {
    stream: TcpStream,
    /// Known once it has shown the key.
    peer: Option<Peer>,
    buffer: Vec<u8>,
    filled: usize,
}

impl Backend for Tcp {
    const NAME: &'static CStr = c"tcp";
    const RELEASE: &'static CStr = c"0.1.0";

    fn open(services: Services) -> Result<(Self, Capabilities)> {
        let address = own_address(&services)?;
        let listener =
            TcpListener::bind((address, 0)).map_err(|cause| format!("cannot listen on {address}: {cause}"))?;
        listener.set_nonblocking(true)?;
        // Every peer may connect while this rank computes.
        net::listen(&listener, i32::MAX)?;
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(&epoll, &listener, token(&listener), epoll::EventFlags::IN)?;

        let mut can = Capabilities::new(MAX_MESSAGE);
        can.features = FEATURE_DEATH_NOTICE;
        // Each message costs a system call, so the core should pack small ones together.
        can.pack_limit = 8 << 10;
        can.set_provider(&address.to_string());
        Ok((Self { services, epoll, listener, outgoing: HashMap::new(), sockets: HashMap::new() }, can))
    }

    fn address(&mut self) -> Result<Vec<u8>> {
        Ok(self.listener.local_addr()?.to_string().into_bytes())
    }

    fn connect(&mut self, peer: Peer, address: &[u8], key: Key) -> Result<()> {
        let address: SocketAddr = str::from_utf8(address)?.parse()?;
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let socket = net::socket_with(family, SocketType::STREAM, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC, None)?;
        // The kernel finishes the handshake, so this does not wait for the peer [no-blocking].
        match net::connect(&socket, &address) {
            Ok(()) | Err(Errno::INPROGRESS) => {}
            Err(cause) => return Err(format!("cannot connect to {address}: {cause}").into()),
        }
        let stream = TcpStream::from(socket);
        stream.set_nodelay(true)?;
        epoll::add(&self.epoll, &stream, token(&stream), epoll::EventFlags::IN)?;
        self.sockets.insert(token(&stream).u64(), Socket::To(peer));
        // The greeting leaves with the first message.
        let unsent = [&key.bytes[..], &self.services.own().0.to_le_bytes()].concat();
        self.outgoing.insert(peer, Outgoing { stream: Some(stream), unsent, loan: 0, owes_drained: false });
        Ok(())
    }

    fn reserve(&mut self, peer: Peer, length: usize) -> Result<Option<&mut [u8]>> {
        let link = self.outgoing.get_mut(&peer).ok_or("the peer is not connected")?;
        if link.unsent.len() >= BACKLOG {
            return Ok(None);
        }
        link.loan = link.unsent.len() + PREFIX;
        link.unsent.resize(link.loan + length, 0);
        Ok(Some(&mut link.unsent[link.loan..]))
    }

    fn commit(&mut self, peer: Peer, length: usize) -> Result<Outcome> {
        let link = self.outgoing.get_mut(&peer).ok_or("the peer is not connected")?;
        link.unsent.truncate(link.loan + length);
        link.unsent[link.loan - PREFIX..link.loan].copy_from_slice(&(length as u32).to_le_bytes());
        if !link.owes_drained {
            // What the kernel has taken arrives without us [done-arrives]. If the write fails, `poll` learns why.
            if link.write().is_ok() && link.unsent.is_empty() {
                return Ok(Outcome::Done);
            }
            link.set_owes_drained(true, &self.epoll)?;
        }
        Ok(Outcome::Started)
    }

    fn poll(&mut self, events: &mut Events<'_>) -> Result<()> {
        let mut room = [MaybeUninit::uninit(); 64];
        let (ready, _) = match epoll::wait(&self.epoll, &mut room, Some(&Timespec::default())) {
            Err(Errno::INTR) => return Ok(()),
            ready => ready?,
        };
        for event in ready {
            let token = event.data.u64();
            match self.sockets.get_mut(&token) {
                None => self.accept()?,
                Some(&mut Socket::To(peer)) => self.serve(peer, event.flags, events)?,
                Some(Socket::From(incoming)) => {
                    // The sender of a broken connection reports the loss.
                    if let Err(cause) = incoming.read(self.services.key(), events) {
                        self.services.log(Level::Debug, &format!("an incoming connection has ended: {cause}"));
                        epoll::delete(&self.epoll, &incoming.stream)?;
                        self.sockets.remove(&token);
                    }
                }
            }
        }
        Ok(())
    }

    fn arm(&mut self) -> Result<Sleep> {
        // `poll` keeps no whole message back, so it has work exactly while a socket is ready [wake-on-message].
        Ok(Sleep::On(self.epoll.as_raw_fd()))
    }

    fn close(self) {
        // Dropping a socket that is only ever written to lets the kernel deliver the rest [close].
    }
}

impl Tcp {
    fn accept(&mut self) -> io::Result<()> {
        let stream = match self.listener.accept() {
            Err(cause) if is_passing(&cause) || cause.kind() == ErrorKind::ConnectionAborted => return Ok(()),
            accepted => accepted?.0,
        };
        stream.set_nonblocking(true)?;
        epoll::add(&self.epoll, &stream, token(&stream), epoll::EventFlags::IN)?;
        let token = token(&stream).u64();
        self.sockets.insert(token, Socket::From(Incoming { stream, peer: None, buffer: vec![0; GREETING], filled: 0 }));
        Ok(())
    }

    /// An outgoing socket has room again, or has ended: no peer ever writes to it.
    fn serve(&mut self, peer: Peer, flags: epoll::EventFlags, events: &mut Events<'_>) -> Result<()> {
        let link = self.outgoing.get_mut(&peer).ok_or("a socket has no peer")?;
        let written = if flags == epoll::EventFlags::OUT { link.write() } else { Err(link.ending()) };
        if let Err(cause) = written {
            if let Some(stream) = link.stream.take() {
                epoll::delete(&self.epoll, &stream)?;
                self.sockets.remove(&token(&stream).u64());
            }
            (link.unsent, link.owes_drained) = (Vec::new(), false);
            events.lost(peer, &cause.to_string());
        } else if link.unsent.is_empty() {
            link.set_owes_drained(false, &self.epoll)?;
            events.drained(peer);
        }
        Ok(())
    }
}

impl Outgoing {
    /// Gives the socket as much as it takes. What is meant for a lost peer is dropped.
    fn write(&mut self) -> io::Result<()> {
        let taken = match self.stream.as_mut().map(|stream| stream.write(&self.unsent)) {
            None => self.unsent.len(),
            Some(Err(cause)) if is_passing(&cause) => 0,
            Some(written) => written?,
        };
        self.unsent.drain(..taken);
        Ok(())
    }

    /// While bytes wait, room in the socket is work for `poll`, and so ends a sleep [wake-on-room].
    fn set_owes_drained(&mut self, owes: bool, epoll: &OwnedFd) -> io::Result<()> {
        self.owes_drained = owes;
        let flags = if owes { epoll::EventFlags::IN | epoll::EventFlags::OUT } else { epoll::EventFlags::IN };
        self.stream.as_ref().map_or(Ok(()), |stream| Ok(epoll::modify(epoll, stream, token(stream), flags)?))
    }

    fn ending(&self) -> io::Error {
        let error = self.stream.as_ref().and_then(|stream| stream.take_error().ok()?);
        error.unwrap_or_else(|| io::Error::other("it has closed the connection"))
    }
}

impl Incoming {
    /// Reads once, and delivers every message that is then whole. An error ends the connection.
    fn read(&mut self, key: Key, events: &mut Events<'_>) -> io::Result<()> {
        self.filled += match self.stream.read(&mut self.buffer[self.filled..]) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Err(cause) if is_passing(&cause) => 0,
            read => read?,
        };
        if self.peer.is_none() && self.filled == GREETING {
            self.admit(key)?;
            return self.read(key, events);
        }
        let Some(peer) = self.peer else { return Ok(()) };
        let mut rest = &self.buffer[..self.filled];
        while let Some((length, behind)) = rest.split_first_chunk::<PREFIX>() {
            let length = u32::from_le_bytes(*length) as usize;
            if !(1..=MAX_MESSAGE).contains(&length) {
                return Err(io::Error::other(format!("{peer} announced a message of {length} bytes")));
            }
            let Some((message, behind)) = behind.split_at_checked(length) else { break };
            events.message(peer, message);
            rest = behind;
        }
        let used = self.filled - rest.len();
        self.buffer.copy_within(used..self.filled, 0);
        self.filled -= used;
        Ok(())
    }

    /// Checks the greeting [key], in a time that does not tell how much of the key was right.
    fn admit(&mut self, key: Key) -> io::Result<()> {
        let (shown, peer) = self.buffer.split_at(key.bytes.len());
        if shown.iter().zip(key.bytes).fold(0, |differences, (shown, own)| differences | (shown ^ own)) != 0 {
            return Err(io::Error::other("it did not show the job's key"));
        }
        self.peer = Some(Peer(u64::from_le_bytes(peer.try_into().map_err(io::Error::other)?)));
        (self.buffer, self.filled) = (vec![0; 2 * (PREFIX + MAX_MESSAGE)], 0);
        Ok(())
    }
}

/// Where to listen. A job on one machine cannot be reached from any other.
fn own_address(services: &Services) -> Result<IpAddr> {
    if let Some(typed) = services.setting(NETWORK) {
        let other: IpAddr = typed.parse().map_err(|_| format!("{NETWORK}={typed:?} is not an IP address"))?;
        // Connecting a datagram socket sends nothing, and makes the kernel choose the interface.
        let probe = UdpSocket::bind(if other.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
        probe.connect((other, 1)).map_err(|cause| format!("{NETWORK}={typed}: {cause}"))?;
        return Ok(probe.local_addr()?.ip());
    }
    if services.node_size() == services.job_size() {
        return Ok(Ipv4Addr::LOCALHOST.into());
    }
    let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let mut addresses = (name.as_str(), 0).to_socket_addrs().into_iter().flatten().map(|address| address.ip());
    addresses.find(|address| !address.is_loopback()).ok_or_else(|| {
        format!("the name {name} has no address that other machines can reach; set {NETWORK} to that of any host")
            .into()
    })
}

fn token(socket: &impl AsRawFd) -> epoll::EventData {
    epoll::EventData::new_u64(socket.as_raw_fd() as u64)
}

/// Whether the same call may work later.
fn is_passing(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}
