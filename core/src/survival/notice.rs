//! What VCIs tell each other about faults. A notice takes no part in matching, so it reaches a communicator that is
//! revoked, freed or not yet made. A long one spans several `NOTICE` frames.

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use weft_backend::Peer;
use weft_backend::table::MIN_MESSAGE;

use super::Ballot;
use crate::Request;
use crate::job::encode;
use crate::net::frame::{HEADER, Header, kind};
use crate::net::{Net, Outgoing};

/// Peers, contexts and requests go as their bits.
#[derive(Serialize, Deserialize)]
pub enum Notice {
    Deaths(Vec<u64>),
    Revoked(u64),
    /// Answers `Revoked`: the sender does not have that communicator, and so cannot pass the word on.
    Absent(u64),
    /// Asks for `Obeyed`, once the receiver has acted on all notices before this one.
    Obey(u32),
    Obeyed(u32),
    /// A step of a communicator's agreement of this number.
    Agreement {
        context: u64,
        number: u64,
        step: Step,
    },
    /// To another job: every rank of the sender's has come to `MPI_Finalize`, but for these, which are dead.
    Ending(Vec<u64>),
    EndingNoted,
}

#[derive(Serialize, Deserialize)]
pub enum Step {
    /// The sum of the sender's subtree.
    Vote(Ballot),
    /// From a root that has taken over: the receiver may have the decision of an earlier one.
    Ask,
    Decision(Ballot),
}

impl Notice {
    pub fn send(&self, net: &mut Net, to: Peer) {
        let bytes = encode(self);
        let pieces = bytes.chunks(MIN_MESSAGE - HEADER);
        // The word counts the pieces that follow.
        for (following, piece) in (0..pieces.len() as u64).rev().zip(pieces) {
            net.push(to, Outgoing::control(Header::about(kind::NOTICE, Request::NULL, following), &[piece]));
        }
    }
}

/// The notices that have come, and have not been read.
#[derive(Default)]
pub struct Mailbox {
    unfinished: HashMap<Peer, Vec<u8>>,
    whole: Vec<(Peer, Notice)>,
}

impl Mailbox {
    /// Takes a frame. `None` if it makes no sense.
    pub fn handle(&mut self, net: &mut Net, from: Peer, header: &Header, body: &[u8]) -> Option<()> {
        self.unfinished.entry(from).or_default().extend(body);
        if header.word == 0 {
            self.whole.push((from, postcard::from_bytes(&self.unfinished.remove(&from)?).ok()?));
            net.note_fault();
        }
        Some(())
    }

    pub fn take(&mut self) -> Vec<(Peer, Notice)> {
        std::mem::take(&mut self.whole)
    }
}
