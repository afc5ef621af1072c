//! The core on the simulator.

mod collective;
mod programs;
mod scale;
mod simulator;
mod survival;
