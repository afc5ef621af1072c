//! The order of a communicator's collectives, and the messages that do not fit it.
//!
//! A received message is checked by its receive. One that no receive takes is evidence too: it belongs to a call that
//! differs from this rank's, or to one that this rank has finished. Such strays are looked for while a collective waits
//! and when it ends, when the communicator is freed, and when the rank is finalized.

use std::ops::Deref;
use std::pin::Pin;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::task::Poll;

use super::check::{Check, Operation, Other};
use super::party::Lanes;
use crate::datatype::Buffer;
use crate::{Comm, Envelope, Error, Pattern, Process, Result, Tag, error};

/// How many of its latest calls a communicator can name.
const REMEMBERED: usize = 4;
/// How many of the oldest unexpected messages a collective looks at. Strays stay, so they come to be among them.
const INSPECTED: usize = 16;

/// The standard has one thread at a time call a communicator's collectives, so counting needs no atomic update.
#[derive(Default)]
pub struct Sequence {
    next: AtomicU32,
    /// The nonblocking calls that have not ended.
    unfinished: AtomicU32,
    recent: [AtomicU64; REMEMBERED],
}

/// One call's place in the order.
#[derive(Clone, Copy)]
pub struct Ticket {
    pub tag: Tag,
    pub check: Check,
}

/// How many calls ago `earlier` was taken, when `now` was. Tags wrap, and one that is yet to come has a negative age.
fn age(earlier: Tag, now: Tag) -> i32 {
    now.0.wrapping_sub(earlier.0) << 1 >> 1
}

impl Sequence {
    #[inline]
    fn next_tag(&self) -> Tag {
        Tag(self.next.load(Relaxed) as i32 & i32::MAX)
    }

    #[inline]
    pub fn take(&self, check: Check) -> Ticket {
        let tag = self.next_tag();
        self.recent[tag.0 as usize % REMEMBERED].store(check.0, Relaxed);
        self.next.store(tag.0 as u32 + 1, Relaxed);
        Ticket { tag, check }
    }

    /// This rank's call with that tag, if it was a recent one.
    pub fn recall(&self, tag: Tag) -> Option<Check> {
        let known = (1..=REMEMBERED as i32).contains(&age(tag, self.next_tag()));
        known.then(|| Check(self.recent[tag.0 as usize % REMEMBERED].load(Relaxed))).filter(|check| check.0 != 0)
    }

    /// Fails if a message has come for a collective that this rank will not call, or has finished.
    pub fn conclude(&self, comm: &Comm, operation: Operation) -> Result<()> {
        let ticket = Ticket { tag: self.next_tag(), check: Check::new(operation, None, None, 0) };
        ticket.inspect(comm, Lanes::Blocking, true, usize::MAX)
    }
}

impl Ticket {
    /// Runs the call's work, and fails as soon as a stray shows that the ranks disagree.
    pub fn watch<'a, T, F: Future<Output = Result<T>>>(
        self,
        comm: &'a Comm,
        lanes: Lanes,
        mut work: Pin<&'a mut F>,
    ) -> impl Future<Output = Result<T>> + use<'a, T, F> {
        let mut seen = None;
        std::future::poll_fn(move |context| match work.as_mut().poll(context) {
            Poll::Ready(Ok(output)) => Poll::Ready(self.inspect(comm, lanes, true, INSPECTED).map(|()| output)),
            Poll::Pending => {
                let arrived = Some(comm.process().counts().unexpected);
                if std::mem::replace(&mut seen, arrived) != arrived {
                    self.inspect(comm, lanes, false, INSPECTED)?;
                }
                Poll::Pending
            }
            failed => failed,
        })
    }

    /// Looks for strays after a call that was not watched.
    pub fn inspect_after(self, comm: &Comm) -> Result<()> {
        self.inspect(comm, Lanes::Blocking, true, INSPECTED)
    }

    fn inspect(self, comm: &Comm, lanes: Lanes, ended: bool, most: usize) -> Result<()> {
        let mut engine = comm.process().engine();
        if lanes == Lanes::Persistent || engine.mail.matching.is_idle(comm.context()) {
            return Ok(());
        }
        let unfinished = comm.collectives().sequence.unfinished.load(Acquire);
        let earlier_ones_ended = unfinished == u32::from(lanes == Lanes::Nonblocking);
        let is_stray = |envelope: &Envelope| {
            Lanes::ORDERED.contains(&envelope.context.lane_number())
                && match age(envelope.tag, self.tag) {
                    0 => ended || differs(self.check, envelope),
                    age => age > 0 && earlier_ones_ended,
                }
        };
        let found =
            engine.mail.matching.messages_in(comm.context()).take(most).find(|(envelope, _)| is_stray(envelope));
        let Some((stray, length)) = found.map(|(envelope, message)| (*envelope, message.length())) else {
            return Ok(());
        };
        drop(engine);
        let ours = if stray.tag == self.tag { Some(self.check) } else { comm.collectives().sequence.recall(stray.tag) };
        discard(comm.process(), &stray)?;
        Err(match ours {
            Some(ours) if differs(ours, &stray) => ours.mismatch(comm.rank(), sender(&stray), Check(stray.check)),
            _ => never_received(&stray, length, &format!("rank {}", comm.rank())),
        })
    }
}

/// Whether a message cannot belong to the call `ours`.
fn differs(ours: Check, envelope: &Envelope) -> bool {
    let theirs = Check(envelope.check);
    let own_size = ours.is_pairwise() || Lanes::is_remote(envelope.context);
    if own_size { ours.with_bytes(0) != theirs.with_bytes(0) } else { ours != theirs }
}

fn sender(envelope: &Envelope) -> Other {
    Other { rank: envelope.source, remote: Lanes::is_remote(envelope.context) }
}

/// Takes a stray out of its queue, so that it is reported once and its sender goes on.
fn discard(process: &Process, stray: &Envelope) -> Result<()> {
    let pattern = Pattern { context: stray.context, source: Some(stray.source), tag: Some(stray.tag) };
    let receive = process.engine().receive(&pattern, &Buffer::empty())?;
    process.wait(receive).map(drop)
}

fn never_received(stray: &Envelope, length: usize, own: &str) -> Error {
    let (other, theirs) = (sender(stray), Check(stray.check));
    error!(
        NotSame,
        "mismatched collectives: {other} called {theirs} and sent {length} bytes, but no call of {own} took them"
    )
}

/// At the end of a rank: fails if any communicator, even a freed one, holds a message of a collective.
pub fn unreceived(process: &Process) -> Result<()> {
    let lanes = [Lanes::ORDERED, Lanes::PERSISTENT].concat();
    let stray =
        process.unreceived(None).into_iter().find(|(envelope, _)| lanes.contains(&envelope.context.lane_number()));
    stray.map_or(Ok(()), |(stray, length)| Err(never_received(&stray, length, "this rank")))
}

/// The communicator of a nonblocking call, which counts as unfinished for as long as this lives.
pub struct Unfinished(Comm);

impl Unfinished {
    pub fn new(comm: &Comm) -> Self {
        comm.collectives().sequence.unfinished.fetch_add(1, Relaxed);
        Self(comm.clone())
    }
}

impl Deref for Unfinished {
    type Target = Comm;

    fn deref(&self) -> &Comm {
        &self.0
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        self.0.collectives().sequence.unfinished.fetch_sub(1, Release);
    }
}
