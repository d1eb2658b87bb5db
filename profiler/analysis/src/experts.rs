//! Where each expert lies in the model files.

use std::{collections::BTreeMap, ops::Range};

use faultscope_trace::{Route, Tensor};

const MAX_EXPERTS_PER_LAYER: u64 = 4096;
/// Far above any model's; it bounds the memory that a damaged table can take.
const MAX_EXPERTS: usize = 1 << 20;

/// An expert's index, counted across all layers.
pub type ExpertId = usize;

/// How many experts share the tensor, as its outermost dimension.
pub fn count_in(tensor: &Tensor) -> Option<u32> {
    let &[count @ 2..=MAX_EXPERTS_PER_LAYER, _, _] = tensor.shape.as_slice() else { return None };
    ["exps", "experts"].iter().any(|word| tensor.name.contains(word)).then_some(count as u32)
}

/// A tensor that holds one slice of each of a layer's experts.
#[derive(Clone, Debug)]
pub struct Stack {
    pub file: usize,
    pub bytes: Range<u64>,
    layer: u32,
    experts: u32,
    /// Its position in the order in which a layer uses its stacks: gate, up, down.
    turn: usize,
}

impl Stack {
    pub fn new(file: usize, name: &str, bytes: Range<u64>, layer: u32, experts: u32) -> Self {
        let turn = ["gate", "up", "down"].iter().position(|word| name.contains(word));
        Self { file, bytes, layer, experts, turn: turn.unwrap_or(0) }
    }

    pub fn of(file: usize, tensor: &Tensor) -> Option<Self> {
        let bytes = tensor.offset..tensor.offset.saturating_add(tensor.size);
        Some(Self::new(file, &tensor.name, bytes, tensor.layer?, count_in(tensor)?))
    }

    pub fn slice_bytes(&self) -> u64 {
        (self.bytes.end - self.bytes.start) / u64::from(self.experts)
    }

    /// The byte range of consecutive experts, given their numbers in the layer.
    pub fn slices(&self, experts: Range<u32>) -> Range<u64> {
        let edge = |expert| self.bytes.start + u64::from(expert) * self.slice_bytes();
        edge(experts.start)..edge(experts.end)
    }
}

#[derive(Clone, Debug)]
pub struct Layer {
    pub number: u32,
    pub ids: Range<ExpertId>,
    /// In order of use.
    pub stacks: Vec<Stack>,
    /// The size of one expert, over all stacks.
    pub expert_bytes: u64,
}

impl Layer {
    /// An expert's number in this layer.
    pub fn number_of(&self, id: ExpertId) -> u32 {
        (id - self.ids.start) as u32
    }

    pub fn bytes(&self) -> u64 {
        self.expert_bytes.saturating_mul(self.ids.len() as u64)
    }

    /// Each expert of the route with its tokens. One that this layer lacks is left out.
    pub fn routed<'a>(&'a self, route: &'a Route) -> impl Iterator<Item = (ExpertId, u32)> + 'a {
        let known = route.experts.iter().filter(|(expert, _)| (*expert as usize) < self.ids.len());
        known.map(|&(expert, tokens)| (self.ids.start + expert as usize, tokens))
    }
}

#[derive(Clone, Debug, Default)]
pub struct ExpertTable {
    layers: Vec<Layer>,
    /// Keyed by file and end offset: the index of a layer, and of a stack in it.
    places: BTreeMap<(usize, u64), (usize, usize)>,
}

impl ExpertTable {
    pub fn new(stacks: impl IntoIterator<Item = Stack>) -> Self {
        let mut stacks = Vec::from_iter(stacks.into_iter().filter(|stack| stack.slice_bytes() > 0));
        stacks.sort_by_key(|stack| (stack.layer, stack.turn));
        let mut table = Self::default();
        for layer in stacks.chunk_by(|a, b| a.layer == b.layer) {
            let Stack { layer: number, experts, .. } = layer[0];
            let ids = table.count()..table.count() + experts as usize;
            if ids.end > MAX_EXPERTS {
                break;
            }
            let stacks = Vec::from_iter(layer.iter().filter(|own| own.experts == experts).cloned());
            for (index, stack) in stacks.iter().enumerate() {
                table.places.insert((stack.file, stack.bytes.end), (table.layers.len(), index));
            }
            let expert_bytes = stacks.iter().map(Stack::slice_bytes).fold(0, u64::saturating_add);
            table.layers.push(Layer { number, ids, stacks, expert_bytes });
        }
        table
    }

    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }

    pub fn stacks(&self) -> impl Iterator<Item = &Stack> {
        self.layers.iter().flat_map(|layer| &layer.stacks)
    }

    /// How many experts all the layers have.
    pub fn count(&self) -> usize {
        self.layers.last().map_or(0, |layer| layer.ids.end)
    }

    pub fn is_empty(&self) -> bool {
        self.layers.is_empty()
    }

    pub fn bytes(&self) -> u64 {
        self.layers.iter().map(Layer::bytes).fold(0, u64::saturating_add)
    }

    /// The index of the layer with this number.
    pub fn index_of(&self, layer: u32) -> Option<usize> {
        self.layers.binary_search_by_key(&layer, |layer| layer.number).ok()
    }

    pub fn layer_of(&self, id: ExpertId) -> &Layer {
        &self.layers[self.layers.partition_point(|layer| layer.ids.end <= id)]
    }

    /// The experts whose slices overlap `bytes`, each with the length of the overlap.
    pub fn within(&self, file: usize, bytes: Range<u64>) -> impl Iterator<Item = (ExpertId, u64)> {
        let Range { start, end } = bytes;
        let later = self.places.range((file, start.saturating_add(1))..=(file, u64::MAX));
        let stacks = later.map(|(_, &(layer, stack))| {
            (self.layers[layer].ids.start, &self.layers[layer].stacks[stack])
        });
        stacks.take_while(move |(_, stack)| stack.bytes.start < end).flat_map(move |(id, stack)| {
            let first = (start.saturating_sub(stack.bytes.start) / stack.slice_bytes()) as u32;
            let slices = (first..stack.experts).map(|own| (own, stack.slices(own..own + 1)));
            slices.take_while(move |(_, slice)| slice.start < end).map(move |(own, slice)| {
                (id + own as usize, slice.end.min(end) - slice.start.max(start))
            })
        })
    }
}

#[cfg(test)]
impl ExpertTable {
    /// Layers of two stacks each, one after another from `start`.
    pub fn uniform(layers: u32, experts: u32, slice_bytes: u64, start: u64) -> Self {
        let length = u64::from(experts) * slice_bytes;
        Self::new((0..layers * 2).map(|index| {
            let (name, at) =
                (["down", "up"][index as usize % 2], start + u64::from(index) * length);
            Stack::new(0, name, at..at + length, index / 2, experts)
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::ExpertTable;

    #[test]
    fn bytes_are_shared_among_the_slices_that_they_cross() {
        let table = ExpertTable::uniform(2, 4, 10, 100);
        assert_eq!((table.count(), table.bytes()), (8, 160));
        assert_eq!(table.layers()[0].stacks[0].bytes, 140..180, "`up` is used before `down`");
        assert_eq!(Vec::from_iter(table.within(0, 0..100)), []);
        assert_eq!(Vec::from_iter(table.within(0, 95..112)), [(0, 10), (1, 2)]);
        assert_eq!(Vec::from_iter(table.within(0, 175..181)), [(3, 5), (4, 1)]);
        assert_eq!(Vec::from_iter(table.within(0, 259..300)), [(7, 1)]);
        assert_eq!(Vec::from_iter(table.within(1, 100..200)), []);
    }
}
