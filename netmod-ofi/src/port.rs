//! Messages over the endpoint, and the completions of all that is posted on it.
//!
//! A message counts as gone when its completion comes: a provider may keep even an injected one until it is polled again.
//! One that the provider has no room for waits here, and its peer is busy meanwhile.
//!
//! Only `tcp` is known to write a message to its socket at once, if it is connected and has nothing else to write. Where
//! the peer's receipts show that the socket has room too, the message is gone as it is posted.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use libfabric_sys::*;
use weft_backend::network::{Gate, STAMP, Stamp};
use weft_backend::{Events, Key, Outcome, Peer, PeerMap, Result, Services};

use crate::endpoint::{Completions, Endpoint};
use crate::library::posted;
use crate::operation::{Buffer, Operations, Work};
use crate::rails::{Rails, Stripe};

/// The most receives that are posted, and how many completions one poll takes. `rxm` reads 32 messages a poll, and
/// hoards those for which no receive is posted, so this must be more.
const RECEIVES: usize = 64;
/// The most messages in flight to one peer, and in all. Past the second, each peer may still have one.
const SENDS: (usize, usize) = (16, 128);
/// A peer is also busy with this many bytes in flight, so that a stream reuses buffers that are in the cache.
const BYTES_IN_FLIGHT: usize = 256 << 10;
/// What a socket surely takes at once, with Linux's default buffers. It leaves room for the provider's headers.
const SURELY_TAKEN: u32 = 32 << 10;

/// This rank's dealings with a peer that it has connected.
pub struct Link {
    pub address: fi_addr_t,
    /// The peer's address on each rail that both have.
    pub rail_addresses: Box<[fi_addr_t]>,
    stamp: Stamp,
    /// Messages that are committed and not complete.
    sends: usize,
    bytes: usize,
    /// The bytes of all messages ever, wrapping around.
    sent: u32,
    /// A message has completed, so the provider has its connection.
    is_established: bool,
    owes_drained: bool,
    /// The one among them that the provider has not taken, and its length.
    stalled: Option<(Buffer, usize)>,
    /// Gets and atomics in flight.
    pub reads: usize,
    /// Puts that are not known to be visible, and the flushes that wait for them.
    pub puts: usize,
    pub flushes: Vec<u64>,
    /// The key and address of the last put, if the next flush must read it back.
    pub last_put: Option<(u64, u64)>,
    has_closed: bool,
    pub is_lost: bool,
}

pub struct Port {
    pub operations: Operations,
    pub links: PeerMap<Link>,
    own: Peer,
    gate: Gate,
    buffer_length: usize,
    /// The last one is lent by `reserve`.
    pub spare: Vec<Buffer>,
    /// Receive buffers that the provider had no room for.
    unposted: Vec<Buffer>,
    receives: usize,
    stalled: Vec<Peer>,
    sends: usize,
    /// A put completes before it is in the peer's memory, so only a read that follows it proves that.
    pub flushes_by_reading: bool,
    writes_at_once: bool,
    pub rails: Rails,
    pub endpoint: Endpoint,
}

#[cold]
fn unconnected(peer: Peer) -> weft_backend::Error {
    format!("{peer} is not connected").into()
}

impl Port {
    pub fn new(endpoint: Endpoint, rails: Rails, services: &Services, max_message: usize) -> Result<Self> {
        let mut port = Self {
            operations: Operations::default(),
            links: PeerMap::new(services.own(), services.job_size()),
            own: services.own(),
            gate: Gate::new(services),
            buffer_length: STAMP + max_message,
            spare: Vec::new(),
            unposted: Vec::new(),
            receives: 0,
            stalled: Vec::new(),
            sends: 0,
            flushes_by_reading: endpoint.info.is_rxm_on_verbs(),
            writes_at_once: endpoint.info.writes_at_once(),
            rails,
            endpoint,
        };
        // Receives are used in turn, so few stay in the cache. A stream needs only one for each sender, and a spare.
        let wanted = if port.endpoint.info.is_stream() { services.job_size() as usize + 1 } else { RECEIVES };
        (0..wanted.min(RECEIVES)).try_for_each(|_| port.add_receive())?;
        Ok(port)
    }

    fn add_receive(&mut self) -> Result<()> {
        if self.receives == RECEIVES.min(self.endpoint.info.receive_depth().max(1)) {
            return Ok(());
        }
        self.receives += 1;
        self.take_buffer().and_then(|buffer| self.receive(buffer))
    }

