//! Collectives on slices. Each is described once, and has a blocking form on [`Comm`] and a nonblocking one on [`Scope`].

mod values;

use bytemuck::Pod;
use weft_core::collective::{Blocks, Collective, Reduction as Operands, Root};
use weft_core::datatype::Buffer;

use crate::buffer::{reading, sized, writing};
use crate::comm::rank;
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
                self.run(stringify!($name), || Ok($body))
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
        Collective::Broadcast { data, root: rooted(root) }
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
        Collective::Reduce { reduction, root: rooted(root) }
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
        Collective::Gather { send: Some(data), receive, root: rooted(root) }
    }

    /// Gives each rank its equal share of the root's `all`. On other ranks `all` is not used.
    fn scatter([all] share, root: usize) {
        let send = Blocks::Even(at_root(comm, root, all, share.len() * comm.size())?);
        Collective::Scatter { send, receive: Some(share), root: rooted(root) }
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

fn rooted(root: usize) -> Root {
    Root::Rank(rank(root))
}

fn at_root(comm: &Comm, root: usize, buffer: Buffer, bytes: usize) -> weft_core::Result<Buffer> {
    if comm.rank() == root { sized(buffer, bytes) } else { Ok(Buffer::empty()) }
}

impl Comm {
    /// Returns once every rank has called it.
    pub fn barrier(&self) -> Result<()> {
        self.call("barrier", || self.core.barrier())
    }

    #[inline(always)]
    fn run(&self, call: &'static str, describe: impl FnOnce() -> weft_core::Result<Collective>) -> Result<()> {
        self.call(call, || self.core.run(&describe()?))
    }
}

impl<'scope> Scope<'scope, '_> {
    /// Starts [`Comm::barrier`].
    pub fn barrier(&'scope self) -> Result<Scoped<'scope, u8>> {
        self.collective("barrier", &mut [], |_| Ok(Collective::Barrier))
    }
}
