//! The very source of a window's locks, on `loom`'s atomics. `loom` has no total order for sequentially consistent
//! accesses, so it cannot judge the waking of waiters.

#[allow(dead_code)]
#[path = "../../src/rma/control.rs"]
mod control;

use std::rc::Rc;

use control::Control;
use loom::cell::Cell;
use loom::sync::atomic::{AtomicBool, AtomicU64};
use loom::thread::{spawn, yield_now};
use weft_core::Rank;
use weft_core::window::LockKind;

/// Runs the two at once, on one lock and one guarded number. `loom` reports any access to that which is not ordered.
fn race(first: fn(&Control, &Cell<u32>), second: fn(&Control, &Cell<u32>), total: u32) {
    loom::model(move || {
        let here = Rc::new((Control::default(), Cell::new(0)));
        let there = here.clone();
        let other = spawn(move || second(&there.0, &there.1));
        first(&here.0, &here.1);
        other.join().unwrap();
        assert_eq!(here.1.get(), total);
    });
}

fn locked(control: &Control, kind: LockKind, inside: impl FnOnce()) {
    let ticket = control.draw(kind);
    while !control.admits(ticket) {
        yield_now();
    }
    inside();
    let _ = control.release(kind);
}

fn write(control: &Control, number: &Cell<u32>) {
    locked(control, LockKind::Exclusive, || number.set(number.get() + 1));
}

#[test]
fn an_exclusive_lock_keeps_out_every_other_kind() {
    race(write, write, 2);
    race(write, |control, number| locked(control, LockKind::Shared, || assert!(number.get() <= 1)), 1);
}
