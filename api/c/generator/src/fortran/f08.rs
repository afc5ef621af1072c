//! The `mpi_f08` module. A handle is a type with one integer and a status has C's layout, so its procedures are those
//! of `use mpi` with other declarations and an optional error code.

use super::declarations::{Style, constants, interface, interfaces};
use super::{functions, has_error_code};
use crate::{
    Abi,
    function::{self, Function, HANDLES},
};

const USER_FUNCTION: &str = "\
subroutine MPI_User_function(invec, inoutvec, len, datatype)
use, intrinsic :: iso_c_binding, only: c_ptr
import
type(c_ptr), value :: invec, inoutvec
integer len
type(MPI_Datatype) datatype
end
";

pub fn f08_module(abi: Abi) -> String {
    let mut text = String::from("module mpi_f08\nimplicit none\n");
    let mut procedures = String::new();
    for (handle, _) in HANDLES {
        text += &format!("type, bind(c) :: {handle}\ninteger MPI_VAL\nend type\n");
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
    let fields = ["MPI_SOURCE, MPI_TAG, MPI_ERROR, MPI_internal(5)", "MPI_internal(2), MPI_SOURCE, MPI_TAG, MPI_ERROR"];
    text += &format!("type, bind(c) :: MPI_Status\ninteger {}\nend type\n", fields[abi as usize]);
    text += &format!("{}\nabstract interface\n{USER_FUNCTION}", constants(abi, Style::F08).join("\n"));
    text.extend(callbacks().map(|callback| interface(&callback, &callback.name, Style::F08)));
    text + &format!("end interface\n{}contains\n{procedures}end module\n", interfaces(Style::F08))
}

fn callbacks() -> impl Iterator<Item = Function> {
    let older = ["MPI_User_function", "MPI_Copy_function", "MPI_Delete_function"];
    let wanted = move |f: &Function| f.is("callback") && !f.is_tool() && f.name == f.stem && !older.contains(&f.stem);
    function::parse(function::STANDARD).into_iter().filter(wanted)
}

/// The C functions behind the module. Each supplies a missing error code, and passes all else on.
pub fn f08_source() -> String {
    let mut text = String::from("#include <stddef.h>\n");
    for function in functions().into_iter().filter(has_error_code) {
        let strings = function.parameters.iter().filter(|parameter| parameter.base == "char");
        let mut list: Vec<_> = function.parameters.iter().map(|p| ("void *", p.name.to_owned())).collect();
        list.push(("int *", "ierror".into()));
        list.extend(strings.map(|parameter| ("size_t ", format!("{}_length", parameter.name))));
        let declared = list.iter().map(|(c_type, name)| format!("{c_type}{name}")).collect::<Vec<_>>().join(", ");
        let passed = list.iter().map(|(_, name)| name.as_str()).collect::<Vec<_>>().join(", ");
        let name = function.name.to_lowercase();
        let target = if returns_address(&function) { format!("{name}_address_") } else { format!("p{name}_") };
        text += &format!(
            "void {target}({declared});\nvoid p{name}_f08_({declared}) \
             {{ int unasked; if (!ierror) ierror = &unasked; {target}({passed}); }}\n\
             void {name}_f08_({declared}) __attribute__((alias(\"p{name}_f08_\")));\n"
        );
    }
    text
}

/// Whether it detaches a buffer, whose address only `mpi_f08` gets back.
pub(super) fn returns_address(function: &Function) -> bool {
    function.parameters.iter().any(|parameter| parameter.name == "buffer_addr")
}