    /// The names are those of the peer's main endpoint, and then of its rails.
    pub fn connect(&mut self, peer: Peer, names: &[Vec<u8>], key: Key) -> Result<()> {
        let (name, others) = names.split_first().ok_or("its address is malformed")?;
        let rail_addresses = self.rails.insert(others)?;
        let (address, stamp) = (self.endpoint.insert(name)?, Stamp::new(self.own, key));
        self.links.get_or_insert_with(peer, || Link {
            address,
            rail_addresses,
            stamp,
            sends: 0,
            bytes: 0,
            sent: 0,
            is_established: false,
            owes_drained: false,
            stalled: None,
            reads: 0,
            puts: 0,
            flushes: Vec::new(),
            last_put: None,
            has_closed: false,
            is_lost: false,
        });
        if peer.is_sibling_of(self.own) { Ok(()) } else { self.add_receive() }
    }

    #[inline]
    pub fn link(&mut self, peer: Peer) -> Result<&mut Link> {
        self.links.get_mut(peer).ok_or_else(|| unconnected(peer))
    }

    pub fn take_buffer(&mut self) -> Result<Buffer> {
        self.spare.pop().map_or_else(|| Buffer::new(&mut self.endpoint, self.buffer_length), Ok)
    }

    #[inline]
    pub fn reserve(&mut self, peer: Peer, length: usize) -> Result<Option<&mut [u8]>> {
        let most = if self.sends < SENDS.1 { SENDS.0 } else { 1 };
        let link = self.link(peer)?;
        if link.stalled.is_some() || link.sends >= most || link.bytes >= BYTES_IN_FLIGHT {
            return Ok(None);
        }
        if self.spare.is_empty() {
            self.spare.push(Buffer::new(&mut self.endpoint, self.buffer_length)?);
        }
        Ok(self.spare.last_mut().map(|buffer| &mut buffer.bytes[STAMP..STAMP + length]))
    }

    /// Stamps the loan as the start of a message of so many bytes. Returns how many the peer has yet to confirm.
    #[inline]
    fn stamp(&mut self, peer: Peer, length: usize) -> Result<u32> {
        let receipts = self.gate.receipts(peer);
        let link = self.links.get_mut(peer).ok_or_else(|| unconnected(peer))?;
        (link.stamp.receipt, link.sent) = (receipts.ours, link.sent.wrapping_add(length as u32));
        link.stamp.press(&mut self.spare.last_mut().ok_or("commit without reserve")?.bytes);
        Ok(link.sent.wrapping_sub(receipts.theirs))
    }

    /// While `is_exposed`, peers can read this rank's memory, and the provider's answers may fill any socket.
    #[inline]
    pub fn commit(&mut self, peer: Peer, length: usize, is_exposed: bool) -> Result<Outcome> {
        let length = STAMP + length;
        let has_room = self.stamp(peer, length)? <= SURELY_TAKEN && !is_exposed;
        let &mut Link { address, is_established, owes_drained, has_closed, is_lost, .. } = self.link(peer)?;
        let is_taken = self.writes_at_once && has_room && is_established && !(owes_drained || has_closed || is_lost);
        if let Some(loan) = self.spare.last().filter(|_| is_taken && length <= self.endpoint.info.inject_size()) {
            // SAFETY: the buffer has that many bytes, and the provider copies them.
            let result = unsafe { fi_inject(self.endpoint.ep.0, loan.bytes.as_ptr().cast(), length, address) };
            if posted("fi_inject", result).map_err(|cause| format!("cannot reach {peer}: {cause}"))? {
                return Ok(Outcome::Done);
            }
        }
        self.start(peer, length, &[], is_taken)
    }

    /// # Safety
    /// The body stays as it is until the peer is drained or lost. The provider needs no registration of it.
    pub unsafe fn send_in_place(&mut self, peer: Peer, head: &[u8], body: &[u8]) -> Result<Outcome> {
        let Some(room) = self.reserve(peer, head.len())? else { return Ok(Outcome::Busy) };
        room.copy_from_slice(head);
        let length = STAMP + head.len() + body.len();
        self.stamp(peer, length)?;
        self.start(peer, length, body, false)
    }

