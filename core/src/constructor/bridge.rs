//! Joins two groups into an intercommunicator. Their leaders talk over whatever they have, and tell their groups.
//!
//! Where the groups are of different jobs, each member also learns how to reach every member of the other. So a process
//! can always reach all the members of its communicators.

use bytemuck::{cast_slice, pod_collect_to_vec};
use weft_backend::Peer;

use super::create::tag_of;
use crate::collective::Operation;
use crate::communicator::{Agreement, offset};
use crate::datatype::Buffer;
use crate::deadlock::Purpose;
use crate::job::{Card, encode};
use crate::{Class, Comm, Context, Envelope, Error, Group, Pattern, Process, Rank, Result, Tag, error};

/// Sends bytes to the other leader, and returns those that it sent.
pub(crate) type Talk<'a> = Box<dyn FnMut(&[u8]) -> Result<Vec<u8>> + 'a>;

/// A leader's talk with the other. A group that meets a fault breaks it off, so that the other does not wait for it.
struct Parley<'a> {
    talk: Result<Talk<'a>>,
    /// The other leader expects no more.
    is_over: bool,
}

impl Parley<'_> {
    const GOING_ON: u8 = 1;

    fn round(&mut self, ours: &[u8], is_last: &dyn Fn(&[u8]) -> bool) -> Result<Vec<u8>> {
        self.is_over = true;
        let mut theirs = self.talk.as_mut().map_err(|error| error.clone())?(&[ours, &[Self::GOING_ON]].concat())?;
        if theirs.pop() != Some(Self::GOING_ON) {
            return Err(error!(ProcFailed, "the other group has lost a member, or its communicator has been revoked"));
        }
        self.is_over = is_last(&theirs);
        Ok(theirs)
    }

    fn break_off(&mut self) {
        if let (Ok(talk), false) = (&mut self.talk, self.is_over) {
            // The fault that has led here is the one to report.
            drop(talk(&[!Self::GOING_ON]));
        }
    }
}

impl Comm {
    /// `MPI_Intercomm_create`. Only the leader calls `other`, for a communicator, the other leader's rank in it, and a tag.
    pub fn create_inter(&self, leader: Rank, other: impl FnOnce() -> Result<(Self, Rank, Tag)>) -> Result<Self> {
        self.bridge(leader, Class::Comm, || {
            let (comm, rank, tag) = other()?;
            let (peer, envelope) = comm.address(Some(rank), tag)?.expect("a rank has an address");
            let envelope = Envelope { context: comm.context().with_offset(offset::LEADERS), ..envelope };
            Ok(by_message(comm, peer, envelope, rank))
        })
    }

    /// `MPI_Intercomm_create_from_groups`. `None` if either group is empty.
    pub fn inter_from_groups(process: &Process, sides: [(&Group, Rank); 2], name: &str) -> Result<Option<Self>> {
        let [(group, leader), (remote, remote_leader)] = sides;
        if group.size() == 0 || remote.size() == 0 {
            return Ok(None);
        }
        let local = Self::from_group(process, group, name)?;
        let local = local.ok_or_else(|| error!(Group, "this process is not in the local group"))?;
        let bridged = local.bridge(leader, Class::Group, || {
            let (context, peer) = (Context::RESERVED.with_offset(offset::LEADERS), remote.checked_peer(remote_leader)?);
            let envelope = Envelope { context, source: Rank(process.own().index()), tag: tag_of(name), check: 0 };
            Ok(by_message(process.alone(), peer, envelope, Rank(peer.index())))
        });
        bridged.map(Some)
    }

