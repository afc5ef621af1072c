//! Weft's commands. The binaries `weft` and `mpiexec` call in here; nothing else should.

mod conform;
mod info;
pub mod mpiexec;
mod new_backend;
mod topology;
pub mod weft;
mod wrapper;
