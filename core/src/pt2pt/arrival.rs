//! Handles the frames of messages. Nothing in them is trusted: one that makes no sense gives `None`.

use weft_backend::Peer;

use super::receive::{begin, confirm_match};
use super::wire::{self, CONFIRM, FOLLOWS, LACKS_CREDIT, Rts};
use super::{Contents, Message, Pt2pt};
use crate::datatype::Buffer;
use crate::net::frame::{self, Header, kind};
use crate::net::{MemoryKey, Net, Outgoing, cost};
use crate::op::Stage;
use crate::{Context, Envelope, Request, Status};

/// The eager message whose fragments are coming from one peer. No other envelope from that peer comes between them.
#[derive(Default)]
pub enum Assembly {
    #[default]
    None,
    /// It had a receive, and goes straight there.
    Direct { receive: Request, filled: usize, length: usize },
    /// It had none, and takes part in matching once it is whole.
    Gathered { envelope: Envelope, confirm: Option<Request>, data: Vec<u8>, length: usize },
}

impl Pt2pt {
    /// Handles a whole message. Returns whether the poll should go on.
    #[inline(always)]
    pub fn eager(&mut self, net: &mut Net, from: Peer, header: &Header, data: &[u8]) -> bool {
        let envelope = wire::envelope(header);
        let Some(receive) = self.matching.take_receive(&envelope) else {
            if self.expected.accepts(header) && self.deliver_expected(net, from, header, data) {
                net.release(from, data.len());
                return false;
            }
            let before = self.early_mark();
            self.eager_in_general(net, from, *header, data, None);
            return self.early_mark() == before;
        };
        let op = net.ops.alive(receive);
        if data.len() <= op.buffer.len() && matches!(op.stage, Stage::Posted { .. }) && net.recorder.is_none() {
            op.status = Status::of(&envelope, data.len());
            op.buffer.unpack(0, data);
            net.ops.complete(receive);
            net.release(from, data.len());
        } else {
            self.eager_in_general(net, from, *header, data, Some(receive));
        }
        // What follows the last message that is wanted belongs to the program's next step, which has posted nothing yet.
        receive != net.ops.awaited && (self.matching.holds_receives() || self.is_expecting())
    }

    #[inline(never)]
    fn eager_in_general(&mut self, net: &mut Net, from: Peer, header: Header, data: &[u8], receive: Option<Request>) {
        let envelope = wire::envelope(&header);
        let receive = receive.or_else(|| self.expected.accepts(&header).then(|| self.take_receive(net, &envelope))?);
        self.whole(net, from, envelope, (data, None), receive);
    }

    /// Gives a message whose data is here to its receive, or keeps it for a later one.
    fn whole(
        &mut self,
        net: &mut Net,
        from: Peer,
        envelope: Envelope,
        (data, confirm): (&[u8], Option<Request>),
        receive: Option<Request>,
    ) {
        let mut message = || Message { from, contents: Contents::Eager { data: self.spares.copy(data), confirm } };
        match receive {
            None => {
                let message = message();
                self.keep(net, envelope, message);
            }
            Some(receive) if matches!(net.ops.alive(receive).stage, Stage::Counting { .. }) => {
                let message = message();
                self.join(net, receive, &envelope, message);
            }
            Some(receive) => {
                begin(net, receive, &envelope, data.len(), from);
                confirm.inspect(|send| confirm_match(net, from, *send, receive));
                net.fill(receive, 0, data);
                net.release(from, data.len());
            }
        }
    }

    pub fn handle(&mut self, net: &mut Net, from: Peer, header: &Header, body: &[u8]) -> Option<()> {
        match header.kind {
            kind::EAGER => _ = self.eager(net, from, header, body),
            kind::RTS => self.announced(net, from, wire::envelope(header), body)?,
            kind::FRAGMENT => self.fragment(net, from, body)?,
            kind::CTS => self.rendezvous.cleared(net, from, header.request(), body)?,
            kind::CANCEL => self.withdraw(net, from, Context(header.word), header.request()),
            kind::CANCELLED => Self::withdrawn(net, header.request(), header.word)?,
            _ => return None,
        }
        Some(())
    }

