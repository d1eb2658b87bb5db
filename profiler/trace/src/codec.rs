//! Encodes each event as a record: a kind, a length and varint fields, delta-coded where that makes
//! them small. The length lets a reader skip kinds and trailing fields that it does not know.

use super::{
    CpuSample, Event, EventKind, Extent, Fault, FileId, Place, StackUse, Wait, WaitKind, Work,
};

const FAULT: u8 = 1;
const INSERTED: u8 = 2;
const EVICTED: u8 = 3;
const WAIT: u8 = 4;
const FACT: u8 = 5;
const CPU: u8 = 6;

const MAJOR: u64 = 1;
const BLOCKED: u64 = 2;
const IN_MODEL: u64 = 4;
const UNTIMED: u64 = 8;
const SWAPPED: u64 = 16;
const WITH_STACK: u64 = 32;
const ON_COPY: u64 = 64;

const IN_WEIGHTS: u64 = 1;
const IN_HEAP: u64 = 2;
const SPINNING: u64 = 3;
/// A sample's first field has its kind of work in this many low bits, and its timer above them.
const WORK_BITS: u32 = 3;

/// Most byte counts are multiples of this, whatever the machine's page size.
const GRAIN: i64 = 4096;

/// The previous values, to which deltas are relative. Each chunk starts with a new `Codec`.
#[derive(Default)]
pub struct Codec {
    time_ns: u64,
    tid: u64,
    /// The last file offset, indexed by record kind.
    offsets: [u64; CPU as usize + 1],
    heap_block: u64,
    fields: Vec<u8>,
}

/// The input is not a valid record.
#[derive(Debug)]
pub struct Malformed;

impl Codec {
    pub fn encode(&mut self, event: &Event, out: &mut Vec<u8>) {
        self.fields.clear();
        put_signed(&mut self.fields, advance(&mut self.time_ns, event.time_ns));
        let kind = match &event.kind {
            EventKind::Fault(fault) => self.put_fault(fault),
            EventKind::Inserted(extent) => self.put_extent(INSERTED, extent),
            EventKind::Evicted(extent) => self.put_extent(EVICTED, extent),
            EventKind::Wait(wait) => self.put_wait(wait),
            EventKind::Cpu(sample) => self.put_sample(sample),
            EventKind::Fact(fact) => {
                serde_json::to_writer(&mut self.fields, fact).expect("facts have only string keys");
                FACT
            }
        };
        out.push(kind);
        put(out, self.fields.len() as u64);
        out.extend_from_slice(&self.fields);
    }

    /// Consumes one record. Returns `None` for an unknown kind, and with `facts_only` for all but
    /// facts. Skipped records leave the deltas stale, so `facts_only` must not change in a chunk.
    pub fn decode(
        &mut self,
        input: &mut &[u8],
        facts_only: bool,
    ) -> Result<Option<Event>, Malformed> {
        let kind = *input.split_off_first().ok_or(Malformed)?;
        let length = usize::try_from(take(input)?).map_err(|_| Malformed)?;
        let fields = &mut input.split_off(..length).ok_or(Malformed)?;
        self.time_ns = self.time_ns.wrapping_add_signed(take_signed(fields)?);
        let kind = match kind {
            FACT => EventKind::Fact(serde_json::from_slice(fields).map_err(|_| Malformed)?),
            _ if facts_only => return Ok(None),
            FAULT => EventKind::Fault(self.take_fault(fields)?),
            INSERTED => EventKind::Inserted(self.take_extent(kind, fields)?),
            EVICTED => EventKind::Evicted(self.take_extent(kind, fields)?),
            WAIT => EventKind::Wait(self.take_wait(fields)?),
            CPU => EventKind::Cpu(self.take_sample(fields)?),
            _ => return Ok(None),
        };
        Ok(Some(Event { time_ns: self.time_ns, kind }))
    }

    fn put_fault(&mut self, fault: &Fault) -> u8 {
        let flags = bit(fault.major, MAJOR)
            | bit(fault.blocked, BLOCKED)
            | bit(fault.place.is_some(), IN_MODEL)
            | bit(fault.latency_ns.is_none(), UNTIMED)
            | bit(fault.swapped, SWAPPED)
            | bit(fault.stack.is_some(), WITH_STACK)
            | bit(fault.copy_of.is_some(), ON_COPY);
        self.put_timed(flags, fault.tid, fault.latency_ns.unwrap_or(0));
        if let Some(place) = fault.place {
            self.put_place(FAULT, place);
        }
        if let Some(stack) = fault.stack {
            put(&mut self.fields, stack.id.into());
            put_bytes(&mut self.fields, stack.loaded_bytes as i64);
        }
        if let Some(place) = fault.copy_of {
            self.put_place(FAULT, place);
        }
        FAULT
    }

    fn take_fault(&mut self, fields: &mut &[u8]) -> Result<Fault, Malformed> {
        let (flags, tid, latency_ns) = self.take_timed(fields)?;
        Ok(Fault {
            tid,
            latency_ns: (flags & UNTIMED == 0).then_some(latency_ns),
            major: flags & MAJOR != 0,
            blocked: flags & BLOCKED != 0,
            place: (flags & IN_MODEL != 0).then(|| self.take_place(FAULT, fields)).transpose()?,
            swapped: flags & SWAPPED != 0,
            stack: (flags & WITH_STACK != 0).then(|| take_stack(fields)).transpose()?,
            copy_of: (flags & ON_COPY != 0).then(|| self.take_place(FAULT, fields)).transpose()?,
        })
    }

