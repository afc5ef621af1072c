//! Collectives that copy once, between the members' own buffers, whose addresses they have published.
//!
//! Between processes only plain copies are done this way. Those can be repeated another way if the kernel denies one.

use weft_backend::table::*;
use weft_backend::{Collective, Peer, PeerMap};

use super::run::{copy, fold, slice};
use super::segment::CollectiveSegment;
use crate::connection::Connection;
use crate::copy::{Direction, OneCopy};

/// A reduction goes in blocks of about this size, which stay in the first cache.
const BLOCK: usize = 8 << 10;

#[derive(Clone, Copy)]
#[repr(C)]
struct Addresses {
    send: u64,
    receive: u64,
}

pub struct Direct<'a> {
    pub members: &'a [Peer],
    pub connections: &'a PeerMap<Connection>,
    pub scratch: &'a mut Vec<u8>,
}

impl Direct<'_> {
    /// # Safety
    /// This member has begun a step, and not published it.
    pub unsafe fn publish_addresses(segment: &CollectiveSegment, call: &Collective) {
        let (send, receive) = (call.send.expose_provenance() as u64, call.receive.expose_provenance() as u64);
        // SAFETY: the caller's promise.
        unsafe {
            segment
                .room(segment.own, segment.step, size_of::<Addresses>())
                .cast::<Addresses>()
                .write(Addresses { send, receive })
        }
    }

    /// Does this member's share of the copying, and writes whether the kernel denied any of it.
    ///
    /// # Safety
    /// This member has begun the step after all published their addresses, and not published it.
    #[inline(never)]
    pub unsafe fn copy(&mut self, segment: &CollectiveSegment, call: &Collective) {
        let (own, size, bytes, root) = (segment.own, segment.size, call.bytes, call.root as usize);
        // SAFETY: every member has published its addresses in the previous step.
        let of = |member| unsafe {
            segment.room(member, segment.step.wrapping_sub(1), size_of::<Addresses>()).cast::<Addresses>().read()
        };
        let transfer = |member: usize, direction, here: usize, there: u64, length| {
            let one_copy =
                self.connections.get(self.members[member]).map_or(OneCopy::None, |connection| connection.one_copy);
            // SAFETY: the buffers stay valid until all have published this step, and each byte has one writer.
            unsafe { one_copy.copy(direction, call.receive.add(here), there, length) }.is_ok()
        };
        // The root would otherwise idle, so it writes an equal share of the work.
        let share = bytes / size / 64 * 64;
        // SAFETY: as in `transfer`. Only threads reduce this way, so there the addresses are this process's.
        unsafe {
            let allowed = match call.operation {
                COLLECTIVE_BROADCAST if own == root => {
                    segment.others().all(|to| transfer(to, Direction::Write, 0, of(to).receive, share))
                }
                COLLECTIVE_BROADCAST => {
                    transfer(root, Direction::Read, share, of(root).receive + share as u64, bytes - share)
                }
                COLLECTIVE_ALLGATHER | COLLECTIVE_ALLTOALL => {
                    let part = if call.operation == COLLECTIVE_ALLTOALL { own * bytes } else { 0 };
                    copy(call.send.add(part), call.receive.add(own * bytes), bytes);
                    let read = |from| transfer(from, Direction::Read, from * bytes, of(from).send + part as u64, bytes);
                    segment.others().all(read)
                }
                _ => {
                    let part = slice(bytes, call.element, own, size);
                    let block = (BLOCK / call.element.max(1)).max(1) * call.element.max(1);
                    self.scratch.resize(block.max(self.scratch.len()), 0);
                    let receivers = if call.operation == COLLECTIVE_REDUCE { root..root + 1 } else { 0..size };
                    for start in part.clone().step_by(block) {
                        let at = |address| std::ptr::with_exposed_provenance_mut::<u8>(address as usize + start);
                        let length = block.min(part.end - start);
                        // An output may be an input too, which only the first two may be while they are combined.
                        let first = of(receivers.start);
                        let is_free = receivers.start < 2 || first.send != first.receive;
                        let out = if is_free { at(first.receive) } else { self.scratch.as_mut_ptr() };
                        fold(call, size, |member| at(of(member).send), out, length);
                        receivers.clone().for_each(|to| copy(out, at(of(to).receive), length));
                    }
                    true
                }
            };
            segment.room(own, segment.step, 1).write(u8::from(!allowed));
        }
    }

    /// # Safety
    /// Every member has published the step in which it copied, and this member is still in that step.
    pub unsafe fn was_denied(segment: &CollectiveSegment) -> bool {
        // SAFETY: the caller's promise.
        (0..segment.size).any(|member| unsafe { segment.room(member, segment.step, 1).read() } != 0)
    }
}
