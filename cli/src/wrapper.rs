//! The compiler wrappers. They add Weft's flags to the user's, and become the compiler.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};

pub struct Language {
    name: &'static str,
    /// The names under which `weft` is this language's wrapper.
    pub wrappers: &'static [&'static str],
    compiler: &'static str,
    /// The setting that names another compiler.
    variable: &'static str,
    /// The option that does so for one command.
    option: &'static str,
}

pub const LANGUAGES: &[Language] = &[
    Language { name: "C", wrappers: &["mpicc"], compiler: "cc", variable: "WEFT_CC", option: "-cc=" },
    Language { name: "C++", wrappers: &["mpicxx", "mpic++"], compiler: "c++", variable: "WEFT_CXX", option: "-cxx=" },
    Language {
        name: "Fortran",
        wrappers: &["mpifort", "mpif90", "mpif77"],
        compiler: "gfortran",
        variable: "WEFT_FC",
        option: "-fc=",
    },
];

/// Options after which a compiler does not link.
const NO_LINK: [&str; 6] = ["-c", "-S", "-E", "-M", "-MM", "-fsyntax-only"];

/// What to print in place of compiling. Build systems ask in MPICH's words or in Open MPI's.
#[derive(Clone, Copy, PartialEq)]
enum Show {
    Command,
    CompileFlags,
    LinkFlags,
    Version,
}

/// The wrapper's manual. The compiler, not clap, reads most of its arguments.
pub fn definition(language: &Language) -> clap::Command {
    let Language { name, compiler, variable, option, .. } = language;
    clap::Command::new(language.wrappers[0])
        .version(env!("CARGO_PKG_VERSION"))
        .about(format!("Compile and link {name} programs with Weft"))
        .disable_help_flag(true)
        .disable_version_flag(true)
        .arg(clap::Arg::new("ARGUMENT").num_args(0..).help("Passed to the compiler, except for those below"))
        .after_help(format!(
            "-show prints the command and does not run it.\n\n\
             -showme:compile and -showme:link print the flags that the wrapper adds.\n\n\
             --abi=mpich or --abi=openmpi builds for that library's ABI, and not for the standard one.\n\n\
             {option}COMMAND, or the variable {variable}, names a compiler other than {compiler}."
        ))
}

/// The wrapper that this process was started as, and its arguments. That is by a link such as `mpicc`, or as
/// `weft mpicc` where there are no links.
pub fn invoked() -> Option<(&'static Language, Vec<OsString>)> {
    env::args_os().take(2).enumerate().find_map(|(place, word)| {
        let name = Path::new(&word).file_name()?.to_str()?;
        let language = LANGUAGES.iter().find(|language| language.wrappers.contains(&name))?;
        Some((language, env::args_os().skip(place + 1).collect()))
    })
}

pub fn run(language: &Language, given: Vec<OsString>) -> Result<ExitCode> {
    let prefix = crate::prefix()?;
    // The folder in include/ and lib/ of an ABI other than the standard one.
    let mut folder = None;
    let mut compiler = env::var(language.variable).unwrap_or_default();
    let (mut show, mut arguments) = (None, Vec::new());
    for argument in given {
        let text = argument.to_str().unwrap_or_default();
        match text.strip_prefix("--").or(text.strip_prefix('-')).unwrap_or_default() {
            "show" | "showme" | "compile-info" | "compile_info" | "link-info" | "link_info" => {
                show = Some(Show::Command)
            }
            "showme:compile" | "show-compile-info" => show = Some(Show::CompileFlags),
            "showme:link" | "show-link-info" => show = Some(Show::LinkFlags),
            "showme:version" => show = Some(Show::Version),
            "abi=mpich" => folder = Some("mpich"),
            "abi=openmpi" => folder = Some("openmpi"),
            "abi=standard" => folder = None,
            _ if text.starts_with(language.option) => compiler = text[language.option.len()..].to_owned(),
            _ => arguments.push(argument),
        }
    }
    let compiler = if compiler.trim().is_empty() { language.compiler } else { &compiler };
    let words = shlex::split(compiler).filter(|words| !words.is_empty());
    let words = words.with_context(|| format!("cannot read `{compiler}` as a command"))?;
    let first = Path::new(&words[0]).file_name().unwrap_or_default();
    ensure!(!language.wrappers.iter().any(|wrapper| first == *wrapper), "the compiler cannot be `{compiler}` itself");

    let of_abi =
        |part: &str| [prefix.as_os_str(), part.as_ref()].into_iter().chain(folder.map(OsStr::new)).collect::<PathBuf>();
    let (include, suffix) = (of_abi("include"), if folder.is_some() { "" } else { "_abi" });
    let fortran = language.name == "Fortran";
    let header = if fortran { "mpif.h" } else { "mpi.h" };
    ensure!(include.join(header).exists(), "{} has no {header}: install Weft with `make install`", include.display());
    let mut compile = vec![joined("-I", &include)];
    // With mpif.h, buffers of different types go to one subroutine, which gfortran refuses unless told otherwise.
    let is_gfortran = first.as_bytes().windows(8).any(|part| part == b"gfortran");
    compile.extend(is_gfortran.then(|| "-fallow-argument-mismatch".into()));
    let mut link = vec![joined("-L", &of_abi("lib"))];
    link.extend(run_path(&prefix.join("lib")));
    link.extend(fortran.then(|| format!("-lmpifort{suffix}").into()));
    link.push(format!("-lmpi{suffix}").into());
    // `mpicc -v` and a bare `mpicc` ask the compiler about itself; with a library added it would try to link.
    let idle = show.is_none() && arguments.iter().all(|argument| argument == "-v");
    let links = !idle && !arguments.iter().any(|argument| NO_LINK.iter().any(|option| argument == option));
    let mut command: Vec<OsString> =
        words.into_iter().map(Into::into).chain(compile.clone()).chain(arguments).collect();
    if links {
        command.extend(link.clone());
    }
    match show {
        None => Err(Command::new(&command[0]).args(&command[1..]).exec()).context(format!("cannot run `{compiler}`")),
        Some(Show::Command) => print(&command),
        Some(Show::CompileFlags) => print(&compile),
        Some(Show::LinkFlags) => print(&link),
        Some(Show::Version) => print(&["Weft".into(), env!("CARGO_PKG_VERSION").into()]),
    }
}

fn run_path(lib: &Path) -> Vec<OsString> {
    if lib.as_os_str().as_bytes().contains(&b',') {
        vec!["-Xlinker".into(), joined("-rpath=", lib)] // -Wl would split the path at its comma.
    } else {
        vec![joined("-Wl,-rpath,", lib)]
    }
}

fn joined(option: &str, path: &Path) -> OsString {
    [option.as_ref(), path.as_os_str()].into_iter().collect()
}

/// Prints words for a shell. Most stay bare, because `$(mpicc -show)` would keep any quotes.
fn print(words: &[OsString]) -> Result<ExitCode> {
    let plain = |byte: &u8| byte.is_ascii_alphanumeric() || !byte.is_ascii() || b"+,-./:=@_%".contains(byte);
    let quoted = words.iter().map(|word| word.as_bytes()).map(|word| match word {
        [_, ..] if word.iter().all(plain) => Ok(word.into()),
        _ => shlex::bytes::try_quote(word),
    });
    let line = quoted.collect::<Result<Vec<_>, _>>()?.join(&b' ');
    std::io::stdout().write_all(&[&line[..], b"\n"].concat())?;
    Ok(ExitCode::SUCCESS)
}
