//! `WEFT_PROFILE` and `WEFT_TRACE`: what a rank's calls and messages were.
//!
//! The APIs mark each call, and the protocols report messages, to the [`Recorder`]. It keeps totals and a timeline in a
//! `record`, and the ranks' records become one [`Report`]. Each of the program's messages carries a serial number in its
//! check word, which joins the two ends of its arrow.

mod profile;
mod record;
mod report;
mod sites;
mod timeline;
mod trace;

use std::fs::File;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hashbrown::HashMap;
pub use record::Record;
use record::{Event, Name, Part, Row, Store, Totals, kind};
pub use report::{Report, Summary};
use rustix::time::{ClockId, clock_gettime};
pub(crate) use sites::name_sites;
use sites::{Finder, Site};
use weft_backend::settings::{PROFILE, Settings, TRACE, TRACE_EVENTS};

use crate::launch::Launcher;
use crate::launch::wire::PARENT;
use crate::sync::this_thread;
use crate::{Envelope, Peer, Request, Result, error};

/// What can be said of one of the program's point-to-point messages.
#[derive(Clone, Copy)]
enum Route {
    Eager,
    Rendezvous,
    OneCopy,
    Unexpected,
    Migrated,
}

/// Their rows are the first of every record.
const ROUTES: [&str; 5] = ["sent eagerly", "sent by rendezvous", "copied once", "unexpected", "migrated"];
/// Beyond this many rows, further sites of a call count as one.
const SITES: usize = 30_000;
/// A larger `WEFT_TRACE_EVENTS` counts as this.
const MOST_EVENTS: usize = 1 << 28;

/// What a job records. Rank 0 decides, since a launcher may not give every rank the same variables.
#[derive(Clone, Copy, Default)]
pub(crate) struct Wishes {
    profile: bool,
    trace: bool,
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
    wishes: Wishes,
    state: Mutex<State>,
}

struct State {
    store: Store,
    /// On rank 0 the trace, opened at the start so that a bad path does not cost a whole run.
    trace: Option<File>,
    finder: Finder,
    names: HashMap<&'static str, Name>,
    /// The index of each row: of calls, with whether they are polls; of backends; and of peers.
    call_rows: HashMap<(Name, Site), (u32, bool)>,
    backend_rows: HashMap<String, u32>,
    peer_rows: HashMap<u32, u32>,
    /// Each thread that has made a call. The store has its current call at the same index.
    threads: Vec<Thread>,
    /// The program's receives that have no message yet: the row of the call that each counts for, and its thread.
    receives: HashMap<Request, (u32, usize)>,
    serial: u64,
}

/// A thread, and what the record does not keep of its current call.
#[derive(Clone, Copy, Default)]
struct Thread {
    id: usize,
    /// The call's bytes come from the messages and collectives that it starts, which are the program's own.
    measured: bool,
    is_poll: bool,
    /// The rank that the call has sent to, and waits for unless a message comes.
    receiver: Option<u32>,
    /// Up to when the call's time has been put down to a peer.
    blamed_until: u64,
}

/// A call under way, which ends when this is dropped.
#[must_use]
pub struct Span<'a>(&'a Recorder, usize);

fn read_clock(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Nanoseconds on a clock that all processes of a machine share.
pub fn now() -> u64 {
    read_clock(ClockId::Monotonic)
}

impl Drop for Span<'_> {
    #[cold]
    fn drop(&mut self) {
        let (end, recorder, thread) = (now(), self.0, self.1);
        let state = &mut *recorder.state();
        let (call, Thread { is_poll, receiver, blamed_until, .. }) =
            (std::mem::take(state.call(thread)), state.threads[thread]);
        let busy = end - call.start;
        state.count(call.row, [1, 0, busy]);
        receiver.inspect(|receiver| state.count_for_peer(*receiver, [0, 0, end.saturating_sub(blamed_until)]));
        if recorder.wishes.trace {
            timeline::add(&mut state.store, Event { end, busy, ..call }, is_poll);
        }
        if !state.is_paused() && state.store.part::<Event>(Part::Calls).iter().all(|call| call.kind == kind::NOTHING) {
            state.store.header().outside_since = now();
        }
    }
}

