//! Threads that turn what a batch's ranks write into events, in whole lines.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::epoll;
use weft_core::launch::wire::LINE_LIMIT;

use super::Report;
use crate::mpiexec::protocol::{Channel, Event, Stream};

/// How long an unfinished line rests before it counts as a prompt.
const PROMPT_PAUSE: Duration = Duration::from_millis(200);
const PIECE: usize = 1 << 16;

/// The thread that relays a batch's output.
pub struct Relay {
    stop: PipeWriter,
    thread: JoinHandle<()>,
}

impl Relay {
    /// Relays what the pipes hold now, without waiting for anyone who keeps them open.
    pub fn drain(self) {
        drop(self.stop);
        let _ = self.thread.join();
    }
}

/// Relays each line that a rank says on its sockets.
pub fn sockets(sockets: Vec<(u32, Channel, Arc<UnixStream>)>, report: Report) -> io::Result<()> {
    let mut lines = Lines::new(sockets.iter().map(|(_, _, socket)| socket.clone()).collect())?;
    let relay = move || {
        while lines.open > 0 {
            for index in lines.wait(None) {
                let (rank, channel, _) = sockets[index];
                for line in String::from_utf8_lossy(&lines.read(index, PIECE)).lines() {
                    report(Event::Said { rank, channel, line: line.into() });
                }
            }
        }
    };
    thread::Builder::new().spawn(relay).map(drop)
}

/// Relays the ranks' output, taking a place in `window` for each piece.
pub fn output(
    pipes: Vec<(u32, Stream, PipeReader)>,
    prompts: bool,
    window: SyncSender<()>,
    report: Report,
) -> io::Result<Relay> {
    let (authors, mut pipes): (Vec<_>, Vec<_>) =
        pipes.into_iter().map(|(rank, stream, pipe)| ((rank, stream), pipe)).unzip();
    let (stopped, stop) = io::pipe()?;
    pipes.push(stopped);
    let mut lines = Lines::new(pipes)?;
    let relay = move || {
        let emit = |index: usize, bytes: Vec<u8>| {
            if !bytes.is_empty() && window.send(()).is_ok() {
                report(Event::Output { rank: authors[index].0, stream: authors[index].1, bytes });
            }
        };
        let prompters: Vec<usize> = (0..authors.len()).filter(|&index| prompts && authors[index].0 == 0).collect();
        let mut last_heard = Instant::now();
        'relaying: loop {
            let pending = prompters.iter().any(|&index| !lines.rests[index].is_empty());
            for index in lines.wait(pending.then_some(PROMPT_PAUSE)) {
                if index == authors.len() {
                    break 'relaying;
                }
                emit(index, lines.read(index, PIECE));
                if prompters.contains(&index) {
                    last_heard = Instant::now();
                }
            }
            if last_heard.elapsed() >= PROMPT_PAUSE {
                prompters.iter().for_each(|&index| emit(index, std::mem::take(&mut lines.rests[index])));
            }
        }
        for index in 0..authors.len() {
            if let Ok(held @ 1..) = rustix::io::ioctl_fionread(&lines.sources[index]) {
                emit(index, lines.read(index, held as usize));
            }
            emit(index, std::mem::take(&mut lines.rests[index]));
        }
    };
    Ok(Relay { stop, thread: thread::Builder::new().spawn(relay)? })
}

/// Many sources of lines, under one `epoll`.
struct Lines<S> {
    epoll: OwnedFd,
    sources: Vec<S>,
    /// Each source's unfinished line.
    rests: Vec<Vec<u8>>,
    open: usize,
}

impl<S: AsFd> Lines<S> {
    fn new(sources: Vec<S>) -> io::Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        for (index, source) in (0..).zip(&sources) {
            epoll::add(&epoll, source, epoll::EventData::new_u64(index), epoll::EventFlags::IN)?;
        }
        Ok(Self { epoll, rests: vec![Vec::new(); sources.len()], open: sources.len(), sources })
    }

    /// The sources that can be read.
    fn wait(&self, patience: Option<Duration>) -> Vec<usize> {
        let mut events = Vec::with_capacity(64);
        let patience = patience.and_then(|patience| patience.try_into().ok());
        let _ = epoll::wait(&self.epoll, rustix::buffer::spare_capacity(&mut events), patience.as_ref());
        events.iter().map(|event| event.data.u64() as usize).collect()
    }

    /// Reads once and returns the whole lines; a line past the limit, or the last one, counts as whole.
    fn read(&mut self, index: usize, most: usize) -> Vec<u8> {
        let mut text = std::mem::take(&mut self.rests[index]);
        let old = text.len();
        text.reserve(most);
        match rustix::io::read(&self.sources[index], rustix::buffer::spare_capacity(&mut text)) {
            Ok(1..) | Err(rustix::io::Errno::INTR) => {
                let whole = text[old..].iter().rposition(|&byte| byte == b'\n').map_or(0, |end| old + end + 1);
                if whole > 0 {
                    self.rests[index] = text.split_off(whole);
                } else if text.len() < LINE_LIMIT {
                    self.rests[index] = std::mem::take(&mut text);
                }
            }
            Ok(0) | Err(_) => {
                let _ = epoll::delete(&self.epoll, &self.sources[index]);
                self.open -= 1;
            }
        }
        text
    }
}