    fn announced(&mut self, net: &mut Net, from: Peer, envelope: Envelope, body: &[u8]) -> Option<()> {
        let (rts, rest) = frame::split::<Rts>(body)?;
        let length = isize::try_from(rts.length).ok()? as usize;
        let confirm = (rts.flags & CONFIRM != 0).then_some(Request::from_bits(rts.send));
        if rts.flags & LACKS_CREDIT != 0 {
            net.widen_window(from);
        }
        let receive = self.take_receive(net, &envelope);
        if rts.flags & FOLLOWS == 0 {
            let message = Message { from, contents: Contents::Announced { rts, key: rest.into() } };
            match receive {
                Some(receive) => self.join(net, receive, &envelope, message),
                None => {
                    let buffered = (rts.flags == LACKS_CREDIT).then(|| self.buffer(net, from, envelope.context, rts));
                    self.keep(net, envelope, buffered.flatten().unwrap_or(message));
                }
            }
            return Some(());
        } else if rest.len() == length {
            self.whole(net, from, envelope, (rest, confirm), receive);
            return Some(());
        }
        let assembly = match receive {
            Some(receive) if matches!(net.ops.alive(receive).stage, Stage::Counting { .. }) => return None,
            Some(receive) => {
                let wanted = begin(net, receive, &envelope, length, from);
                net.ops.alive(receive).buffer.write_behind(wanted);
                confirm.inspect(|send| confirm_match(net, from, *send, receive));
                Assembly::Direct { receive, filled: 0, length }
            }
            None => Assembly::Gathered { envelope, confirm, data: self.spares.take(length)?, length },
        };
        let before = std::mem::replace(self.assemblies.get_or_insert_with(from, Assembly::default), assembly);
        matches!(before, Assembly::None).then_some(())
    }

    /// Fetches a message that has no receive into the pool's memory, so that its send can end. `None` if there is none.
    fn buffer(&mut self, net: &mut Net, from: Peer, context: Context, rts: Rts) -> Option<Message> {
        let length = rts.length as usize;
        net.job().eager_pool().borrow(cost(length)).then_some(())?;
        let mut data = vec![0; length];
        // SAFETY: the message keeps the bytes until it is joined, which takes them from the operation.
        let buffer = unsafe { Buffer::over(&mut data) };
        let Ok(fetch) = net.ops.insert(context, Stage::Receiving, &buffer, length).map(|op| op.id()) else {
            net.job().eager_pool().repay(cost(length));
            return None;
        };
        net.ops.alive(fetch).peer = from;
        self.rendezvous.fetch(net, fetch, from, Rts { address: 0, ..rts }, MemoryKey::new(), length);
        Some(Message { from, contents: Contents::Buffered { data, fetch } })
    }

    fn fragment(&mut self, net: &mut Net, from: Peer, piece: &[u8]) -> Option<()> {
        let assembly = self.assemblies.get_mut(from)?;
        match assembly {
            Assembly::None => return None,
            Assembly::Direct { receive, filled, length } => {
                let (receive, offset, length) = (*receive, *filled, *length);
                *filled += piece.len();
                if length.checked_sub(*filled)? == 0 {
                    *assembly = Assembly::None;
                    net.release(from, length);
                }
                net.fill(receive, offset, piece);
            }
            Assembly::Gathered { envelope, confirm, data, length } => {
                data.extend_from_slice(piece);
                if length.checked_sub(data.len())? == 0 {
                    let contents = Contents::Eager { data: std::mem::take(data).into(), confirm: *confirm };
                    let (envelope, message) = (*envelope, Message { from, contents });
                    *assembly = Assembly::None;
                    match self.take_receive(net, &envelope) {
                        Some(receive) => self.join(net, receive, &envelope, message),
                        None => self.keep(net, envelope, message),
                    }
                }
            }
        }
        Some(())
    }

    /// If the message has been matched, the sender hears of that instead.
    fn withdraw(&mut self, net: &mut Net, from: Peer, context: Context, send: Request) {
        let is_it = |message: &Message| message.from == from && message.waiting_send() == Some(send);
        if let Some((_, message)) = self.matching.withdraw(context, is_it) {
            if let Contents::Eager { data, .. } = message.contents {
                net.release(from, data.len());
            }
            net.push(from, Outgoing::control(Header::about(kind::CANCELLED, send, 0), &[]));
        }
    }
}
