//! Runs the program's arguments as actions.

use std::{io::BufRead, os::unix::process::CommandExt, process::Command, thread};

use crate::{markers, model::Model, system, transfers, waits};

/// Runs an action that only one of the two binaries has, and returns whether it knew the verb.
type OwnAction = fn(&str, &[usize], Option<&mut Model>) -> bool;

pub fn run(own_action: OwnAction) {
    run_from(Vec::from_iter(std::env::args().skip(1)).into_iter(), None, own_action);
}

fn run_from(
    mut actions: std::vec::IntoIter<String>,
    mut model: Option<Model>,
    own_action: OwnAction,
) {
    let started = std::time::Instant::now();
    while let Some(action) = actions.next() {
        let (verb, rest) = action.split_once(':').unwrap_or((&action, ""));
        let numbers: Vec<usize> = rest.split(':').filter_map(|word| word.parse().ok()).collect();
        match (verb, numbers.as_slice()) {
            ("open", _) => model = Some(Model::open(rest)),
            ("phase", _) => markers::send(&format!("phase {rest}")),
            ("step", _) => markers::send(&format!("step tokens={rest}")),
            ("mark", _) => markers::send(&rest.replace(':', " ")),
            ("flood", &[count]) => markers::flood(count),
            ("steps", &[count]) => markers::steps(count),
            ("open-often", &[count]) => {
                let started = std::time::Instant::now();
                (0..count).for_each(|_| drop(std::fs::File::open("/etc/passwd").unwrap()));
                println!("{}", started.elapsed().as_nanos());
            }
            ("call-often", &[count]) => {
                let started = std::time::Instant::now();
                (0..count).for_each(|_| _ = std::os::unix::process::parent_id());
                println!("{}", started.elapsed().as_nanos());
            }
            ("say-clocks-ns", _) => {
                println!("{} {}", started.elapsed().as_nanos(), system::process_cpu_ns())
            }
            ("waits", &[timeout_ms]) => waits::run(timeout_ms as u64),
            ("transfers-beside-a-wait", _) => {
                let names = rest.to_owned();
                let sibling = thread::spawn(move || {
                    thread::sleep(std::time::Duration::from_millis(100));
                    transfers::run(&names)
                });
                println!("{}", waits::epoll(std::time::Duration::from_secs(1)));
                sibling.join().unwrap();
            }
            ("transfers", _) => transfers::run(rest),
            ("run", _) => {
                assert!(Command::new(rest).args(actions.by_ref()).status().unwrap().success())
            }
            ("run-as", &[user]) => {
                let mut command = Command::new(actions.next().unwrap());
                command.args(actions.by_ref()).uid(user as u32).gid(user as u32);
                assert!(command.status().unwrap().success())
            }
            ("await-second-thread", _) => {
                while std::fs::read_dir("/proc/self/task").unwrap().count() < 2 {}
            }
            ("join", _) => std::fs::write(format!("{rest}/cgroup.procs"), "0").unwrap(),
            ("say-user", _) => println!("{}", system::effective_user()),
            ("debug", &[pid]) => system::attach_as_debugger(pid as i32),
            ("stall", _) => markers::stall(),
            ("say", _) => println!("{rest}"),
            ("log-meanwhile", &[lines]) => {
                let (began, has_begun) = std::sync::mpsc::channel();
                thread::spawn(move || {
                    println!("0");
                    began.send(()).unwrap();
                    (1..lines).for_each(|line| println!("{line}"));
                });
                has_begun.recv().unwrap();
            }
            ("say-pid", _) => println!("{}", std::process::id()),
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
            ("fork-debugged", _) => system::continue_under_debugger(),
            ("exec", _) => {
                panic!("{}", Command::new("/proc/self/exe").args(actions.by_ref()).exec())
            }
            ("block-signals", _) => system::block_signals(),
            ("exit", &[code]) => std::process::exit(code as i32),
            ("spin-ms", &[ms]) => {
                let started = std::time::Instant::now();
                while started.elapsed().as_millis() < ms as u128 {}
            }
            ("crowd-ms", &[threads, ms]) => {
                let started = std::time::Instant::now();
                let spin = || while started.elapsed().as_millis() < ms as u128 {};
                thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(spin))));
            }
            ("spinners", &[threads]) => {
                let spin = || loop {
                    std::hint::spin_loop()
                };
                (0..threads).for_each(|_| drop(thread::spawn(spin)));
            }
            ("thread", _) => {
                return thread::spawn(move || run_from(actions, model, own_action)).join().unwrap();
            }
            _ if own_action(verb, &numbers, model.as_mut()) => {}
            _ => model.as_mut().expect("`open` comes first").act(verb, &numbers),
        }
    }
    // Exits with the model still mapped, as many engines do.
    std::mem::forget(model);
}
