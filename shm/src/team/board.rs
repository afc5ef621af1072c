//! The memory that a team shares, and the numbered steps in which its members use it.
//!
//! In each step every member publishes one cell, and may then read others' cells of that step and the one before. Cells
//! rotate, so a member that needs nothing from the others can run ahead of them by nearly `DEPTH` steps.
//!
//! What only one member reads goes in a parcel. Any two members share two parcels, and swap them each time, so each writes
//! to lines that it has just read, and that nobody else can still need.
//!
//! Rooms and parcels together are the buffers. A member holds them from its first use until it releases them, and the last
//! to release gives their pages back, unless some member has yet to read what another has left there.
//!
//! A cell's mark is the step's number and a digest of every check word so far. One comparison thus says both that the
//! data is there and that the two members have called the same collectives, even those in which neither read the other.

use std::cell::UnsafeCell;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, fence};

use super::gauge::Gauge;
use crate::arena::Segment;
use crate::machine::claim_lines;
use crate::ring::Apart;
use crate::tuning::Tuning;

/// The cells of one member.
const DEPTH: usize = 8;
/// The bytes that a member can publish in one step.
pub const ROOM: usize = 128 << 10;
/// Up to this many lie in the cell itself.
pub const IN_CELL: usize = 48;
/// The bytes of all parcels that a member can send in one step.
const PARCELS: usize = 512 << 10;
/// The gap after each area, so that their starts do not compete for one set of the cache.
const SKEW: usize = 512;
const STRIDE: usize = ROOM + SKEW;

#[repr(C, align(64))]
struct Cell {
    /// Stored last, with release.
    mark: AtomicU64,
    check: AtomicU64,
    bytes: UnsafeCell<[u8; IN_CELL]>,
}

#[repr(C)]
struct Desk {
    cells: [Cell; DEPTH],
    /// The member may be asleep in a collective of this team.
    drowsy: Apart<AtomicBool>,
    /// The last step that the member has read of a gauged broadcast. Only the time to load it matters.
    beacon: Apart<AtomicU32>,
    /// The member's `buffered_until` when it last released the buffers.
    released_at: AtomicU32,
}

#[repr(C, align(128))]
struct Header {
    /// How many members are drowsy.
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

/// A member's place in the team, and its check word.
pub type Side = [u64; 2];

/// Why a member cannot go on.
#[derive(Clone, Copy)]
pub enum Halt {
    /// Another has not got far enough.
    Early,
    /// This other one has called a different collective.
    Mismatch(usize),
}

pub struct Board {
    header: NonNull<Header>,
    desks: NonNull<Desk>,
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
    parcel_room: usize,
    /// Whether the steps with parcels have been odd in number.
    swapped: bool,
    drowsy: bool,
    claims_lines: bool,
    gauge: Gauge,
    holds_buffers: bool,
    /// The last step that has used the buffers.
    buffered_until: u32,
    segment: Segment,
}

#[inline(always)]
fn is_before(step: u32, other: u32) -> bool {
    (step.wrapping_sub(other) as i32) < 0
}

/// The bytes that a member can send to each other one in one step.
pub fn parcel_room(size: usize) -> usize {
    PARCELS / (size - 1).max(1) / 64 * 64
}

impl Board {
    pub fn bytes(size: usize) -> usize {
        size_of::<Header>() + size * (size_of::<Desk>() + DEPTH * STRIDE + PARCELS + SKEW)
    }

    /// The most bytes of the buffers that one member gives pages to, in steps of `piece` bytes.
    #[inline]
    pub fn footprint(piece: usize, size: usize) -> usize {
        let pages = piece.next_multiple_of(4 << 10);
        DEPTH * pages.min(ROOM) + (pages * (size - 1)).min(PARCELS)
    }

    /// # Safety
    /// The segment is new, has `bytes(size)` bytes, and every other member has another place in it.
    pub unsafe fn new(segment: Segment, own: usize, size: usize, tuning: &Tuning) -> Self {
        let header = segment.base().cast::<Header>();
        // SAFETY: the caller's promise.
        let (desks, areas) = unsafe { (header.add(1).cast::<Desk>(), header.add(1).cast::<Desk>().add(size)) };
        let (areas, free_until, marks) = (areas.as_ptr().cast(), DEPTH as u32, [0; DEPTH]);
        let (step, digest, check, drowsy) = (0, 0, 0, false);
        Self {
            header,
            desks,
            areas,
            own,
            size,
            step,
            free_until,
            digest,
            check,
            marks,
            parcel_room: parcel_room(size),
            swapped: false,
            drowsy,
            claims_lines: tuning.zen,
            gauge: Gauge::new(tuning.far),
            holds_buffers: false,
            buffered_until: 0,
            segment,
        }
    }

    #[inline(always)]
    fn header(&self) -> &Header {
        // SAFETY: the segment begins with a header, all of which is atomic or in cells, and valid when zeroed.
        unsafe { self.header.as_ref() }
    }

