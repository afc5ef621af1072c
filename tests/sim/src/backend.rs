//! The simulated backend as the core sees it. Its calls are the points at which another rank may run.

use std::ffi::CStr;
use std::ptr::NonNull;

use weft_backend::table::FEATURE_REMOTE_MEMORY;
use weft_backend::*;

use crate::schedule::{give_way, hesitate};
use crate::world::{self, NEAR, Place, World};

pub struct Simulated<const SIDE: usize> {
    own: Place,
    /// Whom `reserve` has lent bytes for, and those bytes.
    loan: Option<(Peer, Vec<u8>)>,
}

impl<const SIDE: usize> Simulated<SIDE> {
    /// Makes a call, after which others may run.
    fn call<T>(&mut self, call: impl FnOnce(&mut World, Place) -> Result<T>) -> Result<T> {
        let answer = self.call_at_once(call)?;
        hesitate();
        Ok(answer)
    }

    fn call_at_once<T>(&mut self, call: impl FnOnce(&mut World, Place) -> Result<T>) -> Result<T> {
        if self.loan.is_some() {
            return Err("another call came between `reserve` and `commit`".into());
        }
        world::with(|world| match world.seat(self.own.rank).dead {
            true => Err("this rank has been ended".into()),
            false => call(world, self.own),
        })
    }
}

impl<const SIDE: usize> Backend for Simulated<SIDE> {
    const NAME: &'static CStr = if SIDE == NEAR { c"sim-near" } else { c"sim-far" };

    fn open(services: Services) -> Result<(Self, Capabilities)> {
        world::with(|world| {
            let own = world.open(SIDE, services.own(), services.key());
            Ok((Self { own, loan: None }, world.fabric(own).can))
        })
    }

    fn address(&mut self) -> Result<Vec<u8>> {
        Ok([self.own.rank, self.own.instance as u32].map(u32::to_le_bytes).concat())
    }

    fn connect(&mut self, peer: Peer, address: &[u8], key: Key) -> Result<()> {
        let instance = address.strip_prefix(&peer.index().to_le_bytes()).and_then(|rest| rest.try_into().ok());
        let instance =
            u32::from_le_bytes(instance.ok_or_else(|| format!("that is not the address of {peer}"))?) as usize;
        self.call(|world, own| world.connect(own, Place { rank: peer.index(), side: SIDE, instance }, key))
    }

    fn reserve(&mut self, peer: Peer, length: usize) -> Result<Option<&mut [u8]>> {
        let room = self.call(|world, own| world.has_room(own, peer.index(), length))?;
        Ok(room.then(|| &mut self.loan.insert((peer, vec![0xdb; length])).1[..]))
    }

    fn commit(&mut self, peer: Peer, length: usize) -> Result<Outcome> {
        let loan = self.loan.take().filter(|(lent_to, bytes)| *lent_to == peer && (1..=bytes.len()).contains(&length));
        let (_, mut bytes) = loan.ok_or("`commit` does not fit the loan")?;
        bytes.truncate(length);
        self.call(|world, own| world.commit(own, peer.index(), bytes, None))
    }

    unsafe fn send_in_place(&mut self, peer: Peer, head: &[u8; table::HEAD], body: &[u8]) -> Result<Outcome> {
        let place = (body.as_ptr().expose_provenance(), body.len());
        self.call(|world, own| match world.has_room(own, peer.index(), head.len() + body.len())? {
            true => world.commit(own, peer.index(), head.into(), Some(place)),
            false => Ok(Outcome::Busy),
        })
    }

    fn poll(&mut self, events: &mut Events<'_>) -> Result<()> {
        match self.call_at_once(|world, own| world.poll(own, events))? {
            true => hesitate(),
            false => give_way(),
        }
        Ok(())
    }

    fn arm(&mut self) -> Result<Sleep> {
        self.call(|world, own| Ok(world.arm(own)))
    }

    fn close(self) {
        world::with(|world| world.close(self.own));
    }

    unsafe fn register(&mut self, base: *mut u8, length: usize, write: bool, key: &mut Vec<u8>) -> Result<Option<u64>> {
        let start = base.expose_provenance() as u64;
        self.call(|world, own| {
            let able = world.fabric(own).can.has(FEATURE_REMOTE_MEMORY);
            Ok(able.then(|| world.register(own, start..start + length as u64, write, key)).flatten())
        })
    }

    fn deregister(&mut self, region: u64) -> Result<()> {
        self.call_at_once(|world, _| world.deregister(region))
    }

    unsafe fn put(&mut self, transfer: &Transfer) -> Result<Outcome> {
        // SAFETY: this is the call that was given the transfer.
        self.call(|world, own| world.put(own, transfer, unsafe { transfer.key() }))
    }

    unsafe fn get(&mut self, transfer: &Transfer) -> Result<Outcome> {
        // SAFETY: this is the call that was given the transfer.
        self.call(|world, own| world.get(own, transfer, unsafe { transfer.key() }))
    }

    fn flush(&mut self, peer: Peer, token: u64) -> Result<Outcome> {
        self.call(|world, own| world.flush(own, peer.index(), token))
    }

    unsafe fn fetch_and_op(&mut self, atomic: &Atomic) -> Result<Outcome> {
        // SAFETY: this is the call that was given the operation.
        self.call(|world, own| world.atomic(own, atomic, unsafe { atomic.key() }))
    }

    unsafe fn compare_and_swap(&mut self, atomic: &Atomic) -> Result<Outcome> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.fetch_and_op(atomic) }
    }

    fn create_segment(&mut self, length: usize, name: &mut Vec<u8>) -> Result<Option<NonNull<u8>>> {
        self.call(|world, own| world.create_segment(own, length, name))
    }

    fn map_segment(&mut self, peer: Peer, name: &[u8], length: usize) -> Result<Option<NonNull<u8>>> {
        self.call(|world, own| world.map_segment(own, peer.index(), name, length))
    }

    unsafe fn unmap_segment(&mut self, base: NonNull<u8>, _: usize) -> Result<()> {
        world::with(|world| world.unmap_segment(base))
    }

    fn wake(&mut self, peer: Peer) -> Result<()> {
        self.call(|world, own| {
            let other = world.far_end(own, peer.index())?;
            world.wake(other);
            Ok(())
        })
    }

    fn team_create(&mut self, members: &[Peer], setup: &mut Vec<u8>) -> Result<Option<u64>> {
        self.call(|world, own| world.team_create(own, members, setup))
    }

    fn team_join(&mut self, team: u64, setups: &[u8]) -> Result<Outcome> {
        self.call(|world, own| world.team_join(own, team, setups))
    }

    unsafe fn team_start(&mut self, team: u64, collective: &Collective) -> Result<Outcome> {
        // SAFETY: the caller's promise is the same.
        self.call(|world, own| unsafe { world.team_start(own, team, collective) })
    }

    fn team_test(&mut self, team: u64) -> Result<Outcome> {
        self.call(|world, _| world.team_test(team))
    }

    fn team_destroy(&mut self, team: u64) -> Result<()> {
        world::with(|world| world.team_destroy(team))
    }
}
