use std::os::unix::fs::MetadataExt;

use faultscope_report::Style;

use super::*;
use crate::Choice;

fn choosing(inodes: &[&str], models: &[std::path::PathBuf]) -> Options {
    let inodes: Vec<_> = inodes.iter().map(|inode| inode.parse().unwrap()).collect();
    Options { files: Choice::list(&inodes, models).unwrap(), ..Options::default() }
}

/// Inode N loads N pages.
fn capture(inodes: impl Iterator<Item = u64>) -> String {
    let mut text = Text::new();
    for inode in inodes {
        text.inode = inode;
        text.pages(ADD, 0..inode % 100 * PAGE);
    }
    text.lines
}

#[test]
fn inodes_pick_files() {
    let text = capture(1..20) + &capture(3..4).replace("254:3", "8:1");
    let bytes = |inodes| loaded(&try_import(&text, &choosing(inodes, &[])).unwrap()) / PAGE;
    assert_eq!([&["0x10", "A", "a"][..], &["3"], &["8:1/3"]].map(bytes), [26, 6, 3]);
    assert_refused(&text, &choosing(&["ff"], &[]), "loaded most are 254:3/0x13, 254:3/0x12");
    assert!(warns_of(
        &try_import(&text, &choosing(&["ff", "1"], &[])).unwrap(),
        "0xff has no event"
    ));
}

#[test]
fn a_copy_gives_its_size_and_tensors() {
    let table = r#"{"w":{"dtype":"U8","shape":[8192],"data_offsets":[0,8192]}}"#;
    let contents =
        [&4088u64.to_le_bytes(), format!("{table:4088}").as_bytes(), &[0; 8192]].concat();
    let copy = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&copy, contents).unwrap();
    let models = [copy.path().to_owned()];

    let report = try_import(capture(1..9), &choosing(&["2"], &models)).unwrap();
    let tensor = &report.total.row.tensors[0];
    assert_eq!((report.files.len(), report.files[0].size_bytes), (1, Some(3 * PAGE)));
    assert_eq!((&*tensor.name, tensor.measures.counts.loaded_bytes), ("w", Some(PAGE)));
    assert!(warns_of(
        &try_import(capture(1..9), &choosing(&["8"], &models)).unwrap(),
        "past its end"
    ));

    let mut local = Text { inode: copy.path().metadata().unwrap().ino(), ..Text::new() };
    let report = try_import(&local.pages(ADD, 0..PAGE).lines, &choosing(&[], &models)).unwrap();
    assert_eq!(report.files[0].format.as_deref(), Some("safetensors"));
    let twins = capture(2..3).replace("254:3", "900:1") + &capture(2..3).replace("254:3", "900:2");
    assert_refused(twins, &choosing(&["2"], &models), "give one of them with --inode");
}

#[test]
fn the_table_of_thousands_of_files_is_short() {
    let report = imported(capture((0..3000).map(|file| file * 100 + 1).chain([50])));
    let table = faultscope_report::table::render(&report, &Style::of_width(None));
    assert!(table.contains("\n\ninode 254:3/0x32: size unknown, 200 KiB loaded"), "{table}");
    assert!(table.lines().count() < 45 && table.contains("2991 more files"), "{table}");
    assert_eq!(loaded(&report), 3050 * PAGE);
}
