//! The link from a rank to itself. Being a backend, it spares the protocols any special case.

use std::collections::VecDeque;
use std::ffi::CStr;

use weft_backend::machine::copy_data;
use weft_backend::table::FEATURE_REMOTE_MEMORY;
use weft_backend::{Backend, Capabilities, Events, Key, Outcome, Peer, Result, Services, Sleep, Transfer};

/// Past this many queued messages the link is busy, which bounds its memory.
const DEPTH: usize = 64;

pub struct Loopback {
    own: Peer,
    queued: VecDeque<Vec<u8>>,
    lent: Vec<u8>,
}

impl Backend for Loopback {
    const NAME: &'static CStr = c"self";

    fn open(services: Services) -> Result<(Self, Capabilities)> {
        let mut can = Capabilities::new(16 << 10);
        (can.eager_limit, can.features) = (64 << 10, FEATURE_REMOTE_MEMORY);
        Ok((Self { own: services.own(), queued: VecDeque::new(), lent: Vec::new() }, can))
    }

    fn address(&mut self) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    fn connect(&mut self, _: Peer, _: &[u8], _: Key) -> Result<()> {
        Ok(())
    }

    fn reserve(&mut self, _: Peer, length: usize) -> Result<Option<&mut [u8]>> {
        self.lent.resize(length, 0);
        Ok((self.queued.len() < DEPTH).then_some(&mut self.lent))
    }

    fn commit(&mut self, _: Peer, length: usize) -> Result<Outcome> {
        self.lent.truncate(length);
        self.queued.push_back(std::mem::take(&mut self.lent));
        Ok(Outcome::Done)
    }

    fn poll(&mut self, events: &mut Events<'_>) -> Result<()> {
        while let Some(message) = self.queued.pop_front() {
            events.message(self.own, &message);
            self.lent = message;
        }
        Ok(())
    }

    /// Only this rank can give the link work, so there is no descriptor; `poll(2)` passes over a negative one.
    fn arm(&mut self) -> Result<Sleep> {
        Ok(if self.queued.is_empty() { Sleep::On(-1) } else { Sleep::Pending })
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
