//! The standard's definition of a type map, entry by entry, and random types to compare with it.

use proptest::collection::vec;
use proptest::prelude::*;

use crate::datatype::{Basic, Datatype, Distribution, Order, Recipe, Spread};

#[derive(Clone, Debug, Default)]
pub struct Model {
    pub entries: Vec<(Basic, isize)>,
    lower: Option<isize>,
    upper: Option<isize>,
    /// Where the last padding of any older type ends.
    padded: Option<isize>,
}

impl Model {
    pub fn of(datatype: &Datatype) -> Self {
        let mut new = Self::default();
        let Some(recipe) = datatype.recipe() else {
            new.entries = match datatype.as_basic().unwrap() {
                Basic::DoubleInt => vec![(Basic::Double, 0), (Basic::Int, 8)],
                Basic::ShortInt => vec![(Basic::Short, 0), (Basic::Int, 4)],
                basic => vec![(basic, 0)],
            };
            return new;
        };
        let olds: Vec<Model> = recipe.types().iter().map(Self::of).collect();
        let old = olds.first().cloned().unwrap_or_default();
        let extent = old.extent();
        match recipe {
            Recipe::Dup { .. } => new = old,
            Recipe::Contiguous { count, .. } => new.add(0, *count, &old),
            Recipe::Vector { count, len, stride, .. } => {
                (0..*count as isize).for_each(|i| new.add(i * stride * extent, *len, &old));
            }
            Recipe::Hvector { count, len, stride, .. } => {
                (0..*count as isize).for_each(|i| new.add(i * stride, *len, &old))
            }
            Recipe::Indexed { lens, displacements, .. } => {
                lens.iter().zip(displacements).for_each(|(len, at)| new.add(at * extent, *len, &old));
            }
            Recipe::Hindexed { lens, displacements, .. } => {
                lens.iter().zip(displacements).for_each(|(len, at)| new.add(*at, *len, &old));
            }
            Recipe::IndexedBlock { len, displacements, .. } => {
                displacements.iter().for_each(|at| new.add(at * extent, *len, &old));
            }
            Recipe::HindexedBlock { len, displacements, .. } => {
                displacements.iter().for_each(|at| new.add(*at, *len, &old))
            }
            Recipe::Struct { lens, displacements, .. } => {
                (0..lens.len()).for_each(|i| new.add(displacements[i], lens[i], &olds[i]))
            }
            Recipe::Subarray { sizes, subsizes, starts, order, .. } => {
                new.array(sizes, *order, &old, |d, index| (starts[d]..starts[d] + subsizes[d]).contains(&index));
            }
            Recipe::Darray { rank, dimensions, order, .. } => {
                let sizes: Vec<usize> = dimensions.iter().map(|spread| spread.size).collect();
                new.array(&sizes, *order, &old, |d, index| {
                    let Spread { size, distribution, block, ranks } = dimensions[d];
                    let place = rank / dimensions[d + 1..].iter().map(|spread| spread.ranks).product::<usize>() % ranks;
                    match distribution {
                        Distribution::None => true,
                        Distribution::Block => index / block.unwrap_or(size.div_ceil(ranks)) == place,
                        Distribution::Cyclic => index / block.unwrap_or(1) % ranks == place,
                    }
                });
            }
            Recipe::Resized { lower_bound, extent, .. } => {
                new = Self {
                    entries: old.entries,
                    lower: Some(*lower_bound),
                    upper: Some(lower_bound + extent),
                    padded: None,
                };
            }
            other => panic!("no model of {other:?}"),
        }
        new
    }

    fn add(&mut self, displacement: isize, len: usize, old: &Model) {
        for at in (0..len as isize).map(|i| displacement + i * old.extent()) {
            self.entries.extend(old.entries.iter().map(|&(basic, offset)| (basic, at + offset)));
            self.lower = self.lower.into_iter().chain(old.lower.map(|bound| at + bound)).min();
            self.padded = self.padded.max(old.entries.first().map(|_| at + old.lower_bound() + old.extent()));
            self.upper = self.upper.into_iter().chain(old.upper.map(|bound| at + bound)).max();
        }
    }

    fn array(&mut self, sizes: &[usize], order: Order, old: &Model, owned: impl Fn(usize, usize) -> bool) {
        let total: usize = sizes.iter().product();
        for flat in 0..total {
            let faster = |d: usize| if order == Order::C { &sizes[d + 1..] } else { &sizes[..d] };
            if (0..sizes.len()).all(|d| owned(d, flat / faster(d).iter().product::<usize>() % sizes[d])) {
                self.add(flat as isize * old.extent(), 1, old);
            }
        }
        (self.lower, self.upper) = (Some(0), Some(total as isize * old.extent()));
    }

