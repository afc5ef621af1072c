//! The call that made a datatype, with its arguments as they were given: its envelope and its contents.

use weft_core::datatype::{Datatype, Order, Recipe};

use super::{DISTRIBUTIONS, Type, share};
use crate::abi::{self, Constant};
use crate::{Handles, Numbers, Out, Result, error};

/// A constructor's arguments, sorted into the standard's four arrays.
#[derive(Default)]
struct Contents<'a> {
    large: bool,
    integers: Vec<i64>,
    addresses: Vec<i64>,
    large_counts: Vec<i64>,
    types: &'a [Datatype],
}

impl<'a> Contents<'a> {
    /// Arguments that are `int`s in the small form of the constructor.
    fn counts(&mut self, values: &[usize]) -> &mut Self {
        let array = if self.large { &mut self.large_counts } else { &mut self.integers };
        array.extend(values.iter().map(|&value| value as i64));
        self
    }

    /// Strides and displacements, which the small form takes as addresses if they count bytes.
    fn offsets(&mut self, values: &[isize], in_bytes: bool) {
        let small = if in_bytes { &mut self.addresses } else { &mut self.integers };
        (if self.large { &mut self.large_counts } else { small }).extend(values.iter().map(|&value| value as i64));
    }

    /// The arguments, and the constructor's combiner.
    fn of(datatype: &'a Datatype) -> (Self, Constant) {
        let Some(recipe) = datatype.recipe() else { return (Self::default(), abi::COMBINER_NAMED) };
        let mut it = Self { large: datatype.has_large_counts(), types: recipe.types(), ..Self::default() };
        let order = |order| if order == Order::C { abi::ORDER_C } else { abi::ORDER_FORTRAN }.wide();
        let given = |value: &Option<i32>| value.map_or(abi::UNDEFINED.wide(), i64::from);
        let (combiner, in_bytes) = combiner(recipe);
        match recipe {
            Recipe::Dup { .. } => {}
            Recipe::Contiguous { count, .. } => _ = it.counts(&[*count]),
            Recipe::Vector { count, len, stride, .. } | Recipe::Hvector { count, len, stride, .. } => {
                it.counts(&[*count, *len]).offsets(&[*stride], in_bytes);
            }
            Recipe::Indexed { lens, displacements, .. }
            | Recipe::Hindexed { lens, displacements, .. }
            | Recipe::Struct { lens, displacements, .. } => {
                it.counts(&[lens.len()]).counts(lens).offsets(displacements, in_bytes);
            }
            Recipe::IndexedBlock { len, displacements, .. } | Recipe::HindexedBlock { len, displacements, .. } => {
                it.counts(&[displacements.len(), *len]).offsets(displacements, in_bytes);
            }
            Recipe::Subarray { sizes, subsizes, starts, order: layout, .. } => {
                it.integers.push(sizes.len() as i64);
                it.counts(sizes).counts(subsizes).counts(starts).integers.push(order(*layout));
            }
            Recipe::Darray { ranks, rank, dimensions, order: layout, .. } => {
                it.integers.extend([*ranks, *rank, dimensions.len()].map(|value| value as i64));
                it.counts(&dimensions.iter().map(|spread| spread.size).collect::<Vec<_>>());
                let named = |how| DISTRIBUTIONS.iter().find(|known| known.1 == how).map(|known| known.0.wide());
                let block = |block: Option<usize>| block.map_or(abi::DISTRIBUTE_DFLT_DARG.wide(), |len| len as i64);
                it.integers.extend(dimensions.iter().filter_map(|spread| named(spread.distribution)));
                it.integers.extend(dimensions.iter().map(|spread| block(spread.block)));
                it.integers.extend(dimensions.iter().map(|spread| spread.ranks as i64).chain([order(*layout)]));
            }
            Recipe::Resized { lower_bound, extent, .. } => it.offsets(&[*lower_bound, *extent], in_bytes),
            Recipe::F90Integer { range } => it.integers.push((*range).into()),
            Recipe::F90Real { precision, range } | Recipe::F90Complex { precision, range } => {
                it.integers.extend([given(precision), given(range)]);
            }
        }
        (it, combiner)
    }

    fn lengths(&self) -> [usize; 4] {
        [self.integers.len(), self.addresses.len(), self.large_counts.len(), self.types.len()]
    }
}

