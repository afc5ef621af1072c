//! How a VCI's communicators outlive their members: revocation, the spreading of deaths, and agreement.
//!
//! All of it is driven by notices, not by calls, so a rank goes on answering for a communicator after its own call has
//! returned, and after it has freed it. `docs/fault-tolerance.md` gives the design.

mod agreement;
mod communicator;
mod endings;
mod health;
mod members;
mod notice;

use std::collections::VecDeque;

use hashbrown::{HashMap, HashSet};
use weft_backend::Peer;

use agreement::Agreements;
pub use agreement::{Ballot, Verdict};
use communicator::Communicator;
use endings::Endings;
pub use health::{Health, HealthPointer};
pub use members::Members;
use notice::{Mailbox, Notice, Step};

use crate::net::{Net, Transport};
use crate::op::Stage;
use crate::pt2pt::{Damage, Pt2pt};
use crate::{Context, Error, Group, Request, Result, datatype::Buffer};

/// How many freed communicators are remembered, of those that may still be asked about.
const REMEMBERED: usize = 4096;

#[derive(Default)]
pub struct Survival {
    pub mailbox: Mailbox,
    pub endings: Endings,
    communicators: HashMap<Context, Communicator>,
    /// These two may name communicators that are yet to be made here.
    agreements: HashMap<Context, Agreements>,
    revoked_early: HashSet<Context>,
    /// The freed ones among `communicators`, oldest first.
    freed: VecDeque<Context>,
    /// Communicators that a call on another is making, each with that parent. They are revoked with it.
    unfinished: Vec<(Context, Context)>,
    /// The communicators whose faults have changed since they were acted on, and those that have only other news.
    damaged: Vec<Context>,
    stirred: Vec<Context>,
    /// `Obey` notices that are to be answered.
    orders: Vec<(Peer, u32)>,
    /// Teams' collectives that have been halted, each with its fault and the members that may still use its buffers.
    halted: Vec<(Request, Error, Vec<Peer>)>,
}

impl Survival {
    #[inline]
    pub fn open(&mut self, net: &mut Net, context: Context, members: Members, health: HealthPointer) {
        let is_watched = net.job().survives() && (context == Context::WORLD || !members.are_of_one_job());
        if is_watched && context != Context::WORLD {
            self.endings.join(net, &members);
        }
        let mut new = Communicator { members, health: Some(health), is_private: false, is_watched, faults: None };
        if !self.revoked_early.is_empty() && self.revoked_early.remove(&context) {
            new.faults().is_revoked = true;
        }
        if new.note_deaths(net.dead(), &self.endings) || new.is_revoked() || is_watched {
            self.damaged.push(context);
            net.note_fault();
        }
        self.communicators.insert(context, new);
    }

    /// `has_receives` says that some are still posted on it.
    #[inline]
    pub fn close(&mut self, pt2pt: &mut Pt2pt, context: Context, has_receives: bool) {
        let Some(mut freed) = self.communicators.remove(&context) else { return };
        if freed.faults.is_none() && !has_receives && !self.agreements.contains_key(&context) {
            return;
        }
        (freed.health, freed.is_watched) = (None, false);
        self.communicators.insert(context, freed);
        self.freed.push_back(context);
        if self.freed.len() > REMEMBERED
            && let Some(oldest) = self.freed.pop_front()
        {
            self.communicators.remove(&oldest);
            self.agreements.remove(&oldest);
            pt2pt.forget_damage(oldest);
        }
    }

    fn get(&mut self, context: Context) -> &mut Communicator {
        self.communicators.get_mut(&context).expect("the caller holds the communicator")
    }

    /// Has the watching of the job begin, now that its other ranks can be reached.
    pub fn join_job(&mut self, net: &mut Net) {
        if net.job().survives() {
            self.damaged.push(Context::WORLD);
            net.catch_up();
            net.note_fault();
        }
    }

    /// Makes a communicator the library's own, and ties it to `parent` until [`Survival::finish_making`].
    pub fn begin_making(&mut self, net: &mut Net, context: Context, parent: Context) {
        self.unfinished.push((context, parent));
        self.get(context).is_private = true;
        if self.get(parent).is_revoked() {
            self.revoke(net, context);
        } else if self.get(context).faults.is_some() {
            self.damaged.push(context);
            net.note_fault();
        }
    }

    pub fn finish_making(&mut self, context: Context) {
        self.unfinished.retain(|(child, _)| *child != context);
    }

