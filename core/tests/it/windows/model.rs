//! Random accesses in random epochs, against arrays. Every rank draws the whole plan, and carries out its own part.

use fastrand::Rng;
use weft_backend::table::{FEATURE_ATOMICS, FEATURE_COLLECTIVES, FEATURE_MAPPED_MEMORY, FEATURE_REMOTE_MEMORY};
use weft_core::datatype::{Buffer, Datatype, Recipe};
use weft_core::reduction::{Builtin, Op};
use weft_core::window::{Action, Assertions, Form, LockKind};
use weft_core::{Class, Comm, Rank, Result};
use weft_sim::{Fabric, Job, seeds};

use super::{Cells, LONG, MEMORIES, Memory, over};

/// Each origin has this many slots at each target. One more slot there takes every origin's sums.
const SLOTS: usize = 3;
const SLOT: usize = 400;

#[derive(Clone, Copy, PartialEq)]
enum Verb {
    Put,
    Get,
    Accumulate(Builtin, bool),
    CompareAndSwap,
}

struct Access {
    target: u32,
    verb: Verb,
    first: usize,
    /// The target's cells, counted from `first`, and the count and datatype that describe them.
    cells: Vec<usize>,
    layout: (usize, Datatype),
    /// The origin's values lie this far apart.
    stride: usize,
    values: Vec<i64>,
    expected: [i64; 1],
    fetched: Vec<i64>,
    /// What the model says is fetched.
    before: Vec<i64>,
    request: bool,
}

fn draw(rng: &mut Rng, target: u32, verb: Verb, slot: usize) -> Access {
    let most = [1, 1, 5, 70, SLOT / 2][rng.usize(..5)];
    let count = if verb == Verb::CompareAndSwap { 1 } else { rng.usize(1..=most) };
    let (cells, layout): (Vec<usize>, _) = match if verb == Verb::CompareAndSwap { 0 } else { rng.u8(..5) } {
        0 | 1 => ((0..count).collect(), (count, LONG.clone())),
        2 => ((0..count).map(|i| 2 * i).collect(), (1, vector(count, 2))),
        3 => {
            let shifted = Recipe::Indexed { lens: vec![count], displacements: vec![count as isize], old: LONG.clone() };
            ((count..2 * count).collect(), (1, Datatype::new(shifted).unwrap()))
        }
        _ => {
            let mut cells: Vec<usize> = (0..2 * count).collect();
            rng.shuffle(&mut cells);
            cells.truncate(count);
            let displacements = cells.iter().map(|cell| *cell as isize).collect();
            (cells, (1, Datatype::new(Recipe::IndexedBlock { len: 1, displacements, old: LONG.clone() }).unwrap()))
        }
    };
    let (first, stride) = (slot * SLOT + rng.usize(..=(SLOT - 2 * count).min(3)), [1, 1, 3][rng.usize(..3)]);
    let (values, fetched) = ((0..count * stride).map(|_| rng.i64(-2..3)).collect(), vec![-9; count * stride]);
    let (expected, before, request) = ([rng.i64(-1..2)], Vec::new(), rng.u8(..4) == 0);
    Access { target, verb, first, cells, layout, stride, values, expected, fetched, before, request }
}

fn vector(count: usize, stride: usize) -> Datatype {
    Datatype::new(Recipe::Vector { count, len: 1, stride: stride as isize, old: LONG.clone() }).unwrap()
}

/// One origin's accesses in one epoch. Puts and gets have a slot each; accumulates overlap, and must keep their order.
fn plan(rng: &mut Rng, origin: u32, size: u32) -> Vec<Access> {
    use Builtin::*;
    let mut accesses = Vec::new();
    for target in 0..size {
        for slot in (0..SLOTS).map(|slot| 1 + origin as usize * SLOTS + slot) {
            match rng.u8(..5) {
                0 => accesses.push(draw(rng, target, Verb::Put, slot)),
                1 => accesses.push(draw(rng, target, Verb::Get, slot)),
                2 => accesses.extend((0..4).map(|_| {
                    let op = [Sum, Replace, Max, Bxor, NoOp][rng.usize(..5)];
                    let verb = if rng.u8(..4) == 0 {
                        Verb::CompareAndSwap
                    } else {
                        Verb::Accumulate(op, op == NoOp || rng.bool())
                    };
                    draw(rng, target, verb, slot)
                })),
                _ => {}
            }
        }
        accesses.push(draw(rng, target, Verb::Accumulate(Sum, false), 0));
    }
    accesses
}

