//! Sends and receives for a caller that has no time to spare. They make the same calls on the VCI as those of
//! `point_to_point`, but answer `None`, with nothing changed, where those would report an error, wait for the lock or make
//! progress that is due. Having no such cases to come back from, they keep their arguments in registers.

use super::Comm;
use crate::datatype::Buffer;
use crate::{Envelope, Pattern, Rank, Request, Result, Status, Tag};

impl Comm {
    /// A standard send, if it can be injected. Most are `DONE`; the caller says whether it `WAITS` for any other.
    #[inline(always)]
    pub fn try_inject<const WAITS: bool>(&self, buffer: &Buffer, to: Rank, tag: Tag) -> Option<Result<Request>> {
        #[cold]
        #[inline(never)]
        fn watch(comm: &Comm, send: Request) -> Request {
            comm.call(|vci| vci.watch_send(send));
            send
        }
        let peer = self.targets().find_peer(to).filter(|_| tag.0 >= 0)?;
        let envelope = Envelope { context: self.context(), source: self.rank(), tag, check: 0 };
        let started = self.vci().try_call(
            #[inline(always)]
            |vci| vci.inject(peer, envelope, buffer),
        );
        Some(started?.map(|send| if WAITS || send == Request::DONE { send } else { watch(self, send) }))
    }

    /// A blocking receive, as far as one spin takes it. If it is `DONE`, it has given `done` its status.
    #[inline(always)]
    pub fn try_receive(
        &self,
        buffer: &Buffer,
        from: Rank,
        tag: Tag,
        done: impl FnOnce(Status),
    ) -> Option<Result<Request>> {
        let pattern = self.exact_pattern(from, tag)?;
        self.vci().try_call(
            #[inline(always)]
            |vci| Some(vci.receive(pattern, buffer, done)),
        )
    }

    /// Posts a receive that is too short to need the progress thread.
    #[inline(always)]
    pub fn try_start_receive(&self, buffer: &Buffer, from: Rank, tag: Tag) -> Option<Result<Request>> {
        let pattern = self.exact_pattern(from, tag)?;
        self.vci().try_call(
            #[inline(always)]
            |vci| if vci.is_long(buffer) { None } else { Some(vci.post(pattern, buffer)) },
        )
    }

    #[inline(always)]
    fn exact_pattern(&self, from: Rank, tag: Tag) -> Option<Pattern> {
        let pattern = Pattern { context: self.context(), source: Some(from), tag: Some(tag) };
        (from.0 < self.targets().size() && tag.0 >= 0).then_some(pattern)
    }
}
