//! Starting sends and receives on a locked VCI, and the first spin of a wait for one.

use std::sync::atomic::AtomicBool;

use weft_backend::Peer;

use super::listener::Protocols;
use super::{Entered, Locked, State, Urgency};
use crate::datatype::Buffer;
use crate::net::frame::kind;
use crate::net::{Forecast, Injected};
use crate::op::Counter;
use crate::pt2pt::{Manner, wire};
use crate::{Completion, Envelope, Pattern, Request, Result, Status};

impl Locked<'_> {
    /// Starts a send that the caller will wait for.
    #[inline(always)]
    pub fn send(&mut self, peer: Peer, envelope: Envelope, buffer: &Buffer, synchronous: bool) -> Result<Request> {
        self.reach(peer);
        let State { protocols: Protocols { net, pt2pt, .. }, transport, .. } = &mut *self.state;
        let manner = if synchronous { Manner::Synchronous } else { Manner::AtOnce };
        match pt2pt.send(net, transport, peer, envelope, buffer, manner)? {
            Request::DONE => Ok(Request::DONE),
            send => Ok(self.state.push_out(send)),
        }
    }

    /// Whether a message of this size may need this rank after its send or receive has started.
    #[inline(always)]
    pub fn is_long(&self, buffer: &Buffer) -> bool {
        buffer.len() > self.state.long_from
    }

    /// Starts a send that may outlast the call.
    #[inline(always)]
    pub fn start_send(
        &mut self,
        peer: Peer,
        envelope: Envelope,
        buffer: &Buffer,
        synchronous: bool,
    ) -> Result<Request> {
        let send = match !synchronous && self.should_hold(peer, buffer) {
            true => self.hold(peer, Envelope { ..envelope }, buffer.clone())?,
            false => self.send(peer, envelope, buffer, synchronous)?,
        };
        if send != Request::DONE {
            self.watch_send(send);
        }
        Ok(send)
    }

    /// For a standard send that may outlast its call: whether to [`hold`](Self::hold) it, and not send it.
    #[inline(always)]
    pub fn should_hold(&mut self, peer: Peer, buffer: &Buffer) -> bool {
        self.state.may_hold && {
            let waits = self.waits();
            let forecast = self.net().forecast(peer, buffer.len(), waits);
            self.state.due.expects_send = forecast == Forecast::Another;
            forecast == Forecast::Hold
        }
    }

    /// Starts a send, and leaves it queued. [`Locked::watch_send`] must follow.
    #[inline(never)]
    pub fn hold(&mut self, peer: Peer, envelope: Envelope, buffer: Buffer) -> Result<Request> {
        let State { protocols: Protocols { net, pt2pt, .. }, transport, due, .. } = &mut *self.state;
        let send = pt2pt.send(net, transport, peer, envelope, &buffer, Manner::Held)?;
        due.has_held = !net.is_drained();
        Ok(send)
    }

    /// Has the progress thread see to a pending send, unless it awaits only its confirmation.
    #[inline(never)]
    pub fn watch_send(&mut self, send: Request) {
        let expects_send = std::mem::take(&mut self.state.due.expects_send);
        let (long_from, net) = (self.state.long_from, self.net());
        let (is_drained, op) = (net.is_drained(), net.ops.alive(send));
        let (is_long, lacks_credit) = (op.buffer.len() > long_from, op.lacks_credit());
        // To be prompt takes a poll, which would put this rank's receives between its sends.
        if !is_long && !is_drained && !expects_send {
            self.want_progress_thread(Urgency::Soon);
        } else if is_long || lacks_credit || !is_drained {
            self.want_progress_thread(Urgency::Eventually);
        }
    }

    /// Posts a receive that the caller will wait for.
    #[inline(always)]
    pub fn post(&mut self, pattern: Pattern, buffer: &Buffer) -> Result<Request> {
        let (pt2pt, net) = self.messages();
        let receive = pt2pt.post(net, pattern, buffer)?;
        self.flush();
        Ok(receive)
    }

    /// Posts a receive that may outlast the call.
    #[inline(always)]
    pub fn start_receive(&mut self, pattern: Pattern, buffer: &Buffer) -> Result<Request> {
        if self.is_long(buffer) {
            self.want_progress_thread(Urgency::Eventually);
        }
        self.post(pattern, buffer)
    }

    /// Takes a message out of matching, for [`Locked::start_receive_probed`].
    pub fn probe_matched(&mut self, pattern: &Pattern) -> Result<Option<(Request, Status)>> {
        let (pt2pt, net) = self.messages();
        pt2pt.probe_matched(net, pattern)
    }

    /// Turns a probed message into the receive of it.
    pub fn start_receive_probed(&mut self, message: Request, buffer: &Buffer) -> Result<Request> {
        let (pt2pt, net) = self.messages();
        let receive = pt2pt.receive_probed(net, message, buffer)?;
        self.flush();
        if self.is_long(buffer) && self.net().ops.is_pending(receive) {
            self.want_progress_thread(Urgency::Eventually);
        }
        Ok(receive)
    }

    /// A blocking receive, as far as one spin takes it. If it is `DONE`, it has given `done` its status.
    #[inline(always)]
    pub fn receive(&mut self, pattern: Pattern, buffer: &Buffer, done: impl FnOnce(Status)) -> Result<Request> {
        let (pt2pt, net) = self.messages();
        if let Some(found) = pt2pt.expect(net, pattern, buffer)? {
            self.flush();
            return Ok(found.conclude(done));
        }
        // The first poll is not part of the loop, so that a message which is there already pays for none of that.
        let is_there = self.state.poll_first_backend() && !self.state.protocols.pt2pt.is_expecting();
        if !is_there || self.net().has_work() {
            let wanted = self.state.wanted();
            self.state.spin_while_expecting(wanted);
        }
        let (pt2pt, net) = self.messages();
        pt2pt.stop_expecting(net, buffer, done)
    }

    /// The status of the message that a receive would get, if it has come or comes first within one spin.
    #[inline]
    pub fn probe(&mut self, pattern: &Pattern) -> Option<Status> {
        let pt2pt = self.messages().0;
        let seen = pt2pt.unexpected();
        pt2pt.probe(pattern).or_else(|| {
            // A failure is left to the rest of the wait.
            self.spin(|protocols| protocols.pt2pt.unexpected() != seen).ok()?;
            self.messages().0.probe(pattern)
        })
    }

    /// Takes a request's result, if it has one or gets one within one spin.
    #[inline(always)]
    pub fn wait(&mut self, request: Request) -> Result<Option<Completion>> {
        let round = self.net().ops.current(request)?;
        if self.net().ops.is_pending(round) && !self.spin_for(round) {
            return Ok(None);
        }
        Ok(Some(self.net().ops.collect(request, round)))
    }

    /// Spins until a counter counts nothing. A failure is left to the rest of the wait.
    #[inline(never)]
    pub fn spin_for_count(&mut self, counter: Counter) -> bool {
        let is_settled = |protocols: &Protocols| protocols.net.ops.counted(counter) == 0;
        is_settled(&self.state.protocols) || self.spin(is_settled).unwrap_or(false)
    }

    /// A failure is left to the rest of the wait.
    #[inline(never)]
    pub fn spin_for(&mut self, round: Request) -> bool {
        self.net().ops.awaited = round;
        self.spin(|protocols| !protocols.net.ops.is_pending(round)).unwrap_or(false)
    }

    /// Polls once for a request, and takes in at most one early message. A failure is left to its wait.
    #[inline(never)]
    pub fn glance_for(&mut self, round: Request) {
        self.net().ops.awaited = round;
        drop(self.glance(|vci| vci.state.progress(|protocols| !protocols.net.ops.is_pending(round))));
    }

    /// Tries to cancel a send or a receive, which must still be completed. Any other request is left alone.
    pub fn cancel(&mut self, request: Request) -> Result<()> {
        let (pt2pt, net) = self.messages();
        let (round, own) = (net.ops.current(request)?, net.job().own());
        let is_local = net.ops.get(round).is_some_and(|op| op.peer == own);
        pt2pt.cancel(net, round);
        self.flush();
        // Programs count on knowing the fate of a send to their own rank at once: pass the question, then the answer.
        (0..2 * u8::from(is_local)).for_each(|_| drop(self.progress()));
        Ok(())
    }
}

