//! Exchanges with the neighbours of a topology. Several edges between two ranks match in order.

use crate::Result;
use crate::collective::description::Blocks;
use crate::collective::memory::{Parts, View};
use crate::collective::subgroup::{Subgroup, Transfers, finish};
use crate::communicator::Neighbours;

pub async fn allgather(subgroup: &Subgroup<'_>, send: View<'_>, receive: &Blocks) -> Result<()> {
    exchange(subgroup, &Parts::Same(send), receive).await
}

pub async fn alltoall(subgroup: &Subgroup<'_>, send: &Blocks, receive: &Blocks) -> Result<()> {
    exchange(subgroup, &send.parts(neighbours(subgroup).destinations.len()), receive).await
}

fn neighbours<'a>(subgroup: &Subgroup<'a>) -> &'a Neighbours {
    subgroup.comm.neighbours().expect("the check refuses a communicator without a topology")
}

async fn exchange(subgroup: &Subgroup<'_>, send: &Parts<'_>, receive: &Blocks) -> Result<()> {
    let Neighbours { sources, destinations, cartesian } = neighbours(subgroup);
    let receive = receive.parts(sources.len());
    // In a periodic dimension of one or two ranks, the block that is sent downwards first arrives from above.
    let places = (0..sources.len()).map(|place| place ^ usize::from(*cartesian));
    let mut transfers: Transfers =
        places.filter_map(|place| Some(subgroup.receive(sources[place]?.0 as usize, receive.get(place)))).collect();
    let sends = destinations.iter().enumerate();
    transfers.extend(sends.filter_map(|(place, to)| Some(subgroup.send((*to)?.0 as usize, send.get(place)))));
    finish(&mut transfers).await
}
