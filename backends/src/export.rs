//! Turns a [`Backend`] into a C table. No panic and no Rust layout passes through it.
//!
//! Every entry has one safety contract, that of the table: `state` came from `open` and is used by one thread at a
//! time, and each pointer is valid for what the table says of it.

use std::any::Any;
use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;
use std::slice;

#[cfg(feature = "host")]
pub use inventory;

use crate::machine::copy_data;
use crate::table::*;
use crate::{Backend, Error, Events, Peer, Result, Services, Sleep};

/// Makes this crate, built as a `cdylib`, a plugin that offers the given [`Backend`].
#[macro_export]
macro_rules! export_backend {
    ($backend:ty) => {
        /// The plugin's entry point.
        #[unsafe(no_mangle)]
        pub extern "C" fn weft_backend_v1() -> *const $crate::table::Table {
            static TABLE: $crate::table::Table = $crate::export::table::<$backend>();
            &TABLE
        }
    };
}

/// Offers the given [`Backend`] to every rank of a program that links this crate in.
#[cfg(feature = "host")]
#[macro_export]
macro_rules! register_backend {
    ($backend:ty) => {
        $crate::export::inventory::submit!($crate::registry::Linked($crate::export::table::<$backend>()));
    };
}

pub const fn table<B: Backend>() -> Table {
    Table {
        size: size_of::<Table>() as u32,
        version: TABLE_VERSION,
        name: B::NAME.as_ptr(),
        release: B::RELEASE.as_ptr(),
        priority: B::PRIORITY,
        open: Some(open::<B>),
        address: Some(address::<B>),
        connect: Some(connect::<B>),
        reserve: Some(reserve::<B>),
        commit: Some(commit::<B>),
        poll: Some(poll::<B>),
        arm: Some(arm::<B>),
        close: Some(close::<B>),
        register_memory: Some(register::<B>),
        deregister_memory: Some(deregister::<B>),
        put: Some(put::<B>),
        get: Some(get::<B>),
        flush: Some(flush::<B>),
        fetch_and_op: Some(fetch_and_op::<B>),
        compare_and_swap: Some(compare_and_swap::<B>),
        create_segment: Some(create_segment::<B>),
        map_segment: Some(map_segment::<B>),
        unmap_segment: Some(unmap_segment::<B>),
        wake: Some(wake::<B>),
        team_create: Some(team_create::<B>),
        team_join: Some(team_join::<B>),
        team_start: Some(team_start::<B>),
        team_test: Some(team_test::<B>),
        team_destroy: Some(team_destroy::<B>),
        send: Some(send::<B>),
        register_for_atomics: Some(register_for_atomics::<B>),
        register_device: Some(register_device::<B>),
    }
}

struct State<B> {
    backend: B,
    services: Services,
    /// Reused for keys, names and set-up data, so that registering allocates nothing.
    scratch: Vec<u8>,
    can: Capabilities,
}

#[inline(always)]
fn guard(services: &Services, call: impl FnOnce() -> Result<Status>) -> Status {
    #[cold]
    fn failed(services: &Services, error: Error) -> Status {
        services.explain(&error.to_string());
        FAILED
    }
    #[cold]
    fn panicked(services: &Services, panic: Box<dyn Any + Send>) -> Status {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        failed(services, format!("it panicked: {}", text.unwrap_or("no message")).into())
    }
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(status)) => status,
        Ok(Err(error)) => failed(services, error),
        Err(panic) => panicked(services, panic),
    }
}

/// Copies bytes out to the core, which gave `room` bytes at `to`.
pub(crate) unsafe fn hand_over(bytes: &[u8], room: usize, to: *mut u8, length: *mut usize) -> Result<Status> {
    if bytes.len() > room {
        return Err(format!("it wrote an address or key of {} bytes, and the limit is {room}", bytes.len()).into());
    }
    // SAFETY: the caller vouches for `room` bytes at `to`, and for `length`.
    unsafe {
        to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        length.write(bytes.len());
    }
    Ok(DONE)
}

