//! Accumulates on memory that this process can address. Origins on the node, and the owner on behalf of all others, use
//! these same functions under the same lock, which is what makes each element's update atomic.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::control::Control;
use crate::datatype::Buffer;
use crate::reduction::Reducer;

/// The lock is given up after this many bytes: of contiguous data, and of data that has to be staged.
const STRETCH: usize = 256 << 10;
const STAGE: usize = 4096;
/// The widest type of a compare-and-swap.
pub const WIDEST: usize = 16;

/// Combines `operand` into these bytes of `target`, whose former values go to `result`. Either of the two may be empty.
pub fn accumulate(
    control: &Control,
    reducer: &Reducer,
    (target, bytes): (&Buffer, Range<usize>),
    operand: &Buffer,
    result: &Buffer,
) {
    assert!(bytes.end <= target.len() && (operand.is_empty() || bytes.len() <= operand.len()));
    // Each copy from or to a device takes microseconds, whatever its size.
    let on_device = bytes.len() > STAGE && [target, operand, result].into_iter().any(Buffer::is_on_device);
    let most = if on_device || target.contiguous().and(operand.contiguous()).is_some() { STRETCH } else { STAGE };
    let step = most - most % reducer.element_size();
    let (mut small, mut large) = (MaybeUninit::<[[u8; STAGE]; 2]>::uninit(), Vec::<u8>::new());
    large.reserve(if on_device { 2 * most } else { 0 });
    let stages = if on_device { large.as_mut_ptr() } else { small.as_mut_ptr().cast() };
    // Where `length` bytes of a stream lie packed, and the stage that holds them if they had to be gathered.
    let packed = |stream: &Buffer, at: usize, length: usize, stage: usize| match stream.contiguous() {
        Some(base) => (base.wrapping_add(at), None),
        None => {
            // SAFETY: with a noncontiguous stream the step is at most a stage.
            let stage = unsafe { Buffer::from_raw(stages.wrapping_add(stage * most), length) };
            stage.copy_part(0, stream, at, length);
            (stage.base(), Some(stage))
        }
    };
    for done in (0..bytes.len()).step_by(step) {
        let (at, length) = (bytes.start + done, step.min(bytes.len() - done));
        let later = (!operand.is_empty()).then(|| packed(operand, done, length, 0).0);
        control.exclusively(|| {
            if !result.is_empty() {
                result.copy_part(done, target, at, length);
            }
            let Some(later) = later else { return };
            let (cells, stage) = packed(target, at, length, 1);
            // SAFETY: both have `length` bytes of whole elements, by the assertion and the step.
            unsafe { reducer.combine(cells, later, cells, length) };
            stage.inspect(|stage| target.copy_part(at, stage, 0, length));
        });
    }
}

/// `values` holds the new value and then the expected one.
#[inline]
pub fn compare_and_swap(control: &Control, target: &Buffer, values: &[u8], result: &Buffer) {
    let (new, expected) = values.split_at(values.len() / 2);
    let before = &mut [0; WIDEST][..new.len()];
    control.exclusively(|| {
        target.pack(0, before);
        if before == expected {
            target.unpack(0, new);
        }
    });
    result.unpack(0, before);
}
