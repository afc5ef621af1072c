//! Long messages from one device's memory to another's, within a node.
//!
//! The sender's `RTS` offers its allocation. The receiver maps that, has its device copy the data, and answers `FIN`. If
//! it cannot, it asks for the data in frames, as for any buffer that it cannot get.

use weft_backend::Peer;

use super::wire::Rts;
use crate::accelerator;
use crate::datatype::Buffer;
use crate::net::{MemoryKey, Net, Route, Transport};

fn is_in_this_process(net: &Net, peer: Peer) -> bool {
    let job = net.job();
    peer == job.own() || job.launcher().is_in_process() && peer.is_sibling_of(job.own())
}

/// What follows the `RTS` of a message in a device's memory, if the peer may be able to map that.
#[cold]
pub fn offer(net: &Net, transport: &Transport, (peer, route): (Peer, &Route), buffer: &Buffer) -> Option<MemoryKey> {
    let (accelerator, allocation) = buffer.allocation().filter(|_| buffer.is_device_block())?;
    if is_in_this_process(net, peer) {
        return Some(MemoryKey::new());
    }
    transport.links()[0].filter(|intranode| *intranode == route.link)?;
    let offer = accelerator.offer(&allocation)?;
    (size_of::<Rts>() + offer.len() <= route.largest_piece).then(|| offer[..].into())
}

/// Copies the first `wanted` bytes of an offered message. False if they must come in frames.
#[cold]
pub fn get(net: &Net, peer: Peer, rts: &Rts, offer: &[u8], (buffer, wanted): (&Buffer, usize)) -> bool {
    let start = rts.address as usize;
    let find = || {
        if is_in_this_process(net, peer) {
            let accelerator = accelerator::current()?;
            return Some((accelerator, accelerator.classify(start)?, start, None));
        }
        let (accelerator, own) = buffer.allocation()?;
        let (mapping, start) = accelerator.accept(peer, offer, start..start.checked_add(wanted)?, own.device)?;
        Some((accelerator, mapping.allocation, start, Some(mapping)))
    };
    let Some((accelerator, allocation, start, _mapping)) = find() else { return false };
    // SAFETY: the sender leaves its buffer alone until the `FIN`, and the mapping outlasts the copy.
    buffer.copy_from(&unsafe { Buffer::within(accelerator, allocation, start, wanted) });
    true
}
