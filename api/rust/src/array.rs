//! Views of `ndarray` as buffers. A view of any strides travels in its logical order, last axis fastest, and the core
//! gathers and scatters it in place.

use std::ptr::NonNull;

use ndarray::{ArrayView, ArrayViewMut, Dimension};
use weft_core::collective::{Collective, Reduction as Operands};
use weft_core::datatype::{Buffer, Datatype, Recipe};
use weft_core::{Mode, Tag};

use crate::collective::rooted;
use crate::comm::rank;
use crate::data::{Check, Data, Room, datatype, packed};
use crate::file::Block;
use crate::kind::{KindOf, With};
use crate::{Comm, File, Reduction, Result, Scope, Scoped, Source, Status, Tags};

/// Each axis's length and stride in bytes. ndarray leaves the stride of an axis open unless it is ever taken.
fn axes<T>(shape: &[usize], strides: &[isize]) -> Vec<(usize, isize)> {
    let is_empty = shape.contains(&0);
    let axis = |(&len, &stride): (&usize, &isize)| {
        (len, if len > 1 && !is_empty { stride * size_of::<T>() as isize } else { 0 })
    };
    shape.iter().zip(strides).map(axis).collect()
}

/// # Safety
/// As for [`Buffer::new`], for the elements along these axes.
unsafe fn strided<T: Data<K>, K>(first: *mut T, axes: &[(usize, isize)]) -> weft_core::Result<Buffer> {
    let repeat = |old, &(count, stride): &(usize, isize)| Datatype::new(Recipe::Hvector { count, len: 1, stride, old });
    let whole = axes.iter().rev().try_fold(datatype::<T, K>().clone(), repeat)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { Buffer::new(first.cast(), 1, &whole) })
}

impl Comm {
    /// # Safety
    /// The view's elements stay borrowed until the operation is over, and the operation only reads them.
    unsafe fn reading_view<T: Data<K>, K, D: Dimension>(
        &self,
        call: &str,
        view: &ArrayView<'_, T, D>,
    ) -> Result<Buffer> {
        // SAFETY: the caller's promise.
        let buffer = unsafe { strided(view.as_ptr().cast_mut(), &axes::<T>(view.shape(), view.strides())) };
        buffer.map_err(|error| self.job.failed(call, error))
    }

    /// # Safety
    /// The view's elements stay borrowed, and unused, until the operation is over and then the room's check is.
    unsafe fn writing_view<T: Data<K>, K, D: Dimension>(
        &self,
        call: &str,
        mut view: ArrayViewMut<'_, T, D>,
    ) -> Result<Room> {
        let (axes, first) = (axes::<T>(view.shape(), view.strides()), view.as_mut_ptr());
        // SAFETY: the caller's promise.
        let buffer = unsafe { strided(first, &axes) }.map_err(|error| self.job.failed(call, error))?;
        // SAFETY: as above.
        Ok(Room { buffer, check: unsafe { Check::new(first, || axes) }, element: packed::<T, K>() })
    }
}

