//! Headers built byte by byte: valid, malformed and randomly damaged ones.

use std::io::Cursor;

use faultscope_weights::gguf::{Value, read_header};
use faultscope_weights::{Format, Tensor, read_tensors};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn string(text: &[u8]) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text].concat()
}

fn key(name: &str, kind: u32, value: &[u8]) -> Vec<u8> {
    [&string(name.as_bytes())[..], &kind.to_le_bytes(), value].concat()
}

fn array(kind: u32, count: u64, items: &[u8]) -> Vec<u8> {
    [&kind.to_le_bytes()[..], &count.to_le_bytes(), items].concat()
}

fn entry(name: &[u8], innermost_first: &[u64], kind: u32, offset: u64) -> Vec<u8> {
    let mut bytes = string(name);
    bytes.extend((innermost_first.len() as u32).to_le_bytes());
    bytes.extend(innermost_first.iter().flat_map(|length| length.to_le_bytes()));
    [&bytes[..], &kind.to_le_bytes(), &offset.to_le_bytes()].concat()
}

/// A file of 1024 bytes.
fn gguf(keys: &[Vec<u8>], entries: &[Vec<u8>]) -> Vec<u8> {
    let counts = [entries.len(), keys.len()].map(|count| (count as u64).to_le_bytes()).concat();
    let mut file = [b"GGUF\x03\0\0\0".to_vec(), counts, keys.concat(), entries.concat()].concat();
    file.resize(1024, 0);
    file
}

fn sample_gguf() -> Vec<u8> {
    let tokens = array(8, 2, &[string(b"a"), string(b"bc")].concat());
    gguf(
        &[key("tokens", 9, &tokens), key("general.alignment", 4, &512u32.to_le_bytes())],
        &[
            entry(b"last\xff", &[7], 58, 448),
            entry(b"blk.3.attn_q.weight", &[64, 2], 8, 0),
            entry(b"new", &[256], 57, 192),
        ],
    )
}

fn safetensors(json: &str) -> Vec<u8> {
    [string(json.as_bytes()), vec![0; 16]].concat()
}

fn sample_safetensors() -> Vec<u8> {
    safetensors(
        r#"{"__metadata__":{"format":"pt"},
            "a":{"dtype":"F32","shape":[],"data_offsets":[12,16]},
            "h.1.b":{"dtype":"BF16","shape":[2,3],"data_offsets":[0,12]}}  "#,
    )
}

fn read(file: &[u8], format: Format) -> Result<Vec<Tensor>, String> {
    read_tensors(Cursor::new(file), format, file.len() as u64).map_err(|error| error.to_string())
}

#[track_caller]
fn assert_refused(file: &[u8], format: Format, cause: &str) {
    let error = read(file, format).unwrap_err();
    assert!(error.contains(cause), "{error}");
}

#[test]
fn gguf_tensors_are_placed_sized_and_sorted() {
    for version in [2, 3] {
        let mut file = sample_gguf();
        file[4] = version;
        let tensors = read(&file, Format::Gguf).unwrap();
        let rows: Vec<_> =
            tensors.iter().map(|t| (&*t.name, t.offset, t.size, &*t.dtype)).collect();
        let expected = [
            ("blk.3.attn_q.weight", 512, 136, "Q8_0"),
            ("new", 704, 256, "type 57"),
            ("last\u{fffd}", 960, 64, "type 58"),
        ];
        assert_eq!(rows, expected);
        assert_eq!((&tensors[0].shape[..], tensors[0].layer), (&[2, 64][..], Some(3)));
    }
}

#[test]
fn gguf_metadata_is_read_without_passing_the_header() {
    let mut reader = Cursor::new(sample_gguf());
    let header = read_header(&mut reader, 1024).unwrap();
    let tokens = ["a", "bc"].map(|token| Value::String(token.into()));
    assert_eq!(header.metadata["tokens"], Value::Array(tokens.into()));
    assert!(reader.position() < 512);
}

