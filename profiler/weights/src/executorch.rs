//! ExecuTorch programs (.pte) and their data files (.ptd): a FlatBuffer, then segments of data.

use std::ops::Range;

use crate::collector::{Collector, claimed, type_name};
use crate::flatbuffer::{Slot, Table, Tables};
use crate::source::Source;
use crate::tensor::element_count;
use crate::{Error, Tensor, limits};

const PROGRAM_METHODS: Slot = 1;
const PROGRAM_INLINE_CONSTANTS: Slot = 2;
const PROGRAM_INLINE_DELEGATES: Slot = 3;
const PROGRAM_SEGMENTS: Slot = 4;
const PROGRAM_CONSTANTS: Slot = 5;
const PROGRAM_MUTABLE_DATA: Slot = 6;
const PROGRAM_NAMED_DATA: Slot = 7;
const DATA_SEGMENTS: Slot = 1;
const DATA_NAMED_DATA: Slot = 2;
const METHOD_NAME: Slot = 0;
const METHOD_VALUES: Slot = 2;
const METHOD_DELEGATES: Slot = 7;
const VALUE_KIND: Slot = 0;
const VALUE: Slot = 1;
const TENSOR_TYPE: Slot = 0;
const TENSOR_SHAPE: Slot = 2;
const TENSOR_CONSTANT: Slot = 5;
const TENSOR_ALLOCATION: Slot = 6;
const TENSOR_EXTRA: Slot = 9;
const EXTRA_NAME: Slot = 1;
const EXTRA_IS_EXTERNAL: Slot = 2;
const DELEGATE_BACKEND: Slot = 0;
const DELEGATE_BLOB: Slot = 1;
const BLOB_IS_SEGMENT: Slot = 0;
const BLOB_INDEX: Slot = 1;
const INLINE_DATA: Slot = 0;
const SEGMENT_OFFSET: Slot = 0;
const SEGMENT_SIZE: Slot = 1;
const PARTS_SEGMENT: Slot = 0;
const PARTS_OFFSETS: Slot = 1;
const NAMED_KEY: Slot = 0;
const NAMED_SEGMENT: Slot = 1;
const NAMED_LAYOUT: Slot = 2;
const LAYOUT_TYPE: Slot = 0;
const LAYOUT_SHAPE: Slot = 1;

const KIND_TENSOR: u64 = 5;
const TYPES: &str = "U8 I8 I16 I32 I64 F16 F32 F64 - - - BOOL QI8 QU8 QI32 BF16 QU4X2 QU2X4 - - - \
                     - BITS16 F8_E5M2 F8_E4M3 F8_E5M2FNUZ F8_E4M3FNUZ U16 U32 U64";

/// The offset of the extended header, which follows the file's identifier.
const HEADER_AT: u64 = 8;
/// Each extended header's magic, and the offset of its field that holds the segments' base.
const PROGRAM_HEADER: (&[u8; 2], u64) = (b"eh", 24);
const DATA_HEADER: (&[u8; 2], u64) = (b"FH", 32);

pub fn read_program(source: &Source) -> Result<Vec<Tensor>, Error> {
    let program = Table::root_at(source, 0)?;
    let segments = Segments::new(source, PROGRAM_HEADER, program.tables(PROGRAM_SEGMENTS)?)?;
    let constants = constant_ranges(program, &segments)?;
    let mut tensors = Collector::default();
    for method in program.tables(PROGRAM_METHODS)?.iter() {
        let method = method?;
        let name = method.string(METHOD_NAME)?;
        for value in method.tables(METHOD_VALUES)?.iter() {
            let value = value?;
            if value.number::<1>(VALUE_KIND)? == KIND_TENSOR
                && let Some(tensor) = value.table(VALUE)?
            {
                add_constant(source, tensor, &constants, &mut tensors)?;
            }
        }
        for (number, delegate) in method.tables(METHOD_DELEGATES)?.iter().enumerate() {
            let delegate = delegate?;
            let Some(blob) = delegate.table(DELEGATE_BLOB)? else { continue };
            let index = blob.number::<4>(BLOB_INDEX)?;
            let bytes = match blob.number::<1>(BLOB_IS_SEGMENT)? {
                0 => {
                    program.tables(PROGRAM_INLINE_DELEGATES)?.get(index)?.vector(INLINE_DATA, 1)?
                }
                _ => segments.bytes(index)?,
            };
            source.spend(name.len() as u64)?;
            let backend = delegate.string(DELEGATE_BACKEND)?;
            tensors.add_opaque(format!("{name}.{backend}.{number}"), bytes)?;
        }
    }
    for (number, parts) in program.tables(PROGRAM_MUTABLE_DATA)?.iter().enumerate() {
        let bytes = segments.bytes(parts?.number::<4>(PARTS_SEGMENT)?)?;
        tensors.add_opaque(format!("mutable.{number}"), bytes)?;
    }
    add_named(program.tables(PROGRAM_NAMED_DATA)?, &segments, &mut tensors)?;
    tensors.into_table(source.size)
}

