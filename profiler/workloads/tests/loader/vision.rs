use std::fs;

use image::{Rgb, RgbImage};

use crate::support::{Scratch, assert_refused, model, run};

fn describe(picture: &str, prompt: &str) -> String {
    let options = ["--image", picture, "--prompt", prompt, "--tokens", "12"];
    run("vision", &model("smolvlm-256m"), &options).unwrap().to_lowercase()
}

/// A blue triangle on white.
fn triangle() -> RgbImage {
    RgbImage::from_fn(400, 300, |x, y| {
        let inside = (40..260).contains(&y) && x.abs_diff(200) < (y - 40) * 2 / 3;
        Rgb(if inside { [0, 0, 255] } else { [255; 3] })
    })
}

#[test]
#[ignore = "needs cargo xtask models"]
fn names_the_colour_and_shape_in_a_png() {
    let answer = describe(&model("shape.png"), "What colour and shape is this?");
    assert!(answer.contains("red") && answer.contains("circle"), "{answer}");
}

#[test]
#[ignore = "needs cargo xtask models"]
fn names_the_colour_and_shape_in_a_jpeg() {
    let scratch = Scratch::new();
    triangle().save(scratch.path("shape.jpg")).unwrap();
    for (question, word) in [("What colour is this?", "blue"), ("What shape is this?", "triangle")]
    {
        let answer = describe(&scratch.path("shape.jpg"), question);
        assert!(answer.contains(word), "{answer}");
    }
}

#[test]
fn bad_pictures_are_named_before_the_model_loads() {
    let scratch = Scratch::new();
    let look = |picture: &str| run("vision", "no-model", &["--image", picture]);
    for name in ["cut.png", "cut.jpg"] {
        triangle().save(scratch.path(name)).unwrap();
        let whole = fs::read(scratch.path(name)).unwrap();
        let cut = scratch.write(name, &whole[..whole.len() / 2]);
        assert_refused(look(&cut), &format!("{name} as a PNG or JPEG"));
    }
    assert_refused(look(&scratch.write("text.png", "words")), "text.png as a PNG or JPEG");
    assert_refused(look(&scratch.path("absent.png")), "No such file");
}

#[test]
#[ignore = "needs cargo xtask models"]
fn other_models_are_refused() {
    let look = |name| run("vision", &model(name), &["--image", &model("shape.png")]);
    assert_refused(look("whisper-tiny"), "unsupported architecture \"whisper\"");
    assert_refused(look("smolvlm-256m-f16.gguf"), "give --model the folder");
}
