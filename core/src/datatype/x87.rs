//! Between the bits of an x87 `long double`, whose upper six bytes are padding, and those of IEEE binary128.

const INFINITY: u128 = 0x7fff << 112;
/// The x87 significand, without its explicit leading bit.
const FRACTION: u128 = (1 << 63) - 1;

/// Exactly the same value.
pub fn to_binary128(x87: u128) -> u128 {
    (x87 >> 64 & 0xffff) << 112 | (x87 & FRACTION) << 49
}

/// The nearest x87 number. A NaN stays one.
pub fn from_binary128(bits: u128) -> u128 {
    let magnitude = bits & u128::MAX >> 1;
    let rounded = match magnitude > INFINITY {
        true => magnitude >> 49 | 1 << 62,
        false => (magnitude + (1 << 48) - 1 + (magnitude >> 49 & 1)) >> 49,
    };
    let exponent = rounded >> 63;
    (bits >> 127) << 79 | exponent << 64 | u128::from(exponent != 0) << 63 | rounded & FRACTION
}
