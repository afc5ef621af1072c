//! The table of constants, parsed, and its form in Rust.

use crate::{Abi, entries, function::HANDLES};

pub struct Constant {
    pub name: &'static str,
    pub c_type: &'static str,
    values: [Value; 3],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Value {
    Absent,
    Number(i64),
    /// Programs read the number from an exported variable of the constant's name.
    Variable(i64),
    /// The address of an exported function.
    Function(&'static str),
    /// A handle that is the address of an exported object, and its number in Fortran.
    Object(&'static str, i64),
}

pub fn all() -> Vec<Constant> {
    let parse = |line: &'static str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [name, c_type, a, b, c] => Constant { name, c_type, values: [a, b, c].map(Value::parse) },
        _ => panic!("api/c/spec/constants.txt: `{line}` does not have five columns"),
    };
    entries(include_str!("../../spec/constants.txt")).map(parse).collect()
}

impl Constant {
    pub fn value(&self, abi: Abi) -> Value {
        self.values[abi as usize]
    }

    pub fn rust_name(&self) -> String {
        let name = self.name.replace("MPI_2", "MPI_TWO_");
        name.split_once('_').map_or(&*name, |(_, rest)| rest).into()
    }
}

impl Value {
    fn parse(text: &'static str) -> Self {
        let number = |text: &str| text.strip_prefix("0x").map_or(text.parse(), |hex| i64::from_str_radix(hex, 16)).ok();
        if text == "-" {
            Self::Absent
        } else if let Some(value) = text.split_once('=').and_then(|(_, value)| number(value)) {
            Self::Variable(value)
        } else if let Some((symbol, value)) = text.split_once('@').and_then(|(it, value)| Some((it, number(value)?))) {
            Self::Object(symbol, value)
        } else {
            number(text).map_or(Self::Function(text), Self::Number)
        }
    }
}

/// The body of `weft_c::abi`: a constant for each, and the lists that it needs whole.
pub fn rust_constants() -> String {
    let constants = all();
    let mut text = String::new();
    for constant in &constants {
        let values = constant.values.map(|value| match value {
            Value::Number(number) | Value::Variable(number) => number.to_string(),
            Value::Object(_, number) => {
                let kind = HANDLES.iter().position(|(handle, _)| *handle == constant.c_type).expect("it is a handle");
                format!("crate::handle::address::predefined({kind}, {number})")
            }
            Value::Absent | Value::Function(_) => "ABSENT".into(),
        });
        text += &format!("pub const {}: Constant = Constant([{}]);\n", constant.rust_name(), values.join(", "));
    }
    let is_class = |c: &&Constant| c.name.contains("_ERR_") && c.name != "MPI_ERR_LASTCODE";
    let entry = |c: &Constant| format!("({:?}, {}),", c.name, c.rust_name());
    let of_type = |c_type: &str| constants.iter().filter(|c| c.c_type == c_type).map(entry).collect();
    let classes: String = constants.iter().filter(is_class).map(entry).collect();
    for (name, list) in [("ERROR_CLASSES", classes), ("DATATYPES", of_type("MPI_Datatype")), ("OPS", of_type("MPI_Op"))]
    {
        text += &format!("pub(crate) static {name}: &[(&str, Constant)] = &[{list}];\n");
    }
    text += "pub(crate) fn class_number(class: Class) -> i32 {\n    match class {\n";
    for constant in constants.iter().filter(is_class) {
        if let Some(words) = constant.name.strip_prefix("MPI_ERR_").or(constant.name.strip_prefix("MPIX_ERR_")) {
            let variant: String =
                words.split('_').map(|word| word[..1].to_owned() + &word[1..].to_lowercase()).collect();
            text += &format!("        Class::{variant} => {},\n", constant.rust_name());
        }
    }
    text + "        _ => ERR_OTHER,\n    }\n    .get()\n}\n"
}
