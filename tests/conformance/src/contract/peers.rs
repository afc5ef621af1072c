//! Who a message is from: many peers, high ranks, other jobs, and strangers.

use weft_backend::instance::Identity;
use weft_backend::{Key, Peer};

use crate::case::{Verdict, ensure};
use crate::endpoint::Endpoint;
use crate::stage::Stage;
use crate::traffic::{Traffic, mesh, star};
use crate::wait::{self, A_WHILE, Wait};
use crate::{Case, Rule};

pub const CASES: &[Case] = &[
    Case::contract("contract/messages/many-peers", Rule::Peers, 8, many_peers),
    Case::contract("contract/messages/other-jobs", Rule::OtherJobs, 2, other_jobs),
    Case::contract("contract/messages/wrong-key", Rule::Key, 3, wrong_key),
    Case::contract("contract/peers/a-thousand", Rule::Peers, 5, a_thousand).in_processes(),
    Case::contract("contract/peers/high-ranks", Rule::Peers, 2, high_ranks).in_processes(),
    Case::contract("contract/peers/one-rank-of-many-jobs", Rule::OtherJobs, 2, many_jobs).in_processes(),
    Case::contract("contract/peers/strangers", Rule::Key, 3, strangers).in_processes(),
];

/// First all send to rank 0, which has connected to no one; then all send to all.
fn many_peers(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    let length = |round: usize| 8 + round * 37 % 120;
    for round in 0..stage.scaled(50, 3000) {
        match stage.rank {
            0 => stage.others().try_for_each(|other| end.expect(other, length(round)))?,
            _ => end.send(0, length(round))?,
        }
    }
    end.drain()?;
    end.meet()?;
    Traffic::play(stage, vec![end], mesh, stage.scaled((10, 4), (1000, 100)))
}

/// The hub first sends to each peer, and then hears from a few, one at a time, each of which must wake it.
fn a_thousand(stage: &Stage<'_>) -> Verdict {
    let mut ends = stage.join_crowd(stage.scaled(70, 1100))?;
    ends.iter_mut().for_each(|end| end.wait = Wait::Sleeping);
    let mut all = Traffic::prepare(stage, &mut ends, star)?;
    Traffic::run(&mut all, &mut ends, 3, 4)?;
    let places = ends[0].places();
    for lone in [places - 1, places / 2, places / 4 + 1, 1] {
        wait::meet(stage, &mut ends)?;
        match ends.iter_mut().find(|end| end.place == lone || end.place == 0) {
            Some(hub) if hub.place == 0 => hub.expect(lone, 8)?,
            Some(end) => end.send(0, 8)?,
            None => {}
        }
    }
    wait::meet(stage, &mut ends)?;
    Traffic::run(&mut all, &mut ends, 3, 4)?;
    Traffic::end(stage, all, &mut ends)?;
    crate::endpoint::finish(stage, ends)
}

/// A few ranks of a large job, whose numbers are equal in their low bits.
fn high_ranks(stage: &Stage<'_>) -> Verdict {
    const JOB: u32 = 66_000;
    let ranks = if stage.rank == 0 { [1, 1 + (1 << 15)] } else { [1 + (1 << 8), 1 + (1 << 16)] };
    let mut ends = Vec::new();
    for rank in ranks {
        match stage.open(stage.identity_of(rank, JOB)) {
            Ok(end) => ends.push(end),
            // A limit that `open` states does no harm.
            Err(stated) if stated.rule == Some(Rule::Open) => {
                return Err(stage.skip(format!("it does not open for {JOB} ranks: {}", stated.seen)));
            }
            Err(violation) => return Err(violation),
        }
    }
    stage.introduce(&mut ends)?;
    Traffic::play(stage, ends, mesh, (20, 8))
}

