//! The receiving end of a ring.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::compiler_fence;

use super::machine::{BOUNCE_BUFFERS, Cores, SLOTS, claim_lines, prefetch, prefetch_outer, rarely};
use super::{
    BOUNCE_SHIFT, BOUNCED, BounceBuffers, INLINE, LEAD, LENGTH_SHIFT, NOTICE, OUTSIDE, Position, Ring, Slot, Span,
};

/// How much of a long message is fetched ahead of its use.
const AHEAD: usize = 2048 + 64;
const AHEAD_ON_ZEN: usize = 8192 + 64;
/// While a message up to this long is read, the next one is fetched. A longer one keeps the core's fetches busy alone.
const OVERLAPPED: usize = 4096 + 64;
/// How many slots ahead a reader fetches in a burst.
const BURST_AHEAD: u32 = 4;
/// The reader publishes its position once in this many slots. A writer that waits for room polls that cache line, so
/// each update may be a cache miss.
const FREED_TOGETHER: u32 = (SLOTS as u32).div_ceil(16);

#[inline(always)]
fn length_of(word: u64) -> usize {
    ((word & !OUTSIDE) >> LENGTH_SHIFT) as usize
}

/// The writer's outbound ring is the reader's inbound one, so the two number their bounce buffers differently.
#[inline(always)]
fn bounce_buffer_of(word: u64) -> usize {
    ((word >> BOUNCE_SHIFT) as usize + BOUNCE_BUFFERS) % (2 * BOUNCE_BUFFERS)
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
    /// They decide how the reader prefetches, and whether it writes to the lines that it has read, which lets the sender
    /// take them back faster.
    cores: Cores,
    next: Position,
    /// The last slot whose message was fetched ahead of its turn.
    fetched: u32,
}

impl Reader {
    /// # Safety
    /// The ring has had no other reader, and outlives this one.
    pub unsafe fn new(ring: &Ring, cores: Cores) -> Self {
        Self { ring: ring.into(), cores, next: Position::default(), fetched: u32::MAX }
    }

