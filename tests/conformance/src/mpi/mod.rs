//! The second level: MPI over the backend alone. A topic is one file with a list of cases, named below.

mod collectives;
mod matching;
mod migration;
mod rendezvous;
mod windows;

use weft_core::datatype::Buffer;
use weft_core::{Comm, Mode, Rank, Source, Status, Tag};

use crate::Case;
use crate::case::Verdict;
use crate::data::{pattern, same};

pub const TOPICS: &[&[Case]] =
    &[matching::CASES, migration::CASES, rendezvous::CASES, collectives::CASES, windows::CASES];

/// The case keeps the elements alive and untouched until the operation is complete, or the rank fails.
fn over<T: bytemuck::Pod>(elements: &mut [T]) -> Buffer {
    // SAFETY: as said above.
    unsafe { Buffer::over(elements) }
}

/// Sends the pattern of this label.
fn send(comm: &Comm, to: u32, tag: i32, label: u64, length: usize) -> Verdict {
    Ok(comm.send(&over(&mut pattern(label, length)), Some(Rank(to)), Tag(tag), Mode::Standard)?)
}

/// Receives what must be the pattern of this label.
fn expect(comm: &Comm, from: u32, tag: Option<i32>, label: u64, length: usize) -> Verdict<Status> {
    let mut bytes = vec![0; length + 1];
    let status = comm.receive(&over(&mut bytes), Source::Rank(Rank(from)), tag.map(Tag)).into_result()?;
    same(format_args!("message {label} from rank {from}"), &bytes[..status.bytes], &pattern(label, length))?;
    Ok(status)
}
