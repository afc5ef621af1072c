//! Performance variables. The core counts all the time, so a tool's handle is only a stopwatch on one of those counts.

use std::{collections::BTreeMap, sync::Arc, sync::Mutex};

use weft_core::Counts;

use super::{category::Category, count, failure, found, item, new_handle, offer, offer_text, offer_type, started};
use crate::{Address, Handles, Numbers, Out, Result, Text, Type, abi, abi::Constant, lock, rank};

#[derive(Clone)]
pub(super) struct Variable {
    name: String,
    class: Constant,
    pub category: Category,
    help: &'static str,
    read: Arc<dyn Fn(&Counts) -> u64 + Send + Sync>,
}

impl Variable {
    fn new(
        (category, class): (Category, Constant),
        name: impl Into<String>,
        help: &'static str,
        read: impl Fn(&Counts) -> u64 + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.into(), class, category, help, read: Arc::new(read) }
    }

    /// A level is always on, and can only be read. Any other variable is a total since its handle was started.
    fn is_level(&self) -> bool {
        self.class.get() == abi::T_PVAR_CLASS_LEVEL
    }
}

/// The backends that have variables, in the order of their indices, which must never change.
static BACKENDS: Mutex<Vec<String>> = Mutex::new(Vec::new());

pub(super) fn variables() -> Vec<Variable> {
    let queue = (Category::Messages, abi::T_PVAR_CLASS_LEVEL);
    let arrivals = (Category::Messages, abi::T_PVAR_CLASS_COUNTER);
    let waits = |class| (Category::Progress, class);
    let traffic = (Category::Backends, abi::T_PVAR_CLASS_AGGREGATE);
    let mut all = vec![
        Variable::new(queue, "posted_recvq_length", "Receives that wait for a message.", |it| it.posted_receives),
        Variable::new(queue, "unexpected_recvq_length", "Messages that wait for a receive.", |it| {
            it.unexpected_messages
        }),
        Variable::new(queue, "unexpected_recvq_bytes", "The length of those messages.", |it| it.unexpected_bytes),
        Variable::new(queue, "active_requests", "Operations that are under way.", |it| it.active_requests),
        Variable::new(arrivals, "unexpected_messages", "Messages that came before their receive.", |it| it.unexpected),
        Variable::new(arrivals, "early_messages", "Messages that came before their communicator.", |it| it.migrated),
        Variable::new(waits(abi::T_PVAR_CLASS_COUNTER), "sleeps", "How often a wait has slept.", |it| it.sleeps),
        Variable::new(waits(abi::T_PVAR_CLASS_TIMER), "sleep_time", "Nanoseconds asleep.", |it| it.sleep_nanoseconds),
        Variable::new(waits(abi::T_PVAR_CLASS_LEVEL), "vcis", "Open virtual communication interfaces.", |it| it.vcis),
        Variable::new(traffic, "bytes_sent", "Bytes sent in messages.", |it| it.bytes_sent.iter().map(|by| by.1).sum()),
    ];
    let in_use = rank::process().map(|process| process.counts().bytes_sent).unwrap_or_default();
    let mut backends = lock(&BACKENDS);
    for (name, _) in in_use {
        if !backends.contains(&name) {
            backends.push(name);
        }
    }
    all.extend(backends.iter().cloned().map(|name| {
        let title = format!("bytes_sent_{name}");
        let read = move |it: &Counts| it.bytes_sent.iter().find(|by| by.0 == name).map_or(0, |by| by.1);
        Variable::new(traffic, title, "Bytes sent in messages through one backend.", read)
    }));
    all
}

/// What a handle names.
struct Meter {
    variable: Variable,
    is_running: bool,
    /// The variable's value when it was last read. It keeps that after `MPI_Finalize`.
    last: u64,
    total: u64,
}

impl Meter {
    fn update(&mut self) -> u64 {
        let now = rank::process().map_or(self.last, |process| (self.variable.read)(&process.counts()));
        if self.is_running {
            self.total = self.total.wrapping_add(now.wrapping_sub(self.last));
        }
        self.last = now;
        if self.variable.is_level() { now } else { self.total }
    }
}

type Session = BTreeMap<usize, Meter>;

static SESSIONS: Mutex<BTreeMap<usize, Session>> = Mutex::new(BTreeMap::new());

pub(super) fn forget_sessions() {
    lock(&SESSIONS).clear();
}

fn in_session<T>(session: usize, work: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
    started()?;
    work(lock(&SESSIONS).get_mut(&session).ok_or_else(|| failure(abi::T_ERR_INVALID_SESSION))?)
}

/// Brings a meter up to date, and lends it to `work` with its value.
fn with_meter(session: usize, handle: usize, work: impl FnOnce(&mut Meter, u64) -> Result) -> Result {
    in_session(session, |meters| {
        let meter = meters.get_mut(&handle).ok_or_else(|| failure(abi::T_ERR_INVALID_HANDLE))?;
        let value = meter.update();
        work(meter, value)
    })
}

