//! Type signatures: the sequence of basic types in a packed stream, whatever their places in memory.

use super::{Basic, Datatype};
use crate::Result;

impl Datatype {
    fn parts(&self) -> &[(usize, Datatype)] {
        self.derived.as_ref().map_or(&[], |derived| &derived.parts)
    }

    /// Shows `visit` the signature of `count` elements, as runs of one basic type and with pairs split, for as long as
    /// it answers true. Returns its last answer.
    pub(super) fn visit_signature(
        &self,
        count: usize,
        visit: &mut dyn FnMut(Basic, usize) -> Result<bool>,
    ) -> Result<bool> {
        if let Some(basic) = self.element {
            let count = count.saturating_mul(self.size / basic.size());
            let Some((value, index)) = basic.pair() else { return visit(basic, count) };
            for _ in 0..count {
                if !(visit(value, 1)? && visit(index, 1)?) {
                    return Ok(false);
                }
            }
        } else {
            for (count, part) in (0..count).flat_map(|_| self.parts()) {
                if !part.visit_signature(*count, visit)? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// Adds up `weight` over the basic elements of one element. A pair counts as its two halves.
    pub(crate) fn total(&self, weight: &impl Fn(Basic) -> usize) -> usize {
        match self.element {
            Some(basic) => {
                let each = basic.pair().map_or_else(|| weight(basic), |(value, index)| weight(value) + weight(index));
                self.size / basic.size() * each
            }
            None => self.parts().iter().map(|(count, part)| count * part.total(weight)).sum(),
        }
    }

    /// The total of `to` over the leading basic elements whose total of `from` is `amount`, unless that splits one.
    pub(crate) fn convert(
        &self,
        amount: usize,
        from: &impl Fn(Basic) -> usize,
        to: &impl Fn(Basic) -> usize,
    ) -> Option<usize> {
        if amount == 0 || self.size == 0 {
            return Some(0);
        }
        let unit = self.element.map_or(self, |basic| Self::basic(basic));
        let each = unit.total(from);
        let (mut result, mut left) = ((amount / each).checked_mul(unit.total(to))?, amount % each);
        if left == 0 {
            return Some(result);
        }
        if let Some(basic) = self.element {
            let (value, _) = basic.pair()?;
            return (left == from(value)).then(|| result + to(value));
        }
        for (count, part) in self.parts() {
            let whole = count * part.total(from);
            if left < whole {
                return Some(result + part.convert(left, from, to)?);
            }
            left -= whole;
            result += count * part.total(to);
        }
        None
    }

    /// How many whole elements `bytes` are, as `MPI_Get_count` tells it. `None` if they end inside one.
    #[inline]
    pub fn count_in(&self, bytes: usize) -> Option<usize> {
        match self.size {
            0 => Some(0),
            size => bytes.is_multiple_of(size).then(|| bytes / size),
        }
    }

    /// How many basic elements `bytes` are, as `MPI_Get_elements` tells it. `None` if they end inside one.
    pub fn elements_in(&self, bytes: usize) -> Option<usize> {
        self.convert(bytes, &Basic::size, &|_| 1)
    }

    /// How many bytes the first `elements` basic elements are. `None` if that overflows.
    pub fn bytes_of_elements(&self, elements: usize) -> Option<usize> {
        self.convert(elements, &|_| 1, &Basic::size)
    }
}