    /// Where each byte of the packed stream of `count` elements lies.
    pub fn places(&self, count: usize) -> Vec<isize> {
        let element = self.entries.iter().flat_map(|&(basic, at)| at..at + basic.size() as isize);
        let extent = self.extent();
        (0..count as isize).flat_map(|i| element.clone().map(move |at| at + i * extent)).collect()
    }

    pub fn true_bounds(&self) -> (isize, isize) {
        let start = self.entries.iter().map(|entry| entry.1).min();
        let end = self.entries.iter().map(|&(basic, at)| at + basic.size() as isize).max();
        (start.unwrap_or(0), end.unwrap_or(0))
    }

    pub fn lower_bound(&self) -> isize {
        self.lower.unwrap_or(self.true_bounds().0)
    }

    pub fn extent(&self) -> isize {
        let alignment = self.entries.iter().map(|entry| entry.0.size()).max().unwrap_or(1);
        let end = self.padded.unwrap_or(self.true_bounds().1);
        let padded = || ((end - self.lower_bound()) as usize).next_multiple_of(alignment) as isize;
        self.upper.map_or_else(padded, |upper| upper - self.lower_bound())
    }
}

fn derived(old: BoxedStrategy<Datatype>) -> impl Strategy<Value = Datatype> {
    let blocks = vec((0..4usize, -6..12isize, old.clone()), 0..7);
    let dimensions = vec((1..6usize, 0..6usize, 0..6usize, 1..4usize), 1..3);
    (0..12, (0..5usize, 0..4usize, -5..9isize), blocks, dimensions, any::<u8>(), old).prop_map(
        |(kind, (count, len, stride), blocks, dimensions, seed, old)| {
            let lens = blocks.iter().map(|block| block.0).collect();
            let scaled = |by: isize| blocks.iter().map(|block| block.1 * by).collect();
            let order = if seed % 2 == 0 { Order::C } else { Order::Fortran };
            let recipe = match kind {
                0 => Recipe::Dup { old },
                1 => Recipe::Contiguous { count: count * (1 + len * len), old },
                2 => Recipe::Vector { count, len, stride, old },
                3 => Recipe::Hvector { count, len, stride: stride * 6, old },
                4 => Recipe::Indexed { lens, displacements: scaled(1), old },
                5 => Recipe::Hindexed { lens, displacements: scaled(4), old },
                6 => Recipe::IndexedBlock { len, displacements: scaled(1), old },
                7 => Recipe::HindexedBlock { len, displacements: scaled(3), old },
                8 => Recipe::Struct {
                    lens,
                    displacements: scaled(4),
                    types: blocks.iter().map(|b| b.2.clone()).collect(),
                },
                9 => Recipe::Resized { lower_bound: count as isize - 2, extent: stride * 4, old },
                10 => Recipe::Subarray {
                    sizes: dimensions.iter().map(|d| d.0).collect(),
                    subsizes: dimensions.iter().map(|d| d.1.min(d.0)).collect(),
                    starts: dimensions.iter().map(|d| d.2.min(d.0 - d.1.min(d.0))).collect(),
                    order,
                    old,
                },
                _ => {
                    let spread = |&(size, how, block, ranks): &(usize, usize, usize, usize)| {
                        let (size, block) = (size * 2 - 1, (block > 0).then_some(block));
                        match how {
                            0 => Spread { size, distribution: Distribution::None, block, ranks: 1 },
                            1 | 2 => {
                                let block = block.map(|len| len.max(size.div_ceil(ranks)));
                                Spread { size, distribution: Distribution::Block, block, ranks }
                            }
                            _ => Spread { size, distribution: Distribution::Cyclic, block, ranks },
                        }
                    };
                    let dimensions: Vec<Spread> = dimensions.iter().map(spread).collect();
                    let ranks = dimensions.iter().map(|spread| spread.ranks).product();
                    Recipe::Darray { ranks, rank: usize::from(seed / 2) % ranks, dimensions, order, old }
                }
            };
            Datatype::new(recipe).unwrap()
        },
    )
}

/// Types up to three constructors deep.
pub fn datatypes() -> impl Strategy<Value = Datatype> {
    use Basic::*;
    let basic = prop::sample::select(&[Char, Short, Int, Double, Real16, DoubleInt, ShortInt][..]);
    let mut types = basic.prop_map(|basic| Datatype::basic(basic).clone()).boxed();
    for _ in 0..3 {
        types = prop_oneof![1 => types.clone(), 3 => derived(types)].boxed();
    }
    types.prop_filter("small enough for the model", |datatype| {
        datatype.size() < 3000 && datatype.true_extent() < 100_000
    })
}
