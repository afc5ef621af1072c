//! The description of functions and callbacks, parsed. A line that is not well formed stops the build.

use crate::{Abi, entries};

pub const STANDARD: &str = include_str!("../../spec/standard.txt");
const OTHERS: &str = include_str!("../../spec/others.txt");
const EXTENSIONS: &str = include_str!("../../spec/extensions.txt");

/// The kinds of handle: the C type, and the type in `weft-c` that it stands for.
pub const HANDLES: [(&str, &str); 12] = [
    ("MPI_Comm", "Communicator"),
    ("MPI_Datatype", "Type"),
    ("MPI_Errhandler", "Errhandler"),
    ("MPI_File", "File"),
    ("MPI_Group", "Group"),
    ("MPI_Info", "Info"),
    ("MPI_Message", "Message"),
    ("MPI_Op", "Operation"),
    ("MPI_Request", "Request"),
    ("MPI_Session", "Session"),
    ("MPI_Win", "Window"),
    ("MPIX_Channel", "Channel"),
];

/// One form of a function: with `int` counts, or the large-count form whose name ends in `_c`.
#[derive(Clone)]
pub struct Function {
    pub name: String,
    /// The name without `_c`.
    pub stem: String,
    pub parameters: Vec<Parameter>,
    pub variadic: bool,
    /// What it returns, if not an error code.
    pub returns: Option<&'static str>,
    flags: Vec<&'static str>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    In,
    Out,
    InOut,
}

#[derive(Clone)]
pub struct Parameter {
    pub name: &'static str,
    pub direction: Direction,
    constant: bool,
    /// A C type, or one of the words that say more to Fortran than C's type does.
    pub base: &'static str,
    /// The stars and brackets.
    pub shape: &'static str,
}

/// Every callback and function of an ABI, each in its one or two forms.
pub fn all(abi: Abi) -> Vec<Function> {
    let belongs = |function: &Function| function.is(abi.name()) || !Abi::ALL.iter().any(|abi| function.is(abi.name()));
    described().into_iter().filter(belongs).collect()
}

/// Those of all ABIs.
pub fn described() -> Vec<Function> {
    let listed = [STANDARD, OTHERS, EXTENSIONS].into_iter().flat_map(parse);
    listed.flat_map(|function| [function.twin(), Some(function)]).flatten().collect()
}

/// The functions that an ABI's library exports.
pub fn exported(abi: Abi) -> Vec<Function> {
    all(abi).into_iter().filter(|function| !function.is("callback")).collect()
}

pub fn parse(description: &'static str) -> Vec<Function> {
    let forms = |line: &'static str| {
        let large = line.contains('/').then_some(true);
        [false].into_iter().chain(large).map(move |large| {
            Function::parse(line, large).unwrap_or_else(|| panic!("api/c/spec: cannot read the line `{line}`"))
        })
    };
    entries(description).flat_map(forms).collect()
}

impl Function {
    fn parse(line: &'static str, large: bool) -> Option<Self> {
        let (stem, rest) = line.split_once('(')?;
        let (list, rest) = rest.split_once(')')?;
        let mut flags: Vec<_> = rest.split_whitespace().collect();
        let returns = if flags.first() == Some(&"->") { flags.drain(..2).nth(1) } else { None };
        let listed = list.split(',').map(str::trim).filter(|text| !["", "..."].contains(text));
        let mut parameters = listed.map(|text| Parameter::parse(text, large)).collect::<Option<Vec<_>>>()?;
        parameters.retain(|parameter| parameter.base != "-");
        let name = format!("{stem}{}", if large { "_c" } else { "" });
        Some(Self { name, stem: stem.into(), parameters, variadic: list.ends_with("..."), returns, flags })
    }

    /// The function that Fortran calls in place of this one, where the library must know the caller's language.
    pub fn twin(&self) -> Option<Self> {
        let stem = format!("MPIX{}_fortran", self.stem.strip_prefix("MPI").filter(|_| self.is("fortran-twin"))?);
        let flags = self.flags.iter().copied().filter(|flag| *flag == "anytime").chain(["undeclared", "no-fortran"]);
        Some(Self { name: self.name.replace(&self.stem, &stem), stem, flags: flags.collect(), ..self.clone() })
    }

    /// Its name in messages.
    pub fn title(&self) -> String {
        match self.name.split_once("_fortran") {
            Some((name, _)) => name.replace("MPIX_", "MPI_"),
            None => self.name.clone(),
        }
    }

    pub fn is_large(&self) -> bool {
        self.name != self.stem
    }

    /// Whether a parameter has this type.
    pub fn takes(&self, base: &str) -> bool {
        self.parameters.iter().any(|parameter| parameter.base == base)
    }

    pub fn is(&self, flag: &str) -> bool {
        self.flags.contains(&flag)
    }

    /// Whether it turns a handle into an integer or back. It needs no body.
    pub fn is_cast(&self) -> bool {
        let ends = ["_toint", "_fromint", "_c2f", "_f2c"];
        self.returns.is_some() && ends.iter().any(|end| self.stem.ends_with(end))
    }

    /// Whether it belongs to the tools interface, which never calls an error handler.
    pub fn is_tool(&self) -> bool {
        self.stem.starts_with("MPI_T_")
    }
}

impl Parameter {
    fn parse(text: &'static str, large: bool) -> Option<Self> {
        let (name, rest) = text.split_once(':')?;
        let words: Vec<_> = rest.split_whitespace().collect();
        let (whole, qualifiers) = words.split_last()?;
        let (bases, shape) = whole.split_at(whole.find(['*', '[']).unwrap_or(whole.len()));
        let (small, big) = bases.split_once('/').unwrap_or((bases, bases));
        let direction = match qualifiers.first() {
            Some(&"out") => Direction::Out,
            Some(&"inout") => Direction::InOut,
            Some(&"const") | None => Direction::In,
            Some(_) => return None,
        };
        let base = if large { big } else { small };
        Some(Self { name, direction, constant: qualifiers.contains(&"const"), base, shape })
    }

    pub fn c_base(&self) -> &'static str {
        match self.base {
            "logical" | "index" => "int",
            "choice" | "address" | "word" => "void",
            base => base,
        }
    }

    pub fn c_declaration(&self) -> String {
        // GCC warns when an array parameter is given a special address such as MPI_STATUSES_IGNORE.
        let shape = if self.base == "MPI_Status" || self.name.ends_with("weights") { "*" } else { self.shape };
        let (stars, brackets) = shape.split_at(shape.find('[').unwrap_or(shape.len()));
        format!("{}{} {stars}{}{brackets}", if self.constant { "const " } else { "" }, self.c_base(), self.name)
    }

    /// The type in `weft-c` of the object, if this is a handle.
    pub fn object(&self) -> Option<&'static str> {
        HANDLES.iter().find(|(handle, _)| *handle == self.base).map(|(_, object)| *object)
    }
}