/// # Arrays
///
/// With the feature `ndarray`. A view may have any strides, and travels in its logical order, last axis fastest. So the two
/// sides need only agree on the number of elements, and one of them may use a slice.
impl Comm {
    /// Like [`send`](Self::send), for a view.
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     let matrix = ndarray::array![[1, 2], [3, 4]];
    ///     world.send_array(matrix.column(1), 0, 0)?;
    ///     assert_eq!(world.receive_vec::<i32>(0, 0)?.0, [2, 4]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn send_array<T, D: Dimension>(
        self: &With<Self, T, impl KindOf<T>>,
        data: ArrayView<'_, T, D>,
        to: impl Into<Option<usize>>,
        tag: i32,
    ) -> Result<()> {
        // SAFETY: the send is over when this returns.
        let data = unsafe { self.reading_view("send_array", &data)? };
        self.call("send_array", || self.core.send(&data, to.into().map(rank), Tag(tag), Mode::Standard))
    }

    /// Like [`receive`](Self::receive), for a view.
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     let mut matrix = ndarray::Array2::<i32>::zeros((2, 2));
    ///     world.send(&[1, 2], 0, 0)?;
    ///     world.receive_array(matrix.column_mut(0), 0, 0)?;
    ///     assert_eq!(matrix, ndarray::array![[1, 0], [2, 0]]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn receive_array<T, D: Dimension>(
        self: &With<Self, T, impl KindOf<T>>,
        room: ArrayViewMut<'_, T, D>,
        from: impl Into<Source>,
        tag: impl Into<Tags>,
    ) -> Result<Status> {
        // SAFETY: the receive and its check are over when this returns.
        let room = unsafe { self.writing_view("receive_array", room)? };
        self.receive_into("receive_array", room, |room| {
            self.core.receive(room, from.into().0, tag.into().0).into_result()
        })
    }

    /// Like [`exchange`](Self::exchange), for views. `multi_slice_mut` gives two of one array.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     use ndarray::s;
    ///     let (other, mut tile) = (1 - world.rank(), ndarray::Array2::from_elem((3, 3), world.rank()));
    ///     let (edge, halo) = tile.multi_slice_mut((s![.., 1], s![.., 2]));
    ///     world.exchange_array(edge.view(), other, halo, other, 0)?;
    ///     assert_eq!(tile.column(2).to_vec(), [other; 3]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn exchange_array<T, D: Dimension, E: Dimension>(
        self: &With<Self, T, impl KindOf<T>>,
        data: ArrayView<'_, T, D>,
        to: impl Into<Option<usize>>,
        room: ArrayViewMut<'_, T, E>,
        from: impl Into<Source>,
        tag: i32,
    ) -> Result<Status> {
        let call = "exchange_array";
        // SAFETY: both, and the check, are over when this returns.
        let (data, room) = unsafe { (self.reading_view(call, &data)?, self.writing_view(call, room)?) };
        self.exchange_as(call, (&data, to.into()), (room, from.into()), tag)
    }

    /// Like [`broadcast`](Self::broadcast), for a view.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     let mut matrix = ndarray::Array2::from_elem((2, 2), world.rank());
    ///     world.broadcast_array(matrix.diag_mut(), 1)?;
    ///     assert_eq!(matrix, ndarray::array![[1, world.rank()], [world.rank(), 1]]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn broadcast_array<T, D: Dimension>(
        self: &With<Self, T, impl KindOf<T>>,
        data: ArrayViewMut<'_, T, D>,
        root: usize,
    ) -> Result<()> {
        // SAFETY: the collective and its check are over when this returns.
        let room = unsafe { self.writing_view("broadcast_array", data)? };
        self.run("broadcast_array", room, |data| rooted(root, |root| Ok(Collective::Broadcast { data, root })))
    }

    /// Like [`allreduce_in_place`](Self::allreduce_in_place), for a view.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     let mut matrix = ndarray::Array2::<f64>::ones((2, 2));
    ///     world.allreduce_array(matrix.column_mut(1), weft::Sum)?;
    ///     assert_eq!(matrix, ndarray::array![[1.0, 2.0], [1.0, 2.0]]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn allreduce_array<T, D: Dimension>(
        self: &With<Self, T, impl KindOf<T>>,
        data: ArrayViewMut<'_, T, D>,
        how: impl Reduction<T>,
    ) -> Result<()> {
        // SAFETY: the collective and its check are over when this returns.
        let room = unsafe { self.writing_view("allreduce_array", data)? };
        self.run("allreduce_array", room, |receive| {
            Ok(Collective::Allreduce(Operands { send: None, receive, reducer: how.bind(self)? }))
        })
    }
}

