//! Keeps atomics from hanging on Soft-RoCE.
//!
//! `verbs` fences every atomic, so that it waits until no other is unanswered. When Linux's driver has to send one again,
//! it counts the first attempt as such another, and the connection stops for good. That takes no lost packet: a timer
//! repeats whatever is in flight every few seconds. Weft's atomics need no order, and libfabric has no way to say so.
//! So the fence is taken off in the card's table of calls, on the way to the driver.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};

use weft_backend::Result;

type PostSend = unsafe extern "C" fn(*mut c_void, *mut Request, *mut *mut Request) -> c_int;

/// The start of `struct ibv_context`.
#[repr(C)]
struct Context {
    device: *mut c_void,
    earlier_calls: [usize; 25],
    post_send: AtomicPtr<c_void>,
}

/// The start of `struct ibv_send_wr`.
#[repr(C)]
struct Request {
    id: u64,
    next: *mut Request,
    parts: *mut c_void,
    count: c_int,
    opcode: u32,
    flags: u32,
}

const COMPARE_AND_SWAP: u32 = 5;
const FETCH_AND_ADD: u32 = 6;
const FENCE: u32 = 1;

/// It is the same for every such card.
static DRIVERS_CALL: OnceLock<PostSend> = OnceLock::new();

/// # Safety
/// As for `ibv_post_send`.
unsafe extern "C" fn post_unfenced(queue: *mut c_void, request: *mut Request, refused: *mut *mut Request) -> c_int {
    // SAFETY: the caller's promise. `verbs` makes each request on its stack, for this call alone.
    unsafe {
        if matches!((*request).opcode, COMPARE_AND_SWAP | FETCH_AND_ADD) {
            (*request).flags &= !FENCE;
        }
        DRIVERS_CALL.wait()(queue, request, refused)
    }
}

/// For a card on which `verbs` has a domain open. It lasts as long as the process, like this plugin.
pub fn unfence_atomics(card: &str) -> Result<()> {
    // SAFETY: the types are those of rdma-core's headers. `verbs` takes its contexts from this library, which keeps them.
    unsafe {
        let library = libloading::Library::new("librdmacm.so.1")?;
        let list = library.get::<unsafe extern "C" fn(*mut c_int) -> *mut *const Context>(b"rdma_get_devices")?;
        let free = library.get::<unsafe extern "C" fn(*mut *const Context)>(b"rdma_free_devices")?;
        let name = library.get::<unsafe extern "C" fn(*mut c_void) -> *const c_char>(b"ibv_get_device_name")?;
        let mut count = 0;
        let contexts = list(&mut count);
        if contexts.is_null() {
            return Err("librdmacm lists no card".into());
        }
        for context in (0..count as usize).map(|place| &**contexts.add(place)) {
            if CStr::from_ptr(name(context.device)).to_bytes() == card.as_bytes() {
                let call = &context.post_send;
                DRIVERS_CALL.get_or_init(|| std::mem::transmute::<*mut c_void, PostSend>(call.load(Ordering::Relaxed)));
                call.store(post_unfenced as *mut c_void, Ordering::Release);
            }
        }
        free(contexts);
    }
    Ok(())
}
