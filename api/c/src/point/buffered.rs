//! The buffers of buffered sends: the process's, a communicator's and a session's.

use weft_core::{Context, communicator::Attachment};

use crate::{Address, Communicator, Out, Place, Request, Result, Session, abi, error, rank::process};

fn attach(attachment: &Attachment, buffer: Address, size: i64) -> Result {
    let limit = match usize::try_from(size) {
        _ if buffer.is(abi::BUFFER_AUTOMATIC) => None,
        Ok(size) => Some(buffer.bytes(size)?.len()),
        Err(_) => return Err(error!(Arg, "`size` is {size}, and must not be negative")),
    };
    Ok(attachment.attach(buffer.word(), limit)?)
}

fn detach(attachment: &Attachment, buffer_addr: Address, size: Out) -> Result {
    let (address, limit) = process()?.block_on(attachment.detach())?.unwrap_or_default();
    size.set(limit.unwrap_or(0));
    buffer_addr.store(address)
}

fn flush(attachment: &Attachment) -> Result {
    Ok(process()?.block_on(attachment.flush())?)
}

fn start_flush(attachment: &Attachment, context: Context, request: Place<Request>) -> Result {
    request.start(process()?.spawn(context, attachment.flush()))
}

pub fn MPI_Buffer_attach(buffer: Address, size: i64) -> Result {
    attach(&process()?.attachment(), buffer, size)
}

pub fn MPI_Buffer_detach(buffer_addr: Address, size: Out) -> Result {
    detach(&process()?.attachment(), buffer_addr, size)
}

pub fn MPI_Buffer_flush() -> Result {
    flush(&process()?.attachment())
}

pub fn MPI_Buffer_iflush(request: Place<Request>) -> Result {
    start_flush(&process()?.attachment(), Context::ALONE, request)
}

pub fn MPI_Comm_attach_buffer(comm: &Communicator, buffer: Address, size: i64) -> Result {
    attach(comm.comm.attachment(), buffer, size)
}

pub fn MPI_Comm_detach_buffer(comm: &Communicator, buffer_addr: Address, size: Out) -> Result {
    detach(comm.comm.attachment(), buffer_addr, size)
}

pub fn MPI_Comm_flush_buffer(comm: &Communicator) -> Result {
    flush(comm.comm.attachment())
}

pub fn MPI_Comm_iflush_buffer(comm: &Communicator, request: Place<Request>) -> Result {
    start_flush(comm.comm.attachment(), comm.comm.context(), request)
}

pub fn MPI_Session_attach_buffer(session: &Session, buffer: Address, size: i64) -> Result {
    attach(&process()?.session_attachment(session.number), buffer, size)
}

pub fn MPI_Session_detach_buffer(session: &Session, buffer_addr: Address, size: Out) -> Result {
    detach(&process()?.session_attachment(session.number), buffer_addr, size)
}

pub fn MPI_Session_flush_buffer(session: &Session) -> Result {
    flush(&process()?.session_attachment(session.number))
}

pub fn MPI_Session_iflush_buffer(session: &Session, request: Place<Request>) -> Result {
    start_flush(&process()?.session_attachment(session.number), Context::ALONE, request)
}
