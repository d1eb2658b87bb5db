//! Limits on the CPU time of the tensors that a pattern names.

use faultscope_engines::is_like;

use super::Per;
use crate::measure::{Bound, CpuShare, Row, Unit};

const TIME: &str = "cpu_ns.";
const SHARE: &str = "cpu_share.";

pub struct TensorLimit {
    pattern: String,
    /// Whether it is on their share of the sampled time, rather than on the time itself.
    is_share: bool,
    per: Option<Per>,
}

impl TensorLimit {
    /// `None` if the key is not about tensors. A share is the same for each token or step.
    pub fn named(key: &str, per: Option<Per>) -> Option<Self> {
        let pattern = key.strip_prefix(TIME).or(key.strip_prefix(SHARE))?.to_owned();
        let is_share = key.starts_with(SHARE);
        Some(Self { pattern, is_share, per: per.filter(|_| !is_share) })
    }

    pub fn name(&self) -> String {
        self.per.map_or(String::new(), Per::prefix)
            + if self.is_share { SHARE } else { TIME }
            + &self.pattern
    }

    pub fn unit(&self) -> Unit {
        if self.is_share { Unit::Plain } else { Unit::Nanos }
    }

    /// The figure and its error.
    pub fn of(&self, row: &Row) -> Result<(f64, f64), String> {
        let why = || {
            format!(
                "not measured: {}",
                row.measures.unmeasured.0.get("cpu_profile").map_or("", String::as_str)
            )
        };
        let profile = row.cpu_profile.as_ref().ok_or_else(why)?;
        if profile.heap_copies.cpu_ns > profile.weights.cpu_ns {
            return Err("not measured: most of the work is on copies whose tensors are not known"
                .to_owned());
        } else if row.unlisted_tensors.is_some() {
            return Err("not measured: the model has too many tensors to list".to_owned());
        }
        let named = Vec::from_iter(
            row.tensors
                .iter()
                .filter(|tensor| is_like(&tensor.name, &self.pattern))
                .filter_map(|tensor| tensor.cpu),
        );
        if named.is_empty() {
            return Err(format!(
                "no tensor's name is like {}; `report --format json` lists them",
                self.pattern
            ));
        }
        let time = profile.time_of(named.iter().map(|time| time.cpu_ns).sum());
        let divisor = match self.per {
            _ if self.is_share => profile.sampled_ns(),
            Some(per) => per
                .count(row)
                .filter(|&count| count > 0)
                .ok_or(format!("not measured: there is no {} count", per.name()))?,
            None => 1,
        };
        let CpuShare { cpu_ns, cpu_error_ns } = time;
        Ok((cpu_ns as f64 / divisor as f64, cpu_error_ns as f64 / divisor as f64))
    }

    /// Chance alone must not fail a run, nor may too few samples pass one.
    pub fn check(&self, row: &Row, side: Bound, limit: f64) -> Result<String, String> {
        let (value, error) = self.of(row)?;
        let [shown, margin, allowed] = [value, error, limit].map(|figure| self.unit().show(figure));
        let (excess, sign, breach) = match side {
            Bound::Lower => (limit - value, '≥', "under the least"),
            _ => (value - limit, '≤', "over the limit"),
        };
        match excess {
            _ if excess > error => Err(format!("{shown} (±{margin}) is {breach} of {allowed}")),
            _ if excess > -error && error > limit / 2.0 => Err(format!(
                "{shown} (±{margin}) is too uncertain to compare with {allowed}; raise --sample-rate"
            )),
            ..=0.0 => Ok(format!("{shown} (±{margin}) {sign} {allowed}")),
            _ => Ok(format!("{shown} (±{margin}) is within its error of {allowed}")),
        }
    }
}
