//! Proof that the suite can fail: each flaw is caught by the case that is meant for it.

use std::time::Duration;

use weft_backend::registry::Plugin;
use weft_conformance::{Ending, Suite, cases};

use crate::flawed::Flawed;

/// The flaw, its case, and words that the failure must hold. Those that end in a wait come last.
const FLAWS: &[(&str, &str, &str)] = &[
    ("drops", "order-both-ways", "message 1233 from rank"),
    ("duplicates", "order-both-ways", "was due, and message 1233 came"),
    ("reorders", "order-both-ways", "was due, and message 1234 came"),
    ("crashes", "order-both-ways", "was killed by SIGABRT"),
    ("panics", "order-both-ways", "on purpose"),
    ("corrupts", "every-size", "byte 32"),
    ("sends-the-whole-loan", "short-commits", "bytes, not"),
    ("needs-no-key", "wrong-key", "whose key is wrong"),
    ("is-never-busy", "busy-and-recovery", "and none was read"),
    ("claims-what-it-lacks", "claims-are-kept", "`register` refused"),
    ("gets-one-page", "gets-unaligned", "after a get of 4097 bytes"),
    ("puts-whole-words", "puts-unaligned", "after a put of"),
    ("flushes-nothing", "flush-then-message", "and a flush"),
    ("refuses-flushes", "flush-then-message", "a flush was refused"),
    ("cuts-tokens", "many-in-flight", "was not in flight"),
    ("adds-32-bits", "atomics/each-operation", "add of"),
    ("adds-in-two-steps", "atomics/contention", "twice"),
    ("reuses-segments", "shared-bytes", "a new segment"),
    ("has-one-root", "teams/each-operation", "broadcast of"),
    ("skips-barriers", "late-member", "a barrier ended before"),
    ("ignores-checks", "unlike-checks", "no member reported"),
    ("drops-one-early", "flood-out-of-credit", "had not ended after"),
    ("confuses-senders", "many-peers", "from rank"),
    ("says-done-early", "sender-stops-calling", "awaited in vain"),
    ("has-one-queue", "others-go-on", "awaited in vain"),
    ("never-rests", "idle-is-quiet", "a quiet descriptor"),
    ("sleeps-through-messages", "message-wakes", "stayed unreadable"),
    ("sleeps-through-room", "room-wakes", "stayed unreadable"),
    ("wakes-no-one", "store-and-wake", "stayed unreadable"),
    ("hides-deaths", "death/is-reported", "the report that rank 2 is dead"),
    ("waits-in-close", "with-traffic-in-flight", "had not ended after"),
];

fn suite(flaw: &str, seconds: u64) -> Suite {
    // The test harness takes the flaw for one more filter, which matches nothing.
    let arguments = ["--exact", "--nocapture", "broken::the_same_backend_without_a_flaw_passes", flaw];
    let (program, time_limit) = (std::env::current_exe().unwrap(), Duration::from_secs(seconds));
    Suite { program, arguments: arguments.map(Into::into).into(), seed: 1, time_limit }
}

#[test]
fn the_same_backend_without_a_flaw_passes() {
    weft_conformance::serve(|_| Ok(Plugin::of::<Flawed>()));
    let suite = suite("none", 60);
    let features = suite.features().unwrap();
    for case in cases().iter().filter(|case| FLAWS.iter().any(|(_, name, _)| case.name.ends_with(name))) {
        match suite.run(case, features).unwrap() {
            Ending::Passed => {}
            Ending::Skipped(_) if case.name.contains("atomics") => {}
            ending => panic!("{}: {ending:?}", case.name),
        }
    }
}

#[test]
fn a_refusal_of_a_peer_skips_the_case_and_is_named() {
    let suite = suite("refuses-peers", 60);
    for case in cases().iter().filter(|case| case.name.contains("/memory/") || case.name.contains("/segments/")) {
        match suite.run(case, None).unwrap() {
            Ending::Skipped(why) if why.starts_with("the backend refused ") => {}
            ending => panic!("{}: {ending:?}", case.name),
        }
    }
}

fn catch((flaw, name, words): &(&str, &str, &str), seconds: u64) {
    let case = cases().into_iter().find(|case| case.name.ends_with(name)).unwrap();
    match suite(flaw, seconds).run(&case, None).unwrap() {
        Ending::Failed { rule, seen, .. } if rule == case.rule && seen.contains(words) => {}
        ending => panic!("a backend that {flaw}, in {name}: {ending:?}"),
    }
}

#[test]
fn a_failure_is_not_hidden_by_a_peer_that_sees_the_failed_rank_leave() {
    catch(&("corrupts-and-closes-slowly", "every-size", "rank 1: message 199 from rank 0"), 60);
}

#[test]
fn each_flaw_is_caught_by_the_case_that_is_meant_for_it() {
    let (at_once, by_waiting) = FLAWS.split_at(FLAWS.iter().position(|flaw| flaw.0 == "drops-one-early").unwrap());
    at_once.iter().for_each(|flaw| catch(flaw, 60));
    std::thread::scope(|scope| by_waiting.iter().for_each(|flaw| _ = scope.spawn(|| catch(flaw, 6))));
}
