//! The memory that a team shares, and the numbered steps in which its members use it.
//!
//! In each step every member publishes one cell, and may then read others' cells of that step and the one before. Cells
//! rotate, so a member that needs nothing from the others can run ahead of them by nearly `DEPTH` steps.
//!
//! What only one member reads goes in a pairwise buffer. Any two members share two pairwise buffers, and swap them each
//! time, so each writes to lines that it has just read, and that nobody else can still need.
//!
//! Rooms and pairwise buffers together are the buffers. A member holds them from its first use until it releases them,
//! and the last to release gives their pages back, unless some member has yet to read what another has left there.
//!
//! A cell's mark is the step's number and a digest of every check word so far. One comparison thus says both that the
//! data is there and that the two members have called the same collectives, even those in which neither read the other.

use std::cell::UnsafeCell;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, fence};

use super::distance::DistanceProbe;
use crate::arena::Segment;
use crate::machine::{Cores, claim_lines, prefetch};
use crate::ring::CachePadded;
use crate::tuning::Tuning;

/// The cells of one member.
const DEPTH: usize = 8;
/// The bytes that a member can publish in one step.
pub const ROOM: usize = 128 << 10;
/// Up to this many lie in the cell itself.
pub const IN_CELL: usize = 240;
/// The bytes of a cell before those.
const CELL_HEAD: usize = 16;
/// The bytes of all pairwise buffers that a member can send in one step.
const PAIRWISE_BYTES: usize = 512 << 10;
/// The gap after each area, so that their starts do not compete for one set of the cache.
const SKEW: usize = 512;
const STRIDE: usize = ROOM + SKEW;

#[repr(C, align(128))]
struct Cell {
    /// Stored last, with release.
    mark: AtomicU64,
    check: AtomicU64,
    bytes: UnsafeCell<[u8; IN_CELL]>,
}

#[repr(C)]
struct RankSlots {
    cells: [Cell; DEPTH],
    /// The member may be asleep in a collective of this team.
    sleeping: CachePadded<AtomicBool>,
    /// Rewritten in each step of a long broadcast, so that the root can time a cache miss on it.
    probe_line: CachePadded<AtomicU32>,
    /// The member's `buffered_until` when it last released the buffers.
    released_at: AtomicU32,
}

#[repr(C, align(128))]
struct Header {
    /// How many members may be asleep.
    sleepers: AtomicU32,
    /// Taken by the first member to find a mismatch, who then fills in `sides` and `broken`.
    blamed: AtomicBool,
    /// Zero, or one above the step in which a mismatch was found. Stored with release.
    broken: AtomicU64,
    sides: [[AtomicU64; 2]; 2],
    /// How many members hold the buffers, or `DISCARDING`.
    holders: AtomicU32,
}

/// A member is giving the buffers' pages back, and no other may use them meanwhile.
const DISCARDING: u32 = u32::MAX;

/// One side of a mismatch: a member's rank in the team, and the check word of the collective that it called.
pub type Side = [u64; 2];

/// Why a member cannot go on.
#[derive(Clone, Copy)]
pub enum Blocked {
    /// Another has not got far enough.
    Early,
    /// This other one has called a different collective.
    Mismatch(usize),
}

pub struct CollectiveSegment {
    header: NonNull<Header>,
    rank_slots: NonNull<RankSlots>,
    areas: *mut u8,
    pub own: usize,
    pub size: usize,
    /// The step that this member is in. It wraps around.
    pub step: u32,
    /// The last step whose cell and area are known to be free.
    free_until: u32,
    digest: u64,
    check: u64,
    /// This member's latest marks, by cell.
    marks: [u64; DEPTH],
    pairwise_bytes: usize,
    /// Whether the steps with pairwise buffers have been odd in number.
    swapped: bool,
    sleeping: bool,
    claims_lines: bool,
    distance: DistanceProbe,
    holds_buffers: bool,
    /// The last step that has used the buffers.
    buffered_until: u32,
    memory: Segment,
}

#[inline(always)]
fn is_before(step: u32, other: u32) -> bool {
    (step.wrapping_sub(other) as i32) < 0
}

/// The bytes that a member can send to each other one in one step.
pub fn pairwise_bytes(size: usize) -> usize {
    PAIRWISE_BYTES / (size - 1).max(1) / 64 * 64
}

