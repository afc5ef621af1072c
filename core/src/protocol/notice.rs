//! The fast path of a wait for one notice.
//!
//! While the notice is still on its way, the wait takes its receive out of the queue, so that nothing is left to do when
//! it comes. It also keeps fetching the cache line that the last notice was about: if the next put goes there too, its
//! data then crosses to this core together with the notice, and not after it.

use weft_backend::Peer;
use weft_backend::instance::Listener;
use weft_backend::machine::prefetch;

use super::{Engine, Mail, wire};
use crate::datatype::Buffer;
use crate::request::table::Work;
use crate::window::lane::NOTICES;
use crate::{Envelope, Pattern, Request, Status};

struct Watch<'a> {
    mail: &'a mut Mail,
    /// The persistent request, which has no round while `stage` is not `Posted`.
    request: Request,
    pattern: Pattern,
    stage: Stage,
}

#[derive(Clone, Copy)]
enum Stage {
    Watching,
    Caught(Envelope),
    /// The request has a round again, and the general path is in charge.
    Posted,
}

impl Engine {
    /// The status, if `request` awaits one notice and that comes soon; the request is then inactive.
    #[inline(always)]
    pub fn await_notice(&mut self, request: Request) -> Option<Status> {
        let slot = self.mail.requests.get(request).filter(|slot| slot.completion.context.lane_number() == NOTICES)?;
        let Work::Persistent { round: Some(round), .. } = slot.work else { return None };
        // A persistent request has no status of its own, so the last notice's address is kept there.
        let last = slot.completion.status.check;
        self.watch_for_notice(request, round, last)
    }

    #[inline(never)]
    fn watch_for_notice(&mut self, request: Request, round: Request, last: u64) -> Option<Status> {
        let Self { mail, transport, turns, spins, .. } = self;
        let Work::Posted { pattern, place } = mail.requests.get(round)?.work else { return None };
        if mail.has_work() || !mail.matching.has_one_receive(pattern.context) {
            return None;
        }
        mail.matching.unpost(pattern.context, place);
        mail.requests.remove(round);
        *turns += 1;
        let mut watch = Watch { mail, request, pattern, stage: Stage::Watching };
        watch.set_round(None);
        for _ in 0..*spins {
            if last != 0 {
                prefetch(last as *const u8, 1);
            }
            if let Err(error) = transport.poll(&mut watch) {
                watch.step_aside().fail(error);
            }
            match watch.stage {
                Stage::Watching => {}
                Stage::Caught(envelope) => {
                    watch.mail.requests.get(request)?.completion.status.check = envelope.check;
                    return Some(Status::of(&envelope, 0));
                }
                Stage::Posted => break,
            }
        }
        watch.step_aside();
        None
    }
}

impl Watch<'_> {
    fn set_round(&mut self, new: Option<Request>) {
        if let Some(Work::Persistent { round, .. }) = self.mail.requests.get(self.request).map(|slot| &mut slot.work) {
            *round = new;
        }
    }

    /// Gives the request a round again, even one that has its notice, so that what comes now is matched in order.
    #[inline(never)]
    fn step_aside(&mut self) -> &mut Mail {
        let round = match std::mem::replace(&mut self.stage, Stage::Posted) {
            Stage::Posted => return self.mail,
            Stage::Watching => self.mail.receive(&self.pattern, &Buffer::empty()),
            Stage::Caught(envelope) => {
                self.mail.requests.insert(envelope.context, Work::Done, Buffer::empty(), 0).map(|slot| {
                    slot.completion.status = Status::of(&envelope, 0);
                    slot.id()
                })
            }
        };
        let round = round.expect("the slot of the last round is vacant");
        self.set_round(Some(round));
        self.mail
    }
}

impl Listener for Watch<'_> {
    #[inline(always)]
    fn message(&mut self, from: Peer, bytes: &[u8]) -> bool {
        if let (Stage::Watching, Some((header, _))) = (self.stage, wire::lone_eager(bytes, 0))
            && let envelope = header.envelope()
            && self.pattern.accepts(&envelope)
            && self.mail.outbox.release_quietly(from, 0)
        {
            prefetch(envelope.check as *const u8, 1);
            self.stage = Stage::Caught(envelope);
            self.mail.delivered += 1;
            return false;
        }
        self.step_aside().message(from, bytes)
    }

    fn drained(&mut self, peer: Peer) {
        self.step_aside().drained(peer);
    }

    fn completed(&mut self, token: u64) {
        self.step_aside().completed(token);
    }

    fn lost(&mut self, peer: Peer, cause: &str) {
        self.step_aside().lost(peer, cause);
    }
}
