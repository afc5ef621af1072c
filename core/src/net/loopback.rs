//! The link from a rank to itself. Being a backend, it spares the protocols any special case.

use std::ffi::CStr;

use weft_backend::machine::copy_data;
use weft_backend::table::{FEATURE_REMOTE_MEMORY, HEAD};
use weft_backend::{Backend, Capabilities, Events, Key, Outcome, Peer, Result, Services, Sleep, Transfer};

/// The link is busy while this many bytes are queued, which bounds its memory.
const ROOM: usize = 256 << 10;

pub struct Loopback {
    own: Peer,
    /// The queued messages, end to end, in its first `filled` bytes.
    bytes: Vec<u8>,
    filled: usize,
    lengths: Vec<usize>,
}

impl Backend for Loopback {
    const NAME: &'static CStr = c"self";

    fn open(services: Services) -> Result<(Self, Capabilities)> {
        let mut can = Capabilities::new(16 << 10);
        (can.eager_limit, can.features) = (64 << 10, FEATURE_REMOTE_MEMORY);
        Ok((Self { own: services.own(), bytes: Vec::new(), filled: 0, lengths: Vec::new() }, can))
    }

    fn address(&mut self) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    fn connect(&mut self, _: Peer, _: &[u8], _: Key) -> Result<()> {
        Ok(())
    }

    #[inline]
    fn reserve(&mut self, _: Peer, length: usize) -> Result<Option<&mut [u8]>> {
        let end = self.filled + length;
        if end > self.bytes.len() && self.filled < ROOM {
            self.bytes.resize(end, 0);
        }
        Ok(self.bytes.get_mut(self.filled..end))
    }

    #[inline]
    fn commit(&mut self, _: Peer, length: usize) -> Result<Outcome> {
        self.filled += length;
        self.lengths.push(length);
        Ok(Outcome::Done)
    }

    #[inline]
    fn send_at_once(&mut self, peer: Peer, head: &[u8; HEAD], body: &[u8]) -> bool {
        let Some(room) = self.bytes.get_mut(self.filled..self.filled + HEAD + body.len()) else { return false };
        room[..HEAD].copy_from_slice(head);
        room[HEAD..].copy_from_slice(body);
        self.commit(peer, HEAD + body.len()).is_ok()
    }

    #[inline]
    fn poll_at_once(&mut self, _: &mut Events<'_>) -> bool {
        self.filled == 0
    }

    fn poll(&mut self, events: &mut Events<'_>) -> Result<()> {
        let mut rest = &self.bytes[..std::mem::take(&mut self.filled)];
        for length in self.lengths.drain(..) {
            events.message(self.own, &rest[..length]);
            rest = &rest[length..];
        }
        Ok(())
    }

    /// Only this rank can give the link work, so there is no descriptor; `poll(2)` passes over a negative one.
    fn arm(&mut self) -> Result<Sleep> {
        Ok(if self.filled == 0 { Sleep::On(-1) } else { Sleep::Pending })
    }

    fn close(self) {}

    unsafe fn register(&mut self, _: *mut u8, _: usize, _: bool, _: &mut Vec<u8>) -> Result<Option<u64>> {
        Ok(Some(0))
    }

    unsafe fn get(&mut self, transfer: &Transfer) -> Result<Outcome> {
        // SAFETY: both ranges are registered memory of this process.
        unsafe { copy_data(transfer.remote as *const u8, transfer.local, transfer.length) };
        Ok(Outcome::Done)
    }

    unsafe fn put(&mut self, transfer: &Transfer) -> Result<Outcome> {
        // SAFETY: both ranges are registered memory of this process.
        unsafe { copy_data(transfer.local, transfer.remote as *mut u8, transfer.length) };
        Ok(Outcome::Done)
    }

    fn flush(&mut self, _: Peer, _: u64) -> Result<Outcome> {
        Ok(Outcome::Done)
    }
}
