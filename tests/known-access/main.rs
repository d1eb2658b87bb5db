//! A program whose accesses are known. Each argument is an action, such as `scan:0:64`, and they
//! run in order. Sizes and offsets are in MiB.

mod actions;
mod markers;
mod model;
mod sweeps;
mod system;
mod transfers;
mod waits;

fn main() {
    actions::run(|_, _, _| false);
}
