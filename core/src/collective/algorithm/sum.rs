//! A partial result that grows by one operand at a time, with no copy: the first operand lands where the result belongs.

use std::ops::Range;

use crate::Result;
use crate::collective::memory::{Scratch, View};
use crate::reduction::Reducer;

pub struct Sum<'a> {
    reducer: &'a Reducer,
    /// The input, until the first operand has been added, and then `home`.
    pub value: View<'a>,
    pub home: View<'a>,
    spare: Scratch,
}

impl<'a> Sum<'a> {
    /// For up to `operands` operands of up to `longest` bytes. `home` may be the input.
    #[inline]
    pub fn new(reducer: &'a Reducer, input: View<'a>, home: View<'a>, operands: usize, longest: usize) -> Result<Self> {
        let lands_at_home = usize::from(!input.is(home));
        Ok(Self {
            reducer,
            value: input,
            home,
            spare: Scratch::new(if operands > lands_at_home { longest } else { 0 })?,
        })
    }

    /// Where the next operand for these bytes is to be received.
    #[inline]
    pub fn landing(&self, bytes: Range<usize>) -> View<'_> {
        if self.value.is(self.home) { self.spare.view().part(0..bytes.len()) } else { self.home.part(bytes) }
    }

    /// Adds the operand that has landed, which is of `earlier` ranks or of later ones. Only these bytes stay valid.
    #[inline]
    pub fn add(&mut self, bytes: Range<usize>, earlier: bool) {
        let (ours, theirs) = (self.value.part(bytes.clone()), self.landing(bytes.clone()));
        let (first, second) = if earlier { (theirs, ours) } else { (ours, theirs) };
        self.home.part(bytes).combine(self.reducer, first, second);
        self.value = self.home;
    }
}
