mod programs;
mod simulator;
