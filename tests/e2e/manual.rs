//! Runs the commands of the README and of each task page, in their order, as a reader would.

use std::{env, fs, net::TcpListener, os::unix::fs::symlink, process::Stdio};

use crate::{engines::cached, support::*};

/// The tests run as root already, and `pidof` must find only this test's server. Of cargo's commands,
/// `xtask test` is what runs this, and `xtask check-install` tries the installing.
const PREAMBLE: &str = r#"set -e
trap 'kill $(jobs -p) 2> /dev/null || true; wait' EXIT
shopt -s expand_aliases
alias sudo=
install() { [ "${1##*/}" = faultscope ]; }
pidof() { echo "$SERVER"; }
cargo() {
    case "$*" in
        "run --release -- "*) shift 3; faultscope "$@" ;;
        "xtask test" | "install --locked --path profiler") ;;
        *) return 1 ;;
    esac
}
"#;

/// The page's commands, and the output that it shows without naming a stored trace.
fn script_of(page: &str) -> (String, String) {
    let (mut script, mut shown) = (String::new(), String::new());
    let pieces = Vec::from_iter(page.split("```"));
    for pair in pieces.chunks_exact(2).filter(|pair| !pair[0].contains("<!-- needs a device")) {
        match pair[1].split_once('\n').unwrap() {
            ("sh", commands) => script += commands,
            ("console", session) => {
                for line in session.split_inclusive('\n') {
                    match line.strip_prefix("$ ") {
                        Some(command) => script += command,
                        None if !pair[0].contains("shows: ") && line != "…\n" => shown += line,
                        None => {}
                    }
                }
            }
            _ => {}
        }
    }
    (script, shown)
}

/// Figures differ from run to run.
fn without_figures(text: &str) -> String {
    let kept = words(text)
        .into_iter()
        .filter(|word| !word.contains(|letter: char| letter.is_ascii_digit()));
    Vec::from_iter(kept).join(" ")
}

fn follow(page: &str) {
    let (script, shown) = script_of(&fs::read_to_string(in_repository(page)).unwrap());
    assert!(script.contains("faultscope"), "{page} has no command");
    let scratch = Scratch::new();
    fs::copy(cached("models/smollm2-135m-q8_0.gguf"), scratch.path("model.gguf")).unwrap();
    let engines = env::var("FAULTSCOPE_TEST_LLAMA").unwrap();
    symlink(format!("{engines}/llama-completion"), scratch.path("llama-completion")).unwrap();
    ["traces", "examples"]
        .iter()
        .for_each(|name| symlink(in_repository(name), scratch.path(name)).unwrap());
    let free_port = || TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let server = script.contains("pidof").then(|| {
        let mut server = scratch.command(cached("engines/bin/llama-server"));
        server
            .args(words(&format!("-m model.gguf -c 256 --host 127.0.0.1 --port {}", free_port())));
        server.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
    });
    let script = script.replace(":9464", &format!(":{}", free_port()));
    let path = format!("{}:{}", program("").display(), env::var("PATH").unwrap());
    let mut shell = scratch.command("bash");
    shell.args(["-c", &format!("exec 2>&1\n{PREAMBLE}{script}")]).env("PATH", path);
    shell.env("XDG_CACHE_HOME", scratch.path("cache")).env("HOME", scratch.path(""));
    let output =
        shell.envs(server.as_ref().map(|own| ("SERVER", own.id().to_string()))).output().unwrap();
    if let Some(mut server) = server {
        server.kill().and_then(|()| server.wait()).unwrap();
    }
    let printed = text(&output.stdout);
    assert!(output.status.success(), "{printed}");
    let printed_words = without_figures(&printed);
    for line in shown.lines() {
        assert!(printed_words.contains(&without_figures(line)), "{line}\nis not in\n{printed}");
    }
}

macro_rules! pages {
    ($($name:ident: $page:literal,)*) => {
        const FOLLOWED: &[&str] = &[$($page),*];
        $(
            #[test]
            #[ignore = "needs cargo xtask models"]
            fn $name() {
                follow($page);
            }
        )*
    };
}

pages! {
    readme: "README.md",
    why_it_is_slow: "docs/slow.md",
    whether_it_fits: "docs/fit.md",
    starting_faster: "docs/faster.md",
    guarding_it: "docs/ci.md",
    watching_a_server: "docs/servers.md",
    an_engine_of_ones_own: "docs/own-engine.md",
    comparing_settings: "docs/sweeps.md",
}

#[test]
fn every_other_page_has_only_commands_that_need_a_device() {
    for entry in fs::read_dir(in_repository("docs")).unwrap() {
        let page = format!("docs/{}", entry.unwrap().file_name().display());
        if page.ends_with(".md") && !FOLLOWED.contains(&page.as_str()) {
            assert_eq!(
                script_of(&fs::read_to_string(in_repository(&page)).unwrap()).0,
                "",
                "{page}"
            );
        }
    }
}
