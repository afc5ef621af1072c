//! The core over real shared memory, with ranks as threads; files and windows on the simulator.

mod communicators;
mod connecting;
mod deadlock;
mod files;
mod job;
mod layers;
mod lock_model;
mod migration;
mod point_to_point;
mod threads;
mod window_lock_model;
mod windows;
