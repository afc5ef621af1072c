//! What an origin keeps of each target. Beyond those that it met when the window was made, a target costs nothing
//! until it is first used. Entries never move and never go, so they are found without a lock.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU8};

use serde::{Deserialize, Serialize};
use weft_backend::machine::rarely;

use super::Window;
use crate::datatype::Buffer;
use crate::deadlock::Purpose;
use crate::rma::{AtomicKeys, ControlPointer, RegionCard, RegionList, opcode};
use crate::{Group, Peer, Rank, Result, error};

/// One rank's part of a window, as this origin sees it.
pub(super) struct Target {
    /// Where its memory is here, and how many bytes are; null and 0 unless it is mapped.
    pub mapped: *mut u8,
    pub mapped_size: usize,
    /// The displacement unit of mapped memory.
    pub unit: usize,
    /// Present on this node. Memory is mapped only where this is.
    pub control: Option<ControlPointer>,
    /// The same, unless a card may have to apply accumulates. The shortest paths use this.
    pub updates: Option<ControlPointer>,
    pub epoch: AtomicU8,
    /// Something has gone to it through the VCI, ever.
    pub has_traffic: AtomicBool,
    pub peer: Peer,
    /// See [`Window::card_of`].
    pub card: OnceLock<Box<Card>>,
}

// SAFETY: the pointer leads to window memory, which any thread may access within an epoch.
unsafe impl Send for Target {}
// SAFETY: as above.
unsafe impl Sync for Target {}

impl Target {
    /// One that is not on this node, and of whose memory nothing is known yet.
    pub fn remote(peer: Peer) -> Self {
        let (mapped, mapped_size, unit, control, updates, epoch, has_traffic, card) = Default::default();
        Self { mapped, mapped_size, unit, control, updates, epoch, has_traffic, peer, card }
    }
}

/// What a rank tells origins of its part of a window.
#[derive(Serialize, Deserialize)]
pub(super) struct Card {
    pub unit: usize,
    /// The bytes that it has skipped to align allocated memory.
    pub skipped: usize,
    pub region: RegionCard,
    pub atomics: Option<AtomicKeys>,
}

impl Card {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        postcard::from_bytes::<Self>(bytes).ok().filter(|card| card.region.is_sound()).ok_or_else(malformed)
    }
}

pub(super) fn malformed() -> crate::Error {
    error!(Intern, "a rank described its window in a way that makes no sense")
}

pub(super) struct Targets {
    /// The targets that were met at creation, if their ranks are consecutive: from rank 0 on, or else from a later one.
    /// The first case is apart so that a put on one node needs no subtraction.
    leading: Box<[Target]>,
    later: (u32, Box<[Target]>),
    others: Tree,
    group: Group,
}

/// A digital search tree: each level takes two more bits of the rank, so its depth follows the number of its entries.
type Tree = OnceLock<Box<Node>>;

struct Node {
    rank: Rank,
    target: Target,
    children: [Tree; 4],
}

impl Targets {
    /// `met` is in the order of the ranks.
    pub fn new(group: &Group, met: Vec<(Rank, Target)>) -> Self {
        let (leading, later, others) = Default::default();
        let mut all = Self { leading, later, others, group: group.clone() };
        let first = met.first().map_or(0, |(rank, _)| rank.0);
        if met.iter().zip(first..).any(|((rank, _), expected)| rank.0 != expected) {
            met.into_iter().for_each(|(rank, target)| _ = all.insert(rank, target));
        } else {
            let run = met.into_iter().map(|(_, target)| target).collect();
            if first == 0 { all.leading = run } else { all.later = (first, run) }
        }
        all
    }

    /// For the shortest paths: finds a target only if that takes no search.
    #[inline(always)]
    pub fn direct(&self, rank: Rank) -> Option<&Target> {
        self.leading.get(rank.0 as usize).or_else(|| {
            rarely();
            self.later.1.get(rank.0.wrapping_sub(self.later.0) as usize)
        })
    }

    /// `None` for a rank that has never been used, or does not exist.
    #[inline(always)]
    pub fn find(&self, rank: Rank) -> Option<&Target> {
        self.direct(rank).or_else(|| self.search(rank).ok())
    }

    /// The target of a rank that is known to exist.
    #[inline(always)]
    pub fn at(&self, rank: Rank) -> &Target {
        self.find(rank).unwrap_or_else(|| self.add(rank))
    }

    #[cold]
    fn add(&self, rank: Rank) -> &Target {
        self.insert(rank, Target::remote(self.group.peer(rank)))
    }

    /// The entry that another thread has made meanwhile is kept.
    fn insert(&self, rank: Rank, target: Target) -> &Target {
        let mut new = Box::new(Node { rank, target, children: Default::default() });
        loop {
            match self.search(rank) {
                Ok(target) => return target,
                Err(place) => match place.set(new) {
                    Ok(()) => return self.at(rank),
                    Err(refused) => new = refused,
                },
            }
        }
    }

    /// A rank's entry in the tree, or else the place for it.
    #[inline(never)]
    fn search(&self, rank: Rank) -> Result<&Target, &Tree> {
        // Ranks that are evenly spaced share their low bits, and the high bits of this product spread them.
        let (mut place, mut digits) = (&self.others, rank.0.wrapping_mul(0x9e37_79b9));
        while let Some(node) = place.get() {
            if node.rank == rank {
                return Ok(&node.target);
            }
            digits = digits.rotate_left(2);
            place = &node.children[digits as usize % 4];
        }
        Err(place)
    }
}

impl Window {
    /// A target's card. One that was not exchanged at creation is asked for, once, which waits for the target.
    #[inline]
    pub(super) fn card_of(&self, rank: Rank) -> Result<&Card> {
        let card = &self.targets.at(rank).card;
        if let Some(card) = card.get() {
            return Ok(card);
        }
        let fetched = Card::parse(&self.inquire(rank, opcode::FETCH_CARD, 0)?)?;
        Ok(card.get_or_init(|| Box::new(fetched)))
    }

    /// Asks a target about its memory, and waits for the answer.
    #[cold]
    pub(super) fn inquire(&self, rank: Rank, opcode: u8, address: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0u8; RegionList::ROOM];
        // SAFETY: the reply is awaited, or ended by being dropped, before the bytes are used.
        let room = unsafe { Buffer::over(&mut bytes) };
        let reply = self.send_to(rank, |origin| {
            let message = origin.message(opcode).at(address, 0);
            origin.ask(rank, message, &room)
        });
        let purpose = Purpose::Call("a one-sided access", self.comm.context());
        self.comm.block_in(&purpose, async { self.process().pending(reply).await.into_result() })?;
        Ok(bytes)
    }
}
