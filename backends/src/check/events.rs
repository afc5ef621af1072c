//! Checks what `poll` reports, and passes on what keeps the rules.
//!
//! Every call of the sink has one safety contract, that of the table: the context is the [`Relay`] that came with the
//! sink, and each pointer that is not null is valid.

use std::ffi::{c_char, c_void};
use std::slice;

use hashbrown::hash_map;

use super::seal::SEAL;
use super::sleep::Poll;
use super::{Broken, Call, Checker, Entry};
use crate::Peer;
use crate::table::*;

struct Relay<'a> {
    checker: &'a mut Checker,
    sink: &'a Sink,
    context: *mut c_void,
    /// The first rule that was broken. Nothing is passed on after it.
    broken: Option<Broken>,
    /// The rule that promises a wake-up for the last event.
    wakes_by: Option<&'static str>,
}

impl Relay<'_> {
    /// Returns what `check` does, unless a rule has been broken.
    fn admit<T>(&mut self, wakes_by: &'static str, check: impl FnOnce(&mut Checker) -> Result<T, Broken>) -> Option<T> {
        self.wakes_by = Some(wakes_by);
        if self.broken.is_some() {
            return None;
        }
        check(self.checker).map_err(|broken| self.broken = Some(broken)).ok()
    }
}

unsafe extern "C" fn message(context: *mut c_void, from: Peer, bytes: *const u8, length: usize) -> bool {
    // SAFETY: the table's contract.
    let relay = unsafe { &mut *context.cast::<Relay<'_>>() };
    let passed = relay.admit("wake-on-message", |checker| {
        let most = checker.can.max_message + if checker.seals.is_some() { SEAL } else { 0 };
        if bytes.is_null() || !(1..=most).contains(&length) {
            return Err(("whole", format!("lent {length} bytes at {bytes:p} from {from}, and max_message is {most}")));
        }
        // SAFETY: the table's contract.
        let message = unsafe { slice::from_raw_parts(bytes, length) };
        checker.seals.as_mut().map_or(Ok(length), |seals| seals.open(from, message))
    });
    // SAFETY: the core's sink takes its own context, and no more bytes than were lent.
    passed.is_some_and(|length| unsafe { (relay.sink.message)(relay.context, from, bytes, length) })
}

unsafe extern "C" fn drained(context: *mut c_void, peer: Peer) {
    // SAFETY: the table's contract.
    let relay = unsafe { &mut *context.cast::<Relay<'_>>() };
    let passed = relay.admit("wake-on-room", |checker| match checker.connected.contains(&peer) {
        true => Ok(()),
        false => Err(("done-arrives", format!("reported {peer} ({:#x}) drained, which is not connected", peer.0))),
    });
    // SAFETY: the core's sink takes its own context.
    passed.inspect(|()| unsafe { (relay.sink.drained)(relay.context, peer) });
}

unsafe extern "C" fn completed(context: *mut c_void, token: u64) {
    // SAFETY: the table's contract.
    let relay = unsafe { &mut *context.cast::<Relay<'_>>() };
    let passed = relay.admit("tokens", |checker| {
        match checker.tokens.entry(token) {
            hash_map::Entry::Occupied(last) if *last.get() == 1 => _ = last.remove(),
            hash_map::Entry::Occupied(mut several) => *several.get_mut() -= 1,
            _ => return Err(("tokens", format!("completed the token {token:#x}, which was not in flight"))),
        }
        Ok(())
    });
    // SAFETY: the core's sink takes its own context.
    passed.inspect(|()| unsafe { (relay.sink.completed)(relay.context, token) });
}

unsafe extern "C" fn lost(context: *mut c_void, peer: Peer, cause: *const c_char) {
    // SAFETY: the table's contract.
    let relay = unsafe { &mut *context.cast::<Relay<'_>>() };
    let passed = relay.admit("death", |_| match cause.is_null() {
        true => Err(("death", format!("reported {peer} lost, with a null cause"))),
        false => Ok(()),
    });
    // SAFETY: the core's sink takes its own context, and the backend's text.
    passed.inspect(|()| unsafe { (relay.sink.lost)(relay.context, peer, cause) });
}

impl Checker {
    /// # Safety
    /// The sink and its context are valid throughout.
    pub(super) unsafe fn poll(&mut self, sink: &Sink, context: *mut c_void) -> Status {
        const RELAYED: Sink = Sink { message, drained, completed, lost };
        let need = self.sleep.as_mut().map_or(Poll::Due, |sleep| sleep.before_poll());
        if need == Poll::Needless {
            return DONE;
        }
        let (call, journal, poll, state) = (Call::new(Entry::Poll, []), self.journal, self.table.poll, self.state);
        let mut relay = Relay { checker: self, sink, context, broken: None, wakes_by: None };
        // SAFETY: the state is the backend's own, and the relay outlives the call.
        let status =
            journal.during(call, || poll.map(|poll| unsafe { poll(state, &RELAYED, (&raw mut relay).cast()) }));
        let Relay { mut broken, wakes_by, .. } = relay;
        if let Some(sleep) = self.sleep.as_mut().filter(|_| need == Poll::Overdue) {
            broken = broken.or_else(|| sleep.after_overdue_poll(wakes_by, &self.backstage));
        }
        match (broken, status.unwrap_or(DONE)) {
            (Some((rule, seen)), _) => self.breaks(rule, call, seen),
            (None, DONE) => DONE,
            (None, status) => self.backstage.reject_answer(call, status, &[DONE]),
        }
    }
}
