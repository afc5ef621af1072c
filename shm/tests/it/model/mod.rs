//! The very source of the rings and the wake-up, built on `loom`'s atomics and run in every order that they allow.
#![allow(dead_code, clippy::modulo_one)]

#[path = "../../../src/ring/mod.rs"]
mod ring;
#[path = "../../../src/sleep_flags.rs"]
mod sleep_flags;

mod machine {
    pub use loom::sync::atomic::{AtomicU32, AtomicU64, fence};

    pub const SLOTS: usize = 2;
    pub const DATA: usize = 512;
    pub const BOUNCE_BUFFERS: usize = 1;
    pub const WAITERS: usize = 2;

    std::thread_local! {
        /// Where the owner is relaxed, the kernel's barrier is modelled by what it amounts to: a fence on both sides.
        /// Elsewhere the light fence is nothing, so the ordinary fences must suffice.
        pub static RELAXED: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
    }

    pub fn light_fence() {
        if RELAXED.get() {
            heavy_fence();
        }
    }

    pub fn heavy_fence() -> bool {
        fence(std::sync::atomic::Ordering::SeqCst);
        true
    }

    pub use weft_backend::machine::{Cores, claim_lines, prefetch, prefetch_outer, rarely};
}

use std::array::from_fn;
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;

use loom::cell::UnsafeCell;
use loom::thread::{spawn, yield_now};
use machine::fence;
use ring::{BounceBuffer, BounceBuffers, CachePadded, Entry, Loan, Reader, Ring, Slot, Writer};
use sleep_flags::SleepFlags;

/// `loom` runs its threads on one real thread, one at a time, which makes `Rc` and `RefCell` sound here.
struct World {
    rings: [Ring; 2],
    sleep_flags: SleepFlags,
    /// A tracked stand-in for each line of payload, so that `loom` reports a race on it.
    lines: RefCell<HashMap<usize, UnsafeCell<()>>>,
    rung: RefCell<Vec<u64>>,
}

impl World {
    fn new() -> Rc<Self> {
        let ring = |_| Ring {
            consumed: CachePadded([0.into(), 0.into()]),
            claimed: CachePadded(0.into()),
            slots: from_fn(|_| Slot { word: 0.into(), body: [0; _].into() }),
            data: [0; machine::DATA].into(),
            bounce_buffers: from_fn(|_| BounceBuffer([0; _].into())),
        };
        let sleep_flags = SleepFlags { word: CachePadded(0.into()), waiters: from_fn(|_| 0.into()) };
        let world =
            Rc::new(Self { rings: from_fn(ring), sleep_flags, lines: RefCell::default(), rung: RefCell::default() });
        world.sleep_flags.start();
        if machine::RELAXED.get() {
            world.sleep_flags.relax();
        }
        world
    }

    fn touch(&self, start: *const u8, length: usize, access: impl Fn(&UnsafeCell<()>)) {
        for line in start.addr() / 64..=(start.addr() + length - 1) / 64 {
            access(self.lines.borrow_mut().entry(line).or_insert_with(|| UnsafeCell::new(())));
        }
    }

    /// Sends `length` bytes, each of which is that length.
    fn send(&self, (loan, room): (Loan, *mut u8), length: usize) {
        self.touch(room, length, |line| line.with_mut(|_| ()));
        // SAFETY: the ring has just lent that many bytes.
        unsafe {
            room.write_bytes(length as u8, length);
            loan.commit(length);
        }
    }

    fn take(&self, bytes: &[u8]) -> usize {
        // The reader may write to these lines too, as it does when it claims them.
        self.touch(bytes.as_ptr(), bytes.len(), |line| line.with_mut(|_| ()));
        assert!(bytes.iter().all(|byte| usize::from(*byte) == bytes.len()));
        bytes.len()
    }

    fn reader(&self, ring: usize, bounce_buffers: &mut BounceBuffers) -> Reader {
        // SAFETY: each test makes one reader for a ring, and keeps the world.
        unsafe { Reader::private(&self.rings[ring], machine::Cores::Zen, bounce_buffers) }
    }

    fn writer(&self, ring: usize, bounce_buffers: &mut BounceBuffers) -> Writer {
        // SAFETY: each test makes one writer for a ring, and keeps the world.
        unsafe { Writer::new(&self.rings[ring], bounce_buffers) }
    }
}

fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    loop {
        match attempt() {
            Some(value) => return value,
            None => yield_now(),
        }
    }
}

fn check(preemptions: usize, test: fn(Rc<World>)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    // The world is too large for the stack that `loom` gives its first thread.
    builder.check(move || {
        let first = loom::thread::Builder::new().stack_size(1 << 17);
        first.spawn(move || test(World::new())).unwrap().join().unwrap();
    });
}

