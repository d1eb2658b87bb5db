//! Reads pictures, and cuts them into the patches that the vision encoder takes.

use std::fs;
use std::io::Cursor;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use image::imageops::{self, FilterType};
use image::{DynamicImage, ImageDecoder, ImageReader, Limits, Rgb, RgbImage};

use crate::tensor::Matrix;

const LARGEST_FILE: u64 = 256 << 20;

/// Reads a picture upright, with any transparency over white. Its content tells its format.
pub fn read(path: &Path) -> Result<RgbImage> {
    let picture = decode(path)
        .with_context(|| format!("cannot read {} as a PNG or JPEG picture", path.display()))?;
    let picture = picture.into_rgba8();
    Ok(RgbImage::from_fn(picture.width(), picture.height(), |x, y| {
        let [colour @ .., alpha] = picture.get_pixel(x, y).0.map(u32::from);
        Rgb(colour.map(|value| ((value * alpha + 255 * (255 - alpha)) / 255) as u8))
    }))
}

fn decode(path: &Path) -> Result<DynamicImage> {
    let metadata = path.metadata()?;
    ensure!(
        metadata.is_file() && metadata.len() <= LARGEST_FILE,
        "it is not a file of up to 256 MiB"
    );
    let bytes = fs::read(path)?;
    ensure!(!is_cut_jpeg(&bytes), "the file is cut off");
    let mut decoder = ImageReader::new(Cursor::new(bytes)).with_guessed_format()?.into_decoder()?;
    Limits::default().reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    Ok(picture)
}

/// The decoder fills in what a JPEG lacks, so look for its end marker. The segments before the
/// first scan are skipped, because a thumbnail among them has an end marker too.
fn is_cut_jpeg(bytes: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xda;
    let Some(mut rest) = bytes.strip_prefix(b"\xff\xd8") else { return false };
    while let &[0xff, kind @ ..=0xfe, high, low, ..] = rest
        && kind != START_OF_SCAN
    {
        rest = rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default();
    }
    !rest.windows(2).any(|pair| pair == b"\xff\xd9")
}

/// Scales to `grid` × `grid` patches. Each row is one patch, by channel, line and column, with
/// values from -1 to 1.
pub fn patches(picture: RgbImage, grid: usize, patch: usize) -> Matrix {
    let side = (grid * patch) as u32;
    let square = imageops::resize(&picture, side, side, FilterType::Lanczos3);
    Matrix::from_fn(grid * grid, 3 * patch * patch, |index, at| {
        let x = index % grid * patch + at % patch;
        let y = index / grid * patch + at / patch % patch;
        f32::from(square.get_pixel(x as u32, y as u32)[at / (patch * patch)]) / 127.5 - 1.0
    })
}
