//! One call that sends a short message, whether the backend's table has such an entry or not.

use std::ffi::c_void;
use std::ptr::null_mut;

use crate::Peer;
use crate::machine::copy_data;
use crate::table::{BUSY, DONE, FAILED, HEAD, STARTED, Status, Table};

type SendEntry = unsafe extern "C" fn(*mut c_void, Peer, *const u8, *const u8, usize) -> Status;

/// One instance's `send`, which a fast path may keep at hand. The default one is always busy.
#[derive(Clone, Copy)]
pub struct Sender(SendEntry, *mut c_void);

// SAFETY: it is used only by whoever may use its instance.
unsafe impl Send for Sender {}

impl Default for Sender {
    fn default() -> Self {
        extern "C" fn busy(_: *mut c_void, _: Peer, _: *const u8, _: *const u8, _: usize) -> Status {
            BUSY
        }
        Self(busy, null_mut())
    }
}

impl Sender {
    /// Sends a head and a body as one message. [`Instance::sent`](super::Instance::sent) explains any answer but `DONE`.
    ///
    /// # Safety
    /// The caller could borrow the instance mutably. There are `HEAD` bytes at `head`, and `length` at `body`, which is
    /// not null.
    #[inline(always)]
    pub unsafe fn send(self, peer: Peer, head: *const u8, body: *const u8, length: usize) -> Status {
        // SAFETY: the state came with the entry; the rest is the caller's promise.
        unsafe { self.0(self.1, peer, head, body, length) }
    }
}

/// What it takes to send by `reserve` and `commit`.
pub(super) struct Lender {
    pub state: *mut c_void,
    pub table: Table,
}

impl Lender {
    /// The table's own `send`, or else one that points to this lender.
    pub fn sender(&self) -> Sender {
        let by_loan = Sender(send_by_loan, std::ptr::from_ref(self).cast_mut().cast());
        self.table.send.map_or(by_loan, |entry| Sender(entry, self.state))
    }
}

/// # Safety
/// As for [`Sender::send`]; the first argument is the instance's lender.
unsafe extern "C" fn send_by_loan(
    lender: *mut c_void,
    peer: Peer,
    head: *const u8,
    body: *const u8,
    length: usize,
) -> Status {
    // SAFETY: the caller's promise.
    let (lender, mut room) = (unsafe { &*lender.cast::<Lender>() }, null_mut());
    match call_required!(lender.reserve(peer, HEAD + length, &mut room)) {
        // SAFETY: the caller's promise, and the backend has lent room for both.
        DONE => unsafe {
            room.copy_from_nonoverlapping(head, HEAD);
            copy_data(body, room.add(HEAD), length);
        },
        BUSY => return BUSY,
        _ => return FAILED,
    }
    match call_required!(lender.commit(peer, HEAD + length)) {
        status @ (DONE | STARTED) => status,
        _ => FAILED,
    }
}
