//! Slices as the core's buffers. A buffer has no lifetime, so each use says what keeps its slice borrowed.

use std::alloc::{Layout, alloc_zeroed, dealloc, handle_alloc_error};
use std::any::TypeId;
use std::collections::BTreeMap;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::sync::{PoisonError, RwLock};

use weft_core::datatype::{Basic, Buffer, Datatype, Recipe};
use weft_core::error;

use super::{Check, Data, packed};

/// Memory for an operation to write.
pub(crate) struct Room {
    pub buffer: Buffer,
    pub check: Check,
    /// The bytes of one element in a message.
    pub element: usize,
}

impl Room {
    pub fn none() -> Self {
        Self { buffer: Buffer::empty(), check: Check::default(), element: 1 }
    }
}

/// # Safety
/// The slice must stay borrowed until the operation is over, and the operation may only read it.
#[inline(always)]
pub(crate) unsafe fn reading<T: Data<K>, K>(data: &[T]) -> Buffer {
    // SAFETY: the caller's promise.
    unsafe { buffer(data.as_ptr().cast_mut(), data.len()) }
}

/// # Safety
/// The slice must stay borrowed, and unused, until the operation is over and then the room's check is.
#[inline(always)]
pub(crate) unsafe fn writing<T: Data<K>, K>(data: &mut [T]) -> Room {
    let (first, len) = (data.as_mut_ptr(), data.len());
    // SAFETY: the caller's promise.
    let (buffer, check) = unsafe { (buffer(first, len), Check::new(first, || vec![(len, size_of::<T>() as isize)])) };
    Room { buffer, check, element: packed::<T, K>() }
}

/// # Safety
/// As for [`Buffer::new`].
#[inline(always)]
unsafe fn buffer<T: Data<K>, K>(first: *mut T, len: usize) -> Buffer {
    // SAFETY: the caller's promise.
    unsafe {
        match T::LAYOUT.is_dense {
            true => Buffer::from_raw(first.cast(), len * size_of::<T>()),
            false => Buffer::new(first.cast(), len, datatype::<T, K>()),
        }
    }
}

/// The core's description of `T`. It is made once, and kept for the life of the process.
pub(crate) fn datatype<T: Data<K>, K>() -> &'static Datatype {
    fn find(id: TypeId, layout: &super::Layout) -> &'static Datatype {
        static KNOWN: RwLock<BTreeMap<TypeId, &Datatype>> = RwLock::new(BTreeMap::new());
        if let Some(known) = KNOWN.read().unwrap_or_else(PoisonError::into_inner).get(&id) {
            return known;
        }
        let mut runs = Vec::new();
        layout.list_runs(0, &mut runs);
        let (lens, displacements) = runs.into_iter().map(|run| (run.len(), run.start as isize)).unzip();
        let bytes = Datatype::new(Recipe::Hindexed { lens, displacements, old: Datatype::basic(Basic::Byte).clone() });
        let whole = bytes.and_then(|bytes| bytes.resized(0, layout.size as isize)).expect("a type fits in memory");
        KNOWN.write().unwrap_or_else(PoisonError::into_inner).entry(id).or_insert_with(|| Box::leak(Box::new(whole)))
    }
    find(TypeId::of::<T>(), &T::LAYOUT)
}

/// Some valid value, for an operation to overwrite.
#[inline(always)]
pub(crate) fn blank<T: Data<K>, K>() -> T {
    let mut value = MaybeUninit::<T>::zeroed();
    // SAFETY: all its bytes are initialised, and those that matter are then made valid.
    unsafe {
        if T::LAYOUT.is_checked {
            T::LAYOUT.mend(value.as_mut_ptr().cast(), 1, 0);
        }
        value.assume_init()
    }
}

/// So many of them. The pages of a long vector of plain data stay untouched.
pub(crate) fn blank_vec<T: Data<K>, K>(len: usize) -> Vec<T> {
    match Layout::array::<T>(len) {
        // SAFETY: the size is not 0, zeroes are a valid `T`, and a vector of this capacity has this layout.
        Ok(layout) if layout.size() != 0 && !T::LAYOUT.is_checked => unsafe {
            let first = alloc_zeroed(layout);
            if first.is_null() {
                handle_alloc_error(layout)
            }
            Vec::from_raw_parts(first.cast(), len, len)
        },
        _ => vec![blank(); len],
    }
}

/// The buffer, if it has exactly this length.
#[inline]
pub(crate) fn sized(buffer: Buffer, bytes: usize) -> weft_core::Result<Buffer> {
    let given = buffer.len();
    if given == bytes {
        Ok(buffer)
    } else {
        Err(error!(Count, "a slice has {given} bytes, where the call needs {bytes}"))
    }
}

/// The bytes of `len` elements that are yet to be allocated.
pub(crate) fn bytes_of<T>(len: usize) -> weft_core::Result<usize> {
    len.checked_mul(size_of::<T>()).ok_or_else(|| error!(Size, "{len} elements do not fit in memory"))
}

/// The memory of a vector, whatever its elements are and whether or not they are valid.
pub(crate) struct Allocation {
    first: *mut u8,
    len: usize,
    capacity: usize,
    layout: Layout,
}

// SAFETY: the elements are plain data.
unsafe impl Send for Allocation {}
// SAFETY: as above.
unsafe impl Sync for Allocation {}

impl<T: Copy> From<Vec<T>> for Allocation {
    fn from(vector: Vec<T>) -> Self {
        let mut vector = ManuallyDrop::new(vector);
        let layout = Layout::array::<T>(vector.capacity()).expect("a vector has this layout");
        Self { first: vector.as_mut_ptr().cast(), len: vector.len(), capacity: vector.capacity(), layout }
    }
}

impl Allocation {
    pub fn bytes(&self) -> usize {
        self.layout.size()
    }

    /// # Safety
    /// It was made from a vector of `T`s, and they are valid.
    pub unsafe fn into_vec<T>(self) -> Vec<T> {
        let this = ManuallyDrop::new(self);
        // SAFETY: the caller's promise.
        unsafe { Vec::from_raw_parts(this.first.cast(), this.len, this.capacity) }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if self.bytes() != 0 {
            // SAFETY: a vector allocated it with this layout.
            unsafe { dealloc(self.first, self.layout) }
        }
    }
}