/// A rank of a job whose number differs from this one's in that bit, with a key of its own.
fn foreign(identity: Identity, bit: u32) -> Identity {
    let key = Key { bytes: identity.key.bytes.map(|byte| byte.wrapping_add(bit as u8)) };
    Identity { own: Peer(identity.own.0 ^ 1 << bit), key, ..identity }
}

/// The last rank belongs to a job of its own.
fn last_is_foreign(stage: &Stage<'_>) -> Identity {
    if stage.rank + 1 < stage.size { stage.identity.clone() } else { foreign(stage.identity.clone(), 40) }
}

fn other_jobs(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join_as(last_is_foreign(stage))?;
    (0..10).try_for_each(|_| end.greet(1 - stage.rank))?;
    end.finish()
}

/// Several jobs each have a rank 0 and differ in one bit, and a larger one has a rank beyond the others' sizes.
fn many_jobs(stage: &Stage<'_>) -> Verdict {
    let first = || stage.identity_of(0, 2);
    let identities = match stage.rank {
        0 => vec![first(), foreign(first(), 24), foreign(first(), 63)],
        _ => vec![stage.identity_of(1, 2), foreign(first(), 32), foreign(stage.identity_of(299, 300), 47)],
    };
    Traffic::play(stage, stage.join_many(identities)?, mesh, (20, 8))
}

/// Tries to get a few messages to rank 0 with each of these keys. Any call may fail.
fn intrude(stage: &Stage<'_>, mut ends: Vec<Endpoint<'_>>, mut keys: impl Iterator<Item = [u8; 16]>) -> Verdict {
    stage.meet_idly()?;
    ends.retain_mut(|end| keys.next().is_some_and(|key| end.connect(0, key).is_ok()));
    for _ in 0..200 {
        ends.retain_mut(|end| end.poll().is_ok() && (end.sent(0) == 3 || end.try_send(0, 64).is_ok()));
        stage.idle_for(A_WHILE / 200);
    }
    (0..3).try_for_each(|_| stage.meet_idly())
}

/// Ranks 0 and 1 hear each other before the strangers come and afterwards, and nobody else.
fn withstand(mut end: Endpoint<'_>) -> Verdict {
    let other = 1 - end.place;
    end.peers_may_leave = true;
    end.greet(other)?;
    end.meet()?;
    end.meet()?;
    for place in 0..end.places() {
        ensure!(
            !end.has_message(place),
            "a message was delivered as from rank {place}, from a process whose key is wrong"
        );
    }
    end.meet()?;
    (0..5).try_for_each(|_| end.greet(other))?;
    end.meet().map(|()| end.close())
}

/// Rank 2 has rank 0's address, and a key that is wrong in one bit.
fn wrong_key(stage: &Stage<'_>) -> Verdict {
    let end = stage.join_as(last_is_foreign(stage))?;
    let mut key = stage.identity.key.bytes;
    key[stage.rng().usize(..16)] ^= 1;
    if stage.rank == 2 { intrude(stage, vec![end], [key].into_iter()) } else { withstand(end) }
}

/// Each byte of the key is wrong for one stranger. Others show zeroes or their own key, and one claims to be rank 1.
fn strangers(stage: &Stage<'_>) -> Verdict {
    if stage.rank < 2 {
        return withstand(stage.join()?);
    }
    let (right, mut rng) = (stage.identity.key.bytes, stage.rng());
    let flipped = |byte: usize| std::array::from_fn(|at| right[at] ^ u8::from(at == byte) << rng.u8(..8));
    let stranger = |number: u32| foreign(stage.identity.clone(), 30 + number);
    let impostor = Identity { own: stage.identity.own.sibling(1), ..stranger(0) };
    let mut keys = vec![impostor.key.bytes, [0; 16]];
    keys.extend((0..16).rev().step_by(stage.scaled(15, 1)).map(flipped));
    let ends = stage.join_many([impostor].into_iter().chain((1..keys.len() as u32).map(stranger)))?;
    intrude(stage, ends, keys.into_iter())
}
