//! The tensor core. Activations are small `f32` matrices; weights stay in their file's encoding.

pub mod activation;
mod attention;
mod encoding;
mod layers;
mod matrix;
mod planes;
mod simd;
mod view;
mod weight;

pub use attention::{Heads, attend};
pub use encoding::Encoding;
pub use layers::{LayerNorm, Linear, RmsNorm};
pub use matrix::Matrix;
pub use planes::{Conv, GroupNorm, Planes};
pub use view::View;
pub use weight::Weight;
