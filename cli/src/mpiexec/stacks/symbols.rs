//! Gives addresses their functions, files and lines, from the debugging information and the symbols of ELF files.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use addr2line::gimli::{Dwarf, EndianSlice, NativeEndian};
use object::{CompressionFormat, Object, ObjectSection, SymbolMap, SymbolMapName};
use weft_core::launch::stack::Frame;

/// One function on a stack. A frame has several if some were inlined.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub function: Option<String>,
    /// As in `src/solver.c:12`.
    pub line: Option<String>,
    pub frame: Frame,
}

/// The files that have been read. They stay mapped until `mpiexec` ends.
#[derive(Default)]
pub struct Symbols(HashMap<PathBuf, Option<Module>>);

struct Module {
    lines: Option<addr2line::Context<EndianSlice<'static, NativeEndian>>>,
    names: SymbolMap<SymbolMapName<'static>>,
}

pub fn map_file(path: &Path) -> Option<&'static [u8]> {
    let file = path.is_file().then(|| File::open(path).ok())??;
    // SAFETY: the file is a program or a library that was running, which linkers replace and do not rewrite.
    let map = unsafe { memmap2::Mmap::map(&file) }.ok()?;
    Some(&Box::leak(Box::new(map))[..])
}

impl Symbols {
    /// Innermost first.
    pub fn places(&mut self, frame: &Frame) -> Vec<Place> {
        let module = self.0.entry(frame.file.clone()).or_insert_with(|| Module::load(&frame.file)).as_ref();
        let mut places = Vec::new();
        let mut found =
            module.and_then(|module| module.lines.as_ref()?.find_frames(frame.address).skip_all_loads().ok());
        while let Some(function) = found.as_mut().and_then(|found| found.next().ok()?) {
            let line = function.location.and_then(|it| Some(format!("{}:{}", shorten(it.file?), it.line?)));
            places.push(Place {
                function: function.function.and_then(|name| Some(name.demangle().ok()?.into())),
                line,
                frame: frame.clone(),
            });
        }
        if places.is_empty() {
            places.push(Place { function: None, line: None, frame: frame.clone() });
        }
        if let Some(outermost @ Place { function: None, .. }) = places.last_mut() {
            let symbol = module.and_then(|module| module.names.containing(frame.address));
            outermost.function =
                symbol.map(|symbol| addr2line::demangle_auto(Cow::Borrowed(symbol.name()), None).into());
        }
        places
    }
}

impl Module {
    fn load(path: &Path) -> Option<Self> {
        let parse = |path: &Path| object::File::parse(map_file(path)?).ok();
        let file = parse(path)?;
        // A package may have left the debugging information beside the file. The system's own libraries have theirs
        // elsewhere, and are left alone: it is large, and says nothing about the program.
        let linked = || parse(&path.with_file_name(std::str::from_utf8(file.gnu_debuglink().ok()??.0).ok()?));
        let separate = file.section_by_name(".debug_info").is_none().then(linked).flatten();
        let file = separate.as_ref().unwrap_or(&file);
        let section = |name: &str| {
            let data = file.section_by_name(name)?.compressed_data().ok()?;
            match data.format {
                CompressionFormat::None => Some(data.data),
                CompressionFormat::Zlib => Some(&*miniz_oxide::inflate::decompress_to_vec_zlib(data.data).ok()?.leak()),
                _ => None,
            }
        };
        let dwarf =
            Dwarf::load(|id| Ok::<_, ()>(EndianSlice::new(section(id.name()).unwrap_or_default(), NativeEndian)));
        Some(Self {
            lines: dwarf.ok().and_then(|dwarf| addr2line::Context::from_dwarf(dwarf).ok()),
            names: file.symbol_map(),
        })
    }
}

/// Leaves out the current folder.
fn shorten(path: &str) -> String {
    let within = std::env::current_dir()
        .ok()
        .filter(|folder| folder.parent().is_some())
        .and_then(|folder| Path::new(path).strip_prefix(folder).ok());
    within.unwrap_or(path.as_ref()).display().to_string()
}
