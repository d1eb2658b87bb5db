use std::io::Write;

use rawzip::{CompressionMethod, ZipArchiveWriter};

use super::*;

/// An entry whose name ends in `.z` is labelled as compressed.
pub fn zip(entries: &[(&str, &[u8])]) -> Vec<u8> {
    let mut file = Vec::new();
    let mut archive = ZipArchiveWriter::new(&mut file);
    for &(name, data) in entries {
        let (name, method) = match name.strip_suffix(".z") {
            Some(name) => (name, CompressionMethod::DEFLATE),
            None => (name, CompressionMethod::STORE),
        };
        let (mut entry, config) =
            archive.new_file(name).compression_method(method).start().unwrap();
        let mut writer = config.wrap(&mut entry);
        writer.write_all(data).unwrap();
        let (_, descriptor) = writer.finish().unwrap();
        entry.finish(descriptor).unwrap();
    }
    archive.finish().unwrap();
    file
}

fn names(file: &[u8]) -> Vec<String> {
    table(file, Format::Zip).into_iter().map(|tensor| tensor.name).collect()
}

#[test]
fn one_stored_model_keeps_its_names_at_shifted_offsets() {
    let file = zip(&[("classes.dex", &[1; 70_000]), ("assets/a.ptd", PROGRAM_DATA)]);
    let (zipped, alone) = (table(&file, Format::Zip), table(PROGRAM_DATA, Format::ExecutorchData));
    assert_eq!(zipped.len(), 2);
    for (zipped, alone) in zipped.iter().zip(&alone) {
        assert_eq!(zipped.name, alone.name);
        assert_eq!(bytes_of(&file, zipped), bytes_of(PROGRAM_DATA, alone));
    }
}

#[test]
fn several_models_are_named_by_their_entries() {
    let unnamed = [PROGRAM_DATA, &[0; 70_000]].concat();
    let bundle = [&[0; 4][..], &zip(&[("b.ptd", PROGRAM_DATA)])].concat();
    let file = zip(&[
        ("res/a", &unnamed),
        ("b.task", &bundle),
        ("c.dlc", &[1; 1 << 20]),
        ("cut.pte", &PROGRAM[..40]),
        ("packed.pte.z", PROGRAM),
    ]);
    let expected =
        ["res/a:weight", "res/a:bias", "b.task:weight", "b.task:bias", "c.dlc", "cut.pte"];
    assert_eq!(names(&file), expected);
    let tensors = table(&file, Format::Zip);
    assert_eq!(bytes_of(&file, &tensors[2]), bytes_of(&file, &tensors[0]));
    assert_eq!(bytes_of(&file, &tensors[5]), &PROGRAM[..40]);
}

#[test]
fn a_zip_without_a_stored_model_is_no_model() {
    assert_eq!(detect(&zip(&[("packed.pte.z", PROGRAM), ("a.png", &[1; 70_000])])), None);
}

#[test]
fn entries_that_share_their_bytes_are_read_once() {
    let mut file = zip(&[("a.ptd", PROGRAM_DATA), ("b.ptd", PROGRAM_DATA)]);
    let second_in_directory = file.windows(4).rposition(|magic| magic == b"PK\x01\x02").unwrap();
    file[second_in_directory + 42..][..4].fill(0);
    assert_eq!(names(&file), ["weight", "bias"]);
}
