//! One instance that threads call in turn, and several that they call at once.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::{slice, thread};

use weft_backend::instance::{Identity, Listener};
use weft_backend::{Peer, Sleep};

use super::sleep::linger;
use crate::case::{Verdict, ensure};
use crate::endpoint::{self, Content, Directory, Endpoint, Heard};
use crate::stage::Stage;
use crate::traffic::{Traffic, mesh};
use crate::wait::{self, A_WHILE, MOMENT, Patience, Wait};
use crate::{Case, Rule};

pub const CASES: &[Case] = &[
    Case::contract("contract/open/two-ranks-in-one-process", Rule::Instances, 2, two_ranks_in_one_process),
    Case::contract("contract/threads/in-turn", Rule::Threads, 2, in_turn).in_processes(),
    Case::contract("contract/threads/caller-beside-sleeper", Rule::Threads, 2, caller_beside_sleeper).in_processes(),
    Case::contract("contract/threads/two-loans-at-once", Rule::Instances, 2, two_loans).in_processes(),
    Case::contract("contract/threads/two-polls-at-once", Rule::Instances, 2, two_polls).in_processes(),
    Case::contract("contract/threads/ranks-at-once", Rule::Instances, 2, ranks_at_once).in_processes(),
    Case::contract("contract/threads/instances-at-once", Rule::Instances, 2, instances_at_once).in_processes(),
];

/// For each process.
const THREADS: u32 = 3;

/// Runs `work` on a new thread, which then ends.
fn elsewhere<T: Send>(stage: &Stage<'_>, work: impl FnOnce() -> Verdict<T> + Send) -> Verdict<T> {
    let (mut work, mut result) = (Some(work), None);
    stage.venue.on_another_thread(&mut || result = work.take().map(|work| work()));
    result.ok_or("the thread did not run")?
}

/// Runs `work` for each item, each on a thread of its own. The first to fail says so at once, as others may wait for it.
fn at_once<I: Send, T: Send>(
    stage: &Stage<'_>,
    items: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> Verdict<T> + Sync,
) -> Verdict<Vec<T>> {
    thread::scope(|scope| {
        let spawn = |item| scope.spawn(|| work(item).inspect_err(|violation| stage.venue.testify(violation)));
        let threads: Vec<_> = items.into_iter().map(spawn).collect();
        threads.into_iter().map(|thread| thread.join().map_err(|_| "a thread panicked")?).collect()
    })
}

/// Rank 0 plays both ranks, and polls each from one new thread after another.
fn two_ranks_in_one_process(stage: &Stage<'_>) -> Verdict {
    if stage.rank == 0 {
        let second = Identity { own: stage.identity.own.sibling(1), ..stage.identity.clone() };
        let (mut sender, mut receiver) = (stage.open(stage.identity.clone())?, stage.open(second)?);
        let directory = Directory::new(vec![sender.card.clone(), receiver.card.clone()]);
        sender.learn(0, &directory);
        receiver.learn(1, &directory);
        for from in [0, 1, 0, 1] {
            let mut sent = false;
            sender.until("a message between the two", |sender| {
                sent = sent || sender.try_send(1 - from, 100)?;
                elsewhere(stage, || receiver.poll())?;
                receiver.take(from, 100)
            })?;
            std::mem::swap(&mut sender, &mut receiver);
        }
        [sender, receiver].into_iter().for_each(Endpoint::close);
    }
    stage.meet_idly()
}

/// No thread lives for more than one step: `open`, a loan, its `commit`, a wait, a round of transfers, or `close`.
fn in_turn(stage: &Stage<'_>) -> Verdict {
    let (mut end, other) = (elsewhere(stage, || stage.open(stage.identity.clone()))?, 1 - stage.rank);
    stage.introduce(slice::from_mut(&mut end))?;
    let peer = elsewhere(stage, || end.peer(other))?;
    for round in 0..stage.scaled(10, 200) {
        let compose = end.composer(other);
        end.wait = if round % 2 == 0 { Wait::Polling } else { Wait::Sleeping };
        elsewhere(stage, || end.until("room", |end| Ok(end.backend.reserve(peer, 100)?.map(&compose).is_some())))?;
        let is_done = elsewhere(stage, || Ok(end.backend.commit(peer, 100)?))?;
        end.count_sent(other, is_done);
        elsewhere(stage, || end.expect(other, 100))?;
    }
    let mut ends = vec![end];
    let mut all = elsewhere(stage, || Traffic::prepare(stage, &mut ends, mesh))?;
    for _ in 0..stage.scaled(4, 40) {
        all[0].order(2, 3);
        elsewhere(stage, || all[0].advance(&mut ends[0]))?;
        elsewhere(stage, || Traffic::run(&mut all, &mut ends, 0, 0))?;
    }
    elsewhere(stage, || Traffic::end(stage, all, &mut ends))?;
    elsewhere(stage, || endpoint::finish(stage, ends))
}

