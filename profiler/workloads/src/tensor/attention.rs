use super::activation::softmax;
use super::{Matrix, View};

/// Scores are computed for this many queries at a time, to bound their memory.
const QUERIES_PER_TASK: usize = 128;

#[derive(Clone, Copy)]
pub struct Heads {
    /// The channels in each head. With fewer key heads than query heads, queries share them (GQA).
    pub width: usize,
    /// Whether attention is causal: the queries are at the keys' last positions, and attend to no
    /// later key.
    pub causal: bool,
}

/// Scaled dot-product attention.
pub fn attend(queries: View, keys: View, values: View, Heads { width, causal }: Heads) -> Matrix {
    let sharing = queries.cols / keys.cols;
    let columns = |head: usize| head * width..(head + 1) * width;
    let tasks = (0..queries.cols / width)
        .flat_map(|head| (0..queries.rows).step_by(QUERIES_PER_TASK).map(move |top| (head, top)));
    Matrix::from_tiles((queries.rows, queries.cols), tasks, |(head, top)| {
        let end = queries.rows.min(top + QUERIES_PER_TASK);
        let visible = |query| if causal { keys.rows + query + 1 - queries.rows } else { keys.rows };
        let [keys, values] = [keys, values]
            .map(|all| all.with_rows(0..visible(end - 1)).with_cols(columns(head / sharing)));
        let mut scores =
            queries.with_rows(top..end).with_cols(columns(head)).product_transposed(keys);
        for (query, row) in (top..).zip(scores.each_row_mut()) {
            let (seen, hidden) = row.split_at_mut(visible(query));
            softmax(seen, (width as f32).sqrt().recip());
            hidden.fill(0.0);
        }
        (top, head * width, scores.view().product(values))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Random;

    #[test]
    fn a_causal_batch_equals_one_query_at_a_time() {
        let mut random = Random::new(1);
        let [queries, keys, values] =
            [32, 16, 16].map(|cols| Matrix::from_fn(150, cols, |_, _| random.normal()));
        let heads = Heads { width: 8, causal: true };
        let batch = attend(queries.view(), keys.view(), values.view(), heads);
        assert_eq!(batch.row(0)[8..16], values.row(0)[..8]);
        for at in 0..150 {
            let [keys, values] = [&keys, &values].map(|all| all.view().with_rows(0..at + 1));
            let single = attend(queries.view().with_rows(at..at + 1), keys, values, heads);
            assert!(single.data.iter().zip(batch.row(at)).all(|(a, b)| (a - b).abs() < 1e-5));
        }
    }
}
