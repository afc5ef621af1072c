//! Sleep, and what must end it.

use std::time::Duration;

use fastrand::Rng;
use weft_backend::Sleep;

use super::pressure::{fill, flood_length};
use crate::case::Verdict;
use crate::endpoint::Endpoint;
use crate::stage::Stage;
use crate::traffic::{Traffic, mesh};
use crate::wait::Wait;
use crate::{Case, Rule};

pub const CASES: &[Case] = &[
    Case::contract("contract/sleep/idle-is-quiet", Rule::Quiet, 2, idle_is_quiet),
    Case::contract("contract/sleep/message-wakes", Rule::WakeOnMessage, 2, message_wakes),
    Case::contract("contract/sleep/message-before-arm", Rule::WakeOnMessage, 3, message_before_arm),
    Case::contract("contract/sleep/message-races-arm", Rule::WakeOnMessage, 2, message_races_arm),
    Case::contract("contract/sleep/room-wakes", Rule::WakeOnRoom, 2, room_wakes),
    Case::contract("contract/sleep/room-before-arm", Rule::WakeOnRoom, 2, room_before_arm),
    Case::contract("contract/sleep/room-races-arm", Rule::WakeOnRoom, 2, room_races_arm),
    Case::contract("contract/sleep/all-asleep", Rule::WakeOnMessage, 4, all_asleep),
];

/// A sleep of this length counts as one.
const NAP: Duration = Duration::from_millis(10);
/// For each case that looks for a narrow race.
pub const RACING: Duration = Duration::from_secs(2);

/// Waits for a sleep that nothing disturbs.
pub fn settle(end: &mut Endpoint<'_>) -> Verdict {
    end.until("a quiet descriptor", |end| {
        Ok(match end.backend.arm()? {
            Sleep::On(descriptor) => end.stage.venue.sleep_on(&[descriptor], NAP) == [false],
            Sleep::Pending => false,
            Sleep::Unsupported => true,
        })
    })?;
    end.poll().map(drop)
}

/// Gives a peer the time to fall asleep.
pub fn linger(stage: &Stage<'_>) {
    stage.idle_for(NAP);
}

/// Keeps the core busy for between nanoseconds and tens of microseconds, so that two ranks' steps meet at every offset.
pub fn jitter(rng: &mut Rng) {
    let most = 1 << rng.u32(4..16);
    (0..rng.u32(..most)).for_each(|turn| _ = std::hint::black_box(turn));
}

fn idle_is_quiet(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    settle(&mut end)?;
    end.meet()?;
    end.greet(1 - stage.rank)?;
    end.meet()?;
    settle(&mut end)?;
    // Whatever announced room, a wake-up or a completion must be turned off again.
    let (count, length) = (fill(&mut end)?, flood_length(&end));
    end.wait = Wait::Sleeping;
    (0..count).filter(|_| stage.rank == 1).try_for_each(|_| end.expect(0, length))?;
    let mut ends = [end];
    let mut all = Traffic::prepare(stage, &mut ends, mesh)?;
    Traffic::run(&mut all, &mut ends, 20, 8)?;
    Traffic::end(stage, all, &mut ends)?;
    let [mut end] = ends;
    end.wait = Wait::Polling;
    settle(&mut end)?;
    end.finish()
}