unsafe extern "C" fn open<B: Backend>(host: *const Host, state: *mut *mut c_void, can: *mut Capabilities) -> Status {
    let Some(host) = NonNull::new(host.cast_mut()) else { return FAILED };
    let services = Services(host);
    guard(&services, || {
        let (backend, capabilities) = B::open(services.clone())?;
        let opened = Box::new(State { backend, services: services.clone(), scratch: Vec::new(), can: capabilities });
        // SAFETY: the table's contract.
        unsafe {
            state.write(Box::into_raw(opened).cast());
            can.write(capabilities);
        }
        Ok(DONE)
    })
}

unsafe extern "C" fn close<B: Backend>(state: *mut c_void) {
    // SAFETY: the table's contract; `close` is the last call, so the box is taken back once.
    let State { backend, services, .. } = *unsafe { Box::from_raw(state.cast::<State<B>>()) };
    guard(&services, || {
        backend.close();
        Ok(DONE)
    });
}

/// Apart from the rest, the fast path needs no stack frame.
unsafe extern "C" fn send<B: Backend>(
    state: *mut c_void,
    peer: Peer,
    head: *const u8,
    body: *const u8,
    length: usize,
) -> Status {
    // SAFETY: the table's contract.
    unsafe {
        match (*state.cast::<State<B>>()).backend.send_at_once(peer, &*head.cast(), slice::from_raw_parts(body, length))
        {
            true => DONE,
            false => send_in_general::<B>(state, peer, head, body, length),
        }
    }
}

unsafe extern "C" fn poll<B: Backend>(state: *mut c_void, sink: *const Sink, context: *mut c_void) -> Status {
    // SAFETY: the table's contract.
    unsafe {
        // This copy waits on the stack, which is cheaper than two saved registers.
        let mut events = Events { sink: &*sink, context };
        match (*state.cast::<State<B>>()).backend.poll_at_once(&mut Events { sink: &*sink, context }) {
            true => DONE,
            false => poll_in_general::<B>(state, &mut events),
        }
    }
}

#[inline(always)]
fn borrow<B: Backend>(backend: &mut B, peer: Peer, length: usize) -> Result<Option<&mut [u8]>> {
    match backend.reserve(peer, length)? {
        Some(lent) if lent.len() < length => Err("`reserve` lent fewer bytes than were asked for".into()),
        lent => Ok(lent),
    }
}

/// Defines entries whose bodies see the backend, a scratch vector and the capabilities, under the names given first.
macro_rules! entries {
    ($backend:ident, $scratch:ident, $can:ident; $(fn $name:ident($($argument:ident: $type:ty),*) $body:block)*) => {$(
        #[inline(never)]
        #[allow(unused_unsafe, unused_variables, unused_mut)]
        unsafe extern "C" fn $name<B: Backend>(state: *mut c_void, $($argument: $type),*) -> Status {
            // SAFETY: the table's contract.
            let State { backend: $backend, services, scratch: $scratch, can: $can } = unsafe { &mut *state.cast::<State<B>>() };
            // SAFETY: the table's contract covers each pointer, and is what the trait's unsafe calls ask for.
            guard(services, || unsafe { $body })
        }
    )*};
}

