//! A queue of messages in shared memory, with one reader and either one writer or many.
//!
//! A message takes one slot, two cache lines whose first word says that it is there. A short message lies in the slot
//! itself; a longer one lies in the data area, and the slot says where. Slots hold nothing but such words at their
//! start, so old payload is never mistaken for a new message. A writer looks at the reader's position only when, by its
//! last look, the ring is full.
//!
//! Writing a line that the reader still has costs as much as reading it. So where two ranks have private rings to each
//! other, a long message goes on a tray if its sender holds one, and the tray is then the receiver's. In traffic that
//! goes both ways, each rank thus writes to lines that it has just read.

use std::cell::UnsafeCell;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::compiler_fence;

use super::machine::{AtomicU32, AtomicU64, DATA, SLOTS, TRAYS, claim_lines, prefetch, prefetch_outer, rarely};

/// The longest message that a slot of a private ring holds.
pub const INLINE: usize = 120;
/// The longest message. Wherever it falls, it fits an empty data area.
pub const MAX_MESSAGE: usize = DATA / 8 + LEAD;
/// A long message starts this far into a line, so that the payload after the core's header is aligned.
const LEAD: usize = 32;
/// How much of a long message is fetched ahead of its use.
const AHEAD: usize = 2048 + 64;
const AHEAD_ON_ZEN: usize = 8192 + 64;
/// How many slots ahead a reader fetches in a burst.
const BURST_AHEAD: u32 = 4;
/// How many slots a reader gives back at once. A writer that waits for room takes the line of that count from it.
const FREED_TOGETHER: u32 = (SLOTS as u32).div_ceil(16);
/// On a tray the payload starts a page. Processors fetch ahead only within pages, and copy fastest that way.
const PAGE: usize = 4096;
const TRAY_BYTES: usize = (PAGE + MAX_MESSAGE - LEAD).next_multiple_of(PAGE);

// A slot's word is its message's number plus one in the low half, then two flags, a tray's number, the length, and a flag.
const OUTSIDE: u64 = 1 << 63;
const NOTICE: u64 = 1 << 33;
const ON_TRAY: u64 = 1 << 34;
const TRAY_SHIFT: u32 = 35;
const LENGTH_SHIFT: u32 = 40;

#[inline(always)]
fn length_of(word: u64) -> usize {
    ((word & !OUTSIDE) >> LENGTH_SHIFT) as usize
}

/// A value that shares neither its cache line nor the neighbour that processors fetch with it.
#[repr(C, align(128))]
pub struct Apart<T>(pub T);

#[repr(C, align(128))]
pub struct Slot {
    /// Stored last, with release, by the writer who holds the slot.
    pub word: AtomicU64,
    /// In a shared ring, `body[0]` names the writer and a short message follows it. For a long message, `body[1]` is
    /// its [`Span`].
    pub body: UnsafeCell<[u64; 15]>,
}

#[repr(C, align(4096))]
pub struct Tray(pub UnsafeCell<[u8; TRAY_BYTES]>);

/// All zeroes are an empty ring.
#[repr(C)]
pub struct Ring {
    pub slots: [Slot; SLOTS],
    /// The two counts of the [`Position`] before which everything may be overwritten. Only the reader stores them, with
    /// release. Each is true by itself, so they need not be read in one step.
    pub consumed: Apart<[AtomicU32; 2]>,
    /// In a shared ring, the [`Position`] before which everything belongs to some writer.
    pub claimed: Apart<AtomicU64>,
    pub data: UnsafeCell<[u8; DATA]>,
    /// In a private ring, the writer holds these at first.
    pub trays: [Tray; TRAYS],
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
    pub fn reserve_shared(&self, writer: u64, length: usize) -> Option<(Loan, *mut u8)> {
        loop {
            let (at, after) = self.vacancy(length)?;
            if self.claimed.0.compare_exchange(at.word(), after.word(), Relaxed, Relaxed).is_ok() {
                // SAFETY: the exchange made this slot and these lines ours, and the reader has left them.
                return Some(unsafe {
                    self.slot(at.slot).body.get().cast::<u64>().write(writer);
                    self.lend(at, length, INLINE - 8)
                });
            }
        }
    }
}

/// The trays that this rank holds, of those that it shares with one peer.
#[derive(Default)]
pub struct Trays {
    /// The private rings to the peer and from it.
    rings: [Option<NonNull<Ring>>; 2],
    /// A stack. Numbers below `TRAYS` are trays of the ring to the peer.
    held: [u8; 2 * TRAYS],
    count: usize,
}

impl Trays {
    #[inline(always)]
    fn push(&mut self, tray: usize) {
        self.held[self.count] = tray as u8;
        self.count += 1;
    }

    /// Where a message on a tray starts.
    #[inline(always)]
    fn room(&self, tray: usize) -> *mut u8 {
        let ring = self.rings[tray / TRAYS].expect("a tray of a ring that this rank does not know");
        // SAFETY: the writer and the reader that named the rings were promised that these outlive their use.
        unsafe { ring.as_ref() }.trays[tray % TRAYS].0.get().cast::<u8>().wrapping_add(PAGE - LEAD)
    }
}

