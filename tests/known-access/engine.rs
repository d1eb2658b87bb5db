//! Functions with llama.cpp's names and calling conventions, linked statically, for the probes.

use std::{
    hint::black_box,
    mem::transmute,
    ptr,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread::sleep,
    time::{Duration, Instant},
};

use crate::{gpu, interrupted, mixture, model::Model, packaged};

/// The top-byte tag on pointers that are passed to the engine's functions, as Android sets it.
static TAG: AtomicUsize = AtomicUsize::new(0);
/// How long `llama_decode` takes.
static STEP_MS: AtomicUsize = AtomicUsize::new(0);

/// Returns whether the action is one of the engine's. For a batch, `numbers` holds each sequence's
/// token count.
pub fn act(verb: &str, numbers: &[usize], model: Option<&mut Model>) -> bool {
    match (verb, numbers) {
        ("load-model", _) => llama_model_load_from_file(),
        ("decode", _) => decode(numbers, false),
        ("step-ms", &[milliseconds]) => STEP_MS.store(milliseconds, Relaxed),
        ("decode-image", _) => decode(numbers, true),
        ("decode-on", _) => {
            // Not for ever, in case a failed test leaves it running.
            let started = Instant::now();
            while started.elapsed().as_secs() < 60 {
                decode(&[1], false);
            }
        }
        ("serve", &[mebibytes]) => serve(mebibytes, model.unwrap()),
        ("compute", &[steps, barriers]) => compute(steps, barriers, model.unwrap()),
        ("decode-sweeps", &[steps, passes, pass_us]) => {
            let model = model.unwrap();
            (0..steps).for_each(|_| {
                decode_with(&[1], false, &mut || model.act("sweep", &[passes, pass_us, 1]))
            });
        }
        ("mixture", &[prompt, steps]) => {
            run_mixture(model.unwrap(), prompt, steps, "ffn_moe_topk-")
        }
        ("renamed-mixture", &[prompt, steps]) => {
            run_mixture(model.unwrap(), prompt, steps, "chosen-")
        }
        ("process", _) => process(|batch| {
            let sequences = sequences(numbers).into_iter();
            sequences
                .for_each(|sequence| black_box(llama_batch_ext_add_token as Add)(batch, sequence));
        }),
        ("process-image", &[embeddings]) => process(|batch| {
            (0..embeddings).for_each(|_| black_box(llama_batch_ext_add_embd as Add)(batch, 0));
        }),
        ("encode-image", _) => mtmd_encode_chunk(),
        ("renamed-step", &[tokens]) => black_box(llama_advance as Add)(ptr::null(), tokens as i32),
        ("clear-cache", _) => llama_memory_clear(),
        ("repack", &[start, length]) => model.unwrap().copy_each(start, length, |from, to| {
            set_tensor(from, to.as_ptr());
            to.copy_from_slice(from);
        }),
        ("repack-slowly", &[start, length]) => {
            model.unwrap().copy_each(start, length, |from, to| {
                set_tensor(from, to.as_ptr());
                to.copy_from_slice(from);
                let started = std::time::Instant::now();
                while started.elapsed() < Duration::from_millis(20) {
                    std::thread::yield_now();
                }
            })
        }
        // As in ggml's Vulkan back end, device addresses are small fake numbers.
        ("upload", &[start, length]) => model.unwrap().copy_each(start, length, |from, _| {
            set_tensor(from, ptr::without_provenance(0x1000));
        }),
        // A software driver has fake addresses too, and keeps the weights in the process. The pause
        // lets faultscope read the memory before it can tell which kind of device this is.
        ("upload-to-heap", &[start, length]) => {
            model.unwrap().copy_each(start, length, |from, to| {
                set_tensor(from, ptr::without_provenance(0x1000));
                to.copy_from_slice(from);
                sleep(Duration::from_millis(15));
            })
        }
        ("upload-over-java-heap", &[start, length]) => {
            let java_heap = map_java_heap();
            model.unwrap().copy_each(start, length, |from, _| set_tensor(from, java_heap));
        }
        ("queue" | "queue-on-threads", &[tokens, milliseconds]) => {
            let work = Duration::from_millis(milliseconds as u64);
            decode_with(&[tokens], false, &mut || gpu::queue(work, verb != "queue"));
        }
        ("results", _) => gpu::fetch_results(),
        ("tag-pointers", _) => {
            TAG.store(if cfg!(target_arch = "aarch64") { 0xb4 << 56 } else { 0 }, Relaxed)
        }
        ("decode-in-apk", &[steps]) => decode_in_apk(steps, model.unwrap()),
        ("section", &[name]) => begin_section(name, false),
        ("traced-section", &[name]) => begin_section(name, true),
        ("section-end", _) => black_box(ATrace_endSection as extern "C" fn())(),
        ("traced-section-end", _) => {
            black_box(ATrace_endSection as extern "C" fn())();
            black_box(atrace_end_body as extern "C" fn())();
        }
        ("interrupted-calls", &[batches, calls]) => interrupted::call(batches, calls),
        ("tick", _) => tick(),
        _ => return false,
    }
    true
}

