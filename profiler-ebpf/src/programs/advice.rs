//! Filters the `madvise` calls on a model, since an engine may make one for each page.

use faultscope_ebpf::control::Control;

use crate::threads::Current;

const RANDOM: u32 = 1;
const DONTNEED: u32 = 4;
const COLD: u32 = 20;
const PAGEOUT: u32 = 21;
const POPULATE_READ: u32 = 22;
const POPULATE_WRITE: u32 = 23;

/// The address range that covers all pages that a thread has aged or dropped in one span.
#[repr(C)]
pub struct Aged {
    span: u64,
    start: u64,
    end: u64,
}

impl Aged {
    /// Spans are counted from 1.
    pub const NONE: Self = Self { span: 0, start: 0, end: 0 };

    /// Returns whether the range grew.
    #[inline(always)]
    fn enclose(&mut self, span: u64, start: u64, end: u64) -> bool {
        if self.span != span {
            *self = Self { span, start, end };
            return true;
        }
        let is_new = start < self.start || end > self.end;
        (self.start, self.end) = (self.start.min(start), self.end.max(end));
        is_new
    }
}

#[inline(always)]
pub fn is_notable(control: &Control, current: Current, arguments: &[u64; 6]) -> bool {
    let (start, end) = (arguments[0], arguments[0].wrapping_add(arguments[1]));
    match arguments[2] as u32 {
        RANDOM | POPULATE_READ | POPULATE_WRITE => true,
        DONTNEED | COLD | PAGEOUT => current
            .state()
            .is_some_and(|thread| thread.aged.enclose(control.span.get(), start, end)),
        _ => false,
    }
}
