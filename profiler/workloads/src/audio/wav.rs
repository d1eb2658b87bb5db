//! WAV files as 16 kHz mono samples.

use std::io::{Cursor, ErrorKind};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Async, FixedAsync, Resampler, SincInterpolationParameters, WindowFunction};
use symphonia::core::codecs::audio::AudioDecoder;
use symphonia::core::errors::Error;
use symphonia::core::formats::FormatReader;
use symphonia::core::io::MediaSourceStream;
use symphonia::default::{codecs::PcmDecoder, formats::WavReader};

pub const RATE: u32 = 16_000;
/// The length of the resampling filter, in samples at the lower of the two rates.
const FILTER_LENGTH: usize = 128;
/// How many phases of the filter are tabulated for each sample at the lower of the two rates.
const FILTER_PHASES: usize = 512;
const RESAMPLED_CHUNK: usize = 4096;

pub fn read(path: &Path) -> Result<Vec<f32>> {
    let file = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let (samples, rate) = decode_mono(file).with_context(|| {
        format!("cannot read {} as a WAV file (`ffmpeg -i FILE out.wav` makes one)", path.display())
    })?;
    if rate == RATE { Ok(samples) } else { resample(&samples, rate) }
}

fn decode_mono(mut file: Vec<u8>) -> Result<(Vec<f32>, u32)> {
    super::riff::repair(&mut file)?;
    let stream = MediaSourceStream::new(Box::new(Cursor::new(file)), Default::default());
    let mut reader = WavReader::try_new(stream, Default::default())?;
    let track = reader.tracks().first().context("it holds no sound")?;
    let format = track.codec_params.as_ref().and_then(|codec| codec.audio());
    let format = format.context("it holds no sound")?;
    let rate = format.sample_rate.unwrap_or(0);
    ensure!((1_000..=768_000).contains(&rate), "it claims {rate} samples a second");
    let mut decoder = PcmDecoder::try_new(format, &Default::default())
        .context("its samples are compressed, or of an unknown kind")?;

    let (mut samples, mut interleaved) = (Vec::new(), Vec::<f32>::new());
    loop {
        let packet = match reader.next_packet() {
            Ok(Some(packet)) if !packet.data.is_empty() => packet,
            Err(Error::IoError(error)) if error.kind() == ErrorKind::UnexpectedEof => break,
            Err(error) => bail!(error),
            Ok(_) => break,
        };
        let sound = decoder.decode(&packet)?;
        sound.copy_to_vec_interleaved(&mut interleaved);
        let frames = interleaved.chunks_exact(sound.spec().channels().count());
        samples.extend(frames.map(|frame| frame.iter().sum::<f32>() / frame.len() as f32));
    }
    ensure!(!samples.is_empty(), "it holds no samples");
    ensure!(samples.iter().all(|sample| sample.is_finite()), "some samples are not numbers");
    Ok((samples, rate))
}

/// Converts samples at `rate` to [`RATE`], without shifting them in time.
fn resample(samples: &[f32], rate: u32) -> Result<Vec<f32>> {
    let decimation = rate.div_ceil(RATE) as usize;
    let filter_length = FILTER_LENGTH * decimation;
    let filter = SincInterpolationParameters::new(filter_length, WindowFunction::Blackman2)
        .oversampling_factor(FILTER_PHASES / decimation);
    let ratio = f64::from(RATE) / f64::from(rate);
    let mut resampler =
        Async::new_sinc(ratio, 1.0, &filter, RESAMPLED_CHUNK, 1, FixedAsync::Input)?;
    // The filter delays the sound by half its length, of which rubato trims only whole output
    // samples. Silence in front makes the delay one second, a whole number of samples at both rates.
    let padded = [&vec![0.0; rate as usize - filter_length / 2], samples].concat();
    let input = InterleavedSlice::new(&padded, 1, padded.len())?;
    let mut output = resampler.process_all(&input, padded.len(), None)?.take_data();
    // rubato's first output lies one sample after the start.
    output.drain(..RATE as usize - resampler.output_delay() - 1);
    output.truncate((samples.len() as f64 * ratio).ceil() as usize);
    Ok(output)
}

#[cfg(test)]
mod tests {
    use std::f64::consts::PI;

    use super::*;

    fn tone(hertz: f64, rate: u32) -> Vec<f32> {
        (0..rate / 10)
            .map(|at| (2.0 * PI * hertz * f64::from(at) / f64::from(rate)).sin() as f32)
            .collect()
    }

    const INTEGER: u16 = 1;
    const FLOAT: u16 = 3;
    const MU_LAW: u16 = 7;

