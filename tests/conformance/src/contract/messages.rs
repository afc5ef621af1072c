//! Messages: their sizes, their order and their senders.

use weft_backend::instance::Identity;
use weft_backend::{Key, Peer};

use crate::case::{Verdict, ensure};
use crate::data::lengths;
use crate::endpoint::{A_WHILE, Endpoint};
use crate::stage::Stage;
use crate::{Case, Rule};

pub const CASES: &[Case] = &[
    Case::contract("contract/messages/every-size", Rule::Whole, 2, every_size),
    Case::contract("contract/messages/order-both-ways", Rule::Order, 2, order),
    Case::contract("contract/messages/short-commits", Rule::Loan, 2, short_commits),
    Case::contract("contract/messages/many-peers", Rule::Peers, 8, many_peers),
    Case::contract("contract/messages/other-jobs", Rule::OtherJobs, 2, other_jobs),
    Case::contract("contract/messages/wrong-key", Rule::Key, 3, wrong_key),
];

/// A larger `max_message` is tested only up to here.
const LONGEST: usize = 64 << 20;

/// Odd lengths also leave the next loan unaligned, in a backend that packs them.
fn every_size(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    let (can, other) = (end.can, 1 - stage.rank);
    let most = can.max_message.min(LONGEST);
    let near_the_end = (0..64).map(|less| most - less);
    let all: Vec<usize> =
        lengths(300, &[can.piece, can.pack_limit, can.eager_limit], most).into_iter().chain(near_the_end).collect();
    // Few round trips keep the case quick on a busy machine.
    for burst in all.chunks((LONGEST / most).min(32)) {
        let send = |end: &mut Endpoint<'_>| burst.iter().try_for_each(|length| end.send(other, *length));
        if stage.rank == 0 {
            send(&mut end)?;
        }
        burst.iter().try_for_each(|length| end.expect(other, *length))?;
        if stage.rank == 1 {
            send(&mut end)?;
        }
    }
    end.finish()
}

/// Small and large messages alternate at random, since transports often take different paths for them.
fn order(stage: &Stage<'_>) -> Verdict {
    let (mut end, mut rng, other) = (stage.join()?, stage.rng(), 1 - stage.rank);
    let most = end.can.max_message.min(128 << 10);
    end.heard.impatient = stage.rank == 0;
    for _ in 0..20 {
        let mut draw = |_| if rng.u8(..8) == 0 { rng.usize(8..=most) } else { rng.usize(8..100) };
        let burst: Vec<usize> = (0..100).map(&mut draw).collect();
        burst.iter().try_for_each(|length| end.send(other, *length))?;
        burst.iter().try_for_each(|length| end.expect(other, *length))?;
    }
    end.finish()
}

fn short_commits(stage: &Stage<'_>) -> Verdict {
    let (mut end, mut rng) = (stage.join()?, stage.rng());
    let most = end.can.max_message.min(128 << 10);
    for _ in 0..300 {
        let reserved = if rng.bool() { most } else { rng.usize(1..=most) };
        let length = if rng.bool() { rng.usize(1..=reserved) } else { rng.usize(1..=reserved.min(40)) };
        match stage.rank {
            0 => end.until("room", |end| end.try_send_within(1, length, reserved))?,
            _ => end.expect(0, length)?,
        }
    }
    end.finish()
}

/// First all send to rank 0, which has connected to no one; then all send to all.
fn many_peers(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    let length = |round: usize| 8 + round * 37 % 120;
    for round in 0..50 {
        match stage.rank {
            0 => stage.others().try_for_each(|other| end.expect(other, length(round)))?,
            _ => end.send(0, length(round))?,
        }
    }
    end.meet()?;
    (0..10).try_for_each(|round| stage.others().try_for_each(|other| end.send(other, length(round))))?;
    (0..10).try_for_each(|round| stage.others().try_for_each(|other| end.expect(other, length(round))))?;
    end.finish()
}

/// The last rank belongs to a job of its own, with another key.
fn last_is_foreign(stage: &Stage<'_>) -> Identity {
    let identity = stage.identity.clone();
    if stage.rank + 1 < stage.size {
        return identity;
    }
    let (own, key) = (Peer(identity.own.0 ^ 0x5a5a << 32), Key { bytes: identity.key.bytes.map(|byte| !byte) });
    Identity { own, key, ..identity }
}

fn other_jobs(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join_as(last_is_foreign(stage))?;
    (0..10).try_for_each(|_| end.greet(1 - stage.rank))?;
    end.finish()
}

/// Rank 2 has rank 0's address, and a key that is wrong in one bit. Any of its calls may fail.
fn wrong_key(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join_as(last_is_foreign(stage))?;
    end.peers_may_leave = true;
    if stage.rank == 2 {
        end.cards[0].key.bytes[stage.rng().usize(..16)] ^= 1;
        let (mut sent, deadline) = (0, stage.venue.now() + 2 * A_WHILE);
        while stage.venue.now() < deadline && end.heard.lost.is_empty() && end.poll().is_ok() {
            match if sent < 3 { end.try_send(0, 64) } else { Ok(false) } {
                Ok(taken) => sent += u32::from(taken),
                Err(_) => break,
            }
            stage.venue.pause(true);
        }
        stage.meet_idly()?;
        return stage.meet_idly();
    }
    end.meet()?;
    end.greet(1 - stage.rank)?;
    end.meet()?;
    ensure!(!end.has_message(2), "a message was delivered from rank 2, whose key is wrong");
    Ok(())
}
