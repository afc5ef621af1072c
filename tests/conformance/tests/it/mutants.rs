//! Bugs that authors make, each planted in the UDP example, and the case that must catch it.

use std::process::Command;

use tempfile::TempDir;
use weft_conformance::Effort::{self, Full, Quick};
use weft_conformance::Ending;

use crate::harness::{self, LONG, SHORT};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

struct Mutant {
    /// Text of the example, and what replaces it everywhere.
    change: (&'static str, &'static str),
    case: &'static str,
    /// What the failure must hold, between stars.
    words: &'static str,
    effort: Effort,
}

const fn mutant(from: &'static str, to: &'static str, case: &'static str, words: &'static str) -> Mutant {
    Mutant { change: (from, to), case, words, effort: Quick }
}

const AT_ONCE: &[Mutant] = &[
    // Tables that fail beyond some number.
    mutant("key, sizeof header.region)", "key, 1)", "many-registrations", "regions: *cannot serve a get"),
    // Offsets that are cut short.
    mutant("region->base + offset :", "region->base + (uint32_t)offset :", "far-offsets", "regions: *offset 0x1000"),
    mutant(
        "length <= region->length - offset",
        "length < region->length - offset",
        "exact-fit",
        "regions: *cannot serve",
    ),
    // Leaks.
    mutant("    free(packet);", "", "in-messages", "leaks: *messages took*bytes of the heap"),
    mutant("    rank->free_region = region;", "", "in-remote-memory", "leaks: *registrations took"),
    mutant("    close(rank->timer);", "", "at-close", "leaks: *128 more descriptors"),
    // State that instances share.
    mutant("rank->loan", "shared.loan", "two-loans-at-once", "instances: *from rank"),
    mutant("rank->arrived", "shared.arrived", "two-polls-at-once", "instances: *from rank 1"),
    // A flush that only orders.
    mutant(
        "return ask(state, peer, (Header){.kind = GET}, (Request){.token = token});",
        "return WEFT_DONE;",
        "flush-then-look",
        "flush: *no call of its target",
    ),
    // A request that is served again when it is repeated.
    mutant(
        "if (header->number != link->received) continue;",
        "if (header->number < link->received && header->kind == ATOMIC) apply(header, (void *)header->address);
         if (header->number != link->received) continue;",
        "requests-and-replies",
        "atomic-results: *additions of 1",
    ),
    mutant("i < sizeof shown->bytes", "i < sizeof shown", "strangers", "key: *whose key is wrong"),
    mutant(
        "if (atomic->width == 4) *(uint32_t *)word = (uint32_t)new;\n    else",
        "",
        "atomics/each-operation",
        "atomic-results: ",
    ),
    // A call that waits for a while.
    mutant(
        "    Link *heard[BURST];",
        "Link *heard[BURST]; epoll_wait(rank->epoll, &(struct epoll_event){0}, 1, 2);",
        "calls-return-at-once",
        "no-blocking: *an idle `poll`",
    ),
    // An answer that is not allowed, and a crash, each with its call and arguments.
    mutant(
        "WINDOW ? WEFT_BUSY : WEFT_DONE;",
        "WINDOW ? WEFT_REFUSED : WEFT_DONE;",
        "busy-and-recovery",
        "answers: *`reserve(peer: rank 1, length: 16384)` answered REFUSED; it may answer DONE, BUSY or FAILED",
    ),
    mutant(
        "put->local, put->length);",
        "put->local, put->length + 1);",
        "exact-fit",
        "killed by SIGSEGV in `put(peer: rank 1, local: *length: 1, token: ",
    ),
];

const BY_WAITING: &[Mutant] = &[
    // A counter that wraps.
    Mutant {
        effort: Full,
        ..mutant("= link->sent++;", "= (uint16_t)link->sent++;", "short-messages", "order: *awaited in vain")
    },
    // Peers that are told apart by too few bits.
    mutant("(left > right) - (left < right)", "(int)(left % 64) - (int)(right % 64)", "a-thousand", "peers: "),
    mutant("(left > right) - (left < right)", "(uint16_t)left - (uint16_t)right", "high-ranks", "peers: "),
    mutant("(left > right) - (left < right)", "(int)(left - right)", "one-rank-of-many-jobs", "other-jobs: "),
    // A sender that must send again, and is never called or never woken.
    mutant(
        "WEFT_DONE ? WEFT_STARTED : WEFT_FAILED;\n}\n\n/* Checks",
        "WEFT_DONE ? WEFT_DONE : WEFT_FAILED;\n}\n\n/* Checks",
        "senders-sleep-and-leave",
        "overflow: *awaited",
    ),
    mutant("first = link->resend_at;", "first = 0;", "senders-sleep-and-leave", "overflow: *stayed unreadable"),
    // A repeated packet is not acknowledged again.
    mutant(
        "if (!link->owes_acknowledgement) heard",
        "if (header->number != link->received) continue;\nif (!link->owes_acknowledgement) heard",
        "acknowledgements",
        "overflow: ",
    ),
    // A hang, with its call and arguments.
    mutant(
        "    memcpy(&theirs, address, length);",
        "pause();",
        "silent-peer",
        "no-blocking: rank 0: `connect(peer: rank 1, length: 16)` had not returned",
    ),
];

/// Compiles the example with that change, and returns the plugin.
fn build(folder: &TempDir, (from, to): (&str, &str)) -> String {
    let source = std::fs::read_to_string(format!("{ROOT}/examples/netmod-udp/udp.c")).unwrap();
    assert!(source.contains(from), "the example no longer has {from:?}");
    let source = source.replace(from, to).replace("} Rank;", "} Rank;\nstatic Rank shared;");
    let [file, plugin] = ["udp.c", "udp.so"].map(|name| folder.path().join(name).display().to_string());
    std::fs::write(&file, source).unwrap();
    let flags = ["-w", "-shared", "-fPIC", "-I", &format!("{ROOT}/backends/include"), "-o", &plugin, &file];
    assert!(Command::new("cc").args(flags).status().unwrap().success(), "{to}");
    plugin
}

fn catch(mutant: &Mutant, seconds: u64) {
    let folder = TempDir::new().unwrap();
    println!("{:?}", mutant.change);
    harness::catch(&build(&folder, mutant.change), mutant.case, mutant.words, (mutant.effort, seconds));
}

#[test]
fn each_bug_is_caught_by_the_case_that_is_meant_for_it() {
    AT_ONCE.iter().for_each(|mutant| catch(mutant, LONG));
    std::thread::scope(|scope| BY_WAITING.iter().for_each(|mutant| _ = scope.spawn(|| catch(mutant, SHORT))));
}

#[test]
fn a_warning_is_shown_though_the_case_passes() {
    let folder = TempDir::new().unwrap();
    let warns =
        ("    *state = rank;", r#"*state = rank; host->log(host->context, WEFT_LEVEL_WARN, "the card is slow");"#);
    let (ending, output) = harness::run(&build(&folder, warns), &harness::case("limits-agree"), Quick, LONG);
    assert!(
        matches!(ending, Ending::Passed) && output.contains("rank 1: warning: udp: the card is slow"),
        "{ending:?}: {output}"
    );
}
