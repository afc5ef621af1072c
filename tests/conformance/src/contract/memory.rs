//! Remote memory. Rank 0 acts on the memory of rank 1, which polls meanwhile.

use std::ptr::null_mut;

use rustix::mm::{MprotectFlags, mprotect};
use weft_backend::Transfer;
use weft_backend::table::FEATURE_REMOTE_MEMORY;

use super::sleep::linger;
use crate::case::{Verdict, ensure};
use crate::data::{lengths, pattern, same};
use crate::endpoint::{Endpoint, Wait};
use crate::stage::Stage;
use crate::{Case, Rule, Violation};

pub const CASES: &[Case] = &[
    Case::contract("contract/memory/gets-unaligned", Rule::Get, 2, gets).needing(FEATURE_REMOTE_MEMORY),
    Case::contract("contract/memory/puts-unaligned", Rule::Put, 2, puts).needing(FEATURE_REMOTE_MEMORY),
    Case::contract("contract/memory/flush-then-message", Rule::Flush, 2, flushes).needing(FEATURE_REMOTE_MEMORY),
    Case::contract("contract/memory/many-in-flight", Rule::Tokens, 2, in_flight).needing(FEATURE_REMOTE_MEMORY),
    Case::contract("contract/memory/regions", Rule::Regions, 2, regions).needing(FEATURE_REMOTE_MEMORY),
];

const LONGEST: usize = 2 << 20;
/// Bytes on both sides of a transfer, which must not change.
const MARGIN: usize = 128;

/// Registered memory, here or on a peer.
#[derive(Clone)]
pub struct Region {
    pub number: u64,
    pub address: u64,
    pub key: Vec<u8>,
}

#[derive(Clone, Copy)]
enum Way {
    Put,
    Get,
}

impl Endpoint<'_> {
    /// The case keeps the bytes until it has deregistered them, or fails.
    pub fn register(&mut self, bytes: *mut [u8], writable: bool) -> Verdict<Region> {
        let (mut key, length) = (Vec::new(), bytes.len());
        // SAFETY: as said above; a rank that fails does nothing more.
        let number = unsafe { self.backend.register(bytes.cast(), length, writable, &mut key) }?;
        let seen = format!("`register` refused {length} bytes of ordinary memory");
        let number = number.ok_or(Violation { rule: Some(Rule::Claims), seen })?;
        let (written, most) = (key.len(), self.can.max_key);
        ensure!(Rule::Regions => written <= most, "`register` wrote a key of {written} bytes, and max_key is {most}");
        Ok(Region { number, address: bytes.cast::<u8>().expose_provenance() as u64, key })
    }

    /// Every rank shows a region, and gets that of rank `of`.
    pub fn trade(&mut self, own: &Region, of: u32) -> Verdict<Region> {
        let note = &self.exchange(&[&own.address.to_le_bytes()[..], &own.key].concat())?[of as usize];
        Ok(Region { number: 0, address: u64::from_le_bytes(note[..8].try_into()?), key: note[8..].into() })
    }

    /// Ends a case that has one region.
    pub fn finish_with(mut self, region: &Region) -> Verdict {
        self.meet()?;
        self.backend.deregister(region.number)?;
        self.finish()
    }

    /// Starts a transfer with rank 1, between offsets in two regions.
    fn transfer(
        &mut self,
        way: Way,
        here: (&Region, usize),
        there: (&Region, usize),
        length: usize,
        token: u64,
    ) -> Verdict {
        // The key need not outlive the call.
        let mut key = there.0.key.clone();
        let transfer = Transfer {
            peer: self.peer(1)?,
            local: std::ptr::with_exposed_provenance_mut(here.0.address as usize + here.1),
            local_region: here.0.number,
            remote: there.0.address + there.1 as u64,
            key: key.as_ptr(),
            key_length: key.len(),
            length,
            token,
        };
        match way {
            // SAFETY: each case stays within its regions, and keeps them until its transfers have ended.
            Way::Put => self.start("a put", token, |backend| Ok(unsafe { backend.put(&transfer) }?))?,
            // SAFETY: as above.
            Way::Get => self.start("a get", token, |backend| Ok(unsafe { backend.get(&transfer) }?))?,
        }
        key.fill(0xff);
        std::hint::black_box(key);
        Ok(())
    }

    fn flush(&mut self) -> Verdict {
        let (peer, token) = (self.peer(1)?, u64::MAX);
        let taken = self.try_start("a flush", token, |backend| Ok(backend.flush(peer, token)?))?;
        ensure!(Rule::Flush => taken, "a flush was refused, though a put to that peer was taken");
        self.complete("a flush")
    }
}