    /// The `fmt ` chunk's body for one channel.
    fn format(kind: u16, bits: u16) -> Vec<u8> {
        let words = [kind, 1, RATE as u16, 0, 0, 0, bits / 8, bits];
        let extension = if kind == MU_LAW { &[0, 0][..] } else { &[] };
        [words.map(u16::to_le_bytes).as_flattened(), extension].concat()
    }

    fn wav(chunks: &[(&[u8; 4], &[u8])]) -> Vec<u8> {
        let mut body = b"WAVE".to_vec();
        for (name, bytes) in chunks {
            body.extend([&name[..], &(bytes.len() as u32).to_le_bytes(), bytes].concat());
            body.resize(body.len().next_multiple_of(2), 0);
        }
        [b"RIFF", &(body.len() as u32).to_le_bytes()[..], &body].concat()
    }

    #[test]
    fn every_common_kind_of_sample_keeps_its_level() {
        let pcm_guid = b"\x01\0\0\0\0\0\x10\0\x80\0\0\xaa\0\x38\x9b\x71";
        let padded_24 = [&format(0xfffe, 32)[..], &[22, 0, 24, 0, 4, 0, 0, 0], pcm_guid].concat();
        let halves: [(Vec<u8>, &[u8]); 7] = [
            (format(INTEGER, 8), &[0xc0]),
            (format(INTEGER, 16), &[0, 0x40]),
            (format(INTEGER, 24), &[0, 0, 0x40]),
            ([&format(INTEGER, 32)[..14], &[24, 0]].concat(), &[0, 0, 0x40, 0]),
            (padded_24, &[0, 0, 0, 0x40]),
            (format(FLOAT, 64), &0.5f64.to_le_bytes()),
            (format(MU_LAW, 8), &[0x8f]),
        ];
        for (format, half) in halves {
            let file = wav(&[(b"fmt ", &format), (b"bext", b"odd"), (b"data", &half.repeat(3))]);
            let (samples, _) = decode_mono(file).unwrap();
            let level = |sample: &f32| (sample - 0.5).abs() < 0.02;
            assert!(samples.len() == 3 && samples.iter().all(level), "{format:?}: {samples:?}");
        }
    }

    #[test]
    fn a_file_written_to_a_pipe_is_read_to_its_end() {
        // espeak-ng and ffmpeg write these lengths.
        for (whole, data) in [(0x7fff_f024u32, 0x7fff_f000u32), (u32::MAX, u32::MAX)] {
            let mut file = wav(&[(b"fmt ", &format(INTEGER, 16)), (b"data", &[1; 6000])]);
            file[4..8].copy_from_slice(&whole.to_le_bytes());
            file[40..44].copy_from_slice(&data.to_le_bytes());
            assert_eq!(decode_mono(file).unwrap().0.len(), 3000);
        }
    }

    #[test]
    fn a_layout_that_would_be_misread_is_refused() {
        for (at, byte, cause) in [(22, 36, "36 channels"), (32, 3, "padded")] {
            let mut file = wav(&[(b"fmt ", &format(INTEGER, 16)), (b"data", &[1; 72])]);
            file[at] = byte;
            assert!(decode_mono(file).unwrap_err().to_string().contains(cause), "{cause}");
        }
    }

    #[test]
    fn no_damaged_header_panics() {
        let whole = wav(&[(b"fmt ", &format(INTEGER, 16)), (b"data", &[1; 64])]);
        let mut refused = 0;
        for (at, byte) in (0..44).flat_map(|at| [0, 1, 2, 17, 0x7f, 0xff].map(|byte| (at, byte))) {
            let mut file = whole.clone();
            file[at] = byte;
            refused += usize::from(decode_mono(file).is_err());
        }
        assert!(refused > 100, "{refused}");
    }

    #[test]
    fn resampling_keeps_a_tone() {
        let expected = tone(1000.0, RATE);
        for rate in [8_000, 22_050, 44_100, 96_000] {
            let resampled = resample(&tone(1000.0, rate), rate).unwrap();
            assert!((100..1500).all(|at| (resampled[at] - expected[at]).abs() < 0.002), "{rate}");
        }
    }

    #[test]
    fn resampling_keeps_the_duration_at_any_rate() {
        for (rate, length) in
            [1_000, 11_025, 16_001, 768_000].into_iter().flat_map(|rate| [(rate, 1), (rate, 999)])
        {
            let resampled = resample(&vec![0.5; length], rate).unwrap();
            assert_eq!(resampled.len(), (length * RATE as usize).div_ceil(rate as usize), "{rate}");
        }
    }

    #[test]
    fn resampling_removes_what_would_alias() {
        let resampled = resample(&tone(12_000.0, 48_000), 48_000).unwrap();
        assert!(resampled[100..1500].iter().all(|sample| sample.abs() < 0.002));
    }
}
