//! Very many short puts, flushes, gets and atomics from rank 0 to rank 1, in batches that are in flight together.

use weft_backend::table::ATOMIC_ADD;

use crate::Rule;
use crate::access::{Access, Change, Exposed, Region};
use crate::case::{Verdict, ensure};
use crate::data::{fill, holds, spoil};
use crate::endpoint::Endpoint;

const BATCH: usize = 50;
/// A slot holds a counter, an atomic's former value, and a block.
const BLOCK: usize = 24;
const SLOT: usize = 16 + BLOCK;

pub struct Batches {
    pub own: Exposed,
    theirs: Region,
    done: u64,
}

impl Batches {
    pub fn new(end: &mut Endpoint<'_>) -> Verdict<Self> {
        let own = end.expose(BATCH * SLOT, true)?;
        Ok(Self { theirs: end.trade(&own.region, 1)?, own, done: 0 })
    }

    /// Both ranks call this. It makes at least `count` calls of each kind.
    pub fn run(&mut self, end: &mut Endpoint<'_>, count: usize) -> Verdict {
        let Self { own: Exposed { pages, region }, theirs, done } = self;
        let adds = end.can.has_atomic(ATOMIC_ADD, 8);
        let spots = |slot: usize| ((&*region, slot * SLOT + 16), (&*theirs, slot * SLOT + 16));
        for _ in (0..count.div_ceil(BATCH)).filter(|_| end.stage.rank == 0) {
            let (label, token) = (*done << 8, |slot: usize, kind: u64| *done << 16 | kind << 8 | slot as u64);
            for slot in 0..BATCH {
                let (here, there) = spots(slot);
                fill(label | slot as u64, pages.at(here.1, BLOCK));
                end.start(1, Access::Put { here, there, length: BLOCK }, token(slot, 0))?;
            }
            (0..BATCH).try_for_each(|slot| end.start(1, Access::Flush, token(slot, 1)))?;
            end.complete("a batch of puts and flushes")?;
            spoil(pages.all());
            for slot in 0..BATCH {
                let (here, there) = spots(slot);
                end.start(1, Access::Get { here, there, length: BLOCK }, token(slot, 2))?;
                if adds {
                    let change = Change { width: 8, op: ATOMIC_ADD, operand: 1, expected: 0 };
                    let before = pages.part(slot * SLOT + 8..slot * SLOT + 16).cast();
                    end.start(1, Access::Atomic { there: (theirs, slot * SLOT), change, before }, token(slot, 3))?;
                }
            }
            end.complete("a batch of gets")?;
            for slot in 0..BATCH {
                let what = format_args!("get {} of what had been put and flushed", *done as usize * BATCH + slot);
                holds(what, pages.at(slot * SLOT + 16, BLOCK), label | slot as u64)?;
                let former: u64 = bytemuck::pod_read_unaligned(pages.at(slot * SLOT + 8, 8));
                ensure!(Rule::AtomicResults => !adds || former == *done, "after {done} additions of 1, a word was {former}");
            }
            *done += 1;
        }
        end.meet()
    }
}
