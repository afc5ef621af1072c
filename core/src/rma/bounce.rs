//! Bounce buffers: memory that is registered once, through which short puts and gets reach the card.

use crate::Result;
use crate::datatype::Buffer;
use crate::net::{MemoryKey, Transport};
use crate::op::{Link, Region};

/// The sizes of the buffers, and how many of each a VCI may have.
const CLASSES: [(usize, usize); 2] = [(256, 4096), (16 << 10, 64)];
/// Buffers are made and registered this many bytes at a time.
const CHUNK: usize = 64 << 10;

pub struct Bounce {
    class: usize,
    memory: Buffer,
    pub region: Region,
}

impl Bounce {
    pub fn first(&self, bytes: usize) -> Buffer {
        self.memory.part(0..bytes)
    }
}

/// Its chunks stay registered until the netmod closes.
#[derive(Default)]
pub struct Bounces {
    chunks: Vec<Vec<u8>>,
    free: [Vec<Bounce>; CLASSES.len()],
    made: [usize; CLASSES.len()],
}

impl Bounces {
    /// `None` if so many bytes are too long, or all buffers are in use. `link` is always the same.
    pub fn take(&mut self, transport: &mut Transport, link: Link, bytes: usize) -> Result<Option<Bounce>> {
        let Some(class) = CLASSES.iter().position(|(size, _)| bytes <= *size) else { return Ok(None) };
        let (size, most) = CLASSES[class];
        if self.free[class].is_empty() && self.made[class] < most {
            let mut chunk = vec![0u8; CHUNK];
            // SAFETY: the chunk is kept, and only these buffers reach it.
            let whole = unsafe { Buffer::from_raw(chunk.as_mut_ptr(), CHUNK) };
            let Some(region) = transport.register(link, &whole, true, &mut MemoryKey::new())? else { return Ok(None) };
            let bounce = |at: usize| Bounce { class, memory: whole.part(at..at + size), region };
            self.free[class].extend((0..CHUNK).step_by(size).map(bounce));
            self.made[class] += CHUNK / size;
            self.chunks.push(chunk);
        }
        Ok(self.free[class].pop())
    }

    pub fn give_back(&mut self, bounce: Bounce) {
        self.free[bounce.class].push(bounce);
    }
}
