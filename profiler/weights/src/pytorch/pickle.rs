//! Follows a pickle's stack just far enough to see which name each storage gets. Nothing in the
//! pickle is called, and values that do not lead to a tensor are not kept.

use std::collections::HashMap;
use std::rc::Rc;

use crate::{Error, limits};

/// PyTorch's storage classes, with the names that safetensors gives their types.
const TYPES: [(&str, &str); 10] = [
    ("FloatStorage", "F32"),
    ("HalfStorage", "F16"),
    ("BFloat16Storage", "BF16"),
    ("DoubleStorage", "F64"),
    ("LongStorage", "I64"),
    ("IntStorage", "I32"),
    ("ShortStorage", "I16"),
    ("CharStorage", "I8"),
    ("ByteStorage", "U8"),
    ("BoolStorage", "BOOL"),
];

pub struct Named {
    pub name: String,
    pub dtype: &'static str,
    pub shape: Vec<u64>,
}

#[derive(Clone)]
enum Value<'a> {
    Mark,
    Text(&'a [u8]),
    Number(u64),
    /// A storage class.
    Type(&'static str),
    Shape(Rc<[u64]>),
    /// A storage, or a tensor or parameter built from one.
    Stored {
        key: &'a [u8],
        dtype: &'static str,
        shape: Option<Rc<[u64]>>,
    },
    Other,
}

#[derive(Default)]
struct Machine<'a> {
    rest: &'a [u8],
    stack: Vec<Value<'a>>,
    memo: HashMap<u64, Value<'a>>,
    named: HashMap<String, Named>,
}

/// Returns the tensors by their storage's key. Of tensors that share a storage, the first is kept.
pub fn tensors_by_storage(pickle: &[u8]) -> Result<HashMap<String, Named>, Error> {
    let mut machine = Machine { rest: pickle, ..Machine::default() };
    loop {
        let is_small = (machine.stack.len() + machine.memo.len()) as u64 <= limits::TENSORS;
        match machine.step().filter(|_| is_small) {
            Some(true) => {}
            Some(false) => return Ok(machine.named),
            None => {
                let at = pickle.len() - machine.rest.len();
                let message = format!("the PyTorch file's pickle cannot be parsed at byte {at}");
                return Err(Error::new(message));
            }
        }
    }
}

impl<'a> Machine<'a> {
    /// Runs one opcode of protocols 2 to 4. Returns `false` at STOP, and `None` for invalid input.
    fn step(&mut self) -> Option<bool> {
        let pushed = match self.take(1)?[0] {
            b'.' => return Some(false),
            b'(' => Some(Value::Mark),
            b'N' | b'}' | b']' | 0x88 | 0x89 | 0x8f => Some(Value::Other),
            b'G' => Some(self.take(8).map(|_| Value::Other)?),
            b'K' => Some(Value::Number(self.number(1)?)),
            b'M' => Some(Value::Number(self.number(2)?)),
            b'J' => Some(Value::Number(self.number(4)?)),
            0x8a => Some(self.counted(1).map(|_| Value::Other)?),
            b'X' | b'B' => Some(Value::Text(self.counted(4)?)),
            0x8c | b'C' => Some(Value::Text(self.counted(1)?)),
            b'c' => Some(class(self.line().and_then(|_module| self.line())?)),
            0x93 => Some(match self.pop(2)?[1] {
                Value::Text(name) => class(name),
                _ => Value::Other,
            }),
            b'h' => Some(self.recall(1)?),
            b'j' => Some(self.recall(4)?),
            b')' => Some(tuple(&[])),
            count @ 0x85..=0x87 => Some(tuple(&self.pop(usize::from(count - 0x84))?)),
            b't' => Some(tuple(&self.pop_to_mark()?)),
            // REDUCE and NEWOBJ call nothing here: the argument tuple stands for the result.
            b'R' | 0x81 => self.pop(2)?.pop(),
            other => self.step_without_result(other).map(|()| None)?,
        };
        self.stack.extend(pushed);
        Some(true)
    }

