//! Calling a user's function, which expects aligned elements in its datatype's layout, on packed bytes.

use std::sync::Arc;

use super::{STAGE_BYTES, UserFunction};
use crate::datatype::{Buffer, Datatype};

pub(super) struct Bound {
    function: Arc<UserFunction>,
    datatype: Datatype,
}

/// Zeroed memory for some elements of a datatype.
struct Stage {
    _memory: Vec<u128>,
    base: *mut u8,
}

impl Stage {
    fn new(datatype: &Datatype, count: usize) -> Self {
        let data = datatype.span(count).expect("elements that were packed fit in memory");
        // A function may assign whole structs, so the padding on either side of the data must exist too.
        let padding = datatype.extent().unsigned_abs().min(STAGE_BYTES) as isize;
        let start = (data.start - padding) & !(size_of::<u128>() as isize - 1);
        let mut memory = vec![0u128; ((data.end + padding - start) as usize).div_ceil(size_of::<u128>())];
        let base = memory.as_mut_ptr().cast::<u8>().wrapping_offset(-start);
        Self { _memory: memory, base }
    }
}

impl Bound {
    pub fn new(function: &Arc<UserFunction>, datatype: &Datatype) -> Arc<Self> {
        Arc::new(Self { function: function.clone(), datatype: datatype.clone() })
    }

    /// # Safety
    /// As for [`super::Reducer::combine`].
    pub unsafe fn combine(&self, earlier: *const u8, later: *const u8, out: *mut u8, bytes: usize) {
        let Self { function, datatype } = self;
        let size = datatype.size();
        if bytes == 0 {
            return;
        }
        let base_of = |packed: *const u8| packed.cast_mut().wrapping_offset(-datatype.true_lower_bound());
        let usable = |packed| datatype.is_contiguous() && base_of(packed).addr().is_multiple_of(datatype.alignment());
        let (direct_input, direct_output) = (usable(earlier), usable(out) && out.cast_const() != earlier);
        let total = bytes / size;
        let batch = total.min(match direct_input && direct_output {
            true => i32::MAX as usize,
            false => (STAGE_BYTES / datatype.extent().unsigned_abs().max(size)).max(1),
        });
        let input_stage = (!direct_input).then(|| Stage::new(datatype, batch));
        let output_stage = (!direct_output).then(|| Stage::new(datatype, batch));
        for done in (0..total).step_by(batch) {
            let count = batch.min(total - done);
            // SAFETY: these elements are within the caller's bytes, and a stage holds a batch. Inputs are only read.
            unsafe {
                let packed = |start: *const u8| Buffer::from_raw(start.cast_mut().add(done * size), count * size);
                let place = |stage: &Option<Stage>, start: *const u8| {
                    let base = stage.as_ref().map_or(base_of(start.add(done * size)), |stage| stage.base);
                    (base, Buffer::new(base, count, datatype))
                };
                let ((input, inputs), (inout, inouts)) = (place(&input_stage, earlier), place(&output_stage, out));
                if !direct_input {
                    inputs.copy_from(&packed(earlier));
                }
                if !direct_output || out.cast_const() != later {
                    inouts.copy_from(&packed(later));
                }
                function(input, inout, count, datatype);
                if !direct_output {
                    packed(out).copy_from(&inouts);
                }
            }
        }
    }
}
