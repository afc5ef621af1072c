//! The services that a backend may call.

use std::ffi::{CStr, c_char, c_void};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::{Details, Failure, Identity};
use crate::table::{FAILED, Host, Level, Status, TABLE_VERSION};

/// What a backend's services lead to.
pub(crate) struct Backstage {
    pub name: String,
    pub identity: Identity,
    /// Why the last call failed, and the rule that it broke, if the checking layer knows of one.
    cause: Mutex<Option<(String, Option<&'static str>)>>,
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

    pub fn log(&self, level: Level, text: &str) {
        self.identity.settings.log(level, self.identity.own, format_args!("{}: {text}", self.name));
    }

    fn cause(&self) -> MutexGuard<'_, Option<(String, Option<&'static str>)>> {
        self.cause.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps the cause of the failure that it returns.
    pub fn explain(&self, cause: String) -> Status {
        *self.cause() = Some((cause, None));
        FAILED
    }

    /// Like `explain`, for a call that has broken a rule of the contract.
    pub fn blame(&self, rule: &'static str, seen: String) -> Status {
        *self.cause() = Some((seen, Some(rule)));
        FAILED
    }

    pub fn take_cause(&self) -> Option<String> {
        self.cause().take().map(|(cause, _)| cause)
    }

    #[cold]
    pub fn failure(&self) -> Failure {
        const UNEXPLAINED: &str =
            "a call failed without a cause, or gave an answer that it may not; WEFT_CHECK_BACKEND=on names the call";
        let (cause, rule) = self.cause().take().unwrap_or_else(|| (UNEXPLAINED.into(), None));
        Failure(Box::new(Details { backend: self.name.clone(), cause, rule }))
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
    let (backstage, text) = unsafe { service_call(context, text) };
    backstage.log(level, &text);
}

unsafe extern "C" fn explain(context: *mut c_void, cause: *const c_char) {
    // SAFETY: the table's contract.
    let (backstage, cause) = unsafe { service_call(context, cause) };
    backstage.explain(cause);
}

unsafe extern "C" fn setting(context: *mut c_void, name: *const c_char) -> *const c_char {
    // SAFETY: the table's contract.
    let (backstage, name) = unsafe { service_call(context, name) };
    backstage.identity.settings.by_name(&name).map_or(std::ptr::null(), CStr::as_ptr)
}
