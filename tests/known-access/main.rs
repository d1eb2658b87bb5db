//! A program whose accesses are known. Each argument is an action, such as `scan:0:64`, and they
//! run in order. Sizes and offsets are in MiB.

mod engine;
mod markers;
mod model;
mod system;

use std::{io::BufRead, os::unix::process::CommandExt, process::Command, thread};

use model::Model;

fn main() {
    let mut model = None;
    let mut actions = std::env::args().skip(1);
    while let Some(action) = actions.next() {
        let (verb, rest) = action.split_once(':').unwrap_or((&action, ""));
        let numbers: Vec<usize> = rest.split(':').filter_map(|word| word.parse().ok()).collect();
        match (verb, numbers.as_slice()) {
            ("open", _) => model = Some(Model::open(rest)),
            ("phase", _) => markers::send(&format!("phase {rest}")),
            ("step", _) => markers::send(&format!("step tokens={rest}")),
            ("flood", &[count]) => markers::flood(count),
            ("stall", _) => markers::stall(),
            ("say", _) => println!("{rest}"),
            ("say-cpu-ns", _) => println!("{}", system::cpu_ns()),
            ("wait", _) => drop(std::io::stdin().lock().lines().next()),
            ("sleep-ms", &[ms]) => thread::sleep(std::time::Duration::from_millis(ms as u64)),
            ("allocate", &[mebibytes]) => {
                std::mem::forget(std::hint::black_box(vec![1u8; mebibytes << 20]))
            }
            ("churn", &[mebibytes]) => {
                let mut heap = vec![1u8; mebibytes << 20];
                (2..4).for_each(|round| std::hint::black_box(&mut heap[..]).fill(round));
            }
            ("park", &[threads]) => (0..threads).for_each(|_| drop(thread::spawn(thread::park))),
            ("fork", _) => system::continue_in_child(),
            ("exec", _) => {
                panic!("{}", Command::new("/proc/self/exe").args(actions.by_ref()).exec())
            }
            ("block-signals", _) => system::block_signals(),
            ("exit", &[code]) => std::process::exit(code as i32),
            ("load-model", _) => engine::llama_model_load_from_file(),
            ("decode", &[tokens]) => engine::decode(tokens, false),
            ("decode-image", &[tokens]) => engine::decode(tokens, true),
            ("decode-on", _) => {
                // Not for ever, in case a failed test leaves it running.
                let started = std::time::Instant::now();
                while started.elapsed().as_secs() < 60 {
                    engine::decode(1, false);
                }
            }
            ("clear-cache", _) => engine::llama_memory_clear(),
            ("tick", _) => engine::tick(),
            _ => model.as_mut().expect("`open` comes first").act(verb, &numbers),
        }
    }
    // Exits with the model still mapped, as many engines do.
    std::mem::forget(model);
}
