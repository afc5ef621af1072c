//! The Fortran bindings, in every ABI.

use weft_e2e::{Job, source};

use super::ABIS;

/// Runs a script once for each ABI, with `$ABI` as the wrappers' option and `$FROM` as the folder of the programs.
fn in_every_abi(script: &str) -> impl Iterator<Item = Job> {
    ABIS.into_iter()
        .map(|abi| Job::script(script).env("ABI", abi).env("FROM", &source("tests/e2e/programs")).seconds(120))
}

#[test]
fn each_interface_converts_its_arguments() {
    for file in ["module.f90", "include.f", "modern.f90"] {
        let script = format!("mpifort $ABI $FROM/{file} && mpiexec -n 2 ./a.out");
        in_every_abi(&script).for_each(|job| _ = job.run().finished(2));
    }
}

#[test]
fn each_interface_survives_a_death() {
    in_every_abi("mpifort $ABI $FROM/survivors.f90 && mpiexec --with-ft ulfm -n 4 ./a.out")
        .for_each(|job| _ = job.run().finished(1));
}

#[test]
fn array_sections_are_used_in_place() {
    in_every_abi("mpifort $ABI -O1 $FROM/sections.f90 && mpiexec -n 2 ./a.out")
        .for_each(|job| _ = job.run().finished(2));
}

#[test]
fn languages_and_modules_share_objects_whatever_the_default_real() {
    let script = "mpicc $ABI -c $FROM/languages.c && mpifort $ABI -fdefault-real-8 $FROM/languages.f90 languages.o &&
        mpiexec -n 2 ./a.out";
    in_every_abi(script).for_each(|job| _ = job.run().finished(2));
}

#[test]
fn libraries_that_are_loaded_apart_each_have_their_special_addresses() {
    let plugin = "subroutine add(value) bind(c)
        include 'mpif.h'
        integer value
        call MPI_Allreduce(MPI_IN_PLACE, value, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, ierror)
        end";
    // No MPI library is in sight of all here, as under Python.
    let host = r#"#include <dlfcn.h>
        #include <stdio.h>
        #define FROM(file, name) ((void (*)(void *, void *))dlsym(dlopen(file, RTLD_NOW | RTLD_LOCAL), name))
        int main(void) {
            int value = 1;
            FROM("./a.so", "MPI_Init")(0, 0);
            FROM("./b.so", "add")(&value, 0), FROM("./a.so", "add")(&value, 0), FROM("./c.so", "add")(&value, 0);
            FROM("./a.so", "MPI_Finalize")(0, 0);
            puts(value == 8 ? "check: finished" : "WRONG");
        }"#;
    let script = "mpifort $ABI -shared -fPIC plugin.f90 -o a.so && cp a.so b.so && cp a.so c.so && cc host.c -ldl &&
        mpiexec -n 2 ./a.out";
    in_every_abi(script).for_each(|job| _ = job.file("plugin.f90", plugin).file("host.c", host).run().finished(2));
}
