//! The C functions that take buffers as descriptors of arrays. Each turns those into addresses, by api/c/fortran/section.h,
//! and passes all else on. They are the same in every ABI.

use super::{functions, is_bound_to_c, plain_symbol};
use crate::function::Function;

pub fn descriptor_source() -> String {
    let mut text = String::from("#include \"section.h\"\n");
    for function in functions().iter().filter(|function| function.takes("choice")) {
        text += &format!("void {}({});\n", plain_symbol(function), parameters(function).join(", "));
        text += &wrapper(function, &format!("p{}_f08ts_", function.name.to_lowercase()), "from_gfortran");
        if is_bound_to_c(function) {
            text += &wrapper(function, &format!("P{}_f08ts", function.name), "from_c_descriptor");
        }
    }
    text
}

fn parameters(function: &Function) -> Vec<String> {
    let strings = function.parameters.iter().filter(|parameter| parameter.base == "char");
    let named = function.parameters.iter().map(|parameter| format!("void *{}", parameter.name));
    named.chain(["int *ierror".into()]).chain(strings.map(|it| format!("unsigned {}_length", it.name))).collect()
}

fn wrapper(function: &Function, symbol: &str, convert: &str) -> String {
    let (mut sections, declared) = (String::new(), parameters(function));
    let mut arguments: Vec<String> =
        declared.iter().filter_map(|it| it.rsplit([' ', '*']).next().map(Into::into)).collect();
    for (argument, parameter) in arguments.iter_mut().zip(&function.parameters).filter(|(_, it)| it.base == "choice") {
        let name = parameter.name;
        *argument = if function.stem == "MPI_Get_address" {
            format!("first_element({name})")
        } else {
            sections += &format!("Section {name}_section; ");
            format!("{convert}({name}, &{name}_section)")
        };
    }
    format!(
        "void {symbol}({}) {{ {sections}{}({}); }}\n",
        declared.join(", "),
        plain_symbol(function),
        arguments.join(", ")
    )
}