impl CollectiveSegment {
    pub fn bytes(size: usize) -> usize {
        size_of::<Header>() + size * (size_of::<RankSlots>() + DEPTH * STRIDE + PAIRWISE_BYTES + SKEW)
    }

    /// The most bytes of the buffers that one member gives pages to, in steps of `piece` bytes.
    #[inline]
    pub fn footprint(piece: usize, size: usize) -> usize {
        let pages = piece.next_multiple_of(4 << 10);
        DEPTH * pages.min(ROOM) + (pages * (size - 1)).min(PAIRWISE_BYTES)
    }

    /// # Safety
    /// The segment is new, has `bytes(size)` bytes, and every other member has another place in it.
    pub unsafe fn new(memory: Segment, own: usize, size: usize, tuning: &Tuning) -> Self {
        let header = memory.base().cast::<Header>();
        // SAFETY: the caller's promise.
        let (rank_slots, areas) =
            unsafe { (header.add(1).cast::<RankSlots>(), header.add(1).cast::<RankSlots>().add(size)) };
        let (areas, free_until, marks) = (areas.as_ptr().cast(), DEPTH as u32, [0; DEPTH]);
        let (step, digest, check, sleeping) = (0, 0, 0, false);
        Self {
            header,
            rank_slots,
            areas,
            own,
            size,
            step,
            free_until,
            digest,
            check,
            marks,
            pairwise_bytes: pairwise_bytes(size),
            swapped: false,
            sleeping,
            claims_lines: tuning.cores == Cores::Zen,
            distance: DistanceProbe::new(tuning.far),
            holds_buffers: false,
            buffered_until: 0,
            memory,
        }
    }

    #[inline(always)]
    fn header(&self) -> &Header {
        // SAFETY: the segment begins with a header, all of which is atomic or in cells, and valid when zeroed.
        unsafe { self.header.as_ref() }
    }

    #[inline(always)]
    fn slots_of(&self, member: usize) -> &RankSlots {
        assert!(member < self.size);
        // SAFETY: the segment has slots for each member.
        unsafe { self.rank_slots.add(member).as_ref() }
    }

    #[inline(always)]
    fn cell(&self, member: usize, step: u32) -> &Cell {
        &self.slots_of(member).cells[step as usize % DEPTH]
    }

    /// Where a member has its `length` bytes of `step`. It may write them between `begin_step` and `publish`. A step's
    /// only writer may have more than `ROOM`, and then takes the rooms of the first members.
    #[inline(always)]
    pub fn room(&self, member: usize, step: u32, length: usize) -> *mut u8 {
        let area = |member| self.areas.wrapping_add((step as usize % DEPTH * self.size + member) * STRIDE);
        match length {
            ..=IN_CELL => self.cell_room(member, step),
            _ => area(if length <= ROOM { member } else { 0 }),
        }
    }

    #[inline(always)]
    pub fn cell_room(&self, member: usize, step: u32) -> *mut u8 {
        self.cell(member, step).bytes.get().cast()
    }

    /// Where one member's cell of this step has its `length` bytes for another, if it has as many for each.
    #[inline(always)]
    pub fn block_in_cell(&self, from: usize, to: usize, length: usize) -> *mut u8 {
        self.cell_room(from, self.step).wrapping_add((to - usize::from(to > from)) * length)
    }

    /// Begins a step's use of pairwise buffers. This member has read all that the last such step brought it.
    #[inline(always)]
    pub fn swap_pairwise_buffers(&mut self) {
        self.swapped ^= true;
    }

    /// Where one member has its bytes for another, in the last step that has swapped.
    #[inline(always)]
    pub fn pairwise_buffer(&self, from: usize, to: usize) -> *mut u8 {
        let (area, other) = if self.swapped { (to, from) } else { (from, to) };
        let place = other - usize::from(other > area);
        self.areas
            .wrapping_add(self.size * DEPTH * STRIDE + area * (PAIRWISE_BYTES + SKEW) + place * self.pairwise_bytes)
    }

    /// On Zen, writes to the lines of the others' rooms that this member has read, so that their owners get them back
    /// faster.
    ///
    /// # Safety
    /// All have published `length` bytes in this step. This member has read them, and no other does.
    #[inline]
    pub unsafe fn claim_rooms(&self, length: usize) {
        if self.claims_lines && length > IN_CELL {
            // SAFETY: the caller's promise; a member reuses its room only when this one has gone on.
            self.others().for_each(|member| unsafe { claim_lines(self.room(member, self.step, length), length) });
        }
    }