impl Access {
    fn model(&mut self, memory: &mut [Vec<i64>]) {
        for (cell, value) in self.cells.iter().zip(self.values.iter().step_by(self.stride)) {
            let cell = &mut memory[self.target as usize][self.first + cell];
            self.before.push(*cell);
            *cell = match self.verb {
                Verb::Put | Verb::Accumulate(Builtin::Replace, _) => *value,
                Verb::Accumulate(Builtin::Sum, _) => *cell + value,
                Verb::Accumulate(Builtin::Max, _) => *value.max(cell),
                Verb::Accumulate(Builtin::Bxor, _) => *cell ^ value,
                Verb::CompareAndSwap if *cell == self.expected[0] => *value,
                _ => *cell,
            };
        }
    }

    fn perform(&mut self, cells: &Cells) -> Result<()> {
        let (window, spread) = (&cells.window, vector(self.cells.len(), self.stride));
        // SAFETY: the access outlives its epoch.
        let [values, fetched] =
            [&mut self.values, &mut self.fetched].map(|it| unsafe { Buffer::new(it.as_mut_ptr().cast(), 1, &spread) });
        let (place, expected) =
            (cells.place(self.target, self.first, self.layout.0, &self.layout.1), over(&mut self.expected));
        let op = &Op::builtin(if let Verb::Accumulate(op, _) = self.verb { op } else { Builtin::NoOp });
        let action = match self.verb {
            Verb::Put if !self.request => return window.put(&values, place),
            Verb::Get if !self.request => return window.get(&fetched, place),
            Verb::Accumulate(_, fetches) if !self.request => {
                return window.accumulate(&values, op, fetches.then_some(&fetched), place);
            }
            Verb::Put => Action::Put(&values),
            Verb::Get => Action::Get(&fetched),
            Verb::Accumulate(_, fetches) => {
                Action::Accumulate { operand: &values, op, result: fetches.then_some(&fetched) }
            }
            Verb::CompareAndSwap => Action::CompareAndSwap { new: &values, expected: &expected, result: &fetched },
        };
        let request = window.access(action, place, Form { request: self.request, notification: None })?;
        if self.request {
            window.comm().process().wait(request)?.into_result()?;
            self.values.fill(77);
            self.check();
        }
        Ok(())
    }

    fn check(&self) {
        if matches!(self.verb, Verb::Get | Verb::Accumulate(_, true) | Verb::CompareAndSwap) {
            assert_eq!(self.fetched.iter().copied().step_by(self.stride).collect::<Vec<_>>(), self.before);
        }
    }
}

pub fn follow_a_plan(world: &Comm, seed: u64, memory: Memory) -> Result<()> {
    let (size, own, rng) = (world.size(), world.rank().0, &mut Rng::with_seed(seed));
    let cells = Cells::new(world, memory, (1 + size as usize * SLOTS) * SLOT)?;
    let (window, mut model, plain) = (&cells.window, vec![vec![0; cells.count]; size as usize], Assertions::default());
    for _ in 0..3 {
        let mut plans: Vec<_> = (0..size).map(|origin| plan(rng, origin, size)).collect();
        plans.iter_mut().flatten().for_each(|access| access.model(&mut model));
        let (accesses, epoch, unchecked) = (&mut plans[own as usize], rng.u8(..4), rng.bool());
        match epoch {
            0 => window.fence(plain)?,
            1 => window.post(world.group(), plain).and_then(|()| window.start(world.group(), plain))?,
            2 => window.lock_all(unchecked)?,
            _ => {}
        }
        for target in 0..size {
            let kind = if (own + target) % 2 == 0 { LockKind::Shared } else { LockKind::Exclusive };
            (epoch == 3).then(|| window.lock(Rank(target), kind, false)).transpose()?;
            accesses
                .iter_mut()
                .filter(|access| access.target == target)
                .try_for_each(|access| access.perform(&cells))?;
            (epoch == 3).then(|| window.unlock(Rank(target))).transpose()?;
        }
        match epoch {
            0 => window.fence(plain)?,
            1 => window.complete().and_then(|()| window.wait())?,
            2 => window.flush_local_all()?,
            _ => {}
        }
        for access in accesses {
            access.values.fill(77);
            access.check();
        }
        (epoch == 2).then(|| window.flush_all()).transpose()?;
        (epoch >= 2).then(|| world.barrier()).transpose()?;
        let wrong = cells.own().iter().zip(&model[own as usize]).position(|(seen, expected)| seen != expected);
        assert_eq!(wrong, None, "the first wrong cell of {memory:?} memory, in an epoch of kind {epoch}");
        (epoch == 2).then(|| window.unlock_all()).transpose()?;
        world.barrier()?;
    }
    cells.free()
}

