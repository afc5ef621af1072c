//! The very sources of a VCI's lock and of a sleeper's alarm, on `loom`'s atomics. `membarrier` and the code that it
//! interrupts are modelled as the pair of full fences that they amount to.

#[allow(dead_code)]
#[path = "../../src/sync/alarm.rs"]
mod alarm;
#[allow(dead_code)]
#[path = "../../src/sync/biased.rs"]
mod biased;

use std::rc::Rc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use alarm::{Alarm, Doorbell};
use biased::Lock;
use loom::cell::Cell;
use loom::sync::{Condvar, Mutex};
use loom::thread::spawn;

#[derive(Default)]
struct Padded<T>(T);

mod primitives {
    pub use loom::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

    use super::{Relaxed, SeqCst};

    /// A thread earns the bias at its second turn in a row.
    pub const STREAKS: (usize, usize) = (2, 2);

    pub fn back_off(_: usize) {
        loom::thread::yield_now();
    }

    pub fn can_fence_all() -> bool {
        true
    }

    pub fn fence_all() {
        loom::sync::atomic::fence(SeqCst);
    }

    pub fn fence_if_asked() {
        loom::sync::atomic::fence(SeqCst);
    }

    /// Like the real ones, which are addresses, they are even.
    pub fn this_thread() -> usize {
        static THREADS: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(2);
        loom::thread_local!(static OWN: usize = THREADS.fetch_add(2, Relaxed));
        OWN.with(|own| *own)
    }
}

fn model(test: impl Fn() + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(2);
    model.check(test);
}

fn count(counter: &Lock<Cell<u32>>) {
    let inside = counter.lock();
    inside.set(inside.get() + 1);
}

#[test]
fn two_threads_never_meet_inside_while_the_bias_is_revoked_and_moves() {
    model(|| {
        let counter = Rc::new(Lock::new(Cell::new(0)));
        let shared = counter.clone();
        let other = spawn(move || (0..3).for_each(|_| count(&shared)));
        (0..2).for_each(|_| count(&counter));
        other.join().unwrap();
        assert_eq!(counter.lock().get(), 5);
    });
}

#[test]
fn a_thread_that_only_tries_the_lock_leaves_the_owner_its_bias() {
    model(|| {
        let counter = Rc::new(Lock::new(Cell::new(0)));
        let shared = counter.clone();
        let other = spawn(move || shared.try_lock().inspect(|inside| inside.set(inside.get() + 1)).is_some());
        (0..2).for_each(|_| count(&counter));
        let entered = other.join().unwrap();
        assert_eq!(counter.lock().get(), 2 + u32::from(entered));
    });
}

#[derive(Clone, Default)]
struct Bell(std::sync::Arc<(Mutex<bool>, Condvar)>);

impl Doorbell for Bell {
    fn descriptor(&self) -> i32 {
        -1
    }

    fn ring(&self) {
        *self.0.0.lock().unwrap() = true;
        self.0.1.notify_all();
    }

    fn drain(&self) {
        *self.0.0.lock().unwrap() = false;
    }
}

/// `loom` fails a run in which a thread sleeps for ever.
#[test]
fn a_sleeper_hears_of_work_on_each_of_two_vcis() {
    model(|| {
        let bell = Bell::default();
        // Each VCI: whether its work has come, and whether the sleeper has armed it.
        let shared = Rc::new((Alarm::new(Box::new(bell.clone())), [(); 2].map(|()| Mutex::new((false, false)))));
        let workers = [0, 1].map(|number| {
            let shared = shared.clone();
            spawn(move || {
                let mut vci = shared.1[number].lock().unwrap();
                if std::mem::replace(&mut *vci, (true, false)).1 {
                    shared.0.ring();
                }
            })
        });
        let (alarm, vcis) = &*shared;
        let mut readable = false;
        loop {
            alarm.reset(std::mem::take(&mut readable));
            let arm = |vci: &&Mutex<(bool, bool)>| {
                let mut vci = vci.lock().unwrap();
                vci.1 = true;
                vci.0
            };
            if vcis.iter().filter(arm).count() == 2 {
                break;
            } else if !alarm.has_rung() {
                let mut rung = bell.0.0.lock().unwrap();
                while !*rung {
                    rung = bell.0.1.wait(rung).unwrap();
                }
                readable = true;
            }
        }
        workers.into_iter().for_each(|worker| worker.join().unwrap());
    });
}