/// The only writer of a private ring.
pub struct Writer {
    ring: NonNull<Ring>,
    next: Position,
    /// The reader's position when it was last looked at.
    consumed: Position,
    /// The first slot that is not known to be free.
    limit: u32,
}

impl Writer {
    /// A writer without a ring, on which only [`Self::reserve_short`] may be called. That always declines.
    pub const ABSENT: Self = Self {
        ring: NonNull::dangling(),
        next: Position { slot: 0, data: 0 },
        consumed: Position { slot: 0, data: 0 },
        limit: 0,
    };

    /// # Safety
    /// The ring is new and has no other writer. It outlives this one, and every use of `trays`, which are the peer's.
    pub unsafe fn new(ring: &Ring, trays: &mut Trays) -> Self {
        trays.rings[0] = Some(ring.into());
        (0..TRAYS).for_each(|tray| trays.push(tray));
        Self { ring: ring.into(), limit: SLOTS as u32, ..Self::ABSENT }
    }

    /// Commits `notice`, a loan of one byte from the shared ring, as the news that its writer continues in the private
    /// ring `number`. It follows all that this writer has sent, so the order of its messages is kept.
    ///
    /// # Safety
    /// As for [`Loan::commit`].
    pub unsafe fn announce(notice: Loan, number: usize) {
        // SAFETY: the caller's promise. A notice has no bytes, so its length can carry the number.
        unsafe { Loan { word: notice.word | NOTICE, ..notice }.commit(number) }
    }

    #[inline(always)]
    fn ring<'a>(&self) -> &'a Ring {
        // SAFETY: `new` was promised that the ring outlives this writer.
        unsafe { self.ring.as_ref() }
    }

    /// The fast path: a slot that is known to be free, for a message that fits it.
    #[inline(always)]
    pub fn reserve_short(&mut self, length: usize) -> Option<(Loan, *mut u8)> {
        let at = self.next;
        if length > INLINE || at.slot == self.limit {
            return None;
        }
        self.next.slot = at.slot.wrapping_add(1);
        // SAFETY: the slot is before the limit, so the reader has left it.
        Some(unsafe { self.ring().lend(at, length, INLINE) })
    }

    /// Whether [`Self::reserve`] would succeed without a tray.
    #[inline(always)]
    pub fn has_room(&mut self, length: usize) -> bool {
        let after = self.next.after(length, INLINE);
        after.is_within_a_lap_of(self.consumed) || {
            self.consumed = self.ring().consumed();
            self.limit = self.consumed.slot.wrapping_add(SLOTS as u32);
            after.is_within_a_lap_of(self.consumed)
        }
    }

    #[inline(always)]
    pub fn reserve(&mut self, length: usize, trays: &mut Trays) -> Option<(Loan, *mut u8)> {
        let on_tray = length > INLINE && trays.count > 0;
        let in_ring = if on_tray { 0 } else { length };
        if !self.has_room(in_ring) {
            return None;
        }
        let at = self.next;
        self.next = at.after(in_ring, INLINE);
        // SAFETY: there is room, so the reader has left the slot and the lines.
        let (loan, room) = unsafe { self.ring().lend(at, in_ring, INLINE) };
        if !on_tray {
            return Some((loan, room));
        }
        trays.count -= 1;
        let tray = usize::from(trays.held[trays.count]);
        Some((Loan { word: loan.word | OUTSIDE | ON_TRAY | (tray as u64) << TRAY_SHIFT, ..loan }, trays.room(tray)))
    }
}

/// What a reader finds in a shared ring.
pub enum Entry<'a> {
    Message(&'a [u8]),
    /// The writer's later messages are in the private ring of this number.
    Moved(usize),
}

/// The only reader of a ring.
pub struct Reader {
    ring: NonNull<Ring>,
    /// On a Zen core it claims the lines that it has read, and fetches ahead in another way.
    zen: bool,
    next: Position,
}

impl Reader {
    /// # Safety
    /// The ring has had no other reader, and outlives this one.
    pub unsafe fn new(ring: &Ring, zen: bool) -> Self {
        Self { ring: ring.into(), zen, next: Position::default() }
    }

    /// # Safety
    /// As for `new`. The ring also outlives every use of `trays`, which are its writer's.
    pub unsafe fn private(ring: &Ring, zen: bool, trays: &mut Trays) -> Self {
        trays.rings[1] = Some(ring.into());
        // SAFETY: the caller's promise.
        unsafe { Self::new(ring, zen) }
    }

    #[inline(always)]
    fn ring<'a>(&self) -> &'a Ring {
        // SAFETY: `new` was promised that the ring outlives this reader.
        unsafe { self.ring.as_ref() }
    }

    #[inline(always)]
    fn slot<'a>(&self) -> &'a Slot {
        self.ring().slot(self.next.slot)
    }

    /// The word of the next message, if it has come.
    #[inline(always)]
    fn word(&self) -> Option<u64> {
        let word = self.slot().word.load(Acquire);
        (word as u32 == self.next.slot.wrapping_add(1)).then_some(word)
    }

