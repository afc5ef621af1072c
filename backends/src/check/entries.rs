//! The checking layer's side of each entry of the table.
//!
//! Every entry has one safety contract, that of the table: `state` is a [`Checker`] that one thread at a time uses, and
//! each pointer is valid for what the table says of it.

use std::ffi::{c_int, c_void};
use std::slice;

use super::seal::{MARK, SEAL};
use super::{Call, Checker, Entry};
use crate::Peer;
use crate::table::*;

/// The least size of a page.
const PAGE: usize = 4096;

/// A table that has an entry wherever the backend's has one.
pub(super) fn in_front_of(backend: &Table) -> Table {
    macro_rules! table {
        ($($entry:ident),*) => { Table { $($entry: backend.$entry.map(|_| $entry as _),)* ..*backend } };
    }
    table! {
        address, connect, reserve, commit, poll, arm, close, register_memory, deregister_memory, put, get, flush,
        fetch_and_op, compare_and_swap, create_segment, map_segment, unmap_segment, wake, team_create, team_join,
        team_start, team_test, team_destroy, send, register_for_atomics, register_device
    }
}

/// The backend's own entry, as [`Checker::call`] takes it.
macro_rules! backend {
    ($entry:ident($($argument:expr),*)) => {
        |table: &Table, state| table.$entry.map_or(REFUSED, |entry| entry(state, $($argument),*))
    };
}

/// Defines entries whose bodies see the checker under the name given first.
macro_rules! entries {
    ($checker:ident; $(fn $name:ident($($argument:ident: $type:ty),*) $body:block)*) => {$(
        unsafe extern "C" fn $name(state: *mut c_void, $($argument: $type),*) -> Status {
            // SAFETY: the table's contract, which is also that of the backend's entries.
            unsafe {
                let $checker = &mut *state.cast::<Checker>();
                $body
            }
        }
    )*};
}

/// Returns any answer but `DONE`.
macro_rules! done {
    ($status:expr) => {
        match $status {
            DONE => {}
            status => return status,
        }
    };
}

unsafe extern "C" fn close(state: *mut c_void) {
    // SAFETY: the table's contract; `close` is the last call, so the box is taken back once.
    unsafe {
        let checker = Box::from_raw(state.cast::<Checker>());
        checker.journal.during(Call::new(Entry::Close, []), || checker.table.close.map(|close| close(checker.state)));
    }
}

fn transfer_call(entry: Entry, &Transfer { peer, local, local_region, remote, length, token, .. }: &Transfer) -> Call {
    Call::new(entry, [peer.0, local.addr() as u64, local_region, remote, length as u64, token])
}

impl Checker {
    fn check_base(&self, call: Call, base: *mut u8) -> Status {
        match base.is_null() || !base.addr().is_multiple_of(PAGE) {
            true => self.breaks("segments", call, format!("gave the address {base:p}, at which no page begins")),
            false => DONE,
        }
    }
}

