//! Text to image: `load`, `text-encode`, `denoise`, `image-decode`.

mod blocks;
mod clip;
mod schedule;
mod unet;
mod vae;

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use clip::TextEncoder;
use schedule::Step;
use unet::Unet;

use crate::args::ImageArgs;
use crate::progress::Progress;
use crate::random::Random;
use crate::settings::Settings;
use crate::store::Store;
use crate::tensor::{Matrix, Planes};
use crate::tokenizer::Tokenizer;

const LATENT_CHANNELS: usize = 4;

pub fn run(args: &ImageArgs, progress: &mut Progress, output: &mut dyn Write) -> Result<()> {
    ensure!(args.guidance.is_finite(), "--guidance must be a number, such as 7.5");
    progress.phase("load");
    let folder = &args.model.path;
    let index = Settings::read(folder, "model_index.json")?;
    index.require_architecture("_class_name", "StableDiffusionPipeline", "image")?;
    let settings = |part| Settings::read(&folder.join(part), "config.json");
    let unet_settings = settings("unet")?;
    unet::check_variant(&unet_settings)?;
    let scheduler = Settings::read(&folder.join("scheduler"), "scheduler_config.json")?;
    let steps = schedule::steps(&scheduler, args.steps)?;

    let open = |part, stem| Store::safetensors(&folder.join(part), stem, args.model.access);
    let text_store = open("text_encoder", "model")?;
    let unet_store = open("unet", "diffusion_pytorch_model")?;
    let vae_store = open("vae", "diffusion_pytorch_model")?;
    let text_encoder = TextEncoder::new(text_store.root(), &settings("text_encoder")?)?;
    let unet = Unet::new(unet_store.root(), &unet_settings, text_encoder.width())?;
    let decoder = vae::Decoder::new(vae_store.root(), &settings("vae")?)?;
    let unit = decoder.upscale_factor() * unet.downscale_factor();
    ensure!(args.size.is_multiple_of(unit), "--size must be a multiple of {unit} for this model");
    // Classifier-free guidance also runs an empty prompt. Batched, the two share each UNet scan.
    let prompts: &[&str] = if args.guidance > 1.0 { &["", &args.prompt] } else { &[&args.prompt] };
    let tokens = text_encoder.tokenize(&Tokenizer::clip(&folder.join("tokenizer"))?, prompts)?;
    let unwritable = || format!("cannot write {}; choose another --output", args.output.display());
    check_writable(&args.output).with_context(unwritable)?;

    progress.phase("text-encode");
    progress.token_step(tokens.len());
    let prompt = text_encoder.forward(tokens)?;

    progress.phase("denoise");
    let mut latents = initial_noise(args.size / decoder.upscale_factor(), args.seed);
    for step in steps {
        progress.step();
        denoise(&unet, &mut latents, &step, &prompt, args.guidance);
    }

    progress.phase("image-decode");
    progress.step();
    let picture = decoder.forward(latents);
    progress.idle();

    save(&picture, &args.output).with_context(unwritable)?;
    let generated = index.or("_generated_weights", false)?;
    let note = if generated { " (noise: this model's weights are generated)" } else { "" };
    Ok(writeln!(output, "{}{note}", args.output.display())?)
}

/// Checks the output path before minutes of work, without truncating an older picture there.
fn check_writable(path: &Path) -> Result<()> {
    match path.symlink_metadata() {
        Ok(entry) if entry.is_symlink() => bail!("it is a symbolic link; name the file itself"),
        Ok(entry) => {
            let mut file = File::options().read(true).append(true).open(path)?;
            let mut magic = [0; 4];
            ensure!(
                entry.len() == 0 || file.read_exact(&mut magic).is_ok() && magic == *b"\x89PNG",
                "it exists and is not a PNG picture; choose another path"
            );
        }
        Err(_) => File::create_new(path).and_then(|_| std::fs::remove_file(path))?,
    }
    Ok(())
}

fn initial_noise(side: usize, seed: u64) -> Planes {
    let mut random = Random::new(seed);
    let pixels = Matrix::from_fn(side * side, LATENT_CHANNELS, |_, _| random.normal());
    Planes { height: side, width: side, pixels }
}

fn denoise(unet: &Unet, latents: &mut Planes, step: &Step, prompt: &Matrix, guidance: f32) {
    let mut batch = latents.clone();
    if guidance > 1.0 {
        batch.pixels.append_rows(&latents.pixels);
    }
    let mut noise = unet.forward(&batch, step.timestep, prompt).pixels.data;
    let (noise, prompted) = noise.split_at_mut(latents.pixels.data.len());
    for (noise, prompted) in noise.iter_mut().zip(prompted) {
        *noise += guidance * (*prompted - *noise);
    }
    step.denoise(&mut latents.pixels.data, noise);
}

fn save(picture: &Planes, path: &Path) -> Result<()> {
    let level = |value: &f32| ((value + 1.0) * 127.5).round() as u8;
    let levels: Vec<u8> = picture.pixels.data.iter().map(level).collect();
    let (mut encoded, side) = (Vec::new(), picture.width as u32);
    let mut encoder = png::Encoder::new(&mut encoded, side, side);
    encoder.set_color(png::ColorType::Rgb);
    encoder.set_compression(png::Compression::Fast);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&levels)?;
    writer.finish()?;
    let mut options = File::options();
    options.write(true).create(true).truncate(true).custom_flags(libc::O_NOFOLLOW);
    Ok(options.open(path)?.write_all(&encoded)?)
}
