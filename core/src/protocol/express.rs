//! A blocking receive that is first in line needs no request and no queue: it takes its message straight from `poll`.
//! Anything else that arrives turns it into an ordinary posted receive first, so the order of matching is the same.

use weft_backend::Peer;
use weft_backend::instance::Listener;

use super::wire::{self, kind};
use super::{Engine, Mail};
use crate::datatype::Buffer;
use crate::{Pattern, Request, Result, Status};

/// How far a blocking receive has come.
pub enum Express {
    Received(Status),
    Posted(Request),
}

struct Waiting<'a> {
    mail: &'a mut Mail,
    pattern: &'a Pattern,
    buffer: &'a Buffer,
    outcome: Option<Express>,
}

impl Engine {
    /// Starts a receive, and polls up to `spins` times for its message.
    #[inline(always)]
    pub fn receive_express(&mut self, pattern: &Pattern, buffer: &Buffer, spins: u32) -> Result<Express> {
        if self.mail.has_work() || !self.mail.matching.is_idle(pattern.context) {
            return self.receive_queued(pattern, buffer);
        }
        self.turns += 1;
        let mut waiting = Waiting { mail: &mut self.mail, pattern, buffer, outcome: None };
        for _ in 0..spins {
            if let Err(failure) = self.transport.poll(&mut waiting) {
                waiting.mail.fail(failure);
                break;
            }
            if let Some(outcome) = waiting.outcome {
                return self.answer().map(|()| outcome);
            }
        }
        self.receive_queued(pattern, buffer)
    }

    #[inline(never)]
    fn receive_queued(&mut self, pattern: &Pattern, buffer: &Buffer) -> Result<Express> {
        self.receive(pattern, buffer).map(Express::Posted)
    }
}

impl Waiting<'_> {
    #[inline(never)]
    fn step_aside(&mut self) -> &mut Mail {
        if self.outcome.is_none() {
            let receive = self.mail.receive(self.pattern, self.buffer).unwrap_or_else(|error| {
                self.mail.fail(error);
                Request::NULL
            });
            self.outcome = Some(Express::Posted(receive));
        }
        self.mail
    }

    #[inline(never)]
    fn pass_on(&mut self, from: Peer, bytes: &[u8]) -> bool {
        self.step_aside().message(from, bytes)
    }
}

impl Listener for Waiting<'_> {
    #[inline]
    fn message(&mut self, from: Peer, bytes: &[u8]) -> bool {
        if let Some((header, body, [])) = wire::first_frame(bytes)
            && self.outcome.is_none()
            && header.kind == kind::EAGER
            && self.pattern.accepts(&header.envelope())
            && body.len() <= self.buffer.len()
        {
            self.buffer.unpack(0, body);
            self.outcome = Some(Express::Received(Status::of(&header.envelope(), body.len())));
            self.mail.delivered += 1;
            self.mail.outbox.release(from, body.len());
            return false;
        }
        self.pass_on(from, bytes)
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
