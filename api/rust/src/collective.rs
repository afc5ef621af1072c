//! Collectives. Each is described once, and has a blocking form on [`Comm`] and a nonblocking one on [`Scope`].

use std::slice;

use bytemuck::Pod;
use weft_core::collective::{Blocks, Collective, Reduction as Operands, Root};
use weft_core::datatype::Buffer;
use weft_core::error;

use crate::comm::{rank, reading, writing};
use crate::{Comm, Reduction, Result, Scope, Scoped};

/// Each entry has an output slice, then any inputs in brackets, then other arguments. Its body sees the slices' lengths
/// and buffers under their names.
macro_rules! collectives {
    ($comm:ident; $(
        $(#[$doc:meta])*
        fn $name:ident([$($input:ident)?] $output:ident $(, $argument:ident: $type:ty)*) $body:block
    )*) => {
        /// # Collectives
        ///
        /// Every member must call the same ones in the same order. Ranks that disagree get an error that names both.
        impl Comm {$(
            $(#[$doc])*
            #[inline]
            pub fn $name<T: Pod>(&self, $($input: &[T],)? $output: &mut [T] $(, $argument: $type)*) -> Result<()> {
                // SAFETY: the collective is over when this returns.
                let ($comm, $($input,)? $output) = unsafe { (self, $(reading($input),)? writing($output)) };
                self.call(stringify!($name), || self.core.run(&$body))
            }
        )*}

        impl<'scope> Scope<'scope, '_> {$(
            #[doc = concat!("Starts [`Comm::", stringify!($name), "`].")]
            pub fn $name<T: Pod>(
                &'scope self,
                $($input: &'scope [T],)?
                $output: &'scope mut [T]
                $(, $argument: $type)*
            ) -> Result<Scoped<'scope, T>> {
                self.collective(stringify!($name), $output, |$output| {
                    // SAFETY: the slices are borrowed for the scope, which waits for the collective.
                    let ($comm, $($input,)? $output) = unsafe { (self.comm, $(reading($input),)? writing($output)) };
                    Ok($body)
                })
            }
        )*}
    };
}

collectives! { comm;
    /// Copies the root's `data` to everyone's.
    fn broadcast([] data, root: usize) {
        let _ = comm;
        Collective::Broadcast { data, root: Root::Rank(rank(root)) }
    }

    /// Combines everyone's `data`, element by element, into everyone's `result`, with the same bits everywhere.
    ///
    /// ```
    /// weft::threads(3, |world| {
    ///     let mut largest = [0; 2];
    ///     world.allreduce(&[world.rank(), 10 - world.rank()], &mut largest, weft::Max)?;
    ///     assert_eq!(largest, [2, 10]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    fn allreduce([data] result, how: impl Reduction<T>) {
        Collective::Allreduce(Operands { receive: sized(result, data.len())?, send: Some(data), reducer: how.bind(comm)? })
    }

    /// Replaces everyone's `data` with the combination of all.
    fn allreduce_in_place([] data, how: impl Reduction<T>) {
        Collective::Allreduce(Operands { send: None, receive: data, reducer: how.bind(comm)? })
    }

    /// Combines everyone's `data` into the root's `result`. On other ranks `result` is not used.
    fn reduce([data] result, how: impl Reduction<T>, root: usize) {
        let receive = at_root(comm, root, result, data.len())?;
        let reduction = Operands { send: Some(data), receive, reducer: how.bind(comm)? };
        Collective::Reduce { reduction, root: Root::Rank(rank(root)) }
    }

    /// Combines everyone's `data`, and gives each rank its equal share of the combination.
    fn reduce_scatter([data] share, how: impl Reduction<T>) {
        let send = Some(sized(data, share.len() * comm.size())?);
        Collective::ReduceScatter { reduction: Operands { send, receive: share, reducer: how.bind(comm)? }, shares: None }
    }

    /// Combines the `data` of this rank and all before it.
    fn scan([data] result, how: impl Reduction<T>) {
        Collective::Scan(Operands { receive: sized(result, data.len())?, send: Some(data), reducer: how.bind(comm)? })
    }

    /// Combines the `data` of all ranks before this one. Rank 0's `result` stays as it is.
    fn exclusive_scan([data] result, how: impl Reduction<T>) {
        Collective::Exscan(Operands { receive: sized(result, data.len())?, send: Some(data), reducer: how.bind(comm)? })
    }

    /// Puts everyone's `data`, of one length, end to end in the root's `all`. On other ranks `all` is not used.
    fn gather([data] all, root: usize) {
        let receive = Blocks::Even(at_root(comm, root, all, data.len() * comm.size())?);
        Collective::Gather { send: Some(data), receive, root: Root::Rank(rank(root)) }
    }

    /// Gives each rank its equal share of the root's `all`. On other ranks `all` is not used.
    fn scatter([all] share, root: usize) {
        let send = Blocks::Even(at_root(comm, root, all, share.len() * comm.size())?);
        Collective::Scatter { send, receive: Some(share), root: Root::Rank(rank(root)) }
    }

    /// Puts everyone's `data`, of one length, end to end in everyone's `all`.
    fn allgather([data] all) {
        Collective::Allgather { receive: Blocks::Even(sized(all, data.len() * comm.size())?), send: Some(data) }
    }

    /// Cuts `data` into equal blocks, and sends block `i` to rank `i`; block `i` of `result` comes from rank `i`.
    fn alltoall([data] result) {
        let each = data.len() / size_of::<T>().max(1) / comm.size() * size_of::<T>();
        let [send, receive] = [data, result].map(|buffer| sized(buffer, each * comm.size()).map(Blocks::Even));
        Collective::Alltoall { send: Some(send?), receive: receive? }
    }
}

