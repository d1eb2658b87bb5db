//! `doctor` on apps and libraries: a probe can fire only if its function has a caller.

use std::fs;

use serde_json::Value;

use crate::support::*;

const RECIPE: &str = r#"[[recipe]]
engine = "mine"
symbols = ["called", "in_table", "imported", "sought", "scripted", "Java_step", "unused", "recursive"]
step = "decode"
"#;
const ENGINE: &str = r#"
void called(void) {}
static void in_table(void) {}
void (*table[])(void) = {in_table};
void imported(void) { called(); }
void sought(void) {}
void scripted(void) {}
void Java_step(void) {}
const char *unused(void) { return __func__; }
void recursive(int depth) { if (depth) recursive(depth - 1); }
"#;
const BINDING: &str =
    r#"void imported(void); const char *bind(void) { imported(); return "sought"; }"#;
const SHARED: &str = "-shared -fPIC -Wl,-Bsymbolic -o";

/// Compressed, as an AAR's entries are.
fn zip(scratch: &Scratch, arguments: &str) {
    run(scratch.command("python3").args(["-m", "zipfile", "-c"]).args(words(arguments)));
}

#[test]
fn a_probe_can_fire_only_where_something_refers_to_its_function() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("jni")).unwrap();
    scratch.write("mine.toml", RECIPE);
    scratch.write("jni/api.py", "lib.scripted()\nlib.unused_too()\n");
    scratch.compile(BINDING, &format!("{SHARED} jni/libbinding.so"));
    scratch.compile(ENGINE, &format!("{SHARED} jni/libengine.so"));
    fs::copy(scratch.path("jni/libengine.so"), scratch.path("jni/libengine_v2.so")).unwrap();
    zip(&scratch, "app.aar jni");
    let found: Value =
        serde_json::from_str(&scratch.printed("doctor app.aar --json --recipe mine.toml")).unwrap();
    let answers = items(&found["matches"]).iter().map(|own| {
        assert_eq!(own["can_fire"], !own["evidence"].is_null());
        let text = |value: &Value| value.as_str().unwrap_or("-").to_owned();
        [&own["symbol"], &own["evidence"]["kind"], &own["evidence"]["file"]].map(text).join(" ")
    });
    assert_eq!(
        Vec::from_iter(answers),
        [
            "called call jni/libengine.so",
            "in_table pointer jni/libengine.so",
            "imported import jni/libbinding.so",
            "sought name jni/libbinding.so",
            "scripted name jni/api.py",
            "Java_step jni jni/libengine.so",
            "unused - -",
            "recursive - -",
        ]
    );
    assert_eq!((&found["engine"], &found["has_steps"]), (&"mine".into(), &true.into()));
}

#[test]
fn a_build_whose_step_nothing_calls_is_not_known() {
    let scratch = Scratch::new();
    scratch.compile("void llama_decode(void) {}", &format!("{SHARED} libllama.so"));
    let printed = scratch.printed("doctor libllama.so");
    assert!(printed.contains("holds llama.cpp, but no probe on a step can fire"), "{printed}");
    assert!(printed.contains("no caller  llama_decode"), "{printed}");
    let source = "void llama_decode(void); int main(void) { llama_decode(); }";
    scratch.compile(source, "-o app -L. -lllama");
    assert!(scratch.printed("doctor app").contains("app: llama.cpp\n"));
}

#[test]
fn what_cannot_be_inspected_gets_a_next_step() {
    let scratch = Scratch::new();
    scratch.write("libengine.a", "!<arch>\n");
    scratch.write("libold.so", b"\x7fELF\x01\x01\x01\0");
    scratch.compile(ENGINE, &format!("{SHARED} libengine.so"));
    for arguments in
        ["old.apk libold.so", "bare.apk source.c", "all.xapk old.apk", "app.apk libengine.so"]
    {
        zip(&scratch, arguments);
    }
    let mut whole = fs::read(scratch.path("app.apk")).unwrap();
    scratch.write("cut.apk", &whole[..whole.len() / 2]);
    whole[500] ^= 0xff;
    scratch.write("changed.apk", whole);
    for (name, next_step) in [
        ("libengine.a", "name the .so or the APK"),
        ("libold.so", "build it for arm64-v8a"),
        ("old.apk", "build it for arm64-v8a"),
        ("bare.apk", "split_config.arm64_v8a.apk"),
        ("all.xapk", "it holds other APKs"),
        ("cut.apk", "download or build it again"),
        ("changed.apk", "download or build it again"),
    ] {
        let refused = scratch.output(&format!("doctor {name}"));
        let message = text(&refused.stderr);
        assert!(!refused.status.success() && message.contains(next_step), "{name}: {message}");
    }
}
