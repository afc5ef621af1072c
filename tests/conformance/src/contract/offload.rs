//! What a card does while its target makes no call.

use weft_backend::table::*;

use crate::access::{Access, Change};
use crate::case::{Verdict, ensure};
use crate::data::{fill, holds, spoil};
use crate::stage::Stage;
use crate::{Case, Rule};

pub const CASES: &[Case] = &[
    Case::contract("contract/offload/transfers", Rule::Offload, 2, transfers).needing(FEATURE_OFFLOADED_MEMORY),
    Case::contract("contract/offload/atomics", Rule::Offload, 2, atomics).needing(FEATURE_OFFLOADED_ATOMICS),
    Case::contract("contract/offload/put-then-message", Rule::OrderedPut, 2, put_then_message)
        .needing(FEATURE_OFFLOADED_MEMORY),
];

/// Rank 1 polls during the first round, in which it is reached, and makes no call during the second.
fn transfers(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    let longest = end.can.max_transfer.min(600_000);
    let mut own = end.expose(longest, true)?;
    let theirs = end.trade(&own.region, 1)?;
    for round in 0..2 {
        for length in [1, longest.min(3000), longest].into_iter().filter(|_| stage.rank == 0) {
            let (here, there) = ((&own.region, 0), (&theirs, 0));
            fill(round, own.pages.at(0, length));
            end.perform(1, Access::Put { here, there, length })?;
            end.perform(1, Access::Flush)?;
            spoil(own.pages.at(0, length));
            end.perform(1, Access::Get { here, there, length })?;
            holds(format_args!("a get of the {length} bytes that were put"), own.pages.at(0, length), round)?;
        }
        if round == 0 { end.meet() } else { Ok(()) }.and_then(|()| stage.meet_idly())?;
    }
    holds("a put to a target that made no call", own.pages.all(), 1)?;
    end.finish_with(own)
}

/// Both ranks add to a word of rank 1, which reaches it through its own card. Then rank 0 goes on alone.
fn atomics(stage: &Stage<'_>) -> Verdict {
    let (mut end, turns) = (stage.join()?, stage.scaled(30, 1000));
    let own = end.expose(8, true)?;
    let word = end.trade(&own.region, 1)?;
    let change = |op, operand, expected| Change { width: 8, op, operand, expected };
    if stage.rank == 1 {
        end.connect(1, end.cards()[1].key)?;
    }
    (0..turns).try_for_each(|_| end.atomic(1, (&word, 0), change(ATOMIC_ADD, 1, 0)).map(drop))?;
    end.meet()?;
    stage.meet_idly()?;
    if stage.rank == 0 {
        let steps = [(ATOMIC_ADD, 5, 2 * turns), (ATOMIC_COMPARE_AND_SWAP, 7, 2 * turns + 5), (ATOMIC_READ, 0, 7)];
        for (op, operand, due) in steps {
            let former = end.atomic(1, (&word, 0), change(op, operand, due))?;
            ensure!(former == due, "{} gave {former}, not {due}", ATOMIC_NAMES[op as usize]);
        }
    }
    stage.meet_idly()?;
    end.finish_with(own)
}

/// The message is committed as soon as the put is taken, and its receiver looks at once.
fn put_then_message(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    let longest = end.can.ordered_put.min(end.can.max_transfer).min(300_000);
    if longest == 0 {
        return Err(stage.skip("the backend does not claim ordered puts".into()));
    }
    let mut own = end.expose(longest, true)?;
    let theirs = end.trade(&own.region, 1)?;
    for round in 0..stage.scaled(10, 300) {
        let length = if round % 2 == 0 { longest } else { longest.min(8) };
        if stage.rank == 0 {
            fill(round, own.pages.at(0, length));
            end.start(1, Access::Put { here: (&own.region, 0), there: (&theirs, 0), length }, 0)?;
            end.send(1, 8)?;
            end.complete("a put")?;
            end.expect(1, 8)?;
        } else {
            end.expect(0, 8)?;
            holds(format_args!("a put of {length} bytes that a message has followed"), own.pages.at(0, length), round)?;
            end.send(0, 8)?;
        }
    }
    end.finish_with(own)
}
