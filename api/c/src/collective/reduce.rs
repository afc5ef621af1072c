//! Reductions and scans.

use weft_core::collective::Reduction;
use weft_core::reduction::{Builtin, Reducer};

use super::prelude::*;
use crate::{Error, Operation, abi, error};

forms! {
pub fn MPI_Reduce();
pub fn MPI_Ireduce();
pub fn MPI_Reduce_init();
    fn reduce(
        send: Address, receive: Address, count: i64, datatype: Handle<Type>, op: Handle<Operation>,
        to: i32; comm
    ) {
        let Some(root) = root(to)? else { return Ok(Collective::Aside) };
        let reduction = Reduction {
            send: if root == Root::Here { None } else { own_block(send, count, datatype)? },
            receive: if root.is_own(comm) { one(receive, count, datatype)? } else { Buffer::empty() },
            reducer: bind(op.get()?, datatype.get()?)?,
        };
        Ok(Collective::Reduce { reduction, root })
    }
}

forms! {
pub fn MPI_Scan();
pub fn MPI_Iscan();
pub fn MPI_Scan_init();
    fn scan(send: Address, receive: Address, count: usize, datatype: &Type, op: &Operation; _comm) {
        reduction((send, count), (receive, count), datatype, op).map(Collective::Scan)
    }
}

forms! {
pub fn MPI_Exscan();
pub fn MPI_Iexscan();
pub fn MPI_Exscan_init();
    fn exscan(send: Address, receive: Address, count: usize, datatype: &Type, op: &Operation; comm) {
        let received = if comm.rank().0 == 0 && !send.is(abi::IN_PLACE) { 0 } else { count };
        reduction((send, count), (receive, received), datatype, op).map(Collective::Exscan)
    }
}

forms! {
pub fn MPI_Reduce_scatter_block();
pub fn MPI_Ireduce_scatter_block();
pub fn MPI_Reduce_scatter_block_init();
    fn reduce_scatter_even(send: Address, receive: Address, count: usize, datatype: &Type, op: &Operation; comm) {
        let total = count.saturating_mul(comm.size() as usize);
        let reduction = reduction((send, total), (receive, count), datatype, op)?;
        Ok(Collective::ReduceScatter { reduction, shares: None })
    }
}

forms! {
pub fn MPI_Reduce_scatter();
pub fn MPI_Ireduce_scatter();
pub fn MPI_Reduce_scatter_init();
    fn reduce_scatter(send: Address, receive: Address, counts: Numbers, datatype: &Type, op: &Operation; comm) {
        let counts = counts.sizes(comm.size() as usize)?;
        let total = counts.iter().fold(0usize, |total, count| total.saturating_add(*count));
        let reduction = reduction((send, total), (receive, counts[comm.rank().0 as usize]), datatype, op)?;
        let shares = counts.iter().map(|count| count * datatype.datatype.size()).collect();
        Ok(Collective::ReduceScatter { reduction, shares: Some(shares) })
    }
}

/// Each buffer comes with its count. In place, the receive buffer holds the input.
#[inline(always)]
pub(super) fn reduction(
    (send, sent): (Address, usize),
    (receive, received): (Address, usize),
    datatype: &Type,
    op: &Operation,
) -> Result<Reduction> {
    let send = if send.is(abi::IN_PLACE) { None } else { Some(send.buffer(sent, datatype)?) };
    let receive = receive.buffer(if send.is_some() { received } else { sent }, datatype)?;
    Ok(Reduction { send, receive, reducer: bind(op, datatype)? })
}

#[inline(always)]
fn bind(Operation { op, .. }: &Operation, datatype: &Type) -> Result<Reducer> {
    #[cold]
    fn one_sided(builtin: Builtin) -> Error {
        error!(Op, "{} is only for one-sided communication", builtin.name())
    }
    match op.as_builtin() {
        Some(builtin @ (Builtin::Replace | Builtin::NoOp)) => Err(one_sided(builtin)),
        _ => Ok(op.bind(datatype.committed()?)?),
    }
}
