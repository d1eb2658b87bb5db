//! Which experts were chosen, and how much of what was loaded they account for.

mod result;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, ops::Range, sync::Arc};

pub use result::*;

use faultscope_engines::name;
use faultscope_phases::ggml;
use faultscope_trace::Route;

use super::{Metric, Unmeasured, gaps::Gaps, outline::Model, timeline::Timeline};
use crate::experts::{ExpertId, ExpertTable, Stack};

/// Expert choices in all routes together. With 24 layers and 8 experts each, a token makes 192.
const MAX_CHOICES: usize = 1 << 21;
/// A miss loads at least 1 / this of an expert, since a slice shares pages with its neighbours.
const MISS_DIVISOR: u64 = 8;

/// The first pass's routes.
#[derive(Default)]
pub struct RouteLog {
    pub was_asked_for: bool,
    recorded: Vec<(u64, Route)>,
    choices: usize,
    routes: Arc<Routes>,
}

/// The second pass's loads.
#[derive(Default)]
pub struct ExpertLoads {
    /// Bytes loaded, keyed by a route's index and an expert that it chose.
    needed: HashMap<(usize, ExpertId), u64>,
    wasted_bytes: u64,
}

impl RouteLog {
    pub fn add(&mut self, time_ns: u64, route: Route) {
        self.choices += route.experts.len().max(1);
        if self.choices <= MAX_CHOICES {
            self.recorded.push((time_ns, route));
        }
    }

    /// Called after the last fact. Returns a warning if the routes are not all there.
    pub fn close(&mut self, models: &[Model], timeline: &Timeline) -> Option<String> {
        if self.recorded.is_empty() && !self.was_asked_for {
            return None;
        }
        let table = ExpertTable::new(stacks_of(models));
        self.recorded.sort_by_key(|(time_ns, _)| *time_ns);
        let mut list: Vec<TimedRoute> = Vec::new();
        for (time_ns, route) in std::mem::take(&mut self.recorded) {
            let Some(layer) = table.index_of(route.layer) else { continue };
            let pass = list.last().map_or(0, |last| last.pass + u32::from(layer <= last.layer));
            let is_decode = timeline.spans[timeline.span_at(time_ns)].name == name::DECODE;
            list.push(TimedRoute { time_ns, route, layer, pass, is_decode });
        }
        self.routes = Arc::new(Routes { table, list });
        self.shortfall(timeline).map(|cause| format!("--experts: {cause}"))
    }

    fn shortfall(&self, timeline: &Timeline) -> Option<String> {
        let Routes { table, list } = &*self.routes;
        let decoded = Vec::from_iter(list.iter().filter(|timed| timed.is_decode));
        let passes = decoded.chunk_by(|a, b| a.pass == b.pass).count();
        // A step may have had none of its routes seen.
        let spans = timeline.spans.iter().filter(|span| span.name == name::DECODE);
        let steps: u64 = spans.flat_map(|span| &span.steps).map(|step| step.count).sum();
        let missed =
            (passes.max(steps as usize) * table.layers().len()).saturating_sub(decoded.len());
        Some(match () {
            () if table.is_empty() => "no model has tensors of experts".to_owned(),
            () if list.is_empty() => format!("no route was seen; that takes {}", ggml::NEEDS),
            () if passes == 0 => "the run has no `decode` phase to count the experts in".to_owned(),
            () if self.choices > MAX_CHOICES => {
                format!("only the first {passes} steps of decode are counted")
            }
            () if missed > 0 => format!(
                "{missed} of decode's {} routes were not seen; each layer's `tokens` says how many it has",
                missed + decoded.len()
            ),
            () => return None,
        })
    }

    /// `None` without a route in decode.
    pub fn routes(&self) -> Option<Arc<Routes>> {
        self.routes.list.iter().any(|timed| timed.is_decode).then(|| self.routes.clone())
    }

