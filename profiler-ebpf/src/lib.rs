//! The types that faultscope shares with its kernel programs.
//!
//! This crate is internal to faultscope: its items change with the programs that use them.

#![no_std]
#![doc(hidden)]

pub mod control;
pub mod records;
pub mod rhythm;
