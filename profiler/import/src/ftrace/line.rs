//! The columns of an event's line. The columns before the time vary, and a task's name may hold
//! anything, so the time is found first.

pub struct Line<'a> {
    /// The task, and perhaps its process, CPU and flags.
    context: &'a str,
    pub time_ns: u64,
    /// Whether the event's name has a group before it, as in perf's `filemap:`.
    pub has_group: bool,
    pub event: &'a str,
    pub body: &'a str,
}

impl<'a> Line<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        if text.starts_with("# ") {
            return None;
        }
        let mut colons = memchr::memchr_iter(b':', text.as_bytes());
        colons.find_map(|colon| Self::split(&text[..colon], &text[colon + 1..]))
    }

    fn split(before: &'a str, after: &'a str) -> Option<Self> {
        let digits = before.bytes().rev().take_while(|byte| matches!(byte, b'0'..=b'9' | b'.'));
        let (context, time) = before.split_at(before.len() - digits.count());
        if !context.is_empty() && !context.ends_with(char::is_whitespace) {
            return None;
        }
        let time_ns = nanoseconds(time)?;
        let (mut name, mut body) = first_word(after);
        // perf may print the sample's period.
        if name.bytes().all(|byte| byte.is_ascii_digit()) {
            (name, body) = first_word(body);
        }
        let name = name.strip_suffix(':').or(name.starts_with("PERF_RECORD").then_some(name))?;
        let event = name.rsplit(':').next()?;
        Some(Self { context, time_ns, has_group: event != name, event, body })
    }

    /// Reads the thread id from `name-TID`, or from perf's `name TID` and `name PID/TID`. Returns 0
    /// when the id was not printed.
    pub fn tid(&self) -> u32 {
        let mut task = self.context;
        if let Some((before, after)) = task.rsplit_once('[')
            && after.split_once(']').is_some_and(|(cpu, _)| cpu.trim().parse::<i32>().is_ok())
        {
            task = before.trim_end();
            if let Some((before, _process)) =
                task.strip_suffix(')').and_then(|t| t.rsplit_once('('))
            {
                task = before;
            }
        }
        let last_number = |word: &str| word.rsplit(['-', '/']).next()?.parse().ok();
        task.split_whitespace().rev().find_map(last_number).unwrap_or(0)
    }
}

fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim_start())
}

/// Parses seconds with three to nine decimals. Clocks that count ticks print no point.
fn nanoseconds(text: &str) -> Option<u64> {
    let (seconds, decimals) =
        text.split_once('.').filter(|(_, decimals)| (3..=9).contains(&decimals.len()))?;
    let fraction = decimals.parse::<u64>().ok()? * 10u64.pow(9 - decimals.len() as u32);
    seconds.parse::<u64>().ok()?.checked_mul(1_000_000_000)?.checked_add(fraction)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_thread_and_time_are_found_in_every_layout() {
        for start in [
            "  engine-42      [001] ..... 12.500000:",
            "engine-42 (   40) [001] d..1 12.500000:",
            "\t<...>-42 (-----) [001] 12.500000:",
            "a b:c [7] (d)-42 (-------) [001] .... 12.500000:",
            "pool 1.250: x-42 [001] 12.500000000:",
            "buffer: engine-42 1d..1 12.500000:",
            "in:pool-3 7    42 [001]    12.500000:",
            "engine 40/42 [001] 12.500000:          1",
            "engine 42 12.500000:",
        ] {
            let text = format!("{start} group:event:    body: 1.234: x:");
            let line = Line::parse(&text).expect(start);
            let found = (line.tid(), line.time_ns, line.event, line.body);
            assert_eq!(found, (42, 12_500_000_000, "event", "body: 1.234: x:"), "{start}");
        }
    }
}
