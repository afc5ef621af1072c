//! Sends and receives for a caller that has no time to spare. They make the same calls on the VCI as those of
//! `point_to_point`, but decline, with nothing changed, where those would report an error, wait for the lock or make
//! progress that is due. Having no such cases to come back from, they keep their arguments in registers.

use super::Comm;
use crate::datatype::Buffer;
use crate::vci::Slack;
use crate::{Completion, Envelope, Error, Pattern, Rank, Request, Result, Source, Status, Tag};

/// What became of a direct call. In an `Option<Result<_>>` the compiler could not tell a refusal from what a cold function
/// has returned, and would keep every argument for a second attempt.
pub enum Attempt {
    /// Nothing has changed.
    Declined,
    Done,
    Started(Request),
    Failed(Error),
}

impl From<Result<Request>> for Attempt {
    #[inline(always)]
    fn from(started: Result<Request>) -> Self {
        match started {
            Ok(Request::DONE) => Self::Done,
            Ok(request) => Self::Started(request),
            Err(error) => Self::Failed(error),
        }
    }
}

impl Comm {
    /// A standard send. The caller says whether it `WAITS` for one that is not done.
    #[inline(always)]
    pub fn try_send<const WAITS: bool>(&self, buffer: &Buffer, to: Rank, tag: Tag) -> Attempt {
        #[cold]
        #[inline(never)]
        fn watch(comm: &Comm, send: Request) {
            comm.process().vcis().call_with(Slack::Burst, comm.vci(), |vci| vci.watch_send(send));
        }
        let Some(peer) = self.targets().direct_peer(to) else { return Attempt::Declined };
        let Some(mut vci) = self.vci().try_enter(if WAITS { Slack::None } else { Slack::Burst }) else {
            return Attempt::Declined;
        };
        // SAFETY: the VCI is locked.
        if !unsafe { self.0.health.admits(tag) } {
            return Attempt::Declined;
        }
        let envelope = Envelope { context: self.context(), source: self.rank(), tag, check: 0 };
        let attempt = match !WAITS && vci.should_hold(peer, buffer) {
            true => {
                let held = vci.hold(peer, Envelope { ..envelope }, buffer.clone());
                drop(vci);
                held.into()
            }
            false => match vci.send_plain(peer, envelope, buffer) {
                None => return Attempt::Done,
                Some(queued) => queued.into(),
            },
        };
        if !WAITS && let Attempt::Started(send) = attempt {
            watch(self, send);
        }
        attempt
    }

    /// A blocking receive, as far as one spin takes it. If it is done, it has given `done` its status.
    #[inline(always)]
    pub fn try_receive(&self, buffer: &Buffer, from: Rank, tag: Tag, done: impl FnOnce(Status)) -> Attempt {
        let Some(pattern) = self.exact_pattern(from, tag) else { return Attempt::Declined };
        let Some(mut vci) = self.vci().try_enter(Slack::None) else { return Attempt::Declined };
        vci.receive(pattern, buffer, done).into()
    }

    /// `MPI_Sendrecv`. If it is done, it has given `done` its status.
    #[inline(always)]
    pub fn try_exchange(
        &self,
        (sent, to, sent_tag): (&Buffer, Rank, Tag),
        (received, from, tag): (&Buffer, Rank, Tag),
        done: impl FnOnce(Status) + Copy,
    ) -> Attempt {
        #[cold]
        #[inline(never)]
        fn finish(comm: &Comm, send: Request, buffer: Buffer, from: Rank, tag: Tag) -> Completion {
            comm.conclude_exchange(send, comm.receive(&buffer, Source::Rank(from), Some(tag)))
        }
        let Some(_) = self.exact_pattern(from, tag) else { return Attempt::Declined };
        let send = match self.try_send::<true>(sent, to, sent_tag) {
            Attempt::Done => match self.try_receive(received, from, tag, done) {
                Attempt::Declined => Request::DONE,
                attempt => return attempt,
            },
            Attempt::Started(send) => send,
            other => return other,
        };
        let Completion { status, error, .. } = finish(self, send, received.clone(), from, tag);
        done(status);
        error.map_or(Attempt::Done, Attempt::Failed)
    }

    /// Posts a receive that is too short to need the progress thread.
    #[inline(always)]
    pub fn try_start_receive(&self, buffer: &Buffer, from: Rank, tag: Tag) -> Attempt {
        let Some(pattern) = self.exact_pattern(from, tag) else { return Attempt::Declined };
        let Some(mut vci) = self.vci().try_enter(Slack::Burst) else { return Attempt::Declined };
        if vci.is_long(buffer) { Attempt::Declined } else { vci.post(pattern, buffer).into() }
    }

    #[inline(always)]
    fn exact_pattern(&self, from: Rank, tag: Tag) -> Option<Pattern> {
        let pattern = Pattern { context: self.context(), source: Some(from), tag: Some(tag) };
        (from.0 < self.targets().size() && tag.0 >= 0).then_some(pattern)
    }
}
