//! The tests on a backend's own calls. Long data is cut into pieces, each of which is copied in and out.

use std::ffi::c_void;
use std::ptr::null;

use weft_backend::instance::{Identity, Instance, Listener};
use weft_backend::table::*;
use weft_backend::{Outcome, Peer};

use super::{Answer, Description, Request, Subject, Test};
use crate::access::{Exposed, Region};
use crate::case::Verdict;
use crate::endpoint::Endpoint;
use crate::pages::Pages;
use crate::stage::Stage;
use crate::team::{NO_MISMATCH, Team};

/// The length of a message that carries [`Subject::agree`]'s number. Those with data are multiples of 8.
const NUMBER: usize = 9;
/// Polls in vain, after which a rank lets others have its core.
const SPINS: u32 = 2000;

/// Counts what `poll` reports, and copies data out.
struct Tally {
    room: Vec<u8>,
    /// The bytes of the whole message that is arriving, and how many have come.
    length: usize,
    filled: usize,
    messages: u64,
    numbers: Vec<u64>,
    in_flight: u64,
    lost: Option<String>,
}

impl Listener for Tally {
    #[inline]
    fn message(&mut self, _: Peer, bytes: &[u8]) -> bool {
        if let (NUMBER, Some(number)) = (bytes.len(), bytes.first_chunk()) {
            self.numbers.push(u64::from_le_bytes(*number));
            return false;
        }
        if let Some(room) = self.room.get_mut(self.filled..self.filled + bytes.len()) {
            room.copy_from_slice(bytes);
        }
        self.filled += bytes.len();
        if self.filled >= self.length {
            (self.filled, self.messages) = (0, self.messages + 1);
        }
        self.filled != 0
    }

    fn drained(&mut self, _: Peer) {}

    fn completed(&mut self, _: u64) {
        self.in_flight -= 1;
    }

    fn lost(&mut self, peer: Peer, cause: &str) {
        self.lost = Some(format!("{peer} is lost: {cause}"));
    }
}

/// The backend, with waits that spin.
struct Link<'a> {
    backend: &'a mut Instance,
    tally: Tally,
    piece: usize,
    spins: u32,
}

struct Bare<'a> {
    link: Link<'a>,
    rank: usize,
    peers: Vec<Peer>,
    data: Pages,
    /// This rank's, and rank 1's.
    memory: Option<(&'a Region, Region)>,
    team: Option<u64>,
}

pub(super) fn measure(stage: &Stage<'_>, request: &Request) -> Verdict<Answer> {
    // SAFETY: the call has no precondition.
    let crowded = i64::from(stage.identity.node_size) > unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) };
    let mut end = stage.join_as(Identity { crowded, ..stage.identity.clone() })?;
    let (can, longest, ranks) = (end.can, request.longest(), (0..stage.size).collect::<Vec<_>>());
    let peers = ranks.iter().map(|rank| end.peer(*rank)).collect::<Verdict<Vec<_>>>()?;
    let own = can.has(FEATURE_REMOTE_MEMORY).then(|| touched(&mut end, longest)).transpose()?;
    let memory = own.as_ref().map(|own| end.trade(&own.region, 1).map(|theirs| (&own.region, theirs))).transpose()?;
    let wants_team = can.has(FEATURE_COLLECTIVES) && request.points.iter().any(|(test, _)| test.is_collective());
    let team = if wants_team { Team::form(&mut end, &ranks, 0, false)? } else { None };
    let mut data = Pages::new(longest * peers.len())?;
    data.all().fill(1);
    stage.meet_idly()?;

    let room = vec![1; longest * peers.len()];
    let tally = Tally { room, length: 0, filled: 0, messages: 0, numbers: Vec::new(), in_flight: 0, lost: None };
    let link =
        Link { backend: &mut end.backend, tally, piece: can.piece.max(8) & !7, spins: if crowded { 0 } else { SPINS } };
    let mut bare =
        Bare { link, rank: stage.rank as usize, peers, data, memory, team: team.as_ref().map(|team| team.number) };
    let seconds = request.time_each(&mut bare, stage.venue)?;
    let description = Some(Description::of(&end.backend));
    end.finish().map(|()| Answer { seconds, description })
}

