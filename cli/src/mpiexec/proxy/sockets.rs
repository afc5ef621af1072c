//! The proxy's ends of its ranks' sockets. Besides their lines, those tell which process speaks for a rank, and bring the
//! file of its record. A rank whose sockets were closed on the way to it gets new ones at the [`Door`].

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, IoSliceMut, PipeReader, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg, sockopt};
use rustix::process::Pid;
use rustix::rand::{GetRandomFlags, getrandom};
use weft_core::launch::wire::{DEATHS, WATCH_FD, field};

use super::lines::{Lines, Relay};
use super::{Report, sweep};
use crate::mpiexec::protocol::{Channel, FromProxy};

#[derive(Clone)]
pub struct Sockets {
    shared: Arc<Mutex<Shared>>,
    report: Report,
}

#[derive(Default)]
struct Shared {
    sockets: HashMap<(u32, Channel), Arc<UnixStream>>,
    ranks: HashMap<u32, Rank>,
    relays: Vec<Relay>,
}

struct Rank {
    /// The process that has begun MPI, or until then the one that was started.
    pid: Pid,
    /// That process is between the start of MPI and its end.
    is_inside: bool,
    record: Option<OwnedFd>,
}

/// Readies the proxy's end of a socket.
pub fn prepare(socket: &UnixStream) -> io::Result<()> {
    socket.set_write_timeout(Some(Duration::from_secs(1)))?;
    Ok(sockopt::set_socket_passcred(socket, true)?)
}

impl Sockets {
    pub fn new(report: Report) -> Self {
        Self { shared: Arc::default(), report }
    }

    fn lock(&self) -> MutexGuard<'_, Shared> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set_process(&self, rank: u32, pid: Pid) {
        self.lock().ranks.entry(rank).or_insert(Rank { pid, is_inside: false, record: None }).pid = pid;
        (self.report)(FromProxy::Process { rank, pid: pid.as_raw_pid() });
    }

    pub fn process(&self, rank: u32) -> Option<Pid> {
        Some(self.lock().ranks.get(&rank)?.pid)
    }

    /// The ranks that have handed over a record, and have not ended MPI since.
    pub fn recorded_ranks(&self) -> Vec<u32> {
        self.lock().ranks.iter().filter(|(_, it)| it.record.is_some()).map(|(rank, _)| *rank).collect()
    }

    pub fn take_record(&self, rank: u32) -> Option<OwnedFd> {
        self.lock().ranks.get_mut(&rank)?.record.take()
    }

    pub fn say(&self, rank: u32, channel: Channel, line: String) {
        let socket = self.lock().sockets.get(&(rank, channel)).cloned();
        // A rank that has died, or does not read, loses the socket; its end is reported in due course.
        if let Some(socket) = socket
            && (&*socket).write_all((line + "\n").as_bytes()).is_err()
        {
            let _ = socket.shutdown(std::net::Shutdown::Write);
        }
    }

    /// Relays each line that a rank says on these sockets, and on those that it gets at the door.
    pub fn listen(&self, sockets: Vec<(u32, Channel, UnixStream)>, door: Option<Door>) -> io::Result<()> {
        let (owners, sockets): (Vec<_>, Vec<_>) =
            sockets.into_iter().map(|(rank, channel, socket)| ((rank, channel), Arc::new(socket))).unzip();
        self.lock().sockets.extend(owners.iter().copied().zip(sockets.iter().cloned()));
        let this = self.clone();
        let relay = Relay::start(sockets, move |mut lines| {
            while let Some(ready) = lines.wait(None) {
                ready.into_iter().for_each(|index| _ = this.relay(&mut lines, index, owners[index]));
            }
            for (index, owner) in owners.into_iter().enumerate() {
                let mut held = lines.held(index);
                while held > 0 {
                    held = this.relay(&mut lines, index, owner).map_or(0, |came| held.saturating_sub(came));
                }
            }
        })?;
        self.lock().relays.push(relay);
        let this = self.clone();
        door.map_or(Ok(()), |door| thread::Builder::new().spawn(move || door.serve(&this)).map(drop))
    }

    /// Relays what the sockets hold now, and no more.
    pub fn drain(&self) {
        let relays = std::mem::take(&mut self.lock().relays);
        relays.into_iter().for_each(Relay::drain);
    }

    /// Reads once. Returns how many bytes came.
    fn relay(
        &self,
        lines: &mut Lines<Arc<UnixStream>>,
        index: usize,
        (rank, channel): (u32, Channel),
    ) -> Option<usize> {
        let (mut sender, mut file) = (None, None);
        let (text, came) = lines.read(index, |socket, text| {
            let (mut bytes, mut space) =
                ([0; 1 << 14], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmCredentials(1), ScmRights(1))]);
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let came =
                recvmsg(socket, &mut [IoSliceMut::new(&mut bytes)], &mut control, RecvFlags::CMSG_CLOEXEC)?.bytes;
            for message in control.drain().filter(|_| came > 0) {
                match message {
                    RecvAncillaryMessage::ScmCredentials(credentials) => sender = Some(credentials.pid),
                    RecvAncillaryMessage::ScmRights(mut files) => file = files.next(),
                    _ => {}
                }
            }
            text.extend(&bytes[..came]);
            Ok(came)
        });
        for line in String::from_utf8_lossy(&text).lines() {
            let command = field(line, "cmd").filter(|_| channel == Channel::Pmi);
            if let Some(pid) = sender.filter(|pid| command == Some("init") && self.process(rank) != Some(*pid)) {
                self.set_process(rank, pid);
            }
            if let Some(it) = self.lock().ranks.get_mut(&rank) {
                match command {
                    Some("init") => it.is_inside = true,
                    Some("finalize") => (it.is_inside, it.record) = (false, None),
                    Some("weft_record") => {
                        it.record = file.take();
                        continue;
                    }
                    _ => {}
                }
            }
            (self.report)(FromProxy::Said { rank, channel, line: line.into() });
        }
        came
    }
}

