//! What Fortran programs compile against.

use super::{functions, has_error_code, sized_types};
use crate::{
    Abi,
    constant::{self, Value},
    function::{Function, HANDLES, Parameter},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Style {
    /// `mpif.h` and `use mpi`: handles and statuses are integers.
    Integers,
    /// `use mpi_f08`: they have types of their own.
    F08,
}

const STATUSES: [&str; 2] = [
    "INTEGER MPI_STATUS_IGNORE(MPI_STATUS_SIZE)\nINTEGER MPI_STATUSES_IGNORE(MPI_STATUS_SIZE,1)",
    "TYPE(MPI_Status) MPI_STATUS_IGNORE, MPI_STATUSES_IGNORE(1)",
];

/// The other special addresses, in MPICH's common blocks, and what else is not a plain integer constant.
const VARIABLES: &str = "\
INTEGER MPI_BOTTOM, MPI_IN_PLACE, MPI_BUFFER_AUTOMATIC
INTEGER MPI_ERRCODES_IGNORE(1)
INTEGER MPI_UNWEIGHTED(1), MPI_WEIGHTS_EMPTY(1)
CHARACTER(LEN=1) MPI_ARGVS_NULL(1,1), MPI_ARGV_NULL(1)
COMMON /MPIPRIV1/ MPI_BOTTOM, MPI_IN_PLACE, MPI_STATUS_IGNORE
COMMON /MPIPRIV2/ MPI_STATUSES_IGNORE, MPI_ERRCODES_IGNORE
COMMON /MPIPRIVC/ MPI_ARGVS_NULL, MPI_ARGV_NULL
COMMON /MPIFCMB5/ MPI_UNWEIGHTED
COMMON /MPIFCMB9/ MPI_WEIGHTS_EMPTY
COMMON /MPIFCMBA/ MPI_BUFFER_AUTOMATIC
SAVE /MPIPRIV1/, /MPIPRIV2/, /MPIPRIVC/
SAVE /MPIFCMB5/, /MPIFCMB9/, /MPIFCMBA/
LOGICAL MPI_SUBARRAYS_SUPPORTED, MPI_ASYNC_PROTECTS_NONBLOCKING
PARAMETER (MPI_SUBARRAYS_SUPPORTED=.FALSE.)
PARAMETER (MPI_ASYNC_PROTECTS_NONBLOCKING=.FALSE.)";

/// Statements that, in the older style, are short enough to be valid in both fixed and free form.
pub(super) fn constants(abi: Abi, style: Style) -> Vec<String> {
    let mut lines = Vec::new();
    let mut define = |c_type: &str, name: &str, value: i64| {
        let value = if has_own_type(c_type, style) { format!("{c_type}({value})") } else { value.to_string() };
        lines.extend([format!("{} {name}", scalar(c_type, style)), format!("PARAMETER ({name}={value})")]);
    };
    let all = constant::all();
    for constant in all.iter().filter(|c| !c.c_type.ends_with('*') && !c.name.starts_with("MPI_T_")) {
        let Value::Number(number) = constant.value(abi) else { continue };
        let (name, c_type) = (constant.name, constant.c_type);
        match name.strip_prefix("MPI_F_") {
            Some("STATUS_SIZE") => define(c_type, "MPI_STATUS_SIZE", number),
            Some(field) => define(c_type, &format!("MPI_{field}"), number + 1),
            // Fortran's strings have no terminator, for which all of C's limits but this one leave room.
            None if name.starts_with("MPI_MAX_") && name != "MPI_MAX_INFO_VAL" => define(c_type, name, number - 1),
            None => define(c_type, name, (number as i32).into()),
        }
    }
    for (name, kind) in [("ADDRESS", 8), ("OFFSET", 8), ("COUNT", 8), ("INTEGER", 4)] {
        define("int", &format!("MPI_{name}_KIND"), kind);
    }
    lines.extend(STATUSES[style as usize].lines().chain(VARIABLES.lines()).map(String::from));
    let callbacks = all.iter().filter(|c| c.c_type.ends_with("function*"));
    lines.extend(callbacks.map(|c| format!("EXTERNAL {}", c.name)));
    lines
}

pub fn include_file(abi: Abi) -> String {
    let mut lines = constants(abi, Style::Integers);
    for function in functions() {
        if let Some(returns) = function.returns {
            let names = format!("{0}, P{0}", function.name.to_uppercase());
            lines.extend([format!("{} {names}", scalar(returns, Style::Integers)), format!("EXTERNAL {names}")]);
        }
    }
    let statements: String = lines.iter().map(|line| format!("      {line}\n")).collect();
    format!("! Weft's Fortran interface to MPI. Generated; do not edit.\n{statements}")
}

pub fn module(abi: Abi) -> String {
    let constants = constants(abi, Style::Integers).join("\n");
    format!("module mpi\nimplicit none\n{constants}\n{}end module\n", interfaces(Style::Integers))
}

/// A module's interface blocks for all procedures.
pub(super) fn interfaces(style: Style) -> String {
    let mut text = String::new();
    for function in functions() {
        for name in [function.name.clone(), format!("P{}", function.name)] {
            let (generic, specific) = match style == Style::F08 && has_error_code(&function) {
                true => (name.as_str(), format!("{name}_f08")),
                false => ("", name.clone()),
            };
            text += &format!("interface {generic}\n{}end interface\n", interface(&function, &specific, style));
        }
    }
    text += "interface\nsubroutine MPI_F_sync_reg(buf)\n!GCC$ ATTRIBUTES NO_ARG_CHECK :: buf\ntype(*) buf(*)\nend\n";
    text += "end interface\ninterface MPI_Sizeof\n";
    for (name, kind, _) in sized_types() {
        text += &format!("subroutine MPI_Sizeof_{name}{kind}(x, size, ierror)\n{name}({kind}) x(..)\n");
        text += "integer size\ninteger, optional :: ierror\nend\n";
    }
    text + "end interface\n"
}

pub(super) fn interface(function: &Function, name: &str, style: Style) -> String {
    let mut names: Vec<_> = function.parameters.iter().map(|parameter| parameter.name).collect();
    let mut declarations: String = function.parameters.iter().map(|p| declaration(p, style) + "\n").collect();
    if has_error_code(function) {
        let optional = style == Style::F08 && !function.is("callback");
        names.push("ierror");
        declarations += if optional { "INTEGER, OPTIONAL :: ierror\n" } else { "INTEGER ierror\n" };
    }
    let returns = function.returns.filter(|returns| *returns != "void");
    let unit = returns.map_or("subroutine".into(), |returns| format!("{} function", scalar(returns, style)));
    format!("{unit} {name}({})\nimport\n{declarations}end\n", names.join(", &\n"))
}

fn has_own_type(base: &str, style: Style) -> bool {
    style == Style::F08 && (base == "MPI_Status" || HANDLES.iter().any(|(handle, _)| *handle == base))
}

fn scalar(base: &str, style: Style) -> String {
    match base {
        _ if has_own_type(base, style) => return format!("TYPE({base})"),
        "MPI_Aint" | "MPI_Count" | "MPI_Offset" | "address" => "INTEGER(KIND=8)",
        "logical" => "LOGICAL",
        "double" => "DOUBLE PRECISION",
        "char" => "CHARACTER(LEN=*)",
        _ => "INTEGER",
    }
    .into()
}

fn declaration(parameter: &Parameter, style: Style) -> String {
    let Parameter { name, base, shape, .. } = parameter;
    // `baseptr` may be an address or a TYPE(C_PTR). Older programs pass any rank of array for the other two.
    let loose = style == Style::Integers && ["array_of_statuses", "array_of_errcodes"].contains(name);
    if ["choice", "void"].contains(base) || *name == "baseptr" || loose {
        return format!("!GCC$ ATTRIBUTES NO_ARG_CHECK :: {name}\ntype(*) {name}(*)");
    }
    let dimensions = match (*base, *shape) {
        _ if base.ends_with("_function") => return format!("EXTERNAL {name}"),
        ("MPI_Status", _) if style == Style::Integers => "(MPI_STATUS_SIZE)",
        ("char", "**[]") => "(count,*)",
        ("char", "*[]") => "(*)",
        ("char", _) | (_, "" | "*") => "",
        (_, "[][3]") => "(3,*)",
        _ => "(*)",
    };
    format!("{} {name}{dimensions}", scalar(base, style))
}
