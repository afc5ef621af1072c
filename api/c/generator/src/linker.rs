//! What the linker needs to make a shared library of an ABI's static one.

use std::collections::BTreeMap;

use crate::{
    Abi,
    constant::{self, Constant, Value},
    function,
};

/// The symbol that makes the linker keep the library's constructor.
pub const CONSTRUCTOR: &str = "WEFT_CONSTRUCTOR";

/// Makes each `MPI_` name a second name of its `PMPI_` function, which a profiler can override.
pub fn aliases(abi: Abi) -> String {
    let mut text = format!("EXTERN({CONSTRUCTOR} __gmon_start__)\n");
    for function in function::exported(abi) {
        let name = &function.name;
        text += &format!("EXTERN(P{name}) {name} = P{name};\n");
        if let Some(older) = older_name(abi, &function) {
            text += &format!("{older} = P{name}; P{older} = P{name};\n");
        }
    }
    if abi == Abi::OpenMpi {
        text += "EXTERN(ompi_op_set_cxx_callback)\n";
        for constant in constant::all() {
            if let Value::Function(symbol) = constant.value(abi) {
                let body = ["DUP_FN", "NULL_COPY_FN", "NULL_DELETE_FN"].iter().find(|end| symbol.ends_with(*end));
                text +=
                    &format!("EXTERN(WEFT_{0}) {symbol} = WEFT_{0};\n", body.expect("it is an attribute's callback"));
            }
        }
    }
    text
}

/// Open MPI 4 has the persistent collectives as an extension.
pub fn older_name(abi: Abi, function: &function::Function) -> Option<String> {
    let is_collective = function.name.ends_with("_init") && function.takes("MPI_Comm");
    let is_collective = is_collective && function.parameters.iter().all(|parameter| parameter.name != "tag");
    (abi == Abi::OpenMpi && is_collective).then(|| function.name.replace("MPI_", "MPIX_"))
}

/// The objects whose addresses are predefined handles, each with one of its constants.
pub fn symbols(abi: Abi) -> BTreeMap<&'static str, Constant> {
    let named = |constant: Constant| match constant.value(abi) {
        Value::Object(symbol, _) => Some((symbol, constant)),
        _ => None,
    };
    constant::all().into_iter().filter_map(named).collect()
}

/// Defines those objects. Nothing reads them, but a program has room for a copy of each, so the sizes are Open MPI's.
pub fn objects(abi: Abi) -> String {
    let define = |(symbol, constant): (&str, Constant)| {
        let bytes = match constant.c_type {
            "MPI_Comm" | "MPI_Datatype" | "MPI_Session" | "MPI_Win" => 512,
            "MPI_Errhandler" => 1024,
            "MPI_File" => 1536,
            "MPI_Op" => 2048,
            _ => 256,
        };
        format!("_Alignas(32) char {symbol}[{bytes}];\n")
    };
    symbols(abi).into_iter().map(define).collect()
}
