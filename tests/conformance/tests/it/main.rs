mod broken;
mod flawed;
mod generated;
mod simulated;
