//! Regions, and the calls that reach into a peer's.

use serde::{Deserialize, Serialize};
use weft_backend::table::FEATURE_ATOMICS;
use weft_backend::{Atomic, Outcome, Transfer};

use crate::case::Verdict;
use crate::data::{lend, spoil};
use crate::endpoint::Endpoint;
use crate::pages::Pages;
use crate::{Rule, Violation};

/// Registered memory, here or on a peer.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Region {
    pub number: u64,
    pub address: u64,
    pub key: Vec<u8>,
}

/// Pages that are registered whole.
pub struct Exposed {
    pub pages: Pages,
    pub region: Region,
}

/// An offset in a region.
pub type Spot<'a> = (&'a Region, usize);

/// What an atomic does to its word.
#[derive(Clone, Copy)]
pub struct Change {
    pub width: u32,
    pub op: u32,
    pub operand: u64,
    pub expected: u64,
}

/// The case keeps all that an access names until it has ended, or the rank fails.
#[derive(Clone, Copy)]
pub enum Access<'a> {
    Put { here: Spot<'a>, there: Spot<'a>, length: usize },
    Get { here: Spot<'a>, there: Spot<'a>, length: usize },
    Flush,
    Atomic { there: Spot<'a>, change: Change, before: *mut u64 },
}

impl Access<'_> {
    fn name(&self) -> &'static str {
        match self {
            Self::Put { .. } => "a put",
            Self::Get { .. } => "a get",
            Self::Flush => "a flush",
            Self::Atomic { .. } => "an atomic",
        }
    }
}

pub fn refusal(bytes: usize) -> Violation {
    Violation { rule: Some(Rule::Claims), seen: format!("`register_memory` refused {bytes} bytes of ordinary memory") }
}

impl Endpoint<'_> {
    /// `None` if it is refused. The case keeps the bytes until it has deregistered them, or fails.
    pub fn try_register(&mut self, bytes: *mut [u8], writable: bool) -> Verdict<Option<Region>> {
        let (mut key, address) = (Vec::new(), bytes.cast::<u8>().expose_provenance() as u64);
        // SAFETY: as said above; a rank that fails does nothing more.
        let number = unsafe { self.backend.register(bytes.cast(), bytes.len(), writable, &mut key) }?;
        self.stage.venue.advance();
        Ok(number.map(|number| Region { number, address, key }))
    }

    /// The same for writable memory, which atomics reach too if any are claimed.
    pub fn try_register_for_all(&mut self, bytes: *mut [u8]) -> Verdict<Option<Region>> {
        if !self.can.has(FEATURE_ATOMICS) {
            return self.try_register(bytes, true);
        }
        let (mut key, address) = (Vec::new(), bytes.cast::<u8>().expose_provenance() as u64);
        // SAFETY: as in `try_register`.
        let number = unsafe { self.backend.register_for_atomics(bytes.cast(), bytes.len(), &mut key) }?;
        self.stage.venue.advance();
        Ok(number.map(|number| Region { number, address, key }))
    }

    pub fn register(&mut self, bytes: *mut [u8], writable: bool) -> Verdict<Region> {
        self.try_register(bytes, writable)?.ok_or_else(|| refusal(bytes.len()))
    }

    pub fn expose(&mut self, length: usize, writable: bool) -> Verdict<Exposed> {
        let pages = Pages::new(length)?;
        let region =
            if writable { self.try_register_for_all(pages.whole()) } else { self.try_register(pages.whole(), false) };
        Ok(Exposed { region: region?.ok_or_else(|| refusal(length))?, pages })
    }

    /// Every rank shows a region, and gets that of rank `of`.
    pub fn trade(&mut self, own: &Region, of: u32) -> Verdict<Region> {
        Ok(self.exchange(own)?.swap_remove(of as usize))
    }

    /// Any later touch of the memory is a crash.
    pub fn withdraw(&mut self, Exposed { pages, region }: Exposed) -> Verdict {
        self.backend.deregister(region.number)?;
        pages.free()
    }

    /// Ends a case that has one region.
    pub fn finish_with(mut self, own: Exposed) -> Verdict {
        self.meet()?;
        self.withdraw(own)?;
        self.finish()
    }

    /// Makes the call once. The structure and the key are overwritten after it.
    pub fn attempt(&mut self, to: u32, access: Access<'_>, token: u64) -> Verdict<Outcome> {
        let peer = self.peer(to)?;
        let (remote, mut bytes) = match access {
            Access::Put { there, .. } | Access::Get { there, .. } | Access::Atomic { there, .. } => {
                (there.0.address + there.1 as u64, there.0.key.clone())
            }
            Access::Flush => (0, Vec::new()),
        };
        let (key, key_length) = (bytes.as_ptr(), bytes.len());
        let transfer = |(region, offset): Spot<'_>, length| {
            let local = std::ptr::with_exposed_provenance_mut(region.address as usize + offset);
            Transfer { peer, local, local_region: region.number, remote, key, key_length, length, token }
        };
        // SAFETY: each case stays within its regions, and keeps what an access names until it has ended.
        let outcome = unsafe {
            match access {
                Access::Put { here, length, .. } => lend(transfer(here, length), |it| self.backend.put(it)),
                Access::Get { here, length, .. } => lend(transfer(here, length), |it| self.backend.get(it)),
                Access::Flush => self.backend.flush(peer, token),
                Access::Atomic { change: Change { width, op, operand, expected }, before, .. } => {
                    before.write(0xdead_beef_dead_beef);
                    let atomic = Atomic { peer, remote, key, key_length, width, op, operand, expected, before, token };
                    lend(atomic, |it| self.backend.atomic(it))
                }
            }
        }?;
        spoil(&mut bytes);
        if outcome == Outcome::Started {
            assert!(self.heard.in_flight.insert(token), "the case has used a token twice");
        }
        Ok(outcome)
    }

    /// False if the backend is busy. A refusal skips the case.
    pub fn try_start(&mut self, to: u32, access: Access<'_>, token: u64) -> Verdict<bool> {
        match self.attempt(to, access, token)? {
            Outcome::Refused => Err(self.stage.refused(access.name())),
            outcome => Ok(outcome != Outcome::Busy),
        }
    }

    /// Repeats the call while it is busy.
    pub fn start(&mut self, to: u32, access: Access<'_>, token: u64) -> Verdict {
        self.until(format_args!("the end of \"busy\" for {}", access.name()), |end| end.try_start(to, access, token))
    }

    /// Waits until all that was started is complete.
    pub fn complete(&mut self, what: &str) -> Verdict {
        self.until(format_args!("the completion of {what}"), |end| Ok(end.heard.in_flight.is_empty()))
    }

    /// Starts the access, and waits for it and for all others.
    pub fn perform(&mut self, to: u32, access: Access<'_>) -> Verdict {
        self.start(to, access, u64::MAX)?;
        self.complete(access.name())
    }
}
