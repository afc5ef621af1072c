//! What the linker needs to make a shared library of an ABI's static one.

use crate::{Abi, function};

/// Makes each `MPI_` name a second name of its `PMPI_` function, which a profiler can override.
pub fn aliases(abi: Abi) -> String {
    function::exported(abi).iter().map(|function| format!("EXTERN(P{0}) {0} = P{0};\n", function.name)).collect()
}
