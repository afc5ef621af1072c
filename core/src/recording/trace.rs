//! One rank's timeline, in bounded memory, and its events in the Trace Event JSON format.

use std::fs::File;

use crate::{Peer, Result, error};

/// Polls that follow each other within this many nanoseconds are one slice.
const POLL_GAP: u64 = 20_000;

/// One call, or a run of polls.
#[derive(Clone, Copy, Default)]
pub struct Slice {
    pub name: &'static str,
    pub row: u32,
    pub start: u64,
    pub end: u64,
    pub bytes: u64,
    /// The rank and the tag of its message.
    pub other: Option<(u32, i32)>,
    pub repeats: u32,
}

#[derive(Clone, Copy)]
pub enum Arrow {
    Start,
    End,
    /// The message came while its thread was not in a call.
    EndAtNextCall,
}

const _: () = assert!(size_of::<Event>() <= 64, "the help of WEFT_TRACE_EVENTS gives this size");

enum Event {
    Call(Slice),
    Arrow { arrow: Arrow, sender: u32, serial: u64, row: u32, time: u64 },
}

/// Keeps the first events, and counts the rest.
#[derive(Default)]
pub struct Timeline {
    events: Vec<Event>,
    room: usize,
    pub dropped: u64,
    /// When the first was dropped.
    full_since: Option<u64>,
}

impl Timeline {
    pub fn with_room(room: usize) -> Self {
        Self { room, ..Self::default() }
    }

    pub fn call(&mut self, slice: Slice) {
        let is_poll = |name: &str| {
            ["Test", "_test", "probe", "get_status", "Parrived", "is_done"].iter().any(|word| name.contains(word))
        };
        if let Some(Event::Call(last)) = self.events.last_mut()
            && (last.name, last.row) == (slice.name, slice.row)
            && slice.start.saturating_sub(last.end) < POLL_GAP
            && self.full_since.is_none()
            && is_poll(slice.name)
        {
            (last.end, last.repeats) = (slice.end, last.repeats.saturating_add(1));
        } else {
            self.add(slice.start, Event::Call(slice));
        }
    }

    /// A message is known by its sender and that rank's serial number for it.
    pub fn arrow(&mut self, arrow: Arrow, (sender, serial): (u32, u64), row: u32, time: u64) {
        self.add(time, Event::Arrow { arrow, sender, serial, row, time });
    }

    fn add(&mut self, time: u64, event: Event) {
        if self.events.len() < self.room && self.full_since.is_none() && self.events.try_reserve(1).is_ok() {
            self.events.push(event);
        } else {
            self.dropped += 1;
            self.full_since.get_or_insert(time);
        }
    }

    /// The events as JSON objects. `origin` is the trace's time 0 on this rank's clock.
    pub fn to_json(&self, rank: u32, rows: u32, origin: u64) -> impl Iterator<Item = String> {
        let micros = |nanoseconds: u64| format!("{}.{:03}", nanoseconds / 1000, nanoseconds % 1000);
        // Viewers take a thread's id to be unique in the whole trace, and 0 to mean none.
        let thread = move |row: u32| (u64::from(rank) + 1) * 1000 + u64::from(row);
        let place = move |row: u32, time: u64| {
            let row = thread(row);
            format!(r#""pid":{rank},"tid":{row},"ts":{}"#, micros((time.wrapping_sub(origin) as i64).max(0) as u64))
        };
        let titles = [
            format!(r#"{{"ph":"M","name":"process_name","pid":{rank},"args":{{"name":"rank {rank}"}}}}"#),
            format!(r#"{{"ph":"M","name":"process_sort_index","pid":{rank},"args":{{"sort_index":{rank}}}}}"#),
        ];
        let rows = (0..rows).map(move |row| {
            format!(
                r#"{{"ph":"M","name":"thread_name","pid":{rank},"tid":{},"args":{{"name":"thread {row}"}}}}"#,
                thread(row)
            )
        });
        let events = self.events.iter().map(move |event| match *event {
            Event::Call(Slice { name, row, start, end, bytes, other, repeats }) => {
                let other = other.map(|(peer, tag)| format!(r#","peer":{peer},"tag":{tag}"#)).unwrap_or_default();
                let calls = if repeats > 0 { format!(r#","calls":{}"#, u64::from(repeats) + 1) } else { String::new() };
                let (place, length) = (place(row, start), micros(end - start));
                format!(
                    r#"{{"ph":"X","name":"{name}",{place},"dur":{length},"args":{{"bytes":{bytes}{other}{calls}}}}}"#
                )
            }
            Event::Arrow { arrow, sender, serial, row, time } => {
                let phase = match arrow {
                    Arrow::Start => r#""s""#,
                    Arrow::End => r#""f","bp":"e""#,
                    Arrow::EndAtNextCall => r#""f""#,
                };
                let (id, place) = (u64::from(sender) << 40 | serial & ((1 << 40) - 1), place(row, time));
                format!(r#"{{"ph":{phase},"name":"message","cat":"mpi","id":"{id:#x}",{place}}}"#)
            }
        });
        let loss = self.full_since.map(|time| {
            format!(r#"{{"ph":"i","s":"p","name":"{} later events were dropped",{}}}"#, self.dropped, place(0, time))
        });
        titles.into_iter().chain(rows).chain(events).chain(loss)
    }
}

/// The job's one file.
pub struct Destination {
    pub path: String,
    pub file: File,
}

impl Destination {
    pub fn create(path: &str, own: Peer) -> Result<Self> {
        // A spawned job inherits its parent's setting, and must not overwrite that file.
        let spawned = crate::dynamic::is_spawned();
        let path = if spawned { format!("{path}.{:x}", own.0 / u64::from(Peer::MAX_RANKS)) } else { path.to_owned() };
        let file = File::create(&path).map_err(|cause| error!(Io, "WEFT_TRACE: cannot create {path}: {cause}"))?;
        Ok(Self { path, file })
    }
}
