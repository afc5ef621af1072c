//! A mixed load between instances: messages both ways, and puts, flushes, gets and atomics where they are claimed.
//!
//! Each instance has a slot in the region of each of its partners. In one round it puts a block there, flushes, gets the
//! block back, and adds 1 to the slot's counter. So a request that is lost, repeated or late shows as a wrong value.

use weft_backend::Outcome;
use weft_backend::table::{ATOMIC_ADD, FEATURE_REMOTE_MEMORY};

use crate::access::{Access, Change, Exposed, Region};
use crate::case::{Verdict, ensure};
use crate::data::{fill, holds, scramble, spoil};
use crate::endpoint::{self, Endpoint};
use crate::stage::Stage;
use crate::{Rule, wait};

/// The longest put and get.
const BLOCK: usize = 6000;
/// A slot holds the partner's counter and block, and then this side's former value and block.
const COUNTER: usize = 0;
const THEIRS: usize = 8;
const BEFORE: usize = THEIRS + BLOCK;
const OURS: usize = BEFORE + 8;
const SLOT: usize = OURS + BLOCK;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Put,
    Flush,
    Get,
    Add,
}

struct Partner {
    place: u32,
    /// Its region, and this instance's slot in that. `None` without remote memory, or once it has been refused.
    memory: Option<(Region, usize)>,
    messages_to_send: u32,
    messages_to_take: u32,
    /// Steps begun, and due.
    steps: (u64, u64),
    under_way: Option<Step>,
    /// The label and length of the last put.
    block: (u64, usize),
    added: u64,
}

/// One instance's part of the load.
pub struct Traffic {
    own: Option<Exposed>,
    partners: Vec<Partner>,
}

/// Everyone deals with everyone.
pub fn mesh(place: u32, places: u32) -> Vec<u32> {
    (0..places).filter(|other| *other != place).collect()
}

/// Everyone deals with place 0.
pub fn star(place: u32, places: u32) -> Vec<u32> {
    if place == 0 { (1..places).collect() } else { vec![0] }
}

impl Endpoint<'_> {
    /// Gives the length of the message with each number. They are mostly short, since transports often take different paths
    /// for short and long ones.
    pub fn mixed_lengths(&self) -> impl Fn(u32) -> usize + Copy + use<> {
        let (salt, most) = (self.stage.rng().u64(..), self.can.max_message.min(20_000));
        move |number| {
            let random = scramble(salt ^ u64::from(number)) as usize;
            8 + (random >> 20) % (if random >> 60 == 0 { most - 7 } else { 100 })
        }
    }
}

