//! The exports of libmpi.so.12, with MPICH's ABI. Each converts its arguments and calls `weft-c`.

#[unsafe(no_mangle)]
static WEFT_ABI: weft_c::abi::Abi = weft_c::abi::Abi::Mpich;

include!(concat!(env!("OUT_DIR"), "/exports.rs"));

/// MPICH's `MPI_COMM_DUP_FN` and its like: the copy of an attribute has the original's value.
#[unsafe(no_mangle)]
unsafe extern "C" fn MPIR_Dup_fn(_: u32, _: i32, _: usize, value: usize, copy: *mut usize, flag: *mut i32) -> i32 {
    // SAFETY: whoever calls a copy function passes a place for the copy and one for the flag.
    unsafe { (*copy, *flag) = (value, 1) };
    0
}

// Where Fortran keeps its "ignore" statuses. libmpifort sets these as it loads.
#[unsafe(no_mangle)]
static mut MPI_F_STATUS_IGNORE: usize = 0;
#[unsafe(no_mangle)]
static mut MPI_F_STATUSES_IGNORE: usize = 0;
#[unsafe(no_mangle)]
static mut MPI_F08_STATUS_IGNORE: usize = 0;
#[unsafe(no_mangle)]
static mut MPI_F08_STATUSES_IGNORE: usize = 0;
