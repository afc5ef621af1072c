//! The Rust of an ABI's library crate: one `extern "C"` function for each form of each MPI function.
//!
//! Only the `PMPI_` names are defined here; the linker adds the `MPI_` ones.

use crate::{
    Abi,
    bodies::Bodies,
    constant::{self, Value},
    function::{self, Direction, Function, Parameter},
    linker, observed,
};

pub fn rust(abi: Abi, bodies: &Bodies) -> String {
    let mut text = String::from("#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]\nmod exports {\n");
    text += "use std::ffi::{c_char, c_void};\nuse weft_c::export::*;\n";
    let described = function::described();
    for name in bodies.names().filter(|name| !described.iter().any(|function| function.name == *name)) {
        text += &format!("compile_error!(\"{name} is not in api/c/spec\");\n");
    }
    for constant in constant::all() {
        if let Value::Variable(value) = constant.value(abi) {
            text += &format!("#[unsafe(no_mangle)]\nstatic {}: usize = {value};\n", constant.name);
        }
    }
    text += &constructor(abi);
    for function in function::exported(abi) {
        let declare = |parameter: &Parameter| format!("r#{}: {}", parameter.name, raw_type(abi, parameter));
        let parameters = function.parameters.iter().map(declare).collect::<Vec<_>>().join(", ");
        let returns = value_type(abi, function.returns.unwrap_or("int"));
        let (name, mut body) = (&function.name, body(&function, bodies.of(&function)));
        let (names, stem, attempt) = (arguments(&function), &function.stem, bodies.attempt(&function));
        if let Some(bytes) = observed::bytes(&function) {
            let inline = if bodies.is_inlined(&function) || attempt.is_some() { "always" } else { "never" };
            text += &format!(
                "#[inline({inline})]\nunsafe extern \"C-unwind\" fn plain_{name}({parameters}) -> i32 {{\n{body}\n}}\n\
                 #[cold]\n#[inline(never)]\nunsafe extern \"C-unwind\" fn observed_{name}({parameters}) -> i32 {{\n    \
                 let _span = observe({stem:?}, {bytes});\n    plain_{name}({names})\n}}\n"
            );
            body = format!("    if is_recorded() {{ observed_{name}({names}) }} else {{ plain_{name}({names}) }}");
        }
        if let Some(attempt) = attempt {
            text += &format!(
                "#[cold]\n#[inline(never)]\nunsafe extern \"C-unwind\" fn general_{name}({parameters}) -> i32 {{\n{body}\n}}\n"
            );
            let values = function.parameters.iter().map(raw_value).collect::<Vec<_>>().join(", ");
            body = format!("    match {attempt}({values}) {{ Some(code) => code, None => general_{name}({names}) }}");
        }
        if abi == Abi::OpenMpi && may_alias(&function) {
            body = format!("    let sendbuf = in_place_if_same(sendbuf, recvbuf);\n{body}");
        }
        text += &format!(
            "#[unsafe(no_mangle)]\nunsafe extern \"C-unwind\" fn P{name}({parameters}) -> {returns} {{\n{body}\n}}\n"
        );
    }
    text + "}\n"
}

/// Whether it is a reduction in which every rank has a result. Open MPI lets those have one buffer for both sides.
fn may_alias(function: &Function) -> bool {
    let has = |name: &str| function.parameters.iter().any(|parameter| parameter.name == name);
    has("op") && has("recvbuf") && !has("root")
}

/// What runs as the library is loaded. It tells `weft-c` where the loader has put the objects of predefined handles.
fn constructor(abi: Abi) -> String {
    let (mut declared, mut pairs) = (String::new(), String::new());
    for (symbol, constant) in linker::symbols(abi) {
        declared += &format!("static {symbol}: u8; ");
        pairs += &format!("((&raw const {symbol}).addr(), weft_c::abi::{}), ", constant.rust_name());
    }
    format!(
        "unsafe extern \"C\" {{ {declared}}}\nextern \"C\" fn on_load() {{ loaded(&[{pairs}]) }}\n\
         #[unsafe(no_mangle)]\n#[unsafe(link_section = \".init_array\")]\n\
         static {}: extern \"C\" fn() = on_load;\n",
        linker::CONSTRUCTOR
    )
}

/// The parameters' names, to pass them all on.
fn arguments(function: &Function) -> String {
    function.parameters.iter().map(|parameter| format!("r#{}", parameter.name)).collect::<Vec<_>>().join(", ")
}

fn value_type(abi: Abi, c_type: &str) -> &'static str {
    match c_type {
        "int" | "MPI_Fint" | "MPI_T_cb_safety" | "MPI_T_source_order" => "i32",
        "MPI_Aint" | "MPI_Count" | "MPI_Offset" => "i64",
        "double" => "f64",
        "char" => "c_char",
        "MPI_Status" => "RawStatus",
        "MPI_File" => "usize",
        _ if function::HANDLES.iter().any(|(handle, _)| *handle == c_type) => ["usize", "u32", "usize"][abi as usize],
        "uint64_t" => "u64",
        _ if c_type.starts_with("MPI_T_") && !c_type.ends_with("_function") => "usize",
        _ => "c_void",
    }
}

