//! A datatype's layout as bytes, for the target of a one-sided operation.
//!
//! The form is a sequence of variable-length integers: the basic type, the extent, then the plans, innermost first and
//! each once. The reader takes nothing on trust: it works out the size and the bounds again from the runs.

use std::sync::Arc;

use hashbrown::HashMap;

use super::compose::{Composer, MAX_DEPTH};
use super::plan::Plan;
use super::{Basic, Datatype};
use crate::{Result, error};

pub(super) fn put(out: &mut Vec<u8>, value: isize) {
    let mut bits = ((value << 1) ^ (value >> (isize::BITS - 1))) as usize;
    while bits >= 0x80 {
        out.push(bits as u8 | 0x80);
        bits >>= 7;
    }
    out.push(bits as u8);
}

fn take(bytes: &mut &[u8]) -> Option<isize> {
    let mut bits = 0usize;
    for shift in (0..usize::BITS).step_by(7) {
        let byte = *bytes.split_off_first()?;
        bits |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some((bits >> 1) as isize ^ -((bits & 1) as isize));
        }
    }
    None
}

/// Writes the plan after those that it nests. An item is a length if positive, else minus the number of a plan.
fn put_plan(out: &mut Vec<u8>, plan: &Plan, numbers: &mut HashMap<*const Plan, isize>) {
    for item in plan.runs.iter().filter_map(|run| run.item.as_ref()) {
        if !numbers.contains_key(&Arc::as_ptr(item)) {
            put_plan(out, item, numbers);
            numbers.insert(Arc::as_ptr(item), numbers.len() as isize);
        }
    }
    put(out, plan.runs.len() as isize);
    let mut previous = 0;
    for run in &plan.runs {
        put(out, run.offset.wrapping_sub(previous));
        put(out, run.item.as_ref().map_or(run.len as isize, |item| -numbers[&Arc::as_ptr(item)]));
        put(out, run.count as isize);
        if run.count > 1 {
            put(out, run.stride);
        }
        previous = run.offset;
    }
}

fn take_type(mut bytes: &[u8]) -> Option<Datatype> {
    let bytes = &mut bytes;
    let element = match take(bytes)? {
        -1 => Basic::Byte,
        number => *Basic::ALL.get(number as usize)?,
    };
    if bytes.is_empty() {
        return Some(Datatype::basic(element).clone());
    }
    let extent = take(bytes)?;
    let mut plans: Vec<Datatype> = Vec::new();
    while !bytes.is_empty() {
        let mut new = Composer::default();
        let mut offset = 0isize;
        for _ in 0..take(bytes)? {
            offset = offset.wrapping_add(take(bytes)?);
            let (len, old) = match take(bytes)? {
                len @ 1.. => (len as usize, Datatype::basic(Basic::Byte)),
                number => (1, plans.get(number.unsigned_abs())?),
            };
            let count = usize::try_from(take(bytes)?).ok()?;
            let stride = if count > 1 { take(bytes)? } else { 0 };
            new.blocks(offset, count, stride, len, old).ok()?;
        }
        new.resize(0, extent);
        plans.push(new.finish(None).ok()?);
    }
    let whole = plans.pop().filter(|whole| whole.size.is_multiple_of(element.size()))?;
    Some(Datatype { element: Some(element), ..whole })
}

impl Datatype {
    /// Appends this type's layout to `out`: two bytes at most for a predefined type, about a dozen for a vector.
    pub(crate) fn serialise(&self, out: &mut Vec<u8>) {
        put(out, self.element.map_or(-1, |basic| basic as isize));
        if self.as_basic().is_none() {
            put(out, self.extent);
            put_plan(out, self.plan(), &mut HashMap::new());
        }
    }

    /// Reads exactly what [`Datatype::serialise`] wrote. The result has the same layout, size, extent, true bounds and
    /// basic type; a type that mixed several becomes one of bytes. [`Datatype::span`] bounds all that it can touch.
    pub(crate) fn deserialise(bytes: &[u8]) -> Result<Self> {
        take_type(bytes).ok_or_else(|| {
            error!(Type, "a datatype from another rank is malformed, or nests more than {MAX_DEPTH} levels deep")
        })
    }
}