/// The combiner, and whether its displacements count bytes.
fn combiner(recipe: &Recipe) -> (Constant, bool) {
    match recipe {
        Recipe::Dup { .. } => (abi::COMBINER_DUP, false),
        Recipe::Contiguous { .. } => (abi::COMBINER_CONTIGUOUS, false),
        Recipe::Vector { .. } => (abi::COMBINER_VECTOR, false),
        Recipe::Hvector { .. } => (abi::COMBINER_HVECTOR, true),
        Recipe::Indexed { .. } => (abi::COMBINER_INDEXED, false),
        Recipe::Hindexed { .. } => (abi::COMBINER_HINDEXED, true),
        Recipe::IndexedBlock { .. } => (abi::COMBINER_INDEXED_BLOCK, false),
        Recipe::HindexedBlock { .. } => (abi::COMBINER_HINDEXED_BLOCK, true),
        Recipe::Struct { .. } => (abi::COMBINER_STRUCT, true),
        Recipe::Subarray { .. } => (abi::COMBINER_SUBARRAY, false),
        Recipe::Darray { .. } => (abi::COMBINER_DARRAY, false),
        Recipe::Resized { .. } => (abi::COMBINER_RESIZED, true),
        Recipe::F90Integer { .. } => (abi::COMBINER_F90_INTEGER, false),
        Recipe::F90Real { .. } => (abi::COMBINER_F90_REAL, false),
        Recipe::F90Complex { .. } => (abi::COMBINER_F90_COMPLEX, false),
    }
}

fn small(datatype: &Type) -> Result<&Datatype> {
    if datatype.datatype.has_large_counts() {
        return Err(error!(Type, "a large-count function made the datatype; use this function's _c form"));
    }
    Ok(&datatype.datatype)
}

fn envelope(datatype: &Datatype, outs: [Option<Out>; 4], combiner: Out) -> Result {
    let (contents, found) = Contents::of(datatype);
    combiner.set(found);
    let wanted = outs.into_iter().zip(contents.lengths()).filter_map(|(out, len)| Some((out?, len)));
    wanted.into_iter().try_for_each(|(out, len)| out.set_exactly(len as i64))
}

pub fn MPI_Type_get_envelope(datatype: &Type, integers: Out, addresses: Out, types: Out, combiner: Out) -> Result {
    envelope(small(datatype)?, [Some(integers), Some(addresses), None, Some(types)], combiner)
}

pub fn MPI_Type_get_envelope_c(
    datatype: &Type,
    integers: Out,
    addresses: Out,
    large_counts: Out,
    types: Out,
    combiner: Out,
) -> Result {
    envelope(&datatype.datatype, [integers, addresses, large_counts, types].map(Some), combiner)
}

fn contents(datatype: &Datatype, room: [usize; 4], arrays: &[Numbers], types: Handles<Type>) -> Result {
    if datatype.recipe().is_none() {
        return Err(error!(Type, "a named predefined datatype has no contents"));
    }
    let (contents, _) = Contents::of(datatype);
    let names = ["integers", "addresses", "large counts", "datatypes"];
    if let Some(((needed, room), name)) = contents.lengths().into_iter().zip(room).zip(names).find(|((a, b), _)| a > b)
    {
        return Err(error!(Arg, "the datatype's contents have {needed} {name}, and there is room for {room}"));
    }
    for (array, values) in arrays.iter().zip([contents.integers, contents.addresses, contents.large_counts]) {
        array.write(values)?;
    }
    for (place, old) in types.places(contents.types.len())?.zip(contents.types) {
        place.set(share(old)?);
    }
    Ok(())
}

pub fn MPI_Type_get_contents(
    datatype: &Type,
    max_integers: usize,
    max_addresses: usize,
    max_types: usize,
    integers: Numbers,
    addresses: Numbers,
    types: Handles<Type>,
) -> Result {
    contents(small(datatype)?, [max_integers, max_addresses, 0, max_types], &[integers, addresses], types)
}

pub fn MPI_Type_get_contents_c(
    datatype: &Type,
    max_integers: usize,
    max_addresses: usize,
    max_large_counts: usize,
    max_types: usize,
    integers: Numbers,
    addresses: Numbers,
    large_counts: Numbers,
    types: Handles<Type>,
) -> Result {
    let room = [max_integers, max_addresses, max_large_counts, max_types];
    contents(&datatype.datatype, room, &[integers, addresses, large_counts], types)
}
