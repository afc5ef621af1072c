//! The services that a backend may call.

use std::ffi::{CStr, c_char, c_void};
use std::sync::{Mutex, PoisonError};

use super::{Failure, Identity};
use crate::table::{Host, Level, TABLE_VERSION};

/// What a backend's services lead to.
pub(super) struct Backstage {
    pub name: String,
    identity: Identity,
    cause: Mutex<Option<String>>,
}

impl Backstage {
    pub fn new(name: String, identity: Identity) -> Self {
        Self { name, identity, cause: Mutex::new(None) }
    }

    /// The host points to this, which must therefore stay where it is.
    pub fn host(&self) -> Host {
        let Identity { own, job_size, node_size, key, crowded, .. } = self.identity;
        let (size, context) = (size_of::<Host>() as u32, std::ptr::from_ref(self).cast_mut().cast());
        Host { size, version: TABLE_VERSION, context, log, explain, setting, own, job_size, node_size, key, crowded }
    }

    #[cold]
    pub fn failure(&self) -> Failure {
        let cause = self.cause.lock().unwrap_or_else(PoisonError::into_inner).take();
        self.because(
            cause.unwrap_or_else(|| "a call failed, or gave an answer that it may not, without a cause".into()),
        )
    }

    pub fn because(&self, cause: String) -> Failure {
        Failure(Box::new((self.name.clone(), cause)))
    }
}

/// The arguments of a service.
///
/// # Safety
/// `context` is a host's, and `text` ends with a zero byte.
unsafe fn service_call<'a>(context: *mut c_void, text: *const c_char) -> (&'a Backstage, String) {
    // SAFETY: the caller's promise.
    unsafe { (&*context.cast::<Backstage>(), CStr::from_ptr(text).to_string_lossy().into_owned()) }
}

unsafe extern "C" fn log(context: *mut c_void, level: Level, text: *const c_char) {
    // SAFETY: the table's contract.
    let (Backstage { name, identity, .. }, text) = unsafe { service_call(context, text) };
    identity.settings.log(level, identity.own, format_args!("{name}: {text}"));
}

unsafe extern "C" fn explain(context: *mut c_void, cause: *const c_char) {
    // SAFETY: the table's contract.
    let (backstage, cause) = unsafe { service_call(context, cause) };
    *backstage.cause.lock().unwrap_or_else(PoisonError::into_inner) = Some(cause);
}

unsafe extern "C" fn setting(context: *mut c_void, name: *const c_char) -> *const c_char {
    // SAFETY: the table's contract.
    let (backstage, name) = unsafe { service_call(context, name) };
    backstage.identity.settings.by_name(&name).map_or(std::ptr::null(), CStr::as_ptr)
}
