//! The one loop that puts, gets and flushes through a backend's remote memory, for messages, windows and channels alike.

use std::collections::VecDeque;
use std::ops::Range;

use slab::Slab;
use weft_backend::{Outcome, Peer};

use super::{MemoryKey, Net, Transport};
use crate::datatype::Buffer;
use crate::op::Region;
use crate::{Result, error};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Get,
    /// It ends when the local bytes may change.
    Put,
    /// It ends when the bytes are visible at the peer. With no bytes, it is a flush of earlier puts.
    PutAndFlush,
}

/// A range of one contiguous buffer, on its way to or from the same range at a peer.
pub struct Transfer {
    pub peer: Peer,
    pub access: Access,
    /// Its owner keeps it registered, as `region`, until the transfer has ended.
    pub local: Buffer,
    pub region: Region,
    /// Where the peer has byte 0, and the key of the region there.
    pub remote: u64,
    pub key: MemoryKey,
    /// What has not moved. If any is left at the end, the backend has refused it.
    pub rest: Range<usize>,
}

struct Entry<T> {
    transfer: Transfer,
    owner: T,
    /// The backend has a call under way, which moves so many bytes from the start of `rest`.
    in_flight: Option<usize>,
    needs_flush: bool,
    refused: bool,
    /// Its peer has died. It stays only so that its token is not given to another.
    is_abandoned: bool,
}

/// One protocol's transfers, each with the `T` that the protocol needs at its end. `CLIENT` tells its tokens apart.
pub struct Transfers<T, const CLIENT: u32> {
    entries: Slab<Entry<T>>,
    /// Those that wait for this rank, not for a completion.
    ready: VecDeque<usize>,
}

impl<T, const CLIENT: u32> Default for Transfers<T, CLIENT> {
    fn default() -> Self {
        Self { entries: Slab::new(), ready: VecDeque::new() }
    }
}

impl<T, const CLIENT: u32> Transfers<T, CLIENT> {
    #[inline]
    pub fn has_work(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn add(&mut self, net: &mut Net, transfer: Transfer, owner: T) {
        let needs_flush = transfer.access == Access::PutAndFlush && transfer.rest.is_empty();
        let entry = Entry { transfer, owner, in_flight: None, needs_flush, refused: false, is_abandoned: false };
        self.ready.push_back(self.entries.insert(entry));
        net.note_work();
    }

    /// False if the token is not that of a call under way here.
    pub fn completed(&mut self, net: &mut Net, token: u64) -> bool {
        let id = token as u32 as usize;
        let entry = self.entries.get_mut(id).filter(|_| token >> 32 == u64::from(CLIENT));
        let Some((moved, entry)) = entry.and_then(|entry| Some((entry.in_flight.take()?, entry))) else { return false };
        if entry.is_abandoned {
            self.entries.remove(id);
            return true;
        }
        entry.transfer.rest.start += moved;
        self.ready.push_back(id);
        net.note_work();
        true
    }

    /// Gives up the transfers with a dead peer. Their owners have been told.
    pub fn forget(&mut self, dead: Peer) {
        self.ready.retain(|id| self.entries[*id].transfer.peer != dead);
        self.entries.retain(|_, entry| {
            entry.is_abandoned |= entry.transfer.peer == dead;
            !entry.is_abandoned || entry.in_flight.is_some()
        });
    }

    pub fn peers_in_flight(&self) -> impl Iterator<Item = Peer> {
        let in_flight = self.entries.iter().filter(|(_, entry)| entry.in_flight.is_some() && !entry.is_abandoned);
        in_flight.map(|(_, entry)| entry.transfer.peer)
    }

    /// Takes every ready transfer as far as it goes, and hands each that has ended to `ended`.
    pub fn advance(
        &mut self,
        net: &mut Net,
        transport: &mut Transport,
        mut ended: impl FnMut(&mut Net, &mut Transport, Transfer, T) -> Result<()>,
    ) -> Result<()> {
        for _ in 0..self.ready.len() {
            // A peer can work on what it is told while this rank copies.
            net.flush(transport)?;
            let Some(id) = self.ready.pop_front() else { break };
            let entry = &mut self.entries[id];
            // A transfer with a dying peer is left for `forget`.
            if net.is_lost(entry.transfer.peer) {
                continue;
            }
            let outcome = match entry.step(transport, u64::from(CLIENT) << 32 | id as u64) {
                Ok(outcome) => outcome,
                Err(error) => net.blame(entry.transfer.peer, error).map(|()| Outcome::Started)?,
            };
            net.traffic.events += u64::from(outcome != Outcome::Busy);
            match outcome {
                Outcome::Busy => self.ready.push_back(id),
                Outcome::Started => {}
                Outcome::Done | Outcome::Refused => {
                    let Entry { transfer, owner, .. } = self.entries.remove(id);
                    ended(net, transport, transfer, owner)?;
                }
            }
        }
        Ok(())
    }
}

impl<T> Entry<T> {
    /// Calls the backend until the transfer has ended or must wait.
    fn step(&mut self, transport: &mut Transport, token: u64) -> Result<Outcome> {
        let Transfer { peer, access, ref local, region, remote, ref key, ref mut rest } = self.transfer;
        let backend = transport.backend(region.link);
        let is_block = local.contiguous().is_some() || local.is_device_block();
        assert!(rest.end <= local.len() && is_block, "a transfer lies in one contiguous buffer");
        while rest.start < rest.end && !self.refused {
            let call = weft_backend::Transfer {
                peer,
                local: local.base().wrapping_add(rest.start),
                local_region: region.number,
                remote: remote.wrapping_add(rest.start as u64),
                key: key.as_ptr(),
                key_length: key.len(),
                length: rest.len().min(backend.capabilities().max_transfer),
                token,
            };
            // SAFETY: the range lies in the buffer, and both owners keep their sides registered until it has moved.
            let outcome = unsafe { if access == Access::Get { backend.get(&call) } else { backend.put(&call) } }?;
            self.needs_flush |= access == Access::PutAndFlush && matches!(outcome, Outcome::Done | Outcome::Started);
            match outcome {
                Outcome::Done => rest.start += call.length,
                Outcome::Refused => self.refused = true,
                Outcome::Busy => return Ok(outcome),
                Outcome::Started => {
                    self.in_flight = Some(call.length);
                    return Ok(outcome);
                }
            }
        }
        if !self.needs_flush {
            return Ok(Outcome::Done);
        }
        let flushed = backend.flush(peer, token)?;
        match flushed {
            Outcome::Refused => return Err(error!(Intern, "backend {} refused a flush", backend.name())),
            Outcome::Started => (self.in_flight, self.needs_flush) = (Some(0), false),
            Outcome::Done | Outcome::Busy => {}
        }
        Ok(flushed)
    }
}