#[inline]
pub(crate) fn sized(buffer: Buffer, bytes: usize) -> weft_core::Result<Buffer> {
    let given = buffer.len();
    if given == bytes {
        Ok(buffer)
    } else {
        Err(error!(Count, "a slice has {given} bytes, where the call needs {bytes}"))
    }
}

fn at_root(comm: &Comm, root: usize, buffer: Buffer, bytes: usize) -> weft_core::Result<Buffer> {
    if comm.rank() == root { sized(buffer, bytes) } else { Ok(Buffer::empty()) }
}

/// # Safety
/// As for [`reading`], for each block.
unsafe fn listed<T: Pod>(blocks: &[Vec<T>]) -> Blocks {
    // SAFETY: the caller's promise.
    Blocks::Listed(blocks.iter().map(|block| unsafe { reading(block) }).collect())
}

impl Comm {
    /// Returns once every rank has called it.
    pub fn barrier(&self) -> Result<()> {
        self.call("barrier", || self.core.barrier())
    }

    /// Returns the root's `value` on every rank.
    pub fn broadcast_value<T: Pod>(&self, mut value: T, root: usize) -> Result<T> {
        self.broadcast(slice::from_mut(&mut value), root).map(|()| value)
    }

    /// Makes everyone's `data` a copy of the root's, whatever its length.
    pub fn broadcast_vec<T: Pod>(&self, data: &mut Vec<T>, root: usize) -> Result<()> {
        data.resize(self.broadcast_value(data.len(), root)?, T::zeroed());
        self.broadcast(data, root)
    }

    /// Returns the combination of everyone's `value`.
    #[inline]
    pub fn allreduce_value<T: Pod>(&self, mut value: T, how: impl Reduction<T>) -> Result<T> {
        self.allreduce_in_place(slice::from_mut(&mut value), how).map(|()| value)
    }

    /// Returns everyone's `value`, by rank.
    pub fn allgather_value<T: Pod>(&self, value: T) -> Result<Vec<T>> {
        let mut all = vec![value; self.size()];
        self.allgather(&[value], &mut all).map(|()| all)
    }

    /// Returns everyone's `data`, of any lengths, by rank.
    pub fn allgather_vec<T: Pod>(&self, data: &[T]) -> Result<Vec<Vec<T>>> {
        // SAFETY: the collective is over when this returns.
        let send = Some(unsafe { reading(data) });
        self.collect("allgather_vec", self.allgather_value(data.len())?, |receive| Collective::Allgather {
            send,
            receive,
        })
    }

    /// Returns everyone's `data`, of any lengths, by rank, at the root; and nothing elsewhere.
    pub fn gather_vec<T: Pod>(&self, data: &[T], root: usize) -> Result<Vec<Vec<T>>> {
        let mut lengths = vec![0; if self.rank() == root { self.size() } else { 0 }];
        self.gather(&[data.len()], &mut lengths, root)?;
        // SAFETY: the collective is over when this returns.
        let (send, root) = (Some(unsafe { reading(data) }), Root::Rank(rank(root)));
        self.collect("gather_vec", lengths, |receive| Collective::Gather { send, receive, root })
    }

    /// Returns this rank's block of the root's `blocks`, which have any lengths. Elsewhere `blocks` is not used.
    pub fn scatter_vec<T: Pod>(&self, blocks: &[Vec<T>], root: usize) -> Result<Vec<T>> {
        let (blocks, mut length) = (if self.rank() == root { blocks } else { &[] }, [0]);
        self.scatter(&blocks.iter().map(Vec::len).collect::<Vec<_>>(), &mut length, root)?;
        let mut own = bytemuck::zeroed_vec(length[0]);
        // SAFETY: the collective is over when this returns.
        let (send, receive) = unsafe { (listed(blocks), Some(writing(&mut own))) };
        self.call("scatter_vec", || {
            self.core.run(&Collective::Scatter { send, receive, root: Root::Rank(rank(root)) })
        })?;
        Ok(own)
    }

    /// Sends `blocks[i]`, of any length, to rank `i`, and returns what each rank sent here.
    ///
    /// ```
    /// let got = weft::threads(2, |world| world.alltoall_vec(&[vec![world.rank()], vec![7; world.rank()]]))?;
    /// assert_eq!(got, [[vec![0], vec![1]], [vec![], vec![7]]]);
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn alltoall_vec<T: Pod>(&self, blocks: &[Vec<T>]) -> Result<Vec<Vec<T>>> {
        let mut lengths = vec![0; self.size()];
        self.alltoall(&blocks.iter().map(Vec::len).collect::<Vec<_>>(), &mut lengths)?;
        // SAFETY: the collective is over when this returns.
        let send = Some(unsafe { listed(blocks) });
        self.collect("alltoall_vec", lengths, |receive| Collective::Alltoall { send, receive })
    }

    /// Runs a collective that receives into new vectors of these lengths.
    fn collect<T: Pod>(
        &self,
        call: &'static str,
        lengths: Vec<usize>,
        describe: impl FnOnce(Blocks) -> Collective,
    ) -> Result<Vec<Vec<T>>> {
        let mut blocks: Vec<Vec<T>> = lengths.into_iter().map(bytemuck::zeroed_vec).collect();
        // SAFETY: the collective is over before the vectors are returned or dropped.
        let receive = Blocks::Listed(blocks.iter_mut().map(|block| unsafe { writing(block) }).collect());
        self.call(call, || self.core.run(&describe(receive)))?;
        Ok(blocks)
    }
}

impl<'scope> Scope<'scope, '_> {
    /// Starts [`Comm::barrier`].
    pub fn barrier(&'scope self) -> Result<Scoped<'scope, u8>> {
        self.collective("barrier", &mut [], |_| Ok(Collective::Barrier))
    }
}
