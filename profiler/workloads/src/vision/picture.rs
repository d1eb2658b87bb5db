//! Pictures as the vision encoder wants them.

use std::path::Path;

use anyhow::{Context, Result};
use image::imageops::{self, FilterType};
use image::{DynamicImage, ImageDecoder, ImageReader, ImageResult, Limits, Rgb, RgbImage};

use crate::tensor::Matrix;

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

fn decode(path: &Path) -> ImageResult<DynamicImage> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    Limits::default().reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    Ok(picture)
}

/// Scales to `grid` × `grid` patches. Each row is one patch, by channel, line and column, from -1 to 1.
pub fn patches(picture: RgbImage, grid: usize, patch: usize) -> Matrix {
    let side = (grid * patch) as u32;
    let square = imageops::resize(&picture, side, side, FilterType::Lanczos3);
    Matrix::from_fn(grid * grid, 3 * patch * patch, |index, at| {
        let x = index % grid * patch + at % patch;
        let y = index / grid * patch + at / patch % patch;
        f32::from(square.get_pixel(x as u32, y as u32)[at / (patch * patch)]) / 127.5 - 1.0
    })
}
