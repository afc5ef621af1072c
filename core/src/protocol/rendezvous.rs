//! Moves the data of an offered message once it is matched.
//!
//! Where both buffers are contiguous and the backend has remote memory, the receiver gets the data. Where the CPU does
//! that copy, it asks the sender to put one half meanwhile; where puts are faster, all of it. Whatever part cannot go
//! that way, because of a layout or a refusal, is streamed in `DATA` frames. Both requests count the message's
//! bytes down, in whichever parts they come.

use std::collections::VecDeque;
use std::ops::Range;

use bytemuck::bytes_of;
use slab::Slab;
use weft_backend::table::FEATURE_FAST_PUT;
use weft_backend::{Outcome, Peer, Transfer};

use super::Mail;
use super::outbox::Outgoing;
use super::wire::{Accept, Header, Offer, kind};
use crate::request::table::Slot;
use crate::transport::{MemoryKey, Region, Transport};
use crate::{Envelope, Request, Result, error};

/// Marks the tokens of this module. Any other token is a request, which its completion counts down by one.
const TOKEN: u64 = 1 << 63;
const PAGE: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// The receiver has yet to choose a method.
    Matched,
    Getting,
    /// The receiver has asked the sender to put it all.
    Delegated,
    /// The sender has yet to answer an `ACCEPT`.
    Asked,
    Putting,
    Flushing,
}

/// A range of one message, on its way.
struct Part {
    stage: Stage,
    peer: Peer,
    local: Request,
    remote: Request,
    /// Where the peer has byte 0, or 0 if it offers no remote memory.
    address: u64,
    key: MemoryKey,
    /// What has not moved.
    rest: Range<usize>,
    /// What is in flight, from the start of `rest`.
    in_flight: usize,
    /// What has moved, or was cut off by a short buffer, and the peer has not been told of.
    moved: usize,
}

#[derive(Default)]
pub struct Transfers {
    parts: Slab<Part>,
    /// The parts that wait for this rank, not for a completion.
    ready: VecDeque<usize>,
}

impl Transfers {
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.ready.is_empty()
    }

    /// Has the first `wanted` bytes of an offered message brought to `receive`.
    pub fn fetch(&mut self, receive: Request, peer: Peer, offer: Offer, key: MemoryKey, wanted: usize) {
        let (remote, address, moved) = (Request::from_bits(offer.send), offer.address, offer.length as usize - wanted);
        let (stage, rest) = (Stage::Matched, 0..wanted);
        self.add(Part { stage, peer, local: receive, remote, address, key, rest, in_flight: 0, moved });
    }

    /// Has the part of `send` that the receiver asked for brought to it.
    pub fn deliver(&mut self, send: Request, peer: Peer, accept: Accept, key: MemoryKey) {
        let (remote, address) = (Request::from_bits(accept.receive as u32), accept.address);
        let (stage, rest) = (Stage::Asked, accept.start as usize..accept.end as usize);
        self.add(Part { stage, peer, local: send, remote, address, key, rest, in_flight: 0, moved: 0 });
    }

    fn add(&mut self, part: Part) {
        self.ready.push_back(self.parts.insert(part));
    }

    /// False if the token is not one of this module's.
    pub fn completed(&mut self, token: u64) -> bool {
        if token & TOKEN != 0 {
            self.ready.push_back((token - TOKEN) as usize);
        }
        token & TOKEN != 0
    }
}

/// Takes every ready part as far as it goes.
pub fn advance(mail: &mut Mail, transport: &mut Transport) -> Result<()> {
    // All methods are chosen first, so that senders work on their halves while this rank gets its own.
    for place in 0..mail.transfers.ready.len() {
        let id = mail.transfers.ready[place];
        if mail.transfers.parts.get(id).is_some_and(|part| part.stage == Stage::Matched) {
            choose(mail, transport, id)?;
        }
    }
    for _ in 0..mail.transfers.ready.len() {
        mail.outbox.flush(transport, &mut mail.requests)?;
        let Some(id) = mail.transfers.ready.pop_front() else { break };
        match step(mail, transport, id)? {
            Outcome::Busy => {
                mail.transfers.ready.push_back(id);
                continue;
            }
            Outcome::Started => {}
            Outcome::Done | Outcome::Refused => finish(mail, transport, id)?,
        }
        mail.events += 1;
    }
    mail.outbox.flush(transport, &mut mail.requests)
}