    /// Rewrites the line by which others measure their distance from this member.
    pub fn touch_probe_line(&self) {
        self.slots_of(self.own).probe_line.0.store(self.step, Relaxed);
    }

    /// Whether the member halfway round the team is on a far core, by the time that its probe line takes to load.
    pub fn spans_far_cores(&mut self) -> bool {
        let mut distance = self.distance;
        let far = distance.is_far(&self.slots_of((self.own + self.size / 2) % self.size).probe_line.0);
        self.distance = distance;
        far
    }

    /// Comes before `begin_step`, if the step uses the buffers.
    #[inline(always)]
    pub fn hold_buffers(&mut self) -> Result<(), Blocked> {
        if !self.holds_buffers {
            let count_in = |holders| (holders != DISCARDING).then(|| holders + 1);
            self.header().holders.fetch_update(SeqCst, SeqCst, count_in).map_err(|_| Blocked::Early)?;
            self.holds_buffers = true;
        }
        self.buffered_until = self.step.wrapping_add(1);
        Ok(())
    }

    /// For a member that is in no collective. Returns whether others may have fallen asleep waiting for the buffers.
    pub fn release_buffers(&mut self) -> bool {
        if !std::mem::take(&mut self.holds_buffers) {
            return false;
        }
        self.slots_of(self.own).released_at.store(self.buffered_until, Relaxed);
        let holders = &self.header().holders;
        if holders.fetch_update(SeqCst, SeqCst, |holders| Some(if holders == 1 { DISCARDING } else { holders - 1 }))
            != Ok(1)
        {
            return false;
        }
        // A member that lags has yet to read what the others have left. It will hold the buffers, and release them
        // later.
        if self.others().all(|member| self.slots_of(member).released_at.load(Relaxed) == self.buffered_until) {
            // SAFETY: every member has finished the last step that used the buffers, and none can begin another.
            unsafe { self.memory.discard_from(self.areas.addr() - self.memory.base().addr().get()) };
        }
        holders.store(0, SeqCst);
        self.has_sleepers()
    }