/// Changes one meter or, passing over the levels, all of them. `refusal` is the error for a level.
fn change(session: usize, handle: usize, refusal: Constant, change: impl Fn(&mut Meter)) -> Result {
    if handle != abi::T_PVAR_ALL_HANDLES.word() {
        let refuse = |meter: &Meter| if meter.variable.is_level() { Err(failure(refusal)) } else { Ok(()) };
        return with_meter(session, handle, |meter, _| refuse(meter).map(|()| change(meter)));
    }
    in_session(session, |meters| {
        for meter in meters.values_mut().filter(|meter| !meter.variable.is_level()) {
            meter.update();
            change(meter);
        }
        Ok(())
    })
}

pub fn MPI_T_pvar_get_num(num_pvar: Out) -> Result {
    count(num_pvar, variables().len())
}

pub fn MPI_T_pvar_get_index(name: String, var_class: i32, pvar_index: Out) -> Result {
    found(variables().iter().position(|variable| variable.name == name && var_class == variable.class), pvar_index)
}

pub fn MPI_T_pvar_get_info(
    pvar_index: i32,
    name: Text,
    name_len: Numbers,
    verbosity: Numbers,
    var_class: Numbers,
    datatype: Handles<Type>,
    enumtype: Numbers,
    desc: Text,
    desc_len: Numbers,
    bind: Numbers,
    readonly: Numbers,
    continuous: Numbers,
    atomic: Numbers,
) -> Result {
    let variable = item(variables(), pvar_index)?;
    offer_text(name, name_len, &variable.name)?;
    offer_text(desc, desc_len, variable.help)?;
    offer_type(datatype, abi::UNSIGNED_LONG_LONG);
    offer(verbosity, abi::T_VERBOSITY_USER_BASIC)?;
    offer(var_class, variable.class)?;
    offer(enumtype, abi::T_ENUM_NULL)?;
    offer(bind, abi::T_BIND_NO_OBJECT)?;
    offer(readonly, variable.is_level())?;
    offer(continuous, variable.is_level())?;
    offer(atomic, !variable.is_level())
}

pub fn MPI_T_pvar_session_create(session: Out) -> Result {
    let handle = started().map(|()| new_handle())?;
    lock(&SESSIONS).insert(handle, Session::new());
    session.set(handle);
    Ok(())
}

pub fn MPI_T_pvar_session_free(session: Out) -> Result {
    started()?;
    lock(&SESSIONS).remove(&(session.get() as usize)).ok_or_else(|| failure(abi::T_ERR_INVALID_SESSION))?;
    session.set(abi::T_PVAR_SESSION_NULL);
    Ok(())
}

pub fn MPI_T_pvar_handle_alloc(session: usize, pvar_index: i32, _object: Address, handle: Out, count: Out) -> Result {
    in_session(session, |meters| {
        let (variable, number) = (item(variables(), pvar_index)?, new_handle());
        meters.insert(number, Meter { variable, is_running: false, last: 0, total: 0 });
        handle.set(number);
        count.set(1);
        Ok(())
    })
}

pub fn MPI_T_pvar_handle_free(session: usize, handle: Out) -> Result {
    let free = |meters: &mut Session| meters.remove(&(handle.get() as usize));
    in_session(session, |meters| free(meters).ok_or_else(|| failure(abi::T_ERR_INVALID_HANDLE)))?;
    handle.set(abi::T_PVAR_HANDLE_NULL);
    Ok(())
}

pub fn MPI_T_pvar_start(session: usize, handle: usize) -> Result {
    change(session, handle, abi::T_ERR_PVAR_NO_STARTSTOP, |meter| meter.is_running = true)
}

pub fn MPI_T_pvar_stop(session: usize, handle: usize) -> Result {
    change(session, handle, abi::T_ERR_PVAR_NO_STARTSTOP, |meter| meter.is_running = false)
}

pub fn MPI_T_pvar_reset(session: usize, handle: usize) -> Result {
    change(session, handle, abi::T_ERR_PVAR_NO_WRITE, |meter| meter.total = 0)
}

pub fn MPI_T_pvar_read(session: usize, handle: usize, buf: Address) -> Result {
    with_meter(session, handle, |_, value| buf.store_as(value))
}

pub fn MPI_T_pvar_readreset(session: usize, handle: usize, buf: Address) -> Result {
    with_meter(session, handle, |meter, value| match meter.variable.is_level() {
        true => Err(failure(abi::T_ERR_PVAR_NO_WRITE)),
        false => buf.store_as(value).map(|()| meter.total = 0),
    })
}

pub fn MPI_T_pvar_write(session: usize, handle: usize, buf: Address) -> Result {
    with_meter(session, handle, |meter, _| {
        if meter.variable.is_level() {
            return Err(failure(abi::T_ERR_PVAR_NO_WRITE));
        }
        let mut bytes = [0; 8];
        buf.bytes(bytes.len())?.pack(0, &mut bytes);
        meter.total = u64::from_ne_bytes(bytes);
        Ok(())
    })
}
