//! The very source of the rank's lock, on `loom`'s atomics. `membarrier` and the code that it interrupts are modelled as
//! the pair of full fences that they amount to.

#[allow(dead_code)]
#[path = "../../src/progress/lock.rs"]
mod lock;

mod threads {
    use std::sync::atomic::Ordering::{Relaxed, SeqCst};

    pub use loom::sync::atomic::{AtomicBool, AtomicUsize};
    pub use loom::sync::{Mutex, MutexGuard};
    pub use loom::thread::yield_now;

    pub fn can_fence_all() -> bool {
        true
    }

    pub fn fence_all() {
        loom::sync::atomic::fence(SeqCst);
    }

    pub fn fence_if_asked() {
        loom::sync::atomic::fence(SeqCst);
    }

    pub fn this_thread() -> usize {
        static THREADS: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(1);
        loom::thread_local!(static OWN: usize = THREADS.fetch_add(1, Relaxed));
        OWN.with(|own| *own)
    }
}

struct Counter(loom::cell::Cell<u32>);

impl lock::Guarded for Counter {
    fn leaving(&mut self) {}
}

#[test]
fn the_owner_and_a_thread_that_revokes_its_bias_never_meet_inside() {
    loom::model(|| {
        let counter = std::rc::Rc::new(lock::Lock::new(Counter(loom::cell::Cell::new(0)), true));
        let count = |counter: &lock::Lock<Counter>| {
            let inside = counter.lock();
            inside.0.set(inside.0.get() + 1);
        };
        let shared = counter.clone();
        let other = loom::thread::spawn(move || count(&shared));
        count(&counter);
        count(&counter);
        other.join().unwrap();
        assert_eq!(counter.lock().0.get(), 3);
    });
}
