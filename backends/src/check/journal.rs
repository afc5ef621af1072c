//! The calls that a process has under way in its backends, kept where a watcher can read them after a hang or a crash.

use std::cell::Cell;
use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use bytemuck::Zeroable;

use crate::Peer;
use crate::table::{ATOMIC_NAMES, COLLECTIVE_NAMES};

const ARGUMENTS: usize = 6;
/// More threads than this may be in calls at once; the rest are then not recorded.
const SLOTS: usize = 16;

macro_rules! entries {
    ($($variant:ident $name:literal ($($argument:ident),*);)*) => {
        /// An entry of the table.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Entry { $($variant),* }

        const SIGNATURES: &[(Entry, &str, &[&str])] = &[$((Entry::$variant, $name, &[$(stringify!($argument)),*])),*];
    };
}

entries! {
    Open "open" (own, job_size, node_size);
    Address "address" ();
    Connect "connect" (peer, length);
    Reserve "reserve" (peer, length);
    Commit "commit" (peer, length);
    Send "send" (peer, length);
    Poll "poll" ();
    Arm "arm" ();
    Close "close" ();
    Register "register_memory" (base, length, writable);
    RegisterForAtomics "register_for_atomics" (base, length);
    RegisterDevice "register_device" (base, length);
    Deregister "deregister_memory" (region);
    Put "put" (peer, local, local_region, remote, length, token);
    Get "get" (peer, local, local_region, remote, length, token);
    Flush "flush" (peer, token);
    FetchAndOp "fetch_and_op" (peer, remote, width, op, operand, token);
    CompareAndSwap "compare_and_swap" (peer, remote, width, expected, operand, token);
    CreateSegment "create_segment" (length);
    MapSegment "map_segment" (peer, length);
    UnmapSegment "unmap_segment" (base, length);
    Wake "wake" (peer);
    TeamCreate "team_create" (count);
    TeamJoin "team_join" (team, length);
    TeamStart "team_start" (team, operation, root, bytes, element);
    TeamTest "team_test" (team);
    TeamDestroy "team_destroy" (team);
}

/// A call with its arguments. It is shown without allocating, as in `reserve(peer: rank 1, length: 100)`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Call {
    pub entry: Entry,
    arguments: [u64; ARGUMENTS],
}

impl Call {
    pub(crate) fn new<const N: usize>(entry: Entry, given: [u64; N]) -> Self {
        let mut arguments = [0; ARGUMENTS];
        arguments[..N].copy_from_slice(&given);
        Self { entry, arguments }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (_, call, names) = SIGNATURES[self.entry as usize];
        write!(out, "{call}(")?;
        for (place, (name, value)) in names.iter().zip(self.arguments).enumerate() {
            write!(out, "{}{name}: ", if place == 0 { "" } else { ", " })?;
            let named = |names: &[&'static str]| names.get(value as usize).copied().unwrap_or("unknown");
            match *name {
                "own" | "peer" => write!(out, "{}", Peer(value)),
                "base" | "local" | "remote" | "token" | "operand" | "expected" => write!(out, "{value:#x}"),
                "op" => out.write_str(named(&ATOMIC_NAMES)),
                "operation" => out.write_str(named(&COLLECTIVE_NAMES)),
                "writable" => write!(out, "{}", value != 0),
                _ => write!(out, "{value}"),
            }?;
        }
        out.write_str(")")
    }
}

#[repr(C, align(64))]
struct Slot {
    /// Counts entries and returns, so it is odd during a call.
    serial: AtomicU64,
    entry: AtomicU64,
    arguments: [AtomicU64; ARGUMENTS],
}

/// Plain words that begin as zeroes, so that it may lie in memory that another process maps.
#[repr(C)]
pub struct Journal([Slot; SLOTS]);

// SAFETY: it holds only atomic integers.
unsafe impl Zeroable for Journal {}

/// A call that a thread is in, or was in last.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Record {
    pub call: Call,
    /// Tells this call from any other with the same arguments.
    serial: (usize, u64),
}

impl Record {
    pub fn is_under_way(&self) -> bool {
        self.serial.1 % 2 == 1
    }
}

thread_local! {
    static CURRENT: Cell<Option<Call>> = const { Cell::new(None) };
}

/// The call that this thread is in.
pub(super) fn current() -> Option<Call> {
    CURRENT.get()
}

impl Journal {
    /// Records `call` while `make` runs.
    pub(crate) fn during<T>(&self, call: Call, make: impl FnOnce() -> T) -> T {
        let take = |slot: &&Slot| slot.serial.fetch_update(Acquire, Relaxed, |it| (it % 2 == 0).then_some(it + 1));
        let slot = self.0.iter().find(|slot| take(slot).is_ok());
        if let Some(slot) = slot {
            slot.entry.store(call.entry as u64, Relaxed);
            slot.arguments.iter().zip(call.arguments).for_each(|(place, value)| place.store(value, Relaxed));
        }
        let outer = CURRENT.replace(Some(call));
        let answer = make();
        CURRENT.set(outer);
        slot.inspect(|slot| _ = slot.serial.fetch_add(1, Release));
        answer
    }

    /// A record is exact if its thread has stopped, and may mix two calls otherwise.
    pub fn records(&self) -> impl Iterator<Item = Record> {
        self.0.iter().enumerate().filter_map(|(place, slot)| {
            let serial = Some(slot.serial.load(Acquire)).filter(|serial| *serial != 0)?;
            let (entry, ..) = *SIGNATURES.get(slot.entry.load(Relaxed) as usize)?;
            let arguments = slot.arguments.each_ref().map(|argument| argument.load(Relaxed));
            Some(Record { call: Call { entry, arguments }, serial: (place, serial) })
        })
    }
}
