//! Cartesian grids, numbered with the last dimension fastest.

use super::{Neighbours, Shape, Topology};
use crate::{Rank, Result, error};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grid {
    lengths: Vec<u32>,
    periodic: Vec<bool>,
    size: u32,
}

impl Grid {
    /// Each dimension's length, and whether it wraps around.
    pub fn new(dimensions: impl IntoIterator<Item = (i32, bool)>) -> Result<Self> {
        let mut grid = Self { lengths: Vec::new(), periodic: Vec::new(), size: 1 };
        for (dimension, (length, periodic)) in dimensions.into_iter().enumerate() {
            let positive = u32::try_from(length).ok().filter(|length| *length > 0);
            let length = positive.ok_or_else(|| error!(Dims, "dimension {dimension} has length {length}"))?;
            grid.size = grid.size.checked_mul(length).ok_or_else(|| error!(Dims, "the grid has too many processes"))?;
            grid.lengths.push(length);
            grid.periodic.push(periodic);
        }
        Ok(grid)
    }

    pub fn lengths(&self) -> &[u32] {
        &self.lengths
    }

    pub fn periodic(&self) -> &[bool] {
        &self.periodic
    }

    pub fn size(&self) -> u32 {
        self.size
    }

    pub fn coordinates(&self, Rank(rank): Rank) -> Result<Vec<u32>> {
        if rank >= self.size {
            return Err(error!(Rank, "rank {rank} does not exist: the grid has {} ranks", self.size));
        }
        Ok((0..self.lengths.len()).map(|dimension| rank / self.stride(dimension) % self.lengths[dimension]).collect())
    }

    /// Coordinates wrap around in periodic dimensions.
    pub fn rank_at(&self, coordinates: &[i32]) -> Result<Rank> {
        let dimensions = self.lengths.len();
        if coordinates.len() != dimensions {
            return Err(error!(Dims, "{} coordinates for a grid of {dimensions} dimensions", coordinates.len()));
        }
        let term = |(dimension, &coordinate): (usize, &i32)| match self.wrap(dimension, coordinate.into()) {
            Some(coordinate) => Ok(coordinate * self.stride(dimension)),
            None => {
                Err(error!(Arg, "coordinate {coordinate} lies outside dimension {dimension}, which is not periodic"))
            }
        };
        coordinates.iter().enumerate().map(term).sum::<Result<u32>>().map(Rank)
    }

    /// The ranks that lie `steps` before and after `rank`, along one dimension.
    pub fn shift(&self, rank: Rank, dimension: usize, steps: i32) -> Result<[Option<Rank>; 2]> {
        let Some(&own) = self.coordinates(rank)?.get(dimension) else {
            return Err(error!(Dims, "dimension {dimension} does not exist: the grid has {}", self.lengths.len()));
        };
        let stride = self.stride(dimension);
        let moved =
            |steps: i64| Some(Rank(rank.0 - own * stride + self.wrap(dimension, i64::from(own) + steps)? * stride));
        Ok([moved(-i64::from(steps)), moved(steps.into())])
    }

    pub(crate) fn stride(&self, dimension: usize) -> u32 {
        self.lengths[dimension + 1..].iter().product()
    }

    fn wrap(&self, dimension: usize, coordinate: i64) -> Option<u32> {
        let wrapped = coordinate.rem_euclid(self.lengths[dimension].into());
        (self.periodic[dimension] || wrapped == coordinate).then_some(wrapped as u32)
    }

    pub(crate) fn seen_from(self, rank: Rank) -> Result<Topology> {
        let pairs: Vec<_> =
            (0..self.lengths.len()).map(|dimension| self.shift(rank, dimension, 1)).collect::<Result<_>>()?;
        let neighbours = Neighbours { sources: pairs.concat(), destinations: pairs.concat(), cartesian: true };
        Ok(Topology { shape: Shape::Grid(self), neighbours })
    }
}

