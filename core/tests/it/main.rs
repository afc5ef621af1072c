//! The core over real shared memory, with ranks as threads.

mod deadlock;
mod job;
mod point_to_point;
