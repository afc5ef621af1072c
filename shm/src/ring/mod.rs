//! A queue of messages in shared memory, with one reader and either one writer or many.
//!
//! A message takes one slot, two cache lines whose first word says that it is there. A short message lies in the slot
//! itself; a longer one lies in the data area, and the slot says where. Slots hold nothing but such words at their
//! start, so old payload is never mistaken for a new message. A writer looks at the reader's position only when, by its
//! last look, the ring is full.
//!
//! Writing a line that the reader still has costs as much as reading it. So where two ranks have private rings to each
//! other, a long message goes in a bounce buffer if its sender holds one, and the bounce buffer is then the receiver's.
//! In traffic that goes both ways, each rank thus writes to lines that it has just read.

mod reader;
mod writer;

use std::cell::UnsafeCell;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

pub use reader::{Entry, Reader};
pub use writer::Writer;

use super::machine::{self, AtomicU32, AtomicU64, BOUNCE_BUFFERS, DATA, SLOTS};

/// The longest message that a slot of a private ring holds.
pub const INLINE: usize = 120;
/// The longest message. Wherever it falls, it fits an empty data area.
pub const MAX_MESSAGE: usize = DATA / 8 + LEAD;
/// A long message starts this far into a line, so that the payload after the core's header is aligned.
const LEAD: usize = 32;
/// In a bounce buffer the payload starts a page. Processors fetch ahead only within pages, and copy fastest that way.
const PAGE: usize = 4096;
const BOUNCE_BYTES: usize = (PAGE + MAX_MESSAGE - LEAD).next_multiple_of(PAGE);

// A slot's word is its message's number plus one in the low half, then two flags, a bounce buffer's number, the length,
// and a flag.
const OUTSIDE: u64 = 1 << 63;
const NOTICE: u64 = 1 << 33;
const BOUNCED: u64 = 1 << 34;
const BOUNCE_SHIFT: u32 = 35;
const LENGTH_SHIFT: u32 = 40;

/// A value that shares neither its cache line nor the neighbour that processors fetch with it.
#[repr(C, align(128))]
pub struct CachePadded<T>(pub T);

#[repr(C, align(128))]
pub struct Slot {
    /// Stored last, with release, by the writer who holds the slot.
    pub word: AtomicU64,
    /// In a shared ring, `body[0]` names the writer and a short message follows it. For a long message, `body[1]` is
    /// its [`Span`].
    pub body: UnsafeCell<[u64; 15]>,
}

#[repr(C, align(4096))]
pub struct BounceBuffer(pub UnsafeCell<[u8; BOUNCE_BYTES]>);

/// All zeroes are an empty ring.
#[repr(C)]
pub struct Ring {
    pub slots: [Slot; SLOTS],
    /// The two counts of the [`Position`] before which everything may be overwritten. Only the reader stores them, with
    /// release. Each is true by itself, so they need not be read in one step.
    pub consumed: CachePadded<[AtomicU32; 2]>,
    /// In a shared ring, the [`Position`] before which everything belongs to some writer.
    pub claimed: CachePadded<AtomicU64>,
    pub data: UnsafeCell<[u8; DATA]>,
    /// In a private ring, the writer holds these at first.
    pub bounce_buffers: [BounceBuffer; BOUNCE_BUFFERS],
}

/// Counts of slots and of data bytes since the ring was new. Both wrap around.
#[derive(Clone, Copy, Default)]
#[repr(C, align(8))]
struct Position {
    slot: u32,
    data: u32,
}

/// Where a long message's lines begin and end, counted as in a [`Position`].
#[derive(Clone, Copy)]
#[repr(C)]
struct Span {
    start: u32,
    end: u32,
}

impl Position {
    #[inline(always)]
    fn from_word(word: u64) -> Self {
        Self { slot: word as u32, data: (word >> 32) as u32 }
    }

    #[inline(always)]
    fn word(self) -> u64 {
        u64::from(self.slot) | u64::from(self.data) << 32
    }

    /// Where a message of `length` bytes would lie. It is never split by the end of the data area.
    #[inline(always)]
    fn span(self, length: usize) -> Span {
        let lines = (LEAD + length).next_multiple_of(64) as u32;
        let left = DATA as u32 - self.data % DATA as u32;
        let start = self.data.wrapping_add(if lines > left { left } else { 0 });
        Span { start, end: start.wrapping_add(lines) }
    }

    /// The position after a message of `length` bytes, of which a slot holds `inline`.
    #[inline(always)]
    fn after(self, length: usize, inline: usize) -> Self {
        Self { slot: self.slot.wrapping_add(1), data: if length > inline { self.span(length).end } else { self.data } }
    }

    #[inline(always)]
    fn is_within_a_lap_of(self, consumed: Self) -> bool {
        self.slot.wrapping_sub(consumed.slot) <= SLOTS as u32 && self.data.wrapping_sub(consumed.data) <= DATA as u32
    }
}

