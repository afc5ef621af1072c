//! The rank's side: who is asleep and why, and the snapshot made from that. Nothing here runs until a wait sleeps,
//! except one entry for each communicator.

use std::io::{BufRead, BufReader};

use weft_backend::settings::DEADLOCK;

use super::snapshot::PEER;
use super::threads::{self, VERDICT};
use super::{Snapshot, Wait, dormancy};
use crate::collective::Check;
use crate::launch::wire::send_line;
use crate::matching::Roster;
use crate::process::shutdown::FAREWELL;
use crate::protocol::Engine;
use crate::request::table::Work;
use crate::{Context, Envelope, Group, Pattern, Peer, Process, Rank, error};

/// How many waits and near misses one rank names.
const MOST_WAITS: usize = 4;
const MOST_NEAR_MISSES: usize = 2;
/// How many unexpected messages are searched for near misses.
const MOST_SEARCHED: usize = 4096;

/// Why a thread waits, where its requests do not tell.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    /// Its pending requests tell.
    Requests,
    Probe(Pattern),
    /// Within this MPI function, on the communicator or window of this context.
    Call(&'static str, Context),
    /// Within this collective, on the communicator of this context.
    Collective(Check, Context),
    /// For something that is no rank of this job, such as a client or a disk. This is never a deadlock.
    Outside(&'static str),
    /// The progress thread, which waits for nothing.
    Background,
}

#[derive(Default)]
pub struct Witness {
    /// The threads that have gone to sleep under the present arming.
    sleepers: Vec<(u32, Purpose)>,
    /// How many waits have gone to sleep, or been woken by a backend. Work in shared memory shows in nothing else.
    pub stirrings: u64,
    /// The threads that backends started.
    pub library_threads: Vec<u32>,
    /// The program has promised that no thread calls MPI while another is in it.
    serial: bool,
    /// The launcher has closed its socket.
    pub unwatched: bool,
}

impl Witness {
    pub fn new_arming(&mut self) {
        self.sleepers.clear();
    }

    pub fn falling_asleep(&mut self, purpose: Purpose) {
        let thread = threads::own();
        self.sleepers.retain(|(other, _)| *other != thread);
        self.sleepers.push((thread, purpose));
    }
}

impl Roster {
    fn job_rank(&self, own: Peer, context: Context, rank: Rank) -> Option<u32> {
        let peer = self.targets(context)?.checked_peer(rank).ok()?;
        peer.is_sibling_of(own).then_some(peer.index())
    }

    fn place(&self, context: Context) -> String {
        // Contexts of one job differ in their high or their low bits.
        let label = (context.0 / Context::LANES).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48;
        match (context.communicator(), self.targets(context)) {
            (Context::WORLD, _) => "on MPI_COMM_WORLD".into(),
            (Context::ALONE, _) => "on MPI_COMM_SELF".into(),
            (_, Some(group)) => format!("on communicator {label:04x} of {} ranks", group.size()),
            (_, None) => format!("on communicator {label:04x}, which is not open here"),
        }
    }
}

impl Process {
    /// Tells the deadlock detector whether the thread level is below `MPI_THREAD_MULTIPLE`, so that idle threads, such as
    /// OpenMP's, are not taken for possible senders.
    pub fn set_serial_calls(&self, serial: bool) {
        self.engine().witness.serial = serial;
    }

    /// Reads the launcher's line and answers it, from a sleep whose arming holds.
    #[cold]
    pub(crate) fn testify(&self, engine: &mut Engine) {
        if let Some(scheduler) = self.launcher().scheduler() {
            return scheduler.answer(&self.snapshot(engine).to_line());
        }
        let Some(socket) = self.launcher().watcher() else { return };
        // What is read past the line is lost, but only a verdict is ever followed by more, and it ends the job.
        let Some(Ok(line)) = BufReader::new(socket).lines().next() else { return engine.witness.unwatched = true };
        match line.strip_prefix(VERDICT) {
            Some(report) => engine.mail.fail(error!(Other, "{}", report.replace('\t', "\n"))),
            None => _ = send_line(socket, &self.snapshot(engine).to_line()),
        }
    }

    fn snapshot(&self, engine: &Engine) -> Snapshot {
        let Engine { mail, witness, transport, .. } = engine;
        let purposes = || witness.sleepers.iter().map(|(_, purpose)| *purpose);
        let asleep = purposes().any(|purpose| !matches!(purpose, Purpose::Background));
        let mut own_threads: Vec<u32> =
            witness.sleepers.iter().map(|(thread, _)| *thread).chain(witness.library_threads.clone()).collect();
        own_threads.sort_unstable();
        // A generalized request, or a transfer to a file, is completed by another thread at any thread level.
        let helped = mail.requests.pending().any(|slot| matches!(slot.work, Work::Other));
        let alone = witness.serial && !helped || transport.simulated;
        let all_threads = if alone { Some(Vec::new()) } else { threads::all() };
        let mut other_threads: Vec<u32> =
            all_threads.iter().flatten().copied().filter(|thread| !own_threads.contains(thread)).collect();
        // In a job of threads the watcher looks, once for all ranks.
        let stirrings = if self.launcher().is_in_process() { 0 } else { dormancy::discount(&mut other_threads) };
        let foreign = |group: &Group| {
            !group.is_of_one_job() || group.peers().next().is_some_and(|peer| !peer.is_sibling_of(self.own()))
        };
        let open_ended = purposes().any(|purpose| matches!(purpose, Purpose::Outside(_)))
            || transport.has_met_other_jobs()
            || mail.matching.roster.iter().any(|(_, group)| foreign(group));
        let unsent = mail.has_work() || !mail.outbox.is_drained();
        Snapshot {
            activity: engine.activity() + witness.stirrings + stirrings,
            started: mail.outbox.sent + transport.transfers_started() + u64::from(unsent),
            ended: mail.delivered + mail.transfers_ended,
            stuck: asleep
                && !mail.finalizing
                && !open_ended
                && all_threads.is_some()
                && self.settings().is(&DEADLOCK, "on"),
            other_threads,
            own_threads,
            waits: if asleep { waits(engine, self.own()) } else { Vec::new() },
            near_misses: if asleep { near_misses(engine, self.own()) } else { Vec::new() },
        }
    }
}

fn tag_text(pattern: &Pattern) -> String {
    pattern.tag.map_or("any tag".into(), |tag| format!("tag {tag}"))
}

/// What the rank's receives and probes ask for.
fn patterns(engine: &Engine) -> impl Iterator<Item = Pattern> {
    let probes = engine.witness.sleepers.iter().filter_map(|sleeper| match sleeper {
        (_, Purpose::Probe(pattern)) => Some(*pattern),
        _ => None,
    });
    probes.chain(engine.mail.requests.pending().filter_map(|slot| match slot.work {
        Work::Posted { pattern, .. } => Some(pattern),
        _ => None,
    }))
}

fn waits(engine: &Engine, own: Peer) -> Vec<Wait> {
    let (witness, roster) = (&engine.witness, &engine.mail.matching.roster);
    let mut calls: Vec<Wait> = Vec::new();
    for (_, purpose) in &witness.sleepers {
        match purpose {
            Purpose::Call(name, context) => {
                calls.push(Wait { text: format!("in {name} {}", roster.place(*context)), peer: None })
            }
            Purpose::Collective(call, context) => {
                calls.push(Wait { text: format!("in {call} {}", roster.place(*context)), peer: None })
            }
            Purpose::Outside(what) => calls.push(Wait { text: format!("for {what}"), peer: None }),
            _ => {}
        }
    }
    // The library's own messages show whom the rank waits for, but have words only if no call explains them.
    let internal = |context: Context| match context {
        FAREWELL => "in MPI_Finalize".into(),
        _ if !calls.is_empty() => String::new(),
        _ if context.communicator() == Context::RESERVED => "for other ranks to make a communicator".into(),
        _ => format!("in a collective or window operation {}", roster.place(context)),
    };
    let is_users = |context: Context| context.lane_number() == 0 && context != Context::RESERVED;
    let receives = patterns(engine).map(|pattern @ Pattern { context, source, .. }| {
        let peer = source
            .and_then(|rank| if context == FAREWELL { Some(rank.0) } else { roster.job_rank(own, context, rank) });
        let from = source.filter(|_| peer.is_none()).map_or(PEER.into(), |rank| format!("its rank {rank}"));
        let told = || format!("for a message from {from}, {}, {}", tag_text(&pattern), roster.place(context));
        Wait { text: if is_users(context) { told() } else { internal(context) }, peer }
    });
    let sends = engine.mail.requests.pending().filter_map(|slot| {
        let Work::Sending { peer, envelope: Envelope { context, tag, .. }, .. } = slot.work else { return None };
        let told =
            || format!("for {PEER} to receive {} bytes, tag {tag}, {}", slot.buffer.len(), roster.place(context));
        let peer = peer.is_sibling_of(own).then_some(peer.index());
        Some(Wait { text: if is_users(context) { told() } else { internal(context) }, peer })
    });
    let others = engine.mail.requests.pending().filter(|slot| matches!(slot.work, Work::Other)).map(|slot| {
        let text =
            format!("for a nonblocking collective or a generalized request {}", roster.place(slot.completion.context));
        Wait { text, peer: None }
    });
    let mut all: Vec<Wait> = receives.chain(sends).chain(others).take(MOST_SEARCHED).collect();
    all.sort();
    all.dedup();
    calls.sort();
    let (mut silent, mut told): (Vec<_>, Vec<_>) = calls.into_iter().chain(all).partition(|wait| wait.text.is_empty());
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
fn near_misses(engine: &Engine, own: Peer) -> Vec<String> {
    let roster = &engine.mail.matching.roster;
    let wanted: Vec<_> = patterns(engine).filter(|pattern| pattern.context.lane_number() == 0).take(64).collect();
    let held =
        engine.mail.matching.messages().map(|(envelope, _)| envelope).filter(|held| held.context.lane_number() == 0);
    let misses = held.take(MOST_SEARCHED).filter_map(|held| {
        let sender = roster.job_rank(own, held.context, held.source);
        let difference = wanted.iter().find_map(|want| {
            let source = want.source.is_none_or(|rank| match sender {
                Some(_) => roster.job_rank(own, want.context, rank) == sender,
                None => rank == held.source,
            });
            match (source, want.tag.is_none_or(|tag| tag == held.tag), want.context == held.context) {
                (false, true, true) => Some("it from another rank".into()),
                (true, false, true) => Some(tag_text(want)),
                (true, true, false) => Some(format!("it {}", roster.place(want.context))),
                _ => None,
            }
        })?;
        let (sender, place) = (sender.unwrap_or(held.source.0), roster.place(held.context));
        Some(format!("holds a message from rank {sender}, tag {}, {place}, but asks for {difference}", held.tag))
    });
    misses.take(MOST_NEAR_MISSES).collect()
}
