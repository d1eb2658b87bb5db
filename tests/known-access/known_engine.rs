//! The known-access program, with llama.cpp's functions linked in. It is a separate binary so
//! that faultscope does not recognise the plain one as an engine.

mod actions;
mod engine;
mod gpu;
mod interrupted;
mod markers;
mod mixture;
mod model;
mod packaged;
mod sweeps;
mod system;
mod transfers;
mod waits;

fn main() {
    actions::run(engine::act);
}
