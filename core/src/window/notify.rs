//! Notified access. A notice is an empty message on a lane of the window's context, sent after the data, so matching
//! gives it wildcards, order and bounded memory.

use super::remote::ORDERS;
use super::{Action, Form, Place, Window, lane};
use crate::datatype::Buffer;
use crate::protocol::{Engine, Express};
use crate::request::table::Work;
use crate::{Envelope, Pattern, Rank, Request, Result, Source, State, Tag, error};

impl Window {
    /// `MPIX_Put_notify`.
    #[inline(always)]
    pub fn put_notify(&self, origin: &Buffer, place: Place<'_>, tag: Tag) -> Result<()> {
        let plain = origin.contiguous().filter(|_| tag.0 >= 0);
        let (Some((cells, target)), Some(rank)) = (plain.and_then(|_| self.mapped(&place, origin.len())), place.rank)
        else {
            let form = Form { request: false, notice: Some(tag) };
            return self.access(Action::Put(&origin.clone()), Place { ..place }, form).map(drop);
        };
        cells.copy_from(origin);
        let address = target.base + (cells.base().addr() - target.mapped.addr()) as u64;
        // SAFETY: a notice has no body.
        let sent = self.process().own_engine().and_then(
            #[inline(always)]
            |mut engine| unsafe { engine.send_express(target.peer, || self.notice(tag, address), &[], false) },
        );
        match sent {
            Some(Express::Done(())) => Ok(()),
            Some(Express::Begun(begun)) => self.leave_notice(&mut self.process().engine(), rank, begun.request?),
            None => self.notify(rank, tag, address),
        }
    }

    /// The check word is the address of the access, which tells the target what to fetch into its cache.
    #[inline(always)]
    fn notice(&self, tag: Tag, address: u64) -> Envelope {
        Envelope { context: self.comm.context().lane(lane::NOTICES), source: self.comm.rank(), tag, check: address }
    }

    #[inline(never)]
    pub(super) fn notify(&self, rank: Rank, tag: Tag, address: u64) -> Result<()> {
        let (peer, mut engine) = (self.targets[rank.0 as usize].peer, self.process().engine());
        let send = engine.send(peer, &self.notice(tag, address), &Buffer::empty(), false, false)?;
        self.leave_notice(&mut engine, rank, send)
    }

    /// A notice that has not left yet is seen to by the next flush.
    #[inline(never)]
    fn leave_notice(&self, engine: &mut Engine, rank: Rank, send: Request) -> Result<()> {
        if engine.mail.requests.state(send)? == State::Pending {
            self.mark(&self.targets[rank.0 as usize], ORDERS);
        }
        engine.mail.requests.abandon(send).map(drop)
    }

    /// `MPIX_Notify_init`: a persistent request that completes after `count` notices, with the status of the last.
    pub fn notifications(&self, from: Source, tag: Option<Tag>, count: usize) -> Result<Request> {
        let context = self.comm.context().lane(lane::NOTICES);
        let source = match from {
            Source::Rank(rank) => Some(self.target(rank).map(|_| rank)?),
            Source::Any | Source::Nobody => None,
        };
        if let Some(tag) = tag.filter(|tag| tag.0 < 0) {
            return Err(error!(Tag, "tag {tag} is not valid: it is negative"));
        } else if count > Request::MAX_ALIVE / 2 {
            return Err(error!(
                Count,
                "a request awaits at most {} notifications, not {count}",
                Request::MAX_ALIVE / 2
            ));
        }
        let (comm, pattern) = (self.comm.clone(), Pattern { context, source, tag });
        let starter = move || match (from, count) {
            (Source::Nobody, _) => Ok(Request::FROM_NOBODY),
            (_, 0) => Ok(Request::DONE),
            _ => comm.process().engine().receive_notices(&pattern, count),
        };
        self.process().persistent(context, Box::new(starter))
    }

    /// Takes in the notices that no request has asked for, which frees their memory and their senders' credit.
    pub(super) fn drop_notices(&self) -> Result<()> {
        let pattern = Pattern { context: self.comm.context().lane(lane::NOTICES), source: None, tag: None };
        let mut engine = self.process().engine();
        while engine.probe(&pattern).is_some() {
            let receive = engine.receive(&pattern, &Buffer::empty())?;
            engine.mail.requests.abandon(receive)?;
        }
        Ok(())
    }
}

impl Engine {
    /// Posts `count` receives in a row, and returns the last, which is also the last to be matched. While the others
    /// are posted, they name it in the count that they do not need yet.
    fn receive_notices(&mut self, pattern: &Pattern, count: usize) -> Result<Request> {
        let nothing = Buffer::empty();
        let earlier = (1..count).map(|_| self.receive(pattern, &nothing)).collect::<Result<Vec<_>>>()?;
        // SAFETY: a notice takes no room.
        let last =
            unsafe { self.post_express(*pattern, &mut []) }.map_or_else(|| self.receive(pattern, &nothing), Ok)?;
        for receive in earlier {
            let slot = self.mail.requests.find(receive)?;
            if matches!(slot.work, Work::Posted { .. }) {
                slot.remaining = last.bits() as usize;
            }
            self.mail.requests.abandon(receive)?;
        }
        Ok(last)
    }

    /// Cancels the receives that go with the last one of a request for notices.
    #[cold]
    pub(crate) fn cancel_earlier_notices(&mut self, last: Request) -> Result<()> {
        let slots = self.mail.requests.pending().filter(|slot| slot.remaining == last.bits() as usize);
        let earlier: Vec<_> =
            slots.filter(|slot| matches!(slot.work, Work::Posted { .. })).map(|slot| slot.id()).collect();
        for receive in earlier {
            let Work::Posted { pattern, place } = self.mail.requests.find(receive)?.work else { continue };
            self.mail.matching.unpost(pattern.context, place);
            self.mail.requests.complete(receive);
        }
        Ok(())
    }
}
