//! What a sleeping rank waits for, in the words of a deadlock report.

use crate::deadlock::{PEER, Purpose, Wait};
use crate::op::{Op, Stage};
use crate::vci::Locked;
use crate::{Context, Envelope, Group, Pattern, Peer, Rank};

/// How many waits and near misses one rank names.
const MOST_WAITS: usize = 4;
const MOST_NEAR_MISSES: usize = 2;
/// How many operations and unexpected messages are searched.
const MOST_SEARCHED: usize = 4096;

pub struct Report<'a> {
    pub own: Peer,
    pub vcis: &'a [Locked<'a>],
    /// Of the threads that are asleep.
    pub purposes: &'a [Purpose],
}

fn tag_text(pattern: &Pattern) -> String {
    pattern.tag.map_or("any tag".into(), |tag| format!("tag {tag}"))
}

impl Report<'_> {
    fn targets(&self, context: Context) -> Option<&Group> {
        self.vcis.iter().find_map(|vci| vci.view().0.targets(context))
    }

    fn pending(&self) -> impl Iterator<Item = &Op> {
        self.vcis.iter().flat_map(|vci| vci.view().1.ops.pending())
    }

    fn job_rank(&self, context: Context, rank: Rank) -> Option<u32> {
        self.targets(context)?.find_peer(rank).filter(|peer| peer.is_sibling_of(self.own)).map(Peer::index)
    }

    fn place(&self, context: Context) -> String {
        // Contexts of one job differ in their high or their low bits.
        let label = (context.0 / Context::OFFSETS).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48;
        match (context.communicator(), self.targets(context)) {
            (Context::WORLD, _) => "on MPI_COMM_WORLD".into(),
            (Context::ALONE, _) => "on MPI_COMM_SELF".into(),
            (_, Some(group)) => format!("on communicator {label:04x} of {} ranks", group.size()),
            (_, None) => format!("on communicator {label:04x}, which is not open here"),
        }
    }

    /// What the rank's receives and probes ask for.
    fn patterns(&self) -> impl Iterator<Item = Pattern> {
        let probes = self.purposes.iter().filter_map(|it| if let Purpose::Probe(it) = it { Some(*it) } else { None });
        probes.chain(self.pending().filter_map(|op| match op.stage {
            Stage::Posted { pattern, .. } | Stage::Counting { pattern } => Some(pattern),
            _ => None,
        }))
    }

    pub fn waits(&self) -> Vec<Wait> {
        let call = |purpose: &Purpose| match *purpose {
            Purpose::Call(name, context) => Some(format!("in {name} {}", self.place(context))),
            Purpose::Collective { word, describe, context } => {
                Some(format!("in {} {}", describe(word), self.place(context)))
            }
            Purpose::Outside(what) => Some(format!("for {what}")),
            _ => None,
        };
        let mut calls: Vec<Wait> =
            self.purposes.iter().filter_map(call).map(|text| Wait { text, peer: None }).collect();
        // The library's own messages show whom the rank waits for, but have words only if no call explains them.
        let internal = |context: Context| match context {
            Context::FAREWELL => "in MPI_Finalize".into(),
            _ if !calls.is_empty() => String::new(),
            _ if context.communicator() == Context::RESERVED => "for other ranks to make a communicator".into(),
            _ => format!("in a collective or window operation {}", self.place(context)),
        };
        let is_users = |context: Context| context.offset() == 0 && context != Context::RESERVED;
        let receives = self.patterns().map(|pattern @ Pattern { context, source, .. }| {
            let peer =
                source.and_then(
                    |rank| if context == Context::FAREWELL { Some(rank.0) } else { self.job_rank(context, rank) },
                );
            let from = source.filter(|_| peer.is_none()).map_or(PEER.into(), |rank| format!("its rank {rank}"));
            let told = || format!("for a message from {from}, {}, {}", tag_text(&pattern), self.place(context));
            Wait { text: if is_users(context) { told() } else { internal(context) }, peer }
        });
        let sends = self.pending().filter_map(|op| {
            let Stage::Sending { envelope: Envelope { context, tag, .. }, .. } = op.stage else { return None };
            let why = if op.lacks_credit() { "; buffering has run out there (WEFT_EAGER_MEMORY)" } else { "" };
            let told =
                || format!("for {PEER} to receive {} bytes, tag {tag}, {}{why}", op.buffer.len(), self.place(context));
            let peer = op.peer.is_sibling_of(self.own).then_some(op.peer.index());
            Some(Wait { text: if is_users(context) { told() } else { internal(context) }, peer })
        });
        let others = self.pending().filter(|op| matches!(op.stage, Stage::Open)).map(|op| {
            let text = format!("for a nonblocking collective or a generalized request {}", self.place(op.context));
            Wait { text, peer: None }
        });
        let mut all: Vec<Wait> = receives.chain(sends).chain(others).take(MOST_SEARCHED).collect();
        all.sort();
        all.dedup();
        calls.sort();
        let (mut silent, mut told): (Vec<_>, Vec<_>) = calls.into_iter().chain(all).partition(|it| it.text.is_empty());
        match told.len() {
            0 => told.push(Wait { text: "in a collective or window operation".into(), peer: None }),
            count if count > MOST_WAITS => {
                told.truncate(MOST_WAITS);
                told.push(Wait { text: "and for more".into(), peer: None });
            }
            _ => {}
        }
        silent.truncate(MOST_WAITS);
        [told, silent].concat()
    }

    /// Unexpected messages that differ from a receive in just one of source, tag and communicator.
    pub fn near_misses(&self) -> Vec<String> {
        let wanted: Vec<_> = self.patterns().filter(|pattern| pattern.context.offset() == 0).take(64).collect();
        let held = self.vcis.iter().flat_map(|vci| vci.view().0.messages()).map(|(envelope, _)| envelope);
        let misses = held.filter(|held| held.context.offset() == 0).take(MOST_SEARCHED).filter_map(|held| {
            let sender = self.job_rank(held.context, held.source);
            let difference = wanted.iter().find_map(|want| {
                let source = want.source.is_none_or(|rank| match sender {
                    Some(_) => self.job_rank(want.context, rank) == sender,
                    None => rank == held.source,
                });
                match (source, want.tag.is_none_or(|tag| tag == held.tag), want.context == held.context) {
                    (false, true, true) => Some("it from another rank".into()),
                    (true, false, true) => Some(tag_text(want)),
                    (true, true, false) => Some(format!("it {}", self.place(want.context))),
                    _ => None,
                }
            })?;
            let (sender, place) = (sender.unwrap_or(held.source.0), self.place(held.context));
            Some(format!("holds a message from rank {sender}, tag {}, {place}, but asks for {difference}", held.tag))
        });
        misses.take(MOST_NEAR_MISSES).collect()
    }
}
