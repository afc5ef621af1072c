//! All the state of the job that this thread simulates, and its clock.

use std::cell::RefCell;
use std::collections::BTreeMap;

use fastrand::Rng;

use crate::launcher::Board;
use crate::memory::Memory;
use crate::messages::Port;
use crate::obituary::Line;
use crate::schedule::Seat;
use crate::system::Descriptor;
use crate::team::Teams;
use crate::{Fabric, Job};

/// Which of a rank's two backends.
pub const NEAR: usize = 0;
pub const FAR: usize = 1;

/// One instance of one backend of one rank.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Place {
    pub rank: u32,
    pub side: usize,
    /// Counts the rank's instances, of both sides, as they are opened.
    pub instance: usize,
}

type Event = Box<dyn FnOnce(&mut World)>;

pub struct World {
    pub job: Job,
    pub rng: Rng,
    /// The job's name.
    pub name: u64,
    pub now: u64,
    /// By time, and then by age.
    events: BTreeMap<(u64, u64), Event>,
    events_made: u64,
    pub seats: Vec<Seat>,
    /// The ranks that can run, but for the one that does.
    pub ready: Vec<u32>,
    pub running: u32,
    pub ports: Vec<Vec<Port>>,
    pub descriptors: Vec<Descriptor>,
    /// Threads that have been started, and have no coroutine yet.
    pub newborn: Vec<Box<dyn FnOnce()>>,
    pub memory: Memory,
    pub teams: Teams,
    pub board: Board,
    pub obituaries: Vec<Line>,
    /// The first thing that went wrong, other than a planned death and what follows from it.
    pub failure: Option<String>,
    pub digest: u64,
}

thread_local! {
    pub static WORLD: RefCell<Option<World>> = const { RefCell::new(None) };
}

/// `visit` must not let another rank run.
pub fn with<T>(visit: impl FnOnce(&mut World) -> T) -> T {
    WORLD.with_borrow_mut(|world| visit(world.as_mut().expect("only a simulated rank's own thread may call MPI")))
}

impl World {
    pub fn new(job: &Job) -> Self {
        let (mut rng, size) = (Rng::with_seed(job.seed), job.nodes.len());
        Self {
            job: job.clone(),
            name: rng.u64(..),
            rng,
            now: 0,
            events: BTreeMap::new(),
            events_made: 0,
            seats: (0..size).map(|_| Seat::new()).collect(),
            ready: (0..size as u32).collect(),
            running: 0,
            ports: (0..size).map(|_| Default::default()).collect(),
            descriptors: vec![Descriptor::Lifeline, Descriptor::Questions],
            newborn: Vec::new(),
            memory: Memory::default(),
            teams: Teams::default(),
            board: Board::new(size),
            obituaries: vec![Line::default(); size],
            failure: None,
            digest: 0,
        }
    }

    pub fn fabric(&self, place: Place) -> &Fabric {
        [&self.job.near, &self.job.far][place.side].as_ref().expect("only the job's backends are opened")
    }

    pub fn port(&mut self, place: Place) -> &mut Port {
        &mut self.ports[place.rank as usize][place.instance]
    }

    pub fn places_of(&self, rank: u32) -> impl Iterator<Item = Place> + use<> {
        self.ports[rank as usize].iter().map(|port| port.place).collect::<Vec<_>>().into_iter()
    }

    pub fn seat(&mut self, rank: u32) -> &mut Seat {
        &mut self.seats[rank as usize]
    }

    pub fn chance(&mut self, percent: u8) -> bool {
        percent > 0 && self.rng.u8(..100) < percent
    }

    /// When something that starts now arrives.
    pub fn arrival(&mut self, place: Place) -> u64 {
        self.now + self.rng.u64(..=self.fabric(place).delay)
    }

    /// Events for one time happen in the order of these calls.
    pub fn at(&mut self, time: u64, event: impl FnOnce(&mut Self) + 'static) {
        self.events_made += 1;
        self.events.insert((time, self.events_made), Box::new(event));
    }

    pub fn soon(&mut self, place: Place, event: impl FnOnce(&mut Self) + 'static) {
        let time = self.arrival(place);
        self.at(time, event);
    }

    /// Lets all happen that is due, and then time pass until a rank can run, if one ever can.
    pub fn advance(&mut self) {
        self.now += 1;
        while let Some(next) =
            self.events.first_entry().filter(|next| next.key().0 <= self.now || self.ready.is_empty())
        {
            let ((time, _), event) = next.remove_entry();
            self.now = self.now.max(time);
            event(self);
        }
    }

    /// Adds to the digest of the run.
    pub fn note(&mut self, word: u64) {
        self.digest = (self.digest ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
    }
}
