//! Functions with llama.cpp's names and calling convention, linked statically, for the uprobes.

use std::{hint::black_box, ptr};

#[repr(C)]
pub struct Batch {
    tokens: i32,
    token_ids: *const i32,
    embeddings: *const f32,
    other_arrays: [*const u8; 4],
}

pub fn decode(tokens: usize, as_embeddings: bool) {
    let (token_ids, embeddings) = match as_embeddings {
        true => (ptr::null(), ptr::dangling()),
        false => (ptr::dangling(), ptr::null()),
    };
    let batch =
        Batch { tokens: tokens as i32, token_ids, embeddings, other_arrays: [ptr::null(); 4] };
    // Through a pointer, so that the compiler keeps to the C convention.
    let decode: extern "C" fn(*const u8, Batch) = black_box(llama_decode);
    decode(ptr::null(), batch);
    black_box(());
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn llama_decode(context: *const u8, batch: Batch) {
    black_box((context, batch));
}

// The bodies differ so that the linker does not fold them into one.

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn llama_model_load_from_file() {
    black_box(1);
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn llama_memory_clear() {
    black_box(2);
}

#[inline(never)]
pub fn tick() {
    black_box(3);
}
