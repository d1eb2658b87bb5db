//! Models stored uncompressed in a zip, such as an APK, which an app maps at their offset.

use std::ops::Range;

use rawzip::{CompressionMethod, RECOMMENDED_BUFFER_SIZE, ZipArchive};

use crate::bundle::{self, Part};
use crate::format::{is_named_as_model, read_head};
use crate::source::ReadSeek;
use crate::window::Window;
use crate::{Error, Format, Tensor, limits};

/// A smaller entry is opened only if its name has a model's suffix.
const MIN_UNNAMED_BYTES: u64 = 64 << 10;

/// MediaPipe's task files put up to four zero bytes first.
pub fn begins(head: &[u8]) -> bool {
    let padding = head.iter().take(4).take_while(|&&byte| byte == 0).count();
    head[padding..].starts_with(b"PK\x03\x04")
}

pub fn holds_model(reader: &mut dyn ReadSeek, size: u64, depth: u32) -> bool {
    models(reader, size, depth).is_ok_and(|models| !models.is_empty())
}

pub fn read_tensors(
    reader: &mut dyn ReadSeek,
    size: u64,
    depth: u32,
) -> Result<Vec<Tensor>, Error> {
    let models = models(reader, size, depth)?;
    bundle::table(reader, &models, models.len() > 1, size, depth)
}

fn models(reader: &mut dyn ReadSeek, size: u64, depth: u32) -> Result<Vec<Part>, Error> {
    let mut models = Vec::new();
    let could_be = |name: &str, bytes| {
        bytes >= MIN_UNNAMED_BYTES || is_named_as_model(name.as_ref(), u64::MAX)
    };
    for (name, bytes) in stored_entries(reader, size, limits::ZIP_CANDIDATES, could_be)? {
        let size = bytes.end - bytes.start;
        let mut entry = Window::new(reader, bytes.clone())?;
        let head = read_head(&mut entry)?;
        let is_bundle = depth + 1 < limits::ZIP_DEPTH
            && begins(&head)
            && holds_model(&mut entry, size, depth + 1);
        let format = if is_bundle { Some(Format::Zip) } else { Format::sniff(&head) };
        if format.is_some() || is_named_as_model(name.as_ref(), size) {
            models.push(Part { name, bytes, format });
        }
        if models.len() > limits::ZIP_MODELS {
            return Err(Error::new(format!("the zip has over {} models", limits::ZIP_MODELS)));
        }
    }
    Ok(models)
}

/// The name and byte range of up to `most` uncompressed entries that are wanted, by name and size.
pub fn stored_entries(
    reader: &mut dyn ReadSeek,
    size: u64,
    most: usize,
    is_wanted: impl Fn(&str, u64) -> bool,
) -> Result<Vec<(String, Range<u64>)>, Error> {
    let zip = Window::new(reader, 0..size)?;
    let invalid = |error| Error::new(format!("the zip's directory is not valid ({error})"));
    let mut buffer = vec![0; RECOMMENDED_BUFFER_SIZE];
    let archive = ZipArchive::from_seekable(zip, &mut buffer).map_err(invalid)?;
    let mut entries = archive.entries(&mut buffer);
    let mut found: Vec<(_, Range<u64>)> = Vec::new();
    for _ in 0..limits::ZIP_ENTRIES {
        let Some(entry) = entries.next_entry().map_err(invalid)? else { break };
        let name = String::from_utf8_lossy(entry.file_path().as_bytes()).into_owned();
        if is_wanted(&name, entry.compressed_size_hint())
            && entry.compression_method() == CompressionMethod::STORE
            && name.len() <= limits::ZIP_NAME_BYTES
            && found.len() < most
        {
            let data = archive.get_entry(entry.wayfinder()).map_err(invalid)?;
            let (start, end) = data.compressed_data_range();
            found.extend((start < end && end <= size).then_some((name, start..end)));
        }
    }
    // Drop overlapping entries, or a crafted zip could have the same bytes read many times.
    found.sort_by_key(|(_, bytes)| bytes.start);
    found.dedup_by(|(_, later), (_, earlier)| later.start < earlier.end);
    Ok(found)
}