entries! { checker;
    fn address(address: *mut u8, length: *mut usize) {
        let call = Call::new(Entry::Address, []);
        done!(checker.call(call, &[DONE], backend!(address(address, length))));
        let mark = if checker.seals.is_some() { MARK } else { &[] };
        done!(checker.within("open", call, *length, ("the limit", MAX_ADDRESS - mark.len())));
        address.add(*length).copy_from(mark.as_ptr(), mark.len());
        *length += mark.len();
        DONE
    }
    fn connect(peer: Peer, address: *const u8, length: usize, key: *const Key) {
        let mut given = slice::from_raw_parts(address, length);
        if checker.seals.is_some() && peer != checker.backstage.identity.own {
            let Some(unmarked) = given.strip_suffix(MARK) else {
                return checker.backstage.explain(format!("WEFT_CHECK_BACKEND is on here and off on {peer}"));
            };
            given = unmarked;
        }
        checker.connected.insert(peer);
        let call = Call::new(Entry::Connect, [peer.0, given.len() as u64]);
        checker.call(call, &[DONE], backend!(connect(peer, address, given.len(), key)))
    }
    fn reserve(peer: Peer, length: usize, room: *mut *mut u8) {
        let length = length + if checker.seals.is_some() { SEAL } else { 0 };
        let call = Call::new(Entry::Reserve, [peer.0, length as u64]);
        room.write(std::ptr::null_mut());
        done!(checker.call(call, &[DONE, BUSY], backend!(reserve(peer, length, room))));
        checker.loan = *room;
        if checker.loan.is_null() { checker.breaks("answers", call, "answered DONE, and lent no room") } else { DONE }
    }
    fn commit(peer: Peer, length: usize) {
        let mut length = length;
        if let Some(seals) = &mut checker.seals {
            length += SEAL;
            seals.seal(peer, slice::from_raw_parts_mut(checker.loan, length));
            seals.count(peer);
        }
        let call = Call::new(Entry::Commit, [peer.0, length as u64]);
        checker.call(call, &[DONE, STARTED], backend!(commit(peer, length)))
    }
    fn send(peer: Peer, head: *const u8, body: *const u8, length: usize) {
        // A sealed copy would not last as long as a body that is sent in place must.
        if checker.seals.is_some() && checker.can.sends_in_place(length + SEAL) {
            let (state, mut room) = (std::ptr::from_mut(checker).cast(), std::ptr::null_mut());
            done!(reserve(state, peer, HEAD + length, &mut room));
            room.copy_from_nonoverlapping(head, HEAD);
            room.add(HEAD).copy_from_nonoverlapping(body, length);
            return commit(state, peer, HEAD + length);
        }
        let sealed = checker.seals.as_ref().map(|seals| {
            let parts = [slice::from_raw_parts(head, HEAD), slice::from_raw_parts(body, length), &[0; SEAL]];
            let mut message = parts.concat();
            seals.seal(peer, &mut message);
            message
        });
        let (head, body, length) = match &sealed {
            Some(message) => (message.as_ptr(), message[HEAD..].as_ptr(), length + SEAL),
            None => (head, body, length),
        };
        let call = Call::new(Entry::Send, [peer.0, length as u64]);
        let status = checker.call(call, &[DONE, STARTED, BUSY], backend!(send(peer, head, body, length)));
        if let (DONE | STARTED, Some(seals)) = (status, &mut checker.seals) {
            seals.count(peer);
        }
        status
    }
    fn poll(sink: *const Sink, context: *mut c_void) {
        checker.poll(&*sink, context)
    }
    fn arm(descriptor: *mut c_int) {
        if checker.sleep.as_ref().is_some_and(|sleep| sleep.is_armed()) {
            return REFUSED;
        }
        let call = Call::new(Entry::Arm, []);
        done!(checker.call(call, &[DONE, BUSY, REFUSED], backend!(arm(descriptor))));
        let answer = checker.sleep.as_mut().map_or(Ok(DONE), |sleep| sleep.arm(*descriptor));
        answer.unwrap_or_else(|(rule, seen)| checker.breaks(rule, call, seen))
    }
    fn register_memory(
        base: *mut u8, length: usize, writable: bool, region: *mut u64, key: *mut u8, key_length: *mut usize
    ) {
        let call = Call::new(Entry::Register, [base.addr() as u64, length as u64, writable.into()]);
        let register = backend!(register_memory(base, length, writable, region, key, key_length));
        done!(checker.call(call, &[DONE, REFUSED], register));
        checker.within("regions", call, *key_length, ("max_key", checker.can.max_key))
    }
    fn register_for_atomics(base: *mut u8, length: usize, region: *mut u64, key: *mut u8, key_length: *mut usize) {
        let call = Call::new(Entry::RegisterForAtomics, [base.addr() as u64, length as u64]);
        let register = backend!(register_for_atomics(base, length, region, key, key_length));
        done!(checker.call(call, &[DONE, REFUSED], register));
        checker.within("regions", call, *key_length, ("max_key", checker.can.max_key))
    }
    fn register_device(memory: *const DeviceMemory, region: *mut u64, key: *mut u8, key_length: *mut usize) {
        let call = Call::new(Entry::RegisterDevice, [(*memory).base.addr() as u64, (*memory).length as u64]);
        done!(checker.call(call, &[DONE, REFUSED], backend!(register_device(memory, region, key, key_length))));
        checker.within("regions", call, *key_length, ("max_key", checker.can.max_key))
    }
    fn deregister_memory(region: u64) {
        checker.call(Call::new(Entry::Deregister, [region]), &[DONE], backend!(deregister_memory(region)))
    }
    fn put(transfer: *const Transfer) {
        let Transfer { peer, token, .. } = *transfer;
        let status = checker.start(transfer_call(Entry::Put, &*transfer), token, backend!(put(transfer)));
        if matches!(status, DONE | STARTED) {
            checker.written.insert(peer);
        }
        status
    }
    fn get(transfer: *const Transfer) {
        checker.start(transfer_call(Entry::Get, &*transfer), (*transfer).token, backend!(get(transfer)))
    }
    fn flush(peer: Peer, token: u64) {
        let call = Call::new(Entry::Flush, [peer.0, token]);
        match checker.start(call, token, backend!(flush(peer, token))) {
            REFUSED if checker.written.contains(&peer) => {
                checker.breaks("flush", call, "was refused, though a put to that peer was taken")
            }
            status => status,
        }
    }
    fn fetch_and_op(atomic: *const Atomic) {
        let Atomic { peer, remote, width, op, operand, token, .. } = *atomic;
        let call = Call::new(Entry::FetchAndOp, [peer.0, remote, width.into(), op.into(), operand, token]);
        checker.start_atomic(call, &*atomic, backend!(fetch_and_op(atomic)))
    }
    fn compare_and_swap(atomic: *const Atomic) {
        let Atomic { peer, remote, width, expected, operand, token, .. } = *atomic;
        let call = Call::new(Entry::CompareAndSwap, [peer.0, remote, width.into(), expected, operand, token]);
        checker.start_atomic(call, &*atomic, backend!(compare_and_swap(atomic)))
    }
    fn create_segment(length: usize, base: *mut *mut u8, name: *mut u8, name_length: *mut usize) {
        let call = Call::new(Entry::CreateSegment, [length as u64]);
        done!(checker.call(call, &[DONE, REFUSED], backend!(create_segment(length, base, name, name_length))));
        done!(checker.within("segments", call, *name_length, ("the limit", MAX_KEY)));
        checker.check_base(call, *base)
    }
    fn map_segment(peer: Peer, name: *const u8, name_length: usize, length: usize, base: *mut *mut u8) {
        let call = Call::new(Entry::MapSegment, [peer.0, length as u64]);
        done!(checker.call(call, &[DONE, REFUSED], backend!(map_segment(peer, name, name_length, length, base))));
        checker.check_base(call, *base)
    }
    fn unmap_segment(base: *mut u8, length: usize) {
        let call = Call::new(Entry::UnmapSegment, [base.addr() as u64, length as u64]);
        checker.call(call, &[DONE], backend!(unmap_segment(base, length)))
    }
    fn wake(peer: Peer) {
        checker.call(Call::new(Entry::Wake, [peer.0]), &[DONE], backend!(wake(peer)))
    }
    fn team_create(members: *const Peer, count: usize, team: *mut u64, setup: *mut u8, setup_length: *mut usize) {
        let call = Call::new(Entry::TeamCreate, [count as u64]);
        done!(checker.call(call, &[DONE, REFUSED], backend!(team_create(members, count, team, setup, setup_length))));
        checker.within("team-results", call, *setup_length, ("the limit", MAX_KEY))
    }
    fn team_join(team: u64, setups: *const u8, length: usize) {
        let call = Call::new(Entry::TeamJoin, [team, length as u64]);
        checker.call(call, &[DONE, REFUSED], backend!(team_join(team, setups, length)))
    }
    fn team_start(team: u64, collective: *const Collective) {
        let Collective { operation, root, bytes, element, .. } = *collective;
        let call = Call::new(Entry::TeamStart, [team, operation.into(), root.into(), bytes as u64, element as u64]);
        checker.call(call, &[DONE, STARTED, BUSY, REFUSED], backend!(team_start(team, collective)))
    }
    fn team_test(team: u64) {
        checker.call(Call::new(Entry::TeamTest, [team]), &[DONE, STARTED], backend!(team_test(team)))
    }
    fn team_destroy(team: u64) {
        checker.call(Call::new(Entry::TeamDestroy, [team]), &[DONE], backend!(team_destroy(team)))
    }
}