#[test]
fn each_malformed_gguf_header_is_refused_with_its_cause() {
    let patched = |at: usize, bytes: &[u8]| {
        let mut file = sample_gguf();
        file[at..at + bytes.len()].copy_from_slice(bytes);
        file
    };
    let nested = (0..20).fold(Vec::new(), |inner, _| array(9, 1, &inner));
    let cases = [
        (patched(4, &[1]), "version 1"),
        (patched(4, &[0, 0, 0, 3]), "big-endian"),
        (patched(8, &[255; 8]), "tensors (the limit"),
        (patched(16, &[255; 8]), "metadata keys (the limit"),
        (sample_gguf()[..170].to_vec(), "the GGUF header is cut off in tensor 2 of 3"),
        (sample_gguf()[..600].to_vec(), "cut off: tensor \"blk.3.attn_q.weight\""),
        (gguf(&[key("k", 8, &[255; 8])], &[]), "cut off in metadata key 1 of 1"),
        (gguf(&[key("k", 9, &array(0, u64::MAX, &[]))], &[]), "array items"),
        (gguf(&[key("k", 9, &nested)], &[]), "nested arrays"),
        (gguf(&[key("k", 99, &[])], &[]), "value type 99"),
        (gguf(&[key("general.alignment", 4, &[0; 4])], &[]), "general.alignment"),
        (gguf(&[], &[entry(b"a", &[1 << 40, 1 << 40], 0, 0)]), "impossible F32 shape"),
        (gguf(&[], &[entry(b"a", &[33], 8, 0)]), "impossible Q8_0 shape"),
        (gguf(&[], &[entry(b"a", &[1], 0, u64::MAX)]), "cut off"),
        (gguf(&[], &[entry(b"a", &[16], 0, 0), entry(b"b", &[16], 0, 32)]), "overlap"),
    ];
    for (file, cause) in cases {
        assert_refused(&file, Format::Gguf, cause);
    }
}

#[test]
fn safetensors_are_placed_and_sorted() {
    let file = sample_safetensors();
    let data = file.len() as u64 - 16;
    let tensors = read(&file, Format::Safetensors).unwrap();
    let rows: Vec<_> = tensors.iter().map(|t| (&*t.name, t.offset, t.size, t.layer)).collect();
    assert_eq!(rows, [("h.1.b", data, 12, Some(1)), ("a", data + 12, 4, None)]);
}

#[test]
fn each_malformed_safetensors_header_is_refused_with_its_cause() {
    let one = |shape, offsets| {
        safetensors(&format!(
            r#"{{"a":{{"dtype":"F32","shape":{shape},"data_offsets":{offsets}}}}}"#
        ))
    };
    let cases = [
        (vec![255; 64], "above the limit"),
        (sample_safetensors()[..40].to_vec(), "cut off at byte 40"),
        (safetensors(&format!("{{\"__metadata__\":{}", "[".repeat(100_000))), "not valid"),
        (one("[1]", "[8,4]"), "ends before it begins"),
        (one("[3]", "[0,4]"), "4 bytes for F32 of shape [3]"),
        (one("[8]", "[0,32]"), "the file is cut off"),
    ];
    for (file, cause) in cases {
        assert_refused(&file, Format::Safetensors, cause);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_header_gives_an_error_or_a_sound_table(
        is_gguf: bool,
        damage in prop::collection::vec((0..160usize, any::<u8>()), 0..4),
        length in prop::option::of(0..1024usize),
    ) {
        let (mut file, format) = match is_gguf {
            true => (sample_gguf(), Format::Gguf),
            false => (sample_safetensors(), Format::Safetensors),
        };
        damage.into_iter().for_each(|(at, byte)| file[at] = byte);
        file.truncate(length.unwrap_or(usize::MAX));
        let table = read(&file, format);
        if is_gguf {
            let header = read_header(Cursor::new(&file), file.len() as u64);
            prop_assert_eq!(header.ok().map(|header| header.tensors), table.clone().ok());
        }
        let mut end = 0;
        for tensor in table.unwrap_or_default() {
            prop_assert!(tensor.offset >= end);
            end = tensor.offset + tensor.size;
        }
        prop_assert!(end <= file.len() as u64);
    }
}
