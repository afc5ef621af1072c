//! Exchanges with the neighbours of a topology. Several edges between two ranks match in order.

use crate::Result;
use crate::collective::description::Blocks;
use crate::collective::memory::{Parts, View};
use crate::collective::party::{Party, Transfers, finish};
use crate::communicator::Neighbours;

pub async fn allgather(party: &Party<'_>, send: View<'_>, receive: &Blocks) -> Result<()> {
    exchange(party, &Parts::Same(send), receive).await
}

pub async fn alltoall(party: &Party<'_>, send: &Blocks, receive: &Blocks) -> Result<()> {
    exchange(party, &send.parts(neighbours(party).destinations.len()), receive).await
}

fn neighbours<'a>(party: &Party<'a>) -> &'a Neighbours {
    party.comm.neighbours().expect("the check refuses a communicator without a topology")
}

async fn exchange(party: &Party<'_>, send: &Parts<'_>, receive: &Blocks) -> Result<()> {
    let Neighbours { sources, destinations, cartesian } = neighbours(party);
    let receive = receive.parts(sources.len());
    // In a periodic dimension of one or two ranks, the block that is sent downwards first arrives from above.
    let places = (0..sources.len()).map(|place| place ^ usize::from(*cartesian));
    let mut transfers: Transfers =
        places.filter_map(|place| Some(party.receive(sources[place]?.0 as usize, receive.get(place)))).collect();
    let sends = destinations.iter().enumerate();
    transfers.extend(sends.filter_map(|(place, to)| Some(party.send((*to)?.0 as usize, send.get(place)))));
    finish(&mut transfers).await
}
