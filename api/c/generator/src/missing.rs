//! The page of the standard's functions that have no body.

use std::{io, path::Path};

use crate::{bodies, function};

/// The text of docs/missing-functions.md, given the folder of `weft-c`'s sources.
pub fn missing_page(sources: &Path) -> io::Result<String> {
    let bodies = bodies::find(sources)?;
    let mut functions = function::parse(function::STANDARD);
    functions.retain(|function| !function.is("callback") && function.name == function.stem);
    let missing: Vec<_> = functions.iter().filter(|f| !f.is_cast() && bodies.of(f).is_none()).collect();
    let list = |tools: bool| {
        let names: String =
            missing.iter().filter(|f| f.is_tool() == tools).map(|f| format!("- `{}`\n", f.name)).collect();
        if names.is_empty() { "None.\n".into() } else { names }
    };
    Ok(format!(
        "<!-- Written by `make missing-functions`; a test fails when it is stale. -->\n\
         # Missing functions\n\n\
         Weft has {} of the {} C functions of MPI 5.0, not counting large-count forms. The others are exported, so a\n\
         program that mentions them still loads.\n\n\
         ## Outside the tools interface\n\n\
         Each of these raises `MPI_ERR_UNSUPPORTED_OPERATION`, with its name in the message.\n\n{}\n\
         ## The tools interface\n\n\
         Weft's settings are its control variables, which tools can read; it reports no performance variables or events.\n\
         Each of these returns `MPI_ERR_UNSUPPORTED_OPERATION`, and calls no error handler.\n\n{}",
        functions.len() - missing.len(),
        functions.len(),
        list(false),
        list(true),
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
