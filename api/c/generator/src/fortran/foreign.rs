//! What binaries that were built with MPICH's or Open MPI's own Fortran modules import from them, beyond the standard's
//! procedures: operators, `MPI_SIZEOF`, predefined callbacks and handles, and gfortran's tables for the types.

use super::{declarations::numbers, modules::types, names::Names};
use crate::{Abi, constant, function::HANDLES};

/// Their modules that define the types. Compiling these gives the tables; the `.mod` files are not installed.
pub fn foreign_modules(abi: Abi) -> String {
    let modules: &[_] = match abi {
        Abi::Standard => &[],
        Abi::Mpich => &["mpi_f08_types", "mpi_constants"],
        Abi::OpenMpi => &["mpi_f08_types", "mpi_types"],
    };
    let module = |name| format!("module {name}\nuse, intrinsic :: iso_c_binding\n{}end module\n", types(abi));
    modules.iter().map(module).collect()
}

/// The C source of the predefined handles, which gfortran passes by address.
pub fn foreign_constants(abi: Abi) -> String {
    let mut text = String::new();
    for (_, name, value) in numbers(abi).into_iter().filter(|(it, ..)| HANDLES.iter().any(|(handle, _)| handle == it)) {
        let name = name.to_lowercase();
        let symbols = match abi {
            Abi::Standard => vec![],
            Abi::Mpich => vec![format!("__mpi_f08_compile_constants_MOD_{name}")],
            Abi::OpenMpi => {
                vec![format!("__mpi_f08_types_MOD_{name}"), format!("ompi_f08_{}", name.trim_end_matches("_t"))]
            }
        };
        text.extend(symbols.iter().map(|symbol| format!("const int {symbol} = {value};\n")));
    }
    text
}

/// The types of `MPI_SIZEOF`, by the names that both libraries give them, with their sizes.
const SIZES: [(&str, usize); 11] = [
    ("int8", 1),
    ("int16", 2),
    ("int32", 4),
    ("int64", 8),
    ("real32", 4),
    ("real64", 8),
    ("real128", 16),
    ("complex32", 8),
    ("complex64", 16),
    ("complex128", 32),
    ("logical", 4),
];

/// Those of MPICH's `use mpi`, in 4.0 and in 5.0.
const SHORT_SIZES: [(&str, usize); 5] =
    [("ch ch1 i1", 1), ("i2", 2), ("i i4 l l4 r r4", 4), ("i8 d r8 cx cx8", 8), ("cx16", 16)];

pub(super) fn add_names(abi: Abi, names: &mut Names) {
    if abi == Abi::Standard {
        return;
    }
    let mut add = |module: &str, name: String, target: &str| names.add(format!("__{module}_MOD_{name}"), target);
    for callback in constant::all().iter().filter(|constant| constant.c_type.contains("_function")) {
        let name = callback.name.to_lowercase();
        add("mpi_f08_callbacks", name.clone(), &format!("p{name}_"));
    }
    let kinds = HANDLES.iter().filter_map(|(handle, _)| Some(handle.strip_prefix("MPI_")?.to_lowercase()));
    let comparisons = kinds.flat_map(|kind| [(kind.clone(), "eq", "weft_same"), (kind, "neq", "weft_other")]);
    let sizes = SIZES.into_iter().map(|(name, bytes)| (name, format!("weft_sizeof_{bytes}")));
    let sizes = sizes.chain([("character", "weft_sizeof_string".into())]);
    if abi == Abi::OpenMpi {
        for ((kind, word, target), module) in
            comparisons.flat_map(|it| [(it.clone(), "mpi_f08_types"), (it, "mpi_types")])
        {
            add(module, format!("ompi_{kind}_op_{}", &word[..2]), target);
        }
        for (name, target) in sizes {
            for shape in (1..=15).map(|rank| format!("r{rank}")).chain(["scalar".into()]) {
                ["", "p"].iter().for_each(|p| names.add(format!("{p}mpi_sizeof_{name}_{shape}_"), &target));
            }
        }
        return;
    }
    for (kind, word, target) in comparisons {
        add("mpi_constants", format!("{kind}{word}"), target);
        for form in [word.into(), format!("f08_{word}_f"), format!("f_{word}_f08")] {
            add("mpi_f08_types", format!("mpi_{kind}_{form}"), target);
        }
    }
    for (name, target) in sizes {
        let mark = if name.ends_with(|last: char| last.is_ascii_digit()) { "x" } else { "" };
        add("mpi_f08_types", format!("mpi_sizeof_{mark}{name}"), &target);
    }
    for (name, bytes) in SHORT_SIZES.iter().flat_map(|(names, bytes)| names.split(' ').map(move |name| (name, bytes))) {
        ["", "v"]
            .iter()
            .for_each(|v| add("mpi_sizeofs", format!("mpi_sizeof_{name}{v}"), &format!("weft_sizeof_{bytes}")));
    }
    for name in ["mpi_status_f2f08", "mpi_status_f082f", "pmpi_status_f2f08", "pmpi_status_f082f"] {
        add("mpi_f08_types", name.into(), "pmpi_status_f2f08_");
    }
    // C programs call this to set up MPICH's common blocks, which need no setting up here.
    names.add("mpirinitf_".into(), "pmpi_f_sync_reg_");
}