/// Polls until `arm` gives a descriptor, and returns that, unless the backend has none.
fn arm_anew(end: &mut Endpoint<'_>) -> Verdict<Option<i32>> {
    let mut sleep = Sleep::Pending;
    end.until("an `arm` without pending work", |end| {
        sleep = end.backend.arm()?;
        Ok(sleep != Sleep::Pending)
    })?;
    Ok(if let Sleep::On(descriptor) = sleep { Some(descriptor) } else { None })
}

/// A thread of rank 0 sleeps on the descriptor throughout, while another sends, polls and arms again. Rank 1's answer must
/// then wake the sleeper, which follows the descriptor if `arm` has given another.
fn caller_beside_sleeper(stage: &Stage<'_>) -> Verdict {
    let (mut end, venue) = (stage.join()?, stage.venue);
    end.greet(1 - stage.rank)?;
    for _ in 0..stage.scaled(4, 40) {
        end.meet()?;
        if stage.rank == 1 {
            (0..2).try_for_each(|_| end.expect(0, 8).and_then(|()| end.send(0, 8)).map(|()| linger(stage)))?;
            continue;
        }
        let (watched, is_woken, is_over) = (AtomicI32::new(-1), AtomicBool::new(false), AtomicBool::new(false));
        let follow = |descriptor: Option<i32>| watched.store(descriptor.unwrap_or(-1), SeqCst);
        follow(arm_anew(&mut end)?);
        let sleep = || {
            while !is_over.load(SeqCst) {
                let descriptor = watched.load(SeqCst);
                if descriptor < 0 || venue.sleep_on(&[descriptor], A_WHILE / 2) == [true] {
                    is_woken.store(true, SeqCst);
                    venue.pause(20 * MOMENT);
                }
            }
        };
        let mut call = || {
            end.greet(1)?;
            end.send(1, 8)?;
            let (mut patience, deadline) = (Patience::new(stage), venue.now() + 2 * venue.patience());
            loop {
                ensure!(venue.now() < deadline, "a message from rank 1 was awaited in vain");
                follow(arm_anew(&mut end)?);
                if end.take(1, 8)? {
                    return Ok(());
                }
                is_woken.store(false, SeqCst);
                while !is_woken.load(SeqCst) {
                    let is_patient = patience.spent("sleeps beside a thread that has made calls") < 0.75;
                    ensure!(
                        is_patient,
                        "a message did not wake a thread that slept while another called, and armed again"
                    );
                    venue.pause(20 * MOMENT);
                }
                end.poll()?;
            }
        };
        thread::scope(|scope| {
            scope.spawn(sleep);
            let verdict: Verdict = call();
            is_over.store(true, SeqCst);
            verdict
        })?;
    }
    end.finish()
}

/// Two instances of this rank, each of which reaches the other rank's instance of the same number.
fn pair<'a>(stage: &'a Stage<'a>) -> Verdict<[Endpoint<'a>; 2]> {
    let mut ends = [stage.join()?, stage.join()?];
    for (salt, end) in (1..).zip(&mut ends) {
        end.content = Content::Numbered(salt);
        end.greet(1 - stage.rank)?;
        end.meet()?;
    }
    Ok(ends)
}

/// One thread holds a loan while another sends through the other instance, which would overwrite a buffer that they share.
fn two_loans(stage: &Stage<'_>) -> Verdict {
    let ([mut first, mut second], other) = (pair(stage)?, 1 - stage.rank);
    let peer = first.peer(other)?;
    for length in [8, 100, first.can.max_message.min(20_000)] {
        let compose = first.composer(other);
        first.until("room", |end| Ok(end.backend.reserve(peer, length)?.map(&compose).is_some()))?;
        elsewhere(stage, || {
            second
                .send(other, length)
                .and_then(|()| second.expect(other, length))
                .and_then(|()| second.drain())
                .and_then(|()| second.meet())
        })?;
        let is_done = first.backend.commit(peer, length)?;
        first.count_sent(other, is_done);
        first.expect(other, length)?;
        first.drain()?;
        first.meet()?;
    }
    endpoint::finish(stage, vec![first, second])
}

/// Looks at each message only after another thread has had its turn.
struct Dawdler<'a, F>(&'a mut Heard, F);