impl State {
    fn is_paused(&mut self) -> bool {
        self.store.header().paused_since != 0
    }

    fn call(&mut self, thread: usize) -> &mut Event {
        &mut self.store.part(Part::Calls)[thread]
    }

    fn row(&mut self, row: u32) -> &mut Row {
        &mut self.store.part(Part::Rows)[row as usize]
    }

    fn count(&mut self, row: u32, more: Totals) {
        record::add(&mut self.row(row).totals, more);
    }

    fn count_route(&mut self, route: Route, bytes: usize) {
        self.count(route as u32, [1, bytes as u64, 0]);
    }

    fn count_for_peer(&mut self, peer: u32, more: Totals) {
        let new = || self.store.append(Part::Rows, &[Row { kind: kind::PEER, peer, ..Row::default() }]);
        if let Some(row) = self.peer_rows.get(&peer).copied().or_else(new) {
            self.peer_rows.insert(peer, row);
            self.count(row, more);
        }
    }

    fn count_for_backend(&mut self, backend: &str, bytes: usize) {
        let row = self.backend_rows.get(backend).copied().or_else(|| {
            let name = self.store.add_name(backend.as_bytes());
            let row = self.store.append(Part::Rows, &[Row { kind: kind::BACKEND, name, ..Row::default() }])?;
            Some(*self.backend_rows.entry(backend.into()).or_insert(row))
        });
        if let Some(row) = row.filter(|_| !self.is_paused()) {
            self.count(row, [1, bytes as u64, 0]);
        }
    }

    /// The row of the calls of this name at this site, and whether they are polls.
    fn call_row(&mut self, text: &'static str, site: Site) -> Option<(u32, bool)> {
        let name = *self.names.entry(text).or_insert_with(|| self.store.add_name(text.as_bytes()));
        if let Some(known) = self.call_rows.get(&(name, site)) {
            return Some(*known);
        }
        if self.call_rows.len() >= SITES && site != Site::default() {
            return self.call_row(text, Site::default());
        }
        let row = Row { kind: kind::CALL, name, site: self.store.add_name(&sites::to_text(&site)), ..Row::default() };
        let new = (self.store.append(Part::Rows, &[row])?, timeline::is_poll(text));
        Some(*self.call_rows.entry((name, site)).or_insert(new))
    }

    /// The calling thread, if it is in a call whose messages are the program's.
    fn measured_thread(&mut self) -> Option<usize> {
        let thread = self.threads.iter().position(|thread| thread.id == this_thread())?;
        (self.threads[thread].measured && self.call(thread).kind == kind::SLICE).then_some(thread)
    }

    fn add_bytes(&mut self, thread: usize, bytes: usize) {
        let call = self.call(thread);
        call.bytes += bytes as u64;
        let row = call.row;
        self.count(row, [0, bytes as u64, 0]);
    }

    fn end_stretch_outside(&mut self, time: u64) {
        let header = self.store.header();
        if let since @ 1.. = std::mem::take(&mut header.outside_since) {
            header.outside += time.saturating_sub(since);
        }
    }
}