fn touched(end: &mut Endpoint<'_>, length: usize) -> Verdict<Exposed> {
    let mut own = end.expose(length, true)?;
    own.pages.all().fill(1);
    Ok(own)
}

unsafe extern "C" fn add(_: *const c_void, earlier: *const u8, later: *const u8, out: *mut u8, bytes: usize) {
    for at in 0..bytes / 8 {
        // SAFETY: the backend promises `bytes` bytes at each pointer.
        unsafe {
            let sum = earlier
                .cast::<u64>()
                .add(at)
                .read_unaligned()
                .wrapping_add(later.cast::<u64>().add(at).read_unaligned());
            out.cast::<u64>().add(at).write_unaligned(sum);
        }
    }
}

impl Link<'_> {
    #[inline]
    fn until(&mut self, mut ready: impl FnMut(&mut Self) -> Verdict<bool>) -> Verdict {
        let mut spins = self.spins;
        while !ready(self)? {
            self.backend.poll(&mut self.tally)?;
            if spins == 0 {
                self.tally.lost.take().map_or(Ok(()), Err)?;
                std::thread::yield_now();
            }
            spins = spins.saturating_sub(1);
        }
        Ok(())
    }

    #[inline]
    fn send_piece(&mut self, to: Peer, piece: &[u8]) -> Verdict {
        self.until(|link| {
            Ok(link.backend.reserve(to, piece.len())?.map(|room| room.copy_from_slice(piece)).is_some())
        })?;
        Ok(self.backend.commit(to, piece.len()).map(drop)?)
    }

    #[inline]
    fn send(&mut self, to: Peer, data: &[u8]) -> Verdict {
        data.chunks(self.piece).try_for_each(|piece| self.send_piece(to, piece))
    }

    #[inline]
    fn receive(&mut self, count: u64) -> Verdict {
        self.until(|link| Ok(link.tally.messages >= count))?;
        self.tally.messages -= count;
        Ok(())
    }

    fn send_number(&mut self, to: Peer, number: u64) -> Verdict {
        self.send_piece(to, &[&number.to_le_bytes()[..], &[0]].concat())
    }

    fn receive_number(&mut self) -> Verdict<u64> {
        self.until(|link| Ok(!link.tally.numbers.is_empty()))?;
        Ok(self.tally.numbers.remove(0))
    }

    /// Repeats a call while it is busy. False if it was refused.
    #[inline]
    fn start(&mut self, mut call: impl FnMut(&mut Instance) -> Verdict<Outcome>) -> Verdict<bool> {
        let mut outcome = Outcome::Busy;
        self.until(|link| {
            outcome = call(link.backend)?;
            Ok(outcome != Outcome::Busy)
        })?;
        self.tally.in_flight += u64::from(outcome == Outcome::Started);
        Ok(outcome != Outcome::Refused)
    }
}