    fn put_wait(&mut self, wait: &Wait) -> u8 {
        self.put_timed(bit(wait.blocked, BLOCKED), wait.tid, wait.duration_ns);
        put(&mut self.fields, wait.kind as u64);
        self.put_extent(WAIT, &wait.extent)
    }

    fn take_wait(&mut self, fields: &mut &[u8]) -> Result<Wait, Malformed> {
        let (flags, tid, duration_ns) = self.take_timed(fields)?;
        let kind = *WaitKind::ALL.get(take(fields)? as usize).ok_or(Malformed)?;
        let extent = self.take_extent(WAIT, fields)?;
        Ok(Wait { tid, kind, duration_ns, blocked: flags & BLOCKED != 0, extent })
    }

    fn put_sample(&mut self, sample: &CpuSample) -> u8 {
        let work = match sample.work {
            Work::Other => 0,
            Work::Weights(_) => IN_WEIGHTS,
            Work::Heap { .. } => IN_HEAP,
            Work::Spinning => SPINNING,
        };
        self.put_timed(u64::from(sample.timer) << WORK_BITS | work, sample.tid, sample.period_ns);
        match sample.work {
            Work::Weights(place) => self.put_place(CPU, place),
            Work::Heap { block } => {
                put_signed(&mut self.fields, advance(&mut self.heap_block, block))
            }
            Work::Spinning | Work::Other => {}
        }
        CPU
    }

    fn take_sample(&mut self, fields: &mut &[u8]) -> Result<CpuSample, Malformed> {
        let (flags, tid, period_ns) = self.take_timed(fields)?;
        let work = match flags % (1 << WORK_BITS) {
            IN_WEIGHTS => Work::Weights(self.take_place(CPU, fields)?),
            IN_HEAP => {
                self.heap_block = self.heap_block.wrapping_add_signed(take_signed(fields)?);
                Work::Heap { block: self.heap_block }
            }
            SPINNING => Work::Spinning,
            _ => Work::Other,
        };
        // No timer is set for so long, and the limit keeps sums of periods from overflowing.
        let period_ns = u32::try_from(period_ns).map_err(|_| Malformed)?.into();
        Ok(CpuSample { tid, period_ns, timer: (flags >> WORK_BITS) as u8, work })
    }

    fn put_timed(&mut self, flags: u64, tid: u32, duration_ns: u64) {
        put(&mut self.fields, flags);
        put_signed(&mut self.fields, advance(&mut self.tid, tid.into()));
        put(&mut self.fields, duration_ns);
    }

    fn take_timed(&mut self, fields: &mut &[u8]) -> Result<(u64, u32, u64), Malformed> {
        let flags = take(fields)?;
        self.tid = self.tid.wrapping_add_signed(take_signed(fields)?);
        Ok((flags, self.tid as u32, take(fields)?))
    }

    fn put_extent(&mut self, kind: u8, extent: &Extent) -> u8 {
        self.put_place(kind, Place { file: extent.file, offset: extent.offset });
        put_bytes(&mut self.fields, extent.length as i64);
        self.offsets[kind as usize] = extent.range().end;
        kind
    }

    fn take_extent(&mut self, kind: u8, fields: &mut &[u8]) -> Result<Extent, Malformed> {
        let Place { file, offset } = self.take_place(kind, fields)?;
        let extent = Extent { file, offset, length: take_bytes(fields)? as u64 };
        self.offsets[kind as usize] = extent.range().end;
        Ok(extent)
    }

    fn put_place(&mut self, kind: u8, place: Place) {
        put(&mut self.fields, place.file.into());
        put_bytes(&mut self.fields, advance(&mut self.offsets[kind as usize], place.offset));
    }

    fn take_place(&mut self, kind: u8, fields: &mut &[u8]) -> Result<Place, Malformed> {
        let file = FileId::try_from(take(fields)?).map_err(|_| Malformed)?;
        let offset = &mut self.offsets[kind as usize];
        *offset = offset.wrapping_add_signed(take_bytes(fields)?);
        Ok(Place { file, offset: *offset })
    }
}

fn take_stack(fields: &mut &[u8]) -> Result<StackUse, Malformed> {
    Ok(StackUse { id: take(fields)? as u32, loaded_bytes: take_bytes(fields)? as u64 })
}

fn bit(set: bool, flag: u64) -> u64 {
    if set { flag } else { 0 }
}

fn advance(previous: &mut u64, next: u64) -> i64 {
    next.wrapping_sub(std::mem::replace(previous, next)) as i64
}

fn put(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

fn take(input: &mut &[u8]) -> Result<u64, Malformed> {
    let mut value = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = *input.split_off_first().ok_or(Malformed)?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(Malformed)
}

fn put_signed(out: &mut Vec<u8>, value: i64) {
    put(out, ((value << 1) ^ (value >> 63)) as u64);
}

fn take_signed(input: &mut &[u8]) -> Result<i64, Malformed> {
    take(input).map(|value| (value >> 1) as i64 ^ -((value & 1) as i64))
}

/// The low bit says whether the rest counts grains or bytes.
fn put_bytes(out: &mut Vec<u8>, bytes: i64) {
    put_signed(out, if bytes % GRAIN == 0 { (bytes / GRAIN) << 1 | 1 } else { bytes << 1 });
}

fn take_bytes(input: &mut &[u8]) -> Result<i64, Malformed> {
    let value = take_signed(input)?;
    Ok(if value & 1 == 1 { (value >> 1).wrapping_mul(GRAIN) } else { value >> 1 })
}
