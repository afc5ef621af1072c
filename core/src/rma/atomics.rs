//! Accumulates and locks that the network card carries out, with no call of their target.
//!
//! The card's atomics are not atomic against the processor's, so ranks reach their own node's words this way too. They
//! are unordered, so an element waits while an earlier one is in flight to the same word. An operation that the card
//! lacks is a loop of compare-and-swap.

use std::collections::VecDeque;

use hashbrown::{HashMap, HashSet};
use slab::Slab;
use weft_backend::table::{
    ATOMIC_ADD, ATOMIC_AND, ATOMIC_COMPARE_AND_SWAP, ATOMIC_OR, ATOMIC_READ, ATOMIC_SWAP, ATOMIC_XOR,
};
use weft_backend::{Atomic, Capabilities, Outcome, Peer};

use super::card_lock::{Locking, Unlocking};
use super::{Exposure, Rma};
use crate::datatype::Buffer;
use crate::net::{MemoryKey, Net, Transport};
use crate::reduction::{Builtin, Reducer};
use crate::{Request, Result, error};

/// Tells these tokens from those of transfers.
const CLIENT: u64 = 3;
/// The most elements in flight to one target.
const DEPTH: usize = 32;

/// What an accumulate does to each element.
pub enum Change {
    Combine(Builtin, Reducer),
    SwapIf { expected: u64 },
}

pub enum Values {
    /// Of a single element. It is a copy, since programs fetch into the very word that holds the operand.
    One(u64),
    Many(Buffer),
}

/// An accumulate on consecutive, aligned words.
pub struct Update {
    pub change: Change,
    pub operands: Values,
    /// Empty unless it fetches.
    pub result: Buffer,
    pub length: usize,
    /// The bytes that have been started, and those that have ended.
    pub started: usize,
    pub ended: usize,
}

pub enum Task {
    Update(Update),
    Lock(Locking),
    Unlock(Unlocking),
}

/// One or more atomics on a target's words from `address` on. Its end counts `request` down by one.
pub struct Job {
    pub peer: Peer,
    pub key: MemoryKey,
    pub address: u64,
    pub width: u32,
    pub request: Request,
    pub task: Task,
}

/// One atomic, on the word at `offset` of its job.
#[derive(Clone, Copy)]
pub struct Step {
    pub offset: usize,
    pub op: u32,
    pub operand: u64,
    pub expected: u64,
}

impl Step {
    pub fn new(offset: usize, op: u32, operand: u64) -> Self {
        Self { offset, op, operand, expected: 0 }
    }
}

/// What follows a step's end.
pub enum Next {
    Step(Step),
    /// Other steps of the job are under way, or have yet to start.
    Wait,
    End,
}

struct Call {
    job: usize,
    step: Step,
    state: CallState,
    /// The backend writes here, so it must not move.
    before: Box<u64>,
}

#[derive(PartialEq, Eq)]
enum CallState {
    Unposted,
    InFlight,
    Complete,
}

/// The updates for one peer.
#[derive(Default)]
struct Line {
    /// The jobs that have elements to start, in the order of issue.
    waiting: VecDeque<usize>,
    /// The words with an element in flight, and whether that is a sum that fetches nothing. Those may overtake each other.
    busy: Vec<(u64, bool)>,
}

#[derive(Default)]
pub struct Atomics {
    jobs: Slab<Job>,
    calls: Slab<Call>,
    /// The calls that wait for this rank, not for a completion.
    ready: VecDeque<usize>,
    lines: HashMap<Peer, Line>,
    /// The ranks of this node, itself included, that the netmod has been connected to for atomics alone.
    pub neighbours: HashSet<Peer>,
}

fn to_word(bytes: &[u8]) -> u64 {
    match bytes.len() {
        4 => bytemuck::pod_read_unaligned::<u32>(bytes).into(),
        _ => bytemuck::pod_read_unaligned(bytes),
    }
}

/// The word is in the first `width` bytes.
fn to_bytes(word: u64, width: u32) -> [u8; 8] {
    if width == 4 { bytemuck::cast([word as u32, 0]) } else { word.to_ne_bytes() }
}

