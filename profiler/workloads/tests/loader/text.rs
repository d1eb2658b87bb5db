use std::fs;
use std::path::Path;

use faultscope_workloads::write_seeded_model;

use crate::support::{Scratch, assert_refused, llama_cpp, model, run, split_in_two};

/// The first prompt takes the path for few tokens, the second the matrix product. llama.cpp rounds
/// its activations to F16, so a prompt must not lead to two tokens that score within about 0.01.
const PROMPTS: [&str; 2] = [
    "The capital of France is",
    "<|im_start|>user\nIt's 2024 in Zürich 🙂.  What is  a river?<|im_end|>\n<|im_start|>assistant",
];

fn complete(model: &str, prompt: &str) -> String {
    run("text", model, &["--prompt", prompt, "--tokens", "16", "--ignore-eos"]).unwrap()
}

#[test]
#[ignore = "needs cargo xtask models"]
fn f16_gives_the_same_16_tokens_as_llama_cpp_from_file_and_folder() {
    let file = model("smollm2-135m-f16.gguf");
    for prompt in PROMPTS {
        let expected = llama_cpp(&file, prompt);
        assert!(expected.len() > 16, "{expected:?}");
        assert_eq!(complete(&file, prompt), expected);
        assert_eq!(complete(&model("smollm2-135m"), prompt), expected);
    }
}

#[test]
#[ignore = "needs cargo xtask models"]
fn quantized_models_keep_their_knowledge() {
    for name in ["smollm2-135m-q8_0.gguf", "smollm2-135m-q4_k_m.gguf"] {
        let text = complete(&model(name), "Monday, Tuesday, Wednesday,");
        assert!(text.starts_with("Thursday, Friday, Saturday"), "{name}: {text}");
    }
}

#[test]
#[ignore = "needs cargo xtask models"]
fn llama_cpp_runs_the_generated_model_whole_and_we_run_it_split() {
    let scratch = Scratch::new();
    let whole = scratch.seeded_model("whole.gguf");
    let ours = complete(&whole, "hello there");
    // Untrained scores lie close together, so rounding soon makes the two engines diverge.
    assert_eq!(ours[..4], llama_cpp(&whole, "hello there")[..4]);
    assert_eq!(complete(&split_in_two(&whole, &scratch.path("part"), "20"), "hello there"), ours);
}

#[test]
#[ignore = "needs cargo xtask models"]
fn a_folder_may_have_windows_text_files_and_shards() {
    let original = model("smollm2-135m");
    let scratch = Scratch::mirror(&original);
    let config = fs::read_to_string(scratch.path("config.json")).unwrap();
    scratch.write("config.json", format!("\u{feff}{}", config.replace('\n', "\r\n")));
    fs::rename(scratch.path("model.safetensors"), scratch.path("shard.safetensors")).unwrap();
    assert_refused(run("text", &scratch.path(""), &[]), "holds no model.safetensors");
    scratch.write("model.safetensors.index.json", r#"{"weight_map": {"a": "shard.safetensors"}}"#);
    assert_eq!(complete(&scratch.path(""), PROMPTS[0]), complete(&original, PROMPTS[0]));
}

#[test]
#[ignore = "needs cargo xtask models"]
fn invalid_settings_are_refused_with_their_cause() {
    for (old, new, cause) in [
        ("\"llama\"", "\"mamba\"", "unsupported architecture \"mamba\""),
        ("heads\": 9", "heads\": 0", "impossible num_attention_heads 0"),
        ("heads\": 3", "heads\": 2", "do not fit its 2 key heads"),
        ("size\": 1536", "size\": 1500", "gate_proj.weight"),
        ("layers\": 30", "layers\": 9999999", "lacks the tensor model.layers.30."),
        ("scaling\": null", "scaling\": {\"rope_type\": \"yarn\"}", "rope_type to \"yarn\""),
        ("{", "", "config.json is not the JSON"),
    ] {
        let scratch = Scratch::mirror(&model("smollm2-135m"));
        scratch.edit("config.json", old.as_bytes(), new.as_bytes());
        assert_refused(run("text", &scratch.path(""), &[]), cause);
    }
}

#[test]
fn the_generated_model_has_about_the_size_asked_for_and_follows_its_seed() {
    let scratch = Scratch::new();
    let generate = |mebibytes: u64, seed| {
        let path = scratch.path("model.gguf");
        write_seeded_model(Path::new(&path), mebibytes << 20, seed).unwrap();
        fs::read(path).unwrap()
    };
    for mebibytes in [16, 45, 128] {
        let share = generate(mebibytes, 0).len() as f64 / (mebibytes << 20) as f64;
        assert!((0.95..1.05).contains(&share), "{mebibytes} MiB: {share}");
    }
    assert!(generate(1, 0) == generate(1, 0) && generate(1, 0) != generate(1, 1));
}

#[test]
fn every_way_of_loading_gives_the_same_text() {
    let scratch = Scratch::new();
    let file = scratch.seeded_model("model.gguf");
    let expected = run("text", &file, &[]).unwrap();
    assert!(expected.len() >= 32 && expected.chars().all(|c| c == ' ' || c.is_ascii_alphabetic()));
    let direct = cfg!(target_os = "linux").then_some("direct");
    for load in ["mmap", "populate", "mlock", "read"].into_iter().chain(direct) {
        for advise in ["normal", "sequential", "random"] {
            let text = run("text", &file, &["--load", load, "--advise", advise]);
            assert_eq!(text.as_ref(), Ok(&expected), "{load}, {advise}");
        }
    }
}

#[test]
fn a_damaged_gguf_file_is_refused_with_its_cause() {
    let scratch = Scratch::new();
    let edited = |old: &[u8], new: &[u8]| {
        scratch.seeded_model("model.gguf");
        run("text", &scratch.edit("model.gguf", old, new), &[])
    };
    assert_refused(edited(b"llama", b"mamba"), "unsupported architecture \"mamba\"");
    assert_refused(
        edited(b"blk.1.ffn_up", b"blk.1.ffn_xx"),
        "lacks the tensor blk.1.ffn_up.weight",
    );
    let of_type = |id: u8| {
        let side = 128u64.to_le_bytes();
        [&b"blk.0.attn_q.weight\x02\0\0\0"[..], &side, &side, &[id]].concat()
    };
    assert_refused(edited(&of_type(8), &of_type(20)), "unsupported type IQ4_NL");
    assert_refused(edited(&of_type(8), &of_type(99)), "tensor blk.0.attn_q.weight");

    let whole = fs::read(scratch.seeded_model("model.gguf")).unwrap();
    let holding = |bytes: &[u8]| run("text", &scratch.write("other.gguf", bytes), &[]);
    assert_refused(holding(&whole[..whole.len() - 1]), "cut off: tensor \"output.weight\"");
    assert_refused(holding(&whole[..2000]), "header is cut off");
    assert_refused(holding(b""), "the file is empty");
    assert_refused(holding(b"version 1\noid sha256:00\n"), "git lfs pull");
    assert_refused(run("text", &scratch.path("absent.gguf"), &[]), "absent.gguf: No such file");
}

#[test]
fn a_text_longer_than_the_context_is_refused() {
    let scratch = Scratch::new();
    let result = run("text", &scratch.seeded_model("model.gguf"), &["--tokens", "5000"]);
    assert_refused(result, "exceed the model's context of 4096");
}
