//! When to look at a target that ptrace does not follow, and so cannot be looked at while it stands.

use std::collections::HashMap;

const LOOK_EVERY_NS: u64 = 250_000_000;

#[derive(Default)]
pub struct Lookout {
    last_look_ns: Option<u64>,
    /// By process.
    surveyed_ns: HashMap<u32, u64>,
}

impl Lookout {
    /// Whether the regular look is due. It then counts as taken.
    pub fn takes_look(&mut self, now_ns: u64) -> bool {
        let is_due = self.last_look_ns.is_none_or(|last_ns| now_ns >= last_ns + LOOK_EVERY_NS);
        self.last_look_ns = is_due.then_some(now_ns).or(self.last_look_ns);
        is_due
    }

    /// Whether a change to the process's mappings at `changed_ns` needs a survey, which then counts
    /// as made. One survey covers all the changes that are waiting to be heard of.
    pub fn takes_survey(&mut self, pid: u32, changed_ns: u64, now_ns: u64) -> bool {
        let is_needed = self.surveyed_ns.get(&pid).is_none_or(|&last_ns| last_ns < changed_ns);
        self.surveyed_ns.extend(is_needed.then_some((pid, now_ns)));
        is_needed
    }

    pub fn forget_process(&mut self, pid: u32) {
        self.surveyed_ns.remove(&pid);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_survey_covers_the_changes_before_it_in_its_own_process() {
        let mut lookout = Lookout::default();
        let changes = [(1, 10), (1, 20), (2, 20), (1, 60)];
        let surveys = changes.map(|(pid, changed_ns)| lookout.takes_survey(pid, changed_ns, 50));
        assert_eq!(surveys, [true, false, true, true]);
    }
}
