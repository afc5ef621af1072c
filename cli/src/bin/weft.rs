//! `weft`, and under other names the compiler wrappers.

fn main() -> std::process::ExitCode {
    weft_cli::weft::main()
}
