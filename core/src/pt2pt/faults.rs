//! What a death or a revocation does to messages.
//!
//! | The operation | Ends with an error |
//! |---|---|
//! | any, at an offset that is closed | at once; a send that its receiver knows of, once that has withdrawn it |
//! | a receive from a dead rank | unless its whole message is here |
//! | a receive from any source | never: it is *interrupted* until the deaths are acknowledged, and stays posted |
//! | one that is matched, between living ranks | never |

use hashbrown::HashMap;
use weft_backend::Peer;

use super::arrival::Assembly;
use super::{Contents, Message, Pt2pt};
use crate::net::frame::{Header, kind};
use crate::net::{Net, Outgoing};
use crate::op::{Stage, Waiter};
use crate::{Class, Context, Envelope, Error, Group, Pattern, Request, Result, error};

/// The state of a communicator that is revoked or has lost a member.
pub struct Damage {
    /// Whom its ranks name.
    pub targets: Group,
    /// A bit for each offset that carries nothing any more, and why.
    pub closed: u16,
    pub cause: Error,
    /// A death that the program has not acknowledged.
    pub unacknowledged: Option<Error>,
}

pub(super) type Damages = HashMap<Context, Damage>;

/// Why a receiver has withdrawn a message, in the word of a `CANCELLED` frame. It is 0 if its sender has asked.
const REVOKED: u64 = 1;
const MEMBER_LOST: u64 = 2;

impl Pt2pt {
    /// Whether any peer has died, or any communicator been revoked.
    #[inline(always)]
    pub fn has_seen_faults(&self) -> bool {
        self.matching.has_seen_faults()
    }

    /// Fails if nothing travels at this offset of a communicator any more.
    pub fn check_open(&self, context: Context) -> Result<()> {
        let damage = self.damages.get(&context.communicator());
        damage.filter(|it| it.closed & 1 << context.offset() != 0).map_or(Ok(()), |it| Err(it.cause.clone()))
    }

    #[cold]
    pub fn check_send(&self, net: &Net, peer: Peer, context: Context) -> Result<()> {
        self.check_open(context).and_then(|()| net.check_alive(peer))
    }

    /// For a receive or a probe that has found no message: fails if it must not wait for one.
    #[inline(always)]
    pub fn check_receive(&self, net: &Net, pattern: &Pattern) -> Result<()> {
        #[cold]
        fn check(pt2pt: &Pt2pt, net: &Net, &Pattern { context, source, .. }: &Pattern) -> Result<()> {
            let Some(damage) = pt2pt.damages.get(&context.communicator()) else { return Ok(()) };
            pt2pt.check_open(context)?;
            match source {
                Some(rank) => damage.targets.find_peer(rank).map_or(Ok(()), |peer| net.check_alive(peer)),
                None => damage.unacknowledged.clone().map_or(Ok(()), Err),
            }
        }
        if self.has_seen_faults() { check(self, net, pattern) } else { Ok(()) }
    }

    /// Forgets what a dead peer had under way. Its operations have ended.
    pub fn forget(&mut self, dead: Peer) {
        self.matching.note_fault();
        self.assemblies.get_mut(dead).map(std::mem::take::<Assembly>);
        self.rendezvous.forget(dead);
    }

    /// Notes the new states of communicators, and ends whatever they leave without hope.
    pub fn damage(&mut self, net: &mut Net, damages: Vec<(Context, Damage)>) {
        self.matching.note_fault();
        for (context, damage) in damages {
            let closed = damage.closed;
            let is_closed = |envelope: &Envelope| {
                envelope.context.communicator() == context && closed & 1 << envelope.context.offset() != 0
            };
            self.damages.insert(context, damage);
            let mut refused = self.matching.withdraw_all(context, is_closed);
            refused.extend(self.probed.extract_if(|_, (envelope, _)| is_closed(envelope)).map(|(_, message)| message));
            refused.into_iter().for_each(|(envelope, message)| self.refuse(net, &envelope, message));
        }
        let pending: Vec<Request> = net.ops.pending().map(|op| op.id()).collect();
        pending.into_iter().for_each(|request| self.review(net, request));
        net.traffic.events += 1;
    }

