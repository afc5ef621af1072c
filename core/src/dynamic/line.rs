//! A stream socket between two leaders. The rank makes progress whenever it has to wait for it.

use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};

use crate::constructor::Talk;
use crate::deadlock::Purpose;
use crate::{Process, Result, error};

/// Begins each side's turn, and changes with what the turns hold.
const MARK: [u8; 8] = *b"weft-dp2";
/// Enough for the addresses of a very large group.
const LONGEST: u64 = 1 << 30;

pub struct Line(OwnedFd);

impl Line {
    pub fn new(socket: OwnedFd) -> Self {
        Self(socket)
    }

    pub fn into_talk(self, process: &Process) -> Talk<'_> {
        Box::new(move |ours| {
            let heading = self.exchange(process, &[MARK, (ours.len() as u64).to_le_bytes()].concat(), 16)?;
            match heading.as_chunks().0 {
                [MARK, length] if u64::from_le_bytes(*length) <= LONGEST => {
                    self.exchange(process, ours, u64::from_le_bytes(*length) as usize)
                }
                _ => Err(error!(Port, "the other end of the socket is not Weft, or not this release of it")),
            }
        })
    }

    /// Writes `ours` while it reads exactly `expected` bytes, so that neither side can block the other.
    pub fn exchange(&self, process: &Process, ours: &[u8], expected: usize) -> Result<Vec<u8>> {
        self.exchange_while(process, ours, expected, || Ok(()))
    }

    /// The same, for as long as `hopeful` gives no error.
    pub fn exchange_while(
        &self,
        process: &Process,
        mut ours: &[u8],
        expected: usize,
        hopeful: impl Fn() -> Result<()>,
    ) -> Result<Vec<u8>> {
        let (mut theirs, mut filled) = (vec![0; expected], 0);
        process.wait_in(&Purpose::Outside("another job"), || {
            while !ours.is_empty() {
                let Some(written) = ready(send(&self.0, ours, SendFlags::DONTWAIT | SendFlags::NOSIGNAL))? else {
                    break;
                };
                ours = &ours[written..];
            }
            let done = self.fill(&mut theirs, &mut filled)? && ours.is_empty();
            if done { Ok(Some(())) } else { hopeful().map(|()| None) }
        })?;
        Ok(theirs)
    }

    /// Reads what has come. True once `bytes` is full.
    pub fn fill(&self, bytes: &mut [u8], filled: &mut usize) -> Result<bool> {
        while *filled < bytes.len() {
            match ready(recv(&self.0, &mut bytes[*filled..], RecvFlags::DONTWAIT))? {
                Some((0, _)) => return Err(error!(Port, "the other side closed the connection, or refused it")),
                Some((read, _)) => *filled += read,
                None => return Ok(false),
            }
        }
        Ok(true)
    }
}

fn ready<T>(attempt: rustix::io::Result<T>) -> Result<Option<T>> {
    match attempt {
        Ok(done) => Ok(Some(done)),
        Err(Errno::AGAIN | Errno::INTR) => Ok(None),
        Err(cause) => Err(error!(Port, "the connection to the other side failed: {cause}")),
    }
}
