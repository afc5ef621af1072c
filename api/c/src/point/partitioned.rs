//! Partitioned sends and receives.

use weft_core::datatype::Buffer;

use super::{destination, sent_tag, source, wanted_tag};
use crate::{Address, Communicator, Handle, Info, Numbers, Out, Place, Request, Result, Type, error, rank::process};

fn whole(buf: Address, partitions: usize, count: usize, datatype: &Type) -> Result<Buffer> {
    let too_many = || error!(Count, "{partitions} partitions of {count} elements do not fit the address space");
    buf.buffer(partitions.checked_mul(count).ok_or_else(too_many)?, datatype)
}

fn mark_ready(request: Handle<Request>, partitions: impl IntoIterator<Item = usize>) -> Result {
    process()?.mark_ready(request.live_id()?, partitions).map_err(|error| request.misused(error))
}

pub fn MPI_Psend_init(
    buf: Address,
    partitions: usize,
    count: usize,
    datatype: &Type,
    dest: i32,
    tag: i32,
    comm: &Communicator,
    _info: Option<&Info>,
    request: Place<Request>,
) -> Result {
    let buffer = whole(buf, partitions, count, datatype)?;
    request.start(comm.comm.partitioned_send(&buffer, partitions, destination(dest)?, sent_tag(tag)?))
}

pub fn MPI_Precv_init(
    buf: Address,
    partitions: usize,
    count: usize,
    datatype: &Type,
    from: i32,
    tag: i32,
    comm: &Communicator,
    _info: Option<&Info>,
    request: Place<Request>,
) -> Result {
    let buffer = whole(buf, partitions, count, datatype)?;
    request.start(comm.comm.partitioned_receive(&buffer, partitions, source(from)?, wanted_tag(tag)?))
}

pub fn MPI_Pready(partition: usize, request: Handle<Request>) -> Result {
    mark_ready(request, [partition])
}

pub fn MPI_Pready_range(partition_low: usize, partition_high: usize, request: Handle<Request>) -> Result {
    mark_ready(request, partition_low..=partition_high)
}

pub fn MPI_Pready_list(length: usize, array_of_partitions: Numbers, request: Handle<Request>) -> Result {
    mark_ready(request, array_of_partitions.sizes(length)?)
}

pub fn MPI_Parrived(request: Handle<Request>, partition: usize, flag: Out) -> Result {
    flag.set(process()?.has_arrived(request.id()?, partition).map_err(|error| request.misused(error))?);
    Ok(())
}
