use std::fs;

use hound::{SampleFormat, WavReader, WavSpec, WavWriter};

use crate::support::{Scratch, assert_refused, model, run};

/// The sentence that espeak-ng says in `speech.wav`.
const SENTENCE: &str = "The capital of France is Paris.";
const RATE: u32 = 16_000;

fn speech() -> Vec<f32> {
    let samples = WavReader::open(model("speech.wav")).unwrap().into_samples::<i16>();
    samples.map(|sample| f32::from(sample.unwrap()) / 32768.0).collect()
}

/// Writes 16 kHz `samples` in another form, by linear interpolation.
fn write_wav(path: &str, samples: &[f32], sample_rate: u32, channels: u16, bits: u16) {
    let sample_format = if bits == 32 { SampleFormat::Float } else { SampleFormat::Int };
    let spec = WavSpec { channels, sample_rate, bits_per_sample: bits, sample_format };
    let mut writer = WavWriter::create(path, spec).unwrap();
    let step = f64::from(RATE) / f64::from(sample_rate);
    let places = (0..).map(|index| f64::from(index) * step);
    for place in places.take_while(|place| place + 1.0 < samples.len() as f64) {
        let (before, after) = (samples[place as usize], samples[place as usize + 1]);
        let value = before + (after - before) * place.fract() as f32;
        for _ in 0..channels {
            match sample_format {
                SampleFormat::Float => writer.write_sample(value),
                SampleFormat::Int => {
                    writer.write_sample((value * ((1 << (bits - 1)) - 1) as f32) as i32)
                }
            }
            .unwrap();
        }
    }
    writer.finalize().unwrap();
}

fn transcribe(path: &str, options: &[&str]) -> Result<String, String> {
    run("audio", &model("whisper-tiny"), &[&["--audio", path], options].concat())
}

#[test]
#[ignore = "needs cargo xtask models"]
fn transcribes_speech_with_the_language_given_or_detected() {
    let path = model("speech.wav");
    assert_eq!(transcribe(&path, &[]).unwrap(), SENTENCE);
    assert_eq!(transcribe(&path, &["--language", "en"]).unwrap(), SENTENCE);
    assert_refused(transcribe(&path, &["--language", "xx"]), "no language \"xx\"");
}

#[test]
#[ignore = "needs cargo xtask models"]
fn transcribes_common_rates_channels_and_sample_formats() {
    let scratch = Scratch::new();
    let path = scratch.path("speech.wav");
    for (rate, channels, bits) in
        [(22_050, 1, 8), (44_100, 2, 16), (48_000, 2, 32), (96_000, 6, 24)]
    {
        write_wav(&path, &speech(), rate, channels, bits);
        assert_eq!(transcribe(&path, &[]).unwrap(), SENTENCE, "{rate} Hz, {bits} bits");
    }
}

#[test]
#[ignore = "needs cargo xtask models"]
fn sound_past_30_seconds_is_transcribed_too() {
    let scratch = Scratch::new();
    let mut samples = speech();
    samples.resize(30 * RATE as usize, 0.0);
    write_wav(&scratch.path("long.wav"), &[samples, speech()].concat(), RATE, 1, 16);
    assert_eq!(transcribe(&scratch.path("long.wav"), &[]).unwrap(), [SENTENCE; 2].join(" "));
}

#[test]
fn bad_wavs_are_named_before_the_model_loads() {
    let scratch = Scratch::new();
    let listen = |path: &str| run("audio", "no-model", &["--audio", path]);
    let written = |samples: &[f32], rate| {
        write_wav(&scratch.path("sound.wav"), samples, rate, 1, 32);
        scratch.path("sound.wav")
    };
    assert_refused(listen(&written(&[], RATE)), "no samples");
    assert_refused(listen(&written(&[f32::NAN; 9], RATE)), "not numbers");
    assert_refused(listen(&written(&[0.0; 9], 1)), "claims 1 samples a second");
    let whole = fs::read(written(&[0.0; 900], RATE)).unwrap();
    assert_refused(listen(&scratch.write("cut.wav", &whole[..1000])), "cut off");
    assert_refused(listen(&scratch.write("song.mp3", "ID3 and so on")), "song.mp3 as a WAV file");
}
