//! Writes a GGUF header.

const ALIGNMENT: usize = 32;

/// A metadata value, which knows its GGUF type id.
pub trait Field {
    const TYPE: u32;
    fn put(&self, bytes: &mut Vec<u8>);
}

macro_rules! number_fields {
    ($($number:ty = $id:literal),*) => {$(
        impl Field for $number {
            const TYPE: u32 = $id;
            fn put(&self, bytes: &mut Vec<u8>) {
                bytes.extend(self.to_le_bytes());
            }
        }
    )*};
}
number_fields!(u32 = 4, i32 = 5, f32 = 6, u64 = 10);

impl Field for &str {
    const TYPE: u32 = 8;
    fn put(&self, bytes: &mut Vec<u8>) {
        (self.len() as u64).put(bytes);
        bytes.extend(self.as_bytes());
    }
}

impl<T: Field> Field for Vec<T> {
    const TYPE: u32 = 9;
    fn put(&self, bytes: &mut Vec<u8>) {
        T::TYPE.put(bytes);
        (self.len() as u64).put(bytes);
        self.iter().for_each(|item| item.put(bytes));
    }
}

#[derive(Default)]
pub struct Header {
    key_count: u64,
    keys: Vec<u8>,
    tensor_count: u64,
    tensors: Vec<u8>,
    data_bytes: u64,
}

impl Header {
    pub fn key<T: Field>(&mut self, name: &str, value: T) {
        self.key_count += 1;
        name.put(&mut self.keys);
        T::TYPE.put(&mut self.keys);
        value.put(&mut self.keys);
    }

    /// `shape` is outermost first, and `size` a multiple of the alignment.
    pub fn tensor(&mut self, name: &str, shape: &[usize], type_id: u32, size: usize) {
        self.tensor_count += 1;
        name.put(&mut self.tensors);
        (shape.len() as u32).put(&mut self.tensors);
        shape.iter().rev().for_each(|&length| (length as u64).put(&mut self.tensors));
        type_id.put(&mut self.tensors);
        self.data_bytes.put(&mut self.tensors);
        self.data_bytes += size as u64;
    }

    pub fn into_bytes(self) -> Vec<u8> {
        let mut bytes = b"GGUF".to_vec();
        3u32.put(&mut bytes);
        self.tensor_count.put(&mut bytes);
        self.key_count.put(&mut bytes);
        bytes.extend([self.keys, self.tensors].concat());
        bytes.resize(bytes.len().next_multiple_of(ALIGNMENT), 0);
        bytes
    }
}
