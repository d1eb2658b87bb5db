//! The command line of `faultscope run`.

use std::path::PathBuf;

use clap::builder::RangedU64ValueParser as Ranged;
use clap::{Args, Subcommand, ValueEnum};

const EXAMPLES: &str = "\
Examples:
  faultscope run text --model model.gguf --prompt \"Once upon a time\" --tokens 32
  faultscope run vision --model SmolVLM-256M-Instruct --image photo.jpg
  faultscope run audio --model whisper-tiny --audio speech.wav
  faultscope run image --model stable-diffusion-v1-5 --prompt \"a lighthouse\" -o out.png
  faultscope trace --cold -- faultscope run text --model model.gguf --load read";

/// Run a model from a memory map, marking each phase for the profiler
#[derive(Args, Debug)]
#[command(after_help = EXAMPLES)]
pub struct RunArgs {
    #[command(subcommand)]
    pub(crate) workload: Workload,
}

#[derive(Subcommand, Debug)]
pub enum Workload {
    /// Continue a text with a Llama model, from a GGUF file or a Hugging Face folder
    #[command(after_help = EXAMPLES)]
    Text(TextArgs),
    /// Answer a question about a picture with SmolVLM, from a Hugging Face folder
    #[command(after_help = EXAMPLES)]
    Vision(VisionArgs),
    /// Transcribe speech with Whisper, from a Hugging Face folder
    #[command(after_help = EXAMPLES)]
    Audio(AudioArgs),
    /// Draw a picture with Stable Diffusion 1.x, from a diffusers folder
    #[command(after_help = EXAMPLES)]
    Image(ImageArgs),
}

impl Workload {
    pub fn model(&self) -> &ModelArgs {
        match self {
            Workload::Text(args) => &args.model,
            Workload::Vision(args) => &args.model,
            Workload::Audio(args) => &args.model,
            Workload::Image(args) => &args.model,
        }
    }
}

#[derive(Args, Debug)]
pub struct ModelArgs {
    /// The model's file or folder
    #[arg(short = 'm', long = "model")]
    pub path: PathBuf,
    #[command(flatten)]
    pub access: Access,
    /// Threads to compute with [default: one for each core]
    #[arg(short, long, value_name = "N", value_parser = Ranged::<usize>::new().range(1..=1024))]
    pub threads: Option<usize>,
}

#[derive(Args, Clone, Copy, Debug, Default)]
pub struct Access {
    /// How to load the weights: map the file, or read it
    #[arg(long, value_name = "HOW", value_enum, default_value_t)]
    pub load: Load,
    /// The access pattern to advise to the kernel (madvise, fadvise), which sets its readahead
    #[arg(long, value_name = "PATTERN", value_enum, default_value_t)]
    pub advise: Advise,
}

#[derive(ValueEnum, Clone, Copy, Debug, Default, PartialEq)]
pub enum Load {
    /// Map the file; pages are faulted in on first use
    #[default]
    Mmap,
    /// Map the file and fault it all in (MAP_POPULATE)
    Populate,
    /// Map the file and lock it in memory
    Mlock,
    /// Copy the file into anonymous memory
    Read,
    /// Read the file into anonymous memory, bypassing the page cache (O_DIRECT)
    Direct,
}

#[derive(ValueEnum, Clone, Copy, Debug, Default, PartialEq)]
pub enum Advise {
    #[default]
    Normal,
    Sequential,
    Random,
}

#[derive(Args, Clone, Copy, Debug)]
pub struct Length {
    /// The most tokens to generate
    #[arg(short = 'n', long, value_name = "N", default_value_t = 32)]
    #[arg(value_parser = Ranged::<usize>::new().range(1..=1 << 24))]
    pub tokens: usize,
    /// Never choose the end-of-text token, so that every run has the same length
    #[arg(long)]
    pub ignore_eos: bool,
}

#[derive(Args, Debug)]
pub struct TextArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    /// The text to continue; no chat template is added
    #[arg(short, long, value_name = "TEXT", default_value = "Once upon a time")]
    pub prompt: String,
    #[command(flatten)]
    pub length: Length,
}

#[derive(Args, Debug)]
pub struct VisionArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    /// A PNG or JPEG picture
    #[arg(long, value_name = "FILE")]
    pub image: PathBuf,
    /// The question
    #[arg(short, long, value_name = "TEXT", default_value = "Describe this image.")]
    pub prompt: String,
    #[command(flatten)]
    pub length: Length,
}

#[derive(Args, Debug)]
pub struct AudioArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    /// A WAV file of integer or float samples, at any rate, with up to 18 channels
    #[arg(long, value_name = "FILE")]
    pub audio: PathBuf,
    /// The spoken language, such as en [default: detected]
    #[arg(long, value_name = "CODE")]
    pub language: Option<String>,
    /// The most tokens to generate for each 30 seconds of sound
    #[arg(short = 'n', long, value_name = "N", default_value_t = 224)]
    #[arg(value_parser = Ranged::<usize>::new().range(1..))]
    pub tokens: usize,
}

#[derive(Args, Debug)]
pub struct ImageArgs {
    #[command(flatten)]
    pub model: ModelArgs,
    /// What to draw
    #[arg(short, long, value_name = "TEXT", default_value = "a lighthouse at dawn")]
    pub prompt: String,
    /// The PNG file to write
    #[arg(short, long, value_name = "FILE", default_value = "image.png")]
    pub output: PathBuf,
    /// Width and height, a multiple of 64
    #[arg(long, value_name = "PIXELS", default_value_t = 512)]
    #[arg(value_parser = Ranged::<usize>::new().range(1..=2048))]
    pub size: usize,
    /// Denoising steps
    #[arg(long, value_name = "N", default_value_t = 20)]
    #[arg(value_parser = Ranged::<usize>::new().range(1..))]
    pub steps: usize,
    /// Guidance scale: how strongly to follow the prompt; 1 halves the work
    #[arg(long, value_name = "SCALE", default_value_t = 7.5)]
    pub guidance: f32,
    /// Seed for the initial noise
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
}
