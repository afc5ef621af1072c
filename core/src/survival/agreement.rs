//! Agreement among the survivors, after Herault and others' early returning agreement (SC 2015).
//!
//! Votes are summed up a binary tree, and the root's decision goes down it. A member returns as soon as it has the
//! decision, and keeps it for whoever may still ask. One whose parent dies votes again, to its new parent.
//!
//! A decision enters a subtree only through its top, and nothing is taken from a member that is known to be dead. So when
//! a new root has a vote from every subtree, no living member has an earlier decision or can get one. A subtree that has
//! one sends no vote, so the new root asks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use weft_backend::Peer;

use super::members::Members;
use super::notice::{Notice, Step};
use crate::net::Net;
use crate::{Context, Request};

/// One member's vote, the sum of several, or the decision.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ballot {
    /// The bitwise and of each group's flags.
    pub(super) flags: [u32; 2],
    /// The members that any voter knows to be dead, and those whose deaths every voter has acknowledged.
    pub(super) failed: BTreeSet<u64>,
    pub(super) acknowledged: BTreeSet<u64>,
    /// A new context.
    pub(super) context: u64,
    /// Every voter has the decisions of the agreements below this number.
    pub(super) decided_below: u64,
}

impl Ballot {
    pub fn failed(&self) -> impl Iterator<Item = Peer> {
        self.failed.iter().copied().map(Peer)
    }

    /// A dead member that some voter had not acknowledged.
    pub fn unacknowledged(&self) -> Option<Peer> {
        self.failed.difference(&self.acknowledged).next().copied().map(Peer)
    }

    pub fn context(&self) -> Context {
        Context(self.context)
    }

    fn plus(mut self, other: Self) -> Self {
        self.flags = [0, 1].map(|side| self.flags[side] & other.flags[side]);
        self.failed.extend(other.failed);
        self.acknowledged.retain(|peer| other.acknowledged.contains(peer));
        self.context = self.context.min(other.context);
        self.decided_below = self.decided_below.min(other.decided_below);
        self
    }
}

/// Where a member finds the decision once its request is complete, with the flag that is meant for it.
pub type Verdict = Arc<OnceLock<(u32, Ballot)>>;

#[derive(Default)]
struct Agreement {
    sum: Option<Ballot>,
    decision: Option<Ballot>,
    /// From this member's own vote until it has the decision.
    caller: Option<(Request, Verdict)>,
    voters: Vec<Peer>,
    /// Those that are to be sent the decision.
    waiting: Vec<Peer>,
    /// The parents that have been sent the sum, and the orphans that have been asked.
    approached: Vec<Peer>,
}

/// The agreements of one communicator, by their numbers.
#[derive(Default)]
pub struct Agreements {
    next: u64,
    /// Every living member has the decisions below this number, so they are forgotten.
    forgotten_below: u64,
    kept: BTreeMap<u64, Agreement>,
}

impl Agreements {
    /// The number of the first agreement whose decision this member lacks.
    pub fn first_undecided(&self) -> u64 {
        self.kept.iter().find(|(_, it)| it.caller.is_some()).map_or(self.next, |(number, _)| *number)
    }

    /// Enters the next agreement.
    pub fn vote(&mut self, ballot: Ballot, request: Request, verdict: Verdict) {
        let agreement = self.kept.entry(self.next).or_default();
        agreement.add(ballot);
        agreement.caller = Some((request, verdict));
        self.next += 1;
    }

    /// Notes a step of another member's, which may be ahead of this one.
    pub fn hear(&mut self, from: Peer, number: u64, step: Step) {
        if number < self.forgotten_below {
            return;
        }
        let agreement = self.kept.entry(number).or_default();
        match step {
            Step::Vote(ballot) => {
                agreement.add(ballot);
                agreement.voters.push(from);
                agreement.waiting.push(from);
            }
            Step::Ask => agreement.waiting.push(from),
            Step::Decision(decision) => _ = agreement.decision.get_or_insert(decision),
        }
    }

    /// Takes each agreement as far as it goes. `failed` are the members that are dead.
    pub fn advance(&mut self, net: &mut Net, context: Context, members: &Members, failed: &[Peer]) {
        for (&number, agreement) in &mut self.kept {
            let notice = |step| Notice::Agreement { context: context.0, number, step };
            if agreement.caller.is_some() && agreement.decision.is_none() {
                agreement.seek_decision(net, members, failed, notice);
            }
            let Some(decision) = &agreement.decision else { continue };
            for member in agreement.waiting.drain(..) {
                notice(Step::Decision(decision.clone())).send(net, member);
            }
            if let Some((request, verdict)) = agreement.caller.take() {
                // The groups of an intercommunicator get each other's flags.
                let flag = decision.flags[members.side() ^ usize::from(members.remote.is_some())];
                verdict.get_or_init(|| (flag, decision.clone()));
                net.ops.complete(request);
                self.forgotten_below = self.forgotten_below.max(decision.decided_below);
            }
        }
        self.kept = self.kept.split_off(&self.forgotten_below);
    }
}

impl Agreement {
    /// Adding a vote twice changes nothing.
    fn add(&mut self, ballot: Ballot) {
        self.sum = self.sum.take().into_iter().chain([ballot]).reduce(Ballot::plus);
    }

    fn seek_decision(&mut self, net: &mut Net, members: &Members, failed: &[Peer], notice: impl Fn(Step) -> Notice) {
        let tree = members.seen_by(net.job().own(), |peer| net.is_dead(peer));
        let (parent, children) = (tree.parent(), tree.children());
        let orphans = if parent.is_none() { tree.orphans() } else { Vec::new() };
        let mut is_first_approach = |peer: Peer| {
            let is_first = !self.approached.contains(&peer);
            self.approached.extend(is_first.then_some(peer));
            is_first
        };
        for orphan in orphans.iter().filter(|orphan| !self.voters.contains(orphan) && is_first_approach(**orphan)) {
            notice(Step::Ask).send(net, *orphan);
        }
        let is_complete = children.iter().chain(&orphans).all(|member| self.voters.contains(member));
        let Some(sum) = self.sum.as_mut().filter(|_| is_complete) else { return };
        sum.failed.extend(failed.iter().map(|peer| peer.0));
        match parent {
            None => self.decision = Some(sum.clone()),
            Some(parent) if is_first_approach(parent) => notice(Step::Vote(sum.clone())).send(net, parent),
            Some(_) => {}
        }
    }
}
