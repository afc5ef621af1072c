//! The simulated operating system: a clock of steps, descriptors, and threads that are coroutines.

use std::io;
use std::os::fd::RawFd;
use std::time::Duration;

use weft_core::system::{Doorbell, Join, System};

use crate::schedule::{self, Condition};
use crate::world::{self, Place, World};

const STEP: Duration = Duration::from_micros(10);
/// A sleep with a limit this long is not ended by it. Such a limit is a safety net, and would hide a lost wake-up.
const SAFETY_NET: Duration = Duration::from_millis(10);
/// The id of a rank's first thread. No real thread has one so high.
const FIRST_THREAD: u32 = 1 << 30;

/// What a number means to the rank that has it.
#[derive(Clone, Copy)]
pub enum Descriptor {
    Lifeline,
    Questions,
    Backend(Place),
    Doorbell { rung: bool },
}

pub const LIFELINE: RawFd = 0;
pub const QUESTIONS: RawFd = 1;

impl World {
    pub fn open_descriptor(&mut self, descriptor: Descriptor) -> RawFd {
        self.descriptors.push(descriptor);
        self.descriptors.len() as RawFd - 1
    }

    fn is_readable(&mut self, rank: u32, descriptor: RawFd) -> bool {
        match usize::try_from(descriptor).map(|index| self.descriptors[index]) {
            Ok(Descriptor::Lifeline) => self.is_cut_off(rank),
            Ok(Descriptor::Questions) => self.is_asked(rank),
            Ok(Descriptor::Backend(place)) => self.port(place).rung,
            Ok(Descriptor::Doorbell { rung }) => rung,
            Err(_) => false,
        }
    }
}

/// Only threads of its own rank ring it, and the scheduler looks at all of those whenever one gives way.
struct Bell(RawFd);

impl Bell {
    fn set(&self, rung: bool) {
        world::with(|world| world.descriptors[self.0 as usize] = Descriptor::Doorbell { rung });
    }
}

impl Doorbell for Bell {
    fn descriptor(&self) -> RawFd {
        self.0
    }

    fn ring(&self) {
        self.set(true);
    }

    fn drain(&self) {
        self.set(false);
    }
}

/// One rank's view of it.
pub struct Kernel(pub u32);

impl System for Kernel {
    fn now(&self) -> Duration {
        world::with(|world| STEP * world.now as u32)
    }

    fn yield_now(&self) {
        schedule::switch_threads(None);
    }

    fn poll(&self, descriptors: &mut [libc::pollfd], limit: Option<Duration>) {
        let rank = self.0;
        if limit != Some(Duration::ZERO) {
            let steps = limit.filter(|limit| *limit < SAFETY_NET).map(|limit| limit.div_duration_f32(STEP) as u64);
            let end = steps.map_or(u64::MAX, |steps| {
                world::with(|world| {
                    world.at(world.now + steps, move |world| world.unblock(rank));
                    world.now + steps
                })
            });
            let watched: Vec<RawFd> = descriptors.iter().map(|it| it.fd).collect();
            let is_over =
                move |world: &mut World| world.now >= end || watched.iter().any(|it| world.is_readable(rank, *it));
            schedule::switch_threads(Some(Condition::new(is_over)));
        }
        world::with(|world| descriptors.iter_mut().for_each(|it| it.revents = world.is_readable(rank, it.fd).into()));
    }

    fn doorbell(&self) -> io::Result<Box<dyn Doorbell>> {
        Ok(Box::new(Bell(world::with(|world| world.open_descriptor(Descriptor::Doorbell { rung: false })))))
    }

    fn spawn(&self, _: &str, body: Box<dyn FnOnce() + Send>) -> io::Result<Join> {
        let thread = schedule::spawn(body);
        Ok(Box::new(move || schedule::join(thread)))
    }

    fn thread(&self) -> u32 {
        FIRST_THREAD + world::with(|world| world.seat(self.0).current) as u32
    }

    fn threads(&self) -> Option<Vec<u32>> {
        Some(world::with(|world| {
            world.seat(self.0).live_threads().map(|thread| FIRST_THREAD + thread as u32).collect()
        }))
    }

    fn allowed_cores(&self) -> Vec<u16> {
        vec![self.0 as u16]
    }

    fn core_limit(&self) -> usize {
        if world::with(|world| world.job.oversubscribed) { 0 } else { usize::MAX }
    }
}
