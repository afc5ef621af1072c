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