#[test]
fn a_private_ring_reuses_slots_and_lines_without_a_race() {
    const LENGTHS: [usize; 6] = [8, 149, 150, 151, 152, 9];
    check(2, |world| {
        let there = world.clone();
        spawn(move || {
            let bounce_buffers = &mut BounceBuffers::default();
            let mut writer = there.writer(0, bounce_buffers);
            for length in LENGTHS {
                there.send(
                    eventually(|| writer.reserve_short(length).or_else(|| writer.reserve(length, bounce_buffers))),
                    length,
                );
            }
        });
        let bounce_buffers = &mut BounceBuffers::default();
        let mut reader = world.reader(0, bounce_buffers);
        assert_eq!(LENGTHS.map(|_| eventually(|| reader.read(bounce_buffers, |bytes| world.take(bytes)))), LENGTHS);
    });
}

#[test]
fn two_ranks_pass_bounce_buffers_back_and_forth_without_a_race() {
    fn exchange(world: &World, own: usize) {
        let bounce_buffers = &mut BounceBuffers::default();
        let (mut writer, mut reader) = (world.writer(own, bounce_buffers), world.reader(1 - own, bounce_buffers));
        for length in [150, 152, 154] {
            world.send(eventually(|| writer.reserve(length + own, bounce_buffers)), length + own);
            assert_eq!(eventually(|| reader.read(bounce_buffers, |bytes| world.take(bytes))), length + 1 - own);
        }
    }
    check(2, |world| {
        let there = world.clone();
        spawn(move || exchange(&there, 1));
        exchange(&world, 0);
    });
}

#[test]
fn two_writers_share_a_ring_and_one_moves_to_its_own_without_losing_its_order() {
    check(2, |world| {
        let (first, second) = (world.clone(), world.clone());
        let stayer = spawn(move || {
            let lent = first.rings[0].reserve_shared(1, 150, drop);
            lent.inspect(|lent| first.send(*lent, 150)).is_some()
        });
        spawn(move || {
            let bounce_buffers = &mut BounceBuffers::default();
            second.send(second.rings[0].reserve_shared(2, 8, drop).unwrap(), 8);
            let (notice, _) = eventually(|| second.rings[0].reserve_shared(2, 1, drop));
            // SAFETY: the loan is fresh.
            unsafe { Writer::announce(notice, 1) };
            second.send(second.writer(1, bounce_buffers).reserve(9, bounce_buffers).unwrap(), 9);
        });
        let bounce_buffers = &mut BounceBuffers::default();
        let (mut shared, mut seen) = (world.reader(0, bounce_buffers), Vec::new());
        let mut next = || {
            eventually(|| {
                shared.read_shared(|writer, entry| match entry {
                    Entry::Message(bytes) => (writer, world.take(bytes)),
                    Entry::Moved(ring) => {
                        let mut private = world.reader(ring, bounce_buffers);
                        (writer, eventually(|| private.read(bounce_buffers, |bytes| world.take(bytes))))
                    }
                })
            })
        };
        let sent = stayer.join().unwrap();
        (0..2 + usize::from(sent)).for_each(|_| seen.push(next()));
        seen.sort_by_key(|(writer, _)| *writer);
        assert_eq!(seen, [(1, 150), (2, 8), (2, 9)][usize::from(!sent)..]);
    });
}

fn check_fenced_and_relaxed(test: fn(Rc<World>)) {
    for relaxed in [false, true] {
        machine::RELAXED.set(relaxed);
        check(4, test);
    }
}

#[test]
fn a_receiver_either_sees_the_message_or_is_rung() {
    check_fenced_and_relaxed(|world| {
        let there = world.clone();
        let sender = spawn(move || {
            let bounce_buffers = &mut BounceBuffers::default();
            there.send(there.writer(0, bounce_buffers).reserve(8, bounce_buffers).unwrap(), 8);
            !there.sleep_flags.can_skip_wake(0) && {
                fence(SeqCst);
                there.sleep_flags.claim_wake()
            }
        });
        assert!(world.sleep_flags.fall_asleep());
        let bounce_buffers = &mut BounceBuffers::default();
        let seen = world.reader(0, bounce_buffers).is_ready();
        assert!(sender.join().unwrap() || seen);
    });
}

#[test]
fn a_blocked_sender_either_sees_the_room_or_is_rung() {
    check_fenced_and_relaxed(|world| {
        let bounce_buffers = &mut BounceBuffers::default();
        let mut writer = world.writer(0, bounce_buffers);
        (0..2).for_each(|_| world.send(writer.reserve(8, bounce_buffers).unwrap(), 8));
        let there = world.clone();
        let receiver = spawn(move || {
            let bounce_buffers = &mut BounceBuffers::default();
            there.reader(0, bounce_buffers).read(bounce_buffers, |bytes| there.take(bytes)).unwrap();
            if !there.sleep_flags.can_skip_wake(0) {
                there.sleep_flags.release_waiters(|doorbell| there.rung.borrow_mut().push(doorbell));
            }
        });
        assert!(world.sleep_flags.await_room(7));
        let seen = writer.has_room(8);
        receiver.join().unwrap();
        assert!(seen || *world.rung.borrow() == [7]);
    });
}
