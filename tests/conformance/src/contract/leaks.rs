//! Memory, descriptors and threads that grow with use.
//!
//! Pools and caches grow too, but stop. So each load runs in spans, and leaks only if it grows in every one. Each span
//! at least doubles the count so far, which a table that doubles its room cannot sit out.

use std::time::Duration;

use weft_backend::table::*;

use super::endurance::stream;
use super::pressure::{fill, flood_length};
use super::teams::form_ordinary;
use crate::batch::Batches;
use crate::case::{Verdict, ensure};
use crate::endpoint::Endpoint;
use crate::pages::Pages;
use crate::stage::Stage;
use crate::team::{ELEMENT, Plan};
use crate::traffic::{Traffic, mesh};
use crate::usage::Usage;
use crate::wait::{A_WHILE, Wait};
use crate::{Case, Rule};

pub const CASES: &[Case] = &[
    case("contract/leaks/in-messages", messages),
    case("contract/leaks/in-remote-memory", remote_memory).needing(FEATURE_REMOTE_MEMORY),
    case("contract/leaks/in-segments", segments).needing(FEATURE_MAPPED_MEMORY),
    case("contract/leaks/in-teams", teams).needing(FEATURE_COLLECTIVES),
    case("contract/leaks/at-close", at_close),
];

/// The C library counts what is freed into a thread's cache as in use, so that is turned off.
const fn case(name: &'static str, body: fn(&Stage<'_>) -> Verdict) -> Case {
    Case::contract(name, Rule::Leaks, 2, body).in_processes().with(&[("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0")])
}

/// In multiples of the warm-up. A pool may well meet a new peak in three spans in a row, if the machine is busy.
const SPANS: [usize; 5] = [3, 12, 48, 64, 128];

/// What is repeated.
struct Load {
    name: &'static str,
    /// How often, to warm up.
    times: usize,
    /// The bytes that may be lost each time without notice.
    tolerance: u64,
}

/// Every rank calls this. `run` repeats the load that often, and ends in a meeting.
fn watch(stage: &Stage<'_>, Load { name, times, tolerance }: Load, mut run: impl FnMut(usize) -> Verdict) -> Verdict {
    const KINDS: [&str; 4] = ["bytes of the heap", "bytes of address space", "descriptors", "threads"];
    let measure = || {
        let Usage { heap, address_space, descriptors, threads, .. } = Usage::now();
        [heap, address_space, descriptors, threads]
    };
    run(times)?;
    let (mut suspected, mut before) = ([true; KINDS.len()], measure());
    for (span, times) in SPANS.map(|multiple| multiple * times).into_iter().enumerate() {
        run(times)?;
        let (now, bytes) = (measure(), (tolerance * times as u64).max(2048));
        let growth: [u64; KINDS.len()] = std::array::from_fn(|kind| now[kind].saturating_sub(before[kind]));
        suspected = std::array::from_fn(|kind| suspected[kind] && growth[kind] >= [bytes, bytes, 1, 1][kind]);
        if let Some(kind) = suspected.iter().position(|it| *it) {
            let (grown, kind) = (growth[kind], KINDS[kind]);
            ensure!(
                span + 1 < SPANS.len(),
                "the process keeps growing: the last {times} {name} took {grown} more {kind}"
            );
        }
        if !stage.exchange_idly(&suspected.contains(&true))?.contains(&true) {
            break;
        }
        before = now;
    }
    Ok(())
}

fn messages(stage: &Stage<'_>) -> Verdict {
    let (mut end, other) = (stage.join()?, 1 - stage.rank);
    let (length, long) = (end.mixed_lengths(), flood_length(&end));
    watch(stage, Load { name: "messages", times: stage.scaled(400, 10_000), tolerance: 1 }, |times| {
        (0..times / 200).try_for_each(|_| stream(&mut end, (true, true), 200, length))?;
        end.drain().and_then(|()| end.meet())
    })?;
    let delay = stage.scaled(Duration::ZERO, A_WHILE);
    watch(stage, Load { name: "full queues", times: stage.scaled(1, 2), tolerance: 2048 }, |times| {
        for _ in 0..times {
            let count = fill(&mut end)?;
            // A transport that resends does so meanwhile, and the receiver then meets duplicates.
            match stage.rank {
                0 => end.serve_for(delay)?,
                _ => stage.idle_for(delay),
            }
            (0..count).filter(|_| stage.rank == 1).try_for_each(|_| end.expect(0, long))?;
        }
        end.drain().and_then(|()| end.meet())
    })?;
    end.wait = Wait::Sleeping;
    watch(stage, Load { name: "sleeps", times: stage.scaled(40, 1000), tolerance: 1 }, |times| {
        (0..times).try_for_each(|_| end.greet(other)).and_then(|()| end.meet())
    })?;
    end.finish()
}

