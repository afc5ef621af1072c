//! Writes the job's output, on a thread of its own so that a slow reader holds up nothing but the output.

mod layout;
mod page;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use layout::Author;
pub use layout::Layout;
use page::Page;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use super::event::Event;
use super::plan::Plan;
use super::protocol::Stream;

pub enum Text {
    /// The ranks, before any output of theirs.
    Ranks(Routes),
    /// A rank's output, to be acknowledged to `host`. None is the end of the stream.
    Output { host: u32, rank: u32, stream: Stream, bytes: Vec<u8> },
    /// Whole lines of `mpiexec`'s own.
    Lines(Stream, String),
    /// Answered by `Event::AllPrinted`.
    End,
}

impl Text {
    pub fn note(note: &str) -> Self {
        Self::Lines(Stream::Err, format!("mpiexec: {note}\n"))
    }
}

/// The ranks, and the files that they write to besides or in place of `mpiexec`'s streams.
#[derive(Default)]
pub struct Routes {
    /// Each with the index of its file for standard output, and for error.
    authors: Vec<(Author, [Option<usize>; 2])>,
    files: Vec<(String, File)>,
}

impl Routes {
    /// Creates the files, so that a bad path ends the job before it starts.
    pub fn open(layout: &Layout, plan: &Plan) -> Result<Self> {
        let (mut routes, mut known) = (Self::default(), HashMap::new());
        let digits = (plan.places.len() - 1).to_string().len();
        for (rank, place) in (0..).zip(&plan.places) {
            let author = Author { rank, digits, host: plan.host_of(rank).shown_name().into(), host_number: place.host };
            let mut files = [None; 2];
            for (file, pattern) in files.iter_mut().zip(&layout.files).take(if layout.merge { 1 } else { 2 }) {
                let Some(path) = pattern.as_ref().map(|pattern| author.expand(pattern, Duration::ZERO)) else {
                    continue;
                };
                if !known.contains_key(&path) {
                    let folder = Path::new(&path).parent().map_or(Ok(()), fs::create_dir_all);
                    let created =
                        folder.and_then(|()| File::create(&path)).with_context(|| format!("cannot create {path}"))?;
                    known.insert(path.clone(), routes.files.len());
                    routes.files.push((path.clone(), created));
                }
                *file = Some(known[&path]);
            }
            routes.authors.push((author, files));
        }
        Ok(routes)
    }
}

struct Printer {
    layout: Layout,
    line_pattern: String,
    began: Instant,
    routes: Routes,
    /// For standard output, standard error, and then each file.
    pages: Vec<Page>,
    /// The two streams are one file, and so share the first page.
    streams_are_one: bool,
    /// The pages on which a line waits.
    waiting: Vec<usize>,
    events: Sender<Event>,
}

pub fn start(layout: Layout, events: Sender<Event>) -> io::Result<Sender<Text>> {
    let identity = |file: BorrowedFd| rustix::fs::fstat(file).map(|status| (status.st_dev, status.st_ino));
    let printer = Printer {
        line_pattern: layout.line_pattern(),
        layout,
        began: Instant::now(),
        routes: Routes::default(),
        pages: vec![Page::default(), Page::default()],
        streams_are_one: identity(io::stdout().as_fd()) == identity(io::stderr().as_fd()),
        waiting: Vec::new(),
        events,
    };
    let (sender, texts) = mpsc::channel();
    std::thread::Builder::new().spawn(move || printer.run(&texts))?;
    Ok(sender)
}

impl Printer {
    fn run(mut self, texts: &Receiver<Text>) {
        loop {
            let due = self.waiting.iter().filter_map(|page| self.pages[*page].due()).min();
            match texts.recv_timeout(due.map_or(Duration::MAX, |due| due.duration_since(Instant::now()))) {
                Ok(Text::Ranks(routes)) => {
                    self.pages.resize_with(2 + routes.files.len(), Page::default);
                    self.routes = routes;
                }
                Ok(Text::Output { host, rank, stream, bytes }) => {
                    self.print(rank, self.layout.route(stream), bytes);
                    let _ = self.events.send(Event::Printed(host));
                }
                Ok(Text::Lines(stream, lines)) => {
                    let page = self.page_of(stream);
                    self.pages[page].interject(&lines);
                    // A closed standard error must not end the job.
                    let _ = self.write(page);
                }
                Ok(Text::End) => {
                    (0..self.pages.len()).for_each(|page| self.change(page, Page::flush));
                    let _ = self.events.send(Event::AllPrinted);
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            for page in std::mem::take(&mut self.waiting) {
                self.change(page, |page| page.advance(Instant::now()));
            }
        }
    }

    fn page_of(&self, stream: Stream) -> usize {
        usize::from(stream == Stream::Err && !self.streams_are_one)
    }

    fn print(&mut self, rank: u32, stream: Stream, bytes: Vec<u8>) {
        let (author, files) = &self.routes.authors[rank as usize];
        let (prefix, file) = (author.expand(&self.line_pattern, self.began.elapsed()), files[stream as usize]);
        if let Some(file) = file {
            self.change(2 + file, |page| page.add(rank, prefix.clone(), bytes.clone(), Instant::now()));
        }
        if file.is_none() || !self.layout.only_files {
            self.change(self.page_of(stream), |page| page.add(rank, prefix, bytes, Instant::now()));
        }
    }

    /// Changes a page, and writes what that lets go.
    fn change(&mut self, page: usize, change: impl FnOnce(&mut Page)) {
        change(&mut self.pages[page]);
        if self.pages[page].due().is_some() && !self.waiting.contains(&page) {
            self.waiting.push(page);
        }
        if let Err(cause) = self.write(page) {
            let name = ["standard output", "standard error"]
                .get(page)
                .copied()
                .unwrap_or_else(|| &self.routes.files[page - 2].0);
            let _ = self.events.send(Event::Unprintable(name.to_owned(), cause));
        }
    }

    fn write(&mut self, page: usize) -> io::Result<()> {
        let text = std::mem::take(&mut self.pages[page].text);
        match page {
            0 => write_all(io::stdout().as_fd(), &text),
            1 => write_all(io::stderr().as_fd(), &text),
            file => write_all(self.routes.files[file - 2].1.as_fd(), &text),
        }
    }
}

/// Also waits on a file that another program made nonblocking.
fn write_all(file: BorrowedFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(file, bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::AGAIN | Errno::INTR) => drop(poll(&mut [PollFd::new(&file, PollFlags::OUT)], None)),
            Err(cause) => return Err(cause.into()),
        }
    }
    Ok(())
}

/// Says a last thing if that needs no waiting, for when the output is stuck.
pub fn try_note(note: &str) {
    let stderr = io::stderr();
    if poll(&mut [PollFd::new(&stderr, PollFlags::OUT)], Some(&Default::default())) == Ok(1) {
        let _ = rustix::io::write(&stderr, format!("mpiexec: {note:.1000}\n").as_bytes());
    }
}
