//! The rank's lock, which costs no atomic operation until a second thread comes.
//!
//! It starts out biased to the thread that made it, which enters with plain stores. The first other thread revokes the
//! bias for good, and pays for both with `membarrier`, which puts a full fence into every running thread. So any
//! program is safe whatever thread level it asked for, and one that asks for `MPI_THREAD_MULTIPLE` but calls from one
//! thread pays nothing.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::PoisonError;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::threads::{
    AtomicBool, AtomicUsize, Mutex, MutexGuard, can_fence_all, fence_all, fence_if_asked, this_thread, yield_now,
};

/// No thread has this identity.
const NOBODY: usize = 0;

/// What a lock guards.
pub trait Guarded {
    /// Called before the lock is released, once several threads use it.
    fn leaving(&mut self);
}

pub struct Lock<T> {
    /// The thread that the lock is biased to, or `NOBODY`.
    owner: usize,
    /// Written only by the owner. It holds the owner's identity, but `NOBODY` while that is inside or about to look
    /// whether it may be.
    outside: AtomicUsize,
    /// It is set once, under `mutex`.
    revoked: AtomicBool,
    mutex: Mutex<()>,
    value: UnsafeCell<T>,
}

// SAFETY: the lock lets one thread at a time reach the value.
unsafe impl<T: Send> Sync for Lock<T> {}

pub struct Guard<'a, T: Guarded> {
    lock: &'a Lock<T>,
    /// Absent when the owner entered by its bias.
    shared: Option<MutexGuard<'a, ()>>,
    lends: PhantomData<&'a mut T>,
}

/// The lock, as its owner holds it by the bias.
pub struct Biased<'a, T> {
    lock: &'a Lock<T>,
    lends: PhantomData<&'a mut T>,
}

impl<T: Guarded> Lock<T> {
    pub fn new(value: T, biased: bool) -> Self {
        let revocable = biased && can_fence_all();
        let owner = if revocable { this_thread() } else { NOBODY };
        let (outside, revoked) = (AtomicUsize::new(owner), AtomicBool::new(!revocable));
        Self { owner, outside, revoked, mutex: Mutex::new(()), value: UnsafeCell::new(value) }
    }

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        let shared = if self.enter_by_bias() { None } else { Some(self.lock_shared()) };
        Guard { lock: self, shared, lends: PhantomData }
    }

    /// Takes the lock only if that is free of cost.
    #[inline(always)]
    pub fn lock_by_bias(&self) -> Option<Biased<'_, T>> {
        if self.enter_by_bias() { Some(Biased { lock: self, lends: PhantomData }) } else { None }
    }

    #[inline(always)]
    fn enter_by_bias(&self) -> bool {
        if self.outside.load(Relaxed) != this_thread() {
            return false;
        }
        self.outside.store(NOBODY, Relaxed);
        // Either a revoker sees that, or this thread sees `revoked`.
        fence_if_asked();
        if self.revoked.load(Relaxed) {
            self.leave_by_bias();
            return false;
        }
        true
    }

    #[cold]
    fn lock_shared(&self) -> MutexGuard<'_, ()> {
        assert!(
            self.owner != this_thread() || self.outside.load(Relaxed) != NOBODY,
            "Weft was called from within Weft, perhaps by a signal handler"
        );
        let guard = self.mutex.lock().unwrap_or_else(PoisonError::into_inner);
        if !self.revoked.load(Relaxed) {
            self.revoked.store(true, SeqCst);
            fence_all();
            while self.outside.load(Acquire) == NOBODY {
                yield_now();
            }
        }
        guard
    }
}

impl<T> Lock<T> {
    #[inline(always)]
    fn leave_by_bias(&self) {
        self.outside.store(self.owner, Release);
    }
}

impl<T: Guarded> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this guard holds the lock.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T: Guarded> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this guard holds the lock.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T: Guarded> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        fn leave(value: &mut impl Guarded, _unlocked_last: MutexGuard<'_, ()>) {
            value.leaving();
        }
        match self.shared.take() {
            None => self.lock.leave_by_bias(),
            Some(shared) => leave(&mut **self, shared),
        }
    }
}

impl<T> Deref for Biased<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: this guard holds the lock.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Biased<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this guard holds the lock.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for Biased<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.lock.leave_by_bias();
    }
}
