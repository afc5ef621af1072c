//! The simulated launcher of a job that survives: it tells the ranks, late and at random, who has ended.

use std::os::fd::RawFd;

use weft_backend::table::FEATURE_DEATH_NOTICE;
use weft_core::launch::DeathNotices;

use crate::system::Descriptor;
use crate::world::{self, World};

/// The most steps before a rank is told.
const DELAY: u64 = 400;

/// One rank's line.
#[derive(Clone, Default)]
pub struct Line {
    descriptor: Option<RawFd>,
    unread: Vec<u32>,
}

impl World {
    pub fn survives(&self) -> bool {
        self.job.settings.iter().any(|(name, value)| name == "WEFT_FT" && value == "on")
    }

    /// Like `srun`, it tells nothing in every other job whose backends all notice deaths.
    fn is_silent(&self) -> bool {
        let mut fabrics = [self.job.near, self.job.far].into_iter().flatten();
        self.job.seed % 2 == 1 && fabrics.all(|fabric| fabric.can.has(FEATURE_DEATH_NOTICE))
    }

    /// Fences do without this rank from now on.
    pub fn announce_end(&mut self, ended: u32) {
        for rank in 0..self.seats.len() as u32 {
            self.unblock(rank);
            let time = self.now + self.rng.u64(..DELAY);
            if rank != ended && !self.is_silent() {
                self.at(time, move |world| {
                    world.obituaries[rank as usize].unread.push(ended);
                    world.show_unread(rank);
                    world.unblock(rank);
                });
            }
        }
    }

    fn show_unread(&mut self, rank: u32) {
        if let Line { descriptor: Some(descriptor), unread } = &self.obituaries[rank as usize] {
            self.descriptors[*descriptor as usize] = Descriptor::Doorbell { rung: !unread.is_empty() };
        }
    }
}

pub struct Notices(u32, RawFd);

impl Notices {
    pub fn open(rank: u32) -> Self {
        world::with(|world| {
            let descriptor = world.open_descriptor(Descriptor::Doorbell { rung: false });
            world.obituaries[rank as usize].descriptor = Some(descriptor);
            world.show_unread(rank);
            Self(rank, descriptor)
        })
    }
}

impl DeathNotices for Notices {
    fn descriptor(&self) -> RawFd {
        self.1
    }

    fn arbitrates(&self) -> bool {
        world::with(|world| !world.is_silent())
    }

    fn read(&mut self) -> Option<Vec<u32>> {
        world::with(|world| {
            let unread = std::mem::take(&mut world.obituaries[self.0 as usize].unread);
            world.show_unread(self.0);
            Some(unread)
        })
    }
}
