//! The Fortran interface: `mpif.h`, the source of the modules, and the C functions that Fortran calls.
//!
//! Names and hidden string lengths follow gfortran. What cannot be generated is in api/c/fortran.

mod declarations;
mod f08;
mod wrappers;

pub use declarations::{include_file, module};
pub use f08::{f08_module, f08_source};
pub use wrappers::{aliases, c_source};

use crate::{
    Abi,
    function::{self, Function},
};

/// The functions that Fortran has, with the parameters that they have there, less the final error code.
fn functions() -> Vec<Function> {
    let mut functions = function::exported(Abi::Standard);
    functions.retain(|function| !function.is("no-fortran") && function.name == function.stem);
    for function in functions.iter_mut().filter(|function| !function.stem.contains("spawn")) {
        function.parameters.retain(|parameter| !["argc", "argv"].contains(&parameter.name));
    }
    functions
}

fn has_error_code(function: &Function) -> bool {
    function.returns.is_none() && !function.variadic
}

/// The types that `MPI_SIZEOF` takes, with their sizes.
fn sized_types() -> impl Iterator<Item = (&'static str, usize, usize)> {
    let integers = [1, 2, 4, 8].map(|kind| ("integer", kind, kind));
    let others = [("real", 4, 4), ("real", 8, 8), ("complex", 4, 8), ("complex", 8, 16), ("logical", 4, 4)];
    integers.into_iter().chain(others)
}