/// The word of `width` bytes at `offset` of a buffer.
pub fn word_in(buffer: &Buffer, offset: usize, width: u32) -> u64 {
    let bytes = &mut [0; 8][..width as usize];
    buffer.pack(offset, bytes);
    to_word(bytes)
}

impl Update {
    fn operand(&self, offset: usize, width: u32) -> u64 {
        match &self.operands {
            Values::One(word) => *word,
            Values::Many(buffer) => word_in(buffer, offset, width),
        }
    }

    fn is_blind_sum(&self) -> bool {
        matches!(self.change, Change::Combine(Builtin::Sum, _)) && self.result.is_empty()
    }

    /// The compare-and-swap that applies an element to a word that holds `guess`.
    fn attempt(&self, reducer: &Reducer, (offset, width): (usize, u32), guess: u64) -> Step {
        let (mut word, operand) = (to_bytes(guess, width), to_bytes(self.operand(offset, width), width));
        let cell = word.as_mut_ptr();
        // SAFETY: both arrays hold one element.
        unsafe { reducer.combine(cell, operand.as_ptr(), cell, width as usize) };
        Step { offset, op: ATOMIC_COMPARE_AND_SWAP, operand: to_word(&word[..width as usize]), expected: guess }
    }

    fn first_step(&self, can: &Capabilities, offset: usize, width: u32) -> Step {
        let operand = self.operand(offset, width);
        let (builtin, reducer) = match &self.change {
            &Change::SwapIf { expected } => return Step { offset, op: ATOMIC_COMPARE_AND_SWAP, operand, expected },
            Change::Combine(builtin, reducer) => (builtin, reducer),
        };
        let op = match builtin {
            Builtin::NoOp => Some(ATOMIC_READ),
            Builtin::Replace => Some(ATOMIC_SWAP),
            Builtin::Sum => Some(ATOMIC_ADD),
            Builtin::Band => Some(ATOMIC_AND),
            Builtin::Bor => Some(ATOMIC_OR),
            Builtin::Bxor => Some(ATOMIC_XOR),
            _ => None,
        };
        let op = op.filter(|op| can.has_atomic(*op, width));
        op.map_or_else(|| self.attempt(reducer, (offset, width), 0), |op| Step::new(offset, op, operand))
    }

    /// Another attempt, if a guess was wrong and the word must change.
    fn retry(&self, step: Step, width: u32, before: u64) -> Option<Step> {
        let Change::Combine(_, reducer) = &self.change else { return None };
        let has_missed = step.op == ATOMIC_COMPARE_AND_SWAP && before != step.expected;
        has_missed.then(|| self.attempt(reducer, (step.offset, width), before)).filter(|step| step.operand != before)
    }
}

