//! The order of a communicator's collectives, and the messages that do not fit it.
//!
//! Each of the three forms has an order of its own. The standard wants one order for all, but other libraries do not,
//! and programs have come to rely on that.
//!
//! A received message is checked by its receive. One that no receive takes is evidence too: it belongs to a call that
//! differs from this rank's, or to one that this rank has finished. Such strays are looked for while a collective waits
//! and when it ends, when the communicator is freed, and when the rank is finalized.

use std::ops::Deref;
use std::pin::Pin;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::State;
use super::check::{Check, Operation, Other};
use crate::datatype::Buffer;
use crate::{Comm, Context, Envelope, Error, Pattern, Process, Result, Tag, error};

/// How many of its latest calls a communicator can name.
const REMEMBERED: usize = 4;
/// How many of the oldest unexpected messages a collective looks at. Strays stay, so they come to be among them.
const INSPECTED: usize = 16;

/// Numbers are taken under the VCI's lock.
#[derive(Default)]
pub struct Sequence {
    next: AtomicU32,
    /// The calls that have not ended, of those that can outlast their caller.
    unfinished: AtomicU32,
    recent: [AtomicU64; REMEMBERED],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Blocking,
    Nonblocking,
    Persistent,
}

/// One call's place in the order.
#[derive(Clone, Copy)]
pub struct SequenceNumber {
    pub form: Form,
    pub tag: Tag,
    pub check: Check,
}

impl Form {
    /// The form of a call that makes a communicator, a window or a file.
    pub fn of(operation: Operation) -> Self {
        if operation == Operation::CommIdup { Self::Nonblocking } else { Self::Blocking }
    }

    /// Each form has one offset within the local group, and one to the remote group.
    #[inline]
    pub fn offset(self, remote: bool) -> u8 {
        1 + 2 * self as u8 + u8::from(remote)
    }

    /// Undoes [`Form::offset`]. `None` for an offset that carries no collectives.
    fn of_context(context: Context) -> Option<(Self, bool)> {
        let offset = context.offset().checked_sub(1)?;
        Some((*[Self::Blocking, Self::Nonblocking, Self::Persistent].get(usize::from(offset / 2))?, offset % 2 == 1))
    }

    #[inline]
    fn sequence(self, comm: &Comm) -> &Sequence {
        &comm.collectives().sequences[self as usize]
    }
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

    /// This rank's call with that tag, if it was a recent one.
    fn recall(&self, tag: Tag) -> Option<Check> {
        let known = (1..=REMEMBERED as i32).contains(&age(tag, self.next_tag()));
        known.then(|| Check(self.recent[tag.0 as usize % REMEMBERED].load(Relaxed))).filter(|check| check.0 != 0)
    }
}

/// Whether it is plain, without a search, that there is no stray.
#[inline(always)]
fn is_quiet(comm: &Comm) -> bool {
    !comm.vci().lock().view().0.holds_messages()
}

/// Fails if a message has come for a collective that this rank will not call, or has finished.
pub fn conclude(comm: &Comm, operation: Operation) -> Result<()> {
    if is_quiet(comm) {
        return Ok(());
    }
    let check = Check::new(operation, None, None, 0);
    [Form::Blocking, Form::Nonblocking].into_iter().try_for_each(|form| {
        SequenceNumber { form, tag: form.sequence(comm).next_tag(), check }.search(comm, true, usize::MAX)
    })
}

impl SequenceNumber {
    /// The VCI is locked.
    #[inline(always)]
    pub fn take(state: &State, form: Form, check: Check) -> Self {
        let sequence = &state.sequences[form as usize];
        let tag = sequence.next_tag();
        sequence.recent[tag.0 as usize % REMEMBERED].store(check.0, Relaxed);
        sequence.next.store(tag.0 as u32 + 1, Relaxed);
        Self { form, tag, check }
    }

    /// The call before this one, if it is known.
    pub fn previous(self, comm: &Comm) -> Option<Check> {
        self.form.sequence(comm).recall(Tag(self.tag.0.wrapping_sub(1) & i32::MAX))
    }

    /// Runs the call's work, and fails as soon as a stray shows that the ranks disagree.
    pub async fn watch<T>(self, comm: &Comm, work: Pin<&mut impl Future<Output = Result<T>>>) -> Result<T> {
        let output = self.watch_round(comm, work).await?;
        self.inspect_after(comm).map(|()| output)
    }

