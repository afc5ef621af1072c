//! Messages that arrive before their communicator exists.

use std::sync::mpsc;

use fastrand::Rng;
use weft_core::{Comm, Mode, Rank, Tag};

use super::{expect, over, send};
use crate::Case;
use crate::case::{Verdict, ensure};
use crate::data::pattern;

pub const CASES: &[Case] = &[Case::mpi("mpi/migration/early-messages", 2, early_messages).with(ROOT_LEAVES_EARLY)];

/// With these, the broadcast that makes a communicator does not hold its root up.
const ROOT_LEAVES_EARLY: &[(&str, &str)] = &[("WEFT_EAGER_LIMIT", "1K"), ("WEFT_TEAMS", "off")];

/// Rank 0 has a duplicate without waiting for rank 1, which asks for its own only when messages on it have come.
fn early_messages(world: &Comm, rng: &mut Rng) -> Verdict {
    const EARLY: u64 = 20;
    let process = world.process();
    // Otherwise the duplicate would open a VCI, which synchronises the two.
    process.set_serial_calls(true);
    let lengths: Vec<usize> =
        (0..2 * EARLY).map(|label| rng.usize(..if label % 5 == 0 { 200_000 } else { 100 })).collect();
    let (made, copy) = mpsc::channel();
    if world.rank().0 == 1 {
        expect(world, 0, Some(0), 0, 8)?;
    }
    process.wait(world.start_dup(move |comm| _ = made.send(comm))?)?.into_result()?;
    let copy = copy.recv()?;
    if world.rank().0 == 1 {
        let migrated = process.counts().migrated;
        ensure!(migrated >= EARLY, "{migrated} messages migrated, and {EARLY} came early");
        return (0..).zip(lengths).try_for_each(|(label, length)| expect(&copy, 0, None, label, length).map(drop));
    }
    let mut messages: Vec<Vec<u8>> = (0..).zip(lengths).map(|(label, length)| pattern(label, length)).collect();
    let mut requests = Vec::new();
    for (label, bytes) in (0..).zip(&mut messages) {
        if label == EARLY {
            send(world, 1, 0, 0, 8)?;
        }
        requests.push(copy.start_send(&over(bytes), Some(Rank(1)), Tag(label as i32 % 3), Mode::Standard)?);
    }
    requests.into_iter().try_for_each(|request| Ok(process.wait(request)?.into_result().map(drop)?))
}