impl Atomics {
    #[inline]
    pub fn has_work(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn add(&mut self, net: &mut Net, transport: &mut Transport, job: Job) -> Result<()> {
        let (peer, netmod) = (job.peer, transport.netmod()?);
        net.note_work();
        let id = self.jobs.insert(job);
        match &self.jobs[id].task {
            Task::Lock(locking) => locking.first_steps().into_iter().for_each(|step| self.call(id, step)),
            Task::Unlock(unlocking) => self.call(id, unlocking.step()),
            Task::Update(_) => {
                self.lines.entry(peer).or_default().waiting.push_back(id);
                self.start_elements(peer, transport.backend(netmod).capabilities());
            }
        }
        Ok(())
    }

    fn call(&mut self, job: usize, step: Step) {
        self.ready.push_back(self.calls.insert(Call { job, step, state: CallState::Unposted, before: Box::new(0) }));
    }

    /// Starts a peer's next elements, up to the first that has to wait.
    fn start_elements(&mut self, peer: Peer, can: &Capabilities) {
        while let Some(line) = self.lines.get_mut(&peer).filter(|line| line.busy.len() < DEPTH) {
            let Some(&id) = line.waiting.front() else {
                line.busy.is_empty().then(|| self.lines.remove(&peer));
                return;
            };
            let Job { address, width, task: Task::Update(ref mut update), .. } = self.jobs[id] else { return };
            let (word, is_blind) = (address + update.started as u64, update.is_blind_sum());
            if line.busy.iter().any(|(other, both)| *other == word && !(is_blind && *both)) {
                return;
            }
            line.busy.push((word, is_blind));
            let step = update.first_step(can, update.started, width);
            update.started += width as usize;
            (update.started == update.length).then(|| line.waiting.pop_front());
            self.call(id, step);
        }
    }

    /// False if the token is not that of a call under way here.
    pub fn completed(&mut self, net: &mut Net, token: u64) -> bool {
        let id = token as u32 as usize;
        let is_awaited = |call: &&mut Call| token >> 32 == CLIENT && call.state == CallState::InFlight;
        let Some(call) = self.calls.get_mut(id).filter(is_awaited) else { return false };
        call.state = CallState::Complete;
        self.ready.push_back(id);
        net.note_work();
        true
    }

    pub fn peers_in_flight(&self) -> impl Iterator<Item = Peer> {
        self.calls
            .iter()
            .filter(|(_, call)| call.state == CallState::InFlight)
            .map(|(_, call)| self.jobs[call.job].peer)
    }

    /// Gives the backend each call that is ready, and follows up those that have ended.
    fn advance(&mut self, windows: &mut Slab<Exposure>, net: &mut Net, transport: &mut Transport) -> Result<()> {
        let netmod = transport.netmod()?;
        let backend = transport.backend(netmod);
        for _ in 0..self.ready.len() {
            let Some(id) = self.ready.pop_front() else { break };
            let call = &mut self.calls[id];
            if call.state == CallState::Unposted {
                let (&Job { peer, address, width, ref key, .. }, Step { offset, op, operand, expected }) =
                    (&self.jobs[call.job], call.step);
                let (remote, before, token) =
                    (address + offset as u64, &raw mut *call.before, CLIENT << 32 | id as u64);
                let (key, key_length) = (key.as_ptr(), key.len());
                let atomic = Atomic { peer, remote, key, key_length, width, op, operand, expected, before, token };
                // SAFETY: the word lies in a window's region, and the call stays until it has ended.
                match unsafe { backend.atomic(&atomic) }? {
                    Outcome::Done => {}
                    Outcome::Started => {
                        call.state = CallState::InFlight;
                        net.traffic.events += 1;
                        continue;
                    }
                    Outcome::Busy => {
                        self.ready.push_back(id);
                        continue;
                    }
                    Outcome::Refused => return Err(error!(Intern, "backend {} refused an atomic", backend.name())),
                }
            }
            net.traffic.events += 1;
            let Call { job, step, before, .. } = self.calls.remove(id);
            self.follow(job, (step, *before), windows, net, backend.capabilities());
        }
        Ok(())
    }

    fn follow(
        &mut self,
        id: usize,
        (step, before): (Step, u64),
        windows: &mut Slab<Exposure>,
        net: &mut Net,
        can: &Capabilities,
    ) {
        let Job { peer, address, width, request, ref mut task, .. } = self.jobs[id];
        let next = match task {
            Task::Lock(locking) => locking.follow((step, before), windows, net, (peer, request)),
            Task::Unlock(unlocking) => unlocking.follow(before, windows, net, (peer, request)),
            Task::Update(update) => update.retry(step, width, before).map(Next::Step).unwrap_or_else(|| {
                if !update.result.is_empty() {
                    update.result.unpack(step.offset, &to_bytes(before, width)[..width as usize]);
                }
                update.ended += width as usize;
                let busy = &mut self.lines.entry(peer).or_default().busy;
                let place = busy.iter().position(|(word, _)| *word == address + step.offset as u64);
                place.map(|place| busy.swap_remove(place));
                if update.ended == update.length { Next::End } else { Next::Wait }
            }),
        };
        match next {
            Next::Step(step) => self.call(id, step),
            Next::Wait => {}
            Next::End => {
                self.jobs.remove(id);
                net.ops.count_down(request, 1);
            }
        }
        self.start_elements(peer, can);
    }
}

impl Rma {
    pub(super) fn advance_atomics(&mut self, net: &mut Net, transport: &mut Transport) -> Result<()> {
        if self.atomics.has_work() { self.atomics.advance(&mut self.windows, net, transport) } else { Ok(()) }
    }
}
