//! Sends, receives and probes on a communicator. A destination of `None` is `MPI_PROC_NULL`, and a tag of `None` is
//! `MPI_ANY_TAG`. Ranks and tags are checked here.

use weft_backend::Peer;

use super::Comm;
use crate::datatype::Buffer;
use crate::deadlock::Purpose;
use crate::protocol::{Begun, Express};
use crate::{Completion, Envelope, Error, Mode, Pattern, Process, Rank, Request, Result, Source, Status, Tag, error};

impl Comm {
    /// The fast path of a standard send. `None` has done nothing, and leaves any error to the general call.
    ///
    /// # Safety
    /// The bytes stay as they are until the send is complete.
    #[inline(always)]
    pub unsafe fn try_send(&self, bytes: &[u8], to: Rank, tag: Tag, may_wait: bool) -> Option<Express<()>> {
        let peer = self.targets().find_peer(to).filter(|_| tag.0 >= 0)?;
        let envelope = || Envelope { context: self.context(), source: self.rank(), tag, check: 0 };
        // SAFETY: the caller's promise.
        unsafe { self.process().own_engine()?.send_express(peer, envelope, bytes, may_wait) }
    }

    /// The same for a blocking receive. [`Process::finish`] ends what it has only begun. `report` gets the status of one
    /// that is done, and must not use the rank.
    ///
    /// # Safety
    /// The room is valid, and the receive's alone, until that is complete.
    #[inline(always)]
    pub unsafe fn try_receive<T>(
        &self,
        room: *mut [u8],
        from: Source,
        tag: Option<Tag>,
        report: impl FnOnce(Status) -> T,
    ) -> Option<Express<T>> {
        let pattern = self.valid_pattern(from, tag)?;
        // SAFETY: the caller's promise.
        unsafe { self.process().own_engine()?.receive_express(pattern, room, report) }
    }

    /// The same for a nonblocking one.
    ///
    /// # Safety
    /// As for [`Comm::try_receive`].
    #[inline(always)]
    pub unsafe fn try_start_receive(&self, room: *mut [u8], from: Source, tag: Option<Tag>) -> Option<Request> {
        let pattern = self.valid_pattern(from, tag)?;
        // SAFETY: the caller's promise.
        unsafe { self.process().own_engine()?.post_express(pattern, room) }
    }

    #[inline]
    pub fn send(&self, buffer: &Buffer, to: Option<Rank>, tag: Tag, mode: Mode) -> Result<()> {
        match self.launch(buffer, to, tag, mode, false)? {
            Request::DONE => Ok(()),
            request => self.finish(request).into_result().map(drop),
        }
    }

    #[inline]
    pub fn start_send(&self, buffer: &Buffer, to: Option<Rank>, tag: Tag, mode: Mode) -> Result<Request> {
        self.launch(buffer, to, tag, mode, true)
    }

    #[inline(always)]
    fn launch(&self, buffer: &Buffer, to: Option<Rank>, tag: Tag, mode: Mode, may_wait: bool) -> Result<Request> {
        if let (Some(to), Mode::Standard, Some(bytes)) = (to, mode, buffer.as_bytes())
            // SAFETY: a buffer stays as it is while an operation uses it.
            && let Some(sent) = unsafe { self.try_send(&*bytes, to, tag, may_wait) }
        {
            return sent.into_request();
        }
        self.launch_in_general(buffer, to, tag, mode, may_wait)
    }

    #[inline(never)]
    fn launch_in_general(
        &self,
        buffer: &Buffer,
        to: Option<Rank>,
        tag: Tag,
        mode: Mode,
        may_wait: bool,
    ) -> Result<Request> {
        let Some((peer, envelope)) = self.address(to, tag)? else { return Ok(Request::DONE) };
        match mode {
            Mode::Buffered => self.send_copy(peer, &envelope, buffer),
            _ => self.process().engine().send(peer, &envelope, buffer, mode == Mode::Synchronous, may_wait),
        }
    }

    #[cold]
    fn send_copy(&self, peer: Peer, envelope: &Envelope, buffer: &Buffer) -> Result<Request> {
        let process = self.process();
        let attachment = if self.attachment().is_attached() { self.attachment() } else { process.attachment() };
        // Progress may free room, and it moves earlier copies on in a program that only sends.
        process.progress()?;
        let copy = attachment.copy(buffer)?;
        let mut engine = process.engine();
        // SAFETY: the request keeps the copy until the send is complete.
        let send = engine.send(peer, envelope, &unsafe { copy.buffer() }, false, false)?;
        engine.mail.requests.keep_until_done(send, Box::new(copy));
        engine.mail.requests.abandon(send).map(|_| Request::DONE)
    }

