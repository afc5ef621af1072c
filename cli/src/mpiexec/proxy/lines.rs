//! Many sources of lines, read by one thread under one `epoll`.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, OwnedFd};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::event::epoll;
use rustix::io::Errno;
use weft_core::launch::wire::LINE_LIMIT;

/// A thread that relays lines.
pub struct Relay {
    stop: PipeWriter,
    thread: JoinHandle<()>,
}

impl Relay {
    pub fn start<S: AsFd + Send + 'static>(
        sources: Vec<S>,
        relay: impl FnOnce(Lines<S>) + Send + 'static,
    ) -> io::Result<Self> {
        let (epoll, (stopped, stop)) = (epoll::create(epoll::CreateFlags::CLOEXEC)?, io::pipe()?);
        for (index, source) in (0..).zip(sources.iter().map(AsFd::as_fd).chain([stopped.as_fd()])) {
            epoll::add(&epoll, source, epoll::EventData::new_u64(index), epoll::EventFlags::IN)?;
        }
        let lines = Lines { epoll, _stopped: stopped, rests: vec![Vec::new(); sources.len()], sources };
        Ok(Self { stop, thread: thread::Builder::new().spawn(move || relay(lines))? })
    }

    /// Relays what the sources hold now, without waiting for anyone who keeps them open.
    pub fn drain(self) {
        drop(self.stop);
        let _ = self.thread.join();
    }
}

pub struct Lines<S> {
    epoll: OwnedFd,
    _stopped: PipeReader,
    pub sources: Vec<S>,
    /// Each source's unfinished line.
    pub rests: Vec<Vec<u8>>,
}

impl<S: AsFd> Lines<S> {
    /// The sources that can be read, or `None` once the relay is to be drained.
    pub fn wait(&self, patience: Option<Duration>) -> Option<Vec<usize>> {
        let mut events = Vec::with_capacity(64);
        let patience = patience.and_then(|patience| patience.try_into().ok());
        let _ = epoll::wait(&self.epoll, rustix::buffer::spare_capacity(&mut events), patience.as_ref());
        events.iter().map(|event| Some(event.data.u64() as usize).filter(|index| *index < self.sources.len())).collect()
    }

    /// How many bytes wait in a source.
    pub fn held(&self, index: usize) -> usize {
        rustix::io::ioctl_fionread(&self.sources[index]).unwrap_or(0) as usize
    }

    /// Has `read` append to the unfinished line once. Returns the whole lines, and how many bytes came, or `None` at the
    /// source's end. A line past the limit, or the last one, counts as whole.
    pub fn read(
        &mut self,
        index: usize,
        read: impl FnOnce(&S, &mut Vec<u8>) -> rustix::io::Result<usize>,
    ) -> (Vec<u8>, Option<usize>) {
        let mut text = std::mem::take(&mut self.rests[index]);
        let old = text.len();
        if let Ok(0) | Err(_) =
            read(&self.sources[index], &mut text).or_else(|cause| if cause == Errno::INTR { Ok(1) } else { Err(cause) })
        {
            let _ = epoll::delete(&self.epoll, &self.sources[index]);
            return (text, None);
        }
        let came = text.len() - old;
        let whole = text[old..].iter().rposition(|&byte| byte == b'\n').map_or(0, |end| old + end + 1);
        if whole > 0 {
            self.rests[index] = text.split_off(whole);
        } else if text.len() < LINE_LIMIT {
            self.rests[index] = std::mem::take(&mut text);
        }
        (text, Some(came))
    }
}
