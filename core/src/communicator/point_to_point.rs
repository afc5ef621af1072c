//! Sends, receives and probes on a communicator. A destination of `None` is `MPI_PROC_NULL`, and a tag of `None` is
//! `MPI_ANY_TAG`. Ranks and tags are checked here.

use weft_backend::Peer;

use super::Comm;
use crate::datatype::Buffer;
use crate::deadlock::Purpose;
use crate::vci::{Plan, Runner, Slack};
use crate::{Class, Completion, Envelope, Error, Mode, Pattern, Rank, Request, Result, Source, Status, Tag, error};

/// The sending half of an exchange.
pub type Outbound<'a> = (&'a Buffer, Option<Rank>, Tag);
/// The receiving half of an exchange.
pub type Inbound<'a> = (&'a Buffer, Source, Option<Tag>);

impl Comm {
    #[inline(always)]
    pub fn send(&self, buffer: &Buffer, to: Option<Rank>, tag: Tag, mode: Mode) -> Result<()> {
        #[inline(never)]
        fn finish(comm: &Comm, send: Request) -> Result<()> {
            comm.process().wait(send)?.into_result().map(drop)
        }
        match self.launch::<true>(buffer, to, tag, mode)? {
            Request::DONE => Ok(()),
            send => finish(self, send),
        }
    }

    #[inline(always)]
    pub fn start_send(&self, buffer: &Buffer, to: Option<Rank>, tag: Tag, mode: Mode) -> Result<Request> {
        self.launch::<false>(buffer, to, tag, mode)
    }

    /// A send that the caller `WAITS` for needs no progress thread.
    #[inline(always)]
    fn launch<const WAITS: bool>(&self, buffer: &Buffer, to: Option<Rank>, tag: Tag, mode: Mode) -> Result<Request> {
        let address = self.address(to, tag)?;
        if let Err(fault) = self.check_rank(to) {
            return self.failed_request(fault);
        }
        let Some((peer, envelope)) = address else { return Ok(Request::DONE) };
        let synchronous = mode == Mode::Synchronous;
        match mode {
            Mode::Buffered => self.send_copy(peer, envelope, buffer).map(|()| Request::DONE),
            _ => self.process().vcis().call_with(
                if WAITS { Slack::None } else { Slack::Burst },
                self.vci(),
                #[inline(always)]
                |vci| match WAITS {
                    true => vci.send(peer, envelope, buffer, synchronous),
                    false => vci.start_send(peer, envelope, buffer, synchronous),
                },
            ),
        }
    }

    #[inline(always)]
    pub fn receive(&self, buffer: &Buffer, from: Source, tag: Option<Tag>) -> Completion {
        #[inline(never)]
        fn finish(comm: &Comm, receive: Request) -> Completion {
            comm.process().see_through(receive, comm.process().wait(receive)).unwrap_or_else(Completion::from)
        }
        let pattern = match self.pattern(from, tag) {
            Ok(Some(pattern)) => pattern,
            Ok(None) => return self.check_rank(None).map(|()| Status::FROM_NOBODY).into(),
            Err(error) => return error.into(),
        };
        let mut status = Status::FROM_NOBODY;
        let received = self.call(
            #[inline(always)]
            |vci| vci.receive(pattern, buffer, |received| status = received),
        );
        match received {
            Ok(Request::DONE) => status.into(),
            Ok(receive) => finish(self, receive),
            Err(error) => error.into(),
        }
    }

    #[inline(always)]
    pub fn start_receive(&self, buffer: &Buffer, from: Source, tag: Option<Tag>) -> Result<Request> {
        let Some(pattern) = self.pattern(from, tag)? else {
            return self
                .check_rank(None)
                .map_or_else(|fault| self.failed_request(fault), |()| Ok(Request::FROM_NOBODY));
        };
        self.process().vcis().call_with(
            Slack::Burst,
            self.vci(),
            #[inline(always)]
            |vci| vci.start_receive(pattern, buffer),
        )
    }