impl Entered<'_> {
    /// [`Locked::send`] for a standard send that is not recorded, with all but the injection out of line. `None` if that
    /// was all that it took.
    #[inline(always)]
    pub fn send_plain(mut self, peer: Peer, envelope: Envelope, buffer: &Buffer) -> Option<Result<Request>> {
        let State { protocols: Protocols { net, .. }, transport, .. } = &mut *self.state;
        let header = wire::header(kind::EAGER, &envelope);
        let injected = match buffer.as_bytes() {
            Some(data) => net.inject(transport, peer, header, data),
            None => Injected::Declined,
        };
        match injected {
            Injected::Gone => None,
            other => Some(self.queue((peer, Envelope { ..envelope }), buffer.clone(), other)),
        }
    }

    #[cold]
    #[inline(never)]
    fn queue(mut self, to: (Peer, Envelope), buffer: Buffer, injected: Injected) -> Result<Request> {
        if !matches!(injected, Injected::Declined) {
            return self.state.queue(to, buffer, injected);
        }
        // A first contact lets other threads in, and one of them may then sleep here, so this locks anew.
        let vci = self.vci;
        drop(self);
        let mut locked = vci.lock();
        locked.reach(to.0);
        locked.state.queue(to, buffer, injected)
    }
}

impl State {
    /// A failure shows when the receive is posted, or in the wait for it.
    #[inline(never)]
    fn spin_while_expecting(&mut self, wanted: &AtomicBool) {
        if self.protocols.pt2pt.is_expecting() {
            drop(self.spin(wanted, |protocols| !protocols.pt2pt.is_expecting()));
        }
        drop(self.work());
    }

    #[cold]
    #[inline(never)]
    fn queue(&mut self, to: (Peer, Envelope), buffer: Buffer, answered: Injected) -> Result<Request> {
        let Protocols { net, pt2pt, .. } = &mut self.protocols;
        let send = pt2pt.queue(net, &mut self.transport, to, &buffer, false, answered)?;
        Ok(self.push_out(send))
    }

    /// Sends the frames of a send that was queued. Returns `DONE` if that was all that it took.
    #[inline(never)]
    fn push_out(&mut self, send: Request) -> Request {
        // A failure is reported by the wait, which also sees to it that the peer is done with the buffer.
        drop(self.work());
        let ops = &mut self.protocols.net.ops;
        if ops.is_pending(send) || ops.alive(send).error().is_some() {
            return send;
        }
        ops.remove(send);
        Request::DONE
    }
}
