//! Reads a layer's route, the experts that it chose, out of a ggml engine's memory.
//!
//! Once a layer has chosen its experts, and before it touches them, it gathers their scores with
//! `GET_ROWS`. That node's second source holds the expert ids. The struct layout is private, so all
//! that is read is validated, and another layout gives no route rather than a wrong one.

use std::collections::BTreeMap;

use faultscope_trace::Route;

/// The function behind `GET_ROWS`. Each compute thread calls it, with its parameters and the node.
/// An app that holds two copies of ggml gives each a prefix, such as `lm_`.
pub const GATHER_FUNCTION: &str = "*ggml_compute_forward_get_rows";
/// The function by which ggml repacks or uploads weights. Its arguments are the tensor, the source,
/// an offset and the length.
pub const COPY_FUNCTION: &str = "*ggml_backend_tensor_set";
/// The requirements for recording routes, as the end of a message.
pub const NEEDS: &str =
    "a ggml engine of 2025 or later whose experts are on the CPU, and uprobes or breakpoints";

/// Offsets in a `ggml_tensor`.
const LENGTHS: usize = 16;
const STRIDES: usize = 48;
const SECOND_SOURCE: usize = 160;
const DATA: usize = 248;
const NAME: usize = 256;
const TENSOR_BYTES: usize = NAME + 64;

/// The name of the tensor of chosen experts, up to the layer's number.
const CHOICE_NAME: &str = "ffn_moe_topk-";
const ID_BYTES: usize = 4;
const MAX_EXPERTS: u32 = 4096;
const MAX_CHOICE_BYTES: usize = 16 << 20;

/// Reads the engine's memory at an address into the buffer, and returns the bytes read.
pub type Memory<'a> = &'a dyn Fn(u64, &mut [u8]) -> usize;

/// Whether a call of [`GATHER_FUNCTION`] is by the first of the graph's threads. `None` if its
/// parameters cannot be read.
pub fn is_first_thread(arguments: &[u64; 6], memory: Memory) -> Option<bool> {
    Some(read(memory, arguments[0], 4)? == [0; 4])
}

/// The route, if this call of [`GATHER_FUNCTION`] gathers the scores of chosen experts.
pub fn route(arguments: &[u64; 6], memory: Memory) -> Option<Route> {
    let node = read(memory, arguments[1], TENSOR_BYTES)?;
    let choice = read(memory, word(&node, SECOND_SOURCE), TENSOR_BYTES)?;
    let name = std::ffi::CStr::from_bytes_until_nul(&choice[NAME..]).ok()?.to_str().ok()?;
    let layer = name.strip_prefix(CHOICE_NAME)?.parse().ok()?;
    let [per_token, tokens, id_stride, token_stride] =
        [LENGTHS, LENGTHS + 8, STRIDES, STRIDES + 8].map(|at| word(&choice, at) as usize);
    let row_bytes = per_token.checked_mul(ID_BYTES)?;
    let length = tokens.checked_sub(1)?.checked_mul(token_stride)?.checked_add(row_bytes)?;
    let is_plausible = id_stride == ID_BYTES && (1..=token_stride).contains(&row_bytes);
    if !is_plausible || length > MAX_CHOICE_BYTES {
        return None;
    }
    let mut uses = BTreeMap::<u32, u32>::new();
    for row in read(memory, word(&choice, DATA), length)?.chunks(token_stride) {
        let ids = row[..row_bytes].as_chunks().0.iter().map(|id| u32::from_ne_bytes(*id));
        let mut ids = Vec::from_iter(ids);
        ids.sort_unstable();
        // If the engine was not stopped, it may have reused this memory by now.
        if !ids.is_sorted_by(|a, b| a < b) || ids.last() >= Some(&MAX_EXPERTS) {
            return None;
        }
        ids.into_iter().for_each(|id| *uses.entry(id).or_default() += 1);
    }
    Some(Route { layer, tokens: tokens as u32, experts: uses.into_iter().collect() })
}

fn read(memory: Memory, address: u64, length: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; length];
    (memory(address, &mut bytes) == length).then_some(bytes)
}

fn word(tensor: &[u8], offset: usize) -> u64 {
    tensor[offset..].first_chunk().map_or(0, |word| u64::from_ne_bytes(*word))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The node is at 0, the choice at 512 and its ids at 1024: two tokens of two experts, as the
    /// first columns of rows of four.
    fn route_in(name: &str, ids: [u32; 8], change: Option<(usize, u64)>) -> Option<Route> {
        let mut memory = vec![0; 1024];
        let choice =
            [(LENGTHS, 2), (LENGTHS + 8, 2), (STRIDES, 4), (STRIDES + 8, 16), (DATA, 1024)];
        let choice = choice.into_iter().chain(change).map(|(at, value)| (512 + at, value));
        for (at, value) in choice.chain([(SECOND_SOURCE, 512)]) {
            memory[at..at + 8].copy_from_slice(&value.to_ne_bytes());
        }
        memory[512 + NAME..][..name.len()].copy_from_slice(name.as_bytes());
        memory.extend(ids.iter().flat_map(|id| id.to_ne_bytes()));
        route(&[0; 6], &|address, buffer| {
            let there = memory.get(address as usize..).and_then(|rest| rest.get(..buffer.len()));
            there.inspect(|bytes| buffer.copy_from_slice(bytes)).map_or(0, <[u8]>::len)
        })
    }

    #[test]
    fn a_route_counts_each_experts_tokens() {
        let experts = vec![(0, 1), (1, 1), (3, 2)];
        assert_eq!(
            route_in("ffn_moe_topk-7", [3, 0, 1, 2, 1, 3, 0, 2], None),
            Some(Route { layer: 7, tokens: 2, experts })
        );
    }

    #[test]
    fn other_nodes_layouts_and_overwritten_ids_give_none() {
        let (name, ids) = ("ffn_moe_topk-7", [3, 0, 1, 2, 1, 3, 0, 2]);
        assert_eq!(route_in("inp_tokens", ids, None), None);
        assert_eq!(route_in(name, [0; 8], None), None);
        assert_eq!(route_in(name, ids.map(|id| (id as f32).to_bits()), None), None);
        for field in [LENGTHS, LENGTHS + 8, STRIDES, STRIDES + 8, DATA] {
            for value in [0, u64::MAX / 4, u64::MAX] {
                assert_eq!(route_in(name, ids, Some((field, value))), None, "{field} {value}");
            }
        }
    }
}
