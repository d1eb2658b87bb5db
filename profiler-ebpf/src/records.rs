//! What the kernel programs write to the ring buffer.

/// Values of [`Header::kind`].
pub mod kind {
    pub const FAULT: u16 = 1;
    pub const INSERTION: u16 = 2;
    pub const EVICTION: u16 = 3;
    pub const SYSCALL: u16 = 4;
    pub const PROBE: u16 = 5;
    pub const STACK: u16 = 6;
    pub const THREAD_BEGAN: u16 = 7;
    pub const THREAD_ENDED: u16 = 8;
    pub const EVICTOR: u16 = 9;
}

/// Bits of [`Header::flags`].
pub mod flag {
    pub const MAJOR: u16 = 1;
    /// The thread went to sleep, as opposed to being preempted, before it was done.
    pub const SLEPT: u16 = 2;
    /// The thread has rung its CPU's doorbell, to be held while the tracer handles the record.
    pub const HELD: u16 = 4;
}

/// Indices of the loss counters.
pub mod loss {
    pub const RING_FULL_FAULT: u32 = 0;
    pub const RING_FULL_CACHE: u32 = 1;
    pub const RING_FULL_CALL: u32 = 2;
    pub const THREAD_TABLE_FULL: u32 = 3;
    /// Duplicate events that were dropped. Nothing is lost, but the kernel's count includes them.
    pub const REPEATED_FAULT: u32 = 4;
    pub const CAUSES: u32 = 5;
}

/// `IntoBytes` does not derive for a struct with padding, which the verifier would reject as
/// uninitialised stack.
macro_rules! record {
    ($item:item) => {
        #[repr(C)]
        #[derive(Clone, Copy)]
        #[cfg_attr(
            not(target_arch = "bpf"),
            derive(zerocopy::FromBytes, zerocopy::Immutable, zerocopy::IntoBytes)
        )]
        $item
    };
}

record! {
    pub struct Header {
        pub kind: u16,
        pub flags: u16,
        /// In the tracer's pid namespace; 0 for a thread outside it.
        pub tid: u32,
        /// `CLOCK_MONOTONIC`, at the end of whatever the record describes.
        pub time_ns: u64,
    }
}

record! {
    pub struct Fault {
        pub header: Header,
        /// 0 when the fault's entry was not seen.
        pub start_ns: u64,
        pub address: u64,
    }
}

record! {
    /// Adjacent pages that entered or left the page cache, with the time of the first of them.
    pub struct Run {
        pub header: Header,
        pub page_index: u64,
        pub pages: u32,
        /// The id that [`Control::files`](crate::control::Control::files) has for it.
        pub file: u32,
    }
}

record! {
    pub struct Syscall {
        pub header: Header,
        pub start_ns: u64,
        pub number: u64,
        pub arguments: [u64; 6],
        pub result: i64,
    }
}

record! {
    /// The registers at a uprobe.
    pub struct Probe {
        pub header: Header,
        pub address: u64,
        pub stack_pointer: u64,
        /// The return address on arm64; x86-64 keeps it on the stack.
        pub link_register: u64,
        pub arguments: [u64; 6],
        /// Copied here, since a thread that is not held may overwrite them before the tracer looks.
        pub stack_top: [u64; 8],
        /// 0 if they could not be read.
        pub has_stack_top: u64,
    }
}

record! {
    /// The task whose evictions follow on this CPU. It may have ended before the tracer reads this.
    pub struct Evictor {
        pub header: Header,
        pub name: [u8; 16],
    }
}

record! {
    pub struct ThreadChange {
        pub header: Header,
        pub pid: u64,
    }
}

record! {
    /// The runs that one CPU is still extending. A run of 0 pages is an empty slot.
    pub struct OpenRuns {
        pub inserted: Run,
        pub evicted: Run,
        /// Set by a program that another may interrupt.
        pub busy: u64,
        /// The `pid_tgid`, in the initial pid namespace, of the task that evicted last.
        pub evictor: u64,
    }
}

pub const STACK_PAGE_BYTES: usize = 4096;
pub const STACK_PAGES: usize = 6;

record! {
    /// A thread's registers at the fault whose record follows. [`STACK_PAGES`] of its stack come
    /// after this, from the start of the page that the stack pointer is in.
    pub struct Stack {
        pub header: Header,
        pub address: u64,
        pub stack_pointer: u64,
        pub frame_pointer: u64,
        pub link_register: u64,
        /// How many of the pages could be read.
        pub pages: u64,
    }
}