    #[inline]
    pub fn receive(&self, buffer: &Buffer, from: Source, tag: Option<Tag>) -> Completion {
        // SAFETY: a buffer is its operation's alone.
        match buffer.as_bytes().and_then(|room| unsafe { self.try_receive(room, from, tag, |status| status) }) {
            Some(received) => self.process().finish(received),
            None => self.receive_in_general(buffer, from, tag),
        }
    }

    #[inline(never)]
    fn receive_in_general(&self, buffer: &Buffer, from: Source, tag: Option<Tag>) -> Completion {
        let process = self.process();
        match self.valid_pattern(from, tag).and_then(|pattern| process.idle_engine()?.receive_directly(pattern, buffer))
        {
            Some(received) => process.finish(received),
            None => self.post_receive(buffer, from, tag).map_or_else(Completion::from, |request| self.finish(request)),
        }
    }

    #[inline(never)]
    fn finish(&self, request: Request) -> Completion {
        self.process().wait(request).unwrap_or_else(Completion::from)
    }

    #[inline]
    pub fn start_receive(&self, buffer: &Buffer, from: Source, tag: Option<Tag>) -> Result<Request> {
        // SAFETY: a buffer is its operation's alone.
        match buffer.as_bytes().and_then(|room| unsafe { self.try_start_receive(room, from, tag) }) {
            Some(receive) => Ok(receive),
            None => self.post_receive(buffer, from, tag),
        }
    }

    #[inline(never)]
    fn post_receive(&self, buffer: &Buffer, from: Source, tag: Option<Tag>) -> Result<Request> {
        let Some(pattern) = self.pattern(from, tag)? else { return Ok(Request::FROM_NOBODY) };
        self.process().engine().receive(&pattern, buffer)
    }

    /// `MPI_Sendrecv`; with `replace`, the buffers may be the same.
    pub fn exchange(&self, out: Outbound<'_>, inbound: Inbound<'_>, replace: bool) -> Completion {
        if replace {
            let exchange = async { Ok(self.exchanging(out, inbound, true).await) };
            return self.process().block_on(exchange).unwrap_or_else(Completion::from);
        }
        let ((sent, to, sent_tag), (received, from, tag)) = (out, inbound);
        let send = match self.pattern(from, tag).and_then(|_| self.launch(sent, to, sent_tag, Mode::Standard, false)) {
            Ok(Request::DONE) => return self.receive(received, from, tag),
            Ok(send) => send,
            Err(error) => return error.into(),
        };
        let completion = self.receive(received, from, tag);
        let failure = self.finish(send).error;
        Completion { error: completion.error.or(failure), ..completion }
    }

    /// `MPI_Isendrecv`; with `replace`, the buffers may be the same.
    pub fn start_exchange(&self, out: Outbound<'_>, inbound: Inbound<'_>, replace: bool) -> Result<Request> {
        let ((sent, to, sent_tag), (received, from, tag)) = (out, inbound);
        self.address(to, sent_tag).and(self.pattern(from, tag))?;
        let (comm, sent, received) = (self.clone(), sent.clone(), received.clone());
        let exchange = async move { comm.exchanging((&sent, to, sent_tag), (&received, from, tag), replace).await };
        self.process().spawn(self.context(), exchange)
    }

    async fn exchanging(
        &self,
        (sent, to, sent_tag): Outbound<'_>,
        (received, from, tag): Inbound<'_>,
        replace: bool,
    ) -> Completion {
        if let Err(error) = self.address(to, sent_tag).and(self.pattern(from, tag)) {
            return error.into();
        }
        let mut copy = if replace { sent.to_vec() } else { Vec::new() };
        // SAFETY: the copy is declared before the send, which is therefore over when the copy is dropped.
        let copied = unsafe { Buffer::from_raw(copy.as_mut_ptr(), copy.len()) };
        let process = self.process();
        let send =
            process.pending(self.launch(if replace { &copied } else { sent }, to, sent_tag, Mode::Standard, false));
        let completion = process.pending(self.start_receive(received, from, tag)).await;
        let failure = send.await.error;
        Completion { error: completion.error.or(failure), ..completion }
    }