#[test]
fn random_accesses_in_random_epochs_match_a_model() {
    for seed in seeds(20) {
        Job::random(seed, 1 + seed as u32 % 4).run(|world| follow_a_plan(world, seed, MEMORIES[seed as usize % 5]));
    }
}

#[test]
fn every_subset_of_the_optional_groups_serves_two_nodes_of_mixed_ranks() {
    let groups = [FEATURE_REMOTE_MEMORY, FEATURE_ATOMICS, FEATURE_MAPPED_MEMORY, FEATURE_COLLECTIVES];
    for subset in 0..1u64 << groups.len() {
        let features: u32 =
            groups.iter().enumerate().filter(|(bit, _)| subset >> bit & 1 == 1).map(|(_, group)| group).sum();
        if features & (FEATURE_ATOMICS | FEATURE_REMOTE_MEMORY) != FEATURE_ATOMICS {
            let (near, mut far) = (Fabric::plain(features), Fabric::plain(features & !FEATURE_MAPPED_MEMORY));
            far.can.eager_limit = 200;
            let job = Job { near: Some(near), far: Some(far), ..Job::plain(subset, vec![0, 1, 0]) };
            job.run(|world| follow_a_plan(world, subset, MEMORIES[subset as usize % 5]));
        }
    }
}

#[test]
fn an_access_outside_its_window_or_its_epoch_fails_and_writes_nothing() {
    for seed in seeds(15) {
        Job::random(seed, 2).run(|world| {
            let (cells, other) = (Cells::new(world, MEMORIES[seed as usize % 5], 10)?, 1 - world.rank().0);
            let (window, mut ones, every_other) = (&cells.window, [1; 3], vector(3, 2));
            let (ones, sum) = (&over(&mut ones), &Op::builtin(Builtin::Sum));
            let class = |result: Result<()>| result.unwrap_err().class();
            assert_eq!(class(window.put(ones, cells.place(other, 0, 3, LONG))), Class::RmaSync);
            window.lock(Rank(other), LockKind::Shared, false)?;
            assert_eq!(class(window.put(ones, cells.place(1 - other, 0, 3, LONG))), Class::RmaSync);
            for place in [
                cells.place(other, 8, 3, LONG),
                cells.place(other, 6, 1, &every_other),
                cells.place(other, 1 << 59, 3, LONG),
            ] {
                assert_eq!(class(window.put(ones, place)), Class::RmaRange);
                assert_eq!(class(window.get(ones, place)), Class::RmaRange);
                assert_eq!(class(window.accumulate(ones, sum, None, place)), Class::RmaRange);
            }
            assert_eq!(class(window.put(ones, cells.place(other, 0, 2, LONG))), Class::Truncate);
            window.unlock(Rank(other))?;
            world.barrier()?;
            assert_eq!(cells.own(), [0; 10]);
            cells.free()
        });
    }
}

#[test]
fn an_access_to_memory_that_was_detached_since_the_origin_looked_fails_by_its_flush() {
    for seed in seeds(20) {
        Job::random(seed, 2).run(|world| {
            let (cells, other) = (Cells::new(world, Memory::Attached, 300)?, Rank(1 - world.rank().0));
            let (window, mut ones) = (&cells.window, vec![1; [1, 300][seed as usize % 2]]);
            let (place, ones) = (cells.place(other.0, 0, ones.len(), LONG), &over(&mut ones));
            window.lock_all(false)?;
            window.get(ones, place).and(window.flush(other))?;
            ones.unpack(0, &[1]);
            world.barrier()?;
            window.detach(cells.base.cast())?;
            world.barrier()?;
            let failed =
                if seed % 4 < 2 { window.put(ones, place) } else { window.get(ones, place) }.and(window.flush(other));
            assert_eq!(failed.unwrap_err().class(), Class::RmaRange);
            window.unlock_all()?;
            world.barrier()?;
            assert_eq!(cells.own(), [0; 300]);
            cells.free()
        });
    }
}