    /// Only the leader calls `meet`. If that or the talk fails, the other members get its cause, as an error of `class`.
    pub(crate) fn bridge<'a>(
        &self,
        leader: Rank,
        class: Class,
        meet: impl FnOnce() -> Result<Talk<'a>>,
    ) -> Result<Self> {
        self.check_intra()?;
        self.group().checked_peer(leader)?;
        self.process().await_job()?;
        let mut talk = (self.rank() == leader).then(|| Parley { talk: meet(), is_over: false });
        let bridged = self.parley(leader, class, &mut talk);
        if let (Err(error), Some(talk)) = (&bridged, &mut talk)
            && error.class().is_fault()
        {
            talk.break_off();
        }
        bridged
    }

    fn parley(&self, leader: Rank, class: Class, talk: &mut Option<Parley<'_>>) -> Result<Self> {
        let process = self.process();
        let mut round = |ours: &dyn Fn() -> Result<Vec<u8>>, is_last: &dyn Fn(&[u8]) -> bool| {
            self.announce(leader, class, talk.as_mut().map(|talk| talk.round(&ours()?, is_last)))
        };
        let is_of_this_job = |words: &[u8]| {
            let mut peers = words.chunks_exact(8).skip(2).map(|word| Peer(bytemuck::pod_read_unaligned(word)));
            self.group().is_of_one_job() && peers.all(|peer| peer.is_sibling_of(process.own()))
        };

        let own_context = self.agree_now(Operation::IntercommCreate, false)?.context;
        let own_leader = self.group().peer(leader);
        let words: Vec<u64> =
            [own_context.0, own_leader.0].into_iter().chain(self.group().peers().map(|peer| peer.0)).collect();
        let theirs: Vec<u64> = pod_collect_to_vec(&round(&|| Ok(cast_slice(&words).into()), &is_of_this_job)?);
        let [their_context, their_leader, _, ..] = theirs[..] else {
            return Err(error!(Other, "the other leader named no group"));
        };
        let remote: Group = theirs[2..].iter().map(|word| Peer(*word)).collect();
        if let Some(rank) = remote.peers().find_map(|peer| self.group().rank_of(peer)) {
            return Err(error!(Comm, "the two groups overlap: both hold rank {rank} of the local one"));
        }

        if !self.group().union(&remote).is_of_one_job() {
            let card = |peer| process.vcis().job().card(peer, 0);
            let cards =
                round(&|| Ok(encode(&self.group().peers().map(card).collect::<Result<Vec<_>>>()?)), &|_| false)?;
            let introduced = introduce(process, &remote, &cards);
            let watches =
                introduced.is_ok() && own_leader == process.own() && !own_leader.is_sibling_of(Peer(their_leader));
            let introduced = if watches { watch(process, Peer(their_leader)) } else { introduced };
            // No member may be sent to by a process that it could not answer.
            self.allgather_bytes(Operation::IntercommCreate, &[0])?;
            round(&|| Ok(Vec::new()), &|_| true)?;
            introduced?;
        }
        let agreement = Agreement::on_first_vci(Context(own_context.0.min(their_context)), self.group().session());
        Ok(Self::new(process, agreement, self.group().clone(), Some(remote), None))
    }

    /// Gives every member what the leader has, be it bytes or an error.
    pub(crate) fn announce(&self, leader: Rank, class: Class, news: Option<Result<Vec<u8>>>) -> Result<Vec<u8>> {
        let broadcast = |bytes| self.broadcast_bytes(Operation::IntercommCreate, leader, bytes);
        let mut bytes = match &news {
            Some(Ok(bytes)) => bytes.clone(),
            Some(Err(error)) => error.to_string().into_bytes(),
            None => Vec::new(),
        };
        // A fault keeps its class. An error goes as one more than its place here.
        let classes = [class, Class::ProcFailed, Class::Revoked];
        let place = |error: &Error| classes.iter().position(|class| *class == error.class()).unwrap_or(0) as u64;
        let failure = news.as_ref().and_then(|news| news.as_ref().err());
        let heading = [failure.map_or(0, |error| 1 + place(error)), bytes.len() as u64];

        let [failed, length]: [u64; 2] = bytemuck::pod_read_unaligned(&broadcast(cast_slice(&heading).into())?);
        bytes.resize(length as usize, 0);
        let bytes = broadcast(bytes)?;
        match news {
            Some(own) => own,
            None if failed == 0 => Ok(bytes),
            None => Err(Error::new(
                classes[failed as usize - 1],
                format!("at rank {leader}: {}", String::from_utf8_lossy(&bytes)),
            )),
        }
    }
}

/// Learns how to reach the members of other jobs from their cards, and checks that it can.
fn introduce(process: &Process, group: &Group, cards: &[u8]) -> Result<()> {
    let cards = postcard::from_bytes::<Vec<Card>>(cards).ok().filter(|cards| cards.len() == group.size() as usize);
    let cards = cards.ok_or_else(|| error!(Other, "the other group sent a malformed address"))?;
    for (peer, card) in group.peers().zip(cards).filter(|(peer, _)| !peer.is_sibling_of(process.own())) {
        process.first_vci().view().2.route(peer, &card)?;
        process.vcis().job().directory().introduce(peer, card);
    }
    Ok(())
}

/// Makes the death of another job's leader break this job.
fn watch(process: &Process, leader: Peer) -> Result<()> {
    process.link_to(leader).map(|_| process.first_vci().net().leaders.watch(leader))
}

/// A talk on the VCI of `comm` with a process that can be reached already, whose messages say that they are from `source`.
fn by_message<'a>(comm: Comm, peer: Peer, envelope: Envelope, source: Rank) -> Talk<'a> {
    let pattern = Pattern { context: envelope.context, source: Some(source), tag: Some(envelope.tag) };
    Box::new(move |ours| {
        let mut ours = ours.to_vec();
        // SAFETY: the send is over, by being awaited or dropped, before the bytes are dropped.
        let send = comm.pending(|vci| vci.send(peer, envelope, &unsafe { Buffer::over(&mut ours) }, false));
        let (message, status) = comm.wait_in(&Purpose::Requests, || {
            let found = comm.vci().lock().probe_matched(&pattern)?;
            if found.is_none() { comm.check_alive(|dead| dead == peer).map(|()| None) } else { Ok(found) }
        })?;
        let mut theirs = vec![0; status.bytes];
        // SAFETY: the receive is over before the bytes are returned or dropped.
        let receive = comm.pending(|vci| vci.start_receive_probed(message, &unsafe { Buffer::over(&mut theirs) }));
        comm.block_in(&Purpose::Requests, async { receive.await.into_result().and(send.await.into_result()) })?;
        Ok(theirs)
    })
}
