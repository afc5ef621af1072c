//! What the provider holds while an operation is in flight: its context, and a buffer of this netmod's.

use std::ffi::c_void;
use std::ptr::{NonNull, null_mut};

use libfabric_sys::*;
use weft_backend::{Peer, Result};

use crate::endpoint::{Endpoint, Region, Span};
use crate::rails::Stripe;

/// Memory that the provider may use, registered if it demands that. Pages that are never touched cost nothing.
pub struct Buffer {
    region: Option<Region>,
    pub bytes: Vec<u8>,
}

impl Buffer {
    pub fn new(endpoint: &mut Endpoint, length: usize) -> Result<Self> {
        let mut bytes = vec![0; length];
        let (demanded, access) = (endpoint.demands(FI_MR_LOCAL), FI_SEND | FI_RECV | FI_READ | FI_WRITE);
        let span = Span::Host(bytes.as_mut_ptr(), length);
        // SAFETY: the region is dropped before the bytes, and buffers before the endpoint.
        let region = demanded.then(|| unsafe { endpoint.register(span, access) }).transpose()?;
        Ok(Self { region, bytes })
    }

    pub fn descriptor(&self) -> *mut c_void {
        self.region.as_ref().map_or(null_mut(), |region| region.descriptor)
    }
}

pub enum Work {
    Receive(Buffer),
    Send(Peer, Buffer, usize),
    /// Without a token, it was reported as done when it was posted.
    Put(Peer, Option<u64>),
    /// A read that proves earlier puts visible. A flush waits for it as for a put.
    ReadBack(Peer, Buffer),
    Get(Peer, u64),
    Stripe(Stripe),
    Atomic {
        peer: Peer,
        token: u64,
        buffer: Buffer,
        width: u32,
        before: *mut u64,
    },
}

#[repr(C)]
struct Operation {
    /// The provider's scratch space, for `FI_CONTEXT` and `FI_CONTEXT2`.
    context: fi_context2,
    work: Option<Work>,
}

/// Operations never move, and are reused.
#[derive(Default)]
pub struct Operations {
    all: Vec<NonNull<Operation>>,
    free: Vec<NonNull<Operation>>,
}

impl Operations {
    pub fn in_flight(&self) -> usize {
        self.all.len() - self.free.len()
    }

    /// The context to post the work with.
    #[inline]
    pub fn begin(&mut self, work: Work) -> *mut c_void {
        let operation = self.free.pop().unwrap_or_else(|| {
            let new = NonNull::from(Box::leak(Box::new(Operation { context: fi_context2::default(), work: None })));
            self.all.push(new);
            new
        });
        // SAFETY: nothing else points to a free operation.
        unsafe { (*operation.as_ptr()).work = Some(work) };
        operation.as_ptr().cast()
    }

    /// # Safety
    /// The context is null, or came from `begin` and the provider has let go of it.
    #[inline]
    pub unsafe fn end(&mut self, context: *mut c_void) -> Option<Work> {
        let operation = NonNull::new(context.cast::<Operation>())?;
        // SAFETY: the caller's promise.
        unsafe { (*operation.as_ptr()).work.take() }.inspect(|_| self.free.push(operation))
    }
}

impl Drop for Operations {
    fn drop(&mut self) {
        // SAFETY: each was leaked by `begin`, and the endpoint that might use it is closed.
        self.all.drain(..).for_each(|operation| drop(unsafe { Box::from_raw(operation.as_ptr()) }));
    }
}