    pub fn summary(
        &self,
        loads: &ExpertLoads,
        gaps: &Gaps,
    ) -> Option<(Vec<RoutingLayer>, ExpertUse)> {
        let Routes { table, list } = &*self.routes()?;
        let sees_loads = gaps.check(Metric::Loaded);
        let mut layers = Vec::from_iter(table.layers().iter().map(|layer| RoutingLayer {
            layer: layer.number,
            experts: layer.ids.len() as u64,
            expert_bytes: layer.expert_bytes,
            tokens: 0,
            uses: vec![0; layer.ids.len()],
            misses: sees_loads.ok().map(|()| vec![0; layer.ids.len()]),
        }));
        let mut choices = 0;
        for (index, timed) in list.iter().enumerate().filter(|(_, timed)| timed.is_decode) {
            let (layer, row) = (&table.layers()[timed.layer], &mut layers[timed.layer]);
            row.tokens += u64::from(timed.route.tokens);
            for (id, tokens) in layer.routed(&timed.route) {
                let expert = layer.number_of(id) as usize;
                row.uses[expert] += u64::from(tokens);
                choices += 1;
                let is_miss =
                    loads.needed.get(&(index, id)) >= Some(&(row.expert_bytes / MISS_DIVISOR));
                row.misses.iter_mut().for_each(|misses| misses[expert] += u64::from(is_miss));
            }
        }
        let misses: u64 = layers.iter().flat_map(|layer| &layer.misses).flatten().sum();
        let mut unmeasured = Unmeasured::default();
        let mut of_loads = |key, figure| unmeasured.note(key, sees_loads.map(|()| figure));
        let uses = |layer: &RoutingLayer| layer.uses.iter().sum::<u64>() as f64;
        let tokens: u64 = layers.iter().map(|layer| layer.tokens).sum();
        let bytes_per_token = |layer: &RoutingLayer| {
            uses(layer) * layer.expert_bytes as f64 / layer.tokens.max(1) as f64
        };
        let whole = ExpertUse {
            tokens: layers.iter().map(|layer| layer.tokens).max()?,
            experts_per_token: layers.iter().map(uses).sum::<f64>() / tokens.max(1) as f64,
            used_bytes_per_token: layers.iter().map(bytes_per_token).sum::<f64>() as u64,
            busiest_quarter_share: busiest_quarter_share(&layers),
            hits: of_loads("hits", choices - misses),
            misses: of_loads("misses", misses),
            needed_bytes: of_loads("needed_bytes", loads.needed.values().sum()),
            wasted_bytes: of_loads("wasted_bytes", loads.wasted_bytes),
            unmeasured,
        };
        Some((layers, whole))
    }
}

impl ExpertLoads {
    /// A load belongs to the pass of the last route before it.
    pub fn add(&mut self, log: &RouteLog, time_ns: u64, file: usize, bytes: &Range<u64>) {
        let Routes { table, list } = &*log.routes;
        let after = list.partition_point(|timed| timed.time_ns <= time_ns);
        let is_past_log = after == list.len() && log.choices > MAX_CHOICES;
        let Some(latest) = list[..after].last().filter(|timed| timed.is_decode && !is_past_log)
        else {
            return;
        };
        for (id, length) in table.within(file, bytes.clone()) {
            let layer = table.layer_of(id);
            let key = |timed: &TimedRoute| (timed.pass, timed.route.layer);
            // Without that layer's route, nothing says whether the expert was chosen.
            let Ok(index) = list.binary_search_by_key(&(latest.pass, layer.number), key) else {
                continue;
            };
            match layer.routed(&list[index].route).any(|(chosen, _)| chosen == id) {
                true => *self.needed.entry((index, id)).or_default() += length,
                false => self.wasted_bytes += length,
            }
        }
    }
}

fn stacks_of(models: &[Model]) -> impl Iterator<Item = Stack> {
    models.iter().enumerate().flat_map(|(file, model)| {
        model.layout.regions.iter().filter_map(move |own| {
            Some(Stack::new(file, &own.name, own.bytes.clone(), own.layer?, own.experts?))
        })
    })
}

fn busiest_quarter_share(layers: &[RoutingLayer]) -> f64 {
    let mut uses = Vec::from_iter(layers.iter().flat_map(|layer| &layer.uses).copied());
    uses.sort_unstable_by(|a, b| b.cmp(a));
    let busiest: u64 = uses[..uses.len().div_ceil(4)].iter().sum();
    busiest as f64 / uses.iter().sum::<u64>().max(1) as f64
}
