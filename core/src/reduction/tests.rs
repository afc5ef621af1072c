//! Reductions against plain arithmetic.

use super::*;
use crate::Class;
use crate::datatype::{Basic, Family, Repr, x87};

/// The bytes of a small whole number, made without the code under test.
fn encode(repr: Repr, value: i64) -> Vec<u8> {
    let float = |exponent_bits: u32, fraction_bits: u32, explicit_one: bool| {
        let Some(top) = value.unsigned_abs().checked_ilog2() else { return 0 };
        let one = 1u128 << (fraction_bits - u32::from(explicit_one));
        let significand = (u128::from(value.unsigned_abs()) * one) >> top;
        let head = u128::from(value < 0) << exponent_bits | u128::from((1 << (exponent_bits - 1)) - 1 + top);
        head << fraction_bits | if explicit_one { significand } else { significand - one }
    };
    let bits = match repr {
        Repr::F16 => float(5, 10, false),
        Repr::BF16 => float(8, 7, false),
        Repr::F32 => float(8, 23, false),
        Repr::F64 => float(11, 52, false),
        Repr::F80 => float(15, 64, true),
        Repr::F128 => float(15, 112, false),
        _ => value as u128,
    };
    bits.to_le_bytes()[..repr.size()].to_vec()
}

fn element(basic: Basic, [first, second]: [i64; 2]) -> Vec<u8> {
    let rest = match (basic.pair(), basic.family()) {
        (Some((_, index)), _) => encode(index.repr(), second),
        (_, Family::Complex) => encode(basic.repr(), second),
        _ => Vec::new(),
    };
    [encode(basic.repr(), first), rest].concat()
}

fn expected(op: Builtin, basic: Basic, [a, i]: [i64; 2], [b, j]: [i64; 2]) -> [i64; 2] {
    let unsigned = matches!(basic.repr(), Repr::U8 | Repr::U16 | Repr::U32 | Repr::U64 | Repr::U128);
    let key = |value: &i64| if unsigned { *value as u64 as i128 } else { *value as i128 };
    match op {
        Builtin::Sum => [a + b, i + j],
        Builtin::Prod if basic.family() == Family::Complex => [a * b - i * j, a * j + i * b],
        Builtin::Prod => [a * b, 0],
        Builtin::Min => [std::cmp::min_by_key(a, b, key), 0],
        Builtin::Max => [std::cmp::max_by_key(a, b, key), 0],
        Builtin::Land => [(a != 0 && b != 0).into(), 0],
        Builtin::Lor => [(a != 0 || b != 0).into(), 0],
        Builtin::Lxor => [((a != 0) != (b != 0)).into(), 0],
        Builtin::Band => [a & b, 0],
        Builtin::Bor => [a | b, 0],
        Builtin::Bxor => [a ^ b, 0],
        Builtin::MinLoc => [a, i].min([b, j]),
        Builtin::MaxLoc => std::cmp::max_by_key([a, i], [b, j], |&[value, index]| (value, -index)),
        Builtin::Replace => [b, j],
        Builtin::NoOp => [a, i],
    }
}

/// Checks all three placements of the output, at an aligned and at an odd address.
fn check(reducer: &Reducer, earlier: &[u8], later: &[u8], expected: &[u8], what: &str) {
    for (target, shift) in [(0, 0), (1, 0), (2, 0), (0, 1), (1, 1), (2, 1)] {
        let padded = |bytes: &[u8]| [&[9][..shift], bytes, &[9]].concat();
        let mut arrays = [padded(earlier), padded(later), padded(&vec![7; earlier.len()])];
        let mut wanted = arrays.clone();
        wanted[target] = padded(expected);
        let starts = arrays.each_mut().map(|array| array[shift..].as_mut_ptr());
        // SAFETY: each array has that many bytes.
        unsafe { reducer.combine(starts[0], starts[1], starts[target], earlier.len()) };
        assert!(arrays == wanted, "{what}: {} bytes into array {target}, shifted by {shift}", earlier.len());
    }
}

