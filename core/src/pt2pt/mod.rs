//! Point-to-point messages: the protocols that move one, and the matching of each with its receive.
//!
//! | Message | Frames |
//! |---|---|
//! | short, with credit | `EAGER` |
//! | up to the eager limit, with credit | `RTS`, with the data in it or in `FRAGMENT`s; `FIN` back if synchronous |
//! | somewhat longer, with credit, where messages beat remote memory | the same, as if synchronous |
//! | any other | `RTS`; the receiver gets the data, or has it put or sent with `CTS`, or half and half |
//!
//! A short message that lacks credit sends an `RTS` too. Its receiver fetches it at once if the rank's pool has room.

mod arrival;
mod device;
mod faults;
mod receive;
mod rendezvous;
mod reuse;
mod send;
mod spares;
pub mod wire;

use hashbrown::HashMap;
use smallvec::SmallVec;
use weft_backend::{Peer, PeerMap};

use crate::job::Job;
use crate::matching::Matching;
use crate::net::MemoryKey;
use crate::{Context, Envelope, Group, Pattern, Request};
pub use faults::Damage;
pub use send::Manner;
use wire::Rts;

/// A message that has arrived before its receive.
pub struct Message {
    from: Peer,
    contents: Contents,
}

enum Contents {
    /// The data is here, under credit. A synchronous send awaits word of the match.
    Eager { data: SmallVec<[u8; 32]>, confirm: Option<Request> },
    /// The sender still has the data.
    Announced { rts: Rts, key: MemoryKey },
    /// An operation of the library's own brings the data here, or has, in memory that the pool has lent.
    Buffered { data: Vec<u8>, fetch: Request },
}

impl Message {
    pub fn length(&self) -> usize {
        match &self.contents {
            Contents::Eager { data, .. } => data.len(),
            Contents::Announced { rts, .. } => rts.length as usize,
            Contents::Buffered { data, .. } => data.len(),
        }
    }

    /// The sender's request, if it waits for this message to be matched.
    fn waiting_send(&self) -> Option<Request> {
        match &self.contents {
            Contents::Eager { confirm, .. } => *confirm,
            Contents::Announced { rts, .. } => Some(Request::from_bits(rts.send)),
            Contents::Buffered { .. } => None,
        }
    }
}

/// Messages that no receive took.
#[derive(Clone, Copy, Default)]
pub struct Unreceived {
    pub count: u64,
    /// The envelope and the length of one of them.
    pub example: Option<(Envelope, usize)>,
}

impl Unreceived {
    pub fn add(&mut self, other: Self) {
        (self.count, self.example) = (self.count + other.count, self.example.or(other.example));
    }
}

pub struct Pt2pt {
    expected: receive::Expected,
    matching: Matching<Request, Message>,
    /// The messages that matched probes have taken.
    probed: HashMap<Request, (Envelope, Message)>,
    assemblies: PeerMap<arrival::Assembly>,
    rendezvous: rendezvous::Rendezvous,
    reuse: reuse::Reuse,
    spares: spares::Spares,
    /// No wait depends on this poll, so it ends at a message that has no receive. Otherwise a rank that lags behind
    /// a stream would take in more than it receives, and copy all of it twice.
    pub is_glancing: bool,
    /// What the last probe looked for in vain. For the same reason, a poll ends at such a message.
    sought: Option<Pattern>,
    /// How many messages came before their receives, and how many before their communicators.
    unexpected: u64,
    migrated: u64,
    /// Those for communicators that were freed.
    dropped: Unreceived,
    damages: faults::Damages,
}

impl Pt2pt {
    pub fn new(job: &Job) -> Self {
        let (expected, matching, probed, rendezvous, reuse, spares, dropped, damages) = Default::default();
        let assemblies = PeerMap::new(job.own(), job.size());
        Self {
            expected,
            matching,
            probed,
            assemblies,
            rendezvous,
            reuse,
            spares,
            is_glancing: false,
            sought: None,
            unexpected: 0,
            migrated: 0,
            dropped,
            damages,
        }
    }

    /// It changes with each early message at which a poll should end.
    #[inline]
    pub fn early_mark(&self) -> (u64, bool) {
        (if self.is_glancing { self.unexpected } else { 0 }, self.sought.is_some())
    }

    /// How many messages have come before their receives.
    #[inline]
    pub fn unexpected(&self) -> u64 {
        self.unexpected
    }

    /// How many of them came before their communicators, too.
    pub fn migrated(&self) -> u64 {
        self.migrated
    }

    pub fn dropped(&self) -> Unreceived {
        self.dropped
    }

    /// Whether any message waits for its receive.
    #[inline(always)]
    pub fn holds_messages(&self) -> bool {
        self.matching.holds_messages()
    }

    /// The envelopes and lengths of the messages that wait for a receive, in all communicators.
    pub fn messages(&self) -> impl Iterator<Item = (Envelope, usize)> {
        self.matching.messages().map(|(envelope, message)| (*envelope, message.length()))
    }

    /// The same in one, oldest first.
    pub fn messages_in(&mut self, context: Context) -> impl Iterator<Item = (Envelope, usize)> {
        self.matching.messages_in(context).map(|(envelope, message)| (*envelope, message.length()))
    }

    /// The open communicators, each with the group whose ranks it names.
    pub fn communicators(&self) -> impl Iterator<Item = (Context, &Group)> {
        self.matching.roster.iter()
    }

    pub fn targets(&self, context: Context) -> Option<&Group> {
        self.matching.roster.targets(context)
    }

    /// Gives back the memory of its tables, at the end of a rank that has no operation pending.
    pub fn release_tables(&mut self) {
        (self.matching, self.probed, self.spares, self.damages) = Default::default();
    }
}
