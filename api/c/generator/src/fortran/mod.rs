//! The Fortran interface: `mpif.h`, the source of the modules, and the C functions that Fortran calls.
//!
//! Names and hidden string lengths follow gfortran. What cannot be generated is in api/c/fortran.

mod declarations;
mod descriptors;
mod foreign;
mod modules;
mod names;
mod wrappers;

pub use declarations::include_file;
pub use descriptors::descriptor_source;
pub use foreign::{foreign_constants, foreign_modules};
pub use modules::modules;
pub use names::aliases;
pub use wrappers::{c_header, c_source};

use crate::function::{self, Direction, Function};

/// The functions that Fortran has, with the parameters that they have there, less the final error code. Only `mpi_f08`
/// has the large-count forms.
fn functions() -> Vec<Function> {
    let mut functions = function::described();
    functions.retain(|function| !["no-fortran", "callback", "undeclared"].iter().any(|flag| function.is(flag)));
    for function in functions.iter_mut().filter(|function| !function.stem.contains("spawn")) {
        function.parameters.retain(|parameter| !["argc", "argv"].contains(&parameter.name));
    }
    functions
}

fn has_error_code(function: &Function) -> bool {
    function.returns.is_none() && !function.variadic
}

/// Whether it needs the program's own memory, because it uses that after it returns or takes its address. A copy, which
/// a compiler makes of an array section unless it can pass a descriptor, would not do.
fn needs_the_original(function: &Function) -> bool {
    let starts = function.parameters.iter().any(|it| it.base == "MPI_Request" && it.direction == Direction::Out);
    let keeps = ["_begin", "_end", "attach", "Get_address"].iter().any(|word| function.stem.contains(word));
    function.takes("choice") && (starts || keeps || function.takes("MPI_Win"))
}

/// Whether `mpi_f08` binds it to C. Only then does gfortran pass a section such as `particles%x` without a copy. But it
/// then crashes on a buffer of `CLASS(t)`, which programs often give to `MPI_Get_address`, and in `use mpi`.
fn is_bound_to_c(function: &Function) -> bool {
    needs_the_original(function) && function.stem != "MPI_Get_address"
}

/// Whether it detaches a buffer, whose address only `mpi_f08` gets back.
fn returns_address(function: &Function) -> bool {
    function.parameters.iter().any(|parameter| parameter.name == "buffer_addr")
}

/// The C function that takes its buffers as plain addresses.
fn plain_symbol(function: &Function) -> String {
    format!("p{}_", function.name.to_lowercase())
}

/// The types and kinds that `MPI_SIZEOF` takes besides characters, with their sizes.
fn sized_types() -> impl Iterator<Item = (&'static str, usize, usize)> {
    let whole = ["integer", "logical"].into_iter().flat_map(|name| [1, 2, 4, 8, 16].map(|kind| (name, kind, kind)));
    let kinds = [4, 8, 16].into_iter().chain(cfg!(target_arch = "x86_64").then_some(10usize));
    let real =
        |kind: usize| [("real", kind, kind.next_power_of_two()), ("complex", kind, 2 * kind.next_power_of_two())];
    whole.chain(kinds.flat_map(real))
}
