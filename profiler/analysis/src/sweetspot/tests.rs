//! On data generated from the coefficients published for Llama 3.1 8B.

use faultscope_text::input;

use super::*;

const THETA: [f64; 6] =
    [1.970934e-2, 3.329326e-7, 3.583505e-5, 1.551942e-2, 2.249613e-5, 8.939092e-1];
const LENGTHS: [f64; 7] = [64.0, 128.0, 256.0, 512.0, 1024.0, 2048.0, 4096.0];

fn generated(theta: [f64; 6], mut noise: impl FnMut() -> f64) -> Vec<Measurement> {
    let grid = LENGTHS.iter().flat_map(|&input| LENGTHS.map(|output| (input, output)));
    grid.map(|(input, output)| Measurement {
        input,
        output,
        cost: model::cost(&theta, input, output) * noise(),
    })
    .collect()
}

fn csv() -> String {
    let rows = generated(THETA, || 1.0).into_iter().map(|sample| {
        format!("{},{},1000,{}\n", sample.input, sample.output, sample.cost * sample.output)
    });
    "Input Length,Output Length,Number of requests,Energy (KJ)\n".to_owned()
        + &String::from_iter(rows)
}

fn read(text: &str) -> Result<Vec<Measurement>> {
    let mut data = data::Data::new(Target::Energy, &[], None);
    data.add(&input::decode(text.as_bytes())?)?;
    data.samples()
}

#[test]
fn exact_data_gives_the_coefficients_back() {
    let fitted = SweetSpot::fit(read(&csv()).unwrap(), Target::Energy, &[]).unwrap();
    assert!(
        fitted
            .theta
            .iter()
            .zip(THETA)
            .all(|(found, published)| (found / published - 1.0).abs() < 1e-6)
    );
    assert_eq!(format!("{:.2}", fitted.best[0].output_length.unwrap()), "289.74");
    assert_eq!(
        format!(
            "{:.4} {:.4}",
            512.0 * fitted.cost(64.0, 512.0),
            512.0 * fitted.cost(4096.0, 512.0)
        ),
        "19.0512 161.1871"
    );
    assert!(fitted.mape_percent < 1e-6 && fitted.held_out_mape_percent.unwrap() < 1e-6);
}

#[test]
fn two_percent_of_noise_moves_the_best_length_little() {
    let mut state = 1u64;
    let mut uniform = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 11) as f64 / (1u64 << 53) as f64
    };
    for _ in 0..20 {
        // Twelve uniform numbers add up to one that is nearly normal.
        let noisy =
            generated(THETA, || 1.0 + 0.02 * ((0..12).map(|_| uniform()).sum::<f64>() - 6.0));
        let fitted = SweetSpot::fit(noisy, Target::Energy, &[64.0]).unwrap();
        assert!((fitted.best[0].output_length.unwrap() / 289.74 - 1.0).abs() < 0.05);
        let errors = [fitted.mape_percent, fitted.held_out_mape_percent.unwrap()];
        assert!(errors[0] > 0.5 && errors[0] < errors[1] && errors[1] < 3.0, "{errors:?}");
    }
}

#[test]
fn what_the_data_cannot_show_is_said() {
    let only = |keep: fn(&Measurement) -> bool| {
        let samples = generated(THETA, || 1.0).into_iter().filter(keep).collect();
        SweetSpot::fit(samples, Target::Energy, &[]).unwrap_err().to_string()
    };
    assert!(only(|sample| sample.input < 200.0).contains("it has 2 and 7"));
    assert!(only(|sample| sample.input == sample.output).contains("vary together"));
    let flat = SweetSpot::fit(
        generated([0.02, 3e-7, 3e-5, 0.01, 0.0, 0.9], || 1.0),
        Target::Time,
        &[64.0],
    )
    .unwrap();
    assert!(flat.best[0].unmeasured.0["output_length"].contains("no optimum"));
}

