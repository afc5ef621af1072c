//! Windows, notified access and channels, by mapped memory, remote memory or messages, as the backend allows.

use fastrand::Rng;
use weft_core::datatype::{Basic, Datatype, Recipe};
use weft_core::reduction::{Builtin, Op};
use weft_core::window::{Action, Assertions, Channel, Form, LockKind, Place, Placement, Window};
use weft_core::{Comm, Rank, Source, Tag};

use super::over;
use crate::Case;
use crate::case::{Verdict, ensure};
use crate::data::{pattern, same};

pub const CASES: &[Case] = &[
    Case::mpi("mpi/windows/puts-and-gets", 2, puts_and_gets),
    Case::mpi("mpi/windows/accumulates-and-locks", 3, accumulates_and_locks),
    Case::mpi("mpi/windows/attached-memory", 2, attached_memory),
    Case::mpi("mpi/windows/notified-access", 2, notified_access),
    Case::mpi("mpi/windows/channels", 3, channels),
];

const BYTE: &Datatype = Datatype::basic(Basic::Byte);
const LONG: &Datatype = Datatype::basic(Basic::Long);
/// In an order's own frame, in several frames, and past any usual eager limit.
const LENGTHS: [usize; 4] = [1, 600, 9001, 140_000];
const ROOM: usize = 140_100;

fn place(rank: u32, displacement: usize, count: usize, datatype: &Datatype) -> Place<'_> {
    Place { rank: Some(Rank(rank)), displacement: displacement as isize, count, datatype }
}

/// Runs `body` on a window that Weft allocates, and on one over this rank's own memory.
fn with_windows(world: &Comm, mut body: impl FnMut(&Window) -> Verdict) -> Verdict {
    // If the case fails, peers may go on accessing the memory, so it is then never freed.
    let own = Box::into_raw(vec![0u8; ROOM].into_boxed_slice());
    // SAFETY: the memory outlives its window, and a window is not used once it is freed.
    unsafe {
        for window in
            [Window::allocate(world, ROOM, 1, Placement::default())?, Window::create(world, own.cast(), ROOM, 1)?]
        {
            body(&window)?;
            window.free()?;
        }
        drop(Box::from_raw(own));
    }
    Ok(())
}

/// A copy of this rank's bytes, which no other rank is writing.
fn own_bytes(window: &Window, offset: usize, length: usize) -> Vec<u8> {
    // SAFETY: the cases stay within `ROOM`, and synchronise first.
    unsafe { std::slice::from_raw_parts(window.own_part().base.add(offset), length) }.to_vec()
}

fn puts_and_gets(world: &Comm, rng: &mut Rng) -> Verdict {
    let (own, other, plain) = (world.rank().0, 1 - world.rank().0, Assertions::default());
    with_windows(world, |window| {
        for length in LENGTHS {
            let (offset, label) = (rng.usize(..100), |rank: u32| length as u64 * 2 + u64::from(rank));
            let (mut out, mut back) = (pattern(label(own), length), vec![0; length]);
            window.fence(plain)?;
            window.put(&over(&mut out), place(other, offset, length, BYTE))?;
            window.fence(plain)?;
            same(
                format_args!("a put of {length} bytes"),
                &own_bytes(window, offset, length),
                &pattern(label(other), length),
            )?;
            window.post(world.group(), plain)?;
            window.start(world.group(), plain)?;
            window.get(&over(&mut back), place(other, offset, length, BYTE))?;
            let odd = Datatype::new(Recipe::Vector { count: length / 2, len: 1, stride: 2, old: BYTE.clone() })?;
            let mut sparse = vec![0; length / 2];
            window.get(&over(&mut sparse), place(other, offset + 1, 1, &odd))?;
            window.complete()?;
            same(format_args!("a get of {length} bytes"), &back, &out)?;
            same("a get with a stride", &sparse, &out.iter().copied().skip(1).step_by(2).collect::<Vec<_>>())?;
            window.wait()?;
        }
        Ok(())
    })
}

