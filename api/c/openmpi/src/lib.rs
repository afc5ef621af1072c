//! The exports of libmpi.so.40, with Open MPI's ABI. Each converts its arguments and calls `weft-c`.

#[unsafe(no_mangle)]
static WEFT_ABI: weft_c::abi::Abi = weft_c::abi::Abi::OpenMpi;

include!(concat!(env!("OUT_DIR"), "/exports.rs"));

// The predefined callbacks of attributes. The linker gives them Open MPI's names, one for each kind of object.

#[unsafe(no_mangle)]
unsafe extern "C" fn WEFT_DUP_FN(_: usize, _: i32, _: usize, value: usize, copy: *mut usize, flag: *mut i32) -> i32 {
    // SAFETY: whoever calls a copy function passes a place for the copy and one for the flag.
    unsafe { (*copy, *flag) = (value, 1) };
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn WEFT_NULL_COPY_FN(_: usize, _: i32, _: usize, _: usize, _: usize, flag: *mut i32) -> i32 {
    // SAFETY: as above.
    unsafe { *flag = 0 };
    0
}

#[unsafe(no_mangle)]
extern "C" fn WEFT_NULL_DELETE_FN(_: usize, _: i32, _: usize, _: usize) -> i32 {
    0
}

/// `MPI::Op::Init` makes an operation of `ompi_mpi_cxx_op_intercept`, and then names the program's own function here.
#[unsafe(no_mangle)]
extern "C" fn ompi_op_set_cxx_callback(op: usize, function: usize) {
    weft_c::reduction::set_extra(op, function);
}

// Where Fortran keeps its "ignore" statuses. libmpi_mpifh sets these as it loads.
#[unsafe(no_mangle)]
static mut MPI_F_STATUS_IGNORE: usize = 0;
#[unsafe(no_mangle)]
static mut MPI_F_STATUSES_IGNORE: usize = 0;
#[unsafe(no_mangle)]
static mut MPI_F08_STATUS_IGNORE: usize = 0;
#[unsafe(no_mangle)]
static mut MPI_F08_STATUSES_IGNORE: usize = 0;
