//! An engine that is added by one TOML file alone.

use crate::support::*;

const ACME: &str = r#"
[engine]
name = "acme"
weight_files = "*.acme"
cache_files = "*.packed"
secret_options = "--unlock"
setting_options = "--flavour"

[advice]
map = "--pack"

[[recipe]]
symbols = "acme_load"
enter = "load"

[[recipe]]
symbols = "acme_forward"
step = "decode"
batch_step = "prefill"
tokens = "arg0"
"#;

#[test]
fn one_file_gives_its_phases_its_files_its_secrets_and_its_advice() {
    let scratch = Scratch::new();
    scratch.compile(include_str!("../native/invented.c"), "-o acme");
    scratch.write("brain.acme", vec![b'w'; 16 << 20]);
    scratch.write("acme.toml", ACME);
    let trace = |options: &str, mode: &str| {
        let command = format!("{options} -- ./acme {mode} --unlock 1234 --flavour mint");
        scratch.traced(&mut scratch.tracer(&command))
    };
    let unknown = trace("", "--read");
    assert!(unknown.json["engine"].is_null() && items(&unknown.json["files"]).is_empty());

    let reading = trace("--recipe acme.toml", "--read");
    assert_eq!(reading.json["engine"], "acme");
    assert_eq!(reading.working_phases(), ["startup", "load", "prefill", "decode"]);
    assert_eq!(["prefill", "decode"].map(|name| number(&reading.phase(name)["tokens"])), [9, 4]);
    // The trace alone has to know, since `report` takes no recipe.
    let stored = scratch.replay("faultscope.trace").json;
    assert_eq!(stored["findings"][0]["advice"], "Map it: --pack.");
    assert_eq!(items(&stored["command"])[2..], ["--unlock", "<secret>", "--flavour", "mint"]);

    let sweep = "sweep -o swept --repeats 1 --warmup 0 --axis n=1 --trace=--recipe=acme.toml";
    scratch.printed(&format!("{sweep} -- ./acme --read --unlock 1234 {{n}}"));
    let journal = std::fs::read_to_string(scratch.path("swept/runs.jsonl")).unwrap();
    assert!(journal.contains(r#""--unlock","<secret>""#), "{journal}");

    assert_eq!(trace("--recipe acme.toml", "--pack").finding_ids(), ["cache-rebuilt"]);
    let cached = trace("--recipe acme.toml --model .", "--pack");
    assert_eq!(items(&cached.json["files"]).len(), 2);
    assert_eq!(cached.finding_ids(), ["healthy"]);
    assert_within(2.0, &cached.phase("decode")["working_set_bytes"], 16 * MIB);
}
