//! The first level: the contract's rules, each checked through the C table and without the core.

mod atomics;
mod life;
mod memory;
mod messages;
mod pressure;
mod segments;
mod sleep;
mod teams;

use crate::Case;

pub const TOPICS: &[&[Case]] = &[
    life::OPENING,
    messages::CASES,
    pressure::CASES,
    sleep::CASES,
    life::ENDING,
    memory::CASES,
    atomics::CASES,
    segments::CASES,
    teams::CASES,
];