fn raw_type(abi: Abi, parameter: &Parameter) -> String {
    let depth = parameter.shape.matches('*').count() + usize::from(parameter.shape.contains('['));
    match parameter.object() {
        Some(object) if depth > 0 => format!("RawHandles<{object}>"),
        _ => "*mut ".repeat(depth) + value_type(abi, parameter.c_base()),
    }
}

fn body(function: &Function, path: Option<&str>) -> String {
    let name = function.title();
    if function.is_cast() {
        let given = &function.parameters[0];
        return match function::HANDLES.iter().find(|(handle, _)| Some(*handle) == function.returns) {
            Some((_, object)) => format!("    Handle::<{object}>::from_fortran(r#{}).to_c() as _", given.name),
            None => format!("    {}.to_fortran()", raw_value(given)),
        };
    }
    let Some(path) = path else {
        assert!(function.is("undeclared"), "{name} has no body in api/c/src");
        return format!("    unsupported({name:?}, {})", scope(function));
    };
    if function.returns.is_some() {
        return format!("    {path}({})", arguments(function));
    }
    // A `match` for each step, and not `?`, which takes several times as long to compile.
    let attempt = |step: &str| format!("match {step} {{ Ok(value) => value, Err(error) => break 'call error }}");
    let mut text = String::from("    let error = 'call: {\n");
    // Whoever looks up a communicator, a window or a file learns from that whether MPI is running.
    let looks_up = |p: &Parameter| p.shape.is_empty() && ["MPI_Comm", "MPI_Win", "MPI_File"].contains(&p.base);
    let finds_rank = |p: &Parameter| p.base == "MPI_Request";
    if !function.is("anytime") && !function.parameters.iter().any(|p| looks_up(p) || finds_rank(p)) {
        text += &format!("        {};\n", attempt("running()"));
    }
    // The communicator goes first, so that a call before MPI_Init is reported as that.
    let (first, rest): (Vec<_>, Vec<_>) = function.parameters.iter().partition(|p| looks_up(p));
    for parameter in first.into_iter().chain(rest) {
        if needs_contiguous_memory(function, parameter) {
            text += &format!("        {};\n", attempt(&format!("refuse_section(r#{0}, {0:?})", parameter.name)));
        }
        let mut value = raw_value(parameter);
        if let Some(count) = count_of(function, parameter) {
            value += &format!(".or_byte_if(r#{} == 0)", count.name);
        }
        let take = format!("Argument::take({value}, {:?})", parameter.name);
        text += &format!("        let r#{} = {};\n", parameter.name, attempt(&take));
    }
    text += &format!("        {};\n", attempt(&format!("{path}({})", arguments(function))));
    text += "        return 0;\n    };\n    ";
    // A call that fails leaves null handles, so that the program's clean-up can tell. It does so before the handler runs.
    let is_made = |p: &&Parameter| p.direction == Direction::Out && p.shape == "*" && p.object().is_some();
    for made in function.parameters.iter().filter(is_made).filter(|p| p.base != "MPI_Request") {
        text += &format!("r#{}.clear();\n    ", made.name);
    }
    text + &if function.is_tool() {
        "tool_code(error)".into()
    } else {
        format!("not_a_tail_call(raise(error, {name:?}, {}))", scope(function))
    }
}

/// Whether it is memory that the library keeps as it is, and not a buffer with a datatype.
fn needs_contiguous_memory(function: &Function, parameter: &Parameter) -> bool {
    parameter.base == "choice" && !function.takes("MPI_Datatype") && !function.stem.ends_with("_end")
}

/// The count that goes with a buffer's datatype. As in MPICH, an empty buffer may have `MPI_DATATYPE_NULL`.
fn count_of<'a>(function: &'a Function, datatype: &Parameter) -> Option<&'a Parameter> {
    let pair = function.parameters.windows(2).find(|pair| pair[1].name == datatype.name)?;
    let is_pair = datatype.base == "MPI_Datatype" && pair[0].name.ends_with("count") && datatype.shape.is_empty();
    (is_pair && function.takes("choice") && !function.takes("MPI_Op")).then_some(&pair[0])
}

fn raw_value(parameter: &Parameter) -> String {
    match parameter.object() {
        Some(object) if parameter.shape.is_empty() => {
            format!("Handle::<{object}>::from_c(r#{} as usize)", parameter.name)
        }
        _ => format!("r#{}", parameter.name),
    }
}

/// Whose error handler gets the function's errors.
fn scope(function: &Function) -> String {
    if ["MPI_File_open", "MPI_File_delete", "MPI_Register_datarep"].contains(&&*function.stem) {
        return "Scope::File(Handle::null())".into();
    }
    let given = || function.parameters.iter().filter(|parameter| parameter.direction != Direction::Out);
    let owner = given().find(|parameter| ["MPI_Comm", "MPI_Win", "MPI_File", "MPI_Session"].contains(&parameter.base));
    // A call that makes an object from nothing is given the handler to use.
    match owner.or_else(|| given().find(|parameter| parameter.base == "MPI_Errhandler" && parameter.shape.is_empty())) {
        Some(owner) if owner.shape.is_empty() => format!("Scope::{}({})", &owner.base[4..], raw_value(owner)),
        Some(owner) => format!("Scope::{}(r#{}.first())", &owner.base[4..], owner.name),
        None => "Scope::None".into(),
    }
}