/// # Arrays
impl<'scope> Scope<'scope, '_> {
    /// Starts [`Comm::send_array`].
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     let matrix = ndarray::array![[1, 2], [3, 4]];
    ///     world.scope(|scope| scope.send_array(matrix.t(), 0, 0).map(drop))?;
    ///     assert_eq!(world.receive_vec::<i32>(0, 0)?.0, [1, 3, 2, 4]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn send_array<T, D: Dimension>(
        self: &'scope With<Self, T, impl KindOf<T>>,
        data: ArrayView<'scope, T, D>,
        to: impl Into<Option<usize>>,
        tag: i32,
    ) -> Result<Scoped<'scope, T>> {
        // SAFETY: the elements are borrowed for the scope, which waits for the send.
        self.send_as("send_array", &unsafe { self.comm.reading_view("send_array", &data)? }, to.into(), tag)
    }

    /// Starts [`Comm::receive_array`]. The view comes back when the scope ends; a wait lends nothing.
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     let mut matrix = ndarray::Array2::<i32>::zeros((2, 2));
    ///     world.scope(|scope| {
    ///         scope.receive_array(matrix.column_mut(1), 0, 0)?;
    ///         world.send(&[1, 2], 0, 0)
    ///     })?;
    ///     assert_eq!(matrix, ndarray::array![[0, 1], [0, 2]]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn receive_array<T, D: Dimension>(
        self: &'scope With<Self, T, impl KindOf<T>>,
        room: ArrayViewMut<'scope, T, D>,
        from: impl Into<Source>,
        tag: impl Into<Tags>,
    ) -> Result<Scoped<'scope, T>> {
        // SAFETY: the elements are borrowed for the scope, which waits for the receive and checks it.
        let room = unsafe { self.comm.writing_view("receive_array", room)? };
        self.receive_as("receive_array", room, None::<NonNull<[T]>>, from.into(), tag.into())
    }
}

/// # Arrays
impl File {
    /// Like [`write_block`](Self::write_block), for a view, whose shape is the block's.
    ///
    /// ```
    /// weft::threads(2, |world| {
    /// # let path = std::env::temp_dir().join(format!("weft-example-{}", std::process::id()));
    ///     let column = ndarray::Array2::from_elem((2, 1), world.rank() as u8);
    ///     world.create_file(&path)?.write_array(column.view(), 0, &[2, 2], &[0, world.rank()])?;
    ///     assert_eq!(std::fs::read(&path)?, [0, 1, 0, 1]);
    /// # world.barrier()?; std::fs::remove_file(&path).ok();
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn write_array<T, D: Dimension>(
        self: &mut With<Self, T, impl KindOf<T>>,
        data: ArrayView<'_, T, D>,
        offset: u64,
        whole: &[usize],
        start: &[usize],
    ) -> Result<()> {
        // SAFETY: the write is over when this returns.
        let buffer = unsafe { self.comm.reading_view("write_array", &data)? };
        self.write_part(
            "write_array",
            buffer,
            Block { offset, whole, start, shape: data.shape(), element: packed::<T, _>() },
        )
    }

    /// Like [`read_block`](Self::read_block), for a view, whose shape is the block's.
    ///
    /// ```
    /// weft::threads(2, |world| {
    /// # let path = std::env::temp_dir().join(format!("weft-example-{}", std::process::id()));
    ///     let mut file = world.create_file(&path)?;
    ///     file.write_in_order(&[1u8 + world.rank() as u8; 2], 0)?;
    ///     let mut column = ndarray::Array2::<u8>::zeros((2, 1));
    ///     file.read_array(column.view_mut(), 0, &[2, 2], &[0, world.rank()])?;
    ///     assert_eq!(column, ndarray::array![[1], [2]]);
    /// # std::fs::remove_file(&path).ok();
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn read_array<T, D: Dimension>(
        self: &mut With<Self, T, impl KindOf<T>>,
        room: ArrayViewMut<'_, T, D>,
        offset: u64,
        whole: &[usize],
        start: &[usize],
    ) -> Result<()> {
        let shape = room.shape().to_vec();
        // SAFETY: the read and its check are over when this returns.
        let room = unsafe { self.comm.writing_view("read_array", room)? };
        let block = Block { offset, whole, start, shape: &shape, element: room.element };
        self.read_part("read_array", room, block)
    }
}
