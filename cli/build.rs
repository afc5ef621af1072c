//! Keeps the symbols of `src/mpiexec/mpir.rs` where a debugger finds them even in a stripped `mpiexec`.

fn main() {
    println!("cargo::rustc-link-arg-bin=mpiexec=-Wl,--export-dynamic-symbol=MPIR_*");
    println!("cargo::rerun-if-changed=build.rs");
}
