//! Reads pictures, and cuts them into the patches that the vision encoder takes.

use std::fs;
use std::io::Cursor;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rgb::RGB8;
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::{bytestream::ZCursor, colorspace::ColorSpace, options::DecoderOptions};

use crate::tensor::Matrix;

const LARGEST_FILE: u64 = 256 << 20;
const LARGEST_DECODED_BYTES: usize = 512 << 20;
const PNG_MAGIC: &[u8] = b"\x89PNG";
const JPEG_MAGIC: &[u8] = b"\xff\xd8";

pub struct Picture {
    width: usize,
    height: usize,
    /// The pixels line by line, from the top left.
    pixels: Vec<RGB8>,
}

impl Picture {
    /// Reads a PNG or JPEG, whatever its suffix. It is turned upright and composited over white.
    pub fn read(path: &Path) -> Result<Self> {
        let decoded = read_file(path).and_then(|bytes| decode(&bytes));
        decoded.with_context(|| format!("cannot read {} as a PNG or JPEG picture", path.display()))
    }

    /// Scales to `grid` × `grid` patches. Each row is one patch, by channel, line and column, with
    /// values from -1 to 1.
    pub fn into_patches(self, grid: usize, patch: usize) -> Result<Matrix> {
        let side = grid * patch;
        let mut square = vec![RGB8::default(); side * side];
        let filter = resize::Type::Lanczos3;
        resize::new(self.width, self.height, side, side, resize::Pixel::RGB8, filter)
            .and_then(|mut resizer| resizer.resize(&self.pixels, &mut square))
            .context("cannot scale the picture; try a smaller one")?;
        Ok(Matrix::from_fn(grid * grid, 3 * patch * patch, |index, at| {
            let x = index % grid * patch + at % patch;
            let y = index / grid * patch + at / patch % patch;
            let RGB8 { r, g, b } = square[y * side + x];
            f32::from([r, g, b][at / (patch * patch)]) / 127.5 - 1.0
        }))
    }

    /// Takes 8-bit samples of grey or RGB pixels, either with or without alpha.
    fn from_samples(width: usize, height: usize, channels: usize, samples: &[u8]) -> Result<Self> {
        ensure!(
            width * height > 0 && samples.len() == width * height * channels,
            "it lacks pixels"
        );
        let over_white = |value: u8, alpha: u8| {
            let (value, alpha) = (u32::from(value), u32::from(alpha));
            ((value * alpha + 255 * (255 - alpha)) / 255) as u8
        };
        let pixels = samples.chunks_exact(channels).map(|pixel| match *pixel {
            [r, g, b] => [r, g, b],
            [r, g, b, alpha] => [r, g, b].map(|value| over_white(value, alpha)),
            [grey, alpha] => [over_white(grey, alpha); 3],
            _ => [pixel[0]; 3],
        });
        Ok(Self { width, height, pixels: pixels.map(RGB8::from).collect() })
    }

    /// Undoes the rotation or mirroring that Exif data records.
    fn upright(self, exif: Option<Vec<u8>>) -> Self {
        let Some(orientation @ 2..=8) = exif.and_then(orientation) else { return self };
        let is_transposed = orientation >= 5;
        let mirrors_x = matches!(orientation, 2 | 3 | 7 | 8);
        let mirrors_y = matches!(orientation, 3 | 4 | 6 | 7);
        let swap = |(x, y)| if is_transposed { (y, x) } else { (x, y) };
        let (width, height) = swap((self.width, self.height));
        let pixels =
            (0..height).flat_map(|y| (0..width).map(move |x| swap((x, y)))).map(|(x, y)| {
                let x = if mirrors_x { self.width - 1 - x } else { x };
                let y = if mirrors_y { self.height - 1 - y } else { y };
                self.pixels[y * self.width + x]
            });
        Self { width, height, pixels: pixels.collect() }
    }
}

fn orientation(exif: Vec<u8>) -> Option<u32> {
    // Cameras often write other fields wrongly, which must not hide this one.
    let fields = exif::Reader::new().continue_on_error(true).read_raw(exif);
    let fields = fields.or_else(|error| error.distill_partial_result(drop)).ok()?;
    fields.get_field(exif::Tag::Orientation, exif::In::PRIMARY)?.value.get_uint(0)
}

fn read_file(path: &Path) -> Result<Vec<u8>> {
    let metadata = path.metadata()?;
    ensure!(
        metadata.is_file() && metadata.len() <= LARGEST_FILE,
        "it is not a file of up to 256 MiB"
    );
    Ok(fs::read(path)?)
}

fn decode(bytes: &[u8]) -> Result<Picture> {
    if bytes.starts_with(PNG_MAGIC) {
        decode_png(bytes)
    } else if bytes.starts_with(JPEG_MAGIC) {
        decode_jpeg(bytes)
    } else {
        bail!("it is in another format; convert it first")
    }
}

fn decode_png(bytes: &[u8]) -> Result<Picture> {
    let mut decoder = png::Decoder::new(Cursor::new(bytes));
    decoder.set_transformations(png::Transformations::normalize_to_color8());
    let mut reader = decoder.read_info()?;
    let mut samples = sample_buffer(reader.output_buffer_size())?;
    let frame = reader.next_frame(&mut samples)?;
    let (width, height) = (frame.width as usize, frame.height as usize);
    let samples = &samples[..frame.buffer_size()];
    let picture = Picture::from_samples(width, height, frame.color_type.samples(), samples)?;
    Ok(picture.upright(reader.info().exif_metadata.as_deref().map(Vec::from)))
}

