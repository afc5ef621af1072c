//! The modules `mpi_f08` and `mpi`. A handle is a type with one integer and a status has C's layout, so their procedures
//! differ only in their declarations.

use super::declarations::{Style, constants, interface, numbers, signature};
use super::{functions, is_bound_to_c, needs_the_original, sized_types};
use crate::{
    Abi,
    function::{self, Function, HANDLES},
};

pub fn modules(abi: Abi) -> String {
    let types: Vec<_> = HANDLES.iter().map(|(handle, _)| *handle).chain(["MPI_Status"]).collect();
    let mut uses = format!("use mpi_f08, only: operator(==), operator(/=), &\n{}\n", types.join(", &\n"));
    let constants = constants(abi, Style::Module).join("\n");
    // The procedures with specific names come from a module of their own, to be renamed. A generic name would refuse an
    // array of another rank, which older programs pass.
    let mut specifics = format!("module weft_specifics\nimplicit none\n{}\ninterface\n", status_size(abi));
    for function in functions().iter().filter(|function| needs_the_original(function) && !function.is_large()) {
        for name in [function.name.clone(), format!("P{}", function.name)] {
            specifics += &interface(function, &format!("{name}_fts"), None, Style::Module);
            uses += &format!("use weft_specifics, only: &\n{name} => {name}_fts\n");
        }
    }
    let (f08, interfaces, extensions) = (f08_module(abi), interfaces(Style::Module), extension_modules(abi));
    format!(
        "{f08}{specifics}end interface\nend module\nmodule mpi\n{uses}implicit none\n{constants}\n{interfaces}end module\n{extensions}"
    )
}

/// Programs that were written for Open MPI look for its extensions in modules of their own.
fn extension_modules(abi: Abi) -> String {
    let procedures = functions().into_iter().filter(|function| !function.is_large()).map(|function| function.name);
    let names = numbers(abi).into_iter().map(|(_, name, _)| name).chain(procedures);
    let names = names.filter(|name| name.starts_with("MPIX_")).collect::<Vec<_>>().join(", &\n");
    ["mpi", "mpi_f08"].map(|base| format!("module {base}_ext\nuse {base}, only: &\n{names}\nend module\n")).concat()
}

fn status_size(abi: Abi) -> String {
    let sizes = numbers(abi).into_iter().filter(|(_, name, _)| name == "MPI_STATUS_SIZE");
    sizes.map(|(_, name, size)| format!("integer, parameter :: {name} = {size}")).collect()
}

/// The types of handles and statuses.
pub(super) fn types(abi: Abi) -> String {
    let fields = match abi {
        Abi::Standard => "MPI_SOURCE, MPI_TAG, MPI_ERROR, MPI_internal(5)",
        Abi::Mpich => "MPI_internal(2), MPI_SOURCE, MPI_TAG, MPI_ERROR",
        Abi::OpenMpi => "MPI_SOURCE, MPI_TAG, MPI_ERROR, MPI_internal(3)",
    };
    let all = HANDLES.iter().map(|(handle, _)| (*handle, "MPI_VAL")).chain([("MPI_Status", fields)]);
    all.map(|(name, fields)| format!("type, bind(c) :: {name}\ninteger {fields}\nend type\n")).collect()
}

fn f08_module(abi: Abi) -> String {
    let mut text = format!("module mpi_f08\nimplicit none\n{}", types(abi));
    let mut procedures = String::new();
    for (handle, _) in HANDLES {
        for (operator, word) in [("==", "same"), ("/=", "other")] {
            let name = format!("{word}_{handle}");
            text +=
                &format!("private {name}\ninterface operator({operator})\nmodule procedure {name}\nend interface\n");
            procedures += &format!(
                "elemental logical function {name}(a, b)\ntype({handle}), intent(in) :: a, b\n\
                 {name} = a%MPI_VAL {operator} b%MPI_VAL\nend function\n"
            );
        }
    }
    text += &format!("{}\nabstract interface\n", constants(abi, Style::F08).join("\n"));
    text.extend(callbacks().map(|callback| interface(&callback, &callback.name, None, Style::F08)));
    text + &format!("end interface\n{}contains\n{procedures}end module\n", interfaces(Style::F08))
}

fn callbacks() -> impl Iterator<Item = Function> {
    let older = ["MPI_Copy_function", "MPI_Delete_function"];
    let wanted = move |f: &Function| f.is("callback") && !f.is_tool() && !older.contains(&&*f.stem);
    function::parse(function::STANDARD).into_iter().filter(wanted)
}

/// A module's interface blocks for all procedures, with the standard's specific names.
fn interfaces(style: Style) -> String {
    let (mut text, all) = (String::new(), functions());
    for (function, prefix) in all.iter().flat_map(|function| [(function, ""), (function, "P")]) {
        let name = format!("{prefix}{}", function.name);
        if style == Style::F08 {
            let specific = format!("{name}{}", if function.takes("choice") { "_f08ts" } else { "_f08" });
            let label = is_bound_to_c(function).then_some(&*specific);
            let Some(generic) = generic_name(function, &all) else { continue };
            text += &format!("interface {prefix}{generic}\n{}", interface(function, &specific, label, style));
        } else if !function.is_large() && !needs_the_original(function) {
            text += &format!("interface\n{}", interface(function, &name, None, style));
        } else {
            continue;
        }
        text += "end interface\n";
    }
    text += "interface\nsubroutine MPI_F_sync_reg(buf)\n!GCC$ ATTRIBUTES NO_ARG_CHECK :: buf\ntype(*) buf(*)\nend\n";
    text += "end interface\ninterface MPI_Sizeof\n";
    let numbers = sized_types().map(|(name, kind, _)| (format!("{name}{kind}"), format!("{name}({kind})")));
    for (name, declared) in numbers.chain([("character".into(), "character(len=*)".into())]) {
        text += &format!("subroutine MPI_Sizeof_{name}(x, size, ierror)\n{declared} x(..)\n");
        text += "integer size\ninteger, optional :: ierror\nend\n";
    }
    text + "end interface\n"
}

/// A large-count form is overloaded with the small one. It has its own name where only a callback differs, and is left
/// out where `MPI_COUNT_KIND` and `MPI_ADDRESS_KIND` make the two the same.
fn generic_name<'a>(function: &'a Function, all: &[Function]) -> Option<&'a str> {
    let small = all.iter().find(|other| other.name == function.stem).filter(|_| function.is_large());
    match small {
        _ if function.parameters.iter().any(|parameter| parameter.base.ends_with("_function_c")) => {
            Some(&function.name)
        }
        Some(small) if signature(small, Style::F08) == signature(function, Style::F08) => None,
        _ => Some(&function.stem),
    }
}