    fn step_without_result(&mut self, operation: u8) -> Option<()> {
        match operation {
            // The storage that a persistent id stands for is on the stack already.
            b'Q' => Some(()),
            0x80 => self.take(1).map(drop),
            0x95 => self.take(8).map(drop),
            b'q' => self.number(1).and_then(|place| self.remember(place)),
            b'r' => self.number(4).and_then(|place| self.remember(place)),
            0x94 => self.remember(self.memo.len() as u64),
            b'a' | b'b' => self.pop(1).map(drop),
            b'e' | 0x90 => self.pop_to_mark().map(drop),
            b's' => self.pop(2).map(|items| self.name(&items)),
            b'u' => self.pop_to_mark().map(|items| self.name(&items)),
            _ => None,
        }
    }

    fn name(&mut self, keys_and_values: &[Value]) {
        for pair in keys_and_values.chunks_exact(2) {
            if let [Value::Text(name), Value::Stored { key, dtype, shape }] = pair
                && name.len().max(key.len()) <= limits::ZIP_NAME_BYTES
            {
                self.named.entry(String::from_utf8_lossy(key).into_owned()).or_insert(Named {
                    name: String::from_utf8_lossy(name).into_owned(),
                    dtype,
                    shape: shape.as_deref().unwrap_or_default().to_vec(),
                });
            }
        }
    }

    fn remember(&mut self, place: u64) -> Option<()> {
        self.memo.insert(place, self.stack.last()?.clone());
        Some(())
    }

    fn recall(&mut self, width: usize) -> Option<Value<'a>> {
        let place = self.number(width)?;
        self.memo.get(&place).cloned()
    }

    fn pop(&mut self, count: usize) -> Option<Vec<Value<'a>>> {
        Some(self.stack.split_off(self.stack.len().checked_sub(count)?))
    }

    fn pop_to_mark(&mut self) -> Option<Vec<Value<'a>>> {
        let mark = self.stack.iter().rposition(|value| matches!(value, Value::Mark))?;
        Some(self.stack.drain(mark..).skip(1).collect())
    }

    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.rest.split_off(..length)
    }

    fn number(&mut self, width: usize) -> Option<u64> {
        Some(self.take(width)?.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// Reads a length of `width` bytes, and then that many bytes.
    fn counted(&mut self, width: usize) -> Option<&'a [u8]> {
        let length = self.number(width)?;
        self.take(length as usize)
    }

    fn line(&mut self) -> Option<&'a [u8]> {
        let length = self.rest.iter().position(|&byte| byte == b'\n')?;
        Some(&self.take(length + 1)?[..length])
    }
}

fn class(name: &[u8]) -> Value<'static> {
    let known = TYPES.iter().find(|(class, _)| class.as_bytes() == name);
    known.map_or(Value::Other, |&(_, dtype)| Value::Type(dtype))
}

fn tuple<'a>(items: &[Value<'a>]) -> Value<'a> {
    let number = |item: &Value| if let &Value::Number(number) = item { Some(number) } else { None };
    match items {
        [Value::Text(b"storage"), class, Value::Text(key), ..] => {
            let dtype = if let &Value::Type(dtype) = class { dtype } else { "bytes" };
            Value::Stored { key, dtype, shape: None }
        }
        // The arguments that rebuild a tensor: its storage, its offset there, and its shape.
        [Value::Stored { key, dtype, shape: None }, _, Value::Shape(shape), ..] => {
            Value::Stored { key, dtype, shape: Some(shape.clone()) }
        }
        // The arguments that wrap a tensor in a parameter.
        [tensor @ Value::Stored { .. }, ..] => tensor.clone(),
        _ if items.len() as u64 > limits::DIMENSIONS => Value::Other,
        _ => items.iter().map(number).collect::<Option<_>>().map_or(Value::Other, Value::Shape),
    }
}
