use std::fs::File;

use faultscope_weights::DataFile;

use super::*;

/// A name, a type, a shape and the first number.
type Written = (&'static str, &'static str, &'static [u64], i64);

const TFLITE: [Written; 3] = [
    ("layers.0.weight", "F32", &[64, 32], 1000),
    ("layers.0.bias", "F32", &[64], 2000),
    ("indices", "I64", &[4, 2], 3000),
];
const ONNX_LARGE: [Written; 3] = [
    ("layers.0.weight", "F32", &[512, 512], 1000),
    ("then.weight", "F32", &[512], 5000),
    ("else.weight", "F32", &[512], 6000),
];
const ONNX_ALWAYS_INLINE: [Written; 3] = [
    ("layers.1.indices", "I64", &[4, 2], 2000),
    ("bias", "F32", &[512], 3000),
    ("scale", "F32", &[512], 4000),
];

fn counting(dtype: &str, first: i64, count: u64) -> Vec<u8> {
    let numbers = first..first + count as i64;
    match dtype {
        "I64" => numbers.flat_map(i64::to_le_bytes).collect(),
        _ => numbers.flat_map(|number| (number as f32).to_le_bytes()).collect(),
    }
}

#[track_caller]
fn assert_holds(file: &[u8], tensors: &[Tensor], written: &[Written]) {
    assert_eq!(tensors.len(), written.len(), "{tensors:#?}");
    for &(name, dtype, shape, first) in written {
        let tensor = tensors.iter().find(|tensor| tensor.name == name).expect(name);
        assert_eq!((&*tensor.dtype, &*tensor.shape), (dtype, shape), "{name}");
        assert!(bytes_of(file, tensor) == counting(dtype, first, shape.iter().product()), "{name}");
    }
}

#[test]
#[ignore = "needs cargo xtask models"]
fn tflite_buffers_are_found_inline_and_after_the_flatbuffer() {
    for name in ["inline", "after"] {
        let file = contents(&format!("counting-tflite/{name}.tflite"));
        assert_holds(&file, &table(&file, Format::Tflite), &TFLITE);
    }
}

#[test]
#[ignore = "needs cargo xtask models"]
fn onnx_tensors_are_found_inline() {
    let file = contents("counting-onnx/inline.onnx");
    assert_holds(&file, &table(&file, Format::Onnx), &[ONNX_LARGE, ONNX_ALWAYS_INLINE].concat());
    let file = contents("counting-onnx/joined.onnx");
    assert_holds(&file, &table(&file, Format::Onnx), &ONNX_ALWAYS_INLINE);
}

#[test]
#[ignore = "needs cargo xtask models"]
fn an_onnx_data_file_gets_its_table_from_the_model() {
    let assert_table = |data: DataFile, written: &[Written]| {
        let file = std::fs::read(data.path()).unwrap();
        assert!(data.clone().tensors(file.len() as u64 - 1).is_err(), "a cut file must be refused");
        assert_holds(&file, &data.tensors(file.len() as u64).unwrap(), written);
    };
    let beside = |name| DataFile::beside(&cached(name), |path| File::open(path));
    assert_table(beside("counting-onnx/weights").unwrap(), &ONNX_LARGE);
    assert!(beside("counting-onnx/inline.onnx").is_none());

    let (path, model) = (cached("counting-onnx/apart.onnx"), contents("counting-onnx/apart.onnx"));
    let files = DataFile::of_model(&path, Cursor::new(&model), model.len() as u64).unwrap();
    assert_eq!(files.len(), ONNX_LARGE.len());
    for written in ONNX_LARGE {
        let data = files.iter().find(|data| data.path().ends_with(written.0)).unwrap();
        assert_table(data.clone(), &[written]);
    }
}

#[test]
fn an_executorch_program_has_constants_named_data_and_delegates() {
    let (opaque, typed): (Vec<_>, Vec<_>) =
        table(PROGRAM, Format::Executorch).into_iter().partition(|tensor| tensor.dtype == "bytes");
    let constants: [Written; 2] =
        [("constant.1", "F32", &[8, 4], 1000), ("constant.2", "F32", &[8], 1500)];
    assert_holds(PROGRAM, &typed, &constants);

    let (delegates, named): (Vec<_>, Vec<_>) =
        opaque.iter().partition(|tensor| tensor.name == "delegated.XnnpackBackend.0");
    assert_eq!(&bytes_of(PROGRAM, delegates[0])[4..8], b"XH00");
    let named: Vec<_> = named.iter().map(|tensor| bytes_of(PROGRAM, tensor)).collect();
    assert_eq!(named, [counting("F32", 2000, 32), counting("F32", 2500, 8)]);
}

#[test]
fn an_executorch_data_file_names_its_tensors() {
    let written: [Written; 2] = [("weight", "F32", &[8, 4], 3000), ("bias", "F32", &[8], 3500)];
    assert_holds(PROGRAM_DATA, &table(PROGRAM_DATA, Format::ExecutorchData), &written);
}

#[test]
fn a_pytorch_zip_names_its_storages() {
    let written: [Written; 2] =
        [("layers.0.weight", "F32", &[4, 8], 1000), ("indices", "I64", &[4, 2], 2000)];
    assert_holds(SAVED_BY_PYTORCH, &table(SAVED_BY_PYTORCH, Format::Pytorch), &written);
}

#[test]
fn a_litertlm_bundle_has_the_tensors_of_its_model() {
    assert_holds(BUNDLE, &table(BUNDLE, Format::LitertLm), &TFLITE);
}

#[test]
fn a_packed_entry_holds_the_weights_and_the_bias_in_another_order() {
    fn sorted(bytes: &[u8]) -> Vec<&[u8]> {
        let mut numbers = Vec::from_iter(bytes.chunks(4).filter(|number| *number != [0; 4]));
        numbers.sort();
        numbers
    }
    let [packed] = &table(PACKED, Format::XnnpackCache)[..] else { panic!("not one entry") };
    let written = [counting("F32", 1000, 64 * 32), counting("F32", 2000, 64)].concat();
    assert_eq!(packed.name, "packed.1");
    assert!(sorted(bytes_of(PACKED, packed)) == sorted(&written));

    let header = [&5u64.to_le_bytes(), b"XNNPACK\0", &PACKED[8..24]].concat();
    let version_5 = [&header, &PACKED[header.len()..]].concat();
    assert_eq!(table(&version_5, Format::XnnpackCache), table(PACKED, Format::XnnpackCache));
}