/// Registrations come at ever new addresses, and in the full run outnumber what 16 bits count.
fn remote_memory(stage: &Stage<'_>) -> Verdict {
    let mut end = stage.join()?;
    let (pages, mut made) = (Pages::new(1 << 16)?, 0);
    watch(stage, Load { name: "registrations", times: stage.scaled(200, 17_000), tolerance: 1 }, |times| {
        for _ in 0..times {
            made += 1;
            let region = end.register(pages.part(made % 60_000..made % 60_000 + 1 + made % 5000), true)?;
            end.backend.deregister(region.number)?;
        }
        end.meet()
    })?;
    let mut batches = Batches::new(&mut end)?;
    watch(stage, Load { name: "puts, flushes and gets", times: stage.scaled(100, 5000), tolerance: 1 }, |times| {
        batches.run(&mut end, times)
    })?;
    watch(stage, Load { name: "regions that a peer has used", times: stage.scaled(4, 100), tolerance: 16 }, |times| {
        for _ in 0..times {
            let mut used = Batches::new(&mut end)?;
            used.run(&mut end, 1)?;
            end.withdraw(used.own)?;
        }
        end.meet()
    })?;
    pages.free()?;
    end.finish_with(batches.own)
}

fn segments(stage: &Stage<'_>) -> Verdict {
    let (mut end, other) = (stage.join()?, 1 - stage.rank);
    watch(stage, Load { name: "segments", times: stage.scaled(20, 1000), tolerance: 4 }, |times| {
        for _ in 0..times / 20 {
            let made = (0..20).map(|_| end.create_segment(10_000)).collect::<Verdict<Vec<_>>>()?;
            let (mut mapped, names): (Vec<_>, Vec<_>) = made.into_iter().unzip();
            for name in &end.exchange(&names)?[other as usize] {
                mapped.push(end.map(other, name, 10_000)?);
            }
            end.meet()?;
            mapped.into_iter().try_for_each(|segment| end.unmap(segment))?;
        }
        end.meet()
    })?;
    end.finish()
}

fn teams(stage: &Stage<'_>) -> Verdict {
    let (mut end, mut rng) = (stage.join()?, stage.rng());
    let mut run = |end: &mut Endpoint<'_>, team: &mut crate::team::Team, times| {
        (0..times).try_for_each(|_| team.run(end, Plan::draw(end, &mut rng, 20)).map(drop))
    };
    let mut team = form_ordinary(&mut end, &[1, 0], 20 * ELEMENT)?;
    watch(stage, Load { name: "collectives", times: stage.scaled(100, 5000), tolerance: 1 }, |times| {
        run(&mut end, &mut team, times).and_then(|()| end.meet())
    })?;
    team.disband(&mut end)?;
    watch(stage, Load { name: "teams", times: stage.scaled(4, 100), tolerance: 16 }, |times| {
        for _ in 0..times {
            let mut team = form_ordinary(&mut end, &[1, 0], 20 * ELEMENT)?;
            run(&mut end, &mut team, 2)?;
            team.disband(&mut end)?;
        }
        end.meet()
    })?;
    end.finish()
}

/// Each instance is connected and used. libfabric and UCX themselves lose a kilobyte or so with each.
fn at_close(stage: &Stage<'_>) -> Verdict {
    watch(stage, Load { name: "instances that were closed", times: stage.scaled(1, 2), tolerance: 3072 }, |times| {
        (0..times).try_for_each(|_| Traffic::play(stage, vec![stage.join()?], mesh, (20, 4)))?;
        stage.meet_idly()
    })
}