/// Each line of input is a request: its prompt's and its answer's token counts. Every step scans
/// the model.
fn serve(mebibytes: usize, model: &mut Model) {
    for line in std::io::stdin().lines() {
        let counts =
            Vec::from_iter(line.unwrap().split(' ').map(|word| word.parse::<usize>().unwrap()));
        for tokens in [counts[0]].into_iter().chain(vec![1; counts[1] - 1]) {
            let mut work = || {
                model.act("scan", &[0, mebibytes]);
                std::thread::sleep(std::time::Duration::from_millis(5));
            };
            let fill = |batch| {
                (0..tokens).for_each(|_| black_box(llama_batch_ext_add_token as Add)(batch, 3))
            };
            process_with(fill, &mut work);
        }
        println!("answered");
    }
}

/// As under OpenMP, the calling thread makes a scheduling call at each of a step's barriers. Each
/// step uses another mebibyte. Prints how often the thread was stopped, or slept.
fn compute(steps: usize, barriers: usize, model: &mut Model) {
    let switches = || -> u64 {
        let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
        let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
        count.unwrap().trim().parse().unwrap()
    };
    let before = switches();
    for step in 0..steps {
        let fill = |batch| black_box(llama_batch_ext_add_token as Add)(batch, 0);
        process_with(fill, &mut || {
            (0..barriers).for_each(|_| std::thread::yield_now());
            model.act("scan", &[step, 1]);
        });
    }
    println!("{}", switches() - before);
}

/// While atrace is on, the NDK's `ATrace_beginSection` calls libcutils' `atrace_begin_body`.
fn begin_section(name: usize, is_atrace_on: bool) {
    type Begin = extern "C" fn(*const std::ffi::c_char);
    let name = [c"load", c"Generate answer", c"step tokens=1", c"draw"][name].as_ptr();
    black_box(ATrace_beginSection as Begin)(name);
    if is_atrace_on {
        black_box(atrace_begin_body as Begin)(name);
    }
}

fn tagged<T>(pointer: *const T) -> *const T {
    pointer.map_addr(|address| address | TAG.load(Relaxed))
}

/// Each step touches another mebibyte.
fn decode_in_apk(steps: usize, model: &Model) {
    type Touch = extern "C" fn(&u8);
    let decode = packaged::copy_of(llama_decode as Decode as usize);
    let touch = packaged::copy_of(packaged::touch_in_library as Touch as usize);
    // SAFETY: each address holds a copy of a function of that type, which calls others only
    // through pointers.
    let (decode, touch) =
        unsafe { (transmute::<usize, Decode>(decode), transmute::<usize, Touch>(touch)) };
    for step in 1..=steps {
        decode(
            &mut Context { work: &mut || () },
            Batch {
                tokens: 1,
                token_ids: ptr::dangling(),
                embeddings: ptr::null(),
                positions_and_counts: [ptr::null(); 2],
                sequences: ptr::null(),
                outputs: ptr::null(),
            },
        );
        touch(&model.bytes()[step << 20]);
    }
}

fn run_mixture(model: &mut Model, prompt_tokens: usize, steps: usize, prefix: &str) {
    for (step, tokens) in [prompt_tokens].into_iter().chain(vec![1; steps]).enumerate() {
        let fill =
            |batch| (0..tokens).for_each(|_| black_box(llama_batch_ext_add_token as Add)(batch, 0));
        process_with(fill, &mut || mixture::pass(model, tokens, step, prefix));
    }
}

/// Calls go through pointers, so that the compiler keeps to the C convention.
type Add = extern "C" fn(*const u8, i32);
type Decode = extern "C" fn(&mut Context, Batch);

#[repr(C)]
struct Batch {
    tokens: i32,
    token_ids: *const i32,
    embeddings: *const f32,
    positions_and_counts: [*const i32; 2],
    sequences: *const *const i32,
    outputs: *const u8,
}

