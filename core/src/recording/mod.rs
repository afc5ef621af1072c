//! `WEFT_PROFILE` and `WEFT_TRACE`: what a rank's calls and messages were, gathered on rank 0 at the end.
//!
//! The APIs mark each call with `Process::observe`, and the protocols' general paths report messages. A recorded rank
//! keeps off the express paths, so those hold no hook. Each of the program's messages carries a serial number in its
//! check word, which joins the two ends of its arrow.

pub(crate) mod profile;
pub(crate) mod trace;

use std::sync::{Arc, Mutex};

use hashbrown::HashMap;
use rustix::time::{ClockId, clock_gettime};
use weft_backend::settings::{PROFILE, Settings, TRACE, TRACE_EVENTS};

use crate::launch::Launcher;
use crate::process::lock;
use crate::progress::this_thread;
use crate::{Envelope, Peer, Request, Result};
use profile::{Profile, Route};
use trace::{Arrow, Slice, Timeline};

/// What a job records. Rank 0 decides, since a launcher may not give every rank the same variables.
#[derive(Clone, Copy, Default)]
pub(crate) struct Wishes {
    pub(crate) profile: bool,
    pub(crate) trace: bool,
}

impl Wishes {
    pub fn of(settings: &Settings) -> Self {
        Self { profile: settings.is(&PROFILE, "on"), trace: settings.text(&TRACE).is_some() }
    }

    pub fn to_byte(self) -> u8 {
        u8::from(self.profile) | u8::from(self.trace) << 1
    }

    pub fn from_byte(byte: u8) -> Self {
        Self { profile: byte & 1 != 0, trace: byte & 2 != 0 }
    }
}

/// Its lock may be taken under the rank's, never the other way round.
pub(crate) struct Recorder {
    own: Peer,
    pub(crate) wishes: Wishes,
    pub(crate) began: u64,
    /// On rank 0, opened at the start so that a bad path does not cost a whole run.
    pub(crate) file: Option<trace::Destination>,
    pub(crate) state: Mutex<State>,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) profile: Profile,
    pub(crate) timeline: Timeline,
    /// Each thread that has made a call, and the call that it is in. Its place here is its row in the trace.
    pub(crate) threads: Vec<(usize, Option<Call>)>,
    /// The program's receives that have no message yet: the call that each counts for, and its thread's row.
    receives: HashMap<Request, (&'static str, u32)>,
    serial: u64,
    pub(crate) paused: bool,
}

pub(crate) struct Call {
    slice: Slice,
    /// Its bytes come from the messages and collectives that it starts, which are the program's own.
    measured: bool,
}

/// A call under way, which ends when this is dropped.
#[must_use]
pub struct Span<'a>(&'a Recorder);

/// Nanoseconds on a clock that all processes of a machine share.
pub(crate) fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

impl Drop for Span<'_> {
    #[cold]
    fn drop(&mut self) {
        let (end, state) = (now(), &mut *lock(&self.0.state));
        let call =
            state.threads.iter_mut().find(|(thread, _)| *thread == this_thread()).and_then(|(_, call)| call.take());
        if let Some(Call { slice, .. }) = call {
            state.profile.call(slice.name, end - slice.start);
            state.timeline.call(Slice { end, ..slice });
        }
    }
}

impl State {
    /// The calling thread's call, if its messages are the program's.
    fn measured_call(&mut self) -> Option<&mut Slice> {
        let (_, call) = self.threads.iter_mut().find(|(thread, _)| *thread == this_thread())?;
        call.as_mut().filter(|call| call.measured).map(|call| &mut call.slice)
    }

    fn add_bytes(&mut self, bytes: usize) -> Option<&mut Slice> {
        let name = self.measured_call()?.name;
        self.profile.bytes(name, bytes);
        let slice = self.measured_call()?;
        slice.bytes += bytes as u64;
        Some(slice)
    }
}

impl Recorder {
    pub fn new(own: Peer, wishes: Wishes, settings: &Settings, _launcher: &dyn Launcher) -> Result<Option<Arc<Self>>> {
        if !wishes.profile && !wishes.trace {
            return Ok(None);
        }
        let path = settings.text(&TRACE).filter(|_| own.index() == 0);
        let file = path.map(|path| trace::Destination::create(path, own)).transpose()?;
        let room = if wishes.trace { settings.number(&TRACE_EVENTS).unwrap_or(0) } else { 0 };
        let state = Mutex::new(State { timeline: Timeline::with_room(room), ..State::default() });
        Ok(Some(Arc::new(Self { own, wishes, began: now(), file, state })))
    }

