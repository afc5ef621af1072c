//! Rails: endpoints on further cards, each of which carries one stripe of a long put or get, and no message.
//!
//! A rank's rail talks to the peer's rail of the same number. The transfer's token completes with its last part.

use std::collections::HashMap;
use std::ffi::c_void;
use std::mem::MaybeUninit;

use libfabric_sys::*;
use weft_backend::{Events, Level, Peer, Result, Services};

use crate::endpoint::Endpoint;
use crate::library::posted;
use crate::operation::{Buffer, Work};
use crate::port::Port;
use crate::provider::Info;

/// A shorter stripe would save less time than its registration and its completion cost.
pub const LEAST_STRIPE: usize = 128 << 10;
/// Rails that carry nothing of this rank's are polled once in so many turns, to serve its peers.
const IDLE_TURNS: u8 = 16;

pub struct Rail {
    /// Takes the byte that proves a stripe visible.
    scratch: Buffer,
    pub endpoint: Endpoint,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Read,
    Write,
    ReadBack,
}

#[derive(Clone, Copy)]
pub struct Stripe {
    pub peer: Peer,
    pub token: u64,
    pub rail: usize,
    pub step: Step,
    pub local: *mut u8,
    pub descriptor: *mut c_void,
    pub remote: fi_rma_iov,
}

#[derive(Default)]
pub struct Rails {
    pub all: Vec<Rail>,
    /// Stripes that their rail has not taken, as while it connects.
    unposted: Vec<Stripe>,
    /// For each striped transfer, how many of its parts end before the last.
    parts: HashMap<(Peer, u64), usize>,
    /// The turns until the next poll.
    rest: u8,
}

impl Rails {
    /// A card that cannot be opened is left out.
    pub fn open(cards: Vec<Info>, services: &Services) -> Self {
        let open = |info| {
            let mut endpoint = Endpoint::open(info, services.job_size() as usize)?;
            Ok(Rail { scratch: Buffer::new(&mut endpoint, 1)?, endpoint })
        };
        let log =
            |cause: weft_backend::Error| services.log(Level::Info, &format!("a further card is not used: {cause}"));
        Self { all: cards.into_iter().filter_map(|info| open(info).map_err(log).ok()).collect(), ..Self::default() }
    }

    pub fn insert(&mut self, names: &[Vec<u8>]) -> Result<Box<[fi_addr_t]>> {
        self.all.iter_mut().zip(names).map(|(rail, name)| rail.endpoint.insert(name)).collect()
    }

    #[inline]
    pub fn is_due(&mut self) -> bool {
        if self.all.is_empty() {
            return false;
        }
        self.rest = self.rest.checked_sub(1).unwrap_or(IDLE_TURNS);
        self.rest == IDLE_TURNS || !self.parts.is_empty()
    }

    /// Has the next turn poll the rails. True if a stripe waits for room, which no descriptor announces.
    pub fn prepare_for_sleep(&mut self) -> bool {
        self.rest = 0;
        !self.unposted.is_empty()
    }

    /// Counts one part of a put or get as ended.
    #[inline]
    pub fn is_last_part(&mut self, peer: Peer, token: u64) -> bool {
        let Some(others) = self.parts.get_mut(&(peer, token)) else { return true };
        let is_last = *others == 0;
        if is_last {
            self.parts.remove(&(peer, token));
        } else {
            *others -= 1;
        }
        is_last
    }
}

impl Port {
    /// Follows the part that the main endpoint has taken.
    pub fn add_stripe(&mut self, stripe: Stripe) -> Result<()> {
        *self.rails.parts.entry((stripe.peer, stripe.token)).or_default() += 1;
        let link = self.link(stripe.peer)?;
        *(if stripe.step == Step::Read { &mut link.reads } else { &mut link.puts }) += 1;
        self.post_stripe(stripe)
    }

    fn post_stripe(&mut self, stripe: Stripe) -> Result<()> {
        let link = self.link(stripe.peer)?;
        if link.is_lost {
            return Ok(());
        }
        let (addr, rail) = (link.rail_addresses[stripe.rail], &mut self.rails.all[stripe.rail]);
        let Stripe { mut local, mut descriptor, mut remote, .. } = stripe;
        if stripe.step == Step::ReadBack {
            (local, descriptor, remote.len) = (rail.scratch.bytes.as_mut_ptr(), rail.scratch.descriptor(), 1);
        }
        let (part, context) =
            (iovec { iov_base: local.cast(), iov_len: remote.len }, self.operations.begin(Work::Stripe(stripe)));
        let (msg_iov, desc, rma_iov) = (&raw const part, &raw mut descriptor, &raw const remote);
        let message = fi_msg_rma { msg_iov, desc, iov_count: 1, addr, rma_iov, rma_iov_count: 1, context, data: 0 };
        // SAFETY: both ranges stay registered until the transfer's last part has ended. A context that the provider has
        // not taken is free again.
        unsafe {
            let result = match stripe.step {
                Step::Write => fi_writemsg(rail.endpoint.ep.0, &message, FI_COMPLETION | FI_DELIVERY_COMPLETE),
                Step::Read | Step::ReadBack => fi_readmsg(rail.endpoint.ep.0, &message, FI_COMPLETION),
            };
            if !posted("a transfer on a further card", result)? {
                self.operations.end(context);
                self.rails.unposted.push(stripe);
            }
        }
        Ok(())
    }

    pub fn stripe_ended(&mut self, stripe: Stripe, events: &mut Events<'_>) -> Result<()> {
        match stripe.step {
            Step::Read => self.get_ended(stripe.peer, stripe.token, events),
            Step::Write if self.flushes_by_reading => self.post_stripe(Stripe { step: Step::ReadBack, ..stripe }),
            Step::Write | Step::ReadBack => self.put_ended(stripe.peer, Some(stripe.token), events),
        }
    }

    #[inline(never)]
    pub fn poll_rails(&mut self, events: &mut Events<'_>) -> Result<()> {
        let mut entries = [MaybeUninit::uninit(); 16];
        for rail in 0..self.rails.all.len() {
            let completions = self.rails.all[rail].endpoint.read(&mut entries)?;
            self.complete_all(completions, events)?;
        }
        std::mem::take(&mut self.rails.unposted).into_iter().try_for_each(|stripe| self.post_stripe(stripe))
    }
}
