//! The known-access program, with llama.cpp's functions linked in. It is a program of its own so
//! that the plain one is taken for no engine.

mod actions;
mod engine;
mod gpu;
mod interrupted;
mod markers;
mod mixture;
mod model;
mod packaged;
mod system;
mod transfers;
mod waits;

fn main() {
    actions::run(engine::act);
}
