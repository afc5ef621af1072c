//! The rules for accelerators, and a case for each. A test keeps docs/writing-an-accelerator.md in step with them.

use std::ptr::with_exposed_provenance_mut;
use std::thread;

use fastrand::Rng;
use rustix::mm::{self, MapFlags, ProtFlags};
use weft_backend::accelerator::instance::Instance;
use weft_backend::accelerator::{Allocation, Direction, Rows};

use super::Case;
use super::neighbour::{Neighbour, Order};
use crate::case::{Verdict, ensure};

macro_rules! cases {
    ($($body:ident $name:literal $rule:literal)*) => {
        pub const CASES: &[Case] = &[$(Case { name: $name, rule: $rule, body: $body }),*];
    };
}

cases! {
    devices "open/devices" "On a usable machine there is a device. The first of the kinds has no restrictor, and the others restrict it."
    host "classify/host" "`classify` refuses the host's memory, before the driver has started and after."
    inside "classify/inside" "Every address of an allocation gives that allocation, whose `device` is not 0."
    ids "classify/ids" "No two allocations ever have one `id`, and one that is freed is not found again."
    blocks "copy/blocks" "A copy of any length and alignment, in any direction, writes its bytes and no others."
    rows "copy/rows" "A copy of rows with any pitches writes its rows, and leaves the gaps."
    events "copy/events" "When `test` answers `DONE`, all of the event's copies have ended. Events may be tested in any order."
    threads "copy/threads" "Any thread may make any call, at the same time as others, and test an event of another's."
    pinned "pin/host" "Pinned memory stays the host's, and copies reach it."
    shared "share/contents" "Another process that maps an allocation reads what it holds at the time, from its first byte."
    reused "share/reuse" "The handle of a new allocation maps that one, even at the address of one that was shared and freed."
    exported "export/descriptor" "An exported descriptor is open, and covers the allocation from its offset on."
}

type Outcome = Verdict<Option<&'static str>>;

const MIB: usize = 1 << 20;

pub fn block(to: usize, from: usize, width: usize) -> Rows {
    let (to, from) = (with_exposed_provenance_mut(to), with_exposed_provenance_mut(from));
    Rows { to, from, width, count: 1, to_pitch: width, from_pitch: width }
}

/// Every case copies only within memory of its own, which it keeps until the copy has ended.
fn start(accelerator: &Instance, device: u64, direction: Direction, copies: &[Rows]) -> Verdict<u64> {
    // SAFETY: as said above.
    Ok(unsafe { accelerator.copy(device, direction, copies) }?)
}

fn wait(accelerator: &Instance, device: u64, event: u64) -> Verdict {
    // SAFETY: the event came from `start`, and is waited for once.
    while !unsafe { accelerator.test(device, event) }? {
        thread::yield_now();
    }
    Ok(())
}

pub fn copy(accelerator: &Instance, device: u64, direction: Direction, copies: &[Rows]) -> Verdict {
    wait(accelerator, device, start(accelerator, device, direction, copies)?)
}

fn noise(rng: &mut Rng, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    rng.fill(&mut bytes);
    bytes
}

fn address(bytes: &mut [u8]) -> usize {
    bytes.as_mut_ptr().expose_provenance()
}

fn same(what: &str, found: &[u8], wanted: &[u8]) -> Verdict {
    match found.iter().zip(wanted).position(|(found, wanted)| found != wanted) {
        Some(at) => Err(format!("{what}: byte {at} is {:#04x}, and should be {:#04x}", found[at], wanted[at]).into()),
        None => Ok(()),
    }
}

/// An allocation, and what it should hold.
pub struct Memory<'a> {
    accelerator: &'a Instance,
    pub made: Allocation,
    model: Vec<u8>,
}

impl<'a> Memory<'a> {
    pub fn new(accelerator: &'a Instance, contents: Vec<u8>) -> Verdict<Self> {
        let made = accelerator.allocate(0, contents.len())?;
        ensure!(made.length >= contents.len(), "`allocate` gave {made:x?} for {} bytes", contents.len());
        let mut memory = Self { accelerator, made, model: Vec::new() };
        memory.write(contents).map(|()| memory)
    }