/// `MPI_Dims_create`: fills the zeros in `lengths`, in falling order and as evenly as can be, so that their product is
/// `size`.
pub fn balanced_dimensions(size: i32, lengths: &mut [i32]) -> Result<()> {
    if size <= 0 || lengths.iter().any(|length| *length < 0) {
        return Err(error!(Dims, "no grid of {size} processes has the lengths {lengths:?}"));
    }
    let fixed =
        lengths.iter().filter(|length| **length > 0).try_fold(1i32, |product, length| product.checked_mul(*length));
    let free = lengths.iter().filter(|length| **length == 0).count();
    let factors = fixed.filter(|fixed| size % fixed == 0).map(|fixed| size / fixed).and_then(|rest| {
        let small = (1..=rest.isqrt()).filter(|divisor| rest % divisor == 0);
        let mut divisors: Vec<i32> = small.flat_map(|divisor| [divisor, rest / divisor]).collect();
        divisors.sort_unstable();
        divisors.dedup();
        factorise(rest, free, &divisors).map(|factors| narrowest(factors, rest, free, &divisors))
    });
    let factors =
        factors.ok_or_else(|| error!(Dims, "{size} processes do not fill a grid with the lengths {lengths:?}"))?;
    let mut factors = factors.into_iter().rev();
    lengths.iter_mut().filter(|length| **length == 0).for_each(|length| *length = factors.next().unwrap_or(1));
    Ok(())
}

/// As in MPICH, the factors that differ least, and of those the ones whose smallest is largest: 360 is 10 x 6 x 6, and not
/// 9 x 8 x 5. `best` has the smallest largest factor.
fn narrowest(mut best: Vec<i32>, number: i32, count: usize, divisors: &[i32]) -> Vec<i32> {
    for (place, &least) in divisors.iter().enumerate() {
        let (Some(&first), Some(&largest)) = (best.first(), best.last()) else { break };
        let smallest = if best.len() < count { 1 } else { first };
        if least > smallest && least.checked_pow(count.min(32) as u32).is_some_and(|power| power <= number) {
            let end = divisors.partition_point(|divisor| divisor - least <= largest - smallest);
            best = factorise(number, count, &divisors[place..end]).filter(|it| it.len() == count).unwrap_or(best);
        }
    }
    best
}

/// At most `count` of the rising `divisors`, in rising order, whose product is `number`: the largest as small as can be,
/// then the next largest, and so on.
fn factorise(number: i32, count: usize, divisors: &[i32]) -> Option<Vec<i32>> {
    if number == 1 {
        return Some(Vec::new());
    }
    let suffices = |divisor: i32| divisor.checked_pow(count.min(32) as u32).is_none_or(|power| power >= number);
    let candidates = divisors.iter().enumerate().filter(|(_, divisor)| number % **divisor == 0 && suffices(**divisor));
    candidates.into_iter().find_map(|(place, &largest)| {
        let mut factors = factorise(number / largest, count - 1, &divisors[..=place])?;
        factors.push(largest);
        Some(factors)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dimensions_are_as_even_as_can_be_and_keep_what_is_fixed() {
        let cases: [(i32, &[i32], &[i32]); 8] = [
            (6, &[0, 0], &[3, 2]),
            (7, &[0, 0], &[7, 1]),
            (6, &[0, 3, 0], &[2, 3, 1]),
            (72, &[0, 0], &[9, 8]),
            (360, &[0, 0, 0], &[10, 6, 6]),
            (2520, &[0, 0, 0, 0], &[10, 7, 6, 6]),
            (1, &[], &[]),
            (i32::MAX, &[0, 0, 0], &[i32::MAX, 1, 1]),
        ];
        for (size, given, balanced) in cases {
            let mut lengths = given.to_vec();
            balanced_dimensions(size, &mut lengths).unwrap();
            assert_eq!(lengths, balanced);
        }
        assert!(balanced_dimensions(7, &mut [0, 3, 0]).is_err() && balanced_dimensions(4, &mut [2]).is_err());
    }

    #[test]
    fn shifts_wrap_only_in_periodic_dimensions() {
        let grid = Grid::new([(2, false), (3, true)]).unwrap();
        assert_eq!(grid.coordinates(Rank(5)).unwrap(), [1, 2]);
        assert_eq!(grid.shift(Rank(5), 0, 1).unwrap(), [Some(Rank(2)), None]);
        assert_eq!(grid.shift(Rank(5), 1, -4).unwrap(), [Some(Rank(3)), Some(Rank(4))]);
        assert_eq!(grid.rank_at(&[1, -1]).unwrap(), Rank(5));
        assert!(grid.rank_at(&[2, 0]).is_err());
    }
}
