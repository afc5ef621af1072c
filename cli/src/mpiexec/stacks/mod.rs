//! Shows ranks' stacks as the program's author knows them: with functions, files and lines, without the frames within
//! Weft or below `main`, and once for all the ranks that have the same.

mod symbols;

use std::collections::BTreeMap;
use std::fmt::{self, Write as _};
use std::io::{self, Write};

use anyhow::Result;
use symbols::Place;
pub use symbols::{Symbols, map_file};
use weft_core::launch::name_ranks;
use weft_core::launch::stack::{self, Frame};
use weft_core::launch::wire::field;

use super::{hosts, signals};

/// The most different stacks that are shown, and the most processes that are named with each.
const GROUPS: usize = 32;
const PROCESSES: usize = 4;

pub struct RankStack {
    pub rank: u32,
    pub host: String,
    pub pid: i32,
    pub cause: Cause,
    pub frames: Vec<Frame>,
}

/// Why a stack was taken.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// With the signal.
    Crash(i32),
    Abort,
    /// The rank's first thread, while it runs.
    Live,
    OtherThread,
    /// It could not be, for this reason.
    Unknown(String),
}

impl Cause {
    /// Reads what a failing rank has sent.
    pub fn of_report(line: &str) -> Self {
        field(line, "signal")
            .and_then(|signal| signal.parse().ok())
            .filter(|signal| *signal != 0)
            .map_or(Self::Abort, Self::Crash)
    }
}

impl Place {
    fn name(&self) -> &str {
        self.function.as_deref().unwrap_or_default()
    }

    /// The MPI function in its name. Those that Weft exports may have jumped to one such as `plain_MPI_Send`.
    fn mpi_function(&self) -> Option<&str> {
        let rest = &self.name()[self.name().find("MPI_").or(self.name().find("MPIX_"))?..];
        rest.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_').next()
    }

    /// Whether it is in Weft, which a Rust program has linked into itself.
    fn is_wefts(&self) -> bool {
        let own = ["weft::", "weft_core::", "weft_mpi::", "weft_shm::", "weft_backend::"];
        stack::is_wefts(&self.frame.file)
            || own.iter().any(|name| self.name().trim_start_matches('<').starts_with(name))
    }

    /// Whether it is in Rust's standard library, which lies between any two other frames.
    fn is_glue(&self) -> bool {
        let is_std = ["std::", "core::", "alloc::", "__rust"]
            .iter()
            .any(|name| self.name().trim_start_matches('<').starts_with(name));
        // C++ has a `std` too, whose functions come with their parameters.
        self.line.as_ref().map_or(is_std && !self.name().ends_with(')') && !self.name().ends_with("const"), |line| {
            line.starts_with("/rustc/")
        })
    }

    /// Whether it is in the C library, or in what else starts a process or a thread.
    fn is_system(&self) -> bool {
        let file = self.frame.file.file_name().unwrap_or_default().to_string_lossy();
        self.name() == "_start"
            || ["libc.so", "libc-2", "libpthread", "ld-linux", "[vdso]"].iter().any(|name| file.starts_with(name))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let file = self.frame.file.file_name().unwrap_or_default().display();
        match (self.name(), &self.line) {
            _ if stack::is_wefts(&self.frame.file) => formatter.write_str(self.mpi_function().unwrap_or("an MPI call")),
            ("", Some(line)) => write!(formatter, "{line}"),
            ("", None) if self.is_system() => write!(formatter, "? in {file}"),
            ("", None) => write!(formatter, "{:#x} in {file}", self.frame.address),
            (name, _) if self.is_wefts() => write!(formatter, "{name:.200}"),
            (name, Some(line)) => write!(formatter, "{name:.200} at {line}"),
            (name, None) => write!(formatter, "{name:.200} in {file}"),
        }
    }
}

/// The places that matter, innermost first. With `whole`, also those that Weft has called.
fn trim(frames: &[Frame], symbols: &mut Symbols, whole: bool) -> Vec<Place> {
    let mut places: Vec<Place> =
        frames.iter().flat_map(|frame| symbols.places(frame)).filter(|place| !place.is_glue()).collect();
    if let Some(main) =
        places.iter().position(|place| matches!(place.name(), "main" | "MAIN__") || place.name().ends_with("::main"))
    {
        places.truncate(main + 1);
    }
    while places.len() > 1 && places.last().is_some_and(Place::is_system) {
        places.pop();
    }
    // Of each run of Weft's frames, the outermost is the call that the program made.
    places.reverse();
    places.dedup_by(|inner, outer| {
        let is_run = inner.is_wefts() && outer.is_wefts();
        if is_run && outer.mpi_function().is_none() && inner.mpi_function().is_some() {
            std::mem::swap(inner, outer);
        }
        is_run
    });
    // Within that call may lie the C library and a network's, which differ from moment to moment, or the program's own callback.
    if let Some(call) = places.iter().position(Place::is_wefts).filter(|_| !whole) {
        let is_programs = |place: &Place| {
            !place.is_wefts()
                && places[..call].iter().any(|outer| outer.frame.file == place.frame.file && !outer.is_system())
        };
        let innermost = places.iter().rposition(is_programs).unwrap_or(0);
        let next_call = places.iter().skip(innermost).position(Place::is_wefts);
        places.truncate(next_call.map_or(places.len(), |distance| innermost + distance + 1));
    }
    // Of the C library's frames too, only the one that was called says something.
    places.dedup_by(|inner, outer| inner.is_system() && outer.is_system());
    places.reverse();
    places
}

