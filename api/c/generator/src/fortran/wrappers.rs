//! The C functions that Fortran calls. Each converts its arguments, with the helpers of api/c/fortran/convert.h, and
//! calls the C function of the same name or its twin, so a profiler for C sees Fortran's calls too.

use super::{functions, has_error_code, plain_symbol, returns_address};
use crate::{
    Abi,
    function::{Direction, Function, Parameter},
    header,
};

const BY_HAND: [&str; 2] = [include_str!("../../../fortran/callbacks.c"), include_str!("../../../fortran/irregular.c")];

/// The names, such as `mpi_comm_spawn`, of the subroutines in api/c/fortran.
pub(super) fn by_hand() -> Vec<String> {
    let lines = BY_HAND.into_iter().flat_map(str::lines);
    lines.filter_map(|line| Some(line.strip_prefix("void p")?.split_once("_(")?.0.to_owned())).collect()
}

/// What the C sources need to know beyond `mpi.h`: the ABI, and the twins of functions.
pub fn c_header(abi: Abi) -> String {
    let twins: String = functions().iter().filter_map(Function::twin).map(|it| header::prototype("", &it)).collect();
    format!("#define ABI_{} 1\n#define ABI_NAME {:?}\n{twins}", abi.name().to_uppercase(), abi.name())
}

pub fn c_source() -> String {
    let by_hand = by_hand();
    let generated = functions().into_iter().filter(|function| !by_hand.contains(&function.name.to_lowercase()));
    let plain = generated.map(|function| wrapper(&function, &plain_symbol(&function)));
    let detaching = functions().into_iter().filter(returns_address).map(|mut function| {
        function.parameters.iter_mut().filter(|p| p.name == "buffer_addr").for_each(|p| p.name = "address");
        wrapper(&function, &format!("p{}_f08_", function.name.to_lowercase()))
    });
    format!("#include \"convert.h\"\n{}", plain.chain(detaching).collect::<String>())
}

/// What one parameter adds to a wrapper.
#[derive(Default)]
struct Conversion {
    before: String,
    argument: String,
    after: String,
}

fn wrapper(function: &Function, symbol: &str) -> String {
    let declare = |p: &Parameter| match p.base {
        _ if p.object().is_some() => format!("int *{}", p.name),
        "address" if p.direction == Direction::In => format!("MPI_Aint *{}", p.name),
        _ if p.shape.is_empty() => format!("{} *{}", p.c_base(), p.name),
        _ => p.c_declaration(),
    };
    let mut parameters: Vec<_> = function.parameters.iter().map(declare).collect();
    parameters.extend(has_error_code(function).then(|| "int *ierror".into()));
    let strings = function.parameters.iter().filter(|parameter| parameter.base == "char");
    parameters.extend(strings.map(|parameter| format!("unsigned {}_length", parameter.name)));

    let conversions: Vec<_> = function.parameters.iter().map(|parameter| convert(function, parameter)).collect();
    let arguments: Vec<_> = conversions.iter().map(|conversion| conversion.argument.as_str()).collect();
    let (call, end) = match function.returns {
        Some(_) => ("return ", ""),
        None if function.variadic => ("", ""),
        None => ("int error = ", "answer(ierror, error); "),
    };
    format!(
        "{} {symbol}({}) {{ {}{}{}({}); {}{end}}}\n",
        function.returns.unwrap_or("void"),
        if parameters.is_empty() { "void".into() } else { parameters.join(", ") },
        conversions.iter().map(|conversion| conversion.before.as_str()).collect::<String>(),
        call,
        function.twin().as_ref().unwrap_or(function).name,
        arguments.join(", "),
        conversions.iter().map(|conversion| conversion.after.as_str()).collect::<String>(),
    )
}

fn convert(function: &Function, parameter: &Parameter) -> Conversion {
    let Parameter { name, base, shape, direction, .. } = *parameter;
    let plain = |argument: String| Conversion { argument, ..Conversion::default() };
    let copied = |before: String, argument: String, after: String| Conversion {
        before,
        argument,
        after: if direction == Direction::In { String::new() } else { after },
    };
    let indices =
        |count: &str| Conversion { after: format!("count_from_one({name}, {count}, error); "), ..plain(name.into()) };
    match (base, shape) {
        (_, "") if parameter.object().is_some() => plain(format!("TO_C({base}, *{name})")),
        (_, "*") if parameter.object().is_some() => copied(
            format!("{base} c_{name} = TO_C({base}, *{name}); "),
            format!("&c_{name}"),
            format!("*{name} = TO_FORTRAN(c_{name}); "),
        ),
        _ if parameter.object().is_some() => copied(
            format!("HANDLES({base}, {name}, {}); ", array_length(function, name)),
            format!("c_{name}"),
            format!("HANDLES_BACK({name}); "),
        ),
        (_, "") => plain(format!("*{name}")),
        ("char", _) if direction == Direction::In => {
            // Leading blanks count only in an object's name and an error's text.
            let keeps = function.stem.ends_with("_set_name") || function.stem == "MPI_Add_error_string";
            copied(
                format!("FREED char *c_{name} = string_in({name}, {name}_length, {keeps}); "),
                format!("c_{name}"),
                String::new(),
            )
        }
        ("char", _) => copied(
            format!("char c_{name}[LONGEST_STRING] = \"\"; "),
            format!("c_{name}"),
            format!("if ({}) string_out({name}, {name}_length, c_{name}); ", written_if(function)),
        ),
        ("choice", _) => plain(format!("choice({name})")),
        ("MPI_Status", _) => plain(format!("status_or_ignore({name})")),
        ("address", _) if direction == Direction::In => plain(format!("(void *)*{name}")),
        ("word", _) if direction == Direction::In => plain(format!("(void *)(intptr_t)*(int *){name}")),
        // Without `mpi_f08` there is no use for the address of a detached buffer, and programs pass the buffer itself.
        ("void", _) if name == "buffer_addr" => plain(format!("&{name}")),
        ("index", "*") => indices("1"),
        ("index", _) => indices("*outcount"),
        _ if name.ends_with("weights") => plain(format!("weights_or_special({name})")),
        _ => plain(name.into()),
    }
}

fn written_if(function: &Function) -> &'static str {
    if function.parameters.iter().any(|parameter| parameter.name == "flag") { "!error && *flag" } else { "!error" }
}

/// The C expression for the length of an array of handles.
fn array_length(function: &Function, name: &str) -> String {
    let neighbours = function.stem.to_lowercase().contains("neighbor");
    match name {
        "sendtypes" if neighbours => "degree(*comm, true)".into(),
        "recvtypes" if neighbours => "degree(*comm, false)".into(),
        "sendtypes" => "choice(sendbuf) == MPI_IN_PLACE ? 0 : peers(*comm)".into(),
        "recvtypes" => "peers(*comm)".into(),
        _ => {
            let counts = ["count", "incount", "max_datatypes"];
            let count = function.parameters.iter().find(|parameter| counts.contains(&parameter.name));
            format!("*{}", count.unwrap_or_else(|| panic!("{}: no length is known for {name}", function.name)).name)
        }
    }
}
