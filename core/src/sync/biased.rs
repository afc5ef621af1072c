//! A lock that costs no atomic operation while one thread uses it.
//!
//! The lock is biased to one thread, which enters with plain stores. Any other thread first revokes the bias, and pays
//! for both with `membarrier`, which puts a full fence into every running thread. Without a bias it is a spin lock,
//! until some thread takes it many times in a row and so earns the bias. Any program is therefore safe whatever thread
//! level it asked for, and a thread that has a lock to itself pays nothing, whichever thread made that lock.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::Padded;
use super::primitives::{
    AtomicBool, AtomicUsize, STREAKS, back_off, can_fence_all, fence_all, fence_if_asked, this_thread,
};

/// No thread has this identity.
const NOBODY: usize = 0;
/// The first seat stands for "no bias", so one thread fewer than this can ever have it.
const SEATS: usize = 16;
const NO_BIAS: usize = 0;

/// One thread's flag. A thread that has lost the bias may still set its flag before it notices, so a seat is never
/// given to another.
#[derive(Default)]
struct Seat {
    thread: AtomicUsize,
    inside: AtomicUsize,
}

pub struct Lock<T> {
    /// The thread that holds the lock, or held it last. Other threads read this often, and it seldom changes.
    user: Padded<AtomicUsize>,
    /// The seat of the thread that has the bias. It changes only under `holder`.
    bias: AtomicUsize,
    seats: [Seat; SEATS],
    /// The spin lock: the thread that holds it, or `NOBODY`.
    holder: AtomicUsize,
    /// Some thread waits for the lock.
    wanted: AtomicBool,
    /// Under `holder`: how often `user` has taken it in a row, and how often earns the bias.
    streak: AtomicUsize,
    streak_needed: AtomicUsize,
    value: UnsafeCell<T>,
}

// SAFETY: the lock lets one thread at a time reach the value.
unsafe impl<T: Send> Sync for Lock<T> {}

pub struct Guard<'a, T> {
    lock: &'a Lock<T>,
    /// The owner's seat, or the spin lock. Clearing it unlocks.
    flag: &'a AtomicUsize,
    lends: PhantomData<&'a mut T>,
}

impl<T> Lock<T> {
    /// It starts out biased to the calling thread.
    pub fn new(value: T) -> Self {
        let revocable = can_fence_all();
        let seats: [Seat; SEATS] = Default::default();
        seats[1].thread.store(this_thread(), Relaxed);
        Self {
            user: Padded(AtomicUsize::new(this_thread())),
            bias: AtomicUsize::new(revocable.into()),
            seats,
            holder: AtomicUsize::new(NOBODY),
            wanted: AtomicBool::new(false),
            streak: AtomicUsize::new(0),
            streak_needed: AtomicUsize::new(if revocable { STREAKS.0 } else { usize::MAX }),
            value: UnsafeCell::new(value),
        }
    }

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        Guard { lock: self, flag: self.enter_by_bias().unwrap_or_else(|| self.wait_to_enter()), lends: PhantomData }
    }

    /// `None` if another thread is inside.
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        Some(Guard { lock: self, flag: self.enter_by_bias().or_else(|| self.enter(false))?, lends: PhantomData })
    }

    /// Whether the calling thread was the last to hold the lock.
    #[inline]
    pub fn is_mine(&self) -> bool {
        self.user.0.load(Relaxed) == this_thread()
    }

    #[inline(always)]
    fn enter_by_bias(&self) -> Option<&AtomicUsize> {
        let bias = self.bias.load(Relaxed);
        let seat = &self.seats[bias % SEATS];
        if seat.thread.load(Relaxed).wrapping_add(seat.inside.load(Relaxed)) != this_thread() {
            return None;
        }
        seat.inside.store(1, Relaxed);
        // Either a revoker sees that, or this thread sees that it has lost the bias.
        fence_if_asked();
        if self.bias.load(Relaxed) != bias {
            seat.inside.store(0, Release);
            return None;
        }
        Some(&seat.inside)
    }

    #[cold]
    #[inline(never)]
    fn wait_to_enter(&self) -> &AtomicUsize {
        self.enter(true).expect("a thread that waits gets the lock")
    }

    fn enter(&self, waits: bool) -> Option<&AtomicUsize> {
        let (me, mut attempts) = (this_thread(), 0..);
        let mut wait = || {
            waits.then(|| {
                self.wanted.store(true, Relaxed);
                back_off(attempts.next().unwrap_or_default());
            })
        };
        const NESTED: &str = "Weft was called from within Weft, perhaps by a signal handler";
        while let Err(holder) = self.holder.compare_exchange(NOBODY, me, Acquire, Relaxed) {
            assert!(holder != me, "{NESTED}");
            wait()?;
        }
        let bias = self.bias.load(Relaxed);
        if bias != NO_BIAS {
            let seat = &self.seats[bias];
            assert!(seat.thread.load(Relaxed) != me || seat.inside.load(Relaxed) == 0, "{NESTED}");
            self.bias.store(NO_BIAS, SeqCst);
            fence_all();
            while seat.inside.load(Acquire) != 0 {
                if wait().is_none() {
                    self.bias.store(bias, Relaxed);
                    self.holder.store(NOBODY, Release);
                    return None;
                }
            }
            self.streak_needed.store((2 * self.streak_needed.load(Relaxed)).min(STREAKS.1), Relaxed);
            self.streak.store(0, Relaxed);
        }
        self.wanted.store(false, Relaxed);
        if self.user.0.load(Relaxed) != me {
            self.user.0.store(me, Relaxed);
            self.streak.store(0, Relaxed);
        }
        let streak = self.streak.load(Relaxed) + 1;
        self.streak.store(streak, Relaxed);
        let earned = streak == self.streak_needed.load(Relaxed);
        Some(earned.then(|| self.take_bias(me)).flatten().unwrap_or(&self.holder))
    }

    /// Swaps the spin lock, which the caller holds, for the bias. `None` if there is no seat for it.
    fn take_bias(&self, me: usize) -> Option<&AtomicUsize> {
        let number = (1..SEATS).find(|number| [me, NOBODY].contains(&self.seats[*number].thread.load(Relaxed)))?;
        let seat = &self.seats[number];
        seat.thread.store(me, Relaxed);
        seat.inside.store(1, Relaxed);
        self.bias.store(number, Relaxed);
        self.holder.store(NOBODY, Release);
        Some(&seat.inside)
    }
}

impl<T> Guard<'_, T> {
    /// Whether another thread waits for the lock.
    #[inline(always)]
    pub fn is_wanted(&self) -> bool {
        self.lock.wanted.load(Relaxed)
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this guard holds the lock.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this guard holds the lock.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.flag.store(NOBODY, Release);
    }
}