    /// Sends a message of so many bytes, which begins in the loan and ends with `tail`.
    fn start(&mut self, peer: Peer, length: usize, tail: &[u8], is_taken: bool) -> Result<Outcome> {
        let buffer = self.spare.pop().ok_or("commit without reserve")?;
        self.sends += 1;
        self.send(peer, buffer, length, tail)?;
        let link = self.link(peer)?;
        (link.sends, link.bytes) = (link.sends + 1, link.bytes + length);
        link.owes_drained |= !is_taken || link.stalled.is_some();
        Ok(if link.owes_drained { Outcome::Started } else { Outcome::Done })
    }

    fn send(&mut self, peer: Peer, mut buffer: Buffer, length: usize, tail: &[u8]) -> Result<()> {
        let &mut Link { address, has_closed, is_lost, .. } = self.link(peer)?;
        if !has_closed && !is_lost {
            let parts = [
                iovec { iov_base: buffer.bytes.as_mut_ptr().cast(), iov_len: length - tail.len() },
                iovec { iov_base: tail.as_ptr().cast_mut().cast(), iov_len: tail.len() },
            ];
            let (mut descriptors, iov_count) = ([buffer.descriptor(), null_mut()], 1 + usize::from(!tail.is_empty()));
            let (msg_iov, desc) = (parts.as_ptr(), descriptors.as_mut_ptr());
            let context = self.operations.begin(Work::Send(peer, buffer, length));
            let message = fi_msg { msg_iov, desc, iov_count, addr: address, context, data: 0 };
            // SAFETY: the operation keeps the buffer until its completion, and the core keeps the tail for as long.
            let result = unsafe { fi_sendmsg(self.endpoint.ep.0, &message, FI_COMPLETION) };
            if posted("fi_sendmsg", result).map_err(|cause| format!("cannot reach {peer}: {cause}"))? {
                return Ok(());
            }
            // SAFETY: the provider did not take the context.
            let Some(Work::Send(_, back, _)) = (unsafe { self.operations.end(context) }) else { unreachable!() };
            buffer = back;
        }
        buffer.bytes[length - tail.len()..length].copy_from_slice(tail);
        self.link(peer)?.stalled = Some((buffer, length));
        self.stalled.push(peer);
        Ok(())
    }

    fn receive(&mut self, mut buffer: Buffer) -> Result<()> {
        let (base, length, descriptor) = (buffer.bytes.as_mut_ptr(), buffer.bytes.len(), buffer.descriptor());
        let context = self.operations.begin(Work::Receive(buffer));
        // SAFETY: the operation keeps the buffer until its completion, unless the provider does not take it.
        unsafe {
            if !posted(
                "fi_recv",
                fi_recv(self.endpoint.ep.0, base.cast(), length, descriptor, FI_ADDR_UNSPEC, context),
            )? && let Some(Work::Receive(buffer)) = self.operations.end(context)
            {
                self.unposted.push(buffer);
            }
        }
        Ok(())
    }

    #[inline]
    pub fn poll(&mut self, events: &mut Events<'_>) -> Result<()> {
        let mut entries = [MaybeUninit::uninit(); RECEIVES];
        let completions = self.endpoint.read(&mut entries)?;
        self.complete_all(completions, events)?;
        if self.rails.is_due() {
            self.poll_rails(events)?;
        }
        if self.is_stalled() { self.retry(events) } else { Ok(()) }
    }

    #[inline]
    pub fn complete_all(&mut self, completions: Completions<'_>, events: &mut Events<'_>) -> Result<()> {
        match completions {
            Completions::Ended(entries) => {
                entries.iter().try_for_each(|entry| self.complete(entry.op_context, Ok(entry.len), events))
            }
            Completions::Failed { context, cause } => self.complete(context, Err(&cause), events),
        }
    }

    /// Whether something waits for room in the provider, which no descriptor announces.
    #[inline]
    pub fn is_stalled(&self) -> bool {
        !self.stalled.is_empty() || !self.unposted.is_empty()
    }

    pub fn is_sending(&self) -> bool {
        self.operations.in_flight() + self.unposted.len() > self.receives
    }

    #[cold]
    fn retry(&mut self, events: &mut Events<'_>) -> Result<()> {
        std::mem::take(&mut self.unposted).into_iter().try_for_each(|buffer| self.receive(buffer))?;
        for peer in std::mem::take(&mut self.stalled) {
            let link = self.link(peer)?;
            let Some((buffer, length)) = link.stalled.take() else { continue };
            if link.has_closed || link.is_lost {
                self.lose(peer, "it has ended while this rank was still sending to it", events);
                self.sent(peer, buffer, length, events)?;
            } else {
                self.send(peer, buffer, length, &[])?;
            }
        }
        Ok(())
    }

