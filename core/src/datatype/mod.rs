//! Datatypes: where the bytes of a message lie in memory, and what they are.
//!
//! A [`Datatype`] is immutable. Making one compiles its plan of blocks and strided loops, so using one never looks at
//! the constructors again. The rest of the core sees user memory only as a [`Buffer`], a stream of packed bytes.

mod array;
mod basic;
mod buffer;
mod compose;
pub(crate) mod copy;
mod device;
mod external;
mod fortran;
mod plan;
mod recipe;
mod region;
mod section;
mod signature;
#[cfg(test)]
mod tests;
mod walk;
mod wire;
pub(crate) mod x87;

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

pub use array::{Distribution, Order, Spread};
pub use basic::Basic;
pub(crate) use basic::{Family, Repr};
pub use buffer::Buffer;
pub use fortran::TypeClass;
pub use recipe::Recipe;
pub use walk::Blocks;

use crate::{Result, error};
use plan::Plan;

/// A type map. Cloning a predefined one copies a few words; cloning a derived one also counts a reference.
#[derive(Clone)]
pub struct Datatype {
    size: usize,
    true_lower_bound: isize,
    /// Any number of elements form one block of memory.
    dense: bool,
    /// The one basic type that all of the data has.
    element: Option<Basic>,
    alignment: u8,
    /// Whether the lower and the upper bound were set by markers, which derived types then inherit.
    marked: [bool; 2],
    large_counts: bool,
    depth: u16,
    handle: u64,
    true_extent: isize,
    lower_bound: isize,
    extent: isize,
    derived: Option<Arc<Derived>>,
}

struct Derived {
    /// `None` for a type that was read from the wire.
    recipe: Option<Recipe>,
    plan: Arc<Plan>,
    /// The type signature, as so many elements of each part. Empty when `element` says it all.
    parts: Vec<(usize, Datatype)>,
}

static PREDEFINED: [Datatype; Basic::ALL.len()] = {
    let mut table = [const { Datatype::EMPTY }; Basic::ALL.len()];
    let mut index = 0;
    while index < table.len() {
        let basic = Basic::ALL[index];
        let entry = &mut table[index];
        entry.size = basic.size();
        entry.element = Some(basic);
        entry.alignment = basic.alignment() as u8;
        entry.true_extent = match basic.pair() {
            Some((_, second)) => basic.index_offset() + second.size(),
            None => basic.size(),
        } as isize;
        entry.extent = (entry.true_extent as usize).next_multiple_of(basic.alignment()) as isize;
        entry.dense = entry.extent as usize == entry.size;
        index += 1;
    }
    table
};

impl Datatype {
    const EMPTY: Self = Self::marker([false, false]);
    /// MPI-1's `MPI_LB`: no data, only a lower bound.
    pub const LOWER_MARKER: Self = Self::marker([true, false]);
    /// MPI-1's `MPI_UB`: no data, only an upper bound.
    pub const UPPER_MARKER: Self = Self::marker([false, true]);

    const fn marker(marked: [bool; 2]) -> Self {
        Self {
            size: 0,
            true_lower_bound: 0,
            dense: true,
            element: None,
            alignment: 1,
            marked,
            large_counts: false,
            depth: 0,
            handle: 0,
            true_extent: 0,
            lower_bound: 0,
            extent: 0,
            derived: None,
        }
    }

    #[inline]
    pub const fn basic(basic: Basic) -> &'static Self {
        &PREDEFINED[basic as usize]
    }

    /// The bytes of data in one element.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// The distance from one element to the next. It may be zero or negative.
    #[inline]
    pub fn extent(&self) -> isize {
        self.extent
    }

    #[inline]
    pub fn lower_bound(&self) -> isize {
        self.lower_bound
    }

    /// Where an element's data begins, whatever its bounds were set to.
    #[inline]
    pub fn true_lower_bound(&self) -> isize {
        self.true_lower_bound
    }

    #[inline]
    pub fn true_extent(&self) -> isize {
        self.true_extent
    }

    /// Whether any number of elements form one block, which starts at the true lower bound.
    #[inline]
    pub fn is_contiguous(&self) -> bool {
        self.dense
    }

    /// Which predefined type this is, if it is one.
    #[inline]
    pub fn as_basic(&self) -> Option<Basic> {
        if self.derived.is_none() { self.element } else { None }
    }

    /// The one basic type that all of the data has, unless it mixes several.
    #[inline]
    pub(crate) fn homogeneous(&self) -> Option<Basic> {
        self.element
    }

    /// The constructor and arguments that made a derived type.
    pub fn recipe(&self) -> Option<&Recipe> {
        self.derived.as_ref()?.recipe.as_ref()
    }

    /// The bytes of data in `count` elements.
    #[inline]
    pub fn bytes(&self, count: usize) -> Result<usize> {
        match self.size.checked_mul(count) {
            Some(bytes) if bytes <= isize::MAX as usize => Ok(bytes),
            _ => Err(self.too_many(count)),
        }
    }

    /// The displacements that the data of `count` elements lies between; `0..0` if there is none.
    #[inline]
    pub fn span(&self, count: usize) -> Result<Range<isize>> {
        if self.bytes(count)? == 0 {
            return Ok(0..0);
        }
        let reach = || {
            let last = self.extent.checked_mul(count as isize - 1)?;
            let start = self.true_lower_bound.checked_add(last.min(0))?;
            Some(start..start.checked_add(last.checked_abs()?.checked_add(self.true_extent)?)?)
        };
        reach().ok_or_else(|| self.too_many(count))
    }

    #[cold]
    fn too_many(&self, count: usize) -> crate::Error {
        error!(Count, "{count} elements of {self} are more than the address space holds")
    }

    /// The blocks, as (displacement, length), that hold `bytes` of the packed stream of elements of this type.
    pub fn blocks(&self, bytes: Range<usize>) -> Blocks {
        if self.dense { Blocks::single(self.true_lower_bound, bytes) } else { Blocks::new(self.plan().clone(), bytes) }
    }

    /// An API's own name for this type, which a user's reduction is called with. Zero unless set.
    pub fn handle(&self) -> u64 {
        self.handle
    }

    pub fn set_handle(&mut self, handle: u64) {
        self.handle = handle;
    }

    /// Whether a large-count constructor made this type, which changes the form of its envelope.
    pub fn has_large_counts(&self) -> bool {
        self.large_counts
    }

    pub fn set_large_counts(&mut self, large: bool) {
        self.large_counts = large;
    }

    pub(crate) fn alignment(&self) -> usize {
        self.alignment.into()
    }

    fn plan(&self) -> &Arc<Plan> {
        static PLANS: LazyLock<Vec<Arc<Plan>>> = LazyLock::new(|| Basic::ALL.iter().map(Plan::of_basic).collect());
        static NO_DATA: LazyLock<Arc<Plan>> = LazyLock::new(Arc::default);
        match (&self.derived, self.element) {
            (Some(derived), _) => &derived.plan,
            (None, Some(basic)) => &PLANS[basic as usize],
            (None, None) => &NO_DATA,
        }
    }
}

impl fmt::Display for Datatype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.as_basic(), self.element) {
            (Some(basic), _) => f.write_str(basic.name()),
            (None, Some(basic)) => write!(f, "a derived datatype of {}", basic.name()),
            (None, None) => write!(f, "a derived datatype of {} mixed bytes", self.size),
        }
    }
}

impl fmt::Debug for Datatype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} (size {}, bounds {} + {})", self.size, self.lower_bound, self.extent)
    }
}
