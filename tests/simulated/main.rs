//! What only the CUDA simulator can show: driver faults, and what a call asks of the driver.

mod abandoned;
mod calls;
mod capture_rules;
mod driver_rules;
mod faults;
mod neighbours;
#[path = "../support/profiled.rs"]
pub mod profiled;
#[path = "../support/raw_driver.rs"]
mod raw;
mod resources;
mod several_gpus;
#[path = "../support/sim.rs"]
pub mod sim;
#[path = "../support/mod.rs"]
pub mod support;
mod tools;

use sim::Sim;

/// For a scenario that needs a driver that has not started, or that leaves it unusable.
fn in_own_process(scenario: impl FnOnce(&Sim)) {
    if Sim::acquire().is_some() {
        profiled::stderr_of(&[], || scenario(&Sim::acquire().unwrap()));
    }
}
