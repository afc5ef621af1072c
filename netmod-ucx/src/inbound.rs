//! What UCX's callbacks reach. They run inside a call of this backend, and call nothing of UCX.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::ptr::null_mut;

use ucx_sys::*;
use weft_backend::network::{Gate, Receipts};
use weft_backend::{Events, Peer, Services};

/// The numbers of the kinds of active message.
pub const MESSAGE: u32 = 0;
pub const RECEIPT: u32 = 1;

/// The header of a message that asks for a receipt, and the data of that receipt: the receiver as its sender knows it, and
/// the bytes that it has been sent.
pub type Slip = [u64; 2];

pub struct Inbound {
    /// Set while `poll` makes progress.
    events: Cell<*mut c_void>,
    gate: RefCell<Gate>,
    /// Messages that came during another call.
    kept: RefCell<Vec<Vec<u8>>>,
    /// The receipts that have been asked for, with the way back; and those that have come.
    pub owed: RefCell<Vec<(ucp_ep_h, Slip)>>,
    pub returned: RefCell<Vec<Slip>>,
    pub failures: RefCell<Vec<(ucp_ep_h, ucs_status_t)>>,
}

impl Inbound {
    pub fn new(services: &Services) -> Self {
        Self {
            events: Cell::new(null_mut()),
            gate: Gate::new(services).into(),
            kept: RefCell::default(),
            owed: RefCell::default(),
            returned: RefCell::default(),
            failures: RefCell::default(),
        }
    }

    /// Runs `progress`, with messages going straight to the core.
    #[inline]
    pub fn deliver(&self, events: &mut Events<'_>, progress: impl FnOnce()) {
        if !self.kept.borrow().is_empty() {
            self.kept.take().iter().for_each(|message| self.admit(message, events));
        }
        self.events.set(std::ptr::from_mut(events).cast());
        progress();
        self.events.set(null_mut());
    }

    pub fn has_news(&self) -> bool {
        let has_slips = !self.owed.borrow().is_empty() || !self.returned.borrow().is_empty();
        has_slips || !self.kept.borrow().is_empty() || !self.failures.borrow().is_empty()
    }

    #[inline]
    pub fn receipts(&self, peer: Peer) -> Receipts {
        self.gate.borrow().receipts(peer)
    }

    #[inline]
    fn admit(&self, message: &[u8], events: &mut Events<'_>) {
        self.gate.borrow_mut().admit(message, |from, body| _ = events.message(from, body));
    }
}

pub unsafe extern "C" fn on_message(
    inbound: *mut c_void,
    header: *const c_void,
    header_length: usize,
    data: *mut c_void,
    length: usize,
    details: *const ucp_am_recv_param_t,
) -> ucs_status_t {
    // SAFETY: the argument is the `Inbound`, which outlives the worker. UCX lends the data for this call, unless it is
    // only an offer, which no rank makes. `events` is null or borrowed by `deliver`.
    unsafe {
        let inbound = &*inbound.cast::<Inbound>();
        if length > 0 && (*details).recv_attr & u64::from(UCP_AM_RECV_ATTR_FLAG_RNDV) == 0 {
            let message = std::slice::from_raw_parts(data.cast::<u8>(), length);
            match inbound.events.get().cast::<Events<'_>>().as_mut() {
                Some(events) => inbound.admit(message, events),
                None => inbound.kept.borrow_mut().push(message.to_vec()),
            }
        }
        if header_length == size_of::<Slip>() && (*details).recv_attr & u64::from(UCP_AM_RECV_ATTR_FIELD_REPLY_EP) != 0
        {
            inbound.owed.borrow_mut().push(((*details).reply_ep, header.cast::<Slip>().read_unaligned()));
        }
    }
    UCS_OK
}

pub unsafe extern "C" fn on_receipt(
    inbound: *mut c_void,
    _header: *const c_void,
    _header_length: usize,
    data: *mut c_void,
    length: usize,
    details: *const ucp_am_recv_param_t,
) -> ucs_status_t {
    // SAFETY: as in `on_message`.
    unsafe {
        if length == size_of::<Slip>() && (*details).recv_attr & u64::from(UCP_AM_RECV_ATTR_FLAG_RNDV) == 0 {
            (*inbound.cast::<Inbound>()).returned.borrow_mut().push(data.cast::<Slip>().read_unaligned());
        }
    }
    UCS_OK
}

pub unsafe extern "C" fn on_failure(inbound: *mut c_void, ep: ucp_ep_h, status: ucs_status_t) {
    // SAFETY: the argument is the `Inbound`, which outlives the worker.
    unsafe { &*inbound.cast::<Inbound>() }.failures.borrow_mut().push((ep, status));
}