    pub fn revoke(&mut self, net: &mut Net, context: Context) {
        if !std::mem::replace(&mut self.get(context).faults().is_revoked, true) {
            self.damaged.push(context);
            net.note_fault();
            let children = self.unfinished.iter().filter(|(_, parent)| *parent == context).map(|(child, _)| *child);
            children.collect::<Vec<_>>().into_iter().for_each(|child| self.revoke(net, child));
        }
    }

    pub fn is_revoked(&mut self, context: Context) -> bool {
        self.get(context).is_revoked()
    }

    /// The dead members in the order of their deaths, and how many of them are acknowledged.
    pub fn failed(&mut self, context: Context) -> (Group, usize) {
        let communicator = self.get(context);
        (communicator.failed().iter().copied().collect(), communicator.acknowledged().len())
    }

    /// Acknowledges the first `count` deaths, and returns how many are acknowledged.
    pub fn acknowledge(&mut self, net: &mut Net, context: Context, count: usize) -> usize {
        let Some(faults) = &mut self.get(context).faults else { return 0 };
        let (before, count) = (faults.acknowledged, count.clamp(faults.acknowledged, faults.failed.len()));
        faults.acknowledged = count;
        if count > before {
            self.damaged.push(context);
            net.note_fault();
        }
        count
    }

    /// Enters a communicator's next agreement.
    pub fn vote(&mut self, net: &mut Net, context: Context, flag: u32) -> Result<(Request, Verdict)> {
        net.check()?;
        let (communicator, agreements) = (&self.communicators[&context], self.agreements.entry(context).or_default());
        // Those that have left cannot vote, and the program has nothing to acknowledge about them.
        let bits = |peers: &[Peer]| peers.iter().chain(communicator.left()).map(|peer| peer.0).collect();
        let ballot = Ballot {
            flags: [0, 1].map(|side| if side == communicator.members.side() { flag } else { !0 }),
            failed: bits(communicator.failed()),
            acknowledged: bits(communicator.acknowledged()),
            context: net.job().new_context().0,
            decided_below: agreements.first_undecided(),
        };
        let (request, verdict) = (net.ops.insert(context, Stage::Joint, &Buffer::empty(), 1)?.id(), Verdict::default());
        agreements.vote(ballot, request, verdict.clone());
        self.stirred.push(context);
        net.note_fault();
        Ok((request, verdict))
    }

    /// Notes what other ranks have said. The deaths among that must be buried before [`Survival::act`].
    pub fn read_notices(&mut self, net: &mut Net) {
        let report = |net: &mut Net, dead: &mut dyn Iterator<Item = Peer>, from: Peer| {
            for peer in dead.filter(|_| net.job().survives()).collect::<Vec<_>>() {
                net.report_death(peer, &format!("{from} reports its death"));
            }
        };
        for (from, notice) in self.mailbox.take() {
            match notice {
                Notice::Deaths(dead) => report(net, &mut dead.into_iter().map(Peer), from),
                Notice::Revoked(context) => self.hear_revoked(net, from, Context(context)),
                Notice::Absent(context) => {
                    self.communicators
                        .get_mut(&Context(context))
                        .into_iter()
                        .for_each(|it| it.faults().absent.push(from));
                    self.stirred.push(Context(context));
                }
                Notice::Obey(request) => self.orders.push((from, request)),
                Notice::Obeyed(request) => {
                    let halted = self.halted.iter_mut().filter(|(halted, ..)| halted.bits() == request);
                    halted.for_each(|(.., members)| members.retain(|member| *member != from));
                }
                Notice::Agreement { context, number, step } => {
                    if let Step::Vote(ballot) | Step::Decision(ballot) = &step {
                        report(net, &mut ballot.failed(), from);
                    }
                    self.agreements.entry(Context(context)).or_default().hear(from, number, step);
                    self.stirred.push(Context(context));
                }
                Notice::Ending(dead) => self.endings.hear_ending(net, from, dead.into_iter().map(Peer).collect()),
                Notice::EndingNoted => self.endings.hear_answer(from),
            }
        }
    }

    fn hear_revoked(&mut self, net: &mut Net, from: Peer, context: Context) {
        match self.communicators.get_mut(&context) {
            Some(communicator) => {
                communicator.faults().told.push(from);
                self.revoke(net, context);
            }
            None => {
                self.revoked_early.insert(context);
                Notice::Absent(context.0).send(net, from);
            }
        }
    }

