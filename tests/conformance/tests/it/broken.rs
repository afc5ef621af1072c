//! Proof that the suite can fail: each flaw in a wrapper of shm is caught by the case that is meant for it.

use std::time::Duration;

use weft_conformance::Effort::{Full, Quick};
use weft_conformance::{Ending, cases};

use crate::harness::{self, LONG, SHORT, catch, with_suite};

/// The flaw, its case, and words that the failure must hold. Those that end in a wait come last.
const FLAWS: &[(&str, &str, &str)] = &[
    ("drops", "order-both-ways", "message 1233 from rank"),
    ("duplicates", "order-both-ways", "was due, and message 1233 came"),
    ("reorders", "order-both-ways", "was due, and message 1234 came"),
    ("crashes", "order-both-ways", "was killed by SIGABRT in `*(peer: rank"),
    ("panics", "order-both-ways", "on purpose"),
    ("corrupts", "every-size", "byte 32"),
    ("sends-the-whole-loan", "short-commits", "bytes, not"),
    ("reads-a-body-late", "messages/in-place", "in-place: *message"),
    ("needs-no-key", "wrong-key", "whose key is wrong"),
    ("is-never-busy", "busy-and-recovery", "and none was read"),
    ("claims-what-it-lacks", "claims-are-kept", "claims: *`register_memory` refused"),
    ("gets-one-page", "gets-unaligned", "after a get of 4097 bytes"),
    ("puts-whole-words", "puts-unaligned", "after a put of"),
    ("flushes-nothing", "flush-then-message", "and a flush"),
    ("refuses-flushes", "flush-then-message", "flush: *`flush(peer: rank 1, token: *was refused"),
    ("cuts-tokens", "many-in-flight", "tokens: *was not in flight"),
    ("adds-32-bits", "atomics/each-operation", "add of"),
    ("adds-in-two-steps", "atomics/contention", "twice"),
    ("reuses-segments", "shared-bytes", "a new segment"),
    ("has-one-root", "teams/each-operation", "broadcast of"),
    ("skips-barriers", "late-member", "a barrier ended before"),
    ("ignores-checks", "unlike-checks", "no member reported"),
    ("cuts-lengths", "longest-transfer", "after a put of 16781313 bytes"),
    ("never-unmaps", "in-segments", "segments took"),
    ("drops-one-early", "flood-out-of-credit", "had not ended after"),
    ("confuses-senders", "many-peers", "from rank"),
    ("says-done-early", "sender-stops-calling", "awaited in vain"),
    ("has-one-queue", "others-go-on", "awaited in vain"),
    ("never-rests", "idle-is-quiet", "a quiet descriptor"),
    ("sleeps-through-messages", "message-wakes", "stayed unreadable"),
    ("sleeps-through-room", "room-wakes", "stayed unreadable"),
    ("wakes-no-one", "store-and-wake", "stayed unreadable"),
    ("hides-deaths", "death/is-reported", "the report that rank 2 is dead"),
    ("waits-in-close", "with-traffic-in-flight", "close: *`close()` had not returned"),
];

#[test]
fn the_same_backend_without_a_flaw_passes() {
    harness::serve();
    with_suite("none", Quick, Duration::from_secs(LONG), |suite| {
        let features = suite.features().unwrap().ok();
        for case in cases().iter().filter(|case| FLAWS.iter().any(|(_, name, _)| case.name.ends_with(name))) {
            match suite.run(case, features).unwrap().0 {
                Ending::Passed => {}
                Ending::Skipped(_) if case.name.contains("atomics") || case.name.ends_with("in-place") => {}
                ending => panic!("{}: {ending:?}", case.name),
            }
        }
    });
}

#[test]
fn a_refusal_of_a_peer_skips_the_case_and_is_named() {
    for case in cases().iter().filter(|case| case.name.contains("/memory/") || case.name.contains("/segments/")) {
        match harness::run("refuses-peers", case, Quick, LONG).0 {
            Ending::Skipped(why) if why.starts_with("the backend refused ") => {}
            ending => panic!("{}: {ending:?}", case.name),
        }
    }
}

#[test]
fn a_failure_is_not_hidden_by_a_peer_that_sees_the_failed_rank_leave() {
    catch("corrupts-and-closes-slowly", "every-size", "whole: rank 1: message 199 from rank 0", (Quick, LONG));
}

#[test]
fn one_reordering_in_fifty_thousand_is_caught() {
    catch("reorders-rarely", "messages-both-ways", "order: *was due, and message 50000 came", (Full, LONG));
}

#[test]
fn a_wake_up_that_is_lost_in_a_narrow_race_is_caught() {
    catch("has-a-window-in-arm", "message-races-arm", "wake-on-message: *stayed unreadable", (Full, SHORT));
}

#[test]
fn each_flaw_is_caught_by_the_case_that_is_meant_for_it() {
    let (at_once, by_waiting) = FLAWS.split_at(FLAWS.iter().position(|flaw| flaw.0 == "drops-one-early").unwrap());
    let check = |(flaw, name, words): &(&str, &str, &str), seconds| {
        catch(flaw, name, &format!("{}: *{words}", harness::case(name).rule.name()), (Quick, seconds));
    };
    at_once.iter().for_each(|flaw| check(flaw, LONG));
    std::thread::scope(|scope| by_waiting.iter().for_each(|flaw| _ = scope.spawn(|| check(flaw, SHORT))));
}