impl Traffic {
    /// Every rank calls this, with all its instances. `partners` lists the places that a place deals with, in order.
    pub fn prepare(
        stage: &Stage<'_>,
        ends: &mut [Endpoint<'_>],
        partners: fn(u32, u32) -> Vec<u32>,
    ) -> Verdict<Vec<Self>> {
        let mut all = Vec::new();
        for end in ends.iter_mut() {
            let slots = partners(end.place, end.places()).len();
            let own = end.can.has(FEATURE_REMOTE_MEMORY).then(|| end.expose(slots * SLOT, true)).transpose()?;
            all.push(Self { own, partners: Vec::new() });
        }
        let regions: Vec<_> = all.iter().map(|it| it.own.as_ref().map(|own| own.region.clone())).collect();
        let regions = stage.exchange(&regions, || wait::meet(stage, ends))?.concat();
        for (traffic, end) in all.iter_mut().zip(ends) {
            traffic.partners.extend(partners(end.place, end.places()).into_iter().map(|place| Partner {
                place,
                memory:
                    regions[place as usize].clone().zip(partners(place, end.places()).binary_search(&end.place).ok()),
                messages_to_send: 0,
                messages_to_take: 0,
                steps: (0, 0),
                under_way: None,
                block: (0, 0),
                added: 0,
            }));
        }
        Ok(all)
    }

    /// Adds this many messages each way, and this many of the four steps of a round, with each partner.
    pub fn order(&mut self, messages: u32, steps: u64) {
        for partner in &mut self.partners {
            partner.messages_to_send += messages;
            partner.messages_to_take += messages;
            partner.steps.1 += steps;
        }
    }

    /// Does all that can be done without a `poll`. True when all that was ordered is done and drained.
    pub fn advance(&mut self, end: &mut Endpoint<'_>) -> Verdict<bool> {
        let (mut is_done, length) = (true, end.mixed_lengths());
        for (slot, partner) in self.partners.iter_mut().enumerate() {
            let place = partner.place;
            if let Some(own) = &mut self.own {
                is_done &= partner.access(end, own, slot)?;
            }
            while partner.messages_to_send > 0 && end.try_send(place, length(end.sent(place)))? {
                partner.messages_to_send -= 1;
            }
            while partner.messages_to_take > 0 && end.take(place, length(end.received(place)))? {
                partner.messages_to_take -= 1;
            }
            is_done &= partner.messages_to_send + partner.messages_to_take == 0;
        }
        Ok(is_done && end.heard.undrained.is_empty())
    }

    /// Orders that much on each instance, and waits until it is done.
    pub fn run(all: &mut [Self], ends: &mut [Endpoint<'_>], messages: u32, steps: u64) -> Verdict {
        all.iter_mut().for_each(|traffic| traffic.order(messages, steps));
        wait::until_each(ends, "the end of the messages and transfers", |index, end| all[index].advance(end))
    }

    /// Closes the regions, once all ranks are done with them.
    pub fn end(stage: &Stage<'_>, all: Vec<Self>, ends: &mut [Endpoint<'_>]) -> Verdict {
        wait::meet(stage, ends)?;
        all.into_iter().zip(ends).try_for_each(|(traffic, end)| traffic.own.map_or(Ok(()), |own| end.withdraw(own)))
    }

    /// A whole case: prepares the load, runs it, and closes the instances.
    pub fn play(
        stage: &Stage<'_>,
        mut ends: Vec<Endpoint<'_>>,
        partners: fn(u32, u32) -> Vec<u32>,
        (messages, steps): (u32, u64),
    ) -> Verdict {
        let mut all = Self::prepare(stage, &mut ends, partners)?;
        Self::run(&mut all, &mut ends, messages, steps)?;
        Self::end(stage, all, &mut ends)?;
        endpoint::finish(stage, ends)
    }
}

impl Partner {
    /// Takes the steps that are due, one at a time. True when none is left.
    fn access(&mut self, end: &mut Endpoint<'_>, own: &mut Exposed, slot: usize) -> Verdict<bool> {
        let (token, at, place) = (scramble(slot as u64), slot * SLOT, self.place);
        while let Some((region, their_slot)) = &self.memory {
            if end.heard.in_flight.contains(&token) {
                return Ok(false);
            }
            let (label, length) = self.block;
            match self.under_way.take() {
                Some(Step::Put) => spoil(own.pages.at(at + OURS, length)),
                Some(Step::Get) => {
                    let what = format_args!("a get of the {length} bytes that were put to rank {place} and flushed");
                    holds(what, own.pages.at(at + OURS, length), label)?;
                }
                Some(Step::Add) => {
                    let (former, due) = (bytemuck::pod_read_unaligned::<u64>(own.pages.at(at + BEFORE, 8)), self.added);
                    ensure!(Rule::AtomicResults => former == due, "after {due} additions of 1, rank {place} had {former}");
                    self.added += 1;
                }
                Some(Step::Flush) | None => {}
            }
            if self.steps.0 == self.steps.1 {
                break;
            }
            let step = [Step::Put, Step::Flush, Step::Get, Step::Add][self.steps.0 as usize % 4];
            let (here, there) = ((&own.region, at + OURS), (region, their_slot * SLOT + THEIRS));
            let access = match step {
                Step::Put => {
                    let label = scramble(u64::from(end.place) << 40 | u64::from(place) << 20) ^ self.steps.0;
                    let length = 1 + (scramble(label) >> 32) as usize % BLOCK.min(end.can.max_transfer);
                    self.block = (label, length);
                    fill(label, own.pages.at(at + OURS, length));
                    Access::Put { here, there, length }
                }
                Step::Flush => Access::Flush,
                Step::Get => Access::Get { here, there, length },
                Step::Add if end.can.has_atomic(ATOMIC_ADD, 8) => Access::Atomic {
                    there: (region, their_slot * SLOT + COUNTER),
                    change: Change { width: 8, op: ATOMIC_ADD, operand: 1, expected: 0 },
                    before: own.pages.part(at + BEFORE..at + OURS).cast(),
                },
                Step::Add => {
                    self.steps.0 += 1;
                    continue;
                }
            };
            match end.attempt(place, access, token)? {
                Outcome::Busy => return Ok(false),
                Outcome::Refused => self.memory = None,
                Outcome::Done | Outcome::Started => (self.under_way, self.steps.0) = (Some(step), self.steps.0 + 1),
            }
            end.stage.venue.advance();
        }
        Ok(true)
    }
}