fn choose(mail: &mut Mail, transport: &mut Transport, id: usize) -> Result<()> {
    let part = &mut mail.transfers.parts[id];
    part.stage = Stage::Getting;
    let link = mail.outbox.connected(part.peer, transport)?.route.link;
    let Some(slot) = mail.requests.get(part.local).filter(|_| part.address != 0) else { return Ok(()) };
    let mut key = MemoryKey::new();
    slot.region = transport.register(link, &slot.buffer, true, &mut key)?;
    let can = transport.backend(link).capabilities();
    let (split_from, length) = (can.split_from, part.rest.end);
    if slot.region.is_some() && can.has(FEATURE_FAST_PUT) && length > 0 {
        (part.stage, part.rest) = (Stage::Delegated, 0..0);
        let (header, accept) = ask(part, 0..length, slot.buffer.base() as u64);
        mail.outbox.send_control(part.peer, (header, bytes_of(&accept), &key), None, transport, &mut mail.requests)?;
    } else if slot.region.is_some() && split_from != 0 && length >= split_from.max(2 * PAGE) {
        let address = slot.buffer.base() as usize;
        let start = if transport.simulated { length } else { address };
        let middle = (start + length / 2) / PAGE * PAGE - start;
        // Each rank of a pair takes the same half in both directions, so data that goes back and forth stays in a cache.
        let (own, theirs) =
            if transport.identity.own < part.peer { (0..middle, middle..length) } else { (middle..length, 0..middle) };
        part.rest = own;
        let (header, accept) = ask(part, theirs, address as u64);
        mail.outbox.send_control(part.peer, (header, bytes_of(&accept), &key), None, transport, &mut mail.requests)?;
    }
    Ok(())
}

fn ask(part: &Part, range: Range<usize>, address: u64) -> (Header, Accept) {
    let accept =
        Accept { start: range.start as u64, end: range.end as u64, address, receive: part.local.bits().into() };
    (Header::about(kind::ACCEPT, part.remote, 0), accept)
}

/// Puts or gets until the part has moved, must wait, or is refused.
fn step(mail: &mut Mail, transport: &mut Transport, id: usize) -> Result<Outcome> {
    let unknown = || error!(Intern, "a backend completed a transfer that was not in flight");
    let part = mail.transfers.parts.get_mut(id).ok_or_else(unknown)?;
    let slot = mail.requests.get(part.local).ok_or_else(unknown)?;
    let Some(Region { link, number }) = slot.region.filter(|_| part.address != 0) else { return Ok(Outcome::Refused) };
    let (backend, token) = (transport.backend(link), TOKEN + id as u64);
    loop {
        part.moved += part.in_flight;
        part.rest.start += std::mem::take(&mut part.in_flight);
        if part.stage == Stage::Flushing || (part.stage == Stage::Getting && part.rest.is_empty()) {
            return Ok(Outcome::Done);
        }
        let transfer = Transfer {
            peer: part.peer,
            local: slot.buffer.base().wrapping_add(part.rest.start),
            local_region: number,
            remote: part.address.wrapping_add(part.rest.start as u64),
            key: part.key.as_ptr(),
            key_length: part.key.len(),
            length: part.rest.len().min(backend.capabilities().max_transfer),
            token,
        };
        // SAFETY: the range lies in both buffers, which stay registered until their requests have counted it.
        let outcome = unsafe {
            match part.stage {
                Stage::Getting => backend.get(&transfer)?,
                _ if part.rest.is_empty() => Outcome::Refused,
                _ => backend.put(&transfer)?,
            }
        };
        match outcome {
            Outcome::Done | Outcome::Started => part.in_flight = transfer.length,
            // What was put must be visible before the receiver is told.
            Outcome::Refused if part.stage == Stage::Putting => {
                let flushed = backend.flush(part.peer, token)?;
                match flushed {
                    Outcome::Refused => return Err(error!(Intern, "backend {} refused a flush", backend.name())),
                    Outcome::Started => part.stage = Stage::Flushing,
                    Outcome::Done | Outcome::Busy => {}
                }
                return Ok(flushed);
            }
            Outcome::Busy | Outcome::Refused => return Ok(outcome),
        }
        if part.stage == Stage::Asked {
            part.stage = Stage::Putting;
        }
        if outcome == Outcome::Started {
            return Ok(outcome);
        }
    }
}

/// Tells the peer what has moved, and has the rest streamed.
fn finish(mail: &mut Mail, transport: &mut Transport, id: usize) -> Result<()> {
    let part = mail.transfers.parts.remove(id);
    if let Some(recorder) = &mail.recorder
        && matches!(part.stage, Stage::Getting | Stage::Delegated)
        && part.rest.is_empty()
        && let Some(Slot { completion, region: Some(_), .. }) = mail.requests.get(part.local)
    {
        let envelope = Envelope { context: completion.context, check: completion.status.check, ..Envelope::default() };
        recorder.copied_once(&envelope, completion.status.bytes);
    }
    if part.moved > 0 || (part.rest.is_empty() && part.stage != Stage::Delegated) {
        // The local request counts the bytes only when the word has left, so the peer never depends on a later call.
        let (header, counted) = (Header::about(kind::SETTLE, part.remote, part.moved as u64), (part.local, part.moved));
        mail.outbox.send_control(part.peer, (header, &[], &[]), Some(counted), transport, &mut mail.requests)?;
    }
    if part.rest.is_empty() {
        return Ok(());
    }
    let route = mail.outbox.connected(part.peer, transport)?.route;
    let outgoing = match mail.requests.get(part.local) {
        Some(slot) if part.stage != Stage::Getting => {
            let header = Header::about(kind::DATA, part.remote, 0);
            Outgoing::data(header, &slot.buffer, part.rest.clone(), &route).settling(part.local, part.rest.len())
        }
        _ => {
            let (header, accept) = ask(&part, part.rest.clone(), 0);
            Outgoing::control(header, &[bytes_of(&accept)])
        }
    };
    mail.outbox.push(part.peer, outgoing);
    Ok(())
}
