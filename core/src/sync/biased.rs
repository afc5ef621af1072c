//! A lock that costs no atomic operation while one thread uses it.
//!
//! The lock is biased to one thread, which enters with plain stores. Any other thread first revokes the bias, and pays
//! for both with `membarrier`, which puts a full fence into every running thread. Without a bias it is a spin lock,
//! until some thread takes it many times in a row and so earns the bias. Any program is therefore safe whatever thread
//! level it asked for, and a thread that has a lock to itself pays nothing, whichever thread made that lock.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::Padded;
use super::primitives::{
    AtomicBool, AtomicPtr, AtomicUsize, STREAKS, back_off, can_fence_all, fence_all, fence_if_asked, this_thread,
};

/// No thread has this identity. All identities are even.
const NOBODY: usize = 0;
/// The first seat stays empty and stands for "no bias", so one thread fewer than this can ever have it.
const SEATS: usize = 16;

/// A thread's identity, plus one while it is inside.
type Flag = AtomicUsize;

fn is_inside(flag: usize) -> bool {
    flag % 2 == 1
}

pub struct Lock<T> {
    /// The thread that holds the lock, or held it last. Other threads read this often, and it seldom changes.
    user: Padded<AtomicUsize>,
    /// The seat of the thread that has the bias. It changes only under `holder`.
    bias: AtomicPtr<Flag>,
    /// A thread that has lost the bias may still set its flag before it notices, so a seat is never given to another.
    seats: Arc<Padded<[Flag; SEATS]>>,
    /// The spin lock.
    holder: Flag,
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
    /// The owner's seat, or the spin lock. Taking one off it unlocks.
    flag: &'a Flag,
    lends: PhantomData<&'a mut T>,
}

impl<T> Lock<T> {
    /// It starts out biased to the calling thread.
    pub fn new(value: T) -> Self {
        let revocable = can_fence_all();
        let seats: Arc<Padded<[Flag; SEATS]>> = Arc::default();
        seats.0[1].store(this_thread(), Relaxed);
        Self {
            user: Padded(AtomicUsize::new(this_thread())),
            bias: AtomicPtr::new(ptr::from_ref(&seats.0[usize::from(revocable)]).cast_mut()),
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

    /// `None` unless the calling thread has the bias.
    #[inline(always)]
    pub fn lock_if_biased(&self) -> Option<Guard<'_, T>> {
        Some(Guard { lock: self, flag: self.enter_by_bias()?, lends: PhantomData })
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
    fn biased_seat(&self) -> &Flag {
        // SAFETY: it always points at one of the seats, which the lock keeps alive and in place.
        unsafe { &*self.bias.load(Relaxed) }
    }

    fn set_bias(&self, seat: &Flag) {
        self.bias.store(ptr::from_ref(seat).cast_mut(), SeqCst);
    }

    #[inline(always)]
    fn enter_by_bias(&self) -> Option<&Flag> {
        let (seat, me) = (self.biased_seat(), this_thread());
        if seat.load(Relaxed) != me {
            return None;
        }
        seat.store(me + 1, Relaxed);
        // Either a revoker sees that, or this thread sees that it has lost the bias.
        fence_if_asked();
        if !ptr::eq(self.biased_seat(), seat) {
            seat.store(me, Release);
            return None;
        }
        Some(seat)
    }

    #[cold]
    #[inline(never)]
    fn wait_to_enter(&self) -> &Flag {
        self.enter(true).expect("a thread that waits gets the lock")
    }

    fn enter(&self, waits: bool) -> Option<&Flag> {
        let (me, mut attempts) = (this_thread(), 0..);
        let mut wait = || {
            waits.then(|| {
                self.wanted.store(true, Relaxed);
                back_off(attempts.next().unwrap_or_default());
            })
        };
        const NESTED: &str = "Weft was called from within Weft, perhaps by a signal handler";
        loop {
            let holder = self.holder.load(Relaxed);
            if !is_inside(holder) && self.holder.compare_exchange(holder, me + 1, Acquire, Relaxed).is_ok() {
                break;
            }
            assert!(holder != me + 1, "{NESTED}");
            wait()?;
        }
        let (seat, no_bias) = (self.biased_seat(), &self.seats.0[0]);
        if !ptr::eq(seat, no_bias) {
            assert!(seat.load(Relaxed) != me + 1, "{NESTED}");
            self.set_bias(no_bias);
            fence_all();
            while is_inside(seat.load(Acquire)) {
                if wait().is_none() {
                    self.set_bias(seat);
                    self.holder.store(me, Release);
                    return None;
                }
            }
            // A thread that only tries the lock is helping out, and is no sign that the lock is shared.
            let needed = self.streak_needed.load(Relaxed);
            self.streak_needed.store(if waits { 2 * needed } else { needed / 4 }.clamp(STREAKS.0, STREAKS.1), Relaxed);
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
    fn take_bias(&self, me: usize) -> Option<&Flag> {
        let seat = self.seats.0[1..].iter().find(|seat| [me, NOBODY].contains(&seat.load(Relaxed)))?;
        seat.store(me + 1, Relaxed);
        self.set_bias(seat);
        self.holder.store(me, Release);
        Some(seat)
    }
}

impl<'a, T> Guard<'a, T> {
    /// It is set while another thread waits for the lock.
    #[inline(always)]
    pub fn wanted(&self) -> &'a AtomicBool {
        &self.lock.wanted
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
        self.flag.store(self.flag.load(Relaxed) - 1, Release);
    }
}
