//! A backend's safe view of what the core offers it.

use std::ffi::CStr;
use std::ptr::NonNull;

use crate::contract::c_text;
use crate::table::Host;
use crate::{Key, Level, Peer};

/// The log, the settings and the job's identity. Only the backend's own calls may use the log and the settings, and
/// none may be used after `close`.
#[derive(Clone)]
pub struct Services(pub(crate) NonNull<Host>);

// SAFETY: the host is immutable and outlives the backend, and its calls may come from any thread.
unsafe impl Send for Services {}

impl Services {
    fn host(&self) -> &Host {
        // SAFETY: the core keeps the host valid until the backend is closed.
        unsafe { self.0.as_ref() }
    }

    /// This process.
    pub fn own(&self) -> Peer {
        self.host().own
    }

    /// The ranks in this process's job.
    pub fn job_size(&self) -> u32 {
        self.host().job_size
    }

    /// How many of them are on this machine, this one included.
    pub fn node_size(&self) -> u32 {
        self.host().node_size
    }

    /// Whether the ranks on this machine outnumber its cores.
    pub fn crowded(&self) -> bool {
        self.host().crowded
    }

    /// This job's secret. Drop messages from whoever has not shown it.
    pub fn key(&self) -> Key {
        self.host().key
    }

    /// Writes a line to the log, if `WEFT_LOG` asks for this level.
    pub fn log(&self, level: Level, text: &str) {
        // SAFETY: the host's calls take its own context, and read the text only during the call.
        unsafe { (self.host().log)(self.host().context, level, c_text(text).as_ptr()) }
    }

    /// The value of a setting: a keyword in lower case, a size as a plain number. Names that begin with `WEFT_X_` are
    /// free for backends outside Weft, and come as the user typed them.
    pub fn setting(&self, name: &str) -> Option<String> {
        // SAFETY: as in `log`; the answer is null, or text that lives as long as the host.
        unsafe {
            let value = (self.host().setting)(self.host().context, c_text(name).as_ptr());
            (!value.is_null()).then(|| CStr::from_ptr(value).to_string_lossy().into_owned())
        }
    }

    /// The value of a setting that is a number or a size.
    pub fn number(&self, name: &str) -> Option<usize> {
        self.setting(name)?.parse().ok()
    }

    pub(crate) fn explain(&self, cause: &str) {
        // SAFETY: as in `log`.
        unsafe { (self.host().explain)(self.host().context, c_text(cause).as_ptr()) }
    }
}