    /// `MPI_Sendrecv`; with `replace`, the buffers may be the same.
    pub fn exchange(&self, out: Outbound<'_>, inbound: Inbound<'_>, replace: bool) -> Completion {
        let ((sent, to, sent_tag), (received, from, tag)) = (out, inbound);
        let send = match self.pattern(from, tag).and_then(|_| self.launch::<true>(sent, to, sent_tag, Mode::Standard)) {
            Ok(send) => send,
            Err(error) => return error.into(),
        };
        if replace && send != Request::DONE {
            return self.receive_after(send, inbound);
        }
        self.conclude_exchange(send, self.receive(received, from, tag))
    }

    #[inline(always)]
    pub(super) fn conclude_exchange(&self, send: Request, received: Completion) -> Completion {
        let failure = self.process().wait(send).unwrap_or_else(Completion::from).error;
        Completion { error: received.error.or(failure), ..received }
    }

    /// Receives into a buffer that `send` is still reading: the message waits in a copy until that has ended.
    #[inline(never)]
    fn receive_after(&self, send: Request, (buffer, from, tag): Inbound<'_>) -> Completion {
        let mut copy = Vec::<u8>::with_capacity(buffer.len());
        // SAFETY: the vector has that capacity, and outlives the receive. Only what was received is read.
        let landing = unsafe { Buffer::from_raw(copy.as_mut_ptr(), buffer.len()) };
        let completion = self.conclude_exchange(send, self.receive(&landing, from, tag));
        if completion.error.as_ref().is_none_or(|error| error.class() == Class::Truncate) {
            buffer.copy_from(&landing.part(0..completion.status.bytes));
        }
        completion
    }

    /// `MPI_Isendrecv`; with `replace`, the buffers may be the same.
    pub fn start_exchange(&self, out: Outbound<'_>, inbound: Inbound<'_>, replace: bool) -> Result<Request> {
        let ((sent, to, sent_tag), (received, from, tag)) = (out, inbound);
        self.address(to, sent_tag).and(self.pattern(from, tag))?;
        let (comm, sent, received) = (self.clone(), sent.clone(), received.clone());
        let exchange = async move { comm.exchanging((&sent, to, sent_tag), (&received, from, tag), replace).await };
        self.spawn_on(Runner::Background, false, exchange)
    }

    async fn exchanging(
        &self,
        (sent, to, sent_tag): Outbound<'_>,
        (received, from, tag): Inbound<'_>,
        replace: bool,
    ) -> Completion {
        let pattern = match self.address(to, sent_tag).and(self.pattern(from, tag)) {
            Ok(pattern) => pattern,
            Err(error) => return error.into(),
        };
        let mut copy = if replace { sent.to_vec() } else { Vec::new() };
        // SAFETY: the copy is declared before the send, which is therefore over when the copy is dropped.
        let copied = unsafe { Buffer::over(&mut copy) };
        let send = self.launch::<false>(if replace { &copied } else { sent }, to, sent_tag, Mode::Standard);
        let send = self.process().pending(send);
        let receive = self.pending(|vci| match pattern {
            None => Ok(Request::FROM_NOBODY),
            Some(pattern) => vci.start_receive(pattern, received),
        });
        let completion = receive.await;
        let failure = send.await.error;
        Completion { error: completion.error.or(failure), ..completion }
    }

    /// `MPI_Send_init` and its kin.
    pub fn persistent_send(&self, buffer: &Buffer, to: Option<Rank>, tag: Tag, mode: Mode) -> Result<Request> {
        let (buffer, synchronous) = (buffer.clone(), mode == Mode::Synchronous);
        match self.address(to, tag)?.filter(|_| mode != Mode::Buffered) {
            Some((peer, envelope)) => self.plan(self.context(), Plan::Send { peer, envelope, buffer, synchronous }),
            None => {
                let comm = self.clone();
                self.plan_call(Box::new(move || comm.start_send(&buffer, to, tag, mode)))
            }
        }
    }

