//! Relays standard input to ranks that cannot read it themselves: those on another host, those whose process group does
//! not own the terminal, and those that share it. It is read no faster than the ranks take it.

use std::collections::HashMap;
use std::io;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use rustix::io::Errno;

use super::event::Event;

const PIECE: usize = 1 << 18;
/// How many pieces a rank may fall behind the quickest, before that has to wait for it.
const LAG: u64 = 256;

pub struct Input {
    /// How many pieces each rank that still reads has taken.
    readers: HashMap<u32, u64>,
    pieces: u64,
    /// Asks the thread for a piece.
    next: Sender<()>,
    is_asked: bool,
}

impl Input {
    /// Sends `Event::Input` for each piece.
    pub fn relay(readers: &[u32], events: Sender<Event>) -> io::Result<Self> {
        let (next, wishes) = mpsc::channel();
        thread::Builder::new().spawn(move || {
            let mut buffer = vec![0; PIECE];
            loop {
                let length = match read(&mut buffer) {
                    Ok(length) => length,
                    Err(cause) => return drop(events.send(Event::Unreadable(cause))),
                };
                if events.send(Event::Input(buffer[..length].to_vec())).is_err()
                    || length == 0
                    || wishes.recv().is_err()
                {
                    return;
                }
            }
        })?;
        Ok(Self { readers: readers.iter().map(|rank| (*rank, 0)).collect(), pieces: 0, next, is_asked: true })
    }

    /// A piece has been read. Returns the ranks to send it to.
    pub fn pass_on(&mut self) -> impl Iterator<Item = u32> {
        (self.pieces, self.is_asked) = (self.pieces + 1, false);
        self.readers.keys().copied()
    }

    /// A rank has taken a piece, or has closed its input.
    pub fn taken(&mut self, rank: u32, is_open: bool) {
        match self.readers.get_mut(&rank) {
            Some(pieces) if is_open => *pieces += 1,
            _ => drop(self.readers.remove(&rank)),
        }
        let taken = || self.readers.values().copied();
        if !self.is_asked && taken().max() == Some(self.pieces) && taken().all(|pieces| pieces + LAG > self.pieces) {
            self.is_asked = self.next.send(()).is_ok();
        }
    }
}

fn read(buffer: &mut [u8]) -> io::Result<usize> {
    loop {
        match rustix::io::read(io::stdin(), &mut *buffer) {
            Err(Errno::AGAIN | Errno::INTR) => thread::sleep(Duration::from_millis(1)),
            // A terminal answers EIO while the job is in the background.
            Err(Errno::IO) if io::IsTerminal::is_terminal(&io::stdin()) => thread::sleep(Duration::from_millis(200)),
            // nohup leaves an input that cannot be read.
            Err(Errno::BADF) => return Ok(0),
            read => return Ok(read?),
        }
    }
}

/// In a spawned job, standard input is a socket to the rank that spawned it: see `wire::SPAWNED_FLAG`.
pub fn watch_parent(events: Sender<Event>) -> io::Result<()> {
    let watch = move || {
        if !matches!(read(&mut [0]), Ok(1)) {
            let _ = events.send(Event::Orphaned);
        }
    };
    thread::Builder::new().spawn(watch).map(drop)
}