impl Recorder {
    pub fn new(own: Peer, wishes: Wishes, settings: &Settings, launcher: &dyn Launcher) -> Result<Option<Arc<Self>>> {
        if !wishes.profile && !wishes.trace {
            return Ok(None);
        }
        let events = if wishes.trace { settings.number(&TRACE_EVENTS).unwrap_or(0).min(MOST_EVENTS) } else { 0 };
        let (mut store, file) = Store::new(launcher.size(), events, launcher.salvages_records()).map_err(|cause| {
            error!(NoMem, "no memory for WEFT_PROFILE, or for {events} events of WEFT_TRACE: {cause}")
        })?;
        for route in ROUTES {
            let name = store.add_name(route.as_bytes());
            store.append(Part::Rows, &[Row { kind: kind::ROUTE, name, ..Row::default() }]);
        }
        let mut trace = None;
        if let Some(path) = settings.text(&TRACE).filter(|_| own.index() == 0) {
            // A spawned job inherits its parent's setting, and must not overwrite that file.
            let number = std::env::var_os(PARENT).map(|_| format!(".{:x}", own.0 / u64::from(Peer::MAX_RANKS)));
            let path = format!("{path}{}", number.unwrap_or_default());
            trace = Some(File::create(&path).map_err(|cause| error!(Io, "WEFT_TRACE: cannot create {path}: {cause}"))?);
            let path = std::path::absolute(&path).unwrap_or_else(|_| path.into());
            store.header().trace_path = store.add_name(path.to_string_lossy().as_bytes());
        }
        let header = store.header();
        (header.wishes, header.began) = (wishes.to_byte().into(), now());
        header.to_wall_clock = read_clock(ClockId::Realtime).wrapping_sub(header.began);
        header.outside_since = header.began;
        file.map(|file| launcher.entrust_record(file.as_fd())).transpose()?;
        let state = State {
            store,
            trace,
            finder: Finder::default(),
            names: HashMap::new(),
            call_rows: HashMap::new(),
            backend_rows: HashMap::new(),
            peer_rows: HashMap::new(),
            threads: Vec::new(),
            receives: HashMap::new(),
            serial: 0,
        };
        Ok(Some(Arc::new(Self { own, wishes, state: Mutex::new(state) })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Begins a call, unless the thread is in one. `bytes` is what it moves, or `None` if the hooks will tell.
    #[cold]
    pub fn enter(&self, name: &'static str, bytes: Option<usize>) -> Option<Span<'_>> {
        let state = &mut *self.state();
        if state.is_paused() {
            return None;
        }
        let thread = state.threads.iter().position(|thread| thread.id == this_thread()).or_else(|| {
            state.store.append(Part::Calls, &[Event::default()])?;
            state.threads.push(Thread { id: this_thread(), ..Thread::default() });
            Some(state.threads.len() - 1)
        })?;
        if state.call(thread).kind != kind::NOTHING {
            return None;
        }
        // The search for the site counts neither as the program's time nor as the call's.
        state.end_stretch_outside(now());
        let site = if self.wishes.profile { state.finder.current_site() } else { Site::default() };
        let (row, is_poll) = state.call_row(name, site)?;
        let (name, start) = (state.row(row).name, now());
        *state.call(thread) =
            Event { kind: kind::SLICE, name, thread: thread as u32, row, start, calls: 1, ..Event::default() };
        state.threads[thread] =
            Thread { id: this_thread(), measured: bytes.is_none(), is_poll, receiver: None, blamed_until: start };
        state.add_bytes(thread, bytes.unwrap_or(0));
        Some(Span(self, thread))
    }

    pub fn set_paused(&self, paused: bool) {
        let (state, time) = (&mut *self.state(), now());
        if paused != state.is_paused() {
            state.end_stretch_outside(time);
            let header = state.store.header();
            if paused {
                header.paused_since = time;
            } else {
                header.paused += time - std::mem::take(&mut header.paused_since);
                header.outside_since = time;
            }
        }
    }

    /// Ends the recording. Returns what it holds, and on rank 0 the file for the trace.
    pub fn finish(&self) -> (Record, Option<File>) {
        self.set_paused(true);
        let state = &mut *self.state();
        state.store.header().ended = now();
        (state.store.copy(), state.trace.take())
    }

    /// The job's report has been made, so the launcher need not make one.
    pub fn mark_published(&self) {
        self.state().store.header().published = 1;
    }

    /// This rank's part in a collective.
    #[cold]
    pub fn collective(&self, bytes: usize) {
        let state = &mut *self.state();
        if let Some(thread) = state.measured_thread() {
            state.add_bytes(thread, bytes);
            let row = state.call(thread).row;
            state.row(row).kind = kind::COLLECTIVE;
        }
    }

    /// An access to a window has gone through a backend's calls, and not through mapped memory.
    #[cold]
    pub fn carried(&self, backend: &str, bytes: usize) {
        self.state().count_for_backend(backend, bytes);
    }

    /// A message is about to leave. Returns its envelope, with a serial number if it is the program's.
    #[cold]
    pub fn sending(&self, peer: Peer, envelope: &Envelope, bytes: usize, eager: bool, backend: &str) -> Envelope {
        let state = &mut *self.state();
        state.count_for_backend(backend, bytes);
        let Some(thread) = state.measured_thread().filter(|_| envelope.context.offset() == 0) else {
            return *envelope;
        };
        state.add_bytes(thread, bytes);
        state.count_route(if eager { Route::Eager } else { Route::Rendezvous }, bytes);
        state.serial += 1;
        if peer.is_sibling_of(self.own) {
            state.count_for_peer(peer.index(), [1, bytes as u64, 0]);
            state.threads[thread].receiver = Some(peer.index());
            let call = state.call(thread);
            (call.peer, call.tag) = (peer.index() + 1, envelope.tag.0);
            let serial = state.serial;
            self.arrow(state, kind::ARROW_START, (self.own.index(), serial), thread);
        }
        Envelope { check: state.serial, ..*envelope }
    }

    /// A receive of the program's has begun.
    #[cold]
    pub fn receiving(&self, receive: Request) {
        let state = &mut *self.state();
        if let Some(thread) = state.measured_thread() {
            let row = state.call(thread).row;
            state.receives.insert(receive, (row, thread));
        }
    }

    #[cold]
    pub fn cancelled(&self, receive: Request) {
        self.state().receives.remove(&receive);
    }

    /// A receive has its message, of which `bytes` fit.
    #[cold]
    pub fn matched(&self, receive: Request, from: Peer, envelope: &Envelope, bytes: usize) {
        let state = &mut *self.state();
        let Some((row, thread)) = state.receives.remove(&receive) else { return };
        state.count(row, [0, bytes as u64, 0]);
        let (call, sender) = (state.call(thread), from.is_sibling_of(self.own).then(|| from.index()));
        let is_in_call = call.kind == kind::SLICE;
        if is_in_call && call.row == row {
            call.bytes += bytes as u64;
            if let Some(sender) = sender.filter(|_| call.peer == 0) {
                (call.peer, call.tag) = (sender + 1, envelope.tag.0);
            }
        }
        let Some(sender) = sender else { return };
        if is_in_call {
            let time = now();
            let waited = time.saturating_sub(std::mem::replace(&mut state.threads[thread].blamed_until, time));
            state.count_for_peer(sender, [0, 0, waited]);
        }
        if is_programs(envelope) {
            let end = if is_in_call { kind::ARROW_END } else { kind::ARROW_END_AT_NEXT_CALL };
            self.arrow(state, end, (sender, envelope.check), thread);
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
        let state = &mut *self.state();
        if is_programs(envelope) && !state.is_paused() {
            state.count_route(route, bytes);
        }
    }

    /// A message is known by its sender and that rank's serial number for it.
    fn arrow(&self, state: &mut State, kind: u32, (sender, serial): (u32, u64), thread: usize) {
        if self.wishes.trace {
            let arrow =
                Event { kind, thread: thread as u32, peer: sender, bytes: serial, start: now(), ..Event::default() };
            timeline::add(&mut state.store, arrow, false);
        }
    }
}

fn is_programs(envelope: &Envelope) -> bool {
    envelope.context.offset() == 0 && envelope.check != 0
}
