use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{RngSeed, TestRunner};

use super::*;

fn assert_damage_gives_an_error_or_a_sound_table(whole: &[u8], format: Format) {
    let mut runner = TestRunner::new(ProptestConfig {
        cases: 3000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    });
    let damage = prop::collection::vec(any::<(Index, u8)>(), 1..24);
    let outcome = runner.run(&(damage, any::<Option<Index>>()), |(damage, length)| {
        let mut file = whole.to_vec();
        damage.into_iter().for_each(|(at, byte)| *at.get_mut(&mut file) = byte);
        file.truncate(length.map_or(usize::MAX, |length| length.index(whole.len())));
        let mut end = 0;
        for tensor in read(&file, detect(&file).unwrap_or(format)).unwrap_or_default() {
            prop_assert!(tensor.offset >= end);
            end = tensor.offset + tensor.size;
        }
        prop_assert!(end <= file.len() as u64);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn executorch_files_and_zips() {
    assert_damage_gives_an_error_or_a_sound_table(PROGRAM, Format::Executorch);
    assert_damage_gives_an_error_or_a_sound_table(PROGRAM_DATA, Format::ExecutorchData);
    let zip =
        zips::zip(&[("a.ptd", PROGRAM_DATA), ("b.task", &zips::zip(&[("c.ptd", PROGRAM_DATA)]))]);
    assert_damage_gives_an_error_or_a_sound_table(&zip, Format::Zip);
}

#[test]
fn pytorch_files_bundles_and_packed_caches() {
    assert_damage_gives_an_error_or_a_sound_table(SAVED_BY_PYTORCH, Format::Pytorch);
    assert_damage_gives_an_error_or_a_sound_table(BUNDLE, Format::LitertLm);
    assert_damage_gives_an_error_or_a_sound_table(PACKED, Format::XnnpackCache);
}

#[test]
#[ignore = "needs cargo xtask models"]
fn tflite_and_onnx_files() {
    let (tflite, onnx) = ("counting-tflite/inline.tflite", "counting-onnx/joined.onnx");
    assert_damage_gives_an_error_or_a_sound_table(&contents(tflite), Format::Tflite);
    assert_damage_gives_an_error_or_a_sound_table(&contents(onnx), Format::Onnx);
}

#[test]
fn onnx_graphs_nest_only_so_deep() {
    let field = |number: u8, body: Vec<u8>| {
        [vec![number * 8 + 2, body.len() as u8 | 0x80, (body.len() >> 7) as u8], body].concat()
    };
    let graph = (0..100).fold(Vec::new(), |graph, _| field(1, field(5, field(6, graph))));
    assert!(read(&field(7, graph), Format::Onnx).unwrap_err().contains("levels of graphs"));
}