/// A slot that a writer holds, and the room for its message.
#[derive(Clone, Copy)]
pub struct Loan {
    slot: NonNull<Slot>,
    word: u64,
}

impl Loan {
    /// A loan of a slot that is in no ring.
    pub fn of(slot: NonNull<Slot>) -> Self {
        Self { slot, word: 0 }
    }

    /// Only for a prefetch.
    #[inline(always)]
    pub fn slot(self) -> *const Slot {
        self.slot.as_ptr()
    }

    /// Hands the first `length` bytes to the reader.
    ///
    /// # Safety
    /// Once for each loan, while its slot is mapped, with at most the length that was asked for.
    #[inline(always)]
    pub unsafe fn commit(self, length: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.slot.as_ref() }.word.store(self.word + ((length as u64) << LENGTH_SHIFT), Release);
    }
}

impl Ring {
    #[inline(always)]
    fn slot(&self, number: u32) -> &Slot {
        &self.slots[number as usize % SLOTS]
    }

    #[inline(always)]
    fn line(&self, position: u32) -> *mut u8 {
        self.data.get().cast::<u8>().wrapping_add(position as usize % DATA)
    }

    #[inline(always)]
    fn consumed(&self) -> Position {
        let [slot, data] = self.consumed.0.each_ref().map(|count| count.load(Acquire));
        Position { slot, data }
    }

    /// # Safety
    /// The caller holds the slot at `at`, and the data lines of a message of `length` bytes there.
    #[inline(always)]
    unsafe fn lend(&self, at: Position, length: usize, inline: usize) -> (Loan, *mut u8) {
        let slot = self.slot(at.slot);
        let loan = Loan { slot: slot.into(), word: at.slot.wrapping_add(1).into() };
        if length <= inline {
            // SAFETY: the body has `INLINE` bytes.
            return (loan, unsafe { slot.body.get().cast::<u8>().add(INLINE - inline) });
        }
        let span = at.span(length);
        // SAFETY: the caller holds the slot.
        unsafe { slot.body.get().cast::<Span>().add(1).write(span) };
        (Loan { word: loan.word | OUTSIDE, ..loan }, self.line(span.start).wrapping_add(LEAD))
    }

    /// The position of a shared ring's next message, and the one after it, if it would fit.
    fn vacancy(&self, length: usize) -> Option<(Position, Position)> {
        loop {
            let at = self.claimed.0.load(Relaxed);
            let after = Position::from_word(at).after(length, INLINE - 8);
            if after.is_within_a_lap_of(self.consumed()) {
                return Some((Position::from_word(at), after));
            }
            // The reader may have passed a position that other writers made stale.
            if self.claimed.0.load(Relaxed) == at {
                return None;
            }
        }
    }

    /// Whether [`Self::reserve_shared`] would succeed.
    pub fn has_shared_room(&self, length: usize) -> bool {
        self.vacancy(length).is_some()
    }

    /// Takes room in a ring that has many writers. The reader waits at this message until it is committed.
    /// `claim` is told beforehand where the room would end, and 0 if there is none.
    pub fn reserve_shared(&self, writer: u64, length: usize, claim: impl Fn(u64)) -> Option<(Loan, *mut u8)> {
        loop {
            let vacancy = self.vacancy(length);
            claim(vacancy.map_or(0, |(_, after)| after.word()));
            let (at, after) = vacancy?;
            if self.claimed.0.compare_exchange(at.word(), after.word(), Release, Relaxed).is_ok() {
                // SAFETY: the exchange made this slot and these lines ours, and the reader has left them.
                return Some(unsafe {
                    self.slot(at.slot).body.get().cast::<u64>().write(writer);
                    self.lend(at, length, INLINE - 8)
                });
            }
        }
    }
}

/// The bounce buffers that this rank holds, of those that it shares with one peer.
#[derive(Default)]
pub struct BounceBuffers {
    /// The private rings to the peer and from it.
    rings: [Option<NonNull<Ring>>; 2],
    /// A stack. Numbers below `BOUNCE_BUFFERS` are bounce buffers of the ring to the peer.
    held: [u8; 2 * BOUNCE_BUFFERS],
    count: usize,
    /// The length of the last message that left in one.
    last_sent: usize,
}

impl BounceBuffers {
    #[inline(always)]
    fn push(&mut self, bounce_buffer: usize) {
        self.held[self.count] = bounce_buffer as u8;
        self.count += 1;
    }

    /// Where a message in a bounce buffer starts.
    #[inline(always)]
    fn room(&self, bounce_buffer: usize) -> *mut u8 {
        let ring =
            self.rings[bounce_buffer / BOUNCE_BUFFERS].expect("a bounce buffer of a ring that this rank does not know");
        // SAFETY: the writer and the reader that named the rings were promised that these outlive their use.
        unsafe { ring.as_ref() }.bounce_buffers[bounce_buffer % BOUNCE_BUFFERS]
            .0
            .get()
            .cast::<u8>()
            .wrapping_add(PAGE - LEAD)
    }
}
