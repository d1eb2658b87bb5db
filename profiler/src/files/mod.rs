//! Reading people's text files, writing outputs, and writing to the terminal.

pub mod input;
mod kind;
pub mod output;
pub mod suffix;
pub mod terminal;
