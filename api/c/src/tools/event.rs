//! Events. A tool's callback runs at once, on the thread where the event happens. Their one source is the monotonic clock.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::*},
    },
};

use weft_core::Comm;

use super::{THREADED, category::Category, count, failure, found, item, new_handle, offer, offer_text, started};
use crate::{Address, Handles, Info, Numbers, Out, Place, Result, Text, Type, abi, abi::Constant, environment, lock};

/// A type of event. Each element is an `MPI_LONG_LONG`.
pub(super) struct Event {
    pub name: &'static str,
    help: &'static str,
    pub category: Category,
    pub elements: &'static [&'static str],
    /// What a callback must be safe for, apart from threads.
    safety: Constant,
}

pub(super) static EVENTS: [Event; 3] = [
    Event {
        name: "communicator_created",
        help: "This rank has become a member of a communicator.",
        category: Category::Collectives,
        elements: &["context", "rank", "size"],
        safety: abi::T_CB_REQUIRE_MPI_RESTRICTED,
    },
    Event {
        name: "communicator_freed",
        help: "The program has freed a communicator.",
        category: Category::Collectives,
        elements: &["context", "rank", "size"],
        safety: abi::T_CB_REQUIRE_NONE,
    },
    Event {
        name: "error_raised",
        help: "A call has failed, and its error handler is about to run.",
        category: Category::Weft,
        elements: &["class"],
        safety: abi::T_CB_REQUIRE_NONE,
    },
];

fn describe(comm: &Comm) -> [i64; 3] {
    [comm.context().0 as i64, comm.rank().0.into(), comm.size().into()]
}

pub(crate) fn communicator_created(comm: &Comm) {
    happen(0, &describe(comm));
}

pub(crate) fn communicator_freed(comm: &Comm) {
    happen(1, &describe(comm));
}

pub(crate) fn error_raised(class: i32) {
    happen(2, &[class.into()]);
}

type Callback = unsafe extern "C" fn(instance: usize, registration: usize, safety: i32, user_data: usize);
type Dropped = unsafe extern "C" fn(count: i64, registration: usize, source: i32, safety: i32, user_data: usize);
type Freed = unsafe extern "C" fn(registration: usize, safety: i32, user_data: usize);

struct Registration {
    event: usize,
    /// Each with its user data, by the level that it is safe for.
    callbacks: BTreeMap<i32, (Callback, usize)>,
    on_dropped: Option<Dropped>,
    /// The events for which no callback was safe enough, since the tool was last told.
    dropped: i64,
}

impl Registration {
    /// Returns the call that tells the tool of dropped events, to be made with nothing locked.
    fn take_dropped(&mut self, handle: usize, safety: i32, user_data: usize) -> impl FnOnce() + use<> {
        let due = self.on_dropped.filter(|_| self.dropped > 0).map(|tell| (tell, std::mem::take(&mut self.dropped)));
        // SAFETY: the tool gave this function for this registration.
        move || due.into_iter().for_each(|(tell, count)| unsafe { tell(count, handle, 0, safety, user_data) })
    }
}

static REGISTRATIONS: Mutex<BTreeMap<usize, Registration>> = Mutex::new(BTreeMap::new());
/// Whether there has been a registration. It spares other programs the lock.
static WATCHED: AtomicBool = AtomicBool::new(false);

#[derive(Clone)]
struct Instance {
    time: i64,
    elements: Vec<i64>,
}

thread_local! {
    /// The events whose callbacks are running. An instance's handle is its place here plus one.
    static INSTANCES: RefCell<Vec<Instance>> = const { RefCell::new(Vec::new()) };
}

fn now() -> i64 {
    (environment::MPI_Wtime() * 1e9) as i64
}

fn happen(event: usize, elements: &[i64]) {
    if !WATCHED.load(Acquire) {
        return;
    }
    let safety = if THREADED.load(SeqCst) { abi::T_CB_REQUIRE_THREAD_SAFE } else { EVENTS[event].safety }.get();
    let mut due = Vec::new();
    for (handle, registration) in lock(&REGISTRATIONS).iter_mut().filter(|(_, it)| it.event == event) {
        match registration.callbacks.range(safety..).next().map(|(_, callback)| *callback) {
            Some((callback, data)) => {
                due.push((*handle, callback, data, registration.take_dropped(*handle, safety, data)))
            }
            None => registration.dropped += 1,
        }
    }
    let instance = INSTANCES.with_borrow_mut(|instances| {
        instances.push(Instance { time: now(), elements: elements.into() });
        instances.len()
    });
    for (handle, callback, user_data, tell_of_dropped) in due {
        tell_of_dropped();
        // SAFETY: the tool gave this function for this registration.
        unsafe { callback(instance, handle, safety, user_data) };
    }
    INSTANCES.with_borrow_mut(Vec::pop);
}

pub(super) fn forget_registrations() {
    lock(&REGISTRATIONS).clear();
}

fn registered<T>(handle: usize, work: impl FnOnce(&mut Registration) -> T) -> Result<T> {
    started()?;
    lock(&REGISTRATIONS).get_mut(&handle).map(work).ok_or_else(|| failure(abi::T_ERR_INVALID_HANDLE))
}

fn instance(handle: usize) -> Result<Instance> {
    let found = INSTANCES.with_borrow(|instances| instances.get(handle.wrapping_sub(1)).cloned());
    found.ok_or_else(|| failure(abi::T_ERR_INVALID_HANDLE))
}

/// Weft takes no hints for events, so every info object that it returns here is empty.
fn offer_no_hints(info: Handles<Info>) -> Result {
    info.places(1).into_iter().flatten().try_for_each(|place| place.create(Info::default()))
}