    fn write(&mut self, contents: Vec<u8>) -> Verdict {
        self.model = contents;
        let all = block(self.made.base, address(&mut self.model), self.model.len());
        copy(self.accelerator, self.made.device, Direction::ToDevice, &[all])
    }

    pub fn read(&self) -> Verdict<Vec<u8>> {
        let mut bytes = vec![0; self.model.len()];
        let all = block(address(&mut bytes), self.made.base, self.model.len());
        copy(self.accelerator, self.made.device, Direction::ToHost, &[all]).map(|()| bytes)
    }
}

impl Drop for Memory<'_> {
    fn drop(&mut self) {
        // SAFETY: its copies have ended, unless the case has failed. `ids` checks that freeing works.
        drop(unsafe { self.accelerator.free(&self.made) });
    }
}

fn devices(accelerator: &Instance, _: &mut Rng) -> Outcome {
    let kinds = accelerator.plugin().kinds();
    let restricts = |kind: &String| kind.strip_prefix(&kinds[0]).is_some_and(|rest| rest.starts_with(':'));
    ensure!(
        !kinds[0].is_empty() && !kinds[0].contains(':') && kinds[1..].iter().all(restricts),
        "its kinds are {kinds:?}"
    );
    ensure!(accelerator.count_devices()? > 0, "it finds no device");
    Ok(None)
}

fn host(accelerator: &Instance, _: &mut Rng) -> Outcome {
    let (mut stack, mut small, mut large) = ([0; 8], vec![0; 8], vec![0; 64 * MIB]);
    let places = [
        ("the stack", address(&mut stack)),
        ("a small block of the heap", address(&mut small)),
        ("a large block of the heap", address(&mut large)),
        ("a constant", CASES.as_ptr().addr()),
    ];
    let check = || {
        places.iter().try_for_each(|(what, at)| match accelerator.classify(*at)? {
            Some(found) => Err(format!("it takes {what} for {found:x?}").into()),
            None => Ok(()),
        })
    };
    check().and_then(|()| Memory::new(accelerator, vec![0; MIB])).and_then(|_memory| check()).map(|()| None)
}

fn inside(accelerator: &Instance, rng: &mut Rng) -> Outcome {
    let all = [1, 100, 4097, 3 * MIB + 5].map(|length| Memory::new(accelerator, vec![0; length]));
    for memory in all.into_iter().collect::<Verdict<Vec<_>>>()? {
        let (made, length) = (memory.made, memory.model.len());
        ensure!(made.device != 0, "the device of {made:x?} is 0");
        for offset in [0, rng.usize(..length), length - 1] {
            let found = accelerator.classify(made.base + offset)?;
            ensure!(found == Some(made), "byte {offset} of {made:x?} is classified as {found:x?}");
        }
    }
    Ok(None)
}

fn ids(accelerator: &Instance, _: &mut Rng) -> Outcome {
    let mut seen = Vec::new();
    for _ in 0..10 {
        let pair = [accelerator.allocate(0, 4 * MIB)?, accelerator.allocate(0, 4 * MIB)?];
        for made in pair {
            let id = accelerator.classify(made.base)?.ok_or("an allocation is taken for the host's")?.id;
            ensure!(!seen.contains(&id), "an allocation at {:#x} has id {id}, as an earlier one had", made.base);
            seen.push(id);
            // SAFETY: nothing has used it.
            unsafe { accelerator.free(&made) }?;
            ensure!(accelerator.classify(made.base)?.is_none_or(|it| it.id != id), "{made:x?} is found after `free`");
        }
    }
    Ok(None)
}

