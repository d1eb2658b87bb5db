//! The setting by which each engine does what a finding advises. An unknown engine is given none.

use crate::analysis::{Access, Report};

#[derive(Clone, Copy)]
pub enum Remedy {
    /// Map the file rather than read it.
    Map,
    /// Compute from the mapping rather than from a copy.
    StopCopying,
    /// Keep the copy, and no mapping beside it.
    StopMapping,
    ShrinkHeap,
    BypassCache,
    FewerThreads,
}

/// Ends a sentence of advice, with the engine's own setting if it has one.
pub fn with_setting(report: &Report, advice: &str, remedy: Remedy) -> String {
    let setting = report.engine.as_deref().and_then(|engine| setting(engine, remedy));
    let setting = setting.filter(|_| !is_taken(report, remedy));
    setting.map_or(format!("{advice}."), |setting| format!("{advice}: {setting}."))
}

/// Whether the run shows that the engine already does so.
pub fn is_taken(report: &Report, remedy: Remedy) -> bool {
    let mut accesses = report.files.iter().filter_map(|file| file.access).peekable();
    accesses.peek().is_some()
        && accesses.all(|access| match remedy {
            Remedy::Map => access == Access::Mmap,
            Remedy::StopMapping => access != Access::Mmap,
            Remedy::BypassCache => access == Access::Direct,
            Remedy::StopCopying | Remedy::ShrinkHeap | Remedy::FewerThreads => false,
        })
}

pub fn is_known(report: &Report, remedy: Remedy) -> bool {
    report.engine.as_deref().is_some_and(|engine| setting(engine, remedy).is_some())
}

fn setting(engine: &str, remedy: Remedy) -> Option<&'static str> {
    use Remedy::*;
    Some(match (engine, remedy) {
        ("llama.cpp", Map) => {
            "--load-mode mmap --no-repack (in older releases, drop --no-mmap and -dio)"
        }
        ("llama.cpp", StopCopying) => "--no-repack",
        ("llama.cpp", StopMapping) => "--load-mode none (in older releases, --no-mmap)",
        ("llama.cpp", ShrinkHeap) => "a shorter context (-c), a smaller batch (-ub), or -ctk q8_0",
        ("llama.cpp", BypassCache) => "--load-mode dio (in older releases, -dio)",
        ("llama.cpp" | "whisper.cpp" | "stable-diffusion.cpp", FewerThreads) => "-t",
        ("ollama", Map) => r#"set "use_mmap": true in the request's options"#,
        ("ollama", StopMapping) => r#"set "use_mmap": false in the request's options"#,
        ("ollama", ShrinkHeap) => r#"a smaller "num_ctx" or "num_batch" in the request's options"#,
        ("ollama", FewerThreads) => r#""num_thread" in the request's options"#,
        ("onnxruntime", Map) => {
            "save the model with external data, and set the session's session.disable_prepacking to 1"
        }
        ("onnxruntime", StopCopying) => {
            "set the session's session.disable_prepacking to 1 (for GenAI, in the session_options of genai_config.json)"
        }
        ("onnxruntime", FewerThreads) => "the session's intra_op_num_threads",
        ("pytorch", StopCopying) => {
            r#"load the model in the file's own type (in transformers, dtype="auto")"#
        }
        ("pytorch", FewerThreads) => "torch.set_num_threads",
        ("mnn", Map) => r#"set "use_mmap": true and a "tmp_path" in its config.json"#,
        ("mnn", FewerThreads) => r#""thread_num" in its config.json"#,
        ("executorch", StopCopying) => "export the model without the XNNPACK backend",
        ("litert", StopCopying) => "give XNNPACK a weight cache file (xnnpack_weight_cache_path)",
        ("litert-lm", StopCopying) => "give the engine a cache_dir that it can write to",
        _ => return None,
    })
}