    /// Names the collective to which the next steps belong.
    #[inline(always)]
    pub fn begin_collective(&mut self, check: u64) {
        self.check = check;
        self.digest = (self.digest.rotate_left(31) ^ check).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    /// Enters the next step, once everyone has left the one whose cell it reuses.
    #[inline(always)]
    pub fn begin_step(&mut self) -> Result<(), Blocked> {
        self.make_clear().map(|()| self.enter_step())
    }

    /// Whether the next step's cell is free.
    #[inline(always)]
    pub fn make_clear(&mut self) -> Result<(), Blocked> {
        if self.is_clear() { Ok(()) } else { self.reclaim() }
    }

    /// Whether the next step's cell is known to be free.
    #[inline(always)]
    pub fn is_clear(&self) -> bool {
        self.step != self.free_until
    }

    /// Enters the next step, whose cell is free.
    #[inline(always)]
    pub fn enter_step(&mut self) {
        self.step = self.step.wrapping_add(1);
        self.marks[self.step as usize % DEPTH] = self.digest & !0xffff_ffff | u64::from(self.step);
    }

    #[inline(never)]
    fn reclaim(&mut self) -> Result<(), Blocked> {
        let mut reached_by_all = |back: usize| {
            let step = self.step.wrapping_sub(back as u32);
            self.others().try_for_each(|member| self.has_reached(member, step))?;
            self.free_until = step.wrapping_add(DEPTH as u32 - 1);
            Ok(())
        };
        reached_by_all(1).or_else(|_| reached_by_all(DEPTH / 2)).or_else(|_| reached_by_all(DEPTH - 2))
    }

    /// Ends this member's writing in this step. Returns whether any member may be asleep.
    #[inline(always)]
    pub fn publish(&self) -> bool {
        self.post();
        self.has_sleepers()
    }

    /// The first half of `publish`.
    #[inline(always)]
    pub fn post(&self) {
        let cell = self.cell(self.own, self.step);
        cell.check.store(self.check, Relaxed);
        cell.mark.store(self.marks[self.step as usize % DEPTH], Release);
    }

    /// The second half, which must follow before this member waits for long.
    #[inline(always)]
    pub fn has_sleepers(&self) -> bool {
        fence(SeqCst);
        self.header().sleepers.load(Relaxed) != 0
    }

    pub fn others(&self) -> impl Iterator<Item = usize> + use<> {
        (self.own + 1..self.size).chain(0..self.own)
    }

    /// Whether a member has published `step`, which is one of this member's last `DEPTH`.
    #[inline(always)]
    pub fn has_reached(&self, member: usize, step: u32) -> Result<(), Blocked> {
        let mark = self.cell(member, step).mark.load(Acquire);
        match mark as u32 {
            _ if mark == self.marks[step as usize % DEPTH] => Ok(()),
            published if published == step => Err(Blocked::Mismatch(member)),
            published if is_before(published, step) => Err(Blocked::Early),
            _ => Ok(()),
        }
    }

    /// Whether a member has published this step, or does so within so many further looks. Each look also fetches the
    /// first `in_cell` bytes of its cell, so that they cross between the caches with the mark and not after it.
    #[inline(always)]
    pub fn has_arrived(&self, member: usize, in_cell: usize, mut spins: usize) -> Result<(), Blocked> {
        loop {
            let first_line = 64 - CELL_HEAD;
            if in_cell > first_line {
                prefetch(self.cell_room(member, self.step).wrapping_add(first_line), in_cell - first_line);
            }
            match self.has_reached(member, self.step) {
                // Looking too often would take the line away from its writer.
                Err(Blocked::Early) if spins > 0 => std::hint::spin_loop(),
                answer => return answer,
            }
            spins -= 1;
        }
    }

    /// Notes that every member has published this step.
    #[inline(always)]
    pub fn all_have_arrived(&mut self) {
        self.free_until = self.step.wrapping_add(DEPTH as u32 - 1);
    }

    /// Notes that every member has published the step before this one.
    pub fn all_have_arrived_before(&mut self) {
        self.free_until = self.step.wrapping_add(DEPTH as u32 - 2);
    }

    /// Says whether this member may fall asleep in the current collective. Returns whether that is news.
    #[inline(always)]
    pub fn set_sleeping(&mut self, sleeping: bool) -> bool {
        let changed = std::mem::replace(&mut self.sleeping, sleeping) != sleeping;
        if changed {
            self.slots_of(self.own).sleeping.0.store(sleeping, SeqCst);
            self.header().sleepers.fetch_add(if sleeping { 1 } else { u32::MAX }, SeqCst);
            fence(SeqCst);
        }
        changed
    }

    pub fn is_sleeping(&self, member: usize) -> bool {
        self.slots_of(member).sleeping.0.load(SeqCst)
    }

    /// This member's and the other's side of the oldest step in view in which their marks differ.
    pub fn difference(&self, member: usize) -> Option<[Side; 2]> {
        let mut steps = (0..DEPTH as u32).rev().map(|back| self.step.wrapping_sub(back));
        let step = steps.find(|step| matches!(self.has_reached(member, *step), Err(Blocked::Mismatch(_))))?;
        Some([self.own, member].map(|side| [side as u64, self.cell(side, step).check.load(Relaxed)]))
    }

    /// Breaks the team for good, as its members no longer count steps alike. Returns the other's side.
    #[cold]
    pub fn report_mismatch(&self, member: usize) -> Side {
        let sides = self.difference(member).unwrap_or([[self.own as u64, self.check], [member as u64, !self.check]]);
        let header = self.header();
        if !header.blamed.swap(true, Relaxed) {
            let places = header.sides.as_flattened().iter();
            places.zip(sides.as_flattened()).for_each(|(place, word)| place.store(*word, Relaxed));
            header.broken.store(u64::from(self.step) + 1, Release);
        }
        fence(SeqCst);
        sides[1]
    }

    /// If a mismatch was found in a step up to `step`, a side of it that differs from this member.
    #[inline(always)]
    pub fn broken_by(&self, step: u32) -> Option<Side> {
        let found = self.header().broken.load(Acquire).checked_sub(1)?;
        let sides = self.header().sides.each_ref().map(|side| side.each_ref().map(|word| word.load(Relaxed)));
        let foreign =
            sides.into_iter().min_by_key(|[member, check]| (*member == self.own as u64, *check == self.check));
        foreign.filter(|_| !is_before(step, found as u32))
    }
}