/// Copies of random shapes in each direction, compared with the same on the host.
fn random_copies(accelerator: &Instance, rng: &mut Rng, most_rows: usize, rounds: usize) -> Outcome {
    const ROOM: usize = 200_000;
    let (mut one, other) = (Memory::new(accelerator, noise(rng, ROOM))?, Memory::new(accelerator, noise(rng, ROOM))?);
    for direction in [Direction::ToDevice, Direction::ToHost, Direction::WithinDevice].repeat(rounds) {
        let count = rng.usize(1..=most_rows);
        let widest = (ROOM / count / 2).min(1 << rng.u32(..18));
        let width = rng.usize(1..=widest);
        let [(to, to_pitch), (from, from_pitch)] = [(); 2].map(|()| {
            let pitch = if count == 1 || rng.u8(..4) == 0 { width } else { width + rng.usize(..=widest) };
            (rng.usize(..=ROOM - (count - 1) * pitch - width), pitch)
        });
        let mut host = noise(rng, ROOM);
        let (mut wanted, source, to_base, from_base) = match direction {
            Direction::ToDevice => (one.model.clone(), host.clone(), one.made.base, address(&mut host)),
            Direction::ToHost => (host.clone(), one.model.clone(), address(&mut host), one.made.base),
            Direction::WithinDevice => (one.model.clone(), other.model.clone(), one.made.base, other.made.base),
        };
        for row in 0..count {
            wanted[to + row * to_pitch..][..width].copy_from_slice(&source[from + row * from_pitch..][..width]);
        }
        let rows = Rows { count, to_pitch, from_pitch, ..block(to_base + to, from_base + from, width) };
        copy(accelerator, one.made.device, direction, &[rows])?;
        let what = format!("{direction:?}, {count} rows of {width} bytes, {to_pitch} apart from byte {to} on");
        if direction == Direction::ToHost {
            same(&what, &host, &wanted)?;
        } else {
            same(&what, &one.read()?, &wanted)?;
            one.model = wanted;
        }
    }
    Ok(None)
}

fn blocks(accelerator: &Instance, rng: &mut Rng) -> Outcome {
    random_copies(accelerator, rng, 1, 12)
}

fn rows(accelerator: &Instance, rng: &mut Rng) -> Outcome {
    random_copies(accelerator, rng, 300, 12)
}

/// Pages that last as long as the process, and whether the accelerator has pinned them.
fn pinned_pages(accelerator: &Instance, device: u64, length: usize) -> Verdict<(&'static mut [u8], bool)> {
    // SAFETY: the kernel chooses the address, and the pages are never freed.
    unsafe {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        let base = mm::mmap_anonymous(std::ptr::null_mut(), length, access, MapFlags::PRIVATE)?.cast();
        Ok((std::slice::from_raw_parts_mut(base, length), accelerator.pin(device, base, length)?))
    }
}

/// Copies to memory that is not pinned tend to end within their call, and would show nothing.
fn events(accelerator: &Instance, rng: &mut Rng) -> Outcome {
    const PART: usize = MIB / 2;
    let memory = Memory::new(accelerator, noise(rng, 8 * PART))?;
    let Allocation { device, base, .. } = memory.made;
    let (host, _) = pinned_pages(accelerator, device, 8 * PART)?;
    let to = address(host);
    let part = |index: usize| block(to + index * PART, base + index * PART, PART);
    let pair = |first| Ok((first, start(accelerator, device, Direction::ToHost, &[part(first), part(first + 1)])?));
    let started = (0..8).step_by(2).map(pair).collect::<Verdict<Vec<_>>>()?;
    for (first, event) in [1, 3, 0, 2].map(|index| started[index]) {
        wait(accelerator, device, event)?;
        let bytes = first * PART..(first + 2) * PART;
        let last = host[bytes.end - 1];
        same("the last byte of an event that has ended", &[last], &memory.model[bytes.end - 1..])?;
        same("an event that has ended", &host[bytes.clone()], &memory.model[bytes])?;
    }
    Ok(None)
}

