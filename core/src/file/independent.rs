//! One rank's own reads and writes.
//!
//! Small blocks that lie close together are sieved: the region around them moves in one system call. Writing that way
//! puts back the bytes in the gaps, so it is done only under a lock, and only when [`Locking`] knows that every write takes one.

use super::STAGE_BYTES;
use super::lock::{Claim, Locking};
use super::storage::Storage;
use super::view::Places;
use crate::Result;
use crate::datatype::{Buffer, Datatype};

/// A system call costs about as much as copying this many bytes.
const CALL_BYTES: usize = 2048;

/// The next part of an access: its blocks, which count from a file offset, and where it starts in the buffer.
struct Part {
    region: Datatype,
    offset: u64,
    done: usize,
}

impl Part {
    fn worth_sieving(&self) -> bool {
        let enough = (self.region.true_extent() as usize / CALL_BYTES).max(2);
        self.region.blocks(0..self.region.size()).nth(enough).is_some()
    }

    fn places(&self) -> Places<'_> {
        Places::of_region(self.offset, &self.region)
    }

    /// Runs `copy` on the part's blocks within `stage`, an image of the file from the part's offset on.
    fn within(&self, stage: &mut [u8], copy: impl FnOnce(&Buffer)) {
        assert!(self.region.true_extent() as usize <= stage.len());
        // SAFETY: the region starts at displacement zero and fits the stage, which outlives the buffer.
        copy(&unsafe { Buffer::new(stage.as_mut_ptr(), 1, &self.region) });
    }
}

/// Cuts ascending places into parts that each fit a stage.
fn parts(places: &Places<'_>) -> impl Iterator<Item = Result<Part>> {
    let mut blocks = places.blocks();
    let first = blocks.position();
    std::iter::from_fn(move || {
        let (start, done) = (blocks.peek()?, blocks.position() - first);
        let offset = places.origin + start as u64;
        Some(blocks.take_region(start, STAGE_BYTES).map(|region| Part { region, offset, done }))
    })
}

/// Reads until the end of the file, and returns how many bytes that were.
pub(super) fn read(storage: &Storage, places: &Places<'_>, buffer: &Buffer, locking: Locking) -> Result<usize> {
    if places.len == 0 {
        return Ok(0);
    }
    let _lock = if locking.atomic { storage.lock(places.span.clone(), Claim::Read)? } else { None };
    if places.is_contiguous() || !places.ascends {
        return read_blocks(storage, places, buffer, 0);
    }
    let (mut stage, mut total) = (Vec::new(), 0);
    for part in parts(places) {
        let part = part?;
        let got = if part.worth_sieving() {
            stage.resize(part.region.true_extent() as usize, 0);
            let present = storage.read(part.offset, &mut stage)?;
            let got = match present == stage.len() {
                true => part.region.size(),
                false => part.places().blocks().take_region(0, present)?.size(),
            };
            part.within(&mut stage, |blocks| buffer.copy_part(part.done, blocks, 0, got));
            got
        } else {
            read_blocks(storage, &part.places(), buffer, part.done)?
        };
        total += got;
        if got < part.region.size() {
            break;
        }
    }
    Ok(total)
}

pub(super) fn write(storage: &Storage, places: &Places<'_>, buffer: &Buffer, locking: Locking) -> Result<()> {
    if places.len == 0 {
        return Ok(());
    }
    let locks_parts = !locking.atomic && locking.locks_write(storage);
    let whole = if locking.atomic { storage.lock(places.span.clone(), Claim::Write)? } else { None };
    let claim = |span| if locks_parts { storage.lock(span, Claim::Advisory) } else { Ok(None) };
    if places.is_contiguous() || !places.ascends {
        let _lock = claim(places.span.clone())?;
        return write_blocks(storage, places, buffer, 0);
    }
    let mut stage = Vec::new();
    for part in parts(places) {
        let part = part?;
        let lock = claim(part.places().span)?;
        if (lock.is_some() || whole.is_some()) && part.worth_sieving() && locking.may_sieve(storage) {
            stage.resize(part.region.true_extent() as usize, 0);
            let present = storage.read(part.offset, &mut stage)?;
            stage[present..].fill(0);
            part.within(&mut stage, |blocks| blocks.copy_part(0, buffer, part.done, blocks.len()));
            storage.write(part.offset, &stage)?;
        } else {
            write_blocks(storage, &part.places(), buffer, part.done)?;
        }
    }
    Ok(())
}

/// The blocks as (file offset, length), those that touch joined.
fn extents(places: &Places<'_>) -> impl Iterator<Item = (u64, usize)> {
    let mut blocks = places.blocks().peekable();
    std::iter::from_fn(move || {
        let (start, mut len) = blocks.next()?;
        while let Some((_, more)) = blocks.next_if(|&(next, _)| next == start + len as isize) {
            len += more;
        }
        Some((places.origin + start as u64, len))
    })
}

fn read_blocks(storage: &Storage, places: &Places<'_>, buffer: &Buffer, start: usize) -> Result<usize> {
    if places.is_contiguous() {
        return storage.read_into(places.span.start, buffer, start..start + places.len);
    }
    let mut done = start;
    for (offset, len) in extents(places) {
        let got = storage.read_into(offset, buffer, done..done + len)?;
        done += got;
        if got < len {
            break;
        }
    }
    Ok(done - start)
}

fn write_blocks(storage: &Storage, places: &Places<'_>, buffer: &Buffer, mut done: usize) -> Result<()> {
    if places.is_contiguous() {
        return storage.write_from(places.span.start, buffer, done..done + places.len);
    }
    for (offset, len) in extents(places) {
        storage.write_from(offset, buffer, done..done + len)?;
        done += len;
    }
    Ok(())
}
