//! A running app's ATrace sections, found by probing the functions that begin and end them.

use std::collections::HashMap;

use faultscope_engines::name;
use faultscope_phases::{
    Cue, Slices,
    marks::{PhaseRule, Rules},
};

use super::backend::Registers;

/// Each function that begins a section, with the one that ends it. The NDK's are called whether
/// or not atrace is on. While it is, they call libcutils', and so does Java's `Trace`.
pub const FUNCTIONS: [[&str; 2]; 2] =
    [["ATrace_beginSection", "ATrace_endSection"], ["atrace_begin_body", "atrace_end_body"]];

/// Indices into [`FUNCTIONS`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SectionFunction {
    pub pair: usize,
    pub ends: bool,
}

pub struct Sections {
    rules: Rules,
    slices: Slices,
    /// By thread: the name's address, if its last call began a section through the NDK.
    begun_by_ndk: HashMap<u32, u64>,
}

impl Sections {
    pub fn new(phases: Vec<PhaseRule>) -> Self {
        let (slices, begun_by_ndk) = Default::default();
        Self { rules: Rules { phases, pid: None }, slices, begun_by_ndk }
    }

    pub fn called(
        &mut self,
        tid: u32,
        function: SectionFunction,
        registers: &Registers,
    ) -> Option<Cue> {
        let (address, earlier) = (registers.arguments[0], self.begun_by_ndk.remove(&tid));
        if function.ends {
            return self.slices.end(tid);
        }
        if function.pair == 0 {
            self.begun_by_ndk.insert(tid, address);
        } else if earlier == Some(address) {
            // The NDK is forwarding the same section to libcutils. Its end will be hit twice too.
            return self.slices.begin(tid, None);
        }
        let mut bytes = [0; name::MAX_BYTES];
        let length = registers.read(tid, address, &mut bytes);
        let name = bytes[..length].split(|&byte| byte == 0).next().unwrap_or_default();
        self.slices.begin(tid, self.rules.slice(String::from_utf8_lossy(name).trim()).as_ref())
    }
}