/// A Unix socket that admits this user's processes, if they show a secret that only the ranks' environment holds.
pub struct Door {
    listener: UnixListener,
    address: String,
    secret: String,
}

impl Door {
    pub fn open() -> io::Result<Self> {
        let random = || {
            let mut bytes = [0; 16];
            getrandom(&mut bytes, GetRandomFlags::empty()).map(|_| format!("{:032x}", u128::from_ne_bytes(bytes)))
        };
        let address = format!("weft-proxy-{}", random()?);
        Ok(Self {
            listener: UnixListener::bind_addr(&SocketAddr::from_abstract_name(&address)?)?,
            address,
            secret: random()?,
        })
    }

    /// The value of `wire::REJOIN` for a rank that inherits these sockets and this fuse.
    pub fn directions(&self, rank: u32, inherited: [&UnixStream; 2], fuse: &PipeReader) -> io::Result<String> {
        let mut text = format!("address={} secret={} rank={rank}", self.address, self.secret);
        for socket in inherited {
            text += &format!(" inode{}={}", socket.as_raw_fd(), rustix::fs::fstat(socket)?.st_ino);
        }
        Ok(format!("{text} fuse={}:{}", fuse.as_raw_fd(), rustix::fs::fstat(fuse)?.st_ino))
    }

    fn serve(self, sockets: &Sockets) {
        for caller in self.listener.incoming().map_while(Result::ok) {
            // A caller that is turned away learns that from the end of its connection.
            let _ = self.admit(caller, sockets);
        }
    }

    fn admit(&self, mut caller: UnixStream, sockets: &Sockets) -> io::Result<()> {
        let credentials = sockopt::socket_peercred(&caller)?;
        if credentials.uid != rustix::process::geteuid() {
            return caller.write_all(b"this process is another user's\n");
        }
        let mut hello = String::new();
        caller.set_read_timeout(Some(Duration::from_secs(10)))?;
        BufReader::new((&caller).take(1024)).read_line(&mut hello)?;
        let rank = field(&hello, "rank")
            .and_then(|rank| rank.parse().ok())
            .filter(|_| field(&hello, "secret") == Some(&self.secret));
        let found = rank.and_then(|rank| sockets.lock().ranks.get(&rank).map(|it| (rank, it.pid, it.is_inside)));
        let Some((rank, pid, is_inside)) = found else {
            return caller.write_all(b"this process is no rank of its job\n");
        };
        if is_inside && pid != credentials.pid && sweep::is_ours(pid) {
            let pid = pid.as_raw_pid();
            return writeln!(
                caller,
                "process {pid} is rank {rank} already. To run a job of its own, use mpiexec, or unset the variables PMI_*"
            );
        }
        prepare(&caller)?;
        caller.write_all(b"\n")?;
        let channel = match field(&hello, "variable") {
            Some(WATCH_FD) => Channel::Watch,
            Some(DEATHS) => Channel::Deaths,
            _ => Channel::Pmi,
        };
        sockets.listen(vec![(rank, channel, caller)], None)?;
        // A question of the deadlock detector may have gone to the socket that was closed, and ranks may have died.
        if channel != Channel::Pmi {
            (sockets.report)(FromProxy::Said { rank, channel, line: String::new() });
        }
        Ok(())
    }
}