    /// Acts on all that has been noted, and on the peers that have just been buried.
    pub fn act(&mut self, pt2pt: &mut Pt2pt, net: &mut Net, transport: &mut Transport, dead: &[Peer]) -> Result<()> {
        let (mut damaged, mut damages) = (std::mem::take(&mut self.damaged), Vec::new());
        if !dead.is_empty() {
            for (context, communicator) in &mut self.communicators {
                damaged.extend(communicator.note_deaths(dead, &self.endings).then_some(*context));
            }
            damages.extend(farewell_damage(net, dead));
        }
        // The order of a hash table would make a simulated run differ from the next.
        damaged.sort_unstable_by_key(|context| context.0);
        damaged.dedup();
        for &context in &damaged {
            let Some(communicator) = self.communicators.get(&context) else { continue };
            // A rank that is ending cannot tell its own job's orderly ends from deaths, so other jobs hear of neither.
            let is_news = context == Context::WORLD || !net.is_finalizing();
            if communicator.is_watched && is_news && dead.iter().any(|it| communicator.members.contains(*it)) {
                communicator.spread_deaths(net);
            }
            let Some(damage) = communicator.damage(net) else { continue };
            if damage.closed != 0 {
                self.halt_teams(net, transport, context, &damage.cause);
            }
            damages.push((context, damage));
        }
        if !damages.is_empty() {
            pt2pt.damage(net, damages);
        }
        for context in damaged.iter().copied().chain(std::mem::take(&mut self.stirred)) {
            self.advance(net, context);
        }
        damaged.into_iter().try_for_each(|context| self.watch(net, transport, context))?;
        self.orders.drain(..).for_each(|(from, request)| Notice::Obeyed(request).send(net, from));
        self.halted.iter_mut().for_each(|(.., members)| members.retain(|member| !net.is_dead(*member)));
        for (request, fault, _) in self.halted.extract_if(.., |(.., members)| members.is_empty()) {
            net.interrupt(request, fault);
        }
        Ok(())
    }

    fn advance(&mut self, net: &mut Net, context: Context) {
        let Some(communicator) = self.communicators.get_mut(&context) else { return };
        communicator.spread_revocation(net, context);
        if let Some(agreements) = self.agreements.get_mut(&context) {
            let gone = [communicator.failed(), communicator.left()].concat();
            agreements.advance(net, context, &communicator.members, &gone);
        }
    }

    /// Connects the members that notices go to. A backend reports the deaths only of peers that are connected, and a
    /// recovery is spared the connecting, which would be most of its time.
    fn watch(&self, net: &mut Net, transport: &mut Transport, context: Context) -> Result<()> {
        let is_possible = transport.links() != [None; 2] && !net.has_failed();
        let Some(watched) = self.communicators.get(&context).filter(|it| it.is_watched && is_possible) else {
            return Ok(());
        };
        let overlay = watched.members.seen_by(net.job().own(), |peer| net.is_dead(peer));
        for peer in [overlay.neighbours(), overlay.children(), Vec::from_iter(overlay.parent())].concat() {
            if !net.awaits_card(peer) {
                net.connected(peer, transport)?;
            }
        }
        Ok(())
    }

    /// A team's members may use each other's buffers, so its collective ends only when all have halted it too.
    fn halt_teams(&mut self, net: &mut Net, transport: &mut Transport, context: Context, fault: &Error) {
        let why = match &self.communicators[&context] {
            communicator if communicator.is_revoked() => Notice::Revoked(context.0),
            communicator => Notice::Deaths(communicator.failed().iter().map(|peer| peer.0).collect()),
        };
        for (request, members) in net.halt_teams(transport, context) {
            for member in &members {
                why.send(net, *member);
                Notice::Obey(request.bits()).send(net, *member);
            }
            self.halted.push((request, fault.clone(), members));
        }
    }

    /// Gives back the memory of its tables, at the end of a rank.
    pub fn release_tables(&mut self) {
        *self = Self::default();
    }
}

/// The reports at the end of a job pass through all of its ranks, so they stop when one is dead.
fn farewell_damage(net: &Net, dead: &[Peer]) -> Option<(Context, Damage)> {
    let cause = net.check_alive(*dead.iter().find(|peer| peer.is_sibling_of(net.job().own()))?).err()?;
    let closed = 1 << Context::FAREWELL.offset();
    Some((Context::RESERVED, Damage { targets: Group::EMPTY, closed, cause, unacknowledged: None }))
}
