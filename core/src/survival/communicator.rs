//! What a VCI knows of one communicator's faults, and what it tells the other members.

use weft_backend::Peer;

use super::HealthPointer;
use super::endings::Endings;
use super::members::Members;
use super::notice::Notice;
use crate::net::Net;
use crate::pt2pt::Damage;
use crate::{Context, Error};

/// The offsets at which each message concerns only its two ends: the program's, the leaders', the partitions', and a
/// window's notifications. At any other, a member that gave up on the dead would leave the living waiting.
const PAIRWISE: u16 = 1 | 0b1111 << 9;

pub struct Communicator {
    pub members: Members,
    /// `None` once it is freed.
    pub health: Option<HealthPointer>,
    /// The library owns it, and its messages at offset 0 are steps of collective calls.
    pub is_private: bool,
    /// Its members watch each other, and tell each other of deaths.
    pub is_watched: bool,
    pub faults: Option<Box<Faults>>,
}

#[derive(Default)]
pub struct Faults {
    /// The dead members, in the order of their deaths, and how many of them the program has acknowledged.
    pub failed: Vec<Peer>,
    pub acknowledged: usize,
    /// The members that have ended with their job. They have done their part of every collective call.
    pub left: Vec<Peer>,
    pub is_revoked: bool,
    /// The members that know of the revocation, and those of them that cannot pass it on.
    pub told: Vec<Peer>,
    pub absent: Vec<Peer>,
}

impl Communicator {
    pub fn faults(&mut self) -> &mut Faults {
        self.faults.get_or_insert_default()
    }

    pub fn failed(&self) -> &[Peer] {
        self.faults.as_ref().map_or(&[], |faults| &faults.failed)
    }

    pub fn left(&self) -> &[Peer] {
        self.faults.as_ref().map_or(&[], |faults| &faults.left)
    }

    pub fn acknowledged(&self) -> &[Peer] {
        self.faults.as_ref().map_or(&[], |faults| &faults.failed[..faults.acknowledged])
    }

    pub fn is_revoked(&self) -> bool {
        self.faults.as_ref().is_some_and(|faults| faults.is_revoked)
    }

    /// True if any of the dead is a member.
    pub fn note_deaths(&mut self, dead: &[Peer], endings: &Endings) -> bool {
        let members: Vec<Peer> = dead.iter().copied().filter(|peer| self.members.contains(*peer)).collect();
        for &member in &members {
            let Faults { left, failed, .. } = self.faults();
            if endings.has_left(member) { left } else { failed }.push(member);
        }
        !members.is_empty()
    }

    /// `None` if it has none.
    pub fn damage(&self, net: &Net) -> Option<Damage> {
        let (targets, death) = (self.members.targets().clone(), |peer: &Peer| net.check_alive(*peer).err());
        let (closed, cause) = match self.failed().first() {
            _ if self.is_revoked() => (!0, Error::revoked()),
            Some(dead) => (!PAIRWISE | u16::from(self.is_private), death(dead)?),
            // Only a call that names a member that has left must fail.
            None => (0, death(self.left().first()?)?),
        };
        let mut unacknowledged = self.failed()[self.acknowledged().len()..].iter();
        let unacknowledged = unacknowledged.find(|peer| targets.contains(**peer)).and_then(death);
        self.health.iter().for_each(HealthPointer::spoil);
        Some(Damage { targets, closed, cause, unacknowledged })
    }

    /// Tells the neighbours that have not been told. A death or an absence may have made new ones.
    pub fn spread_revocation(&mut self, net: &mut Net, context: Context) {
        let Some(Faults { told, absent, is_revoked: true, .. }) = self.faults.as_deref_mut() else { return };
        let is_gone = |peer| net.is_dead(peer) || absent.contains(&peer);
        for neighbour in self.members.seen_by(net.job().own(), is_gone).neighbours() {
            if !told.contains(&neighbour) {
                told.push(neighbour);
                Notice::Revoked(context.0).send(net, neighbour);
            }
        }
    }

    pub fn spread_deaths(&self, net: &mut Net) {
        let notice = Notice::Deaths(self.failed().iter().map(|peer| peer.0).collect());
        let neighbours = self.members.seen_by(net.job().own(), |peer| net.is_dead(peer)).neighbours();
        neighbours.into_iter().for_each(|neighbour| notice.send(net, neighbour));
    }
}
