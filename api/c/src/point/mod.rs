//! Point-to-point calls. The core checks ranks and tags against the communicator; here only what C alone can get wrong.

pub mod buffered;
pub mod exchange;
pub mod partitioned;
pub mod plain;
pub mod probe;
pub mod receive;
pub mod send;

pub use probe::Message;
use weft_core::{Rank, Source, Tag};

use crate::{Error, Result, abi, error};

/// A destination, or `None` for `MPI_PROC_NULL`.
#[inline(always)]
pub fn destination(rank: i32) -> Result<Option<Rank>> {
    match rank {
        0.. => Ok(Some(Rank(rank as u32))),
        _ if rank == abi::PROC_NULL => Ok(None),
        _ => Err(bad_rank(rank)),
    }
}

#[inline(always)]
pub fn source(rank: i32) -> Result<Source> {
    match rank {
        0.. => Ok(Source::Rank(Rank(rank as u32))),
        _ if rank == abi::ANY_SOURCE => Ok(Source::Any),
        _ if rank == abi::PROC_NULL => Ok(Source::Nobody),
        _ => Err(bad_rank(rank)),
    }
}

#[inline(always)]
pub fn sent_tag(tag: i32) -> Result<Tag> {
    if tag >= 0 { Ok(Tag(tag)) } else { Err(bad_tag(tag)) }
}

/// A receive's tag, or `None` for `MPI_ANY_TAG`.
#[inline(always)]
pub fn wanted_tag(tag: i32) -> Result<Option<Tag>> {
    match tag {
        0.. => Ok(Some(Tag(tag))),
        _ if tag == abi::ANY_TAG => Ok(None),
        _ => Err(bad_tag(tag)),
    }
}

#[cold]
#[inline(never)]
fn bad_rank(rank: i32) -> Error {
    match rank == abi::ANY_SOURCE {
        true => error!(Rank, "rank {rank} is MPI_ANY_SOURCE, which only a receive can name"),
        false => error!(Rank, "rank {rank} does not exist: ranks are not negative"),
    }
}

#[cold]
#[inline(never)]
fn bad_tag(tag: i32) -> Error {
    match tag == abi::ANY_TAG {
        true => error!(Tag, "tag {tag} is MPI_ANY_TAG, which only a receive can name"),
        false => error!(Tag, "tag {tag} is not valid: tags run from 0 to {}", Tag::MAX),
    }
}
