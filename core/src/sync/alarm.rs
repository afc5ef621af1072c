//! How one thread ends another's sleep.
//!
//! A sleeper resets its alarm, hands it to whatever it waits for, checks its condition, and sleeps on the doorbell
//! unless the alarm has rung. However often it is rung, the doorbell is rung once for each reset.

use std::os::fd::RawFd;
use std::sync::atomic::Ordering::SeqCst;

use super::primitives::AtomicBool;

/// A descriptor that any thread can make readable.
pub trait Doorbell: Send + Sync {
    fn descriptor(&self) -> RawFd;
    fn ring(&self);
    /// Makes it unreadable again.
    fn drain(&self);
}

pub struct Alarm {
    doorbell: Box<dyn Doorbell>,
    rung: AtomicBool,
}

impl Alarm {
    pub fn new(doorbell: Box<dyn Doorbell>) -> Self {
        Self { doorbell, rung: AtomicBool::new(false) }
    }

    pub fn ring(&self) {
        if !self.rung.swap(true, SeqCst) {
            self.doorbell.ring();
        }
    }

    pub fn has_rung(&self) -> bool {
        self.rung.load(SeqCst)
    }

    /// For the sleeper. `readable` is what its last sleep found of the descriptor: a ring can land after its reset.
    pub fn reset(&self, readable: bool) {
        // In this order, so that a ring that finds the flag clear is not drained.
        if readable || self.has_rung() {
            self.doorbell.drain();
            self.rung.swap(false, SeqCst);
        }
    }

    pub fn descriptor(&self) -> RawFd {
        self.doorbell.descriptor()
    }
}
