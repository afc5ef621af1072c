//! Frames that pass an empty queue by, and go straight to the backend.

use std::mem::MaybeUninit;

use bytemuck::Pod;
use weft_backend::Peer;
use weft_backend::instance::Sender;
use weft_backend::machine::store_whole;
use weft_backend::table::{self, DONE};

use super::{Connection, cost};
use crate::Result;
use crate::datatype::{Buffer, copy};
use crate::net::burst::Forecast;
use crate::net::frame::{HEADER, Header};
use crate::net::{Net, Transport};

/// Longer data is not held back: the copies of a shared message leave the cache, which costs more than a send.
const LONGEST_HELD: usize = 16 << 10;
/// Up to here, to copy data behind a frame's fields costs less than to queue the frame.
const LONGEST_JOINED: usize = 1024;

const _: () = assert!(HEADER == table::HEAD);

/// Hands one frame to a backend's `send`.
///
/// # Safety
/// The sender's backend may be called, and the body's bytes may be read.
#[inline(always)]
pub(super) unsafe fn send_frame(sender: Sender, peer: Peer, header: Header, body: *const [u8]) -> table::Status {
    #[repr(C, align(16))]
    struct Aligned(MaybeUninit<Header>);
    let (header, mut head) = (Header { length: body.len() as u32, ..header }, Aligned(MaybeUninit::uninit()));
    // SAFETY: the head is aligned for that store, and the rest is the caller's promise.
    unsafe {
        store_whole(head.0.as_mut_ptr().cast(), bytemuck::cast::<_, [[u64; 2]; 2]>(header));
        sender.send(peer, head.0.as_ptr().cast(), body.cast(), body.len())
    }
}

/// What became of an attempt to inject.
pub enum Injected {
    /// The message needs no further call.
    Gone,
    /// [`Net::follow_injection`] must be told of this answer of the backend's.
    Answered(table::Status),
    /// Nothing has happened.
    Declined,
}

impl Net {
    /// Hands an eager frame straight to the backend, if it is short, has credit, and no frame is queued before it.
    /// Borrowing the transport shows that the backend may be called.
    #[inline(always)]
    pub fn inject(&mut self, _: &mut Transport, peer: Peer, header: Header, data: *const [u8]) -> Injected {
        let Some(connection) = self.connections.get_in_job(peer) else { return Injected::Declined };
        if data.len() >= connection.inject_below || !connection.charge(data.len()) {
            return Injected::Declined;
        }
        connection.bytes_sent += data.len() as u64;
        self.traffic.sent += 1;
        // SAFETY: the transport holds the sender's backend, and the data is the bytes of a buffer.
        let status = unsafe { send_frame(connection.sender, peer, header, data) };
        if status == DONE { Injected::Gone } else { Injected::Answered(status) }
    }

    /// Like `inject`, for a frame of `fields` and a little data, which needs no credit or has been given it. The caller
    /// need not keep the data. False has done nothing.
    #[inline(always)]
    pub fn inject_control<F: Pod>(
        &mut self,
        transport: &mut Transport,
        peer: Peer,
        header: Header,
        (fields, data): (F, &Buffer),
    ) -> Result<bool> {
        #[repr(C)]
        struct Body<F>(F, [MaybeUninit<u8>; LONGEST_JOINED]);
        let Some(bytes) = data.as_bytes().filter(|bytes| bytes.len() <= LONGEST_JOINED) else { return Ok(false) };
        let mut body = MaybeUninit::<Body<F>>::uninit();
        // SAFETY: the data fits behind the fields.
        let body = unsafe {
            let start = body.as_mut_ptr();
            (&raw mut (*start).0).write(fields);
            copy::block(bytes.cast(), (&raw mut (*start).1).cast(), bytes.len());
            std::ptr::slice_from_raw_parts(start.cast_const().cast::<u8>(), size_of::<F>() + bytes.len())
        };
        let is_lost = self.is_lost(peer);
        let takes = |it: &&mut Connection| body.len() < it.inject_below.min(it.route.in_place_from) && !is_lost;
        let Some(connection) = self.connections.get_in_job(peer).filter(takes) else { return Ok(false) };
        (connection.bytes_sent, self.traffic.sent) = (connection.bytes_sent + body.len() as u64, self.traffic.sent + 1);
        // SAFETY: the transport holds the sender's backend, and the body has been written.
        match unsafe { send_frame(connection.sender, peer, header, body) } {
            DONE => Ok(true),
            status => {
                self.follow_send(transport, peer, body.len(), status).inspect_err(|error| self.fail(error.clone()))
            }
        }
    }

    /// Notes a send that is being started after so many waits.
    pub fn forecast(&mut self, peer: Peer, length: usize, waits: u64) -> Forecast {
        let Some(Connection { route, queue, bursts, .. }) = self.connections.get_in_job(peer) else {
            return Forecast::Last;
        };
        if route.pack_limit == 0 || !bursts.expect_another(self.job.system().now(), waits, length) {
            return Forecast::Last;
        }
        // Of a long message only the RTS would wait. Sent alone, it may be answered with data that holds up the next one.
        let held = if length > route.eager_limit { 0 } else { length };
        // It must leave room for another like it.
        let fits = held <= LONGEST_HELD && (queue.len() + 2).max(4) * (HEADER + held) <= route.pack_limit;
        if fits { Forecast::Hold } else { Forecast::Another }
    }

    /// True if the backend has taken the message, and `drained` will follow. Otherwise the attempt is undone.
    pub fn follow_injection(
        &mut self,
        transport: &mut Transport,
        peer: Peer,
        length: usize,
        status: table::Status,
    ) -> Result<bool> {
        let is_taken = self.follow_send(transport, peer, length, status)?;
        self.connection(peer).credit += if is_taken { 0 } else { cost(length) };
        Ok(is_taken)
    }

    /// The same, without the credit.
    #[inline(never)]
    fn follow_send(
        &mut self,
        transport: &mut Transport,
        peer: Peer,
        length: usize,
        status: table::Status,
    ) -> Result<bool> {
        let sent = transport.backend(self.connection(peer).route.link).sent(status);
        let sent = sent.or_else(|failure| self.blame(peer, failure.into()).map(|()| None))?;
        let connection = self.connection(peer);
        if sent.is_some() {
            connection.lends |= length >= connection.route.in_place_from;
            let was_undrained = std::mem::replace(&mut connection.undrained, true);
            self.undrained += usize::from(!was_undrained);
            return Ok(true);
        }
        connection.bytes_sent -= length as u64;
        self.traffic.sent -= 1;
        Ok(false)
    }
}
