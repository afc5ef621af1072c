//! The job's timeline as one file in the Trace Event JSON format.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use serde::Serialize;
use serde_json::json;

use super::record::{Event, Record, kind};

pub struct Trace {
    path: String,
    /// After an error, the rest is not written.
    file: io::Result<BufWriter<File>>,
    is_empty: bool,
    dropped: u64,
    resolution: u64,
}

/// A call or an arrow. Times are microseconds.
#[derive(Default, Serialize)]
struct Timed<'a> {
    ph: &'a str,
    name: &'a str,
    pid: u32,
    tid: u64,
    ts: f64,
    #[serde(flatten)]
    slice: Option<Slice>,
    #[serde(flatten)]
    arrow: Option<Arrow>,
}

#[derive(Serialize)]
struct Slice {
    dur: f64,
    args: Arguments,
}

#[derive(Serialize)]
struct Arguments {
    bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    peer: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tag: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    calls: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    microseconds_in_calls: Option<f64>,
}

#[derive(Serialize)]
struct Arrow {
    cat: &'static str,
    id: String,
    /// `e` binds the end to the slice that encloses it, and not to the next.
    #[serde(skip_serializing_if = "Option::is_none")]
    bp: Option<&'static str>,
}

fn microseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e3
}

impl Trace {
    pub fn new(path: String, file: io::Result<File>) -> Self {
        let mut trace = Self { path, file: file.map(BufWriter::new), is_empty: true, dropped: 0, resolution: 0 };
        trace.write(|file| file.write_all(b"{\"traceEvents\":[\n"));
        trace
    }

    /// `origin` is the trace's time 0 on this rank's clock.
    pub fn add(&mut self, rank: u32, record: &Record, origin: u64) {
        // Viewers take a thread's id to be unique in the whole trace, and 0 to mean none.
        let tid = |thread: u32| (u64::from(rank) + 1) * 10_000 + u64::from(thread);
        self.event(&json!({"ph": "M", "name": "process_name", "pid": rank, "args": {"name": format!("rank {rank}")}}));
        self.event(&json!({"ph": "M", "name": "process_sort_index", "pid": rank, "args": {"sort_index": rank}}));
        for thread in 0..record.calls.len() as u32 {
            let args = json!({"name": format!("thread {thread}")});
            self.event(&json!({"ph": "M", "name": "thread_name", "pid": rank, "tid": tid(thread), "args": args}));
        }
        for event in &record.events {
            let ts = microseconds((event.start.wrapping_sub(origin) as i64).max(0) as u64);
            self.event(&Timed { pid: rank, tid: tid(event.thread), ts, ..describe(event, record) });
        }
        self.dropped = self.dropped.saturating_add(record.header.dropped);
        self.resolution = self.resolution.max(record.header.resolution);
    }

    /// Returns what the user should be told about the file.
    pub fn finish(mut self) -> Option<String> {
        let facts = json!({"dropped_events": self.dropped, "merged_within_nanoseconds": self.resolution});
        self.write(|file| {
            writeln!(file, "\n],\"displayTimeUnit\":\"ns\",\"otherData\":{facts}}}").and_then(|()| file.flush())
        });
        let Self { path, dropped, .. } = self;
        match self.file {
            Err(cause) => Some(format!("WEFT_TRACE: cannot write {path}: {cause}")),
            Ok(_) => {
                (dropped > 0).then(|| format!("{path} lacks {dropped} events: raise WEFT_TRACE_EVENTS to keep them"))
            }
        }
    }

    fn event(&mut self, event: &impl Serialize) {
        let separator = if std::mem::take(&mut self.is_empty) { "" } else { ",\n" };
        self.write(|file| file.write_all(separator.as_bytes()).and_then(|()| Ok(serde_json::to_writer(file, event)?)));
    }

    fn write(&mut self, write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) {
        if let Ok(Err(cause)) = self.file.as_mut().map(write) {
            self.file = Err(cause);
        }
    }
}

fn describe<'a>(event: &Event, record: &'a Record) -> Timed<'a> {
    if event.kind == kind::SLICE {
        let (peer, calls) = (event.peer.checked_sub(1), Some(event.calls).filter(|calls| *calls > 1));
        let microseconds_in_calls = calls.map(|_| microseconds(event.busy));
        let args = Arguments { bytes: event.bytes, peer, tag: peer.map(|_| event.tag), calls, microseconds_in_calls };
        let name = if event.name == 0 { "short calls" } else { record.name(event.name) };
        let slice = Some(Slice { dur: microseconds(event.end.saturating_sub(event.start)), args });
        return Timed { ph: "X", name, slice, ..Timed::default() };
    }
    let id = format!("{:#x}", u64::from(event.peer) << 40 | event.bytes & ((1 << 40) - 1));
    let arrow = Some(Arrow { cat: "mpi", id, bp: (event.kind == kind::ARROW_END).then_some("e") });
    Timed { ph: if event.kind == kind::ARROW_START { "s" } else { "f" }, name: "message", arrow, ..Timed::default() }
}
