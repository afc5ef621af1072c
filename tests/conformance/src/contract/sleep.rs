//! Sleep, and what must end it.

use std::time::Duration;

use weft_backend::Sleep;

use super::pressure::{fill, flood_length};
use crate::case::Verdict;
use crate::endpoint::{Endpoint, Wait};
use crate::stage::Stage;
use crate::{Case, Rule};

pub const CASES: &[Case] = &[
    Case::contract("contract/sleep/idle-is-quiet", Rule::Quiet, 2, idle_is_quiet),
    Case::contract("contract/sleep/message-wakes", Rule::WakeOnMessage, 2, message_wakes),
    Case::contract("contract/sleep/room-wakes", Rule::WakeOnRoom, 2, room_wakes),
];

/// A sleep of this length counts as one.
const NAP: Duration = Duration::from_millis(10);

/// Waits for a sleep that nothing disturbs.
fn settle(end: &mut Endpoint<'_>) -> Verdict {
    end.until("a quiet descriptor", |end| {
        Ok(match end.backend.arm()? {
            Sleep::On(descriptor) => !end.stage.venue.sleep_on(descriptor, NAP),
            Sleep::Pending => false,
            Sleep::Unsupported => true,
        })
    })?;
    end.poll()
}

/// Gives a peer the time to fall asleep.
pub fn linger(stage: &Stage<'_>) {
    let end = stage.venue.now() + NAP;
    while stage.venue.now() < end {
        stage.venue.pause(true);
    }
}

fn idle_is_quiet(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    settle(&mut end)?;
    end.meet()?;
    end.greet(1 - stage.rank)?;
    end.meet()?;
    settle(&mut end)?;
    end.finish()
}

/// Messages come long after `arm`, then at any moment around it, and last in a burst that `poll` is asked to leave.
fn message_wakes(stage: &Stage<'_>) -> Verdict {
    let (mut end, mut rng, other) = (stage.join()?, stage.rng(), 1 - stage.rank);
    end.wait = Wait::Sleeping;
    for round in 0..400 {
        let length = rng.usize(1..=end.can.max_message.min(if round % 16 == 1 { 64 << 10 } else { 100 }));
        if round % 2 != stage.rank {
            end.expect(other, length)?;
            continue;
        }
        if round < 4 {
            linger(stage);
        }
        end.send(other, length)?;
    }
    end.heard.impatient = true;
    (0..100).try_for_each(|_| end.send(other, 8))?;
    (0..100).try_for_each(|_| end.expect(other, 8))?;
    end.wait = Wait::Polling;
    end.finish()
}

fn room_wakes(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    let length = flood_length(&end);
    end.greet(1 - stage.rank)?;
    // First the sender wants room, and then only `drained`.
    for more in [50, 0] {
        let count = fill(&mut end)?;
        if stage.rank == 0 {
            end.wait = Wait::Sleeping;
            (0..more).try_for_each(|_| end.send(1, length))?;
            end.drain()?;
            end.wait = Wait::Polling;
        } else {
            linger(stage);
            (0..count + more).try_for_each(|_| end.expect(0, length))?;
        }
    }
    end.finish()
}