pub fn read_data(source: &Source) -> Result<Vec<Tensor>, Error> {
    let data = Table::root_at(source, 0)?;
    let segments = Segments::new(source, DATA_HEADER, data.tables(DATA_SEGMENTS)?)?;
    let mut tensors = Collector::default();
    add_named(data.tables(DATA_NAMED_DATA)?, &segments, &mut tensors)?;
    tensors.into_table(source.size)
}

struct Segments<'a> {
    list: Tables<'a>,
    base: u64,
}

impl<'a> Segments<'a> {
    fn new(source: &Source, header: (&[u8; 2], u64), list: Tables<'a>) -> Result<Self, Error> {
        let (magic, base_at) = header;
        // A program whose segments are all empty has no such header.
        let has_header = source.bytes(HEADER_AT)? == *magic;
        let base = if has_header { u64::from_le_bytes(source.bytes(base_at)?) } else { 0 };
        Ok(Self { list, base })
    }

    fn bytes(&self, index: u64) -> Result<Range<u64>, Error> {
        let segment = self.list.get(index)?;
        let offset = self.base.saturating_add(segment.number::<8>(SEGMENT_OFFSET)?);
        Ok(claimed(offset, segment.number::<8>(SEGMENT_SIZE)?))
    }
}

/// The byte range of each constant, by its index, including the padding after it.
fn constant_ranges(program: Table, segments: &Segments) -> Result<Vec<Range<u64>>, Error> {
    let parts = program.table(PROGRAM_CONSTANTS)?;
    let offsets =
        parts.map(|parts| parts.numbers::<8>(PARTS_OFFSETS, limits::TENSORS)).transpose()?;
    let Some((parts, offsets)) = parts.zip(offsets).filter(|(_, offsets)| offsets.len() > 1) else {
        let inline = program.tables(PROGRAM_INLINE_CONSTANTS)?.iter();
        return inline.map(|buffer| buffer?.vector(INLINE_DATA, 1)).collect();
    };
    let segment = segments.bytes(parts.number::<4>(PARTS_SEGMENT)?)?;
    let starts = offsets.iter().map(|&offset| segment.start.saturating_add(offset));
    let ends = starts.clone().skip(1).chain([segment.end]);
    Ok(starts.zip(ends).map(|(start, end)| start..end.max(start)).collect())
}

fn add_constant(
    source: &Source,
    tensor: Table,
    ranges: &[Range<u64>],
    tensors: &mut Collector,
) -> Result<(), Error> {
    let index @ 1.. = tensor.number::<4>(TENSOR_CONSTANT)? else { return Ok(()) };
    let extra = tensor.table(TENSOR_EXTRA)?;
    let is_external = extra.map_or(Ok(0), |extra| extra.number::<1>(EXTRA_IS_EXTERNAL))? != 0;
    if is_external || tensor.table(TENSOR_ALLOCATION)?.is_some() {
        return Ok(());
    }
    let range = (ranges.get(index as usize))
        .ok_or_else(|| source.invalid(format_args!("no data for constant {index}")))?;
    let name = extra.map(|extra| extra.string(EXTRA_NAME)).transpose()?;
    let name = name.filter(|name| !name.is_empty()).unwrap_or_else(|| format!("constant.{index}"));
    let (kind, shape) = (tensor.number::<1>(TENSOR_TYPE)?, tensor.shape(TENSOR_SHAPE)?);
    let size = element_count(&shape).and_then(|count| count.checked_mul(element_bytes(kind)?));
    let end = size.map_or(range.end, |size| range.start.saturating_add(size).min(range.end));
    tensors.add(name, range.start..end, &type_name(TYPES, kind), shape)
}

fn add_named(list: Tables, segments: &Segments, tensors: &mut Collector) -> Result<(), Error> {
    for named in list.iter() {
        let named = named?;
        let key = named.string(NAMED_KEY)?;
        let bytes = segments.bytes(named.number::<4>(NAMED_SEGMENT)?)?;
        match named.table(NAMED_LAYOUT)? {
            Some(layout) => {
                let dtype = type_name(TYPES, layout.number::<1>(LAYOUT_TYPE)?);
                tensors.add(key, bytes, &dtype, layout.shape(LAYOUT_SHAPE)?)?;
            }
            None => tensors.add_opaque(key, bytes)?,
        }
    }
    Ok(())
}

fn element_bytes(kind: u64) -> Option<u64> {
    match kind {
        0 | 1 | 11..=13 | 23..=26 => Some(1),
        2 | 5 | 15 | 22 | 27 => Some(2),
        3 | 6 | 14 | 28 => Some(4),
        4 | 7 | 29 => Some(8),
        _ => None,
    }
}
