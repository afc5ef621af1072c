//! The sending end of a private ring.

use std::ptr::NonNull;

use super::machine::{BOUNCE_BUFFERS, SLOTS};
use super::{BOUNCE_SHIFT, BOUNCED, BounceBuffers, INLINE, Loan, NOTICE, OUTSIDE, Position, Ring};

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
    /// The ring is new and has no other writer. It outlives this one, and every use of `bounce_buffers`, which are the
    /// peer's.
    pub unsafe fn new(ring: &Ring, bounce_buffers: &mut BounceBuffers) -> Self {
        bounce_buffers.rings[0] = Some(ring.into());
        (0..BOUNCE_BUFFERS).for_each(|bounce_buffer| bounce_buffers.push(bounce_buffer));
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

    /// Whether [`Self::reserve`] would succeed without a bounce buffer.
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
    pub fn reserve(&mut self, length: usize, bounce_buffers: &mut BounceBuffers) -> Option<(Loan, *mut u8)> {
        let bounced = length > INLINE && bounce_buffers.count > 0;
        let in_ring = if bounced { 0 } else { length };
        if !self.has_room(in_ring) {
            return None;
        }
        let at = self.next;
        self.next = at.after(in_ring, INLINE);
        // SAFETY: there is room, so the reader has left the slot and the lines.
        let (loan, room) = unsafe { self.ring().lend(at, in_ring, INLINE) };
        if !bounced {
            return Some((loan, room));
        }
        (bounce_buffers.count, bounce_buffers.last_sent) = (bounce_buffers.count - 1, length);
        let bounce_buffer = usize::from(bounce_buffers.held[bounce_buffers.count]);
        Some((
            Loan { word: loan.word | OUTSIDE | BOUNCED | (bounce_buffer as u64) << BOUNCE_SHIFT, ..loan },
            bounce_buffers.room(bounce_buffer),
        ))
    }
}
