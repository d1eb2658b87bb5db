//! ONNX: a protobuf whose tensors hold their data, or name a file that does.

mod data_file;
mod tensor;
mod wire;

use std::collections::BTreeMap;
use std::io::Cursor;
use std::ops::Range;

pub use data_file::DataFile;
use wire::{Fields, Value};

use crate::collector::Collector;
use crate::source::Source;
use crate::{Error, Tensor, limits};

const MODEL_GRAPH: u64 = 7;
const GRAPH_NODE: u64 = 1;
const GRAPH_INITIALIZER: u64 = 5;
const NODE_OUTPUT: u64 = 2;
const NODE_ATTRIBUTE: u64 = 5;
const ATTRIBUTE_TENSOR: u64 = 5;
const ATTRIBUTE_GRAPH: u64 = 6;

#[derive(Default)]
struct ModelTensors {
    inline: Collector,
    /// The tensors in data files, keyed by the file's location as the model gives it.
    external: BTreeMap<String, Collector>,
    count: u64,
}

pub(crate) fn read_tensors(source: &Source) -> Result<Vec<Tensor>, Error> {
    ModelTensors::in_model(source)?.inline.into_table(source.size)
}

/// ONNX has no magic. Its writers put a small version number first, then a few strings and numbers,
/// then the graph, which opens with a node, a name or a tensor.
pub(crate) fn begins(head: &[u8]) -> bool {
    let mut reader = Cursor::new(head);
    let source = Source::new(&mut reader, head.len() as u64, "ONNX");
    let [0x08, 3..=32, ..] = head else { return false };
    let (mut at, mut last_field) = (2, 1);
    while head.get(at) != Some(&(MODEL_GRAPH as u8 * 8 + 2)) {
        let mut fields = Fields::new(&source, at as u64..source.size);
        match fields.next_field() {
            Ok(Some((field @ (2..=4 | 6), Value::Bytes(_)) | (field @ 5, Value::Number(_))))
                if field > last_field =>
            {
                (at, last_field) = (fields.position() as usize, field);
            }
            _ => return false,
        }
    }
    let after_length =
        |bytes: &[u8]| Some(bytes.iter().take(10).position(|&byte| byte < 0x80)? + 1);
    let graph = after_length(&head[at + 1..]).map_or(&[][..], |length| &head[at + 1 + length..]);
    let [tag, rest @ ..] = graph else { return false };
    let first = after_length(rest).and_then(|length| rest.get(length));
    matches!(
        (tag, first),
        (0x0a, Some(0x0a | 0x12)) | (0x12, Some(b' '..=b'~')) | (0x2a, Some(0x08 | 0x0a | 0x10))
    )
}

impl ModelTensors {
    fn in_model(source: &Source) -> Result<Self, Error> {
        let mut tensors = Self::default();
        let mut fields = Fields::new(source, 0..source.size);
        while let Some(field) = fields.next_field()? {
            if let (MODEL_GRAPH, Value::Bytes(graph)) = field {
                tensors.graph(source, graph, 1)?;
            }
        }
        Ok(tensors)
    }

    fn graph(&mut self, source: &Source, graph: Range<u64>, depth: u32) -> Result<(), Error> {
        source.at_most(depth.into(), limits::GRAPH_DEPTH.into(), "levels of graphs")?;
        let mut fields = Fields::new(source, graph);
        while let Some(field) = fields.next_field()? {
            match field {
                (GRAPH_NODE, Value::Bytes(node)) => self.node(source, node, depth)?,
                (GRAPH_INITIALIZER, Value::Bytes(tensor)) => self.tensor(source, tensor, 0..0)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// A node holds weights as a constant's value, or in the graphs of its branches.
    fn node(&mut self, source: &Source, node: Range<u64>, depth: u32) -> Result<(), Error> {
        let mut output = 0..0;
        let mut fields = Fields::new(source, node);
        while let Some(field) = fields.next_field()? {
            let mut attribute = match field {
                (NODE_ATTRIBUTE, Value::Bytes(attribute)) => Fields::new(source, attribute),
                (NODE_OUTPUT, Value::Bytes(name)) => {
                    output = name;
                    continue;
                }
                _ => continue,
            };
            while let Some(field) = attribute.next_field()? {
                match field {
                    (ATTRIBUTE_TENSOR, Value::Bytes(at)) => {
                        self.tensor(source, at, output.clone())?
                    }
                    (ATTRIBUTE_GRAPH, Value::Bytes(at)) => self.graph(source, at, depth + 1)?,
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// Adds the tensor whose message lies `at`. `name` is the byte range of a name that overrides
    /// the tensor's own, unless the range is empty.
    fn tensor(&mut self, source: &Source, at: Range<u64>, name: Range<u64>) -> Result<(), Error> {
        self.count = source.at_most(self.count + 1, limits::TENSORS, "tensors")?;
        let entry = tensor::read(source, at)?;
        let name = source.name(if name.is_empty() { entry.name } else { name })?;
        let file = match entry.location {
            Some(location) => self.external.entry(location).or_default(),
            None => &mut self.inline,
        };
        file.add(name, entry.bytes, &entry.dtype, entry.shape)
    }
}
