//! A mixture of experts that routes as ggml does, and prints the experts that it chose.
//!
//! Its model has a header of 1 MiB, and then for each layer a dense tensor of 1 MiB and three stacks
//! of slices.

use std::{hint::black_box, ptr};

use crate::model::Model;

const LAYERS: usize = 4;
const EXPERTS: usize = 32;
const CHOSEN: usize = 8;
const SLICE_KIBIBYTES: usize = 256;
const LAYER_KIBIBYTES: usize = 1024 + 3 * EXPERTS * SLICE_KIBIBYTES;

#[repr(C)]
struct Tensor {
    kind_and_buffer: [u64; 2],
    lengths: [usize; 4],
    strides: [usize; 4],
    operation: [u64; 9],
    sources: [*const Tensor; 10],
    view: [u64; 2],
    data: *const u32,
    name: [u8; 64],
}

const BLANK: Tensor = Tensor {
    kind_and_buffer: [0; 2],
    lengths: [0; 4],
    strides: [0; 4],
    operation: [0; 9],
    sources: [ptr::null(); 10],
    view: [0; 2],
    data: ptr::null(),
    name: [0; 64],
};

/// One pass through the layers. It prints a line for each token in each: the layer and the experts.
/// `prefix` begins the name of the tensor that holds them.
pub fn pass(model: &mut Model, tokens: usize, seed: usize, prefix: &str) {
    for layer in 0..LAYERS {
        let start = 1024 + layer * LAYER_KIBIBYTES;
        model.act("scan-kib", &[start, 1024]);
        let rankings = Vec::from_iter((0..tokens).map(|token| ranking([seed, layer, token])));
        let mut choice = Tensor {
            lengths: [CHOSEN, tokens, 1, 1],
            strides: [4, 4 * EXPERTS, 0, 0],
            data: rankings.as_ptr().cast(),
            ..BLANK
        };
        let name = format!("{prefix}{layer}");
        choice.name[..name.len()].copy_from_slice(name.as_bytes());
        let mut node = BLANK;
        node.sources[1] = &choice;
        black_box(ggml_compute_forward_get_rows as extern "C" fn(&u32, &Tensor))(&0, &node);
        // As long as an engine's layer takes, and enough for a pager on a busy machine.
        std::thread::sleep(std::time::Duration::from_millis(10));
        for ranking in &rankings {
            println!(
                "{layer}{}",
                String::from_iter(ranking[..CHOSEN].iter().map(|id| format!(" {id}")))
            );
            for slice in (0..3).flat_map(|stack| {
                ranking[..CHOSEN].iter().map(move |&id| stack * EXPERTS + id as usize)
            }) {
                model.act("scan-kib", &[start + 1024 + slice * SLICE_KIBIBYTES, SLICE_KIBIBYTES]);
            }
        }
        black_box(&choice);
    }
}

/// Every expert, the best first. One in four is a favourite.
fn ranking(seeds: [usize; 3]) -> [u32; EXPERTS] {
    let mix = |state: u64, seed: usize| {
        (state ^ seed as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
    };
    let mut experts = std::array::from_fn(|expert| expert as u32);
    experts.sort_by_key(|&expert| {
        let chance = [expert as usize, 0, 0].into_iter().fold(seeds.into_iter().fold(1, mix), mix);
        if expert % 4 == 0 { chance / 4 } else { chance }
    });
    experts
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn ggml_compute_forward_get_rows(thread: &u32, node: &Tensor) {
    black_box(("get_rows", thread, node));
}