fn threads(accelerator: &Instance, rng: &mut Rng) -> Outcome {
    let memory = Memory::new(accelerator, noise(rng, MIB))?;
    let (Allocation { device, base, .. }, mut host) = (memory.made, vec![0; MIB]);
    let event = start(accelerator, device, Direction::ToHost, &[block(address(&mut host), base, MIB)])?;
    thread::scope(|scope| {
        let tester = scope.spawn(|| wait(accelerator, device, event));
        let others = [(); 3].map(|()| rng.fork()).map(|mut rng| {
            let memory = &memory;
            scope.spawn(move || {
                ensure!(accelerator.classify(base)? == Some(memory.made), "a new thread does not find an allocation");
                same("a copy in a new thread", &memory.read()?, &memory.model)?;
                random_copies(accelerator, &mut rng, 10, 2).map(drop)
            })
        });
        others.into_iter().chain([tester]).try_for_each(|thread| thread.join().map_err(|_| "a thread panicked")?)
    })?;
    same("an event that another thread has tested", &host, &memory.model).map(|()| None)
}

fn pinned(accelerator: &Instance, rng: &mut Rng) -> Outcome {
    let memory = Memory::new(accelerator, noise(rng, MIB))?;
    let (host, true) = pinned_pages(accelerator, memory.made.device, MIB)? else { return Ok(Some("pin")) };
    ensure!(accelerator.classify(address(host))?.is_none(), "it takes pinned memory for a device's");
    copy(accelerator, memory.made.device, Direction::ToHost, &[block(address(host), memory.made.base, MIB)])?;
    same("a copy to pinned memory", host, &memory.model).map(|()| None)
}

fn shared(accelerator: &Instance, rng: &mut Rng) -> Outcome {
    let mut neighbour = Neighbour::start()?;
    // A driver carves small allocations from a larger one, and must still map each from its own start.
    let all = [1000, 1000, MIB + 3].map(|length| Memory::new(accelerator, noise(rng, length)));
    for memory in &mut all.into_iter().collect::<Verdict<Vec<_>>>()? {
        let Some(handle) = accelerator.share(&memory.made)? else { return Ok(Some("share")) };
        let length = memory.model.len();
        neighbour.ask(&Order::Map(handle))?;
        same("a new mapping", &neighbour.ask(&Order::Read(length))?, &memory.model)?;
        memory.write(noise(rng, length))?;
        ensure!(accelerator.share(&memory.made)?.is_some(), "it refuses to share an allocation a second time");
        same("a mapping of what has changed", &neighbour.ask(&Order::Read(length))?, &memory.model)?;
        neighbour.ask(&Order::Unmap)?;
    }
    Ok(None)
}

fn reused(accelerator: &Instance, rng: &mut Rng) -> Outcome {
    const READ: usize = 4096;
    let mut neighbour = Neighbour::start()?;
    let contents: Vec<_> = (0..4).map(|_| noise(rng, 2 * MIB)).collect();
    for contents in &contents {
        let memory = Memory::new(accelerator, contents.clone())?;
        let Some(handle) = accelerator.share(&memory.made)? else { return Ok(Some("share")) };
        neighbour.ask(&Order::Map(handle))?;
        same("the mapping of a new allocation", &neighbour.ask(&Order::Read(READ))?, contents)?;
        drop(memory);
        neighbour.ask(&Order::Unmap)?;
    }
    Ok(None)
}

fn exported(accelerator: &Instance, _: &mut Rng) -> Outcome {
    let memory = Memory::new(accelerator, vec![0; 2 * MIB + 100])?;
    let Some((descriptor, offset)) = accelerator.export_to_card(&memory.made)? else {
        return Ok(Some("export_to_card"));
    };
    // This is how a dma-buf tells its size. The descriptor is not closed, in case it is none.
    let size = rustix::fs::seek(&*std::mem::ManuallyDrop::new(descriptor), rustix::fs::SeekFrom::End(0))? as usize;
    ensure!(offset + memory.made.length <= size, "{:x?} lies at byte {offset} of a descriptor of {size}", memory.made);
    Ok(None)
}
