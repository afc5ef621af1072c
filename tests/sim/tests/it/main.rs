mod collective;
mod simulator;
