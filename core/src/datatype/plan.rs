//! Plans: the compiled form of a type map, a list of strided runs in the order of the packed stream.
//!
//! Building a plan merges blocks that touch and folds evenly spaced ones into one run, so the plan of a regular type
//! does not grow with its counts, however it was constructed. No run is empty.

use std::sync::Arc;

use super::device::OnDevice;
use super::{Basic, Datatype};

/// Where the data of one element lies. Elements repeat every `extent` bytes.
#[derive(Default)]
pub(super) struct Plan {
    pub runs: Box<[Run]>,
    pub size: usize,
    pub extent: isize,
    /// Only in the plan of a buffer that lies on a device, and never in a datatype's.
    pub device: Option<Box<OnDevice>>,
}

/// `count` items, `stride` apart from `offset` on, each with `len` bytes of data.
#[derive(Clone)]
pub(super) struct Run {
    /// The bytes of data in the runs before this one.
    pub start: usize,
    pub offset: isize,
    pub len: usize,
    pub count: usize,
    pub stride: isize,
    /// The layout of an item that is not one block.
    pub item: Option<Arc<Plan>>,
}

impl Run {
    pub fn block(offset: isize, len: usize) -> Self {
        Self { start: 0, offset, len, count: 1, stride: 0, item: None }
    }

    /// One element of the plan. `None` if it has no data.
    pub fn of(plan: &Arc<Plan>) -> Option<Self> {
        match &*plan.runs {
            [] => None,
            [only] => Some(only.clone()),
            _ => Some(Self { item: Some(plan.clone()), ..Self::block(0, plan.size) }),
        }
    }

    pub fn size(&self) -> usize {
        self.len * self.count
    }

    pub fn is_block(&self) -> bool {
        self.count == 1 && self.item.is_none()
    }

    /// Where another item would follow.
    fn next(&self) -> isize {
        self.offset.wrapping_add(self.stride.wrapping_mul(self.count as isize))
    }

    /// This run `count` times, `stride` apart. The caller has checked that the size fits.
    pub fn repeated(self, count: usize, stride: isize) -> Self {
        if count == 1 {
            self
        } else if self.is_block() && stride == self.len as isize {
            Self { len: self.len * count, ..self }
        } else if self.count == 1 {
            Self { count, stride, ..self }
        } else if self.offset.wrapping_add(stride) == self.next() {
            Self { count: self.count * count, ..self }
        } else {
            let (offset, size) = (self.offset, self.size());
            let item = Plan { runs: Box::new([Self { start: 0, offset: 0, ..self }]), size, ..Plan::default() };
            Self { start: 0, offset, len: size, count, stride, item: Some(Arc::new(item)) }
        }
    }

    /// Takes in `next` if it continues this run's rhythm.
    fn absorb(&mut self, next: &Self) -> bool {
        let same_item = self.item.as_ref().map(Arc::as_ptr) == next.item.as_ref().map(Arc::as_ptr);
        let stride = if self.count == 1 { next.offset.wrapping_sub(self.offset) } else { self.stride };
        let continues = (self.count == 1 || self.next() == next.offset) && (next.count == 1 || next.stride == stride);
        let absorbs = same_item && self.len == next.len && continues;
        if absorbs {
            self.count += next.count;
            self.stride = stride;
        }
        absorbs
    }
}

/// Collects runs in stream order.
#[derive(Default)]
pub(super) struct Builder {
    runs: Vec<Run>,
    /// The latest run, held back while blocks that touch it may still lengthen it.
    open: Option<Run>,
    size: usize,
}

impl Builder {
    pub fn push(&mut self, run: Run) {
        match (&mut self.open, &run.item) {
            // A short list is spliced in: its ends may merge with their neighbours, and it costs no level of nesting.
            (_, Some(item)) if run.count == 1 && item.runs.len() <= 4 => {
                for part in &item.runs {
                    self.push(Run { offset: part.offset.wrapping_add(run.offset), ..part.clone() });
                }
            }
            (Some(open), None)
                if open.is_block() && run.is_block() && open.offset.wrapping_add(open.len as isize) == run.offset =>
            {
                open.len += run.len;
            }
            _ => {
                self.close();
                self.open = Some(run);
            }
        }
    }

    fn close(&mut self) {
        let Some(run) = self.open.take() else { return };
        let start = self.size;
        self.size += run.size();
        if !self.runs.last_mut().is_some_and(|last| last.absorb(&run)) {
            self.runs.push(Run { start, ..run });
        }
    }

    pub fn finish(mut self, extent: isize) -> Arc<Plan> {
        self.close();
        Arc::new(Plan { runs: self.runs.into(), size: self.size, extent, device: None })
    }
}

impl Plan {
    pub fn of_basic(&basic: &Basic) -> Arc<Self> {
        let mut builder = Builder::default();
        match basic.pair() {
            Some((value, index)) => {
                builder.push(Run::block(0, value.size()));
                builder.push(Run::block(basic.index_offset() as isize, index.size()));
            }
            None => builder.push(Run::block(0, basic.size())),
        }
        builder.finish(Datatype::basic(basic).extent)
    }

    pub fn is_block(&self) -> bool {
        matches!(&*self.runs, [only] if only.is_block())
    }

    /// Whether any number of elements form one block.
    pub fn is_dense(&self) -> bool {
        self.size == 0 || (self.is_block() && self.extent == self.size as isize)
    }

    /// The run that holds byte `position` of an element.
    pub fn run_at(&self, position: usize) -> usize {
        if position == 0 { 0 } else { self.runs.partition_point(|run| run.start <= position) - 1 }
    }
}