/// One note for each group of ranks with the same stack.
pub fn group(all: Vec<RankStack>, symbols: &mut Symbols) -> Vec<String> {
    let mut groups: BTreeMap<(Cause, Vec<String>), BTreeMap<u32, String>> = BTreeMap::new();
    for RankStack { rank, host, pid, cause, frames } in all {
        let places = trim(&frames, symbols, matches!(cause, Cause::Crash(_)));
        // Libraries keep threads of their own. One of the program's runs its code, or is in MPI.
        let is_programs = |place: &Place| {
            !place.is_wefts() && !place.is_system() && !place.frame.file.to_string_lossy().contains(".so")
        };
        if cause != Cause::OtherThread
            || places.iter().any(|place| is_programs(place) || place.mpi_function().is_some())
        {
            groups
                .entry((cause, places.iter().map(Place::to_string).collect()))
                .or_default()
                .insert(rank, format!("{host}, pid {pid}"));
        }
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    // The odd one out is usually the one to look at, so the large groups are the ones to go unshown.
    groups.sort_by_key(|(_, ranks)| ranks.len());
    let unshown = groups.split_off(GROUPS.min(groups.len())).len();
    groups.sort_by_key(|((cause, _), ranks)| (ranks.keys().next().copied(), cause.clone()));
    let notes = groups.iter().map(|((cause, lines), ranks)| describe(cause, lines, ranks));
    notes.chain((unshown > 0).then(|| format!("{unshown} more stacks are not shown"))).collect()
}

fn describe(cause: &Cause, lines: &[String], ranks: &BTreeMap<u32, String>) -> String {
    let processes: Vec<&str> =
        ranks.values().map(String::as_str).take(PROCESSES).chain((ranks.len() > PROCESSES).then_some("…")).collect();
    let who = format!("{} ({})", name_ranks(ranks.keys().copied()), processes.join("; "));
    let mut text = match cause {
        Cause::Crash(signal) => format!("{who} crashed with {} at:", signals::describe(*signal)),
        Cause::Abort => format!("{who} failed at:"),
        Cause::Live => format!("{who} {} at:", if ranks.len() == 1 { "is" } else { "are" }),
        Cause::OtherThread => format!("another thread of {who} is at:"),
        Cause::Unknown(why) => format!("no stack of {who}: {why}"),
    };
    for run in lines.chunk_by(|a, b| a == b) {
        let _ = write!(text, "\n    {}", run[0]);
        if run.len() > 1 {
            let _ = write!(text, " ({} times)", run.len());
        }
    }
    text
}

/// The place where the program called MPI, given a stack that begins within or just above that call.
pub fn call_site(stack: &str, symbols: &mut Symbols) -> String {
    let places = stack::parse(stack).iter().flat_map(|frame| symbols.places(frame)).collect::<Vec<_>>();
    let Some(mut place) = places.into_iter().find(|place| !place.is_wefts() && !place.is_glue()) else {
        return String::new();
    };
    // A table has no room for folders, nor for the parameters of C++.
    place.line = place.line.map(|line| line.rsplit('/').next().unwrap_or_default().into());
    place.function = place.function.map(|name| format!("{:.60}", name.split('(').next().unwrap_or_default()));
    match place.line {
        Some(_) => place.to_string(),
        None => format!(
            "{place}{}",
            if place.name().is_empty() { String::new() } else { format!(" at {:#x}", place.frame.address) }
        ),
    }
}

/// `mpiexec --print-stack`, which a failing rank runs under another launcher.
pub fn print_one(report: &str) -> Result<u8> {
    let number = |key| field(report, key).and_then(|text| text.parse().ok()).unwrap_or(0);
    let (cause, frames) = (Cause::of_report(report), stack::parse(field(report, "frames").unwrap_or_default()));
    let one =
        RankStack { rank: number("rank"), host: hosts::own_name().into(), pid: number("pid") as i32, cause, frames };
    io::stderr().write_all(format!("weft: {}\n", group(vec![one], &mut Symbols::default()).concat()).as_bytes())?;
    Ok(0)
}

/// `mpiexec --call-sites`, which rank 0 runs for a profile.
pub fn answer_call_sites() -> Result<u8> {
    let (stacks, mut symbols) = (io::read_to_string(io::stdin())?, Symbols::default());
    let sites: String = stacks.lines().map(|stack| call_site(stack, &mut symbols).replace('\n', " ") + "\n").collect();
    io::stdout().write_all(sites.as_bytes())?;
    Ok(0)
}
