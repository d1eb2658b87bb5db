use proptest::{
    collection::{btree_set, vec},
    prelude::*,
};

use super::*;

/// Each expert takes 2 bytes.
fn table(layers: u32, experts: u32) -> ExpertTable {
    ExpertTable::uniform(layers, experts, 1, 0)
}

fn route(tokens: u32, experts: impl IntoIterator<Item = u32>) -> Route {
    Route { layer: 0, tokens, experts: experts.into_iter().map(|expert| (expert, 1)).collect() }
}

#[test]
fn a_favourite_outlasts_experts_that_were_used_since() {
    let table = table(1, 16);
    let mut cache = ExpertCache::new(&table);
    (0..4).for_each(|_| _ = cache.route(0, &route(1, [0]), 8));
    (1..16).for_each(|expert| _ = cache.route(0, &route(1, [expert]), 8));
    assert_eq!(cache.route(0, &route(1, [0, 1]), 8).fetch, [1]);
}

#[test]
fn a_favourite_that_is_no_longer_chosen_gives_way() {
    let table = table(1, 16);
    let mut cache = ExpertCache::new(&table);
    (0..1000).for_each(|_| _ = cache.route(0, &route(1, [0]), 7));
    (0..300).for_each(|step| _ = cache.route(0, &route(1, [1 + step % 3]), 7));
    assert_eq!([0, 1, 2, 3].map(|id| cache.holds(id)), [false, true, true, true]);
}

#[test]
fn a_prompt_that_sweeps_a_layer_has_the_next_one_read_ahead_if_both_fit() {
    let table = table(2, 8);
    let ahead = |tokens, experts, room| {
        ExpertCache::new(&table).route(0, &route(tokens, 0..experts), room).fetch_ahead
    };
    assert_eq!(ahead(20, 7, 32), Vec::from_iter(8..16));
    assert_eq!([ahead(20, 7, 31), ahead(20, 5, 32), ahead(1, 8, 32)], [[0; 0]; 3]);
}

proptest! {
    #[test]
    fn orders_keep_the_route_in_memory_and_the_rest_within_the_room(
        routes in vec((1..4u32, btree_set(0..8u32, 1..=8), 0..60u64), 1..60),
    ) {
        let table = table(3, 8);
        let (mut cache, mut memory) = (ExpertCache::new(&table), BTreeSet::new());
        for (step, (tokens, experts, room)) in routes.into_iter().enumerate() {
            let orders = cache.route(step % 3, &route(tokens, experts.clone()), room);
            prop_assert!(orders.release.iter().all(|id| memory.remove(id)));
            prop_assert!(orders.fetch.iter().chain(&orders.fetch_ahead).all(|&id| memory.insert(id)));
            prop_assert!(memory.len() as u64 * 2 <= room.max(experts.len() as u64 * 2));
            prop_assert!(experts.iter().all(|&own| memory.contains(&(step % 3 * 8 + own as usize))));
        }
    }
}