    #[cold]
    pub(crate) fn enter(&self, name: &'static str, bytes: Option<usize>) -> Option<Span<'_>> {
        let state = &mut *lock(&self.state);
        if state.paused {
            return None;
        }
        let row = state.threads.iter().position(|(thread, _)| *thread == this_thread()).unwrap_or_else(|| {
            state.threads.push((this_thread(), None));
            state.threads.len() - 1
        });
        let call @ None = &mut state.threads[row].1 else { return None };
        state.profile.bytes(name, bytes.unwrap_or(0));
        let slice = Slice { name, row: row as u32, bytes: bytes.unwrap_or(0) as u64, start: now(), ..Slice::default() };
        *call = Some(Call { slice, measured: bytes.is_none() });
        Some(Span(self))
    }

    /// This rank's part in a collective.
    #[cold]
    pub fn collective(&self, bytes: usize) {
        lock(&self.state).add_bytes(bytes);
    }

    /// An access to a window has gone through a backend's calls, and not through mapped memory.
    #[cold]
    pub fn carried(&self, backend: &str, bytes: usize) {
        lock(&self.state).profile.carried(backend, bytes);
    }

    /// A message is about to leave. Returns its envelope, with a serial number if it is the program's.
    #[cold]
    pub fn sending(&self, peer: Peer, envelope: &Envelope, bytes: usize, eager: bool, backend: &str) -> Envelope {
        let state = &mut *lock(&self.state);
        state.profile.carried(backend, bytes);
        let users = envelope.context.lane_number() == 0;
        let Some(slice) = users.then(|| state.add_bytes(bytes)).flatten() else { return *envelope };
        slice.other = self.name(peer, envelope);
        let row = slice.row;
        state.profile.message(if eager { Route::Eager } else { Route::Rendezvous }, bytes);
        state.serial += 1;
        if peer.is_sibling_of(self.own) {
            state.timeline.arrow(Arrow::Start, (self.own.index(), state.serial), row, now());
        }
        Envelope { check: state.serial, ..*envelope }
    }

    /// A receive in a communicator's lane for users has begun.
    #[cold]
    pub fn receiving(&self, receive: Request) {
        let state = &mut *lock(&self.state);
        if let Some(&mut Slice { name, row, .. }) = state.measured_call() {
            state.receives.insert(receive, (name, row));
        }
    }

    #[cold]
    pub fn cancelled(&self, receive: Request) {
        lock(&self.state).receives.remove(&receive);
    }

    /// A receive has its message, of which `bytes` fit.
    #[cold]
    pub fn matched(&self, receive: Request, from: Peer, envelope: &Envelope, bytes: usize) {
        let state = &mut *lock(&self.state);
        let Some((name, row)) = state.receives.remove(&receive) else { return };
        state.profile.bytes(name, bytes);
        let call = state.threads[row as usize].1.as_mut().map(|call| &mut call.slice);
        let arrow = if call.is_some() { Arrow::End } else { Arrow::EndAtNextCall };
        if let Some(slice) = call.filter(|slice| slice.name == name) {
            slice.bytes += bytes as u64;
            slice.other = slice.other.or(self.name(from, envelope));
        }
        if from.is_sibling_of(self.own) && is_programs(envelope) {
            state.timeline.arrow(arrow, (from.index(), envelope.check), row, now());
        }
    }

    /// A message has come before its receive.
    #[cold]
    pub fn unexpected(&self, envelope: &Envelope, bytes: usize) {
        self.count(Route::Unexpected, envelope, bytes);
    }

    /// A message came before its communicator, which now exists.
    #[cold]
    pub fn migrated(&self, envelope: &Envelope, bytes: usize) {
        self.count(Route::Migrated, envelope, bytes);
    }

    /// A message has been copied straight from its sender's buffer.
    #[cold]
    pub fn copied_once(&self, envelope: &Envelope, bytes: usize) {
        self.count(Route::OneCopy, envelope, bytes);
    }

    fn count(&self, route: Route, envelope: &Envelope, bytes: usize) {
        if is_programs(envelope) {
            lock(&self.state).profile.message(route, bytes);
        }
    }

    fn name(&self, peer: Peer, envelope: &Envelope) -> Option<(u32, i32)> {
        peer.is_sibling_of(self.own).then_some((peer.index(), envelope.tag.0))
    }
}

fn is_programs(envelope: &Envelope) -> bool {
    envelope.context.lane_number() == 0 && envelope.check != 0
}
