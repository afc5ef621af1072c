//! Windows, notified access and channels on the simulator: any layout of nodes, and any subset of the optional groups.

mod channels;
mod locks;
mod model;
mod notices;
mod offload;

use weft_core::datatype::{Basic, Buffer, Datatype};
use weft_core::window::{Place, Placement, Window};
use weft_core::{Comm, Rank, Result};

const LONG: &Datatype = Datatype::basic(Basic::Long);

/// The test keeps the cells alive and untouched until the access is complete.
fn over(cells: &mut [i64]) -> Buffer {
    // SAFETY: as said above.
    unsafe { Buffer::over(cells) }
}

/// Where a window's memory comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Memory {
    Allocated,
    Own,
    FromAllocMem,
    Attached,
    /// In two regions that touch, so that some accesses span both.
    AttachedFromAllocMem,
}

const MEMORIES: [Memory; 5] =
    [Memory::Allocated, Memory::Own, Memory::FromAllocMem, Memory::Attached, Memory::AttachedFromAllocMem];

/// A window of zeroed 64-bit cells.
struct Cells {
    window: Window,
    memory: Memory,
    base: *mut i64,
    count: usize,
    /// Each rank's displacement of its first cell, and the displacement from one cell to the next.
    first: Vec<i64>,
    step: isize,
}

impl Cells {
    fn new(world: &Comm, memory: Memory, count: usize) -> Result<Self> {
        let (bytes, mut first) = (8 * count, vec![0; world.size() as usize]);
        let mut base: *mut u8 = match memory {
            Memory::Allocated => std::ptr::null_mut(),
            Memory::Own | Memory::Attached => Box::into_raw(vec![0i64; count].into_boxed_slice()).cast(),
            Memory::FromAllocMem | Memory::AttachedFromAllocMem => world.process().allocate(bytes, 8, None)?,
        };
        // SAFETY: the memory has `bytes` bytes, and stays until `free`.
        let window = unsafe {
            (!base.is_null()).then(|| base.write_bytes(0, bytes));
            match memory {
                Memory::Allocated => Window::allocate(world, bytes, 8, Placement::default())?,
                Memory::Own | Memory::FromAllocMem => Window::create(world, base, bytes, 8)?,
                Memory::Attached | Memory::AttachedFromAllocMem => {
                    let (window, cut) =
                        (Window::dynamic(world)?, if memory == Memory::Attached { 0 } else { count / 2 * 8 });
                    window.attach(base.add(cut), bytes - cut)?;
                    (cut > 0).then(|| window.attach(base, cut)).transpose()?;
                    first[world.rank().0 as usize] = base.expose_provenance() as i64;
                    sum(world, &mut first)?;
                    window
                }
            }
        };
        if memory == Memory::Allocated {
            base = window.own_part().base;
        }
        let step = if first[0] == 0 { 1 } else { 8 };
        Ok(Self { window, memory, base: base.cast(), count, first, step })
    }

    fn place<'a>(&self, rank: u32, cell: usize, count: usize, datatype: &'a Datatype) -> Place<'a> {
        let displacement = self.first[rank as usize] as isize + cell as isize * self.step;
        Place { rank: Some(Rank(rank)), displacement, count, datatype }
    }

    /// This rank's cells, as they are now.
    fn own(&self) -> Vec<i64> {
        // SAFETY: they are this many, and no other rank runs meanwhile.
        unsafe { std::slice::from_raw_parts(self.base, self.count) }.to_vec()
    }

    fn free(self) -> Result<()> {
        // SAFETY: nothing uses the window or its memory afterwards, which came from where `memory` says.
        unsafe {
            self.window.free()?;
            match self.memory {
                Memory::Allocated => {}
                Memory::Own | Memory::Attached => {
                    drop(Box::from_raw(std::ptr::slice_from_raw_parts_mut(self.base, self.count)))
                }
                _ => self.window.comm().process().deallocate(self.base.cast())?,
            }
        }
        Ok(())
    }
}

/// Adds up all ranks' numbers, with messages alone.
fn sum(world: &Comm, numbers: &mut [i64]) -> Result<()> {
    use weft_core::{Mode, Source, Tag};
    if world.rank().0 != 0 {
        world.send(&over(numbers), Some(Rank(0)), Tag(0), Mode::Standard)?;
        return world.receive(&over(numbers), Source::Rank(Rank(0)), None).into_result().map(drop);
    }
    for rank in 1..world.size() {
        let mut theirs = numbers.to_vec();
        world.receive(&over(&mut theirs), Source::Rank(Rank(rank)), None).into_result()?;
        numbers.iter_mut().zip(theirs).for_each(|(ours, theirs)| *ours += theirs);
    }
    (1..world.size()).try_for_each(|rank| world.send(&over(numbers), Some(Rank(rank)), Tag(0), Mode::Standard))
}
