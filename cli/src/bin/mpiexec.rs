//! `mpiexec` and `mpirun`: a binary of its own, so that starting a job loads no library that `weft` needs.

fn main() -> std::process::ExitCode {
    weft_cli::mpiexec::main()
}
