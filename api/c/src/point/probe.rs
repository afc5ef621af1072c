//! Probes, and receives of the messages that matched probes take.

use weft_core::Request as Id;

use super::{source, wanted_tag};
use crate::{
    Address, Communicator, Handle, Kind, Object, Out, Place, Request, Result, Status, Type, abi, rank::process, request,
};

/// What an `MPI_Message` names. There is never one of these: the handle holds the core's id.
pub enum Message {}

impl Object for Message {
    const KIND: Kind = Kind::Message;
}

const MARK: usize = 0x3 << Id::BITS;

fn handle(id: Id) -> Handle<Message> {
    if id == Id::FROM_NOBODY { abi::MESSAGE_NO_PROC.into() } else { Handle::new(MARK | id.bits() as usize) }
}

/// Starts to receive a message, whose handle is then spent.
fn start(buf: Address, count: usize, datatype: &Type, message: Place<Message>) -> Result<Id> {
    let id = match message.handle().value() {
        value if value == abi::MESSAGE_NO_PROC.word() => Id::FROM_NOBODY,
        value if (value ^ MARK) >> Id::BITS == 0 => Id::from_bits((value ^ MARK) as u32),
        value => return Err(Kind::Message.invalid(value)),
    };
    let receive = process()?.start_receive_matched(id, &buf.buffer(count, datatype)?)?;
    message.set_null();
    Ok(receive)
}

pub fn MPI_Probe(from: i32, tag: i32, comm: &Communicator, status: Status) -> Result {
    status.report(&comm.comm.probe(source(from)?, wanted_tag(tag)?)?);
    Ok(())
}

pub fn MPI_Iprobe(from: i32, tag: i32, comm: &Communicator, flag: Out, status: Status) -> Result {
    let found = comm.comm.try_probe(source(from)?, wanted_tag(tag)?)?;
    flag.set(found.inspect(|found| status.report(found)).is_some());
    Ok(())
}

pub fn MPI_Mprobe(from: i32, tag: i32, comm: &Communicator, message: Place<Message>, status: Status) -> Result {
    let (id, found) = comm.comm.probe_matched(source(from)?, wanted_tag(tag)?)?;
    message.set(handle(id));
    status.report(&found);
    Ok(())
}

pub fn MPI_Improbe(
    from: i32,
    tag: i32,
    comm: &Communicator,
    flag: Out,
    message: Place<Message>,
    status: Status,
) -> Result {
    let found = comm.comm.try_probe_matched(source(from)?, wanted_tag(tag)?)?;
    message.set(found.map_or(Handle::null(), |(id, _)| handle(id)));
    flag.set(found.inspect(|(_, found)| status.report(found)).is_some());
    Ok(())
}

pub fn MPI_Mrecv(buf: Address, count: usize, datatype: &Type, message: Place<Message>, status: Status) -> Result {
    request::report(process()?.wait(start(buf, count, datatype, message)?)?, status)
}

pub fn MPI_Imrecv(
    buf: Address,
    count: usize,
    datatype: &Type,
    message: Place<Message>,
    request: Place<Request>,
) -> Result {
    request.start(Ok(start(buf, count, datatype, message)?))
}
