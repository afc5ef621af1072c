//! The sockets from a rank to its launcher. They are inherited; if a program in between has closed them, as Python's
//! `subprocess` does, the rank asks Weft's `mpiexec` for new ones.

use std::io::{BufRead, BufReader};
use std::mem::ManuallyDrop;
use std::os::fd::{FromRawFd, IntoRawFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::sync::OnceLock;

use super::number;
use super::wire::{DEATHS, REJOIN, WATCH_FD, field, send_line};
use crate::{Result, error};

/// Never closed, since the process may join its job again.
pub type Socket = ManuallyDrop<UnixStream>;

pub fn pmi(descriptor: RawFd) -> Result<Socket> {
    static REPLACEMENT: OnceLock<RawFd> = OnceLock::new();
    find("PMI_FD", descriptor, &REPLACEMENT)
}

/// Without this one, the job has no deadlock detector.
pub fn watch() -> Option<Socket> {
    static REPLACEMENT: OnceLock<RawFd> = OnceLock::new();
    find(WATCH_FD, number(WATCH_FD).ok()??, &REPLACEMENT).ok()
}

/// Without this one, the rank learns of deaths only from its backends and its peers.
pub fn deaths() -> Option<UnixStream> {
    ask_again(&std::env::var(REJOIN).ok()?, DEATHS).ok()
}

fn find(variable: &str, descriptor: RawFd, replacement: &OnceLock<RawFd>) -> Result<Socket> {
    let rejoin = std::env::var(REJOIN).unwrap_or_default();
    // The variable may be from an outer job, if another launcher runs within Weft's.
    let own_inode = field(&rejoin, &format!("inode{descriptor}"))
        .filter(|_| field(&rejoin, "rank") == std::env::var("PMI_RANK").ok().as_deref());
    let closed = |remedy: &str| {
        error!(
            Other,
            "{variable} names descriptor {descriptor}, which is not the launcher's socket: a program in between closed it{remedy}"
        )
    };
    let found = match (replacement.get(), socket_inode(descriptor), own_inode) {
        (Some(replacement), ..) => *replacement,
        (None, Some(inode), own) if own.is_none_or(|own| own == inode.to_string()) => descriptor,
        (None, _, Some(_)) => {
            let socket = ask_again(&rejoin, variable)
                .map_err(|cause| closed(&format!(", and mpiexec gives no other: {cause}")))?;
            *replacement.get_or_init(|| socket.into_raw_fd())
        }
        _ => return Err(closed(". Have that program pass it on")),
    };
    // SAFETY: the descriptor is an open socket, which the value never closes. The flag keeps it from the programs that
    // this one starts.
    unsafe {
        libc::fcntl(found, libc::F_SETFD, libc::FD_CLOEXEC);
        Ok(ManuallyDrop::new(UnixStream::from_raw_fd(found)))
    }
}

fn socket_inode(descriptor: RawFd) -> Option<u64> {
    // SAFETY: `stat` is plain data, which `fstat` fills in; it accepts any number as a descriptor.
    let status = unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        (libc::fstat(descriptor, &mut status) == 0).then_some(status)?
    };
    (status.st_mode & libc::S_IFMT == libc::S_IFSOCK).then_some(status.st_ino)
}

/// The answer is an empty line, or the reason for a refusal.
fn ask_again(rejoin: &str, variable: &str) -> std::io::Result<UnixStream> {
    let socket =
        UnixStream::connect_addr(&SocketAddr::from_abstract_name(field(rejoin, "address").unwrap_or_default())?)?;
    send_line(&socket, &format!("{rejoin} variable={variable}"))?;
    let mut answer = String::new();
    // A byte at a time, since a question of the deadlock detector may follow.
    BufReader::with_capacity(1, &socket).read_line(&mut answer)?;
    if answer == "\n" { Ok(socket) } else { Err(std::io::Error::other(answer.trim_end())) }
}
