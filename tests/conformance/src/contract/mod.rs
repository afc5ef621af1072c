//! The first level: the contract's rules, each checked through the C table and without the core.

mod atomics;
mod closing;
mod deaths;
mod endurance;
mod flush;
mod leaks;
mod memory;
mod messages;
mod offload;
mod opening;
mod overflow;
mod peers;
mod pressure;
mod regions;
mod segments;
mod sleep;
mod teams;
mod threads;

use crate::Case;

pub const TOPICS: &[&[Case]] = &[
    opening::CASES,
    messages::CASES,
    peers::CASES,
    pressure::CASES,
    sleep::CASES,
    overflow::CASES,
    threads::CASES,
    closing::CASES,
    deaths::CASES,
    memory::CASES,
    flush::CASES,
    regions::CASES,
    atomics::CASES,
    offload::CASES,
    segments::CASES,
    teams::CASES,
    leaks::CASES,
    endurance::CASES,
];
