//! Notified access. A notification is an empty message at an offset of the window's context, sent after the data, so
//! matching gives it wildcards, order and bounded memory.

use super::{Action, Form, Place, Window, offset};
use crate::datatype::Buffer;
use crate::vci::Plan;
use crate::{Envelope, Pattern, Rank, Request, Result, Source, Tag, error};

/// The most notifications that one request awaits.
const MOST: usize = 1 << 21;

impl Window {
    /// `MPIX_Put_notify`.
    #[inline(always)]
    pub fn put_notify(&self, origin: &Buffer, place: Place<'_>, tag: Tag) -> Result<()> {
        match (origin.contiguous().and_then(|_| self.mapped(&place, origin.len())), place.rank) {
            (Some((cells, _)), Some(rank)) if tag.0 >= 0 => {
                cells.copy_from(origin);
                self.notify(rank, tag)
            }
            _ => {
                let form = Form { request: false, notification: Some(tag) };
                self.access(Action::Put(&origin.clone()), Place { ..place }, form).map(drop)
            }
        }
    }

    pub(super) fn notify(&self, rank: Rank, tag: Tag) -> Result<()> {
        let (context, peer) = (self.comm.context().with_offset(offset::NOTIFICATIONS), self.comm.group().peer(rank));
        let envelope = Envelope { context, source: self.comm.rank(), tag, check: 0 };
        self.comm.call(|vci| {
            let send = vci.start_send(peer, envelope, &Buffer::empty(), false)?;
            if send != Request::DONE {
                // The next flush sees to it.
                self.note_traffic(rank);
                vci.window(self.id).mark(rank);
            }
            vci.net().ops.abandon(send).map(drop)
        })
    }

    /// `MPIX_Notify_init`: a persistent request that completes after `count` notifications, with the status of the last.
    pub fn notifications(&self, from: Source, tag: Option<Tag>, count: usize) -> Result<Request> {
        let context = self.comm.context().with_offset(offset::NOTIFICATIONS);
        let source = match from {
            Source::Rank(rank) => Some(self.check_rank(rank).map(|()| rank)?),
            Source::Any | Source::Nobody => None,
        };
        if let Some(tag) = tag.filter(|tag| tag.0 < 0) {
            return Err(error!(Tag, "tag {tag} is not valid: it is negative"));
        } else if count > MOST {
            return Err(error!(Count, "a request awaits at most {MOST} notifications, not {count}"));
        }
        let pattern = Pattern { context, source, tag };
        let plan = match (from, count) {
            (Source::Nobody, _) => Plan::Call(Some(Box::new(|| Ok(Request::FROM_NOBODY)))),
            (_, 0) => Plan::Call(Some(Box::new(|| Ok(Request::DONE)))),
            (_, 1) => Plan::Receive { pattern, buffer: Buffer::empty() },
            _ => Plan::Count { pattern, count },
        };
        self.comm.plan(context, plan)
    }

    /// Takes in the notifications that no request has asked for, which frees their memory and their senders' credit.
    pub(super) fn drop_notifications(&self) -> Result<()> {
        let pattern =
            Pattern { context: self.comm.context().with_offset(offset::NOTIFICATIONS), source: None, tag: None };
        let mut vci = self.comm.vci().lock();
        while vci.messages().0.probe(&pattern).is_some() {
            let receive = vci.post(pattern, &Buffer::empty())?;
            vci.net().ops.abandon(receive)?;
        }
        Ok(())
    }
}
