//! Halo channels, as programs hold them. A channel's errors go to the handler of the communicator that it was made on.

use weft_core::window;

use crate::point::destination;
use crate::{Address, Communicator, Error, Handle, Info, Kind, Object, Out, Place, Result, Retained, Scope};

/// What an `MPIX_Channel` names.
pub struct Channel {
    channel: window::Channel,
    comm: Retained<Communicator>,
}

impl Object for Channel {
    const KIND: Kind = Kind::Channel;
}

impl Channel {
    #[inline(always)]
    fn own<T>(&self, result: Result<T, impl Into<Error>>) -> Result<T> {
        result.map_err(|error| error.into().within(Scope::Comm(self.comm.handle())))
    }
}

pub fn MPIX_Channel_create(
    comm: Handle<Communicator>,
    dest: i32,
    source: i32,
    bytes: usize,
    info: Option<&Info>,
    channel: Place<Channel>,
) -> Result {
    channel.set_null();
    let (comm, nic) = (comm.retain()?, info.and_then(|info| info.get("nic")));
    let nic = nic.as_deref().map(str::trim).filter(|name| !name.is_empty());
    let made = window::Channel::create(&comm.comm, destination(dest)?, destination(source)?, bytes, nic)?;
    channel.create(Channel { channel: made, comm })
}

pub fn MPIX_Channel_send_buffer(channel: &Channel, buffer: Address) -> Result {
    channel.own(buffer.store(channel.channel.send_buffer().expose_provenance()))
}

#[inline]
pub fn MPIX_Channel_start(channel: &Channel) -> Result {
    channel.own(channel.channel.start())
}

#[inline]
pub fn MPIX_Channel_wait(channel: &Channel, received: Address) -> Result {
    channel.own(received.store(0))?;
    received.store(channel.own(channel.channel.wait())?.expose_provenance())
}

pub fn MPIX_Channel_test(channel: &Channel, flag: Out, received: Address) -> Result {
    channel.own(received.store(0))?;
    let data = channel.own(channel.channel.test())?;
    flag.set(data.is_some());
    received.store(data.unwrap_or_default().expose_provenance())
}

pub fn MPIX_Channel_free(channel: Place<Channel>) -> Result {
    let object = channel.handle().get()?;
    // SAFETY: the handle goes next, and the program may not use the buffers any more.
    object.own(unsafe { object.channel.free() })?;
    channel.free().map(drop)
}
