mod broken;
mod flawed;
mod generated;
mod harness;
mod mutants;
mod simulated;
