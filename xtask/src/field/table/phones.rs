//! The engines of phone apps, each from its makers' Python package. A row that says "again" reuses
//! the weight cache that the row before it wrote.

use super::python::python;
use crate::{
    engines::{EXECUTORCH, Engine, LITERT, LITERT_LM, LITERT_LM_18, MNN},
    field::{own_counts::Counter, row::Row},
};

const REBUILT: &[(&str, &str)] = &[("cache-rebuilt", "")];
const WRONG: &[&str] = &["healthy", "thrashing", "evicted", "sparse-access", "gpu-offload"];

pub fn rows() -> Vec<Row> {
    let executorch = Row {
        situation: "Its LLM runner, with XNNPACK",
        findings: &[("weights-copied", "without the XNNPACK backend")],
        ..probed("executorch", &EXECUTORCH, "executorch_text.py smollm2-135m-executorch")
    };
    let timed = Row {
        name: "executorch-timed".to_owned(),
        situation: "The same with `--working-set off`, and a longer prompt",
        options: "--working-set off",
        findings: &[],
        ..executorch.clone().with_arguments("--time-prompt")
    };
    let litert = Row {
        situation: "`CompiledModel`, on zeros",
        phases: &["startup", "load", "compute"],
        findings: &[("weights-copied", "xnnpack_weight_cache_path")],
        ..probed("litert", &LITERT, "litert_steps.py smollm2-135m-litert")
    };
    let litert_lm = Row {
        situation: "Its first start",
        findings: REBUILT,
        ..probed("litert-lm", &LITERT_LM, "litert_lm_text.py smollm2-135m-litert-lm")
    };
    let uncached = Row {
        name: "litert-lm-uncached".to_owned(),
        situation: "With no cache",
        findings: &[("weights-copied", "cache_dir")],
        ..litert_lm.clone().with_arguments("--no-cache")
    };
    let mnn = Row {
        situation: "Its LLM engine, 4 bits",
        findings: &[("not-mapped", "use_mmap")],
        ..probed("mnn", &MNN, "mnn_text.py smollm2-135m-mnn")
    };
    let mut rows = vec![executorch.clone(), by_breakpoints(executorch), timed, litert.clone()];
    rows.extend(twice(with_cache(litert, "The same with a weight cache", "--cache")));
    rows.push(uncached.clone());
    rows.extend(twice(litert_lm));
    rows.push(Row {
        name: "litert-lm-18".to_owned(),
        engine: &LITERT_LM_18,
        follows_releases: false,
        findings: &[("inconclusive", "cache_dir")],
        ..uncached
    });
    rows.extend([mnn.clone(), by_breakpoints(mnn.clone())]);
    rows.extend(twice(with_cache(mnn, "The same with `use_mmap`", "--mmap")));
    rows
}

fn probed(name: &'static str, engine: &'static Engine, script: &str) -> Row {
    Row {
        command: format!("python {script}"),
        counter: Counter::OwnLines,
        phase_source: "uprobes",
        forbidden_findings: WRONG,
        ..python(name, engine, name)
    }
}

/// Stands in for a row without root, since an ordinary user may be unable to read the packages.
fn by_breakpoints(row: Row) -> Row {
    let name = format!("{}-breakpoints", row.name);
    Row { name, options: "--phase-source breakpoints", phase_source: "breakpoints", ..row }
}

fn with_cache(row: Row, situation: &'static str, option: &str) -> Row {
    Row { findings: REBUILT, ..row.renamed("cached", situation).with_arguments(option) }
}

fn twice(row: Row) -> [Row; 2] {
    row.with_advice_taken("The same again", |again| again)
}