    /// `MPI_Send_init` and its kin.
    pub fn persistent_send(&self, buffer: &Buffer, to: Option<Rank>, tag: Tag, mode: Mode) -> Result<Request> {
        self.address(to, tag)?;
        let (comm, buffer) = (self.clone(), buffer.clone());
        self.process().persistent(self.context(), Box::new(move || comm.start_send(&buffer, to, tag, mode)))
    }

    /// `MPI_Recv_init`.
    pub fn persistent_receive(&self, buffer: &Buffer, from: Source, tag: Option<Tag>) -> Result<Request> {
        self.pattern(from, tag)?;
        let (comm, buffer) = (self.clone(), buffer.clone());
        self.process().persistent(self.context(), Box::new(move || comm.start_receive(&buffer, from, tag)))
    }

    pub fn probe(&self, from: Source, tag: Option<Tag>) -> Result<Status> {
        self.process().wait_in(&self.probing(from, tag)?, || self.look(from, tag))
    }

    pub fn try_probe(&self, from: Source, tag: Option<Tag>) -> Result<Option<Status>> {
        self.process().test_for(|| self.look(from, tag))
    }

    fn probing(&self, from: Source, tag: Option<Tag>) -> Result<Purpose> {
        Ok(self.pattern(from, tag)?.map_or(Purpose::Requests, Purpose::Probe))
    }

    /// A probe that makes no progress, for use within a schedule.
    pub fn look(&self, from: Source, tag: Option<Tag>) -> Result<Option<Status>> {
        let pattern = self.pattern(from, tag)?;
        Ok(pattern.map_or(Some(Status::FROM_NOBODY), |pattern| self.process().engine().probe(&pattern)))
    }

    /// `MPI_Mprobe`. The message is for [`Process::start_receive_matched`].
    pub fn probe_matched(&self, from: Source, tag: Option<Tag>) -> Result<(Request, Status)> {
        self.process().wait_in(&self.probing(from, tag)?, || self.claim(from, tag))
    }

    pub fn try_probe_matched(&self, from: Source, tag: Option<Tag>) -> Result<Option<(Request, Status)>> {
        self.process().test_for(|| self.claim(from, tag))
    }

    /// A matched probe that makes no progress, for use within a schedule.
    pub fn claim(&self, from: Source, tag: Option<Tag>) -> Result<Option<(Request, Status)>> {
        match self.pattern(from, tag)? {
            Some(pattern) => self.process().engine().probe_matched(&pattern),
            None => Ok(Some((Request::FROM_NOBODY, Status::FROM_NOBODY))),
        }
    }

    /// `None` for `MPI_PROC_NULL`.
    #[inline(always)]
    pub(super) fn address(&self, to: Option<Rank>, tag: Tag) -> Result<Option<(Peer, Envelope)>> {
        let envelope = Envelope { context: self.context(), source: self.rank(), tag: checked(tag)?, check: 0 };
        to.map(|to| Ok((self.targets().checked_peer(to)?, envelope))).transpose()
    }

    /// `None` for `MPI_PROC_NULL`, and for what `pattern` calls an error.
    #[inline(always)]
    fn valid_pattern(&self, from: Source, tag: Option<Tag>) -> Option<Pattern> {
        let source = match from {
            Source::Rank(rank) if rank.0 < self.targets().size() => Some(rank),
            Source::Any => None,
            _ => return None,
        };
        tag.is_none_or(|tag| tag.0 >= 0).then(|| Pattern { context: self.context(), source, tag })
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

/// The sending half of an exchange.
pub type Outbound<'a> = (&'a Buffer, Option<Rank>, Tag);
/// The receiving half of an exchange.
pub type Inbound<'a> = (&'a Buffer, Source, Option<Tag>);

impl Process {
    /// Waits for what a fast path has only begun.
    #[inline(always)]
    pub fn finish(&self, express: Express<Status>) -> Completion {
        match express {
            Express::Done(status) => status.into(),
            Express::Begun(begun) => self.finish_begun(begun),
        }
    }

    #[inline(never)]
    fn finish_begun(&self, Begun { context, request }: Begun) -> Completion {
        let answered = request.and_then(|request| self.engine().answer().map(|()| request));
        Completion { context, ..answered.and_then(|request| self.wait(request)).unwrap_or_else(Completion::from) }
    }

    /// `MPI_Imrecv`.
    pub fn start_receive_matched(&self, message: Request, buffer: &Buffer) -> Result<Request> {
        if message == Request::FROM_NOBODY { Ok(message) } else { self.engine().receive_probed(message, buffer) }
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