#[test]
fn a_csv_reads_the_same_however_it_was_saved() {
    let clean = csv();
    let continental = clean.replace(',', ";").replace('.', ",");
    for saved in [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        format!("Llama 3.1 8B, generated\n\n{}", clean.to_uppercase().replace('\n', "\n,,,\n\n")),
        format!("sep=;\n{}", continental.replace(";1000;", ";1.000;")),
        clean.replace(',', "\t"),
        continental.replace(";1000;", ";1.000;").replace(';', "\t"),
        clean.replace(",1000,", ",\"1,000\","),
    ] {
        assert_eq!(read(&saved).unwrap(), read(&clean).unwrap(), "{saved}");
    }
    for (unclear, cause) in [
        (
            "Input Length;Output Length;Energy (KJ)\n64;64;1,234\n",
            "line 2: `1,234` under Energy (KJ) may mean 1234 or 1.234",
        ),
        ("input,output,gpus,Energy (J)\n64,64,\"0,1\",12.500\n", "may mean 12.5 or 12500"),
        ("input\toutput\tTime (s)\tEnergy (J)\n64\t64\t5,195\t5.195\n", "may mean 5.195 or 5195"),
        ("input;output;version;Energy (J)\n64;64;3.1;1,250\n", "may mean 1250 or 1.25"),
        ("Input Length,Output Length,Energy (KJ)\n64,64,1,5\n", "more cells than the header"),
        ("Input Length,Output Length,Energy\n64,64,1\n", "no column such as `Energy (KJ)`"),
        ("input,output,model,energy_joules\n64,64,a,1\n64,64,b,1\n", "--where model=a"),
    ] {
        let error = format!("{:#}", read(unclear).unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
}

/// Input length, output length and seconds.
const TIMED: [(u32, u32, f64); 2] = [(64, 32, 1.5), (128, 16, 0.9)];

fn times(
    head: &str,
    row: fn(u32, u32, f64) -> String,
    columns: &[(String, String)],
) -> Result<Vec<Measurement>> {
    let mut data = data::Data::new(Target::Time, &[], None).with_columns(columns)?;
    data.add(
        &(head.to_owned()
            + &TIMED.map(|(input, output, seconds)| row(input, output, seconds)).concat()),
    )?;
    data.samples()
}

#[track_caller]
fn assert_are_timed(samples: Result<Vec<Measurement>>) {
    let rounded = |sample: &Measurement| {
        (
            sample.input as u32,
            sample.output as u32,
            (sample.cost * sample.output * 1e6).round() / 1e6,
        )
    };
    assert_eq!(Vec::from_iter(samples.unwrap().iter().map(rounded)), TIMED);
}

#[test]
fn what_llama_bench_prints_is_read_in_each_form() {
    let csv = |input, output, seconds: f64| {
        format!("\"a.gguf\",\"{input}\",\"{output}\",\"{}\"\n", seconds * 1e9)
    };
    let head = "loading\nmodel_filename,n_prompt,n_gen,avg_ns\n\"a.gguf\",\"512\",\"0\",\"7\"\n";
    assert_are_timed(times(head, csv, &[]));
    let mixed = times(&head.replace("a.gguf", "b.gguf"), csv, &[]).unwrap_err().to_string();
    assert!(mixed.contains("--where model_filename=b.gguf"), "{mixed}");
    let json = |input, output, seconds: f64| {
        format!(r#"[{{"n_prompt": {input}, "n_gen": {output}, "avg_ns": {}}}]"#, seconds * 1e9)
    };
    assert_are_timed(times("load_backend: CPU\n", json, &[]));
    let markdown = |input, output, seconds: f64| {
        format!("| a | pp{input}+tg{output} | {} ± 0.1 |\n", f64::from(input + output) / seconds)
    };
    let head =
        "| model | test | t/s |\n| --- | --: | --: |\n| a | pp512 | 90 ± 1 |\nbuild: 1 (2)\n";
    assert_are_timed(times(head, markdown, &[]));
}

#[test]
fn llama_benchs_csv_is_read_with_units_a_total_or_a_fence_and_any_other_line_is_named() {
    let row = |input, output, seconds: f64| format!("a.gguf,{input},{output},{}\n", seconds * 1e9);
    let head = "model_filename,n_prompt,n_gen,avg_ns\n";
    for extra in [",tokens,tokens,ns\n", "Total,,,123\n", "TOTAL:,640,64,123\n", "```\n"] {
        assert_are_timed(times(&format!("```csv\n{head}{extra}"), row, &[]));
    }
    let noted = times(&format!("{head}run 2 was on battery\n"), row, &[]).unwrap_err();
    assert!(noted.to_string().starts_with("line 2 is not a llama-bench test"), "{noted}");
}

#[test]
fn columns_can_be_named_and_a_row_of_units_is_passed_over() {
    let row = |input, output, seconds: f64| format!("m,{input},{output},{}\n", seconds * 1e3);
    let named = [("input", "Prompt"), ("output", "answer"), ("time_ms", "Time (s)")];
    let named = named.map(|(known, own)| (known.to_owned(), own.to_owned()));
    assert_are_timed(times("Model,prompt,answer,Time (s)\n", row, &named));
    let head = "Model,Input Length,Output Length,Time (ms)\n,tokens,tokens,ms\n";
    assert_are_timed(times(head, row, &[]));
    let refusal = times(&head.replace(",ms", ",s"), row, &[]).unwrap_err().to_string();
    assert!(refusal.starts_with("line 2 has `s`"), "{refusal}");
}