pub fn MPI_T_source_get_num(num_sources: Out) -> Result {
    count(num_sources, 1)
}

pub fn MPI_T_source_get_info(
    source_index: i32,
    name: Text,
    name_len: Numbers,
    desc: Text,
    desc_len: Numbers,
    ordering: Numbers,
    ticks_per_second: Numbers,
    max_ticks: Numbers,
    info: Handles<Info>,
) -> Result {
    offer_text(name, name_len, item(["weft"], source_index)?)?;
    offer_text(desc, desc_len, "The calls of this process, timed by the clock of MPI_Wtime.")?;
    offer(ordering, if THREADED.load(SeqCst) { abi::T_SOURCE_UNORDERED } else { abi::T_SOURCE_ORDERED })?;
    offer(ticks_per_second, 1_000_000_000)?;
    offer(max_ticks, i64::MAX)?;
    offer_no_hints(info)
}

pub fn MPI_T_source_get_timestamp(source_index: i32, timestamp: Out) -> Result {
    item([now()], source_index).map(|time| timestamp.set(time))
}

pub fn MPI_T_event_get_num(num_events: Out) -> Result {
    count(num_events, EVENTS.len())
}

pub fn MPI_T_event_get_index(name: String, event_index: Out) -> Result {
    found(EVENTS.iter().position(|event| event.name == name), event_index)
}

pub fn MPI_T_event_get_info(
    event_index: i32,
    name: Text,
    name_len: Numbers,
    verbosity: Numbers,
    datatypes: Handles<Type>,
    displacements: Numbers,
    num_elements: Numbers,
    enumtype: Numbers,
    info: Handles<Info>,
    desc: Text,
    desc_len: Numbers,
    bind: Numbers,
) -> Result {
    let event = item(&EVENTS, event_index)?;
    offer_text(name, name_len, event.name)?;
    offer_text(desc, desc_len, event.help)?;
    let room = num_elements.sizes(1).map_or(0, |room| room[0].min(event.elements.len()));
    datatypes.places(room).into_iter().flatten().for_each(|place| place.set(abi::LONG_LONG.into()));
    displacements.write((0..room).filter(|_| !displacements.is_null()).map(|index| index * size_of::<i64>()))?;
    offer(num_elements, event.elements.len())?;
    offer(verbosity, abi::T_VERBOSITY_USER_BASIC)?;
    offer(enumtype, event_index + 1)?;
    offer(bind, abi::T_BIND_NO_OBJECT)?;
    offer_no_hints(info)
}

pub fn MPI_T_event_handle_alloc(event_index: i32, _object: Address, _: Option<&Info>, registration: Out) -> Result {
    let (event, handle) = (item(0..EVENTS.len(), event_index)?, new_handle());
    lock(&REGISTRATIONS)
        .insert(handle, Registration { event, callbacks: BTreeMap::new(), on_dropped: None, dropped: 0 });
    WATCHED.store(true, Release);
    registration.set(handle);
    Ok(())
}

pub fn MPI_T_event_handle_free(registration: usize, user_data: Address, on_freed: Address) -> Result {
    let safety = abi::T_CB_REQUIRE_NONE.get();
    registered(registration, |it| it.take_dropped(registration, safety, user_data.word()))?();
    lock(&REGISTRATIONS).remove(&registration);
    // SAFETY: this is the standard's type for it, and the tool asks for the call.
    unsafe { on_freed.function::<Freed>().into_iter().for_each(|tell| tell(registration, safety, user_data.word())) };
    Ok(())
}

pub fn MPI_T_event_register_callback(
    registration: usize,
    cb_safety: i32,
    _: Option<&Info>,
    user_data: Address,
    callback: Address,
) -> Result {
    // SAFETY: this is the standard's type for it.
    let callback = unsafe { callback.function::<Callback>() };
    registered(registration, |it| match callback {
        Some(callback) => _ = it.callbacks.insert(cb_safety, (callback, user_data.word())),
        None => _ = it.callbacks.remove(&cb_safety),
    })
}

pub fn MPI_T_event_set_dropped_handler(registration: usize, on_dropped: Address) -> Result {
    // SAFETY: this is the standard's type for it.
    registered(registration, |it| it.on_dropped = unsafe { on_dropped.function() })
}

pub fn MPI_T_event_handle_set_info(registration: usize, _: Option<&Info>) -> Result {
    registered(registration, |_| ())
}

pub fn MPI_T_event_handle_get_info(registration: usize, info_used: Place<Info>) -> Result {
    registered(registration, |_| info_used.create(Info::default()))?
}

pub fn MPI_T_event_callback_set_info(registration: usize, _safety: i32, info: Option<&Info>) -> Result {
    MPI_T_event_handle_set_info(registration, info)
}

pub fn MPI_T_event_callback_get_info(registration: usize, _safety: i32, info_used: Place<Info>) -> Result {
    MPI_T_event_handle_get_info(registration, info_used)
}

pub fn MPI_T_event_read(event_instance: usize, element_index: i32, buffer: Address) -> Result {
    buffer.store_as(item(instance(event_instance)?.elements, element_index)?)
}

pub fn MPI_T_event_copy(event_instance: usize, buffer: Address) -> Result {
    let bytes: Vec<u8> = instance(event_instance)?.elements.into_iter().flat_map(i64::to_ne_bytes).collect();
    buffer.bytes(bytes.len()).map(|room| room.unpack(0, &bytes))
}

pub fn MPI_T_event_get_timestamp(event_instance: usize, event_timestamp: Out) -> Result {
    instance(event_instance).map(|instance| event_timestamp.set(instance.time))
}

pub fn MPI_T_event_get_source(event_instance: usize, source_index: Out) -> Result {
    instance(event_instance).map(|_| source_index.set(0))
}
