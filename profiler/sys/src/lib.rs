//! Thin wrappers around Linux's interfaces. They know nothing of models, phases or traces.

#![cfg(target_os = "linux")]

pub mod cache;
pub mod cgroup;
pub mod clock;
pub mod elf_image;
pub mod injection;
pub mod memory_speed;
pub mod perf_event;
pub mod proc;
pub mod ptrace;
pub mod references;
pub mod scheduling;
pub mod side_child;
pub mod spinning;
pub mod stat;
pub mod storage;
pub mod symbol_names;
pub mod symbols;
pub mod user;

/// Android's init gives every process `ANDROID_ROOT`, but `su` may drop it.
pub fn is_android() -> bool {
    std::env::var_os("ANDROID_ROOT").is_some()
        || std::path::Path::new("/system/build.prop").exists()
}
