//! Weft's commands. The binaries `weft` and `mpiexec` call in here; nothing else should.

mod info;
pub mod mpiexec;
mod topology;
pub mod weft;
mod wrapper;
