//! From a trace to its figures, and from those to findings and gates. Nothing here touches the
//! kernel or a model file.

pub mod advice;
pub mod experts;
pub mod gate;
pub mod live;
mod measure;
pub mod sweep;
pub mod sweetspot;

pub use measure::*;