entries! { backend, scratch, can;
    fn address(address: *mut u8, length: *mut usize) {
        hand_over(&backend.address()?, MAX_ADDRESS, address, length)
    }
    fn connect(peer: Peer, address: *const u8, length: usize, key: *const Key) {
        backend.connect(peer, slice::from_raw_parts(address, length), *key).map(|()| DONE)
    }
    fn reserve(peer: Peer, length: usize, room: *mut *mut u8) {
        let Some(lent) = borrow(backend, peer, length)? else { return Ok(BUSY) };
        room.write(lent.as_mut_ptr());
        Ok(DONE)
    }
    fn send_in_general(peer: Peer, head: *const u8, body: *const u8, length: usize) {
        if can.sends_in_place(length) {
            return Ok(backend.send_in_place(peer, &*head.cast(), slice::from_raw_parts(body, length))? as Status);
        }
        let Some(lent) = borrow(backend, peer, HEAD + length)? else { return Ok(BUSY) };
        // The head goes last: it may share a cache line with a flag that the receiver is reading.
        copy_data(body, lent.as_mut_ptr().add(HEAD), length);
        lent.as_mut_ptr().copy_from_nonoverlapping(head, HEAD);
        Ok(backend.commit(peer, HEAD + length)? as Status)
    }
    fn commit(peer: Peer, length: usize) {
        Ok(backend.commit(peer, length)? as Status)
    }
    fn poll_in_general(events: &mut Events<'_>) {
        backend.poll(events).map(|()| DONE)
    }
    fn arm(descriptor: *mut c_int) {
        Ok(match backend.arm()? {
            Sleep::On(readable) => {
                descriptor.write(readable);
                DONE
            }
            Sleep::Pending => BUSY,
            Sleep::Unsupported => REFUSED,
        })
    }
    fn register(base: *mut u8, length: usize, writable: bool, region: *mut u64, key: *mut u8, key_length: *mut usize) {
        scratch.clear();
        let Some(number) = backend.register(base, length, writable, scratch)? else { return Ok(REFUSED) };
        region.write(number);
        hand_over(scratch, MAX_KEY, key, key_length)
    }
    fn register_for_atomics(base: *mut u8, length: usize, region: *mut u64, key: *mut u8, key_length: *mut usize) {
        scratch.clear();
        let Some(number) = backend.register_for_atomics(base, length, scratch)? else { return Ok(REFUSED) };
        region.write(number);
        hand_over(scratch, MAX_KEY, key, key_length)
    }
    fn register_device(memory: *const DeviceMemory, region: *mut u64, key: *mut u8, key_length: *mut usize) {
        scratch.clear();
        let Some(number) = backend.register_device(&*memory, scratch)? else { return Ok(REFUSED) };
        region.write(number);
        hand_over(scratch, MAX_KEY, key, key_length)
    }
    fn deregister(region: u64) {
        backend.deregister(region).map(|()| DONE)
    }
    fn put(transfer: *const Transfer) {
        Ok(backend.put(&*transfer)? as Status)
    }
    fn get(transfer: *const Transfer) {
        Ok(backend.get(&*transfer)? as Status)
    }
    fn flush(peer: Peer, token: u64) {
        Ok(backend.flush(peer, token)? as Status)
    }
    fn fetch_and_op(atomic: *const Atomic) {
        Ok(backend.fetch_and_op(&*atomic)? as Status)
    }
    fn compare_and_swap(atomic: *const Atomic) {
        Ok(backend.compare_and_swap(&*atomic)? as Status)
    }
    fn create_segment(length: usize, base: *mut *mut u8, name: *mut u8, name_length: *mut usize) {
        scratch.clear();
        let Some(mapped) = backend.create_segment(length, scratch)? else { return Ok(REFUSED) };
        base.write(mapped.as_ptr());
        hand_over(scratch, MAX_KEY, name, name_length)
    }
    fn map_segment(peer: Peer, name: *const u8, name_length: usize, length: usize, base: *mut *mut u8) {
        let name = slice::from_raw_parts(name, name_length);
        let Some(mapped) = backend.map_segment(peer, name, length)? else { return Ok(REFUSED) };
        base.write(mapped.as_ptr());
        Ok(DONE)
    }
    fn unmap_segment(base: *mut u8, length: usize) {
        backend.unmap_segment(NonNull::new(base).ok_or("a segment at address 0")?, length).map(|()| DONE)
    }
    fn wake(peer: Peer) {
        backend.wake(peer).map(|()| DONE)
    }
    fn team_create(members: *const Peer, count: usize, team: *mut u64, setup: *mut u8, setup_length: *mut usize) {
        scratch.clear();
        let Some(number) = backend.team_create(slice::from_raw_parts(members, count), scratch)? else {
            return Ok(REFUSED);
        };
        team.write(number);
        hand_over(scratch, MAX_KEY, setup, setup_length)
    }
    fn team_join(team: u64, setups: *const u8, length: usize) {
        Ok(backend.team_join(team, slice::from_raw_parts(setups, length))? as Status)
    }
    fn team_start(team: u64, collective: *const Collective) {
        Ok(backend.team_start(team, &*collective)? as Status)
    }
    fn team_test(team: u64) {
        Ok(backend.team_test(team)? as Status)
    }
    fn team_destroy(team: u64) {
        backend.team_destroy(team).map(|()| DONE)
    }
}
