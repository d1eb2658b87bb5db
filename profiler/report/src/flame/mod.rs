//! A cost as a tree, which each flamegraph format writes in its own way.

pub mod folded;
pub mod speedscope;
pub mod svg;

use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail, ensure};
use faultscope_analysis::{Report, Row, Weight, file_name};
use faultscope_text::terminal::printable;
use serde::Serialize;

use crate::cpu;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Grouping {
    /// Phase, file, layer, tensor
    Tensor,
    /// Phase, then the engine's call stack; needs `trace --stacks`
    Stack,
}

#[derive(Serialize)]
pub struct Flame {
    pub weight: Weight,
    pub grouping: Grouping,
    pub root: Node,
}

/// d3-flame-graph's format, in which a value includes those of the children.
#[derive(Default, Serialize)]
pub struct Node {
    pub name: String,
    pub value: u64,
    pub children: Vec<Node>,
    #[serde(skip)]
    child_indices: HashMap<String, usize>,
}

impl Flame {
    pub fn of(report: &Report, weight: Option<Weight>, grouping: Grouping) -> Result<Self> {
        let total = &report.total.row;
        let is_measured = |weight: &Weight| weight.of_row(total).is_some();
        let has_only_computed =
            Weight::Stall.of_row(total) == Some(0) && grouping == Grouping::Tensor;
        let preferred = has_only_computed
            .then_some(Weight::Cpu)
            .into_iter()
            .chain(Weight::ALL)
            .find(is_measured);
        let weight = weight.or(preferred).unwrap_or(Weight::Stall);
        if let Some(reason) = total.measures.unmeasured.0.get(weight.key()) {
            bail!("this trace has no {}: {reason}; choose another --weight", weight.key());
        }
        ensure!(
            grouping == Grouping::Tensor || total.stacks.is_some(),
            "this trace has no call stacks; record it with `trace --stacks`"
        );
        ensure!(
            grouping == Grouping::Tensor || weight != Weight::Cpu,
            "only faults have call stacks; choose another --weight, or leave out --by"
        );
        let mut root = Node { name: "all".to_owned(), ..Node::default() };
        let labels = file_labels(report);
        for phase in &report.phases {
            match grouping {
                Grouping::Tensor => root.add_tensors(&labels, &phase.name, &phase.row, weight),
                Grouping::Stack => root.add_stacks(&phase.name, &phase.row, weight),
            }
        }
        Ok(Self { weight, grouping, root })
    }

    /// Each path from a phase down that has a self cost, with that cost.
    pub fn stacks(&self) -> Vec<(Vec<&str>, u64)> {
        let mut stacks = Vec::new();
        let mut pending =
            Vec::from_iter(self.root.children.iter().rev().map(|node| (vec![], node)));
        while let Some((mut path, node)) = pending.pop() {
            path.push(node.name.as_str());
            pending.extend(node.children.iter().rev().map(|child| (path.clone(), child)));
            let own = node.value - node.children.iter().map(|child| child.value).sum::<u64>();
            stacks.extend((own > 0).then_some((path, own)));
        }
        stacks
    }
}

impl Node {
    fn add_tensors(&mut self, labels: &[&str], phase: &str, row: &Row, weight: Weight) {
        let mut in_tensors = HashMap::<usize, u64>::new();
        for tensor in &row.tensors {
            let Some(value @ 1..) = weight.of_tensor(tensor) else { continue };
            let layer = tensor.layer.map(|layer| format!("layer {layer}"));
            let path = [phase, labels[tensor.file]].into_iter().chain(layer.as_deref());
            let path = path.chain([&*tensor.name]);
            match tensor.experts_cpu_ns.as_ref().filter(|_| weight == Weight::Cpu) {
                Some(experts) => (0..).zip(experts).for_each(|(expert, &cpu_ns): (u32, _)| {
                    self.add(path.clone().chain([&*format!("expert {expert}")]), cpu_ns)
                }),
                None => self.add(path, value),
            }
            *in_tensors.entry(tensor.file).or_default() += value;
        }
        for file in &row.files {
            let whole = weight.of_file(file).unwrap_or(0);
            let rest = whole.saturating_sub(in_tensors.get(&file.index).copied().unwrap_or(0));
            self.add([phase, labels[file.index], "[header and padding]"], rest);
        }
        if let Some(profile) = row.cpu_profile.as_ref().filter(|_| weight == Weight::Cpu) {
            for (name, time) in cpu::outside_tensors(profile) {
                self.add([phase, &format!("[{name}]")], time.cpu_ns);
            }
        }
    }

    fn add_stacks(&mut self, phase: &str, row: &Row, weight: Weight) {
        const MAX_FRAMES: usize = 128;
        let mut rest = weight.of(&row.measures.counts).unwrap_or(0);
        for stack in row.stacks.iter().flatten() {
            // A fault that spans a boundary is charged whole to its stack, but not to its phase.
            let value = weight.of_stack(stack).unwrap_or(0).min(rest);
            rest -= value;
            self.add(
                [phase].into_iter().chain(stack.frames.iter().take(MAX_FRAMES).map(String::as_str)),
                value,
            );
        }
        self.add([phase, "[no stack]"], rest);
    }

    fn add<'a>(&mut self, path: impl IntoIterator<Item = &'a str>, value: u64) {
        if value == 0 {
            return;
        }
        self.value += value;
        let mut node = self;
        for name in path.into_iter().map(printable) {
            let index = *node.child_indices.entry(name.clone()).or_insert(node.children.len());
            if index == node.children.len() {
                node.children.push(Self { name, ..Self::default() });
            }
            node = &mut node.children[index];
            node.value += value;
        }
    }

    /// Removes frames that are too narrow to see. Their ancestors keep their values.
    pub fn prune(&mut self, least: u64) {
        self.children.retain(|child| child.value >= least);
        self.children.iter_mut().for_each(|child| child.prune(least));
    }
}

/// Each file's name, or its path if another has that name.
fn file_labels(report: &Report) -> Vec<&str> {
    let paths = report.files.iter().map(|file| file.path.as_str());
    let mut paths_by_name = HashMap::<_, HashSet<_>>::new();
    for path in paths.clone() {
        paths_by_name.entry(file_name(path)).or_default().insert(path);
    }
    paths
        .map(|path| if paths_by_name[file_name(path)].len() > 1 { path } else { file_name(path) })
        .collect()
}