    /// For a communicator that has long been freed.
    pub fn forget_damage(&mut self, context: Context) {
        self.damages.remove(&context);
    }

    /// Ends, interrupts or resumes a pending operation, as the state of its communicator demands.
    #[cold]
    pub(super) fn review(&mut self, net: &mut Net, request: Request) {
        let Some(stage) = net.ops.get(request).map(|op| op.stage) else { return };
        match stage {
            Stage::Posted { pattern, place } | Stage::Interrupted { pattern, place } => {
                let may_stay = pattern.source.is_none()
                    && pattern.context.offset() == 0
                    && self.check_open(pattern.context).is_ok();
                match self.check_receive(net, &pattern) {
                    Ok(()) => net.ops.alive(request).stage = Stage::Posted { pattern, place },
                    // A task cannot acknowledge anything.
                    Err(_) if may_stay && !matches!(net.ops.alive(request).waiter(), Waiter::Task(_)) => {
                        net.ops.alive(request).stage = Stage::Interrupted { pattern, place };
                        net.job().deaths().count_interruption();
                    }
                    Err(fault) => {
                        self.matching.unpost(pattern.context, place);
                        net.interrupt(request, fault);
                    }
                }
            }
            Stage::Counting { pattern } => {
                if let Err(fault) = self.check_receive(net, &pattern) {
                    self.matching.unpost_all(pattern.context, |receive| *receive == request);
                    net.interrupt(request, fault);
                }
            }
            Stage::Sending { envelope, revocable: true, .. } => {
                if let Err(fault) = self.check_open(envelope.context) {
                    net.ops.alive(request).set_error(fault);
                    self.cancel(net, request);
                }
            }
            _ => {}
        }
    }

    /// Ends a receive that is interrupted, for a caller that cannot leave it posted. Any other request is left alone.
    #[cold]
    pub fn end_if_interrupted(&mut self, net: &mut Net, request: Request) {
        if let Some(Stage::Interrupted { pattern, place }) = net.ops.get(request).map(|op| op.stage)
            && let Err(fault) = self.check_receive(net, &pattern)
        {
            self.matching.unpost(pattern.context, place);
            net.interrupt(request, fault);
        }
    }

    /// Drops a message that no receive may take, and tells its sender if that waits.
    #[cold]
    pub(super) fn refuse(&mut self, net: &mut Net, envelope: &Envelope, message: Message) {
        let Some(send) = message.waiting_send() else { return self.discard(net, envelope, message) };
        if let Contents::Eager { data, .. } = &message.contents {
            net.release(message.from, data.len());
        }
        let is_revoked = self.check_open(envelope.context).is_err_and(|fault| fault.class() == Class::Revoked);
        let why = if is_revoked { REVOKED } else { MEMBER_LOST };
        net.push(message.from, Outgoing::control(Header::about(kind::CANCELLED, send, why), &[]));
    }

    /// Handles a `CANCELLED` frame.
    pub(super) fn withdrawn(net: &mut Net, send: Request, why: u64) -> Option<()> {
        let op = net.ops.get(send).filter(|op| matches!(op.stage, Stage::Sending { .. }))?;
        match (op.error().cloned(), why) {
            (Some(fault), _) => net.interrupt(send, fault),
            (None, REVOKED) => net.interrupt(send, Error::revoked()),
            (None, MEMBER_LOST) => net.interrupt(send, error!(ProcFailed, "a member of the communicator has died")),
            (None, _) => {
                op.status.cancelled = true;
                net.ops.complete(send);
            }
        }
        Some(())
    }

    /// For a matched probe's message that has been refused since: the receive of it, which has failed.
    #[cold]
    pub(super) fn receive_refused(&mut self, net: &mut Net, message: Request) -> Option<Request> {
        let context = net.ops.get(message).filter(|op| matches!(op.stage, Stage::Probed))?.context;
        net.interrupt(message, self.check_open(context).err()?);
        Some(message)
    }
}
