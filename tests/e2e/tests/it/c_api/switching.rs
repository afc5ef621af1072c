//! Binaries that were built for another MPI library.

use weft_e2e::{Ending, Job, installed, source};

/// Each family's name for its library, and the option that builds for its ABI.
const FAMILIES: [(&str, &str); 4] = [
    ("libmpi.so.12", "mpich"),
    ("libmpich.so.12", "mpich"),
    ("libmpi.so.40", "openmpi"),
    ("libmpi_abi.so.1", "standard"),
];

/// Another MPI library. It only greets the launcher, as MPICH does.
const STRANGER: &str = r#"
    #include <stdio.h>
    #include <stdlib.h>
    #include <unistd.h>
    _Alignas(32) char ompi_mpi_comm_world[512];
    int MPI_Init() {
        char reply[999];
        int launcher = atoi(getenv("PMI_FD"));
        dprintf(launcher, "cmd=init pmi_version=1 pmi_subversion=1\n");
        exit(read(launcher, reply, sizeof reply) <= 0);
    }
    void MPI_Comm_size() {}
    void MPI_Get_library_version() {}
    void MPI_Finalize() {}"#;

const PROGRAM: &str = r#"
    #include <mpi.h>
    #include <stdio.h>
    int main(void) {
        char library[MPI_MAX_LIBRARY_VERSION_STRING];
        int size, length;
        MPI_Init(NULL, NULL);
        MPI_Comm_size(MPI_COMM_WORLD, &size);
        MPI_Get_library_version(library, &length);
        printf("%d ranks on %s\n", size, library);
        return fflush(stdout) || MPI_Finalize();
    }"#;

/// Runs a script in which `build OUTPUT FLAG...` links the program with such a library, by a run path.
fn on_a_stranger(soname: &str, abi: &str, then: &str) -> Job {
    let script = format!(
        "set -e; mkdir old; cc -shared -fPIC stranger.c -Wl,-soname,{soname} -o old/{soname}
         build() {{ cc $(mpicc --abi={abi} -showme:compile) -o \"$@\" program.c old/{soname} -Wl,--disable-new-dtags,-rpath,$PWD/old; }}
         {then}"
    );
    Job::script(&script).file("stranger.c", STRANGER).file("program.c", PROGRAM)
}

fn jobs_on_weft(ending: Ending, jobs: usize) {
    assert_eq!((ending.stdout.matches("2 ranks on Weft").count(), &*ending.stderr), (2 * jobs, ""), "{ending}");
}

#[test]
fn a_program_of_any_family_runs_on_weft_with_no_flag() {
    let script = "build plain; build fixed -no-pie -fno-pic; build module.so -shared -fPIC
        mpiexec -n 2 ./plain
        mpiexec -n 2 ./fixed
        mpiexec -n 2 sh -c 'LD_LIBRARY_PATH=$PWD/old ./plain'
        mpiexec -n 2 python3 -c 'import ctypes; ctypes.CDLL(\"./module.so\").main()'";
    for (soname, abi) in FAMILIES {
        jobs_on_weft(on_a_stranger(soname, abi, script).succeeds(), 4);
    }
}

#[test]
fn checkers_of_memory_and_much_thread_local_storage_are_no_obstacle() {
    let script = "build checked -fsanitize=address
        mpiexec -n 2 ./checked
        mpiexec --abi OpenMPI -n 2 ./checked
        echo '__thread char room[99999]; char *get(void) { return room; }' |
            cc -shared -fPIC -ftls-model=initial-exec -xc - -o old/libbig.so
        build big -Wl,--no-as-needed -Lold -lbig
        mpiexec -n 2 ./big
        build plain; mpiexec -n 1 valgrind -q ./plain";
    jobs_on_weft(on_a_stranger("libmpi.so.40", "openmpi", script).seconds(180).succeeds().prints("1 ranks on Weft"), 3);
}

#[test]
fn weft_exec_does_the_same_for_one_rank() {
    // `env` takes away what mpiexec has set, which leaves a launcher that knows nothing of libraries.
    let script = "build a; mpiexec -n 2 env -u LD_AUDIT weft exec ./a --any -n 5";
    jobs_on_weft(on_a_stranger("libmpi.so.40", "openmpi", script).succeeds(), 1);
    Job::script("weft exec ./absent").run().exits(127).says(&["./absent"]);
}

#[test]
fn a_library_of_an_unknown_name_ends_the_job_unless_its_abi_is_given() {
    on_a_stranger("libvendor.so.3", "mpich", "build a; mpiexec -n 2 ./a")
        .fails(&["another MPI library", "--abi mpich"]);
    jobs_on_weft(on_a_stranger("libvendor.so.3", "mpich", "build a; mpiexec --abi MPICH -n 2 ./a").succeeds(), 1);
}

#[test]
fn lmpi_is_the_library_that_matches_the_header() {
    let script = "set -e; for folder in '' /mpich /openmpi; do
            cc program.c -I$TREE/include$folder -L$TREE/lib$folder -Wl,-rpath,$TREE/lib -lmpi; ./a.out
        done
        gfortran $FORTRAN -I$TREE/include -L$TREE/lib -Wl,-rpath,$TREE/lib -lmpifort -lmpi; mpiexec -n 2 ./a.out
        cc program.c -I$TREE/include/mpich -L$TREE/lib -Wl,-rpath,$TREE/lib -lmpi; ! ./a.out";
    let job = Job::script(script).file("program.c", PROGRAM).env("TREE", &installed(""));
    let ending = job.env("FORTRAN", &source("tests/e2e/programs/module.f90")).succeeds();
    let ending = ending.prints("the standard ABI").prints("MPICH's ABI").prints("Open MPI's ABI");
    ending.says(&["it is MPI_COMM_WORLD in MPICH's ABI, and this library has the standard ABI"]);
}
