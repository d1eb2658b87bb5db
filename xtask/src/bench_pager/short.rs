//! Models that do not fit: the pager, as root and as a user, against the kernel.

use anyhow::Result;

use super::{
    DENSE, PROMPTS,
    run::{Machine, Outcome, Way, llama},
};
use crate::spread::{Spread, Targets};

const IMAGE_MODEL: &str = "sd15-seeded";
/// A ratio of speeds below this is a loss, and not noise.
const NO_SLOWER: f64 = 0.97;

/// Runs of the same work at one limit.
pub struct Comparison {
    pub kernel: Vec<Outcome>,
    pub root: Vec<Outcome>,
    user: Vec<Outcome>,
}

/// A figure under the pager, over the kernel's.
struct Ratios {
    root: Spread,
    /// `None` if no user ran.
    user: Option<Spread>,
}

impl Ratios {
    fn medians(&self) -> impl Iterator<Item = f64> {
        [self.root].into_iter().chain(self.user).map(|ratio| ratio.median)
    }
}

impl Comparison {
    /// `command` is given the number of the run.
    fn of(
        machine: &Machine,
        (model, percent): (&str, u64),
        ways: &[Way],
        command: impl Fn(usize, Way) -> String,
    ) -> Result<Self> {
        let limit_bytes = machine.model_bytes(model)? * percent / 100;
        let mut runs = [Vec::new(), Vec::new(), Vec::new()];
        for number in 0..PROMPTS.len() {
            for &way in ways {
                runs[way as usize].push(machine.run_cold(
                    model,
                    limit_bytes,
                    way,
                    &command(number, way),
                )?);
            }
        }
        let [kernel, root, user] = runs;
        Ok(Self { kernel, root, user })
    }

    /// Runs llama.cpp, and checks what must hold at every limit. Returns root's speed-up too.
    pub fn of_llama(
        machine: &Machine,
        (model, percent): (&str, u64),
        with_user: bool,
        targets: &mut Targets,
    ) -> Result<(Self, Spread)> {
        println!("\n{model} at {percent}%");
        let ways = [Way::Kernel, Way::Root, Way::User];
        let ways = if with_user { &ways[..] } else { &ways[..2] };
        // The kernel takes as long for each token, so a few say as much as many.
        let (few, many) = if machine.rate.is_some() { (3, 16) } else { (8, 64) };
        let runs = Self::of(machine, (model, percent), ways, |number, way| {
            llama(model, PROMPTS[number], if way == Way::Kernel { few } else { many })
        })?;
        let gains = runs.show("tokens/s", Outcome::tokens_per_second);
        runs.show("MiB a token", Outcome::mib_per_token);
        let prefill = runs.show("prefill seconds", Outcome::prefill_seconds);
        let first = runs.show("seconds to the first token", |run| run.first_seconds);
        let is_same = |others: &[Outcome]| {
            runs.kernel.iter().zip(others).all(|(own, other)| other.text.starts_with(&own.text))
        };
        let mut check =
            |is_met, target| targets.check(is_met, &format!("{model} at {percent}%, {target}"));
        check(is_same(&runs.root) && is_same(&runs.user), "the same text");
        check(
            prefill.medians().all(|ratio| ratio <= 1.05),
            "prefill at most 1.05 times the kernel's",
        );
        let mut speeds = gains.medians().chain(first.medians().map(f64::recip));
        check(speeds.all(|speed| speed >= NO_SLOWER), "no slower");
        if with_user {
            let speeds =
                [&runs.user, &runs.root].map(|own| figures(own, Outcome::tokens_per_second));
            let share = Spread::of_ratios(&speeds[0], &speeds[1]);
            println!("  the user's speed-up over root's: {share}");
            check(share.median >= 0.8, "a user gets 80% of root's speed-up");
        }
        Ok((runs, gains.root))
    }

    /// Prints a figure for each way.
    fn show(&self, name: &str, figure: fn(&Outcome) -> f64) -> Ratios {
        let kernel = figures(&self.kernel, figure);
        print!("  {name}: kernel {}", Spread::of(kernel.clone()));
        let compare = |who: &str, runs: &[Outcome]| {
            let own = figures(runs, figure);
            let ratio = Spread::of_ratios(&own, &kernel);
            print!("; {who} {}, ratio {ratio}", Spread::of(own));
            ratio
        };
        let root = compare("root", &self.root);
        let user = (!self.user.is_empty()).then(|| compare("user", &self.user));
        println!();
        Ratios { root, user }
    }
}

pub fn figures(runs: &[Outcome], figure: fn(&Outcome) -> f64) -> Vec<f64> {
    runs.iter().map(figure).collect()
}

pub fn dense(machine: &Machine, targets: &mut Targets) -> Result<()> {
    let (_, gain) = Comparison::of_llama(machine, (DENSE, 80), true, targets)?;
    if machine.rate.is_none() {
        targets.check(gain.median >= 4.0, "dense at 80%, 4× as fast");
    }
    Ok(())
}

pub fn image(machine: &Machine, targets: &mut Targets) -> Result<()> {
    println!("\nThe image workload (generated weights) at 50%");
    let command =
        format!("faultscope run image -m {IMAGE_MODEL} -p 'a lighthouse' --steps 4 -t 2 --size 64");
    let runs = Comparison::of(machine, (IMAGE_MODEL, 50), &[Way::Kernel, Way::Root], |_, _| {
        command.clone()
    })?;
    runs.show("MiB in all", |run| run.mib);
    let time = runs.show("seconds in all", |run| run.seconds).root;
    targets.check(time.median < 1.0, "the image workload gains at 50%");
    Ok(())
}
