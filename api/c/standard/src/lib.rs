//! The exports of libmpi_abi.so.1, with the MPI 5.0 standard ABI. Each converts its arguments and calls `weft-c`.

#[unsafe(no_mangle)]
static WEFT_ABI: weft_c::abi::Abi = weft_c::abi::Abi::Standard;

include!(concat!(env!("OUT_DIR"), "/exports.rs"));
