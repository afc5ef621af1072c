//! `mpi.h`: the templates in `api/c/spec`, with the constants and prototypes filled in.

use crate::{
    Abi,
    constant::{self, Constant, Value},
    function::{self, Function, Parameter},
};

pub fn text(abi: Abi) -> String {
    let (types, extras) = match abi {
        Abi::Standard => (include_str!("../../spec/standard-types.h"), include_str!("../../spec/standard-extras.h")),
        Abi::Mpich => (include_str!("../../spec/mpich-types.h"), ""),
        Abi::OpenMpi => (include_str!("../../spec/openmpi-types.h"), ""),
    };
    let declared = function::all(abi).into_iter().filter(|function| !function.is("undeclared"));
    let (callbacks, functions): (Vec<_>, Vec<_>) = declared.partition(|function| function.is("callback"));
    let prototypes = |prefix: &str| functions.iter().map(|function| prototype(prefix, function)).collect::<String>();
    let typedef = |f: &Function| format!("typedef {} {}({});\n", returns(f), f.name, parameters(f));
    include_str!("../../spec/mpi.h.in")
        .replace("@VERSION@", env!("CARGO_PKG_VERSION"))
        .replace("@TYPES@\n", types)
        .replace("@CALLBACKS@\n", &callbacks.iter().map(typedef).collect::<String>())
        .replace("@CONSTANTS@\n", &constant::all().iter().map(|c| definition(abi, c)).collect::<String>())
        .replace("@FUNCTIONS@\n", &prototypes(""))
        .replace("@PROFILING@\n", &prototypes("P"))
        .replace("@EXTRAS@\n", extras)
}

pub fn prototype(prefix: &str, function: &Function) -> String {
    format!("{} {prefix}{}({});\n", returns(function), function.name, parameters(function))
}

fn returns(function: &Function) -> &str {
    function.returns.unwrap_or("int")
}

fn parameters(function: &Function) -> String {
    let declared = function.parameters.iter().map(Parameter::c_declaration);
    let list: Vec<_> = declared.chain(function.variadic.then(|| "...".into())).collect();
    if list.is_empty() { "void".into() } else { list.join(", ") }
}

fn definition(abi: Abi, constant: &Constant) -> String {
    let Constant { name, c_type, .. } = constant;
    match constant.value(abi) {
        Value::Absent => String::new(),
        Value::Number(number) if *c_type == "int" && number >= 0 => format!("#define {name} {number}\n"),
        Value::Number(number) if *c_type == "int" => format!("#define {name} ({number})\n"),
        Value::Number(number) if number < 16 => format!("#define {name} (({c_type}){number})\n"),
        Value::Number(number) => format!("#define {name} (({c_type}){number:#x})\n"),
        Value::Variable(_) => format!("extern {c_type} const {name};\n"),
        Value::Object(symbol, _) => {
            format!("extern struct ompi_predefined_t {symbol};\n#define {name} (({c_type})(void *)&{symbol})\n")
        }
        Value::Function(function) => format!("#define {name} (({c_type}){function})\n"),
    }
}
