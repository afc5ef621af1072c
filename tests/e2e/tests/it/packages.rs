//! What `make dist` writes, installed as a user would. Run by `make test-cluster`, since dpkg needs root.

use weft_e2e::{Job, installed, source};

/// The .deb goes into overlays that only this test sees.
const INSTALL_BOTH: &str = r#"
    cp -a "$TREE" weft-1.2.3; "$DIST" "$PWD/weft-1.2.3" 1.2.3; rm -r weft-1.2.3
    mkdir unpacked; tar -C unpacked -xf weft-1.2.3-*.tar.gz
    unpacked/weft-1.2.3/bin/mpicc -o first unpacked/weft-1.2.3/share/doc/weft/examples/jacobi.c -lm
    unpacked/weft-1.2.3/bin/mpiexec -n 2 first 8 8
    rm -r unpacked

    mkdir layers; mount -t tmpfs layers layers
    for folder in usr etc var; do
        mkdir layers/$folder layers/$folder-work
        mount -t overlay weft -o lowerdir=/$folder,upperdir=layers/$folder,workdir=layers/$folder-work /$folder
    done
    dpkg --no-triggers --force-unsafe-io -i weft_1.2.3_*.deb
    update-alternatives --set mpi /usr/bin/mpicc.weft
    update-alternatives --set mpirun /usr/bin/mpirun.weft
    /usr/bin/mpicc -o second /usr/share/doc/weft/examples/jacobi.c -lm
    /usr/bin/mpiexec -n 3 second 8 8
    /usr/bin/weft info | grep /usr/lib/weft/lib/weft/libweft_shm.so
    dpkg --no-triggers -r weft
    test ! -e /usr/lib/weft -a ! -L /usr/bin/mpicc.weft
"#;

#[test]
#[ignore = "needs root"]
fn the_tarball_and_the_deb_each_run_the_solver() {
    let job = Job::new("unshare").args(["--mount", "bash", "-ec", INSTALL_BOTH]).seconds(300);
    let ending = job.env("TREE", &installed(".")).env("DIST", &source("packaging/dist")).succeeds();
    ending.prints("on 2 ranks").prints("on 3 ranks");
}

const INSTALL_WHEEL: &str = r#"
    make -s -C "$SOURCES" wheel PROFILE=dev CARGO_TARGET_DIR="$BUILD" >build.log
    python3 -m venv home
    home/bin/pip install --quiet --only-binary :all: "$BUILD"/dist/weft_mpi-*.whl mpi4py==4.1.2
    env -i PATH="$PWD/home/bin" mpiexec -n 4 python job.py
    env -i PATH="$PWD/home/bin" FI_PROVIDER=tcp FI_TCP_IFACE=lo FI_NET_IFACE=lo WEFT_NETMOD=ofi WEFT_SHM=off mpiexec -n 3 python job.py
    home/bin/mpicc -o solver "$SOURCES/examples/jacobi.c" -lm
    home/bin/mpirun -n 2 ./solver 8 8
"#;

#[test]
#[ignore = "needs micromamba and PyPI, and builds Weft again"]
fn the_wheel_and_mpi4py_run_a_job_in_a_fresh_environment() {
    let job = "from mpi4py import MPI\nprint(MPI.COMM_WORLD.allreduce(1), 'ranks on', MPI.Get_library_version())";
    let script = Job::new("bash").args(["-ec", INSTALL_WHEEL]).file("job.py", job).seconds(900);
    let ending = script.env("SOURCES", &source("")).env("BUILD", &installed("..")).succeeds();
    ending.prints("4 ranks on Weft").prints("3 ranks on Weft").prints("on 2 ranks");
}

#[test]
#[ignore = "needs the MPICH and Open MPI of `make test-cluster`"]
fn the_abis_agree_with_the_headers_and_libraries_of_mpich_and_open_mpi() {
    let tools = std::env::var("E2E_TOOLS").expect("run `make test-cluster`");
    for other in ["hydra", "prrte"] {
        Job::new(&source("api/c/check-abi")).args([&*installed(""), &format!("{tools}/{other}")]).succeeds();
    }
}
