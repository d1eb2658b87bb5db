//! The engine's threads were ready to run, and other work or a quota kept them from it.

use faultscope_text::units::{Nanos, count};

use super::{
    burden::{self, Stretch, percent},
    remedies::{Remedy, Settings},
};
use crate::measure::{Finding, Report, TimeAccount};

/// A thread counts as having a CPU, or as wanting one, from this share of the time on.
const MOST_OF_A_CPU: f64 = 0.7;
/// About three times what the pager takes on a server's core, to allow for a phone's.
const MOST_CPU_NS_TO_LOAD_A_BYTE: u64 = 1;

pub fn find_starved(report: &Report) -> Option<Finding> {
    let (stretch, work) = (burden::heaviest(report, starved_ns)?, report.work_account());
    let loaded = report.working_rows().filter_map(|row| row.measures.counts.loaded_bytes);
    if may_wait_for_loaders(&work, loaded.fold(0, u64::saturating_add)) {
        return None;
    }
    starved(&stretch, &work, Settings::of(report))
}

/// Heavy paging takes CPUs too, for the kernel's threads and for faultscope, and is the cause then.
pub fn starved_ns(account: &TimeAccount) -> Option<u64> {
    let paging_ns = account.storage_ns.unwrap_or(0) + account.swap_ns.unwrap_or(0);
    account.cpu_wait_ns.filter(|&ns| ns >= paging_ns)
}

/// Whether loading these bytes can explain all of the waiting for a CPU. Whatever reads ahead of
/// the engine, such as the pager, spares it the wait for storage but competes for its CPUs.
pub fn may_wait_for_loaders(account: &TimeAccount, loaded_bytes: u64) -> bool {
    account.cpu.waiting_ns < loaded_bytes.saturating_mul(MOST_CPU_NS_TO_LOAD_A_BYTE)
}

pub fn find_quota(report: &Report) -> Option<Finding> {
    let stretch = burden::heaviest(report, |account| account.quota_ns)?;
    quota(&stretch, &report.work_account(), report.cpu_quota)
}

/// `work` is all the work, of which `stretch` is the part that suffered most.
pub fn starved(stretch: &Stretch, work: &TimeAccount, settings: Settings) -> Option<Finding> {
    let (account, cost_ns) = (&stretch.account, work.cpu_wait_ns?);
    let [had, wanted] = cpus(account);
    let message = format!(
        "In {}, the engine waited for a CPU {} of its {}: its threads had {had:.1} CPUs, and could have used {wanted:.1}.",
        stretch.name,
        percent(account.cpu_wait_ns?, account.busy_ns()),
        Nanos(account.busy_ns()),
    );
    let threads = whole(had);
    let (advice, gain_ns) = match threads < whole(wanted) {
        true => {
            let advice = format!(
                "Give it {}, or use {}",
                count(whole(wanted), "free CPU"),
                count(threads, "thread")
            );
            // With no thread left waiting, none spins for one.
            let left_ns = work.useful_cpu_ns as f64 / had.min(threads as f64);
            let gain_ns = work.weights_ns.map(|_| {
                (cost_ns + work.computing_ns() + work.fault_ns.unwrap_or(0))
                    .saturating_sub(left_ns as u64)
            });
            (settings.advise(&advice, Remedy::FewerThreads, Some(threads)), gain_ns)
        }
        false => (
            "Stop what else runs on its CPU; the system's `top` shows it.".to_owned(),
            Some(cost_ns),
        ),
    };
    let finding = Finding::new("cpu-starved", message, advice)
        .costing(cost_ns)
        .gaining(gain_ns.filter(|&ns| ns > 0));
    Some(
        finding
            .with("cpu_wait_ns", account.cpu.waiting_ns)
            .with("cpu_ns", account.cpu.running_ns)
            .with("threads", threads),
    )
}

pub fn quota(stretch: &Stretch, work: &TimeAccount, quota_cpus: Option<f64>) -> Option<Finding> {
    let (account, cost_ns) = (&stretch.account, work.quota_ns?);
    let message = format!(
        "In {}, the engine was stopped {} of its {}, having used up its cgroup's quota of {:.2} CPUs.",
        stretch.name,
        percent(account.quota_ns?, account.busy_ns()),
        Nanos(account.busy_ns()),
        quota_cpus?,
    );
    let wanted = whole(cpus(account)[1]).max((quota_cpus?.floor() + 1.0) as u64);
    let advice = format!(
        "Raise the quota to {}, as the container's or the service's CPU limit.",
        count(wanted, "CPU")
    );
    Some(
        Finding::new("cpu-quota", message, advice)
            .costing(cost_ns)
            .gaining(cost_ns)
            .with("cpus", wanted),
    )
}

/// How many CPUs the threads had, and how many they could have used, while they were not asleep.
/// A wait for storage is no sleep, since the other threads may spin through it.
fn cpus(account: &TimeAccount) -> [f64; 2] {
    let (running_ns, waiting_ns) = (account.cpu.running_ns as f64, account.cpu.waiting_ns as f64);
    let awake_ns =
        account.busy_ns().saturating_sub(account.unexplained_ns).max(account.busy_ns() / 2).max(1)
            as f64;
    [running_ns / awake_ns, (running_ns + waiting_ns) / awake_ns]
}

fn whole(cpus: f64) -> u64 {
    ((cpus + 1.0 - MOST_OF_A_CPU) as u64).max(1)
}