    /// `MPI_Recv_init`.
    pub fn persistent_receive(&self, buffer: &Buffer, from: Source, tag: Option<Tag>) -> Result<Request> {
        match self.pattern(from, tag)? {
            Some(pattern) => self.plan(self.context(), Plan::Receive { pattern, buffer: buffer.clone() }),
            None => self.plan_call(Box::new(|| Ok(Request::FROM_NOBODY))),
        }
    }

    pub fn probe(&self, from: Source, tag: Option<Tag>) -> Result<Status> {
        let Some(pattern) = self.pattern(from, tag)? else { return Ok(Status::FROM_NOBODY) };
        let found = self.call(|vci| vci.probe(&pattern));
        found.map_or_else(|| self.wait_in(&Purpose::Probe(pattern), || self.look(from, tag)), Ok)
    }

    pub fn try_probe(&self, from: Source, tag: Option<Tag>) -> Result<Option<Status>> {
        self.test_for(|| self.look(from, tag))
    }

    fn probing(&self, from: Source, tag: Option<Tag>) -> Result<Purpose> {
        self.keep_moving();
        Ok(self.pattern(from, tag)?.map_or(Purpose::Requests, Purpose::Probe))
    }

    /// A probe that makes no progress, for use within a schedule.
    pub fn look(&self, from: Source, tag: Option<Tag>) -> Result<Option<Status>> {
        let Some(pattern) = self.pattern(from, tag)? else { return Ok(Some(Status::FROM_NOBODY)) };
        let mut vci = self.vci().lock();
        let (pt2pt, net) = vci.messages();
        pt2pt.probe(&pattern).map_or_else(|| pt2pt.check_receive(net, &pattern).map(|()| None), |found| Ok(Some(found)))
    }

    /// `MPI_Mprobe`. The message is for [`Process::start_receive_matched`](crate::Process::start_receive_matched).
    pub fn probe_matched(&self, from: Source, tag: Option<Tag>) -> Result<(Request, Status)> {
        self.wait_in(&self.probing(from, tag)?, || self.claim(from, tag))
    }

    pub fn try_probe_matched(&self, from: Source, tag: Option<Tag>) -> Result<Option<(Request, Status)>> {
        self.test_for(|| self.claim(from, tag))
    }

    /// A matched probe that makes no progress, for use within a schedule.
    pub fn claim(&self, from: Source, tag: Option<Tag>) -> Result<Option<(Request, Status)>> {
        match self.pattern(from, tag)? {
            Some(pattern) => self.vci().lock().probe_matched(&pattern),
            None => Ok(Some((Request::FROM_NOBODY, Status::FROM_NOBODY))),
        }
    }

    /// `None` for `MPI_PROC_NULL`.
    #[inline(always)]
    pub(crate) fn address(&self, to: Option<Rank>, tag: Tag) -> Result<Option<(Peer, Envelope)>> {
        let envelope = Envelope { context: self.context(), source: self.rank(), tag: checked(tag)?, check: 0 };
        to.map(|to| Ok((self.targets().checked_peer(to)?, envelope))).transpose()
    }

    /// `None` for `MPI_PROC_NULL`.
    #[inline(always)]
    pub(super) fn pattern(&self, from: Source, tag: Option<Tag>) -> Result<Option<Pattern>> {
        let tag = tag.map(checked).transpose()?;
        let source = match from {
            Source::Rank(rank) if rank.0 < self.targets().size() => Some(rank),
            Source::Rank(rank) => return self.targets().checked_peer(rank).map(|_| None),
            Source::Any => None,
            Source::Nobody => return Ok(None),
        };
        Ok(Some(Pattern { context: self.context(), source, tag }))
    }
}

#[inline(always)]
fn checked(tag: Tag) -> Result<Tag> {
    #[cold]
    fn negative(tag: Tag) -> Error {
        error!(Tag, "tag {tag} is not valid: tags run from 0 to {}", Tag::MAX)
    }
    if tag.0 >= 0 { Ok(tag) } else { Err(negative(tag)) }
}
