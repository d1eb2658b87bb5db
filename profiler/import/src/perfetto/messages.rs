//! The few fields of Perfetto's trace format that are read. Text is kept as bytes, since the
//! kernel does not promise UTF-8.

use prost::{Message, bytes::Bytes};

#[derive(Message)]
pub struct Packet {
    #[prost(message, optional, tag = "1")]
    pub bundle: Option<Bundle>,
    #[prost(message, optional, tag = "33")]
    pub config: Option<Config>,
    #[prost(message, optional, tag = "34")]
    pub ftrace_stats: Option<FtraceStats>,
    #[prost(message, optional, tag = "35")]
    pub trace_stats: Option<TraceStats>,
    #[prost(message, optional, tag = "45")]
    pub system: Option<SystemInfo>,
    #[prost(bytes = "bytes", optional, tag = "50")]
    pub deflated_packets: Option<Bytes>,
    #[prost(message, optional, tag = "69")]
    pub service_event: Option<ServiceEvent>,
    #[prost(bytes = "bytes", optional, tag = "133")]
    pub zstd_packets: Option<Bytes>,
}

#[derive(Message)]
pub struct Bundle {
    /// Encoded [`Event`]s, which are decoded one at a time to bound memory.
    #[prost(bytes = "bytes", repeated, tag = "2")]
    pub events: Vec<Bytes>,
    #[prost(bool, tag = "3")]
    pub follows_loss: bool,
}

#[derive(Message)]
pub struct Event {
    #[prost(uint64, tag = "1")]
    pub time_ns: u64,
    #[prost(uint32, tag = "2")]
    pub tid: u32,
    #[prost(message, optional, tag = "3")]
    pub print: Option<Print>,
    #[prost(message, optional, tag = "97")]
    pub insertion: Option<Filemap>,
    #[prost(message, optional, tag = "98")]
    pub eviction: Option<Filemap>,
    #[prost(message, optional, tag = "235")]
    pub new_task: Option<NewTask>,
}

#[derive(Message)]
pub struct NewTask {
    #[prost(uint32, tag = "1")]
    pub tid: u32,
    #[prost(uint64, tag = "3")]
    pub clone_flags: u64,
}

#[derive(Message)]
pub struct Print {
    #[prost(bytes = "bytes", tag = "2")]
    pub text: Bytes,
}

#[derive(Message)]
pub struct Filemap {
    #[prost(uint64, tag = "1")]
    pub frame: u64,
    #[prost(uint64, tag = "2")]
    pub inode: u64,
    #[prost(uint64, tag = "3")]
    pub index: u64,
    #[prost(uint64, tag = "4")]
    pub device: u64,
}

#[derive(Message)]
pub struct Config {
    #[prost(message, repeated, tag = "2")]
    pub sources: Vec<Source>,
}

#[derive(Message)]
pub struct Source {
    #[prost(message, optional, tag = "1")]
    pub config: Option<SourceConfig>,
}

#[derive(Message)]
pub struct SourceConfig {
    #[prost(message, optional, tag = "100")]
    pub ftrace: Option<FtraceConfig>,
}

#[derive(Message)]
pub struct FtraceConfig {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub events: Vec<Bytes>,
}

#[derive(Message)]
pub struct FtraceStats {
    /// The phase is 1 at the start of the trace, and 2 at its end.
    #[prost(int32, tag = "1")]
    pub phase: i32,
    #[prost(message, repeated, tag = "2")]
    pub cpus: Vec<CpuStats>,
    #[prost(bytes = "bytes", repeated, tag = "6")]
    pub unknown_events: Vec<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = "7")]
    pub failed_events: Vec<Bytes>,
}

#[derive(Message)]
pub struct CpuStats {
    #[prost(uint64, tag = "3")]
    pub overrun: u64,
    #[prost(uint64, tag = "4")]
    pub commit_overrun: u64,
    #[prost(uint64, tag = "8")]
    pub dropped: u64,
}

#[derive(Message)]
pub struct TraceStats {
    #[prost(message, repeated, tag = "1")]
    pub buffers: Vec<BufferStats>,
}

#[derive(Message)]
pub struct BufferStats {
    #[prost(uint64, tag = "3")]
    pub chunks_overwritten: u64,
    #[prost(uint64, tag = "18")]
    pub chunks_discarded: u64,
    #[prost(uint64, tag = "19")]
    pub writer_losses: u64,
}

#[derive(Message)]
pub struct ServiceEvent {
    #[prost(bool, tag = "1")]
    pub all_sources_started: bool,
}

#[derive(Message)]
pub struct SystemInfo {
    #[prost(message, optional, tag = "1")]
    pub uname: Option<Uname>,
    #[prost(uint32, optional, tag = "6")]
    pub page_size: Option<u32>,
}

#[derive(Message)]
pub struct Uname {
    #[prost(string, optional, tag = "3")]
    pub release: Option<String>,
    #[prost(string, optional, tag = "4")]
    pub machine: Option<String>,
}
