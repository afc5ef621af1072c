//! A rank's one socket, on which it is woken. Any rank can ring any other by its number, with no descriptor for it.
//!
//! The socket also hands the rank's arena to a peer that may not open it through `/proc`, if that peer shows the job's
//! key. Whatever else arrives is dropped, so a stranger can cause nothing but a needless wake-up.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use weft_backend::Key;

pub struct Doorbell {
    socket: OwnedFd,
    number: u64,
    key: Key,
}

fn socket() -> rustix::io::Result<OwnedFd> {
    net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)
}

fn address(number: u64) -> rustix::io::Result<SocketAddrUnix> {
    SocketAddrUnix::new_abstract_name(&[&b"weft-"[..], &number.to_ne_bytes()].concat())
}

/// A random number that is never zero.
pub fn random() -> io::Result<u64> {
    let mut bytes = [0; 8];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(u64::from_ne_bytes(bytes) | 1 << 63)
}

/// Whether the rank with this doorbell has closed it, or died.
pub fn is_gone(number: u64) -> bool {
    socket().and_then(|probe| net::connect(probe, &address(number)?)) == Err(Errno::CONNREFUSED)
}

impl Doorbell {
    pub fn new(key: Key) -> io::Result<Self> {
        let doorbell = Self { socket: socket()?, number: random()?, key };
        net::bind(&doorbell.socket, &address(doorbell.number)?)?;
        Ok(doorbell)
    }

    pub fn number(&self) -> u64 {
        self.number
    }

    pub fn socket(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    /// Makes another rank's socket readable, unless that rank is gone.
    #[cold]
    pub fn ring(&self, number: u64) {
        let ring = |from: &OwnedFd| net::sendto(from, &[0], SendFlags::NOSIGNAL, &address(number)?);
        // "Again" means that the peer has plenty to read, or that too many datagrams from this socket are still unread.
        if ring(&self.socket) == Err(Errno::AGAIN) {
            let _ = socket().and_then(|fresh| ring(&fresh));
        }
    }

    /// Asks another rank for its arena. The request or its answer may be lost, so ask until it comes.
    pub fn ask_for_arena(&self, number: u64, key: Key) {
        let _ = address(number).and_then(|to| net::sendto(&self.socket, &key.bytes, SendFlags::NOSIGNAL, &to));
    }

    /// Empties the socket. Gives `arena` to whoever asks with the key, and returns the files that came.
    pub fn answer(&self, arena: BorrowedFd<'_>) -> Vec<OwnedFd> {
        let mut files = Vec::new();
        // Bounded, so that a flood cannot hold this rank here.
        for _ in 0..1024 {
            let (mut shown, mut space) = ([0; 17], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let parts = &mut [IoSliceMut::new(&mut shown)];
            let Ok(received) = net::recvmsg(&self.socket, parts, &mut control, RecvFlags::CMSG_CLOEXEC) else { break };
            for message in control.drain() {
                if let RecvAncillaryMessage::ScmRights(sent) = message {
                    files.extend(sent);
                }
            }
            let difference = shown.iter().zip(self.key.bytes).fold(0, |bits, (shown, own)| bits | shown ^ own);
            if let (16, 0, Some(asker)) = (received.bytes, difference, received.address) {
                let (rights, mut space) = ([arena], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
                let mut control = SendAncillaryBuffer::new(&mut space);
                control.push(SendAncillaryMessage::ScmRights(&rights));
                let _ =
                    net::sendmsg_addr(&self.socket, &asker, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL);
            }
        }
        files
    }
}
