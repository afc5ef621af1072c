//! Fortran's declarations of constants and procedures, and `mpif.h`.

use super::{functions, has_error_code, needs_the_original};
use crate::{
    Abi,
    constant::{self, Value},
    function::{Function, HANDLES, Parameter},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Style {
    /// `mpif.h`: handles and statuses are integers, and procedures have no interfaces.
    Include,
    /// `use mpi`: procedures have interfaces.
    Module,
    /// `use mpi_f08`: handles and statuses have types of their own.
    F08,
}

/// The special addresses, besides the statuses.
const VARIABLES: [&str; 4] = [
    "INTEGER MPI_BOTTOM, MPI_IN_PLACE, MPI_BUFFER_AUTOMATIC",
    "INTEGER MPI_ERRCODES_IGNORE(1)",
    "INTEGER MPI_UNWEIGHTED(1), MPI_WEIGHTS_EMPTY(1)",
    "CHARACTER(LEN=1) MPI_ARGVS_NULL(1,1), MPI_ARGV_NULL(1)",
];

/// MPICH's common blocks, which the standard ABI has too. api/c/fortran/blocks.h has their other half.
const BLOCKS: [(&str, &str); 6] = [
    ("MPIPRIV1", "MPI_BOTTOM, MPI_IN_PLACE, MPI_STATUS_IGNORE"),
    ("MPIPRIV2", "MPI_STATUSES_IGNORE, MPI_ERRCODES_IGNORE"),
    ("MPIPRIVC", "MPI_ARGVS_NULL, MPI_ARGV_NULL"),
    ("MPIFCMB5", "MPI_UNWEIGHTED"),
    ("MPIFCMB9", "MPI_WEIGHTS_EMPTY"),
    ("MPIFCMBA", "MPI_BUFFER_AUTOMATIC"),
];

/// Open MPI has a block for each variable.
fn blocks(abi: Abi) -> Vec<(String, &'static str)> {
    let variables = BLOCKS.iter().flat_map(|(_, variables)| variables.split(", "));
    match abi {
        Abi::OpenMpi => variables.map(|name| (name.replace("MPI_", "MPI_FORTRAN_"), name)).collect(),
        _ => BLOCKS.map(|(block, variables)| (block.into(), variables)).into(),
    }
}

/// The constants that are numbers in Fortran: each one's C type, name and value.
pub(super) fn numbers(abi: Abi) -> Vec<(&'static str, String, i64)> {
    let mut numbers = Vec::new();
    for constant in constant::all().iter().filter(|c| !c.c_type.ends_with('*') && !c.name.starts_with("MPI_T_")) {
        let (Value::Number(number) | Value::Object(_, number)) = constant.value(abi) else { continue };
        let name = constant.name;
        // Fortran's strings have no terminator, for which all of C's limits but one of MPICH's leave room.
        let has_terminator = name.starts_with("MPI_MAX_") && (name != "MPI_MAX_INFO_VAL" || abi == Abi::OpenMpi);
        let (name, value) = match name.strip_prefix("MPI_F_") {
            Some(field) => (format!("MPI_{field}"), number + i64::from(field != "STATUS_SIZE")),
            None => (name.into(), i64::from(number as i32) - i64::from(has_terminator)),
        };
        numbers.push((constant.c_type, name, value));
    }
    let kinds = [("ADDRESS", 8), ("OFFSET", 8), ("COUNT", 8), ("INTEGER", 4)];
    numbers.extend(kinds.map(|(name, kind)| ("int", format!("MPI_{name}_KIND"), kind)));
    numbers
}

/// Statements that, for `mpif.h`, are short enough to be valid in both fixed and free form.
pub(super) fn constants(abi: Abi, style: Style) -> Vec<String> {
    let mut lines = Vec::new();
    let mut define = |declared: String, name: &str, value: String| {
        lines.extend([format!("{declared} {name}"), format!("PARAMETER ({name}={value})")]);
    };
    for (c_type, name, value) in numbers(abi) {
        let value = if has_own_type(c_type, style) { format!("{c_type}({value})") } else { value.to_string() };
        define(scalar(c_type, style), &name, value);
    }
    for name in ["MPI_SUBARRAYS_SUPPORTED", "MPI_ASYNC_PROTECTS_NONBLOCKING"] {
        define("LOGICAL".into(), name, if style == Style::F08 { ".TRUE." } else { ".FALSE." }.into());
    }
    let statuses = match style {
        Style::F08 => ["TYPE(MPI_Status) MPI_STATUS_IGNORE", "TYPE(MPI_Status) MPI_STATUSES_IGNORE(1)"],
        _ => ["INTEGER MPI_STATUS_IGNORE(MPI_STATUS_SIZE)", "INTEGER MPI_STATUSES_IGNORE(MPI_STATUS_SIZE,1)"],
    };
    lines.extend(statuses.into_iter().chain(VARIABLES).map(String::from));
    for (block, variables) in blocks(abi) {
        lines.extend([format!("COMMON /{block}/ {variables}"), format!("SAVE /{block}/")]);
    }
    let is_callback = |c_type: &str| c_type.ends_with("function*") || (style == Style::F08 && c_type.ends_with("_c*"));
    lines.extend(constant::all().iter().filter(|c| is_callback(c.c_type)).map(|c| format!("EXTERNAL {}", c.name)));
    lines
}

pub fn include_file(abi: Abi) -> String {
    let mut lines = constants(abi, Style::Include);
    for function in functions() {
        if let Some(returns) = function.returns {
            let names = format!("{0}, P{0}", function.name.to_uppercase());
            lines.extend([format!("{} {names}", scalar(returns, Style::Include)), format!("EXTERNAL {names}")]);
        }
    }
    let statements: String = lines.iter().map(|line| format!("      {line}\n")).collect();
    format!("! Weft's Fortran interface to MPI. Generated; do not edit.\n{statements}")
}

/// The declarations of a procedure's parameters.
pub(super) fn signature(function: &Function, style: Style) -> String {
    function.parameters.iter().map(|parameter| declaration(function, parameter, style) + "\n").collect()
}

/// `label` is the name of a procedure that is bound to C, and so takes C descriptors.
pub(super) fn interface(function: &Function, name: &str, label: Option<&str>, style: Style) -> String {
    let mut names: Vec<_> = function.parameters.iter().map(|parameter| parameter.name).collect();
    let mut declarations = signature(function, style);
    if has_error_code(function) {
        let optional = style == Style::F08 && !function.is("callback");
        names.push("ierror");
        declarations += if optional { "INTEGER, OPTIONAL :: ierror\n" } else { "INTEGER ierror\n" };
    }
    let returns = function.returns.filter(|returns| *returns != "void");
    let unit = returns.map_or("subroutine".into(), |returns| format!("{} function", scalar(returns, style)));
    let bound = label.map(|label| format!(" &\nbind(c, name=\"{label}\")")).unwrap_or_default();
    let used = if declarations.contains("C_PTR") { "use, intrinsic :: iso_c_binding, only: c_ptr\n" } else { "" };
    format!("{unit} {name}({}){bound}\n{used}import\n{declarations}end\n", names.join(", &\n"))
}

fn has_own_type(base: &str, style: Style) -> bool {
    style == Style::F08 && (base == "MPI_Status" || HANDLES.iter().any(|(handle, _)| *handle == base))
}

/// Every kind is explicit where a flag such as `-fdefault-real-8` would change the default.
fn scalar(base: &str, style: Style) -> String {
    match base {
        _ if has_own_type(base, style) => return format!("TYPE({base})"),
        "MPI_F08_status" => "TYPE(MPI_Status)",
        "MPI_Aint" | "MPI_Count" | "MPI_Offset" | "address" => "INTEGER(KIND=8)",
        "logical" => "LOGICAL",
        "double" => "REAL(KIND=8)",
        "char" => "CHARACTER(LEN=*)",
        _ => "INTEGER",
    }
    .into()
}

fn declaration(function: &Function, parameter: &Parameter, style: Style) -> String {
    let Parameter { name, base, shape, .. } = parameter;
    // `baseptr` may be an address or a TYPE(C_PTR). Older programs pass any rank of array for the other two.
    let loose =
        *name == "baseptr" || (style != Style::F08 && ["array_of_statuses", "array_of_errcodes"].contains(name));
    let dimensions = match (*base, *shape) {
        ("choice", _) if needs_the_original(function) => return format!("TYPE(*), ASYNCHRONOUS :: {name}(..)"),
        ("choice", _) if style == Style::F08 => return format!("TYPE(*) {name}(..)"),
        ("void", _) if function.is("callback") => return format!("TYPE(C_PTR), VALUE :: {name}"),
        _ if loose || ["choice", "void"].contains(base) => {
            return format!("!GCC$ ATTRIBUTES NO_ARG_CHECK :: {name}\nTYPE(*) {name}(*)");
        }
        _ if base.contains("_function") => return format!("EXTERNAL {name}"),
        ("MPI_Status", _) if style != Style::F08 => "(MPI_STATUS_SIZE)",
        ("MPI_Fint", _) => "(MPI_STATUS_SIZE)",
        ("char", "**[]") => "(count,*)",
        ("char", "*[]") => "(*)",
        ("char", _) | (_, "" | "*") => "",
        (_, "[][3]") => "(3,*)",
        _ => "(*)",
    };
    format!("{} {name}{dimensions}", scalar(base, style))
}
