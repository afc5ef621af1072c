//! Exchanges with the neighbours of a topology. Several edges between two ranks match in order.

use crate::collective::description::Blocks;
use crate::collective::memory::Parts;
use crate::collective::round::Round;
use crate::collective::subgroup::Subgroup;
use crate::communicator::Neighbours;

#[inline]
pub fn neighbours<'a>(subgroup: &Subgroup<'a>) -> &'a Neighbours {
    subgroup.comm.neighbours().expect("the check refuses a communicator without a topology")
}

#[inline(always)]
pub fn start_exchange<'r>(round: &mut Round<'r, '_, '_>, send: &Parts<'r>, receive: &'r Blocks) {
    let Neighbours { sources, destinations, cartesian } = neighbours(round.subgroup);
    for (place, to) in destinations.iter().enumerate() {
        if let Some(to) = to {
            round.send(to.0 as usize, send.get(place));
        }
    }
    let receive = receive.parts(sources.len());
    // In a periodic dimension of one or two ranks, the block that is sent downwards first arrives from above.
    for place in (0..sources.len()).map(|place| place ^ usize::from(*cartesian)) {
        if let Some(from) = sources[place] {
            round.receive(from.0 as usize, receive.get(place));
        }
    }
}
