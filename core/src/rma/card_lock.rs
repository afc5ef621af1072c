//! The epoch lock, taken and released by the card's atomics on the target's control block.
//!
//! An origin draws its ticket and reads the count of releases, both at once, and reads again while it is not its turn. A
//! long wait would load the network and hide a deadlock. So the origin then *parks*: it marks that in the count of
//! releases, and has the target watch for it. Whoever releases and sees a mark tells the target.

use slab::Slab;
use weft_backend::Peer;
use weft_backend::table::{ATOMIC_ADD, ATOMIC_READ};

use super::atomics::{Next, Step};
use super::control::{ASKED, PARKED, RELEASED, parked_in, weight};
use super::message::{ActiveMessage, opcode};
use super::{Exposure, LockKind, Ticket, WindowId};
use crate::net::Net;
use crate::{Rank, Request};

/// How often an origin reads before it parks: for some hundreds of microseconds.
const READS: u32 = 200;

pub struct Locking {
    pub window: WindowId,
    pub rank: Rank,
    pub kind: LockKind,
    pub ticket: Option<Ticket>,
    /// The count of releases as it was last read, unless a read is under way.
    pub released: Option<u64>,
    pub reads: u32,
}

impl Locking {
    pub fn new(window: WindowId, rank: Rank, kind: LockKind) -> Self {
        Self { window, rank, kind, ticket: None, released: None, reads: 0 }
    }

    /// The read may come first. It then shows too few releases, never too many.
    pub fn first_steps(&self) -> [Step; 2] {
        [Step::new(ASKED, ATOMIC_ADD, weight(self.kind)), Step::new(RELEASED, ATOMIC_READ, 0)]
    }

    pub fn follow(
        &mut self,
        (step, before): (Step, u64),
        windows: &mut Slab<Exposure>,
        net: &mut Net,
        (peer, request): (Peer, Request),
    ) -> Next {
        match step.offset {
            ASKED => self.ticket = Some(Ticket { kind: self.kind, before }),
            _ => self.released = Some(before),
        }
        let Some((ticket, released)) = self.ticket.zip(self.released) else { return Next::Wait };
        let (window, has_parked) = (&mut windows[self.window.0], step.offset == RELEASED && step.op == ATOMIC_ADD);
        window.parked_at.extend(has_parked.then_some(self.rank));
        if ticket.is_served_at(released) {
            return Next::End;
        } else if has_parked {
            let mut message = ActiveMessage::new(window.context, window.rank, opcode::AWAIT_TICKET);
            (message.address, message.reply_to) = (ticket.before, request);
            message.operands.op = (self.kind == LockKind::Exclusive).into();
            net.ops.alive(request).remaining += 1;
            net.push(peer, message.frame(&[]));
            return Next::End;
        }
        self.reads += 1;
        Next::Step(if self.reads < READS {
            Step::new(RELEASED, ATOMIC_READ, 0)
        } else {
            Step::new(RELEASED, ATOMIC_ADD, PARKED)
        })
    }
}

pub struct Unlocking {
    pub window: WindowId,
    pub kind: LockKind,
    /// This origin's own mark is taken away with its release.
    pub had_parked: bool,
}

impl Unlocking {
    pub fn step(&self) -> Step {
        Step::new(RELEASED, ATOMIC_ADD, weight(self.kind) - u64::from(self.had_parked) * PARKED)
    }

    pub fn follow(
        &self,
        before: u64,
        windows: &Slab<Exposure>,
        net: &mut Net,
        (peer, request): (Peer, Request),
    ) -> Next {
        if parked_in(before) > u64::from(self.had_parked) {
            let window = &windows[self.window.0];
            let released = ActiveMessage::new(window.context, window.rank, opcode::LOCK_RELEASED);
            // The unlock returns once this has left, so that no waiter depends on this rank's next call.
            net.ops.alive(request).remaining += 1;
            net.push(peer, released.frame(&[]).counting_down(request, 1));
        }
        Next::End
    }
}
