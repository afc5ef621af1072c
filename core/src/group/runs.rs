//! A sequence of distinct numbers, kept as runs of evenly spaced ones. A regular sequence takes a few words at any length.

#[derive(Clone, Debug, Default)]
pub struct Runs {
    runs: Vec<Run>,
    len: u32,
    /// Some number is smaller than the one before it.
    descends: bool,
}

/// From place `start` until the next run's, the numbers are `first`, `first + step`, and so on.
#[derive(Clone, Copy, Debug)]
struct Run {
    first: u64,
    start: u32,
    step: i32,
}

impl Run {
    #[inline]
    fn get(&self, place: u32) -> u64 {
        self.first.wrapping_add_signed(i64::from(self.step) * i64::from(place - self.start))
    }
}

impl Runs {
    #[inline]
    pub fn len(&self) -> u32 {
        self.len
    }

    /// How many runs it takes.
    pub fn count(&self) -> usize {
        self.runs.len()
    }

    pub fn is_ascending(&self) -> bool {
        !self.descends
    }

    pub fn last(&self) -> Option<u64> {
        self.runs.last().map(|run| run.get(self.len - 1))
    }

    pub fn push(&mut self, number: u64) {
        self.descends |= self.last() > Some(number);
        let step = |run: &Run| i32::try_from(i128::from(number) - i128::from(run.first)).ok();
        match self.runs.last_mut() {
            Some(run) if run.get(self.len) == number => {}
            Some(run) if run.start + 1 == self.len && step(run).is_some() => run.step = step(run).unwrap_or(1),
            _ => self.runs.push(Run { first: number, start: self.len, step: 1 }),
        }
        self.len += 1;
    }

    /// The number at a place below the length.
    #[inline]
    pub fn get(&self, place: u32) -> u64 {
        self.runs[self.runs.partition_point(|run| run.start <= place) - 1].get(place)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = u64> + Clone {
        (0..self.len).map(|place| self.get(place))
    }

    /// Where a number stands. Unless the numbers ascend, this tries every run.
    pub fn place_of(&self, number: u64) -> Option<u32> {
        let after = self.runs.partition_point(|run| run.first <= number);
        let candidates = if self.descends { 0..self.runs.len() } else { after.checked_sub(1)?..after };
        candidates.into_iter().find_map(|index| {
            let (run, end) = (self.runs[index], self.runs.get(index + 1).map_or(self.len, |next| next.start));
            let steps = (number.wrapping_sub(run.first) as i64).checked_div(run.step.into())?;
            run.start.checked_add(steps.try_into().ok()?).filter(|place| *place < end && run.get(*place) == number)
        })
    }
}

impl FromIterator<u64> for Runs {
    fn from_iter<I: IntoIterator<Item = u64>>(numbers: I) -> Self {
        let mut all = Self::default();
        numbers.into_iter().for_each(|number| all.push(number));
        all
    }
}