/// Messages come long after `arm`, then at any moment around it, and last in a burst that `poll` is asked to leave.
fn message_wakes(stage: &Stage<'_>) -> Verdict {
    let (mut end, mut rng, other) = (stage.join()?, stage.rng(), 1 - stage.rank);
    end.wait = Wait::Sleeping;
    for round in 0..stage.scaled(400, 4000) {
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
    end.finish()
}

/// Two senders' bursts are there before rank 0 arms. Each of its polls is followed by `arm`, and may have left some.
fn message_before_arm(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    for (round, count) in [1, 1, 2, 20, 70, 300, 70, 1100].into_iter().take(stage.scaled(5, 8)).enumerate() {
        (end.wait, end.heard.impatient) = (Wait::Polling, round % 2 == 0);
        end.meet()?;
        stage.meet_idly()?;
        if stage.rank == 0 {
            linger(stage);
            end.wait = Wait::Sleeping;
            stage.others().try_for_each(|other| (0..count).try_for_each(|_| end.expect(other, 8)))?;
        } else {
            (0..count).try_for_each(|_| end.send(0, 8))?;
        }
    }
    end.finish()
}

/// One rank asks, and goes to sleep after a random delay. The other answers at once, in up to three messages.
fn message_races_arm(stage: &Stage<'_>) -> Verdict {
    let (mut end, mut rng, other) = (stage.join()?, stage.rng(), 1 - stage.rank);
    let (mut delays, mut sleeper) = (Rng::with_seed(rng.u64(..) + u64::from(stage.rank)), 0);
    end.laps(stage.scaled((2, 2), (10, 600)), RACING, |end| {
        sleeper = 1 - sleeper;
        (end.wait, end.heard.impatient) =
            (if stage.rank == sleeper { Wait::Sleeping } else { Wait::Spinning }, rng.bool());
        for _ in 0..stage.scaled(150, 500) {
            let answers = rng.usize(..5).saturating_sub(1).max(1);
            if stage.rank == sleeper {
                end.send(other, 8)?;
                jitter(&mut delays);
                if delays.bool() {
                    end.poll()?;
                }
                (0..answers).try_for_each(|_| end.expect(other, 8))?;
            } else {
                end.expect(other, 8)?;
                for _ in 0..answers {
                    end.send(other, 8)?;
                    jitter(&mut delays);
                }
            }
        }
        Ok(())
    })?;
    end.finish()
}

fn room_wakes(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    let length = flood_length(&end);
    end.greet(1 - stage.rank)?;
    // First the sender wants room, and then only `drained`. The receiver sleeps too, in the end.
    for (more, receiver) in [(50, Wait::Polling), (0, Wait::Polling), (50, Wait::Sleeping), (0, Wait::Sleeping)] {
        let count = fill(&mut end)?;
        end.wait = if stage.rank == 0 { Wait::Sleeping } else { receiver };
        if stage.rank == 0 {
            (0..more).try_for_each(|_| end.send(1, length))?;
            end.drain()?;
        } else {
            linger(stage);
            (0..count + more).try_for_each(|_| end.expect(0, length))?;
        }
    }
    end.finish()
}

/// The receiver makes room between the sender's "busy" and its `arm`.
fn room_before_arm(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    let length = flood_length(&end);
    end.greet(1 - stage.rank)?;
    fill(&mut end)?;
    while stage.rank == 0 && end.try_send(1, length)? {}
    let count = stage.exchange_idly(&end.sent(1))?[0] - 1;
    if stage.rank == 0 {
        linger(stage);
        end.wait = Wait::Sleeping;
        let mut was_busy = true;
        end.until("room", |end| Ok(!std::mem::take(&mut was_busy) && end.try_send(1, length)?))?;
    } else {
        (0..=count).try_for_each(|_| end.expect(0, length))?;
    }
    end.finish()
}

/// The sender sleeps whenever it is busy and for each `drained`, and the receiver makes room at random moments.
fn room_races_arm(stage: &Stage<'_>) -> Verdict {
    let (mut end, mut rng) = (stage.join()?, stage.rng());
    let (length, mut delays) = (flood_length(&end), rng.fork());
    end.wait = if stage.rank == 0 { Wait::Sleeping } else { Wait::Spinning };
    end.laps(stage.scaled((1, 1), (2, 100)), RACING, |end| {
        for _ in 0..stage.scaled(10, 100) {
            for _ in 0..rng.usize(1..80) {
                match stage.rank {
                    0 => end.send(1, length)?,
                    _ => end.expect(0, length).map(|()| jitter(&mut delays))?,
                }
            }
            match stage.rank {
                0 => end.drain().and_then(|()| end.expect(1, 8))?,
                _ => end.send(0, 8)?,
            }
        }
        Ok(())
    })?;
    end.finish()
}

/// No rank polls unless it is woken, be it as a sender, a receiver, an origin or a target.
fn all_asleep(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    end.wait = Wait::Sleeping;
    let mut ends = vec![end];
    let mut all = Traffic::prepare(stage, &mut ends, mesh)?;
    for round in 0..stage.scaled(12, 300) {
        Traffic::run(&mut all, &mut ends, [1, 0, 30][round % 3], [0, 3, 8][round % 3])?;
        ends[0].meet()?;
    }
    Traffic::end(stage, all, &mut ends)?;
    crate::endpoint::finish(stage, ends)
}