fn transfer_lengths(end: &Endpoint<'_>) -> Vec<usize> {
    let most = if end.can.max_transfer <= 8 * LONGEST { end.can.max_transfer } else { LONGEST };
    lengths(17, &[end.can.max_message, end.can.split_from], most)
}

/// The margins, and `data` somewhat after the first of them.
fn framed(offset: usize, data: &[u8]) -> Vec<u8> {
    [&vec![0x55; offset], data, &[0x55; MARGIN]].concat()
}

fn gets(stage: &Stage<'_>) -> Verdict {
    let (mut end, mut rng) = (stage.join()?, stage.rng());
    let lengths = transfer_lengths(&end);
    let source = pattern(1, lengths[lengths.len() - 1] + 2 * MARGIN);
    let mut memory = source.clone();
    let own = end.register(&mut memory[..], stage.rank == 0)?;
    let theirs = end.trade(&own, 1)?;
    for length in lengths.into_iter().filter(|_| stage.rank == 0) {
        let (here, there) = (rng.usize(..MARGIN), rng.usize(..MARGIN));
        memory[..here + length + MARGIN].fill(0x55);
        end.transfer(Way::Get, (&own, here), (&theirs, there), length, 1)?;
        end.complete("a get")?;
        let what = format_args!("after a get of {length} bytes to offset {here}");
        same(what, &memory[..here + length + MARGIN], &framed(here, &source[there..][..length]))?;
    }
    end.finish_with(&own)
}

fn puts(stage: &Stage<'_>) -> Verdict {
    let (mut end, mut rng) = (stage.join()?, stage.rng());
    let lengths = transfer_lengths(&end);
    let mut memory = vec![0x55; lengths[lengths.len() - 1] + 2 * MARGIN];
    let own = end.register(&mut memory[..], stage.rank == 1)?;
    let theirs = end.trade(&own, 1)?;
    for length in lengths {
        let (here, there, data) = (rng.usize(..MARGIN), rng.usize(..MARGIN), pattern(length as u64, length));
        if stage.rank == 0 {
            memory[here..][..length].copy_from_slice(&data);
            end.transfer(Way::Put, (&own, here), (&theirs, there), length, 1)?;
            end.complete("a put")?;
            memory[here..][..length].fill(0xaa);
            end.flush()?;
            end.send(1, 8)?;
            end.expect(1, 8)?;
        } else {
            end.expect(0, 8)?;
            let touched = &mut memory[..there + length + MARGIN];
            same(format_args!("after a put of {length} bytes to offset {there}"), touched, &framed(there, &data))?;
            touched.fill(0x55);
            end.send(0, 8)?;
        }
    }
    end.finish_with(&own)
}

/// The flush begins while the puts are still in flight, and a message follows it at once.
fn flushes(stage: &Stage<'_>) -> Verdict {
    const PUTS: usize = 16;
    let mut end = stage.join()?;
    let longest = end.can.max_transfer.min(64 << 10);
    let mut memory = vec![0; PUTS * longest];
    let own = end.register(&mut memory[..], true)?;
    let theirs = end.trade(&own, 1)?;
    for round in 0..20 {
        let length = if round % 2 == 0 { longest } else { 8 };
        let data = pattern(round, PUTS * length);
        if stage.rank == 0 {
            memory[..data.len()].copy_from_slice(&data);
            for put in 0..PUTS {
                end.transfer(Way::Put, (&own, put * length), (&theirs, put * length), length, put as u64)?;
            }
            end.flush()?;
            end.send(1, 8)?;
            end.expect(1, 8)?;
        } else {
            end.expect(0, 8)?;
            same(format_args!("after {PUTS} puts of {length} bytes and a flush"), &memory[..data.len()], &data)?;
            end.send(0, 8)?;
        }
    }
    end.finish_with(&own)
}