fn decode_jpeg(bytes: &[u8]) -> Result<Picture> {
    ensure!(!is_cut_jpeg(bytes), "the file is cut off");
    let options = DecoderOptions::default()
        .set_strict_mode(false)
        .set_max_width(u16::MAX.into())
        .set_max_height(u16::MAX.into())
        .jpeg_set_out_colorspace(ColorSpace::RGB);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(bytes), options);
    decoder.decode_headers()?;
    let mut samples = sample_buffer(decoder.output_buffer_size())?;
    decoder.decode_into(&mut samples)?;
    let (width, height) = decoder.dimensions().unwrap_or_default();
    Ok(Picture::from_samples(width, height, 3, &samples)?.upright(decoder.exif().cloned()))
}

/// Allocates the size that a picture's header claims, within a limit.
fn sample_buffer(bytes: Option<usize>) -> Result<Vec<u8>> {
    let bytes = bytes.filter(|&bytes| bytes <= LARGEST_DECODED_BYTES);
    Ok(vec![0; bytes.context("its pixels take over 512 MiB; scale it down")?])
}

/// The decoder fills in what a JPEG lacks, so look for its end marker. The segments before the
/// first scan are skipped, because a thumbnail among them has an end marker too.
fn is_cut_jpeg(bytes: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xda;
    let Some(mut rest) = bytes.strip_prefix(JPEG_MAGIC) else { return false };
    while let &[0xff, kind @ ..=0xfe, high, low, ..] = rest
        && kind != START_OF_SCAN
    {
        rest = rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default();
    }
    !rest.windows(2).any(|pair| pair == b"\xff\xd9")
}

#[cfg(test)]
mod tests {
    use image::codecs::{jpeg::JpegEncoder, png::PngEncoder};
    use image::metadata::Orientation;
    use image::{
        ColorType, DynamicImage, ImageEncoder, ImageFormat, Rgb, RgbImage, Rgba, RgbaImage,
    };

    use super::*;

    fn gradient() -> DynamicImage {
        RgbImage::from_fn(40, 24, |x, y| Rgb([6 * x as u8, 10 * y as u8, 99])).into()
    }

    fn saved(picture: &DynamicImage, format: ImageFormat) -> Vec<u8> {
        let mut file = Cursor::new(Vec::new());
        picture.write_to(&mut file, format).unwrap();
        file.into_inner()
    }

    #[track_caller]
    fn assert_decodes_to(file: &[u8], expected: &DynamicImage) {
        let (ours, expected) = (decode(file).unwrap(), expected.to_rgb8());
        assert_eq!((ours.width as u32, ours.height as u32), expected.dimensions());
        assert!(ours.pixels.into_iter().eq(expected.pixels().map(|pixel| RGB8::from(pixel.0))));
    }

    #[test]
    fn every_pixel_format_decodes_as_the_image_crate_does() {
        let colour = gradient();
        for (picture, format) in [
            (colour.to_luma8().into(), ImageFormat::Png),
            (colour.to_luma_alpha8().into(), ImageFormat::Png),
            (colour.to_rgba16().into(), ImageFormat::Png),
            (colour.to_luma8().into(), ImageFormat::Jpeg),
            (colour, ImageFormat::Jpeg),
        ] {
            let file = saved(&picture, format);
            assert_decodes_to(&file, &image::load_from_memory(&file).unwrap());
        }
    }

    #[test]
    fn transparency_lies_over_white() {
        let faint = RgbaImage::from_pixel(1, 1, Rgba([255, 0, 0, 55])).into();
        assert_eq!(
            decode(&saved(&faint, ImageFormat::Png)).unwrap().pixels,
            [RGB8::new(255, 200, 200)]
        );
    }

    #[test]
    fn every_exif_orientation_is_undone() {
        fn write(mut encoder: impl ImageEncoder, orientation: u8) {
            let header = b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0";
            encoder.set_exif_metadata([&header[..], &[orientation], &[0; 7]].concat()).unwrap();
            encoder.write_image(gradient().as_bytes(), 40, 24, ColorType::Rgb8.into()).unwrap();
        }
        for orientation in 1..=8 {
            let (mut png, mut jpeg) = (Vec::new(), Vec::new());
            write(PngEncoder::new(&mut png), orientation);
            write(JpegEncoder::new(&mut jpeg), orientation);
            for file in [png, jpeg] {
                let mut expected = image::load_from_memory(&file).unwrap();
                expected.apply_orientation(Orientation::from_exif(orientation).unwrap());
                assert_decodes_to(&file, &expected);
            }
        }
    }

    #[test]
    fn scaling_matches_the_image_crate_within_one_level() {
        for side in [8, 64] {
            let picture = decode(&saved(&gradient(), ImageFormat::Png)).unwrap();
            let ours = picture.into_patches(1, side as usize).unwrap().data;
            assert_eq!(ours.len(), 3 * (side * side) as usize);
            let theirs = gradient().resize_exact(side, side, image::imageops::Lanczos3).to_rgb8();
            let theirs =
                (0..3).flat_map(|channel| theirs.pixels().map(move |pixel| pixel[channel]));
            for (ours, theirs) in ours.into_iter().zip(theirs) {
                assert!(((ours + 1.0) * 127.5 - f32::from(theirs)).abs() < 1.01, "{side}");
            }
        }
    }

    #[test]
    fn a_header_that_claims_too_many_pixels_is_refused() {
        let mut file = saved(&gradient(), ImageFormat::Jpeg);
        let frame = file.windows(2).position(|marker| marker == b"\xff\xc0").unwrap();
        file[frame + 5..][..4].fill(0xf0);
        assert!(decode(&file).err().unwrap().to_string().contains("over 512 MiB"));
    }
}
