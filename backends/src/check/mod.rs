//! The checking layer: a table that stands in front of a backend's, and fails the call in which a rule is broken.
//!
//! It is put in place when the backend is opened, so a backend that is not checked pays nothing. Every call is recorded
//! in a [`Journal`], and its answer and events are checked. The conformance suite stops there, since it knows what each
//! message must hold. `WEFT_CHECK_BACKEND=on` also seals messages, watches for lost wake-ups, and names the call that
//! hangs or crashes.

mod entries;
mod events;
mod journal;
mod seal;
mod sleep;
mod witness;

use std::ffi::c_void;
use std::fmt::Display;
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
pub use journal::{Call, Entry, Journal, Record};
use seal::{SEAL, Seals};
use sleep::SleepCheck;

use crate::Peer;
use crate::instance::Backstage;
use crate::settings::CHECK_BACKEND;
use crate::table::*;

/// A rule's name in backend-contract.md, and what was seen.
type Broken = (&'static str, String);

/// Where the calls of this backend are recorded, if it is checked. `given` is the conformance suite's.
pub(crate) fn journal(given: Option<&'static Journal>, backstage: &Backstage) -> Option<&'static Journal> {
    given.or_else(|| backstage.identity.settings.is(&CHECK_BACKEND, "on").then(|| witness::watch(&backstage.identity)))
}

pub(crate) struct Checker {
    /// The backend's own.
    table: Table,
    state: *mut c_void,
    can: Capabilities,
    backstage: Arc<Backstage>,
    journal: &'static Journal,
    connected: HashSet<Peer>,
    /// How many calls are in flight with each token.
    tokens: HashMap<u64, usize>,
    /// Peers that have taken a put.
    written: HashSet<Peer>,
    loan: *mut u8,
    seals: Option<Seals>,
    sleep: Option<SleepCheck>,
}

impl Checker {
    /// Returns the table and the state to call in place of the backend's. Seals take their room out of `can`.
    pub fn wrap(
        (table, state): (Table, *mut c_void),
        can: &mut Capabilities,
        backstage: Arc<Backstage>,
        journal: &'static Journal,
    ) -> (Table, *mut c_void) {
        let asked = backstage.identity.settings.is(&CHECK_BACKEND, "on");
        let has_room = can.max_message >= (MIN_MESSAGE + SEAL).saturating_add(can.max_key);
        if asked && !has_room {
            backstage.log(Level::Warn, "its messages are too short to carry a checksum, so they are not checked");
        }
        let seals = (asked && has_room).then(|| Seals::new(backstage.identity.own));
        can.max_message -= if seals.is_some() { SEAL } else { 0 };
        let checker = Self {
            table,
            state,
            can: *can,
            backstage,
            journal,
            connected: HashSet::new(),
            tokens: HashMap::new(),
            written: HashSet::new(),
            loan: std::ptr::null_mut(),
            seals,
            sleep: asked.then(SleepCheck::default),
        };
        (entries::in_front_of(&table), Box::into_raw(Box::new(checker)).cast())
    }

    /// Makes a call, which may give the `allowed` answers, or fail with a cause. Any other answer becomes a failure.
    fn call(&mut self, call: Call, allowed: &[Status], make: impl FnOnce(&Table, *mut c_void) -> Status) -> Status {
        if let Some(sleep) = self.sleep.as_mut().filter(|_| call.entry != Entry::TeamTest) {
            sleep.disarm();
        }
        match self.journal.during(call, || make(&self.table, self.state)) {
            status if allowed.contains(&status) => status,
            status => self.backstage.reject_answer(call, status, allowed),
        }
    }

    fn breaks(&self, rule: &'static str, call: Call, seen: impl Display) -> Status {
        self.backstage.blame(rule, format!("`{call}` {seen}"))
    }

    /// Checks the length of an address, a key, a name or set-up data that a call has written.
    fn within(&self, rule: &'static str, call: Call, length: usize, (limit, most): (&str, usize)) -> Status {
        if length <= most {
            DONE
        } else {
            self.breaks(rule, call, format!("wrote {length} bytes, and {limit} is {most}"))
        }
    }

    /// Makes a put, get, atomic or flush.
    fn start(&mut self, call: Call, token: u64, make: impl FnOnce(&Table, *mut c_void) -> Status) -> Status {
        let status = self.call(call, &[DONE, STARTED, BUSY, REFUSED], make);
        if status == STARTED {
            *self.tokens.entry(token).or_default() += 1;
        }
        status
    }

    /// The core has no other way to an offloaded atomic, since the processor must stay off that word.
    fn start_atomic(
        &mut self,
        call: Call,
        atomic: &Atomic,
        make: impl FnOnce(&Table, *mut c_void) -> Status,
    ) -> Status {
        match self.start(call, atomic.token, make) {
            REFUSED if self.can.has(FEATURE_OFFLOADED_ATOMICS) && self.can.has_atomic(atomic.op, atomic.width) => {
                self.breaks("offload", call, "was refused, though offloaded atomics are claimed")
            }
            status => status,
        }
    }
}

/// The entries of a claimed group that the table lacks, or another claim that cannot be kept.
pub(crate) fn false_claim(table: &Table, can: &Capabilities) -> Option<String> {
    macro_rules! present {
        ($($feature:ident: $($entry:ident),*;)*) => {$($(
            if can.has($feature) && table.$entry.is_none() {
                return Some(format!("claims {}, and `{}` is null", stringify!($feature), stringify!($entry)));
            }
        )*)*};
    }
    present! {
        FEATURE_REMOTE_MEMORY: register_memory, deregister_memory, put, get, flush;
        FEATURE_DEVICE_MEMORY: register_device, deregister_memory, put, get, flush;
        FEATURE_ATOMICS: fetch_and_op, compare_and_swap;
        FEATURE_MAPPED_MEMORY: create_segment, map_segment, unmap_segment, wake;
        FEATURE_COLLECTIVES: team_create, team_join, team_start, team_test, team_destroy;
    }
    let can_lock = [ATOMIC_READ, ATOMIC_ADD, ATOMIC_COMPARE_AND_SWAP].into_iter().all(|op| can.has_atomic(op, 8));
    let claims = [
        (
            can.has(FEATURE_OFFLOADED_MEMORY) && !can.has(FEATURE_REMOTE_MEMORY),
            "claims to offload memory that it lacks",
        ),
        (
            can.has(FEATURE_OFFLOADED_ATOMICS) && !can_lock,
            "claims offloaded atomics without read, add and compare-and-swap",
        ),
        (can.has(FEATURE_ATOMICS) && !can.has(FEATURE_REMOTE_MEMORY), "claims atomics without remote memory"),
        (can.has(FEATURE_ATOMICS) && can.atomics | can.wide_atomics == 0, "claims atomics, and `atomics` names none"),
        (can.has(FEATURE_COLLECTIVES) && can.collectives == 0, "claims collectives, and `collectives` names none"),
        (!can.provider.contains(&0), "wrote a `provider` without a final zero byte"),
    ];
    claims.into_iter().find(|(is_false, _)| *is_false).map(|(_, text)| text.into())
}

impl Backstage {
    /// Explains an answer that is not among the allowed ones.
    #[cold]
    pub(crate) fn reject_answer(&self, call: Call, status: Status, allowed: &[Status]) -> Status {
        let name = |status: Status| match ["DONE", "STARTED", "BUSY", "REFUSED"].get(status as usize) {
            Some(name) => name.to_string(),
            None => status.to_string(),
        };
        match (status, self.take_cause()) {
            (FAILED, Some(cause)) => self.explain(format!("`{call}` failed: {cause}")),
            (FAILED, None) => self.blame("answers", format!("`{call}` failed, and gave `explain` no cause")),
            _ => {
                let allowed = allowed.iter().copied().map(name).collect::<Vec<_>>().join(", ");
                self.blame("answers", format!("`{call}` answered {}; it may answer {allowed} or FAILED", name(status)))
            }
        }
    }
}