    fn complete(
        &mut self,
        context: *mut c_void,
        length: std::result::Result<usize, &str>,
        events: &mut Events<'_>,
    ) -> Result<()> {
        // SAFETY: the provider returns each context once.
        let Some(work) = (unsafe { self.operations.end(context) }) else { return Ok(()) };
        match (work, length) {
            // A receive fails for a stranger's long message or a sender that died, and neither has a name here.
            (Work::Receive(buffer), length) => {
                if let Some(message) = length.ok().and_then(|length| buffer.bytes.get(..length)) {
                    self.gate.admit(message, |from, body| _ = events.message(from, body));
                }
                self.receive(buffer)?;
            }
            (Work::Send(peer, buffer, length), result) => {
                if let Err(cause) = result {
                    self.lose(peer, &format!("a message to it failed: {cause}"), events);
                }
                self.sent(peer, buffer, length, events)?;
            }
            (
                Work::Put(peer, _)
                | Work::ReadBack(peer, _)
                | Work::Get(peer, _)
                | Work::Atomic { peer, .. }
                | Work::Stripe(Stripe { peer, .. }),
                Err(cause),
            ) => {
                self.lose(peer, &format!("an access to its memory failed: {cause}"), events);
            }
            (Work::Put(peer, token), Ok(_)) => self.put_ended(peer, token, events)?,
            (Work::ReadBack(peer, buffer), Ok(_)) => {
                self.spare.push(buffer);
                self.put_ended(peer, None, events)?;
            }
            (Work::Get(peer, token), Ok(_)) => self.get_ended(peer, token, events)?,
            (Work::Stripe(stripe), Ok(_)) => self.stripe_ended(stripe, events)?,
            (Work::Atomic { peer, token, buffer, width, before }, Ok(_)) => {
                self.link(peer)?.reads -= 1;
                // SAFETY: the core keeps `before` valid until the operation has ended.
                unsafe { before.write(crate::memory::former_value(&buffer, width)) };
                self.spare.push(buffer);
                events.completed(token);
            }
        }
        Ok(())
    }

    pub fn get_ended(&mut self, peer: Peer, token: u64, events: &mut Events<'_>) -> Result<()> {
        self.link(peer)?.reads -= 1;
        if self.rails.is_last_part(peer, token) {
            events.completed(token);
        }
        Ok(())
    }

    pub fn put_ended(&mut self, peer: Peer, token: Option<u64>, events: &mut Events<'_>) -> Result<()> {
        let token = token.filter(|token| self.rails.is_last_part(peer, *token));
        let link = self.link(peer)?;
        link.puts -= 1;
        let flushed = if link.puts == 0 { link.flushes.len() } else { 0 };
        token.into_iter().chain(link.flushes.drain(..flushed)).for_each(|token| events.completed(token));
        Ok(())
    }

    fn sent(&mut self, peer: Peer, buffer: Buffer, length: usize, events: &mut Events<'_>) -> Result<()> {
        self.spare.push(buffer);
        self.sends -= 1;
        let link = self.link(peer)?;
        (link.sends, link.bytes) = (link.sends - 1, link.bytes - length);
        link.is_established = true;
        if link.sends == 0 && std::mem::take(&mut link.owes_drained) {
            events.drained(peer);
        }
        Ok(())
    }

    #[cold]
    pub fn lose(&mut self, peer: Peer, cause: &str, events: &mut Events<'_>) {
        if self.links.get_mut(peer).is_some_and(|link| !std::mem::replace(&mut link.is_lost, true)) {
            events.lost(peer, cause);
        }
    }

    /// An orderly end is a loss only to a rank that still needs the peer.
    pub fn part_from(&mut self, peer: Peer, events: &mut Events<'_>) -> Result<()> {
        let link = self.link(peer)?;
        link.has_closed = true;
        if link.owes_drained || link.reads + link.puts > 0 {
            self.lose(peer, "it has ended while this rank was still sending to it", events);
        }
        Ok(())
    }
}

impl Drop for Port {
    /// The provider must let go of the buffers before they are freed, and they of the domain before it closes.
    fn drop(&mut self) {
        self.endpoint.ep.close();
        self.rails.all.iter_mut().for_each(|rail| rail.endpoint.ep.close());
    }
}
