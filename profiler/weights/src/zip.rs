//! Models stored uncompressed in a zip, such as an APK, which an app maps at their offset.

use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

use rawzip::{CompressionMethod, RECOMMENDED_BUFFER_SIZE, ZipArchive};

use crate::collector::Collector;
use crate::format::{is_named_as_model, read_head};
use crate::source::ReadSeek;
use crate::{Error, Format, Tensor, limits, read_nested};

/// A smaller entry is opened only if its name has a model's suffix.
const MIN_UNNAMED_BYTES: u64 = 64 << 10;

struct Model {
    name: String,
    bytes: Range<u64>,
    /// The model's format, or `None` for a model that is recognised only by its name.
    format: Option<Format>,
}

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
    let mut all = Collector::default();
    for Model { name, bytes, format } in &models {
        let mut entry = Window::new(reader, bytes.clone())?;
        let size = bytes.end - bytes.start;
        // An entry with a bad header must not cost the others their tables.
        let tensors = match format.map(|format| read_nested(&mut entry, format, size, depth + 1)) {
            Some(Err(error)) if models.len() == 1 => {
                return Err(Error::new(format!("in its entry {name:?}, {error}")));
            }
            table => table.and_then(Result::ok).unwrap_or_default(),
        };
        if tensors.is_empty() {
            all.add_opaque(name.clone(), bytes.clone())?;
        }
        for mut tensor in tensors {
            tensor.offset += bytes.start;
            if models.len() > 1 {
                tensor.name = format!("{name}:{}", tensor.name);
            }
            all.insert(tensor)?;
        }
    }
    all.into_table(size)
}

fn models(reader: &mut dyn ReadSeek, size: u64, depth: u32) -> Result<Vec<Model>, Error> {
    let mut models = Vec::new();
    for (name, bytes) in candidates(Window::new(reader, 0..size)?, size)? {
        let size = bytes.end - bytes.start;
        let mut entry = Window::new(reader, bytes.clone())?;
        let head = read_head(&mut entry)?;
        let is_bundle = depth + 1 < limits::ZIP_DEPTH
            && begins(&head)
            && holds_model(&mut entry, size, depth + 1);
        let format = if is_bundle { Some(Format::Zip) } else { Format::sniff(&head) };
        if format.is_some() || is_named_as_model(name.as_ref(), size) {
            models.push(Model { name, bytes, format });
        }
        if models.len() > limits::ZIP_MODELS {
            return Err(Error::new(format!("the zip has over {} models", limits::ZIP_MODELS)));
        }
    }
    Ok(models)
}

/// The name and byte range of each uncompressed entry that could be a model.
fn candidates(zip: Window, size: u64) -> Result<Vec<(String, Range<u64>)>, Error> {
    let invalid = |error| Error::new(format!("the zip's directory is not valid ({error})"));
    let mut buffer = vec![0; RECOMMENDED_BUFFER_SIZE];
    let archive = ZipArchive::from_seekable(zip, &mut buffer).map_err(invalid)?;
    let mut entries = archive.entries(&mut buffer);
    let mut found: Vec<(_, Range<u64>)> = Vec::new();
    for _ in 0..limits::ZIP_ENTRIES {
        let Some(entry) = entries.next_entry().map_err(invalid)? else { break };
        let name = String::from_utf8_lossy(entry.file_path().as_bytes()).into_owned();
        let could_be = entry.compressed_size_hint() >= MIN_UNNAMED_BYTES
            || is_named_as_model(name.as_ref(), u64::MAX);
        if could_be
            && entry.compression_method() == CompressionMethod::STORE
            && name.len() <= limits::ZIP_NAME_BYTES
            && found.len() < limits::ZIP_CANDIDATES
        {
            let data = archive.get_entry(entry.wayfinder()).map_err(invalid)?;
            let (start, end) = data.compressed_data_range();
            found.extend((start < end && end <= size).then_some((name, start..end)));
        }
    }
    // Entries that share their bytes would each have them read again.
    found.sort_by_key(|(_, bytes)| bytes.start);
    found.dedup_by(|(_, later), (_, earlier)| later.start < earlier.end);
    Ok(found)
}

/// Part of a file, read as a file of its own.
struct Window<'a> {
    file: &'a mut dyn ReadSeek,
    bytes: Range<u64>,
    /// The current offset, counted from the start of the whole file.
    position: u64,
}

impl<'a> Window<'a> {
    fn new(file: &'a mut dyn ReadSeek, bytes: Range<u64>) -> io::Result<Self> {
        Ok(Self { position: file.seek(SeekFrom::Start(bytes.start))?, file, bytes })
    }
}

impl Read for Window<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let read =
            (&mut *self.file).take(self.bytes.end.saturating_sub(self.position)).read(out)?;
        self.position += read as u64;
        Ok(read)
    }
}

impl Seek for Window<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => self.bytes.start.checked_add(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
            SeekFrom::End(offset) => self.bytes.end.checked_add_signed(offset),
        };
        let position =
            position.filter(|&at| at >= self.bytes.start).ok_or(io::ErrorKind::InvalidInput)?;
        // Unlike `seek`, this keeps a `BufReader`'s buffer.
        self.file.seek_relative(position.wrapping_sub(self.position) as i64)?;
        self.position = position;
        Ok(position - self.bytes.start)
    }
}