impl Bare<'_> {
    /// One put and its flush, one get or one atomic, from rank 0.
    #[inline]
    fn access(&mut self, test: Test, bytes: usize) -> Verdict<bool> {
        let (Some((own, theirs)), link, peer) = (&self.memory, &mut self.link, self.peers[1]) else { return Ok(false) };
        let (can, key, key_length) = (link.backend.capabilities(), theirs.key.as_ptr(), theirs.key.len());
        let (most, mut is_taken) = (can.max_transfer, true);
        // SAFETY: both regions hold the longest size, and they and the data stay until the accesses have ended.
        unsafe {
            if test == Test::Atomic {
                let (op, remote, before) = (ATOMIC_ADD, theirs.address, self.data.whole().cast());
                let atomic =
                    Atomic { peer, remote, key, key_length, width: 8, op, operand: 1, expected: 0, before, token: 0 };
                is_taken = can.has_atomic(op, 8) && link.start(|it| Ok(it.atomic(&atomic)?))?;
            }
            for at in (0..bytes).step_by(most).filter(|_| test != Test::Atomic) {
                let (local, remote) =
                    (std::ptr::with_exposed_provenance_mut(own.address as usize + at), theirs.address + at as u64);
                let (length, token) = (most.min(bytes - at), at as u64);
                let transfer =
                    Transfer { peer, local, local_region: own.number, remote, key, key_length, length, token };
                is_taken &=
                    link.start(|it| Ok(if test == Test::Put { it.put(&transfer) } else { it.get(&transfer) }?))?;
            }
        }
        if test == Test::Put && is_taken {
            link.start(|backend| Ok(backend.flush(peer, u64::MAX)?))?;
        }
        link.until(|link| Ok(link.tally.in_flight == 0)).map(|()| is_taken)
    }

    #[inline]
    fn collective(&mut self, operation: u32, bytes: usize, root: u32) -> Verdict<bool> {
        let is_claimed = self.link.backend.capabilities().collectives & 1 << operation != 0;
        let Some(team) = self.team.filter(|_| is_claimed) else { return Ok(false) };
        let (mut mismatch, mut outcome, reduces) = (NO_MISMATCH, Outcome::Busy, operation == COLLECTIVE_ALLREDUCE);
        let call = Collective {
            operation,
            root,
            send: self.data.whole().cast(),
            receive: self.link.tally.room.as_mut_ptr(),
            bytes,
            element: if reduces { 8 } else { 1 },
            combine: reduces.then_some(add as Combine),
            combine_context: null(),
            check: 0,
            mismatch: &mut mismatch,
        };
        self.link.until(|link| {
            outcome = match outcome {
                // SAFETY: both buffers hold the longest size for each member, and outlast this wait.
                Outcome::Busy => unsafe { link.backend.team_start(team, &call) }?,
                _ => link.backend.team_test(team)?,
            };
            Ok(matches!(outcome, Outcome::Done | Outcome::Refused))
        })?;
        Ok(outcome == Outcome::Done)
    }
}

impl Subject for Bare<'_> {
    fn run(&mut self, test: Test, bytes: usize, rounds: u64) -> Verdict<bool> {
        let (other, window, is_first) =
            (self.peers[usize::from(self.rank == 0)], test.operations(bytes), self.rank == 0);
        self.link.tally.length = bytes;
        for round in 0..rounds {
            let (link, data) = (&mut self.link, self.data.at(0, bytes));
            let is_offered = match test {
                Test::Latency if is_first => link.send(other, data).and_then(|()| link.receive(1)).map(|()| true),
                Test::Latency => link.receive(1).and_then(|()| link.send(other, data)).map(|()| true),
                Test::Bandwidth | Test::Rate if is_first => (0..window)
                    .try_for_each(|_| link.send(other, data))
                    .and_then(|()| link.receive_number())
                    .map(|_| true),
                Test::Bandwidth | Test::Rate => {
                    link.receive(window as u64).and_then(|()| link.send_number(other, 0)).map(|()| true)
                }
                Test::Put | Test::Get | Test::Atomic if is_first => self.access(test, bytes),
                Test::Put | Test::Get | Test::Atomic => break,
                Test::Barrier => self.collective(COLLECTIVE_BARRIER, 0, 0),
                Test::Bcast => self.collective(COLLECTIVE_BROADCAST, bytes, (round % self.peers.len() as u64) as u32),
                Test::Allreduce => self.collective(COLLECTIVE_ALLREDUCE, bytes, 0),
                Test::Alltoall => self.collective(COLLECTIVE_ALLTOALL, bytes, 0),
            };
            if !is_offered? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn agree(&mut self, number: u64) -> Verdict<u64> {
        if self.rank != 0 {
            let number = self.link.receive_number()?;
            return self.link.send_number(self.peers[0], 0).map(|()| number);
        }
        self.peers[1..].iter().try_for_each(|peer| self.link.send_number(*peer, number))?;
        self.peers[1..].iter().try_for_each(|_| self.link.receive_number().map(drop)).map(|()| number)
    }
}