/// Rank 0 sleeps while it waits, and rank 1 begins to poll late. Tokens use all 64 bits.
fn in_flight(stage: &Stage<'_>) -> Verdict {
    const TRANSFERS: usize = 600;
    let (mut end, mut rng) = (stage.join()?, stage.rng());
    let length = end.can.max_transfer.min(1000);
    let before = |rank: u64| pattern(rank, TRANSFERS * length);
    let mut memory = before(stage.rank.into());
    let own = end.register(&mut memory[..], true)?;
    let theirs = end.trade(&own, 1)?;
    let ways: Vec<Way> = (0..TRANSFERS).map(|_| if rng.bool() { Way::Put } else { Way::Get }).collect();
    if stage.rank == 0 {
        end.wait = Wait::Sleeping;
        for (number, way) in ways.iter().enumerate() {
            let (at, token) = (number * length, (number as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15));
            end.transfer(*way, (&own, at), (&theirs, at), length, token)?;
        }
        end.complete("the puts and gets")?;
        end.flush()?;
        end.wait = Wait::Polling;
    } else {
        linger(stage);
    }
    end.meet()?;
    let sides = [before(0), before(1)];
    let blocks = ways.iter().enumerate().map(|(number, way)| &sides[*way as usize][number * length..][..length]);
    same("after many puts and gets", &memory, &blocks.collect::<Vec<_>>().concat())?;
    end.finish_with(&own)
}

/// Each round maps new pages at the same address, which a cache of registrations must notice. Rank 1's are read-only,
/// and a region that overlaps the one in use is closed first.
fn regions(stage: &Stage<'_>) -> Verdict {
    const BYTES: usize = 256 << 10;
    let (mut end, mut base) = (stage.join()?, null_mut::<std::ffi::c_void>());
    let length = end.can.max_transfer.min(BYTES / 2);
    for round in 0..6 {
        let data = pattern(round, BYTES);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | if base.is_null() { 0 } else { libc::MAP_FIXED };
        // SAFETY: the address is the kernel's choice, or that of the last round's pages, which are no longer used.
        let memory = unsafe {
            // A cache sees only the calls that go through the C library.
            base = libc::mmap(base, BYTES, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
            ensure!(base != libc::MAP_FAILED, "cannot map memory: {}", std::io::Error::last_os_error());
            if stage.rank == 1 {
                base.cast::<u8>().copy_from(data.as_ptr(), BYTES);
                mprotect(base, BYTES, MprotectFlags::READ)?;
            }
            std::ptr::slice_from_raw_parts_mut(base.cast::<u8>(), BYTES)
        };
        let inner = std::ptr::slice_from_raw_parts_mut(memory.cast::<u8>().wrapping_add(1001), length);
        let [first, own, twin] = [memory, inner, inner].map(|bytes| end.register(bytes, stage.rank == 0));
        let own = own?;
        end.backend.deregister(first?.number)?;
        end.backend.deregister(twin?.number)?;
        let theirs = end.trade(&own, 1)?;
        if stage.rank == 0 {
            end.transfer(Way::Get, (&own, 0), (&theirs, 0), length, 1)?;
            end.complete("a get")?;
            // SAFETY: the pages are mapped, and the get has ended.
            let got = unsafe { &*inner };
            same(format_args!("a get from mapping {round} at one address"), got, &data[1001..][..length])?;
        }
        end.meet()?;
        end.backend.deregister(own.number)?;
    }
    // SAFETY: they were mapped above, and are no longer used.
    unsafe { libc::munmap(base, BYTES) };
    end.finish()
}
