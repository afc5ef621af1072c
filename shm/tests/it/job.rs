//! Ranks for tests.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use weft_backend::instance::{Identity, Instance, Listener};
use weft_backend::registry::Plugin;
use weft_backend::settings::Settings;
use weft_backend::{Key, Peer, Sleep, Transfer};

pub const KEY: Key = Key { bytes: [7; 16] };
pub const LIMIT: Duration = Duration::from_secs(20);
pub type Variables<'a> = &'a [(&'a str, &'a str)];

pub fn peer(rank: usize) -> Peer {
    Peer(5 << 24 | rank as u64)
}

#[derive(Default)]
pub struct Seen {
    pub messages: Vec<(Peer, Vec<u8>)>,
    /// With the number of messages that came before.
    pub lost: Vec<(Peer, String, usize)>,
    /// Every message ends the caller's wait.
    pub hasty: bool,
}

impl Listener for Seen {
    fn message(&mut self, from: Peer, bytes: &[u8]) -> bool {
        self.messages.push((from, bytes.to_vec()));
        !self.hasty
    }
    fn drained(&mut self, _: Peer) {
        unreachable!()
    }
    fn completed(&mut self, _: u64) {
        unreachable!()
    }
    fn lost(&mut self, peer: Peer, cause: &str) {
        self.lost.push((peer, cause.into(), self.messages.len()));
    }
}

/// Among the variables, it tells the backend that ranks outnumber cores.
pub const OVERSUBSCRIBED: (&str, &str) = ("oversubscribed", "");

pub struct Rank {
    pub backend: Instance,
    pub seen: Seen,
}

impl Rank {
    pub fn open(own: Peer, size: usize, variables: Variables) -> Self {
        let settings =
            Arc::new(Settings::new(variables.iter().copied().filter(|pair| *pair != OVERSUBSCRIBED)).unwrap());
        assert!(settings.warnings().is_empty());
        let (job_size, node_size) = (size as u32, size as u32);
        let identity =
            Identity { own, job_size, node_size, key: KEY, crowded: variables.contains(&OVERSUBSCRIBED), settings };
        Self { backend: Instance::open(&Plugin::of::<weft_shm::Shm>(), identity).unwrap(), seen: Seen::default() }
    }

    pub fn try_send(&mut self, to: Peer, bytes: &[u8]) -> bool {
        let Some(room) = self.backend.reserve(to, bytes.len()).unwrap() else { return false };
        room.copy_from_slice(bytes);
        assert!(self.backend.commit(to, bytes.len()).unwrap());
        true
    }

    pub fn poll(&mut self) {
        self.backend.poll(&mut self.seen).unwrap();
    }

    pub fn arm(&mut self) -> i32 {
        match self.backend.arm().unwrap() {
            Sleep::On(descriptor) => descriptor,
            other => panic!("{other:?}"),
        }
    }

    /// Sleeps whenever it may, so a lost wake-up fails the test.
    pub fn until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        let began = Instant::now();
        while !done(self) {
            assert!(began.elapsed() < LIMIT, "no progress");
            let sleep = self.backend.arm().unwrap();
            if done(self) {
                return self.poll();
            }
            match sleep {
                Sleep::On(descriptor) => assert!(is_readable(descriptor, LIMIT), "never woken"),
                Sleep::Unsupported => std::thread::sleep(Duration::from_millis(1)),
                Sleep::Pending => {}
            }
            self.poll();
        }
    }

    pub fn send(&mut self, to: Peer, bytes: &[u8]) {
        self.until(|rank| rank.try_send(to, bytes));
    }
}

pub fn is_readable(descriptor: i32, within: Duration) -> bool {
    // SAFETY: the backend that gave the descriptor is open.
    let descriptor = unsafe { BorrowedFd::borrow_raw(descriptor) };
    poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], Some(&within.try_into().unwrap())).unwrap() == 1
}

/// Ranks in this process, all connected.
pub fn job(size: usize, variables: Variables) -> Vec<Rank> {
    let mut ranks: Vec<_> = (0..size).map(|rank| Rank::open(peer(rank), size, variables)).collect();
    for to in 0..size {
        let address = ranks[to].backend.address().unwrap();
        (0..size)
            .filter(|from| *from != to)
            .for_each(|from| ranks[from].backend.connect(peer(to), &address, KEY).unwrap());
    }
    ranks
}

pub fn pair(variables: Variables) -> [Rank; 2] {
    job(2, variables).try_into().ok().unwrap()
}

pub fn transfer(peer: Peer, local: &mut [u8], remote: u64) -> Transfer {
    let (key, length) = (std::ptr::dangling(), local.len());
    Transfer { peer, local: local.as_mut_ptr(), local_region: 0, remote, key, key_length: 0, length, token: 0 }
}

pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }
}

/// Bytes that differ with the seed and from place to place.
pub fn pattern(seed: usize, length: usize) -> Vec<u8> {
    let mut random = Random(seed as u64);
    let period: Vec<u8> = (0..length.min(251)).map(|_| random.below(256) as u8).collect();
    let mut bytes = period.repeat(length.div_ceil(251));
    bytes.truncate(length);
    bytes
}
