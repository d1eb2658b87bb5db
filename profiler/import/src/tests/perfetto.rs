//! The traces come from Perfetto's own Python package: see `xtask/python/perfetto_traces.py`.

use faultscope_analysis::Pattern;

use super::*;

fn generated(name: &str) -> Vec<u8> {
    let cache = std::env::var("FAULTSCOPE_DEV_CACHE").expect("run this through `cargo xtask test`");
    let path = format!("{cache}/models/perfetto-traces/{name}.pftrace");
    std::fs::read(&path).unwrap_or_else(|_| panic!("{path} is missing; run `cargo xtask models`"))
}

#[test]
#[ignore = "needs cargo xtask models"]
fn plain_and_compressed_traces_give_the_known_answer() {
    for name in ["plain", "deflate", "zstd"] {
        let report = imported(generated(name));
        let system = &report.system;
        assert_eq!((&*report.backend, system.page_size), ("perfetto", Some(16384)), "{name}");
        assert_eq!((system.kernel.as_deref(), system.arch.as_deref()), (Some("6.1"), Some("arm")));
        assert_eq!(report.files[0].path, "inode 254:300/0xb2");
        let (load, decode) = (&report.phases[1], report.phase("decode").unwrap());
        let (first, again) = (&load.row.measures, &decode.row.measures.counts);
        assert_eq!((&*load.name, first.counts.loaded_bytes), ("load", Some(4 * MIB)));
        assert_eq!(first.pattern, Some(Pattern::Sequential));
        assert_eq!([again.evicted_bytes, again.reloaded_bytes], [Some(MIB), Some(MIB / 2)]);
        assert_eq!((decode.row.tokens, report.lost_events, report.complete), (Some(3), 0, true));
        assert_eq!(report.warnings, [""; 0]);
    }
}

#[test]
#[ignore = "needs cargo xtask models"]
fn folios_of_sixteen_pages_count_whole() {
    assert_eq!(loaded(&imported(generated("folios"))), 16 * MIB);
}

#[test]
#[ignore = "needs cargo xtask models"]
fn a_trace_says_what_it_lacks() {
    let lost = |name| imported(generated(name)).lost_events;
    assert_eq!(["gap", "overrun", "overwritten"].map(lost), [1, 30, 7]);
    let evicted = |name| imported(generated(name)).total.row.measures.counts.evicted_bytes;
    assert_eq!(["no-evictions", "evictions-refused"].map(evicted), [Some(0), None]);
    assert_refused(generated("empty"), &Options::default(), "no page-cache events");
    let other_pages = Options { page_size: Some(PAGE), ..Options::default() };
    assert_refused(generated("plain"), &other_pages, "pages have 16 KiB");

    let plain = generated("plain");
    let cut = imported(&plain[..plain.len() - 3]);
    assert!(!cut.complete && warns_of(&cut, "inside a packet"));
}