#[test]
fn every_allowed_pairing_computes_what_plain_arithmetic_does() {
    for (&basic, &op) in Basic::ALL.iter().flat_map(|basic| Builtin::ALL.iter().map(move |op| (basic, op))) {
        let Ok(reducer) = Op::builtin(op).bind(Datatype::basic(basic)) else { continue };
        // A float's zero has a sign, which whole numbers cannot model.
        let zero = if matches!(basic.family(), Family::Real | Family::Complex) { 5 } else { 0 };
        let operand = |seed: usize| [[-3, zero, 2, 7, -1][seed % 5], (seed % 3 + 1) as i64];
        let period =
            |make: &dyn Fn(usize) -> [i64; 2]| (0..25).flat_map(|i| element(basic, make(i))).collect::<Vec<_>>();
        let (earlier, later) = (period(&operand), period(&|i| operand(i / 5)));
        let result = period(&|i| expected(op, basic, operand(i), operand(i / 5)));
        // One length for each width of vector, none of them a multiple of it.
        for bytes in [0, 1, 100, 700, 1500] {
            let len = usize::next_multiple_of(bytes, basic.size());
            let cut = |period: &[u8]| period.repeat(len / period.len() + 1)[..len].to_vec();
            check(&reducer, &cut(&earlier), &cut(&later), &cut(&result), &format!("{op:?} on {basic:?}"));
        }
    }
}

#[test]
fn each_operation_takes_the_types_that_programs_count_on() {
    use Builtin::*;
    let allowed = |basic| {
        let works = |op: &Builtin| Op::builtin(*op).bind(Datatype::basic(basic)).is_ok();
        Builtin::ALL.iter().copied().filter(works).filter(|op| op.is_commutative()).collect::<Vec<_>>()
    };
    assert_eq!(allowed(Basic::Unsigned), [Sum, Prod, Min, Max, Land, Lor, Lxor, Band, Bor, Bxor]);
    for like_integers in [Basic::Aint, Basic::Integer, Basic::Byte, Basic::Character] {
        assert_eq!(allowed(like_integers), allowed(Basic::Unsigned));
    }
    assert_eq!(allowed(Basic::LongDouble), [Sum, Prod, Min, Max]);
    assert_eq!(allowed(Basic::Complex), [Sum, Prod]);
    assert_eq!(allowed(Basic::CBool), [Land, Lor, Lxor]);
    assert_eq!(allowed(Basic::ShortInt), [MinLoc, MaxLoc]);
    assert_eq!(allowed(Basic::Wchar), []);
    let error = Op::builtin(Band).bind(Datatype::basic(Basic::Double)).err().unwrap();
    assert_eq!((error.class(), &*error.to_string()), (Class::Op, "MPI_BAND is not defined for MPI_DOUBLE"));
}

#[test]
fn a_users_function_sees_its_own_layout_and_the_operands_in_order() {
    let int = Datatype::basic(Basic::Int);
    let forwards = Datatype::vector(2, 1, 3, int).unwrap();
    for (datatype, second) in
        [(Datatype::contiguous(2, int).unwrap(), 1), (forwards.resized(0, -16).unwrap(), 3), (forwards, 3)]
    {
        let subtract = move |input: *const u8, inout: *mut u8, count: usize, datatype: &Datatype| {
            assert!(input.cast::<i32>().is_aligned() && inout.cast::<i32>().is_aligned());
            for at in (0..count as isize).flat_map(|i| [0, second].map(|field| i * datatype.extent() / 4 + field)) {
                // SAFETY: these are the fields of `count` elements.
                unsafe {
                    *inout.cast::<i32>().offset(at) = *input.cast::<i32>().offset(at) - *inout.cast::<i32>().offset(at)
                }
            }
        };
        let reducer = Op::user(Box::new(subtract), false).bind(&datatype).unwrap();
        let times = |factor: i32| (0..20_002).flat_map(|i| (i * factor).to_ne_bytes()).collect::<Vec<_>>();
        check(&reducer, &times(5), &times(2), &times(3), &format!("{datatype:?}"));
    }
}

#[test]
fn half_precision_sums_round_to_the_nearest_even() {
    // From `limit` on, only even numbers exist.
    for (basic, limit) in [(Basic::Real2, 2048), (Basic::Bfloat16, 256)] {
        let reducer = Op::builtin(Builtin::Sum).bind(Datatype::basic(basic)).unwrap();
        let numbers = |values: [i64; 3]| values.map(|value| encode(basic.repr(), value)).concat();
        check(
            &reducer,
            &numbers([limit; 3]),
            &numbers([1, 2, 3]),
            &numbers([limit, limit + 2, limit + 4]),
            basic.name(),
        );
    }
}

#[test]
fn x87_numbers_survive_binary128() {
    let number = |repr, value| u128::from_le_bytes(encode(repr, value).try_into().unwrap());
    for value in [0, 1, -3, 1000] {
        assert_eq!(x87::to_binary128(number(Repr::F80, value)), number(Repr::F128, value));
        assert_eq!(x87::from_binary128(number(Repr::F128, value)), number(Repr::F80, value));
    }
    assert_eq!(x87::from_binary128(number(Repr::F128, 2) - 1), number(Repr::F80, 2));
}
