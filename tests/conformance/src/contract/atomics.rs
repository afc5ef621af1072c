//! Atomics on words of rank 0, which polls meanwhile.

use weft_backend::table::*;

use super::memory::Region;
use crate::case::{Verdict, ensure};
use crate::endpoint::Endpoint;
use crate::stage::Stage;
use crate::{Case, Rule};

pub const CASES: &[Case] = &[
    Case::contract("contract/atomics/each-operation", Rule::AtomicResults, 2, each_operation).needing(FEATURE_ATOMICS),
    Case::contract("contract/atomics/contention", Rule::Atomicity, 4, contention).needing(FEATURE_ATOMICS),
];

const NAMES: [&str; 7] = ["read", "swap", "add", "and", "or", "xor", "compare-and-swap"];

/// One atomic at an offset in the region.
#[derive(Clone, Copy)]
struct Step {
    offset: usize,
    width: u32,
    op: u32,
    operand: u64,
    expected: u64,
}

impl Endpoint<'_> {
    fn claims(&self, op: u32) -> bool {
        self.can.atomics & 1 << op != 0
    }

    /// Returns the former value.
    fn atomic(&mut self, region: &Region, Step { offset, width, op, operand, expected }: Step) -> Verdict<u64> {
        let mut former = 0xdead_beef_dead_beef;
        let (peer, remote, before) = (self.peer(0)?, region.address + offset as u64, &raw mut former);
        let (key, key_length, token) = (region.key.as_ptr(), region.key.len(), 1 << 63 | u64::from(op));
        let atomic = Atomic { peer, remote, key, key_length, width, op, operand, expected, before, token };
        // SAFETY: the word lies in the region, and `former` outlives the operation, unless the rank fails.
        self.start("an atomic", token, |backend| Ok(unsafe { backend.atomic(&atomic) }?))?;
        self.complete("an atomic")?;
        Ok(former)
    }
}

/// Both ranks follow the operations in a model of the memory.
fn each_operation(stage: &Stage<'_>) -> Verdict {
    let (mut end, mut rng) = (stage.join()?, stage.rng());
    let mut model = [(); 4].map(|()| rng.u64(..));
    let mut memory = model;
    let own = end.register(bytemuck::bytes_of_mut(&mut memory), true)?;
    let target = end.trade(&own, 0)?;
    for turn in 0..280 {
        let (op, width) = (turn % 7, if rng.bool() { 4 } else { 8 });
        if !end.claims(op) {
            continue;
        }
        let (offset, mask) = (rng.usize(..32 / width) * width, u64::MAX >> (64 - 8 * width));
        let word = &mut bytemuck::bytes_of_mut(&mut model)[offset..][..width];
        let old: u64 = if width == 4 {
            u32::from_ne_bytes((*word).try_into()?).into()
        } else {
            u64::from_ne_bytes((*word).try_into()?)
        };
        let (operand, expected) =
            (rng.u64(..) & mask, if rng.bool() { old } else { old ^ 1 << rng.usize(..8 * width) });
        let swapped = if old == expected { operand } else { old };
        let new = [old, operand, old.wrapping_add(operand), old & operand, old | operand, old ^ operand, swapped];
        match width {
            4 => word.copy_from_slice(&(new[op as usize] as u32).to_ne_bytes()),
            _ => word.copy_from_slice(&new[op as usize].to_ne_bytes()),
        }
        if stage.rank == 1 {
            let former = end.atomic(&target, Step { offset, width: width as u32, op, operand, expected })?;
            ensure!(former == old, "a {} of {width} bytes gave {former:#x}, not {old:#x}", NAMES[op as usize]);
        }
    }
    end.meet()?;
    ensure!(stage.rank == 1 || memory == model, "the words are {memory:x?} in the end, not {model:x?}");
    end.finish_with(&own)
}

/// Each operation leaves a value that no other does, so each former value must be seen just once.
fn contention(stage: &Stage<'_>) -> Verdict {
    const TURNS: u64 = 40;
    let mut end = stage.join()?;
    let mut memory = [0u64; 3];
    let own = end.register(bytemuck::bytes_of_mut(&mut memory), true)?;
    let target = end.trade(&own, 0)?;
    for (place, op) in [ATOMIC_ADD, ATOMIC_SWAP, ATOMIC_COMPARE_AND_SWAP].into_iter().enumerate() {
        if !end.claims(op) {
            continue;
        }
        let (mut seen, mut guess) = (Vec::new(), 0);
        while stage.rank != 0 && (seen.len() as u64) < TURNS {
            let ticket = u64::from(stage.rank - 1) * TURNS + seen.len() as u64 + 1;
            let operand = if op == ATOMIC_ADD { 1 } else { ticket };
            let former = end.atomic(&target, Step { offset: 8 * place, width: 8, op, operand, expected: guess })?;
            if op != ATOMIC_COMPARE_AND_SWAP || std::mem::replace(&mut guess, former) == former {
                seen.push(former);
            }
        }
        let notes = end.exchange(bytemuck::cast_slice(&seen))?.concat();
        let mut all: Vec<u64> = notes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect();
        all.push(memory[place]);
        all.sort_unstable();
        if let Some((due, value)) = (0..).zip(all).find(|(due, value)| stage.rank == 0 && due != value) {
            let (name, how) = (NAMES[op as usize], if value < due { "twice" } else { "in place of a lower one" });
            return Err(format!("under contention, {name} gave the former value {value} {how}").into());
        }
    }
    end.finish_with(&own)
}
