//! What a rank knows of one peer: its address, a mapping of its inbox, and which of its rings to write to.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use bytemuck::{Pod, Zeroable};
use weft_backend::{Key, Peer};

use crate::arena::{FileId, Mapping, Segment, SegmentName};
use crate::copy::OneCopy;
use crate::doorbell::Doorbell;
use crate::inbox::Inbox;
use crate::ring::{BounceBuffers, Loan, Writer};

/// Changes whenever the layout of anything shared does, so that two releases never misread each other's memory.
pub const LAYOUT: u64 = u64::from_le_bytes(*b"weftshm3");

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Address {
    pub layout: u64,
    pub doorbell: u64,
    /// Random, and equal for the ranks of one process.
    pub process: u64,
    /// The network namespace. A doorbell can be rung only from within it.
    pub network: u64,
    pub arena: FileId,
    pub pid: i32,
    pub descriptor: i32,
    pub rings: u64,
}

/// How messages reach a peer.
enum Route {
    /// Its arena has been asked for, with this key.
    Asked(Key),
    /// Through its shared ring. After this many more messages, this rank tries to get a private one.
    Shared(u32),
    /// Through its shared ring, until there is room there to announce this private one.
    Moving(usize),
    Private,
    /// It has ended.
    Gone,
}

pub struct Connection {
    /// Absent unless the route is private.
    pub writer: Writer,
    route: Route,
    /// Present on every route but the first and the last.
    pub inbox: Option<Inbox>,
    pub address: Address,
    pub one_copy: OneCopy,
    /// The peer's arena, if it can be had only by asking.
    granted: Option<OwnedFd>,
    /// The start of the peer's arena, as far as transfers have reached into it. It keeps no segment's pages.
    view: Option<Mapping>,
    /// The length of the message for which `reserve` last answered "busy". Set while the peer is in the outbox's
    /// `blocked`.
    pub refused: Option<usize>,
    /// How many messages go through the shared ring before this rank tries to get a private one.
    promote_after: u32,
    /// This rank's number among the writers of the peer's shared ring.
    claim: usize,
}

impl Connection {
    pub fn new(address: Address, key: Key, promote_after: u32) -> Self {
        let route = Route::Asked(key);
        let one_copy = OneCopy::None;
        Self {
            writer: Writer::ABSENT,
            route,
            inbox: None,
            address,
            one_copy,
            granted: None,
            view: None,
            refused: None,
            promote_after,
            claim: 0,
        }
    }

    /// Maps the peer's inbox, as a writer with this doorbell.
    pub fn attach(&mut self, arena: BorrowedFd<'_>, doorbell: u64) -> io::Result<()> {
        self.claim = self.inbox.insert(Inbox::map(arena, self.address.rings as usize)?).claims.enrol(doorbell);
        self.route = Route::Shared(self.promote_after);
        Ok(())
    }

    /// Maps the peer's inbox from the file that it sent.
    pub fn accept(&mut self, arena: OwnedFd, doorbell: u64) -> io::Result<()> {
        self.attach(arena.as_fd(), doorbell)?;
        self.granted = Some(arena);
        Ok(())
    }

    /// Asks the peer for its arena, if that is still awaited.
    pub fn ask(&self, doorbell: &Doorbell) {
        if let Route::Asked(key) = self.route {
            doorbell.ask_for_arena(self.address.doorbell, key);
        }
    }

    /// Where these bytes of the peer's arena lie here. `None` if they cannot be mapped.
    pub fn view(&mut self, offset: usize, length: usize) -> Option<*mut u8> {
        let end = offset.checked_add(length)?;
        if self.view.as_ref().is_none_or(|view| view.length() < end) {
            let arena = self.address.arena.open(self.address.pid, self.address.descriptor)?;
            self.view = Some(Mapping::new(arena.as_fd(), 0, end.checked_next_power_of_two()?).ok()?);
        }
        Some(self.view.as_ref()?.base().as_ptr().wrapping_add(offset))
    }

    /// Forgets a peer that has ended. Returns whether it had closed in good order.
    pub fn disconnect(&mut self) -> bool {
        (self.writer, self.route, self.one_copy, self.granted) = (Writer::ABSENT, Route::Gone, OneCopy::None, None);
        self.view = None;
        self.inbox.take().is_some_and(|inbox| inbox.is_closed())
    }

    pub fn is_gone(&self) -> bool {
        matches!(self.route, Route::Gone)
    }

    #[inline(always)]
    fn is_private(&self) -> bool {
        matches!(self.route, Route::Private)
    }

    /// Takes room for a message from `own`. `None` is "busy", or a peer that is gone.
    #[inline(always)]
    pub fn reserve(&mut self, own: Peer, length: usize, bounce_buffers: &mut BounceBuffers) -> Option<(Loan, *mut u8)> {
        if self.is_private() {
            self.writer.reserve(length, bounce_buffers)
        } else {
            self.reserve_shared(own, length, bounce_buffers)
        }
    }

    #[inline(never)]
    fn reserve_shared(
        &mut self,
        own: Peer,
        length: usize,
        bounce_buffers: &mut BounceBuffers,
    ) -> Option<(Loan, *mut u8)> {
        let inbox = self.inbox.as_ref()?;
        let claim = |end| inbox.claims.note(self.claim, end);
        if let Route::Shared(0) = self.route {
            self.route = inbox.take_ring().map_or(Route::Shared(u32::MAX), Route::Moving);
        }
        if let Route::Moving(number) = self.route {
            let (notice, _) = inbox.shared.reserve_shared(own.0, 1, claim)?;
            // SAFETY: the loan is fresh. The ring was given to this connection alone, which holds its mapping until
            // `disconnect`. A new ring has room, so a commit follows, which wakes the peer for both.
            unsafe {
                Writer::announce(notice, number);
                self.writer = Writer::new(inbox.ring(number), bounce_buffers);
            }
            self.route = Route::Private;
        }
        match &mut self.route {
            Route::Shared(left) => inbox.shared.reserve_shared(own.0, length, claim).inspect(|_| *left -= 1),
            _ => self.writer.reserve(length, bounce_buffers),
        }
    }

    /// Whether the message that was last answered with "busy" would get that answer again.
    pub fn is_full(&mut self) -> bool {
        self.refused.is_some_and(|length| match (&self.route, &self.inbox) {
            (Route::Private, _) => !self.writer.has_room(length),
            (Route::Moving(_), Some(inbox)) => !inbox.shared.has_shared_room(1),
            (_, Some(inbox)) => !inbox.shared.has_shared_room(length),
            (_, None) => !self.is_gone(),
        })
    }

    /// `None` also while the peer's arena is awaited, which is over once a message to the peer has been accepted.
    pub fn map_segment(&self, name: SegmentName, length: usize) -> io::Result<Option<Segment>> {
        if matches!(self.route, Route::Asked(_)) {
            return Ok(None);
        }
        if let Some(arena) = &self.granted {
            return Segment::map(arena.as_fd(), name, length);
        }
        let Some(arena) = self.address.arena.open(self.address.pid, self.address.descriptor) else { return Ok(None) };
        Segment::map(arena.as_fd(), name, length)
    }
}
