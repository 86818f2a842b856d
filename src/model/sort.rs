//! Stable sorts that share one copy of the algorithm.
//!
//! Each call of a sort in `std` adds kilobytes to the executable. These sort positions instead, at
//! the price of an allocation and an indirect call, so the path of a plugin's report keeps `std`'s.

use std::cmp::Ordering;

pub(crate) fn by<T>(items: &mut [T], mut compare: impl FnMut(&T, &T) -> Ordering) {
    let order = sorted_positions(items.len(), &mut |a, b| compare(&items[a], &items[b]));
    permute(order, &mut |a, b| items.swap(a, b));
}

/// Calls `key` once for each item, so a key may be slow, or be changed by another thread.
pub(crate) fn by_key<T, K: Ord>(items: &mut [T], mut key: impl FnMut(&T) -> K) {
    let mut keys = Vec::with_capacity(items.len());
    for item in &*items {
        keys.push(key(item));
    }
    let order = sorted_positions(keys.len(), &mut |a, b| keys[a].cmp(&keys[b]));
    permute(order, &mut |a, b| items.swap(a, b));
}

#[inline(never)]
fn sorted_positions(count: usize, compare: &mut dyn FnMut(usize, usize) -> Ordering) -> Vec<usize> {
    let mut order = Vec::from_iter(0..count);
    order.sort_by(|&a, &b| compare(a, b));
    order
}

/// Moves the item at `order[n]` to `n`, for each `n`, by following the permutation's cycles.
#[inline(never)]
fn permute(mut order: Vec<usize>, swap: &mut dyn FnMut(usize, usize)) {
    for start in 0..order.len() {
        let mut position = start;
        loop {
            let source = std::mem::replace(&mut order[position], position);
            if source == start {
                break;
            }
            swap(position, source);
            position = source;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn the_order_is_that_of_a_stable_sort(keys in prop::collection::vec(0..20_u8, 0..100)) {
            let mut expected = Vec::from_iter(keys.into_iter().enumerate());
            let (mut compared, mut keyed) = (expected.clone(), expected.clone());
            expected.sort_by_key(|item| item.1);
            super::by(&mut compared, |a, b| a.1.cmp(&b.1));
            super::by_key(&mut keyed, |item| item.1);
            prop_assert_eq!(&compared, &expected);
            prop_assert_eq!(&keyed, &expected);
        }
    }
}
