//! Whether a `faultscope pin` that was started apart from this trace serves the target.

use faultscope_sys::{clock::now_ns, proc};
use faultscope_trace::Fact;

use crate::scene::Scene;

/// A look reads every process's command line.
const LOOK_EVERY_NS: u64 = 2_000_000_000;

#[derive(Default)]
pub struct PagerLog {
    next_look_ns: u64,
    loaded_bytes: u64,
    is_running: bool,
}

impl PagerLog {
    /// Looks only while weights are being loaded, since no advice names the pager otherwise.
    pub fn record(&mut self, Scene { table, recorder, .. }: &mut Scene) {
        let loaded_bytes = recorder.totals.loaded_bytes;
        if loaded_bytes == self.loaded_bytes || now_ns() < self.next_look_ns {
            return;
        }
        (self.loaded_bytes, self.next_look_ns) = (loaded_bytes, now_ns() + LOOK_EVERY_NS);
        let targets = table.pids();
        let is_running = proc::other_processes()
            .filter_map(|pid| engine_paged_by(&proc::command(pid).ok()?))
            .any(|engine| targets.contains(&engine));
        if std::mem::replace(&mut self.is_running, is_running) != is_running {
            recorder.fact(Fact::Pager { is_running });
        }
    }
}

/// `pin -- COMMAND` and an app both start their pager as `faultscope pin … --pid PID`.
fn engine_paged_by(command: &[String]) -> Option<u32> {
    let [program, subcommand, options @ ..] = command else { return None };
    let is_pager = program.rsplit('/').next()?.starts_with("faultscope") && subcommand == "pin";
    let words = options.iter().take_while(|&word| is_pager && word != "--");
    words.flat_map(|word| word.split('=')).skip_while(|&word| word != "--pid").nth(1)?.parse().ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_pager_names_an_engine() {
        for (command, engine) in [
            ("faultscope pin --role command --pid 12 --size auto", Some(12)),
            ("/usr/local/bin/faultscope pin --pid=12", Some(12)),
            ("faultscope pin --model model.gguf", None),
            ("faultscope pin -- engine --pid 12", None),
            ("faultscope trace --pid 12", None),
            ("other pin --pid 12", None),
        ] {
            let words = Vec::from_iter(command.split(' ').map(str::to_owned));
            assert_eq!(super::engine_paged_by(&words), engine, "{command}");
        }
    }
}
