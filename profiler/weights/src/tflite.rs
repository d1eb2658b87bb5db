//! TFLite and LiteRT: a FlatBuffer whose tensors point to buffers, inside it or after it.

use std::ops::Range;

use crate::collector::{Collector, claimed, type_name};
use crate::flatbuffer::{Slot, Table};
use crate::source::Source;
use crate::{Error, Tensor};

const MODEL_SUBGRAPHS: Slot = 2;
const MODEL_BUFFERS: Slot = 4;
const MODEL_METADATA: Slot = 6;
const SUBGRAPH_TENSORS: Slot = 0;
const TENSOR_SHAPE: Slot = 0;
const TENSOR_TYPE: Slot = 1;
const TENSOR_BUFFER: Slot = 2;
const TENSOR_NAME: Slot = 3;
const BUFFER_DATA: Slot = 0;
const BUFFER_OFFSET: Slot = 1;
const BUFFER_SIZE: Slot = 2;
const METADATA_NAME: Slot = 0;
const METADATA_BUFFER: Slot = 1;

const TYPES: &str = "F32 F16 I32 U8 I64 STRING BOOL I16 C64 I8 F64 C128 U64 RESOURCE VARIANT U32 \
                     U16 I4 BF16 I2 U4 F8_E4M3 F8_E5M2";

pub fn read_tensors(source: &Source) -> Result<Vec<Tensor>, Error> {
    let model = Table::root_at(source, 0)?;
    let buffers = model.tables(MODEL_BUFFERS)?;
    let mut tensors = Collector::default();
    for subgraph in model.tables(MODEL_SUBGRAPHS)?.iter() {
        for tensor in subgraph?.tables(SUBGRAPH_TENSORS)?.iter() {
            let tensor = tensor?;
            // Buffer 0 stands for none.
            let index @ 1.. = tensor.number::<4>(TENSOR_BUFFER)? else { continue };
            let bytes = bytes_of(buffers.get(index)?)?;
            if !bytes.is_empty() {
                let name = Some(tensor.string(TENSOR_NAME)?).filter(|name| !name.is_empty());
                let name = name.unwrap_or_else(|| format!("buffer.{index}"));
                let dtype = type_name(TYPES, tensor.number::<1>(TENSOR_TYPE)?);
                tensors.add(name, bytes, &dtype, tensor.shape(TENSOR_SHAPE)?)?;
            }
        }
    }
    for metadata in model.tables(MODEL_METADATA)?.iter() {
        let metadata = metadata?;
        let bytes = bytes_of(buffers.get(metadata.number::<4>(METADATA_BUFFER)?)?)?;
        tensors.add_opaque(format!("metadata.{}", metadata.string(METADATA_NAME)?), bytes)?;
    }
    tensors.into_table(source.size)
}

fn bytes_of(buffer: Table) -> Result<Range<u64>, Error> {
    // The converter leaves an offset of 1 as a placeholder.
    match buffer.number::<8>(BUFFER_OFFSET)? {
        0 | 1 => buffer.vector(BUFFER_DATA, 1),
        offset => Ok(claimed(offset, buffer.number::<8>(BUFFER_SIZE)?)),
    }
}
