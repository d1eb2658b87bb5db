//! Thin wrappers around Linux's interfaces. They know nothing of models, phases or traces.

pub mod cache;
pub mod cgroup;
pub mod clock;
pub mod elf_image;
pub mod io_signal;
pub mod perf_event;
pub mod proc;
pub mod ptrace;
pub mod scheduling;
pub mod side_child;
pub mod stat;
pub mod storage;
pub mod symbols;
pub mod user;