/// Array sums and single additions race on rank 0, and a counter on rank 1 is raised by get and put under a lock.
fn accumulates_and_locks(world: &Comm, _: &mut Rng) -> Verdict {
    const ROUNDS: i64 = 20;
    const SPAN: usize = 300;
    let (sum, all) = (&Op::builtin(Builtin::Sum), ROUNDS * i64::from(world.size()));
    with_windows(world, |window| {
        for _ in 0..ROUNDS {
            let (mut ones, mut before, mut counter) = ([1i64; SPAN], [0i64], [0i64]);
            window.lock_all(false)?;
            window.accumulate(&over(&mut ones), sum, None, place(0, 0, SPAN, LONG))?;
            window.accumulate(&over(&mut [1i64]), sum, Some(&over(&mut before)), place(0, 0, 1, LONG))?;
            window.unlock_all()?;
            ensure!(before[0] > 0, "a fetch-and-add overtook the sum before it");
            window.lock(Rank(1), LockKind::Exclusive, false)?;
            window.get(&over(&mut counter), place(1, 0, 1, LONG))?;
            window.flush(Rank(1))?;
            counter[0] += 1;
            window.put(&over(&mut counter), place(1, 0, 1, LONG))?;
            window.unlock(Rank(1))?;
        }
        world.barrier()?;
        let expected = match world.rank().0 {
            0 => [vec![2 * all], vec![all; SPAN - 1]].concat(),
            1 => vec![all],
            _ => vec![0],
        };
        same("the sums", &own_bytes(window, 0, 8 * expected.len()), bytemuck::cast_slice(&expected))
    })
}

/// Each round attaches other memory, so the origin's list of regions, and its keys, are out of date.
fn attached_memory(world: &Comm, _: &mut Rng) -> Verdict {
    let (window, own, other) = (Window::dynamic(world)?, world.rank().0, Rank(1 - world.rank().0));
    for length in LENGTHS {
        let (memory, mut out) = (world.process().allocate(length, 1, None)?, pattern(own.into(), length));
        // SAFETY: the memory stays until it is detached.
        unsafe { window.attach(memory, length) }?;
        let (mut own_address, mut address) = ([memory.expose_provenance()], [0usize]);
        let sent = world.start_send(&over(&mut own_address), Some(other), Tag(0), weft_core::Mode::Standard)?;
        world.receive(&over(&mut address), Source::Rank(other), None).into_result()?;
        world.process().wait(sent)?.into_result()?;
        window.lock(other, LockKind::Shared, false)?;
        window.put(&over(&mut out), place(other.0, address[0], length, BYTE))?;
        ensure!(
            window.put(&over(&mut out), place(other.0, address[0] + 1, length, BYTE)).is_err(),
            "a put past a region passed"
        );
        window.unlock(other)?;
        world.barrier()?;
        // SAFETY: the put has filled it.
        let seen = unsafe { std::slice::from_raw_parts(memory, length) };
        same("a put to attached memory", seen, &pattern(other.0.into(), length))?;
        window.detach(memory)?;
    }
    // SAFETY: it is not used again.
    Ok(unsafe { window.free() }?)
}

fn notified_access(world: &Comm, _: &mut Rng) -> Verdict {
    let (process, own, other) = (world.process(), world.rank().0, 1 - world.rank().0);
    with_windows(world, |window| {
        let arrival = window.notifications(Source::Any, None, 1)?;
        window.lock_all(true)?;
        for (tag, length) in (0..).map(Tag).zip(LENGTHS) {
            let (mut out, form) =
                (pattern((length as u32 + own).into(), length), Form { request: true, notification: Some(tag) });
            let put = window.access(Action::Put(&over(&mut out)), place(other, 0, length, BYTE), form)?;
            process.start_persistent(arrival)?;
            let status = process.wait(arrival)?.into_result()?;
            ensure!(status.tag == Some(tag), "notice {tag} came as {:?}", status.tag);
            same(
                "the data of a notice",
                &own_bytes(window, 0, length),
                &pattern((length as u32 + other).into(), length),
            )?;
            process.wait(put)?.into_result()?;
            world.barrier()?;
        }
        process.free(arrival)?;
        Ok(window.unlock_all()?)
    })
}

/// Along a line, so that nothing flows back to hold the first rank.
fn channels(world: &Comm, _: &mut Rng) -> Verdict {
    let own = world.rank().0;
    for length in LENGTHS {
        let (next, previous) = ((own + 1 < world.size()).then_some(Rank(own + 1)), own.checked_sub(1).map(Rank));
        let channel = Channel::create(world, next, previous, length, None)?;
        for step in 0..6 {
            // SAFETY: both buffers have `length` bytes, and are this rank's between steps.
            let received = unsafe {
                channel.send_buffer().copy_from(pattern((8 * step + own).into(), length).as_ptr(), length);
                channel.start()?;
                std::slice::from_raw_parts(channel.wait()?, length)
            };
            if let Some(Rank(previous)) = previous {
                world.process().progress()?;
                same(
                    format_args!("step {step} of a channel"),
                    received,
                    &pattern((8 * step + previous).into(), length),
                )?;
            }
        }
        // SAFETY: it is not used again.
        unsafe { channel.free() }?;
    }
    Ok(())
}
