//! A Llama model of generated weights. It pages like a trained one, and writes nonsense.

mod header;

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use half::f16;
use header::Header;

use crate::random::Random;

const VOCABULARY: usize = 1024;
/// `<unk>`, `<s>`, `</s>` and the 256 bytes come before the letters.
const FIRST_LETTER: usize = 259;
const HEAD_WIDTH: usize = 64;
const MAX_LAYERS: u64 = 48;
const LARGEST_BYTES: u64 = 1 << 40;
const F32_ID: u32 = 0;
const Q8_0_ID: u32 = 8;

/// Writes a Q8_0 Llama GGUF of generated weights, which `run text` and llama.cpp both load.
///
/// From 16 MiB up, the file's size is within 5% of `size_bytes`. The same size and seed give the
/// same bytes. The file appears whole or not at all, and is flushed to storage, so that its pages
/// can be evicted at once.
pub fn write_seeded_model(path: &Path, size_bytes: u64, seed: u64) -> Result<()> {
    ensure!(size_bytes <= LARGEST_BYTES, "a generated model can have at most 1 TiB");
    let partial = path.with_added_extension(format!("{}.partial", std::process::id()));
    // An existing file of that name may be a symbolic link, which must not be followed.
    let _ = fs::remove_file(&partial);
    let written = write(&partial, Shape::of_size(size_bytes), seed);
    written
        .and_then(|()| fs::rename(&partial, path))
        .inspect_err(|_| drop(fs::remove_file(&partial)))
        .with_context(|| format!("cannot write the generated model {}", path.display()))
}

#[derive(Clone, Copy)]
struct Shape {
    width: usize,
    layers: u64,
}

/// A tensor's name and shape. Vectors are F32 and matrices Q8_0.
type Entry = (String, Vec<usize>);

fn size_of_tensor(shape: &[usize]) -> usize {
    if let [rows, cols] = shape { rows * cols / 32 * 34 } else { 4 * shape[0] }
}

impl Shape {
    /// The narrowest model that reaches the size without being unusually deep.
    fn of_size(size_bytes: u64) -> Self {
        let mut width = 0;
        loop {
            width += 2 * HEAD_WIDTH;
            let [ends, with_one] = [0, 1].map(|layers| Self { width, layers }.size_bytes());
            let per_layer = with_one - ends;
            let layers = (size_bytes.saturating_sub(ends) + per_layer / 2) / per_layer;
            if layers <= MAX_LAYERS {
                return Self { width, layers: layers.max(1) };
            }
        }
    }

    fn size_bytes(self) -> u64 {
        self.tensors().iter().map(|(_, shape)| size_of_tensor(shape) as u64).sum()
    }

    /// Lists the tensors in the order in which a pass uses them.
    fn tensors(self) -> Vec<Entry> {
        let (width, keys, inner) = (self.width, self.width / 2, 3 * self.width);
        let layer: [(&str, &[usize]); 9] = [
            ("attn_norm", &[width]),
            ("attn_q", &[width, width]),
            ("attn_k", &[keys, width]),
            ("attn_v", &[keys, width]),
            ("attn_output", &[width, width]),
            ("ffn_norm", &[width]),
            ("ffn_gate", &[inner, width]),
            ("ffn_up", &[inner, width]),
            ("ffn_down", &[width, inner]),
        ];
        let mut tensors = vec![("token_embd.weight".into(), vec![VOCABULARY, width])];
        for index in 0..self.layers {
            tensors.extend(
                layer.map(|(name, shape)| (format!("blk.{index}.{name}.weight"), shape.into())),
            );
        }
        tensors.push(("output_norm.weight".into(), vec![width]));
        tensors.push(("output.weight".into(), vec![VOCABULARY, width]));
        tensors
    }

    fn describe(self, header: &mut Header, seed: u64) {
        let width = self.width as u32;
        header.key("general.architecture", "llama");
        header.key("general.name", "faultscope generated weights");
        header.key("general.description", "Seeded random weights, never trained");
        header.key("faultscope.generated.seed", seed);
        header.key("llama.context_length", 4096u32);
        header.key("llama.embedding_length", width);
        header.key("llama.feed_forward_length", 3 * width);
        header.key("llama.block_count", self.layers as u32);
        header.key("llama.attention.head_count", width / HEAD_WIDTH as u32);
        header.key("llama.attention.head_count_kv", width / HEAD_WIDTH as u32 / 2);
        header.key("llama.attention.layer_norm_rms_epsilon", 1e-5f32);
    }
}

/// Every byte has a token, so any prompt can be encoded; letters and their pairs fill the rest.
fn describe_tokenizer(header: &mut Header, random: &mut Random) {
    const NORMAL: i32 = 1;
    let mut tokens = ["<unk>", "<s>", "</s>"].map(String::from).to_vec();
    tokens.extend((0..=u8::MAX).map(|byte| format!("<0x{byte:02X}>")));
    let letters = || ['▁'].into_iter().chain('a'..='z');
    tokens.extend(letters().map(String::from));
    tokens.extend(letters().flat_map(|a| letters().map(move |b| format!("{a}{b}"))));
    tokens.extend(('A'..='Z').map(String::from).take(VOCABULARY - tokens.len()));
    // The token types are unknown, control, control, then the bytes.
    let mut types = [vec![2, 3, 3], vec![6; 256]].concat();
    types.resize(VOCABULARY, NORMAL);
    header.key("tokenizer.ggml.model", "llama");
    header.key("tokenizer.ggml.tokens", Vec::from_iter(tokens.iter().map(String::as_str)));
    header.key("tokenizer.ggml.scores", Vec::from_iter(tokens.iter().map(|_| random.normal())));
    header.key("tokenizer.ggml.token_type", types);
    header.key("tokenizer.ggml.bos_token_id", 1u32);
    header.key("tokenizer.ggml.eos_token_id", 2u32);
}

fn write(path: &Path, shape: Shape, seed: u64) -> io::Result<()> {
    let (mut header, mut random, tensors) = (Header::default(), Random::new(seed), shape.tensors());
    shape.describe(&mut header, seed);
    describe_tokenizer(&mut header, &mut random);
    for (name, shape) in &tensors {
        let type_id = if shape.len() == 1 { F32_ID } else { Q8_0_ID };
        header.tensor(name, shape, type_id, size_of_tensor(shape));
    }
    let mut file = BufWriter::with_capacity(1 << 20, File::create_new(path)?);
    file.write_all(&header.into_bytes())?;
    for (name, shape) in &tensors {
        let &[rows, cols] = &shape[..] else {
            file.write_all(&1f32.to_le_bytes().repeat(shape[0]))?;
            continue;
        };
        // Zero rows keep the model from ending the text or printing control bytes.
        let silent_rows = if name == "output.weight" { FIRST_LETTER } else { 0 };
        file.write_all(&vec![0; size_of_tensor(&[silent_rows, cols])])?;
        write_rows(&mut file, rows - silent_rows, cols, &mut random)?;
    }
    file.into_inner()?.sync_all()
}

fn write_rows(
    file: &mut impl Write,
    rows: usize,
    cols: usize,
    random: &mut Random,
) -> io::Result<()> {
    // Random bytes have a standard deviation of 74, so this scale preserves the input's variance.
    let mut block = [0; 34];
    block[..2].copy_from_slice(&f16::from_f32(1.0 / (74.0 * (cols as f32).sqrt())).to_le_bytes());
    for _ in 0..rows * cols / 32 {
        for word in block[2..].as_chunks_mut().0 {
            *word = random.next().to_le_bytes();
        }
        file.write_all(&block)?;
    }
    Ok(())
}