    #[inline(always)]
    fn desk(&self, member: usize) -> &Desk {
        assert!(member < self.size);
        // SAFETY: the segment has a desk for each member.
        unsafe { self.desks.add(member).as_ref() }
    }

    #[inline(always)]
    fn cell(&self, member: usize, step: u32) -> &Cell {
        &self.desk(member).cells[step as usize % DEPTH]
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

    /// Begins a step's use of parcels. This member has read all that the last such step brought it.
    #[inline(always)]
    pub fn swap_parcels(&mut self) {
        self.swapped ^= true;
    }

    /// Where one member has its bytes for another, in the last step that has swapped.
    #[inline(always)]
    pub fn parcel(&self, from: usize, to: usize) -> *mut u8 {
        let (area, other) = if self.swapped { (to, from) } else { (from, to) };
        let place = other - usize::from(other > area);
        self.areas.wrapping_add(self.size * DEPTH * STRIDE + area * (PARCELS + SKEW) + place * self.parcel_room)
    }

    /// Readies the other members' rooms of this step for their next use, where the processor gains by that.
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

    /// Gives those who gauge their distance from this member a line to time.
    pub fn signal(&self) {
        self.desk(self.own).beacon.0.store(self.step, Relaxed);
    }

    /// Whether the member halfway round the team is on a far core, as its signals suggest.
    pub fn is_far_flung(&mut self) -> bool {
        let mut gauge = self.gauge;
        let far = gauge.is_far(&self.desk((self.own + self.size / 2) % self.size).beacon.0);
        self.gauge = gauge;
        far
    }

    /// Comes before `begin_step`, if the step uses the buffers.
    #[inline(always)]
    pub fn hold_buffers(&mut self) -> Result<(), Halt> {
        if !self.holds_buffers {
            let count_in = |holders| (holders != DISCARDING).then(|| holders + 1);
            self.header().holders.fetch_update(SeqCst, SeqCst, count_in).map_err(|_| Halt::Early)?;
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
        self.desk(self.own).released_at.store(self.buffered_until, Relaxed);
        let holders = &self.header().holders;
        if holders.fetch_update(SeqCst, SeqCst, |holders| Some(if holders == 1 { DISCARDING } else { holders - 1 }))
            != Ok(1)
        {
            return false;
        }
        // A member that lags has yet to read what the others have left. It will hold the buffers, and release them later.
        if self.others().all(|member| self.desk(member).released_at.load(Relaxed) == self.buffered_until) {
            // SAFETY: every member has finished the last step that used the buffers, and none can begin another.
            unsafe { self.segment.discard_from(self.areas.addr() - self.segment.base().addr().get()) };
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
    pub fn begin_step(&mut self) -> Result<(), Halt> {
        if !self.is_clear() {
            self.reclaim()?;
        }
        self.enter_step();
        Ok(())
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
    fn reclaim(&mut self) -> Result<(), Halt> {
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
    pub fn has_reached(&self, member: usize, step: u32) -> Result<(), Halt> {
        let mark = self.cell(member, step).mark.load(Acquire);
        match mark as u32 {
            _ if mark == self.marks[step as usize % DEPTH] => Ok(()),
            published if published == step => Err(Halt::Mismatch(member)),
            published if is_before(published, step) => Err(Halt::Early),
            _ => Ok(()),
        }
    }

    /// Whether a member has published this step, or does so within so many further looks.
    #[inline(always)]
    pub fn has_arrived(&self, member: usize, mut glances: usize) -> Result<(), Halt> {
        loop {
            match self.has_reached(member, self.step) {
                // Looking too often would take the line away from its writer.
                Err(Halt::Early) if glances > 0 => std::hint::spin_loop(),
                answer => return answer,
            }
            glances -= 1;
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
    pub fn set_drowsy(&mut self, drowsy: bool) -> bool {
        let changed = std::mem::replace(&mut self.drowsy, drowsy) != drowsy;
        if changed {
            self.desk(self.own).drowsy.0.store(drowsy, SeqCst);
            self.header().sleepers.fetch_add(if drowsy { 1 } else { u32::MAX }, SeqCst);
            fence(SeqCst);
        }
        changed
    }

    pub fn is_drowsy(&self, member: usize) -> bool {
        self.desk(member).drowsy.0.load(SeqCst)
    }

    /// This member's and the other's side of the oldest step in view in which their marks differ.
    pub fn difference(&self, member: usize) -> Option<[Side; 2]> {
        let mut steps = (0..DEPTH as u32).rev().map(|back| self.step.wrapping_sub(back));
        let step = steps.find(|step| matches!(self.has_reached(member, *step), Err(Halt::Mismatch(_))))?;
        Some([self.own, member].map(|side| [side as u64, self.cell(side, step).check.load(Relaxed)]))
    }

    /// Breaks the team for good, as its members no longer count steps alike. Returns the other's side.
    #[cold]
    pub fn blame(&self, member: usize) -> Side {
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
