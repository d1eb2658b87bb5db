//! The reasons that go with a result's nulls, so that what was not measured never passes for 0.

use std::{collections::BTreeMap, sync::Arc};

use schemars::JsonSchema;
use serde::Serialize;

use super::Metric;

/// The reason for each null field of the same object, by JSON key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Unmeasured(pub Arc<BTreeMap<&'static str, String>>);

impl Unmeasured {
    /// Returns the value, or notes why there is none.
    pub fn note<T>(&mut self, key: &'static str, value: Result<T, &str>) -> Option<T> {
        value
            .inspect_err(|&reason| drop(Arc::make_mut(&mut self.0).insert(key, reason.to_owned())))
            .ok()
    }

    /// Like `note`, in place of any earlier reason.
    pub fn renote<T>(&mut self, key: &'static str, value: Result<T, &str>) -> Option<T> {
        Arc::make_mut(&mut self.0).remove(key);
        self.note(key, value)
    }

    /// Interns this map in `known`, to save memory: the rows of a long list have few distinct maps.
    pub fn share(&mut self, known: &mut Vec<Self>) {
        match known.iter().find(|other| *other == self) {
            Some(equal) => *self = equal.clone(),
            None => known.push(self.clone()),
        }
    }

    /// Returns a row's metric, or notes why there is none.
    pub fn note_metric<T>(&mut self, metric: Metric, value: Result<T, &str>) -> Option<T> {
        self.note(metric.field(), value)
    }

    /// The reason that was noted for a row's metric, if that metric is null.
    pub fn noted(&self, metric: Metric) -> Option<&str> {
        self.0.get(metric.field()).map(String::as_str)
    }

    /// Why a row has no figure for the metric, whether it is null or left out.
    pub fn reason(&self, metric: Metric) -> &str {
        self.noted(metric).unwrap_or("this trace does not have it")
    }
}
