//! The one descriptor that a rank sleeps on, for all its endpoints.

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};

use rustix::event::epoll::{self, EventData, EventFlags};
use weft_backend::{Result, Sleep};

use crate::endpoint::Endpoint;

pub struct Descriptors {
    /// `None` if some endpoint cannot wake a sleeper.
    main: Option<RawFd>,
    /// Holds them all, once there are several.
    epoll: Option<OwnedFd>,
    /// How many times in a row the descriptor was readable though the provider said that it had no work.
    false_alarms: u8,
}

fn is_readable(descriptor: RawFd) -> bool {
    // SAFETY: the list has one entry.
    unsafe { libc::poll(&mut libc::pollfd { fd: descriptor, events: libc::POLLIN, revents: 0 }, 1, 0) == 1 }
}

impl Descriptors {
    pub fn new(main: Option<RawFd>) -> Self {
        Self { main, epoll: None, false_alarms: 0 }
    }

    /// The descriptor stays open for as long as this value is used.
    pub fn add(&mut self, descriptor: Option<RawFd>) -> Result<()> {
        let (Some(main), Some(descriptor)) = (self.main, descriptor) else {
            self.main = None;
            return Ok(());
        };
        let add = |epoll: &OwnedFd, descriptor| {
            // SAFETY: as said above.
            epoll::add(epoll, unsafe { BorrowedFd::borrow_raw(descriptor) }, EventData::new_u64(0), EventFlags::IN)
        };
        if self.epoll.is_none() {
            let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
            add(&epoll, main)?;
            self.epoll = Some(epoll);
        }
        Ok(self.epoll.iter().try_for_each(|epoll| add(epoll, descriptor))?)
    }

    pub fn arm<'a>(&mut self, endpoints: impl Iterator<Item = &'a Endpoint>) -> Sleep {
        let Some(main) = self.main else { return Sleep::Unsupported };
        for endpoint in endpoints {
            match endpoint.may_sleep() {
                Some(true) => {}
                Some(false) => return Sleep::Pending,
                None => return Sleep::Unsupported,
            }
        }
        let descriptor = self.epoll.as_ref().map_or(main, AsRawFd::as_raw_fd);
        // `net` of libfabric 1.17 leaves its descriptor readable for good.
        self.false_alarms = if is_readable(descriptor) { self.false_alarms.saturating_add(1) } else { 0 };
        match self.false_alarms {
            0 => Sleep::On(descriptor),
            1..=4 => Sleep::Pending,
            _ => Sleep::Unsupported,
        }
    }
}
