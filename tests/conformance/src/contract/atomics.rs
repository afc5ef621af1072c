//! Atomics on words of rank 0, which polls meanwhile.

use weft_backend::table::*;

use crate::access::{Access, Change, Spot};
use crate::case::{Verdict, ensure};
use crate::data::same;
use crate::endpoint::Endpoint;
use crate::pages::Pages;
use crate::stage::Stage;
use crate::{Case, Rule};

pub const CASES: &[Case] = &[
    Case::contract("contract/atomics/each-operation", Rule::AtomicResults, 2, each_operation).needing(FEATURE_ATOMICS),
    Case::contract("contract/atomics/contention", Rule::Atomicity, 4, contention).needing(FEATURE_ATOMICS),
    Case::contract("contract/atomics/neighbours", Rule::Atomicity, 4, neighbours).needing(FEATURE_ATOMICS),
];

impl Endpoint<'_> {
    /// Returns the former value.
    pub fn atomic(&mut self, to: u32, there: Spot<'_>, change: Change) -> Verdict<u64> {
        // If the rank fails, the backend may still write to it.
        let before = Box::into_raw(Box::new(0));
        self.perform(to, Access::Atomic { there, change, before })?;
        // SAFETY: it was a box, and the atomic has ended.
        Ok(*unsafe { Box::from_raw(before) })
    }
}

fn read(word: &[u8]) -> u64 {
    match word.len() {
        4 => bytemuck::pod_read_unaligned::<u32>(word).into(),
        _ => bytemuck::pod_read_unaligned(word),
    }
}

/// Both ranks follow the operations in a model of the memory. Values are often those at which a carry or a sign shows.
fn each_operation(stage: &Stage<'_>) -> Verdict {
    const EDGES: [u64; 8] = [0, 1, 1 << 31, (1 << 31) - 1, (1 << 32) - 1, 1 << 32, 1 << 63, u64::MAX];
    let (mut end, mut rng) = (stage.join()?, stage.rng());
    let mut own = end.expose(32, true)?;
    rng.fill(own.pages.all());
    let (mut model, target) = (own.pages.all().to_vec(), end.trade(&own.region, 0)?);
    for _ in 0..stage.scaled(280, 7000) {
        let (op, width) = (rng.u32(..7), if rng.bool() { 4 } else { 8 });
        if !end.can.has_atomic(op, width as u32) {
            continue;
        }
        let (offset, mask) = (rng.usize(..32 / width) * width, u64::MAX >> (64 - 8 * width));
        let word = &mut model[offset..][..width];
        let (old, operand) =
            (read(word), mask & if rng.bool() { rng.u64(..) } else { EDGES[rng.usize(..EDGES.len())] });
        let expected = if rng.bool() { old } else { old ^ 1 << rng.usize(..8 * width) };
        let swapped = if old == expected { operand } else { old };
        let new = [old, operand, old.wrapping_add(operand), old & operand, old | operand, old ^ operand, swapped];
        match width {
            4 => word.copy_from_slice(&(new[op as usize] as u32).to_ne_bytes()),
            _ => word.copy_from_slice(&new[op as usize].to_ne_bytes()),
        }
        if stage.rank == 1 {
            let former = end.atomic(0, (&target, offset), Change { width: width as u32, op, operand, expected })?;
            ensure!(former == old, "a {} of {width} bytes gave {former:#x}, not {old:#x}", ATOMIC_NAMES[op as usize]);
        }
    }
    end.meet()?;
    if stage.rank == 0 {
        same("the words in the end", own.pages.all(), &model)?;
    }
    end.finish_with(own)
}

/// Each operation leaves a value that no other does, so each former value must be seen just once. Additions and swaps are
/// all in flight together.
fn contention(stage: &Stage<'_>) -> Verdict {
    let (mut end, turns) = (stage.join()?, stage.scaled(40, 2000));
    let (mut own, mut formers) = (end.expose(48, true)?, Pages::new(8 * turns)?);
    let target = end.trade(&own.region, 0)?;
    let kinds =
        [8, 4].into_iter().flat_map(|width| [ATOMIC_ADD, ATOMIC_SWAP, ATOMIC_COMPARE_AND_SWAP].map(|op| (width, op)));
    for (place, (width, op)) in kinds.enumerate() {
        if !end.can.has_atomic(op, width) {
            continue;
        }
        let (there, mut guess, mut failures) = ((&target, 8 * place), 0, 0);
        for turn in (0..turns).filter(|_| stage.rank != 0) {
            let ticket = ((stage.rank as usize - 1) * turns + turn + 1) as u64;
            let change = |expected| Change { width, op, operand: if op == ATOMIC_ADD { 1 } else { ticket }, expected };
            if op == ATOMIC_COMPARE_AND_SWAP {
                while let former = end.atomic(0, there, change(guess))?
                    && former != guess
                {
                    (guess, failures) = (former, failures + 1);
                    ensure!(failures <= 3 * turns, "compare_and_swap has failed more often than the word has changed");
                }
                formers.at(8 * turn, 8).copy_from_slice(&std::mem::replace(&mut guess, ticket).to_ne_bytes());
            } else {
                let before = formers.part(8 * turn..8 * turn + 8).cast();
                end.start(0, Access::Atomic { there, change: change(0), before }, turn as u64)?;
            }
        }
        end.complete("the atomics")?;
        let seen: Vec<u64> = formers.all().chunks(8).map(read).filter(|_| stage.rank != 0).collect();
        let mut all = end.exchange(&seen)?.concat();
        all.push(read(own.pages.at(8 * place, width as usize)));
        all.sort_unstable();
        if let Some((due, value)) = (0..).zip(all).find(|(due, value)| stage.rank == 0 && due != value) {
            let (name, how) =
                (ATOMIC_NAMES[op as usize], if value < due { "twice" } else { "in place of a lower one" });
            return Err(format!("under contention, {name} of {width} bytes gave the former value {value} {how}").into());
        }
    }
    formers.free()?;
    end.finish_with(own)
}

/// Each rank owns some bits of eight bytes, and changes them by atomics of 4 bytes, or of 8. No other rank may undo that.
fn neighbours(stage: &Stage<'_>) -> Verdict {
    let (mut end, mut rng) = (stage.join()?, stage.rng());
    let own = end.expose(16, true)?;
    let target = end.trade(&own.region, 0)?;
    for (width, offset) in [(4, 4 * (stage.rank as usize % 2)), (8, 8)] {
        let mut ops = vec![ATOMIC_AND, ATOMIC_OR, ATOMIC_XOR, ATOMIC_READ];
        ops.retain(|op| end.can.has_atomic(*op, width));
        let (mine, mut model) = (0xff << (8 * stage.rank), 0);
        for _ in (0..stage.scaled(60, 3000)).filter(|_| stage.rank != 0) {
            let (Some(&op), bits) = (rng.choice(&ops), rng.u64(..) & mine) else { break };
            let operand = if op == ATOMIC_AND { bits | !mine & u64::MAX >> (64 - 8 * width) } else { bits };
            let former = end.atomic(0, (&target, offset), Change { width, op, operand, expected: 0 })? & mine;
            ensure!(former == model, "bits that only this rank changes were {former:#x}, not {model:#x}");
            model = match op {
                ATOMIC_AND => model & bits,
                ATOMIC_OR => model | bits,
                ATOMIC_XOR => model ^ bits,
                _ => model,
            };
        }
        end.meet()?;
    }
    end.finish_with(own)
}
