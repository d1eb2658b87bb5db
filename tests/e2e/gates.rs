//! `check`, `budget` and `diff` on live runs, and the project's own budgets.

use std::{fs, process::Stdio};

use crate::{engines::cached, support::*};

const COLD: &str = "--cold --model model";

#[test]
fn ten_unchanged_runs_pass_and_random_access_fails() {
    let scratch = Scratch::with_model(64);
    let record = |name: &str, access: &str| {
        scratch.trace(
            &format!("{COLD} -o {name}"),
            // With readahead, how many faults wait is a race between the disk and the program.
            &format!(
                "open:model map no-readahead phase:load scan:0:1 phase:decode step:1 {access}"
            ),
        )
    };
    for name in ["a", "b", "c"] {
        record(name, "scan:8:4");
    }
    scratch.printed("budget a b c -o budget.toml");
    let gates = ["--budget budget.toml", "--baseline a"];
    for _ in 0..10 {
        record("same", "scan:8:4");
        assert!(
            gates
                .iter()
                .all(|gate| scratch.printed(&format!("check same {gate}")).starts_with("passed"))
        );
    }
    record("random", "scatter:4000:1");
    for gate in gates {
        let output =
            scratch.output(&format!("check random {gate} --junit out.xml --markdown out.md"));
        let printed = text(&output.stdout);
        assert_eq!(output.status.code(), Some(1));
        assert!(
            printed.contains("FAIL decode pattern") && !printed.contains("FAIL load"),
            "{printed}"
        );
        assert!(scratch.read("out.xml").contains(r#"<failure message="decode "#));
        assert!(scratch.read("out.md").contains("| decode | pattern |"));
    }
    scratch.printed("diff a random --weight faults -o diff.json");
    assert_eq!(scratch.json("diff.json")["phases"][0]["name"], "decode");
}

#[test]
fn diff_puts_the_tensor_that_changed_most_first() {
    let scratch = Scratch::with_model(16);
    scratch.trace(&format!("{COLD} -o a"), "open:model map no-readahead scan:2:2");
    scratch.trace(
        &format!("{COLD} -o b"),
        "open:model map no-readahead scan:2:2 scatter:20:1 scan:9:1",
    );
    let printed = scratch.printed("diff a b --weight bytes --top 1");
    assert!(printed.contains("\nblk.9.weight") && !printed.contains("blk.2."), "{printed}");
}

#[test]
#[ignore = "needs cargo xtask models"]
fn the_loader_stays_within_its_budgets() {
    let scratch = Scratch::new();
    for (budget, options) in [
        ("mmap", "--load mmap -t 2"),
        ("populate", "--load populate -t 2"),
        ("random", "--load mmap --advise random -t 1"),
    ] {
        let mut tracer = scratch.tracer("--cold --");
        tracer
            .arg(program("faultscope"))
            .args(words(&format!("run text {options} -n 8 --ignore-eos -m")));
        scratch.traced(tracer.arg(cached("models/smollm2-135m-q8_0.gguf")));
        fs::copy(
            in_repository(&format!("traces/loader-{budget}.budget.toml")),
            scratch.path("budget.toml"),
        )
        .unwrap();
        assert!(scratch.printed("check faultscope.trace --budget budget.toml").contains("passed"));
    }
}

#[test]
fn a_budget_is_not_made_from_a_mix_of_whole_and_interrupted_runs() {
    let scratch = Scratch::with_model(4);
    scratch.trace("-o whole", "open:model map scan:0:4");
    let tracer = scratch.tracer("-o cut -- sleep 600").stderr(Stdio::piped()).spawn().unwrap();
    wait_until("the trace appears", || scratch.path("cut").exists());
    signal(tracer.id(), libc::SIGTERM);
    tracer.wait_with_output().unwrap();
    let said = |arguments| text(&scratch.output(arguments).stderr);
    assert!(said("budget whole cut").contains("only one was interrupted"));
    assert!(said("budget whole").contains("one that stops early will pass"));
}