    #[inline(always)]
    pub fn is_ready(&self) -> bool {
        // A message that reaches into the slot's second line then costs one wait for the writer's cache, and not two.
        prefetch(std::ptr::from_ref(self.slot()).cast::<u8>().wrapping_add(64), 64);
        self.word().is_some()
    }

    /// In a burst, starts to fetch a later slot, so that the reader does not wait for each line in turn. On Zen that
    /// would cost the writer more than it saves.
    #[inline(always)]
    pub fn look_ahead(&self) {
        let later = self.ring().slot(self.next.slot.wrapping_add(BURST_AHEAD));
        if !self.zen {
            prefetch(std::ptr::from_ref(later).cast(), 64);
        }
    }

    /// Asks for the start of a long message. The core reads the header before the payload; this makes one wait of those.
    #[inline(always)]
    fn fetch(&self, line: *const u8, length: usize) {
        match self.zen {
            true => prefetch_outer(line, (LEAD + length).min(AHEAD_ON_ZEN)),
            false => prefetch(line, (LEAD + length).min(AHEAD)),
        }
    }

    /// Lends the next message of a private ring to `take`, then frees its room.
    #[inline(always)]
    pub fn read<T>(&mut self, trays: &mut Trays, take: impl FnOnce(&[u8]) -> T) -> Option<T> {
        let word = self.word()?;
        let answer = if word & ON_TRAY == 0 {
            self.lend(word, INLINE, take)
        } else {
            // The writer's outbound ring is this side's inbound one.
            let (tray, length) = (((word >> TRAY_SHIFT) as usize + TRAYS) % (2 * TRAYS), length_of(word));
            let start = trays.room(tray);
            trays.push(tray);
            self.fetch(start.wrapping_sub(LEAD), length);
            // SAFETY: the slot was committed with this length, and the tray is now this rank's.
            take(unsafe { std::slice::from_raw_parts(start, length) })
        };
        self.advance();
        Some(answer)
    }

    /// Like `read`, but leaves a long message where it is.
    #[inline(always)]
    pub fn read_short<T>(&mut self, take: impl FnOnce(&[u8]) -> T) -> Option<T> {
        let (slot, number) = (self.slot(), self.next.slot.wrapping_add(1));
        let word = slot.word.load(Acquire);
        if word as u32 != number {
            return None;
        }
        // Two branches take fewer instructions than the one that the compiler would make of them.
        compiler_fence(Acquire);
        if word & OUTSIDE != 0 {
            return None;
        }
        // SAFETY: the slot was committed with this length, and is ours until it is freed below.
        let answer = take(unsafe { std::slice::from_raw_parts(slot.body.get().cast(), length_of(word)) });
        self.free_slot();
        Some(answer)
    }

    /// Lends the next entry of a shared ring to `take`, with its writer, then frees its room.
    pub fn read_shared<T>(&mut self, take: impl FnOnce(u64, Entry<'_>) -> T) -> Option<T> {
        let word = self.word()?;
        // SAFETY: the slot was committed, and is ours until `advance`.
        let writer = unsafe { self.slot().body.get().cast::<u64>().read() };
        let answer = match word & NOTICE {
            0 => self.lend(word, INLINE - 8, |bytes| take(writer, Entry::Message(bytes))),
            _ => take(writer, Entry::Moved(length_of(word))),
        };
        self.advance();
        Some(answer)
    }

    #[inline(always)]
    fn lend<T>(&mut self, word: u64, inline: usize, take: impl FnOnce(&[u8]) -> T) -> T {
        let length = length_of(word);
        // SAFETY: the slot was committed with this length, and it and its lines are ours until `advance`.
        unsafe {
            let body = self.slot().body.get();
            if word & OUTSIDE == 0 {
                return take(std::slice::from_raw_parts(body.cast::<u8>().add(INLINE - inline), length));
            }
            let span = body.cast::<Span>().add(1).read();
            let line = self.ring().line(span.start);
            self.next.data = span.end;
            self.fetch(line, length);
            let answer = take(std::slice::from_raw_parts(line.add(LEAD), length));
            if self.zen {
                claim_lines(line, LEAD + length);
            }
            answer
        }
    }

    #[inline(always)]
    fn advance(&mut self) {
        if self.ring().consumed.0[1].load(Relaxed) != self.next.data {
            self.ring().consumed.0[1].store(self.next.data, Release);
        }
        self.free_slot();
    }

    #[inline(always)]
    fn free_slot(&mut self) {
        self.next.slot = self.next.slot.wrapping_add(1);
        if self.next.slot.is_multiple_of(FREED_TOGETHER) {
            rarely();
            if self.zen {
                let last = self.next.slot.wrapping_sub(FREED_TOGETHER) as usize % SLOTS;
                // SAFETY: these slots have been read, and are ours until the store below.
                let claim = |slot: &Slot| unsafe { claim_lines(slot.body.get().cast(), INLINE) };
                self.ring().slots[last..][..FREED_TOGETHER as usize].iter().for_each(claim);
            }
            self.ring().consumed.0[0].store(self.next.slot, Release);
        }
    }
}
