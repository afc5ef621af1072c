//! A short send, which goes straight to its backend.

use std::mem::MaybeUninit;

use weft_backend::Peer;
use weft_backend::instance::{Failure, Sender};
use weft_backend::machine::store_whole;
use weft_backend::table::{self, DONE};

use super::{Begun, Express};
use crate::datatype::Buffer;
use crate::protocol::Engine;
use crate::protocol::outbox::cost;
use crate::protocol::wire::{HEADER, Header, kind};
use crate::request::table::Work;
use crate::transport::Link;
use crate::{Envelope, Request, Result};

/// A message on its way to a backend. All that is needed if it does not simply leave waits here, and not in registers.
#[repr(C, align(16))]
struct Parcel {
    header: MaybeUninit<Header>,
    body: *const u8,
    peer: Peer,
}

const _: () = assert!(HEADER == table::HEAD);

impl Engine {
    /// Charges for a message in one frame, if it is short and nothing stands in its way.
    #[inline(always)]
    fn admit(&mut self, peer: Peer, length: usize, may_wait: bool) -> Option<(Link, Sender)> {
        let account = self.mail.outbox.sibling(peer)?;
        if length >= account.at_once {
            return None;
        }
        let credit = account.credit.checked_sub(cost(length))?;
        if may_wait
            && account.route.pack_limit != 0
            && std::mem::replace(&mut account.burst.0, self.turns) == self.turns
        {
            return None;
        }
        account.credit = credit;
        let way = (account.route.link, account.sender);
        self.mail.outbox.sent += 1;
        Some(way)
    }

    /// Sends a short message now.
    ///
    /// # Safety
    /// The body stays as it is until the send is complete.
    #[inline(always)]
    pub unsafe fn send_express(
        &mut self,
        peer: Peer,
        envelope: impl FnOnce() -> Envelope,
        body: &[u8],
        may_wait: bool,
    ) -> Option<Express<()>> {
        let (_, sender) = self.admit(peer, body.len(), may_wait)?;
        let header = Header { length: body.len() as u32, ..Header::addressed(kind::EAGER, &envelope()) };
        let mut parcel = Parcel { header: MaybeUninit::uninit(), body: body.as_ptr(), peer };
        // SAFETY: a parcel is aligned for that.
        unsafe { store_whole(parcel.header.as_mut_ptr().cast(), bytemuck::cast::<_, [[u64; 2]; 2]>(header)) };
        // SAFETY: this engine holds the backend, the parcel begins with a head, and the body is a slice.
        match unsafe { sender.send(peer, (&raw mut parcel).cast(), body.as_ptr(), body.len()) } {
            DONE => Some(Express::Done(())),
            status => Some(Express::Begun(self.follow_parcel(&parcel, status))),
        }
    }

    #[cold]
    #[inline(never)]
    fn follow_parcel(&mut self, &Parcel { header, body, peer }: &Parcel, status: table::Status) -> Begun {
        let sent = self.transport.backend(self.mail.outbox.account(peer).route.link).sent(status);
        // SAFETY: `send_express` has stored it.
        let header = unsafe { header.assume_init() };
        // SAFETY: the promise that `send_express` was given.
        let (envelope, buffer) =
            (header.envelope(), unsafe { Buffer::from_raw(body.cast_mut(), header.length as usize) });
        Begun { context: envelope.context, request: self.follow_up(sent, peer, &envelope, &buffer) }
    }

    /// Like `send_express`, for data that is packed straight into the backend's buffer.
    pub(in crate::protocol) fn send_packed(
        &mut self,
        peer: Peer,
        envelope: &Envelope,
        buffer: &Buffer,
        may_wait: bool,
    ) -> Option<Result<Request>> {
        let ((link, _), length) = (self.admit(peer, buffer.len(), may_wait)?, HEADER + buffer.len());
        let backend = self.transport.backend(link);
        let sent = match backend.reserve(peer, length) {
            Ok(Some(frame)) => {
                buffer.pack(0, &mut frame[HEADER..]);
                Header::addressed(kind::EAGER, envelope).write(frame);
                backend.commit(peer, length).map(Some)
            }
            refused => refused.map(|_| None),
        };
        Some(self.follow_up(sent, peer, envelope, buffer))
    }

    /// Acts on a backend's answer to an admitted message: gone, started, or busy.
    fn follow_up(
        &mut self,
        sent: Result<Option<bool>, Failure>,
        peer: Peer,
        envelope: &Envelope,
        buffer: &Buffer,
    ) -> Result<Request> {
        let mail = &mut self.mail;
        let send = match sent {
            Ok(Some(true)) => return Ok(Request::DONE),
            Ok(Some(false)) => {
                mail.requests.insert(envelope.context, Work::Other, Buffer::empty(), 1).map(|slot| slot.id())
            }
            Ok(None) => {
                mail.outbox.account(peer).credit += cost(buffer.len());
                mail.outbox.sent -= 1;
                return self.queue_send(peer, envelope, buffer, false, false);
            }
            Err(failure) => Err(failure.into()),
        };
        send.inspect(|send| mail.outbox.hold(peer, Some((*send, 1)))).inspect_err(|error| mail.fail(error.clone()))
    }
}
