use std::fs;

use crate::support::{Scratch, assert_refused, model, run};

/// diffusers' picture from the generated pipeline, drawn by `cargo xtask diffusers-reference`.
const REFERENCE: &[u8] = include_bytes!("seeded-diffusers.png");
const PROMPT: &str = "The RED circle's on  2 cafés!";

/// The largest and the mean difference from the reference, in levels out of 255.
fn difference(prompt: &str, guidance: &str) -> (u8, f64) {
    let scratch = Scratch::new();
    let path = scratch.path("picture.png");
    let options = ["--size", "64", "--steps", "4", "--seed", "7", "--guidance", guidance];
    let options = [&options[..], &["--prompt", prompt, "--output", &path]].concat();
    let message = run("image", &model("sd-tiny-seeded"), &options).unwrap();
    assert!(message.contains("weights are generated"), "{message}");
    let ours = image::open(path).unwrap().into_rgb8();
    let theirs = image::load_from_memory(REFERENCE).unwrap().into_rgb8();
    assert_eq!(ours.dimensions(), theirs.dimensions());
    let gaps = || ours.iter().zip(theirs.iter()).map(|(ours, theirs)| ours.abs_diff(*theirs));
    (gaps().max().unwrap(), gaps().map(f64::from).sum::<f64>() / ours.len() as f64)
}

#[test]
#[ignore = "needs cargo xtask models"]
fn matches_diffusers_within_one_level() {
    let (largest, mean) = difference(PROMPT, "7.5");
    assert!(largest <= 1 && mean < 0.01, "largest {largest}, mean {mean}");
}

#[test]
#[ignore = "needs cargo xtask models"]
fn the_comparison_notices_one_changed_token_or_no_guidance() {
    assert!(difference(&PROMPT.replace('2', "3"), "7.5").0 > 1);
    assert!(difference(PROMPT, "1").0 > 1);
}

#[test]
#[ignore = "needs cargo xtask models"]
fn bad_options_and_files_are_refused_before_any_work() {
    let scratch = Scratch::mirror(&model("sd-tiny-seeded"));
    let picture = scratch.path("picture.png");
    let draw =
        |options: &[&str]| run("image", &scratch.path(""), &[&["-o", &picture], options].concat());
    assert_refused(draw(&["--size", "100"]), "--size must be a multiple of 32");
    assert_refused(draw(&["--steps", "1000"]), "--steps must be below");
    let nowhere = scratch.path("absent/picture.png");
    assert_refused(run("image", &scratch.path(""), &["-o", &nowhere]), "cannot write");
    let link = scratch.path("link.png");
    std::os::unix::fs::symlink(scratch.path("elsewhere.png"), &link).unwrap();
    assert_refused(run("image", &scratch.path(""), &["-o", &link]), "symbolic link");

    // The edits accumulate, so each must be detected earlier in loading than the one before it.
    let vae = "vae/diffusion_pytorch_model.safetensors";
    scratch.edit(vae, b"decoder.conv_in.bias", b"decoder.conv_in.xxxx");
    assert_refused(draw(&[]), "lacks the tensor decoder.conv_in.bias");
    scratch.write(vae, &fs::read(scratch.path(vae)).unwrap()[..100_000]);
    assert_refused(draw(&[]), "diffusion_pytorch_model.safetensors: the file is cut off");
    scratch.edit("unet/config.json", b"{", b"{\"use_linear_projection\": true,");
    assert_refused(draw(&[]), "sets use_linear_projection to true");
    scratch.edit("model_index.json", b"StableDiffusion", b"Flux");
    assert_refused(draw(&[]), "unsupported architecture \"FluxPipeline\"");
}
