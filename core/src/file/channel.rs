//! The messages of one collective call on a file.
//!
//! Several nonblocking calls may be under way, each taking its steps at its own pace, so they cannot share the
//! communicator's one sequence of collectives. Each call has tags of its own on the file's private communicator.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use bytemuck::{Pod, Zeroable};

use crate::datatype::Buffer;
use crate::deadlock::Purpose;
use crate::{Class, Comm, Error, Mode, Pending, Rank, Result, Source, Tag, error};

#[derive(Clone, Copy)]
pub(super) enum Content {
    Agreement,
    Layout,
    Data,
}

#[derive(Clone)]
pub(super) struct Channel {
    pub comm: Comm,
    /// The MPI function, or its blocking form.
    name: &'static str,
    first_tag: i32,
}

/// The classes that keep their meaning when a failure is passed to other ranks.
const CLASSES: [Class; 16] = {
    use Class::*;
    [
        Io,
        Access,
        Amode,
        Arg,
        BadFile,
        Conversion,
        Count,
        FileExists,
        FileInUse,
        NoMem,
        NoSpace,
        NoSuchFile,
        Quota,
        ReadOnly,
        Type,
        UnsupportedDatarep,
    ]
};

/// A rank's part in an agreement. It is as long in every call, so that ranks in different calls find that out.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Record {
    call: u32,
    complaint_len: u32,
    value: [u8; 24],
}

/// The same for the same text on every rank.
pub(super) fn fingerprint(text: &str) -> u32 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(text) as u32
}

/// Fails unless the ranks' values, in rank order, are all the same.
pub(super) fn all_same<T: PartialEq>(mut values: impl Iterator<Item = T>, what: &str) -> Result<()> {
    match values.next().and_then(|first| values.position(|value| value != first)) {
        Some(later) => Err(error!(NotSame, "ranks 0 and {} of the file differ in {what}", later + 1)),
        None => Ok(()),
    }
}

/// A send or receive, with any memory that it owns. The operation is declared first, so it ends first.
pub(super) struct Transfer<'a> {
    pending: Pending<'a>,
    bytes: Vec<u8>,
}

impl Transfer<'_> {
    /// Waits, and returns the memory that it owned.
    pub async fn finish(mut self) -> Result<Vec<u8>> {
        (&mut self.pending).await.into_result()?;
        Ok(self.bytes)
    }
}

fn lend(bytes: &mut [u8]) -> Buffer {
    // SAFETY: the callers put the vector, whose memory does not move with it, into the transfer that uses the buffer.
    unsafe { Buffer::over(bytes) }
}

impl Channel {
    /// The channel of the file's `call`th collective call.
    pub fn new(comm: &Comm, call: u32, name: &'static str) -> Self {
        Self { comm: comm.clone(), name, first_tag: (call << 2) as i32 & i32::MAX }
    }

    pub fn rank(&self) -> usize {
        self.comm.rank().0 as usize
    }

    pub fn size(&self) -> usize {
        self.comm.size() as usize
    }

    pub fn send(&self, to: usize, content: Content, buffer: &Buffer) -> Transfer<'_> {
        let request =
            self.comm.start_send(buffer, Some(Rank(to as u32)), Tag(self.first_tag + content as i32), Mode::Standard);
        Transfer { pending: self.comm.process().pending(request), bytes: Vec::new() }
    }

    pub fn receive(&self, from: usize, content: Content, buffer: &Buffer) -> Transfer<'_> {
        let request = self.comm.start_receive(
            buffer,
            Source::Rank(Rank(from as u32)),
            Some(Tag(self.first_tag + content as i32)),
        );
        Transfer { pending: self.comm.process().pending(request), bytes: Vec::new() }
    }

    pub fn send_bytes(&self, to: usize, content: Content, mut bytes: Vec<u8>) -> Transfer<'_> {
        Transfer { pending: self.send(to, content, &lend(&mut bytes)).pending, bytes }
    }

    pub fn receive_bytes(&self, from: usize, content: Content, len: usize) -> Transfer<'_> {
        let mut bytes = vec![0; len];
        Transfer { pending: self.receive(from, content, &lend(&mut bytes)).pending, bytes }
    }

    /// Every rank's record, in rank order, by Bruck's algorithm.
    async fn gather(&self, mut records: Vec<u8>) -> Result<Vec<u8>> {
        let (rank, size, each) = (self.rank(), self.size(), records.len());
        while records.len() < size * each {
            let distance = records.len() / each;
            let len = distance.min(size - distance) * each;
            let receive = self.receive_bytes((rank + distance) % size, Content::Agreement, len);
            let send = self.send_bytes((rank + size - distance) % size, Content::Agreement, records[..len].to_vec());
            records.extend(receive.finish().await?);
            send.finish().await?;
        }
        records.rotate_right(rank * each);
        Ok(records)
    }

    /// Every rank's value if all have one. Otherwise all fail: each with its own error, or else the lowest rank's.
    pub async fn agree<T: Pod>(&self, outcome: Result<T>) -> Result<Vec<T>> {
        let complaint = outcome.as_ref().err().map_or_else(Vec::new, |error| {
            let class = CLASSES.iter().position(|class| *class == error.class()).unwrap_or(0);
            [&[class as u8], error.to_string().as_bytes()].concat()
        });
        let mut own = Record { call: fingerprint(self.name), complaint_len: complaint.len() as u32, value: [0; 24] };
        if let Ok(value) = &outcome {
            own.value[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(value));
        }
        let records = self.gather(bytemuck::bytes_of(&own).into()).await?;
        let records = records.chunks(size_of::<Record>()).map(bytemuck::pod_read_unaligned::<Record>);
        if let Some(other) = records.clone().position(|record| record.call != own.call) {
            return Err(error!(NotSame, "rank {other} of the file is in a different collective call"));
        }
        let lengths = records.clone().map(|record| record.complaint_len as usize);
        let Some((failed, len)) = lengths.enumerate().find(|(_, len)| *len != 0) else {
            return Ok(records.map(|record| bytemuck::pod_read_unaligned(&record.value[..size_of::<T>()])).collect());
        };
        if failed == self.rank() {
            for other in (0..self.size()).filter(|other| *other != failed) {
                self.send_bytes(other, Content::Agreement, complaint.clone()).finish().await?;
            }
            return outcome.map(|_| Vec::new());
        }
        let complaint = self.receive_bytes(failed, Content::Agreement, len).finish().await?;
        let cause = format!("on rank {failed} of the file: {}", String::from_utf8_lossy(&complaint[1..]));
        outcome.and(Err(Error::new(CLASSES[usize::from(complaint[0])], cause)))
    }

    /// [`Channel::agree`], blocking.
    pub fn share<T: Pod + Send>(&self, outcome: Result<T>) -> Result<Vec<T>> {
        self.block_on(self.agree(outcome))
    }

    pub fn block_on<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.comm.block_in(&Purpose::Call(self.name, self.comm.context()), work)
    }

    /// Fails on all ranks unless all have the same value.
    pub fn require_same<T: Pod + Send + PartialEq>(&self, outcome: Result<T>, what: &str) -> Result<()> {
        all_same(self.share(outcome)?.iter(), what)
    }

    /// Rank 0 runs `work`, and every rank gets the outcome.
    pub fn lead<T: Pod + Send>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        Ok(self.share(if self.rank() == 0 { work() } else { Ok(T::zeroed()) })?[0])
    }
}
