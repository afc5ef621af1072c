//! The program's variables and arrays of handles, whose width depends on the ABI.

use std::{marker::PhantomData, sync::Arc};

use super::{Handle, Object};
use crate::{
    Result,
    argument::{Argument, null},
};

/// A pointer to handles, as C passed it.
#[repr(transparent)]
pub struct RawHandles<T>(*mut u8, PhantomData<T>);

impl<T> Clone for RawHandles<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for RawHandles<T> {}

impl<T: Object> RawHandles<T> {
    /// # Safety
    /// The pointer is null or points at a handle.
    #[inline(always)]
    pub(crate) unsafe fn place(self) -> Option<Place<T>> {
        (!self.0.is_null()).then_some(Place(self))
    }

    /// Stores the null handle, unless the pointer is null.
    ///
    /// # Safety
    /// The pointer is null or points at a handle.
    #[cold]
    pub unsafe fn clear(self) {
        // SAFETY: the caller's promise.
        unsafe { self.place() }.into_iter().for_each(Place::set_null);
    }

    /// The first handle, or the null one if the pointer is null.
    ///
    /// # Safety
    /// The pointer is null or points at a handle.
    pub unsafe fn first(self) -> Handle<T> {
        if self.0.is_null() { Handle::null() } else { Place(self).handle() }
    }
}

/// One handle variable: `MPI_Comm *newcomm`. Never null.
pub struct Place<T>(RawHandles<T>);

impl<T> Clone for Place<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Place<T> {}

impl<T: Object> Place<T> {
    #[inline(always)]
    pub fn handle(self) -> Handle<T> {
        let pointer = self.0.0;
        // SAFETY: the program passed a variable of the handle's C type, which has the width chosen here.
        Handle::from_c(unsafe { if T::KIND.is_wide() { *pointer.cast() } else { *pointer.cast::<u32>() as usize } })
    }

    #[inline(always)]
    pub fn set(self, handle: Handle<T>) {
        let (pointer, value) = (self.0.0, handle.to_c());
        // SAFETY: as in `handle`.
        unsafe { if T::KIND.is_wide() { *pointer.cast() = value } else { *pointer.cast() = value as u32 } }
    }

    #[inline(always)]
    pub fn set_null(self) {
        self.set(Handle::null());
    }

    /// Stores the handle of a new object.
    pub fn create(self, object: T) -> Result<()> {
        Handle::create(object).map(|handle| self.set(handle))
    }

    /// Stores the handle of a new object, or the null handle.
    pub fn create_or_null(self, object: Option<T>) -> Result<()> {
        object.map_or(Ok(Handle::null()), Handle::create).map(|handle| self.set(handle))
    }

    /// Frees the handle and stores the null one. A predefined handle is an error.
    pub fn free(self) -> Result<Arc<T>> {
        let object = self.handle().release()?;
        self.set_null();
        Ok(object)
    }
}

impl<T: Object> Argument<RawHandles<T>> for Place<T> {
    #[inline(always)]
    unsafe fn take(raw: RawHandles<T>, name: &'static str) -> Result<Self> {
        if raw.0.is_null() { Err(null(name)) } else { Ok(Self(raw)) }
    }
}

/// An array of handles, whose length another argument gives.
pub struct Handles<T> {
    raw: RawHandles<T>,
    name: &'static str,
}

impl<T: Object> Handles<T> {
    /// The first `count` elements.
    #[inline]
    pub fn places(&self, count: usize) -> Result<impl ExactSizeIterator<Item = Place<T>> + Clone> {
        if self.raw.0.is_null() && count > 0 {
            return Err(null(self.name));
        }
        Ok((0..count).map(|index| self.at(index)))
    }

    /// An element among those that [`places`](Self::places) has vouched for.
    #[inline(always)]
    pub(crate) fn at(&self, index: usize) -> Place<T> {
        let width = if T::KIND.is_wide() { size_of::<usize>() } else { size_of::<u32>() };
        Place(RawHandles(self.raw.0.wrapping_add(index * width), PhantomData))
    }

    /// The objects of the first `count` elements.
    pub fn objects<'call>(&self, count: usize) -> Result<Vec<&'call T>> {
        self.places(count)?.map(|place| place.handle().get()).collect()
    }
}

impl<T: Object> Argument<RawHandles<T>> for Handles<T> {
    #[inline(always)]
    unsafe fn take(raw: RawHandles<T>, name: &'static str) -> Result<Self> {
        Ok(Self { raw, name })
    }
}

impl<T: Object> Argument<Handle<T>> for &T {
    #[inline(always)]
    unsafe fn take(raw: Handle<T>, _: &'static str) -> Result<Self> {
        raw.get()
    }
}

impl<T: Object> Argument<Handle<T>> for Option<&T> {
    #[inline]
    unsafe fn take(raw: Handle<T>, _: &'static str) -> Result<Self> {
        raw.optional()
    }
}
