//! Every key in here is made up.

use proptest::prelude::*;

use super::*;

fn split(line: &str) -> Vec<String> {
    shlex::split(line).unwrap()
}

#[test]
fn settings_that_affect_memory_and_speed_are_kept() {
    for line in [
        "llama-server -m /models/Llama-3.2-1B-Q4_K_M.gguf -c 4096 -t 4 -ngl 99 --no-mmap --no-repack",
        "llama-cli -hf ggml-org/gemma-3-1b-it-GGUF:Q8_0 -ctk q8_0 -fa on -ot exps=CPU --temp -0.5",
        "llama-bench -m 'my models/a.gguf' -p 512,1024 -pg 128,128 -n 8 -o json --load-mode none",
        "'/opt/My Apps/llama-server' --host 127.0.0.1 --port 8080 --ctx-size=512 --max-tokens 9",
        "env OMP_NUM_THREADS=2 taskset -c 0-3 engine --n-prompt 9 --dtype bfloat16 x/model.onnx",
        "python -m vllm.entrypoints.api_server --model org/name --no-display-prompt -n 3",
        "sh -c 'cd /srv && exec ./engine -m \"$MODEL\" -c 512 2>&1 | tee out.log'",
        "runner --model /root/.ollama/blobs/sha256-0123456789abcdef0123456789abcdef0123456789abcdef",
        "engine -p {input:words} -n {output} --url http://localhost:8080/v1",
        "com.example.chat:remote",
        "llama-server --cache-prompt -c 512 --no-display-prompt --no-mmap",
    ] {
        assert_eq!(command(&split(line)), split(line));
    }
}

#[test]
fn credentials_and_prompts_are_masked() {
    for (line, shown) in [
        (
            "e --api-key 1234 --hf-token -x9Z -hft a.b",
            "e --api-key <secret> --hf-token <secret> -hft <secret>",
        ),
        ("e --apiKey=a.b -c 8", "e --apiKey=<secret> -c 8"),
        ("env HF_TOKEN=12 OTHER=word e", "env HF_TOKEN=<secret> 'OTHER=<4 characters>' e"),
        ("e -m hf_abcdefghijklmnopqrstuvwx", "e -m <secret>"),
        ("e /keys/sk-abcdefghijklmnopqrstuvwx", "e <secret>"),
        ("e -H 'Authorization: Bearer x.y'", "e -H <secret>"),
        (
            "e -mu https://me:p/w@host.org/a/m.gguf?sig=1",
            "e -mu https://<secret>@host.org/a/m.gguf?<secret>",
        ),
        ("e --hook=https://host.org/T1/abc", "e --hook=https://host.org/<secret>"),
        ("e -p 'Once upon' -sys a.b -n 4", "e -p '<9 characters>' -sys '<3 characters>' -n 4"),
        (
            "e -pHello --prompt=42 -p 日本語",
            "e '-p<5 characters>' '--prompt=<2 characters>' -p '<3 characters>'",
        ),
        ("ollama run smol why so", "ollama run '<4 characters>' '<3 characters>' '<2 characters>'"),
        ("e --no-mmap Hello -k hunter2", "e --no-mmap '<5 characters>' -k '<7 characters>'"),
        ("e 4111-1111-1111-1111", "e '<19 characters>'"),
        ("python -c 'print(1)'", "python -c '<8 characters>'"),
        ("'srv: --api-key abc -t 2'", r#""srv: --api-key '<secret>' -t 2""#),
        (
            r#"bash -lc 'K_TOKEN=1 e -p "a b" -t 2; echo hi|e'"#,
            r#"bash -lc "'K_TOKEN=<secret>' e -p '<3 characters>' -t 2; echo '<2 characters>'|e""#,
        ),
        ("sh -c 'e <<END\nmine\nEND'", r#"sh -c "e '<14 characters>'""#),
        (r#"sh -c 'e "open'"#, r#"sh -c "e '<5 characters>'""#),
    ] {
        assert_eq!(command(&split(line)), split(shown), "{line}");
        assert_eq!(command(&split(shown)), split(shown), "{line}, again");
    }
}

#[test]
fn echoes_are_taken_out_of_what_was_printed() {
    let masked = Masked::of(&split("e decode -p 'my text' -H 'X-Key: abcd' ftp://me:word@host"));
    assert_eq!(
        masked.scrub("my text! abcd word decode"),
        "<7 characters>! <secret> <secret> decode"
    );
}

proptest! {
    #[test]
    fn a_key_is_masked_whatever_shell_syntax_surrounds_it(
        pieces in prop::collection::vec(
            prop::sample::select(vec![" ", "'", "\"", "\\", "#", "<<", "$(", ")", "é", "=", "://", "@", "-p", "sh -c "]),
            0..10,
        ),
        place in 0..10usize,
    ) {
        let mut pieces = pieces;
        pieces.insert(place.min(pieces.len()), " --api-key planted ");
        let words = ["sh", "-c", &format!("e {}", pieces.concat())].map(str::to_owned);
        prop_assert!(!command(&words).concat().contains("planted"));
    }
}