    /// The same for one round of the call, after which more of its messages may come.
    pub fn watch_round<'a, T, F: Future<Output = Result<T>>>(
        self,
        comm: &'a Comm,
        mut work: Pin<&'a mut F>,
    ) -> impl Future<Output = Result<T>> + use<'a, T, F> {
        let mut seen = None;
        std::future::poll_fn(move |context| {
            let polled = work.as_mut().poll(context);
            if polled.is_pending() {
                let arrived = Some(comm.vci().lock().view().0.unexpected());
                if std::mem::replace(&mut seen, arrived) != arrived {
                    self.inspect(comm, false, INSPECTED)?;
                }
            }
            polled
        })
    }

    /// Looks for strays after a call that was not watched.
    pub fn inspect_after(self, comm: &Comm) -> Result<()> {
        self.inspect(comm, true, INSPECTED)
    }

    #[inline(always)]
    fn inspect(self, comm: &Comm, ended: bool, most: usize) -> Result<()> {
        if is_quiet(comm) { Ok(()) } else { self.search(comm, ended, most) }
    }

    #[inline(never)]
    fn search(self, comm: &Comm, ended: bool, most: usize) -> Result<()> {
        if self.form == Form::Persistent {
            return Ok(());
        }
        // A nonblocking call is itself among the unfinished ones.
        let nonblocking = Form::Nonblocking.sequence(comm);
        let all_ended = nonblocking.unfinished.load(Acquire) == u32::from(self.form == Form::Nonblocking);
        let is_stray = |envelope: &Envelope| match Form::of_context(envelope.context) {
            Some((form, _)) if form == self.form => match age(envelope.tag, self.tag) {
                0 => ended || differs(self.check, envelope),
                age => age > 0 && (form == Form::Blocking || all_ended),
            },
            Some((Form::Nonblocking, _)) => all_ended && age(envelope.tag, nonblocking.next_tag()) > 0,
            _ => false,
        };
        let found = comm.vci().lock().messages().0.messages_in(comm.context()).take(most).find(|it| is_stray(&it.0));
        let Some((stray, length)) = found else { return Ok(()) };
        let form = Form::of_context(stray.context).map_or(self.form, |(form, _)| form);
        let is_this_call = (form, stray.tag) == (self.form, self.tag);
        let ours = if is_this_call { Some(self.check) } else { form.sequence(comm).recall(stray.tag) };
        discard(comm, &stray)?;
        Err(match ours {
            Some(ours) if differs(ours, &stray) => ours.mismatch(comm.rank(), sender(&stray), Check(stray.check)),
            _ => never_received(&stray, length, &format!("rank {}", comm.rank())),
        })
    }
}

/// Whether a message cannot belong to the call `ours`.
fn differs(ours: Check, envelope: &Envelope) -> bool {
    let theirs = Check(envelope.check);
    let own_size = ours.is_pairwise() || sender(envelope).remote;
    if own_size { ours.with_bytes(0) != theirs.with_bytes(0) } else { ours != theirs }
}

fn sender(envelope: &Envelope) -> Other {
    Other { rank: envelope.source, remote: Form::of_context(envelope.context).is_some_and(|(_, remote)| remote) }
}

/// Takes a stray out of its queue, so that it is reported once and its sender goes on.
fn discard(comm: &Comm, stray: &Envelope) -> Result<()> {
    let pattern = Pattern { context: stray.context, source: Some(stray.source), tag: Some(stray.tag) };
    let receive = comm.vci().lock().post(pattern, &Buffer::empty())?;
    comm.process().wait(receive).map(drop)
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
    let stray = process.unreceived(None).into_iter().find(|(envelope, _)| Form::of_context(envelope.context).is_some());
    stray.map_or(Ok(()), |(stray, length)| Err(never_received(&stray, length, "this rank")))
}

impl State {
    /// Under the VCI's lock: fails if another thread is in a blocking collective. Their messages and their team could
    /// not be told apart.
    #[inline(always)]
    pub(super) fn check_not_in_call(&self) -> Result<()> {
        #[cold]
        fn two_threads() -> Error {
            error!(Other, "another thread is in a collective of this communicator; give each thread a duplicate of it")
        }
        if self.in_call.load(Acquire) { Err(two_threads()) } else { Ok(()) }
    }

    /// Under the same hold of the lock. An [`InCall`] must follow.
    #[inline(always)]
    pub(super) fn enter_call(&self) {
        self.in_call.store(true, Relaxed);
    }
}

/// Ends a blocking collective when it is dropped.
pub struct InCall<'a>(pub(super) &'a State);

impl Drop for InCall<'_> {
    fn drop(&mut self) {
        self.0.in_call.store(false, Release);
    }
}

/// The communicator of a call, which counts as unfinished for as long as this lives.
pub struct Unfinished(Comm, Form);

impl Unfinished {
    /// The VCI is locked.
    pub fn new(comm: &Comm, form: Form) -> Self {
        match form {
            Form::Blocking => comm.collectives().enter_call(),
            _ => _ = form.sequence(comm).unfinished.fetch_add(1, Relaxed),
        }
        Self(comm.clone(), form)
    }

    pub fn take(comm: &Comm, form: Form, check: Check) -> Result<(Self, SequenceNumber)> {
        comm.call(|_| {
            if form == Form::Blocking {
                comm.collectives().check_not_in_call()?;
            }
            Ok((Self::new(comm, form), SequenceNumber::take(comm.collectives(), form, check)))
        })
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
        match self.1 {
            Form::Blocking => drop(InCall(self.0.collectives())),
            form => _ = form.sequence(&self.0).unfinished.fetch_sub(1, Release),
        }
    }
}
