//! Models inside an APK, or in a file without a header of its own.

use std::{fs, io::Write, path::Path};

use crate::{engines::cached, support::*};

/// What precedes a second entry's data: two local headers, less names, and a data descriptor.
const ZIP_FRAMING_BYTES: usize = 2 * 30 + 16;

fn write_zip(path: &Path, entries: &[(&str, &[u8])]) {
    let mut archive = rawzip::ZipArchiveWriter::new(fs::File::create(path).unwrap());
    for &(name, data) in entries {
        let (mut entry, config) = archive.new_file(name).start().unwrap();
        let mut writer = config.wrap(&mut entry);
        writer.write_all(data).unwrap();
        let (_, descriptor) = writer.finish().unwrap();
        entry.finish(descriptor).unwrap();
    }
    archive.finish().unwrap().sync_all().unwrap();
}

#[test]
fn faults_in_a_mapped_apk_land_on_their_tensor() {
    let scratch = Scratch::with_model(8);
    // As zipalign does, this pads the entry before the model, whose data then begins at 2 MiB.
    let padding = vec![1; 2 * MIB as usize - ZIP_FRAMING_BYTES - "padding".len() - "model".len()];
    let model = fs::read(scratch.path("model")).unwrap();
    write_zip(&scratch.path("app.apk"), &[("padding", &padding), ("model", &model)]);

    let actions = "open:app.apk map-at:2:8 no-readahead scan:3:1";
    let report = scratch.trace("--memory-limit 1G", actions);
    assert_eq!(report.json["files"][0]["format"], "zip");
    let tensor = named(&report.total()["tensors"], "blk.3.weight");
    let figures = ["offset", "loaded_bytes", "major_faults"].map(|key| number(&tensor[key]));
    assert_eq!(figures, [5 * MIB, MIB, MIB / page_size()]);
    assert_eq!(report.total()["major_faults"], tensor["major_faults"]);
}

#[test]
#[ignore = "needs cargo xtask models"]
fn an_onnx_data_file_is_a_model_whatever_its_name() {
    let scratch = Scratch::new();
    for name in ["joined.onnx", "weights", "apart.onnx", "then.weight"] {
        fs::copy(cached("models/counting-onnx").join(name), scratch.path(name)).unwrap();
        fs::File::open(scratch.path(name)).unwrap().sync_all().unwrap();
    }
    let loaded =
        |report: &Report, name| number(&named(&report.total()["tensors"], name)["loaded_bytes"]);

    let found_beside = scratch.trace("--memory-limit 1G", "open:weights populate");
    assert_eq!(found_beside.json["files"][0]["format"], "onnx-data");
    assert_eq!(loaded(&found_beside, "layers.0.weight"), MIB);

    let opened_earlier =
        scratch.trace("--memory-limit 1G", "open:apart.onnx open:then.weight read");
    assert_eq!(loaded(&opened_earlier, "then.weight"), 2048);

    let as_argument =
        scratch.traced(&mut scratch.tracer("--memory-limit 10000% -- true joined.onnx"));
    let size = |name| scratch.path(name).metadata().unwrap().len();
    let both = size("joined.onnx") + size("weights");
    assert_within(0.1, &as_argument.json["memory_limit_bytes"], 100 * both);
}
