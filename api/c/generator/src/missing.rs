//! The page of the standard's functions that have no body.

use std::{io, path::Path};

use crate::{bodies, function};

/// The text of docs/missing-functions.md, given the folder of `weft-c`'s sources.
pub fn missing_page(sources: &Path) -> io::Result<String> {
    let bodies = bodies::find(sources)?;
    let mut functions = function::parse(function::STANDARD);
    functions.retain(|function| !function.is("callback") && function.name == function.stem);
    let missing: Vec<_> = functions.iter().filter(|f| !f.is_cast() && bodies.of(f).is_none()).collect();
    let section = |tools: bool, introduction: &str| {
        let names: String =
            missing.iter().filter(|f| f.is_tool() == tools).map(|f| format!("- `{}`\n", f.name)).collect();
        if names.is_empty() { names } else { format!("\n{introduction}\n\n{names}") }
    };
    Ok(format!(
        "<!-- Written by `make missing-functions`; a test fails when it is stale. -->\n\
         # Missing functions\n\n\
         Weft has {} of the {} C functions of MPI 5.0, not counting large-count forms. The others are all below. They are\n\
         exported, so a program that mentions them still loads.\n{}{}",
        functions.len() - missing.len(),
        functions.len(),
        section(
            false,
            "## Outside the tools interface\n\n\
             Each of these raises `MPI_ERR_UNSUPPORTED_OPERATION`, with its name in the message."
        ),
        section(
            true,
            "## The tools interface\n\n\
             Weft's settings are its control variables, which tools can read; it reports no performance variables or events.\n\
             Each of these returns `MPI_ERR_UNSUPPORTED_OPERATION`, and calls no error handler."
        ),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_page_in_docs_is_current() {
        let here = Path::new(env!("CARGO_MANIFEST_DIR"));
        let written = std::fs::read_to_string(here.join("../../../docs/missing-functions.md")).unwrap();
        assert!(written == missing_page(&here.join("../src")).unwrap(), "run `make missing-functions`");
    }
}