impl<F: FnMut()> Listener for Dawdler<'_, F> {
    fn message(&mut self, from: Peer, bytes: &[u8]) -> bool {
        self.1();
        self.0.message(from, bytes)
    }

    fn drained(&mut self, peer: Peer) {
        self.0.drained(peer);
    }

    fn completed(&mut self, token: u64) {
        self.0.completed(token);
    }

    fn lost(&mut self, peer: Peer, cause: &str) {
        self.0.lost(peer, cause);
    }
}

/// While one instance lends a message, another thread receives through the other. A backend may hold a lock over both.
fn two_polls(stage: &Stage<'_>) -> Verdict {
    let [mut first, mut second] = pair(stage)?;
    for length in [8, 100, first.can.max_message.min(20_000)] {
        if stage.rank == 1 {
            first.send(0, length)?;
            second.send(0, length)?;
            let mut ends = [first, second];
            wait::meet(stage, &mut ends)?;
            [first, second] = ends;
            continue;
        }
        let (may_begin, has_ended) = (AtomicBool::new(false), AtomicBool::new(false));
        let await_flag = |flag: &AtomicBool, limit| {
            let deadline = stage.venue.now() + limit;
            while !flag.load(SeqCst) && stage.venue.now() < deadline {
                stage.venue.pause(10 * MOMENT);
            }
        };
        at_once(stage, [(&mut first, true), (&mut second, false)], |(end, lends)| {
            if !lends {
                await_flag(&may_begin, stage.venue.patience());
                return end.expect(1, length).map(|()| has_ended.store(true, SeqCst));
            }
            let mut patience = Patience::new(stage);
            while !end.take(1, length)? {
                let is_patient = patience.spent("polls for a message") < 0.75;
                ensure!(is_patient, "a message from rank 1 was awaited in vain");
                let dawdle = || {
                    may_begin.store(true, SeqCst);
                    await_flag(&has_ended, 2 * A_WHILE);
                };
                end.backend.poll(&mut Dawdler(&mut end.heard, dawdle))?;
                stage.venue.pause(MOMENT);
            }
            Ok(())
        })?;
        let mut ends = [first, second];
        wait::meet(stage, &mut ends)?;
        [first, second] = ends;
    }
    endpoint::finish(stage, vec![first, second])
}

/// Each instance runs its load on a thread of its own, and all close at once.
fn run_at_once(stage: &Stage<'_>, mut ends: Vec<Endpoint<'_>>, mut all: Vec<Traffic>, load: (u32, u64)) -> Verdict {
    for wait in [Wait::Spinning, Wait::Sleeping] {
        let busy = AtomicI32::new(THREADS as i32);
        at_once(stage, ends.iter_mut().zip(&mut all), |(end, traffic)| {
            end.wait = wait;
            Traffic::run(slice::from_mut(traffic), slice::from_mut(end), load.0, load.1)?;
            // Its peers may still need it. The last thread speaks for the process.
            if busy.fetch_sub(1, SeqCst) == 1 {
                stage.venue.enter_fence();
                busy.store(-1, SeqCst);
            }
            while busy.load(SeqCst) >= 0 || !stage.venue.has_passed_fence() {
                end.poll()?;
                stage.venue.pause(10 * MOMENT);
            }
            Ok(())
        })?;
    }
    Traffic::end(stage, all, &mut ends)?;
    ends.iter_mut().for_each(|end| end.peers_may_leave = true);
    wait::meet(stage, &mut ends)?;
    at_once(stage, ends, |end| {
        end.close();
        Ok(())
    })
    .map(drop)
}

/// Ranks are threads, which open at once. Each deals with those of its own process and of the other.
fn ranks_at_once(stage: &Stage<'_>) -> Verdict {
    let ranks = stage.rank * THREADS..(stage.rank + 1) * THREADS;
    let mut ends = at_once(stage, ranks, |rank| stage.open(stage.identity_of(rank, 2 * THREADS)))?;
    stage.introduce(&mut ends)?;
    let all = Traffic::prepare(stage, &mut ends, mesh)?;
    run_at_once(stage, ends, all, stage.scaled((200, 20), (10_000, 1000)))
}

/// Each rank has several instances, which open at once. Each reaches the other rank's instance of the same number.
fn instances_at_once(stage: &Stage<'_>) -> Verdict {
    let mut ends = at_once(stage, 0..THREADS, |_| stage.open(stage.identity.clone()))?;
    let mut all = Vec::new();
    for (salt, end) in (1..).zip(&mut ends) {
        end.content = Content::Numbered(salt);
        stage.introduce(slice::from_mut(end))?;
        all.extend(Traffic::prepare(stage, slice::from_mut(end), mesh)?);
    }
    run_at_once(stage, ends, all, stage.scaled((500, 40), (40_000, 4000)))
}
