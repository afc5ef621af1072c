//! What a rank knows of one peer: its address, a mapping of its inbox, and which of its rings to write to.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use bytemuck::{Pod, Zeroable};
use weft_backend::{Key, Peer};

use crate::arena::{FileId, Segment, SegmentName};
use crate::bell::Bell;
use crate::copy::Reach;
use crate::inbox::Inbox;
use crate::ring::{Loan, Trays, Writer};

/// Changes whenever the layout of anything shared does, so that two releases never misread each other's memory.
pub const LAYOUT: u64 = u64::from_le_bytes(*b"weftshm2");

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Address {
    pub layout: u64,
    pub bell: u64,
    /// Random, and equal for the ranks of one process.
    pub process: u64,
    /// The network namespace, beyond which a bell is not heard.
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
    /// Through its shared ring. After this many more messages, a private one is tried for.
    Shared(u32),
    /// Through its shared ring, until there is room there to announce this private one.
    Moving(usize),
    Private,
    /// It has ended.
    Gone,
}

pub struct Link {
    /// Absent unless the route is private.
    pub writer: Writer,
    route: Route,
    /// Present on every route but the first and the last.
    pub inbox: Option<Inbox>,
    pub address: Address,
    pub reach: Reach,
    /// The peer's arena, if it can be had only by asking.
    granted: Option<OwnedFd>,
    /// The length that was last answered with "busy", while this peer is listed as blocked.
    pub refused: Option<usize>,
    /// How many messages go through the shared ring before a private one is tried for.
    patience: u32,
}

impl Link {
    pub fn new(address: Address, key: Key, patience: u32) -> Self {
        let route = Route::Asked(key);
        let reach = Reach::None;
        Self { writer: Writer::ABSENT, route, inbox: None, address, reach, granted: None, refused: None, patience }
    }

    /// Maps the peer's inbox.
    pub fn attach(&mut self, arena: BorrowedFd<'_>) -> io::Result<()> {
        self.inbox = Some(Inbox::map(arena, self.address.rings as usize)?);
        self.route = Route::Shared(self.patience);
        Ok(())
    }

    /// Maps the peer's inbox from the file that it sent.
    pub fn accept(&mut self, arena: OwnedFd) -> io::Result<()> {
        self.attach(arena.as_fd())?;
        self.granted = Some(arena);
        Ok(())
    }

    /// Asks the peer for its arena, if that is still awaited.
    pub fn ask(&self, bell: &Bell) {
        if let Route::Asked(key) = self.route {
            bell.ask_for_arena(self.address.bell, key);
        }
    }

    /// Forgets a peer that has ended. Returns whether it had closed in good order.
    pub fn sever(&mut self) -> bool {
        (self.writer, self.route, self.reach, self.granted) = (Writer::ABSENT, Route::Gone, Reach::None, None);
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
    pub fn reserve(&mut self, own: Peer, length: usize, trays: &mut Trays) -> Option<(Loan, *mut u8)> {
        if self.is_private() { self.writer.reserve(length, trays) } else { self.reserve_shared(own, length, trays) }
    }

    #[inline(never)]
    fn reserve_shared(&mut self, own: Peer, length: usize, trays: &mut Trays) -> Option<(Loan, *mut u8)> {
        let inbox = self.inbox.as_ref()?;
        if let Route::Shared(0) = self.route {
            self.route = inbox.take_ring().map_or(Route::Shared(u32::MAX), Route::Moving);
        }
        if let Route::Moving(number) = self.route {
            let (notice, _) = inbox.shared.reserve_shared(own.0, 1)?;
            // SAFETY: the loan is fresh. The ring was given to this link alone, which holds its mapping until `sever`.
            // A new ring has room, so a commit follows, which wakes the peer for both.
            unsafe {
                Writer::announce(notice, number);
                self.writer = Writer::new(inbox.ring(number), trays);
            }
            self.route = Route::Private;
        }
        match &mut self.route {
            Route::Shared(left) => inbox.shared.reserve_shared(own.0, length).inspect(|_| *left -= 1),
            _ => self.writer.reserve(length, trays),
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