#[repr(C)]
struct Tensor {
    others: [u64; 31],
    data: *const u8,
    name: [u8; 8],
}

fn set_tensor(from: &[u8], data: *const u8) {
    let tensor = Tensor { others: [0; 31], data: tagged(data), name: *b"weight\0\0" };
    let set = ggml_backend_tensor_set as extern "C" fn(*const Tensor, *const u8, usize, usize);
    black_box(set)(tagged(&tensor), from.as_ptr(), 0, from.len());
}

/// The sequence of each token.
fn sequences(tokens_by_sequence: &[usize]) -> Vec<i32> {
    (0..).zip(tokens_by_sequence).flat_map(|(sequence, &tokens)| vec![sequence; tokens]).collect()
}

/// Maps memory where Android's runtime has its heap.
fn map_java_heap() -> *const u8 {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
    let (wanted, access) =
        (ptr::without_provenance_mut(0x12c0_0000), libc::PROT_READ | libc::PROT_WRITE);
    // SAFETY: the flags make the call fail rather than replace a mapping.
    assert_eq!(unsafe { libc::mmap(wanted, 64 << 20, access, flags, -1, 0) }, wanted);
    wanted.cast()
}

fn decode(tokens_by_sequence: &[usize], as_embeddings: bool) {
    let work = &mut || sleep(Duration::from_millis(STEP_MS.load(Relaxed) as u64));
    decode_with(tokens_by_sequence, as_embeddings, work);
}

fn decode_with(tokens_by_sequence: &[usize], as_embeddings: bool, work: &mut dyn FnMut()) {
    let (token_ids, embeddings) = match as_embeddings {
        true => (ptr::null(), ptr::dangling()),
        false => (ptr::dangling(), ptr::null()),
    };
    let sequences = sequences(tokens_by_sequence);
    let pointers = Vec::from_iter(sequences.iter().map(|id| tagged(id)));
    let batch = Batch {
        tokens: sequences.len() as i32,
        token_ids,
        embeddings,
        positions_and_counts: [ptr::null(); 2],
        // A batch of one sequence may leave them out.
        sequences: if tokens_by_sequence.len() > 1 {
            tagged(pointers.as_ptr())
        } else {
            ptr::null()
        },
        outputs: ptr::null(),
    };
    black_box(llama_decode as Decode)(&mut Context { work }, batch);
    black_box(&pointers);
}

fn process(fill: impl FnOnce(*const u8)) {
    process_with(fill, &mut || ());
}

fn process_with(fill: impl FnOnce(*const u8), work: &mut dyn FnMut()) {
    const DECODE: i32 = 1;
    static BATCH: u8 = 0;
    black_box(llama_batch_ext_clear as Add)(&BATCH, 0);
    fill(&BATCH);
    black_box(llama_process as extern "C" fn(&mut Context, i32, *const u8))(
        &mut Context { work },
        DECODE,
        &BATCH,
    );
    black_box(());
}

/// The bodies differ so that the linker does not fold them into one.
macro_rules! exported {
    ($($name:ident($($parameter:ident: $type:ty),*);)*) => {$(
        #[unsafe(no_mangle)]
        #[inline(never)]
        extern "C" fn $name($($parameter: $type),*) {
            black_box((stringify!($name), $($parameter),*));
        }
    )*};
}

exported! {
    llama_model_load_from_file();
    llama_batch_ext_clear(batch: *const u8, unused: i32);
    llama_batch_ext_add_token(batch: *const u8, sequence: i32);
    llama_batch_ext_add_embd(batch: *const u8, sequence: i32);
    llama_memory_clear();
    mtmd_encode();
    ATrace_beginSection(name: *const std::ffi::c_char);
    ATrace_endSection();
    atrace_begin_body(name: *const std::ffi::c_char);
    atrace_end_body();
    ggml_backend_tensor_set(tensor: *const Tensor, from: *const u8, offset: usize, bytes: usize);
    llama_advance(context: *const u8, tokens: i32);
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn llama_decode(context: &mut Context, batch: Batch) {
    (context.work)();
    black_box(batch);
}

/// What a step does.
struct Context<'work> {
    work: &'work mut dyn FnMut(),
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn llama_process(context: &mut Context, kind: i32, batch: *const u8) {
    (context.work)();
    black_box((kind, batch));
}

/// As in llama.cpp, one known function calls another.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn mtmd_encode_chunk() {
    mtmd_encode();
    black_box(());
}

#[inline(never)]
fn tick() {
    black_box("tick");
}