    /// # Safety
    /// As for `new`. The ring also outlives every use of `bounce_buffers`, which are its writer's.
    pub unsafe fn private(ring: &Ring, cores: Cores, bounce_buffers: &mut BounceBuffers) -> Self {
        bounce_buffers.rings[1] = Some(ring.into());
        // SAFETY: the caller's promise.
        unsafe { Self::new(ring, cores) }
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

    /// In a burst, starts to fetch a later slot, so that the reader does not wait for each line in turn. On Zen, to go
    /// further than the next would cost the writer more than it saves.
    #[inline(always)]
    pub fn look_ahead(&self) {
        let later = self.ring().slot(self.next.slot.wrapping_add(if self.cores.is_zen() { 1 } else { BURST_AHEAD }));
        prefetch(std::ptr::from_ref(later).cast(), 64);
    }

    /// Prefetches the start of a long message, so that its header and its payload cost one cache miss and not two.
    #[inline(always)]
    fn fetch(&self, line: *const u8, length: usize) {
        match self.cores {
            Cores::Zen => prefetch_outer(line, (LEAD + length).min(AHEAD_ON_ZEN)),
            _ => prefetch(line, (LEAD + length).min(AHEAD)),
        }
    }

    /// Where the long message of a private ring's committed slot starts.
    #[inline(always)]
    fn start_of(&self, slot: &Slot, word: u64, bounce_buffers: &BounceBuffers) -> *mut u8 {
        match word & BOUNCED {
            // SAFETY: the slot was committed with a span, and has not been freed.
            0 => self.ring().line(unsafe { slot.body.get().cast::<Span>().add(1).read() }.start).wrapping_add(LEAD),
            _ => bounce_buffers.room(bounce_buffer_of(word)),
        }
    }

    /// Prefetches the next message, which is long, and the one after it if that has come. The faces of a halo then cross
    /// between the caches together, and not one after another.
    #[inline(always)]
    fn fetch_two(&mut self, start: *const u8, length: usize, bounce_buffers: &BounceBuffers) {
        if self.fetched != self.next.slot {
            self.fetch(start.wrapping_sub(LEAD), length);
        }
        let number = self.next.slot.wrapping_add(1);
        let slot = self.ring().slot(number);
        let word = if length <= OVERLAPPED { slot.word.load(Acquire) } else { 0 };
        if word & OUTSIDE != 0 && word as u32 == number.wrapping_add(1) {
            self.fetch(self.start_of(slot, word, bounce_buffers).wrapping_sub(LEAD), length_of(word));
            self.fetched = number;
        }
    }

    /// Lends the next message of a private ring to `take`, then frees its room.
    #[inline(always)]
    pub fn read<T>(&mut self, bounce_buffers: &mut BounceBuffers, take: impl FnOnce(&[u8]) -> T) -> Option<T> {
        let word = self.word()?;
        if word & OUTSIDE == 0 {
            return self.read_short(take);
        }
        let (start, length) = (self.start_of(self.slot(), word, bounce_buffers), length_of(word));
        self.fetch_two(start, length, bounce_buffers);
        if word & BOUNCED == 0 {
            let answer = self.lend_long(word, take);
            self.advance();
            return Some(answer);
        }
        bounce_buffers.push(bounce_buffer_of(word));
        // SAFETY: the slot was committed with this length, and the bounce buffer is now this rank's.
        let answer = take(unsafe { std::slice::from_raw_parts(start, length) });
        // This rank's next message will probably be as long as its last. It would not write the lines beyond that.
        if self.cores == Cores::Zen && length > bounce_buffers.last_sent {
            // SAFETY: as above.
            unsafe { claim_lines(start.add(bounce_buffers.last_sent), length - bounce_buffers.last_sent) };
        }
        self.free_slot();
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
        let (body, length) = (self.slot().body.get(), length_of(word));
        // SAFETY: as above. A short message follows its writer's name, and so does a long one's span.
        let answer = unsafe {
            match (word & NOTICE, word & OUTSIDE) {
                (0, 0) => take(writer, Entry::Message(std::slice::from_raw_parts(body.cast::<u8>().add(8), length))),
                (0, _) => {
                    self.fetch(self.ring().line(body.cast::<Span>().add(1).read().start), length);
                    self.lend_long(word, |bytes| take(writer, Entry::Message(bytes)))
                }
                _ => take(writer, Entry::Moved(length)),
            }
        };
        self.advance();
        Some(answer)
    }

    /// Whether a shared ring's next slot is taken and not committed, and holds up a later one.
    pub fn is_held_up(&self) -> bool {
        let claimed = Position::from_word(self.ring().claimed.0.load(Acquire));
        claimed.slot.wrapping_sub(self.next.slot) > 1 && self.word().is_none()
    }

    /// Whether a writer's claim is on a shared ring's next slot.
    pub fn is_claimed_by(&self, end: u64) -> bool {
        Position::from_word(end).slot == self.next.slot.wrapping_add(1)
    }

    /// Passes over a slot that is held up, unless it has been committed since. `ends` are all the claims on it, and
    /// their writers are dead.
    pub fn pass_over(&mut self, ends: Vec<u64>) -> bool {
        // Which of them took the slot is not known. If it took more data, the next long message frees that.
        let least = ends.into_iter().map(|end| Position::from_word(end).data.wrapping_sub(self.next.data)).min();
        let Some(data) = least.filter(|_| self.word().is_none()) else { return false };
        self.next.data = self.next.data.wrapping_add(data);
        self.advance();
        true
    }

    /// Lends a message that lies in the data area.
    #[inline(always)]
    fn lend_long<T>(&mut self, word: u64, take: impl FnOnce(&[u8]) -> T) -> T {
        let length = length_of(word);
        // SAFETY: the slot was committed with this length, and it and its lines are ours until `advance`.
        unsafe {
            let span = self.slot().body.get().cast::<Span>().add(1).read();
            let line = self.ring().line(span.start);
            self.next.data = span.end;
            let answer = take(std::slice::from_raw_parts(line.add(LEAD), length));
            if self.cores == Cores::Zen {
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
            if self.cores.is_zen() {
                let last = self.next.slot.wrapping_sub(FREED_TOGETHER) as usize % SLOTS;
                // SAFETY: these slots have been read, and are ours until the store below.
                let claim = |slot: &Slot| unsafe { claim_lines(slot.body.get().cast(), INLINE) };
                self.ring().slots[last..][..FREED_TOGETHER as usize].iter().for_each(claim);
            }
            self.ring().consumed.0[0].store(self.next.slot, Release);
        }
    }
}
