//! Cuts a call's images into the groups that share a lane.

use super::fleet::Place;
use super::job::Group;
use crate::backend::Capacity;

/// One group may take the memory divided by this. As many groups run at once as fit into the whole
/// memory.
const GROUPS_IN_MEMORY: usize = 8;
/// This many groups may run at once however large they are, so that their steps overlap.
const LEAST_LANES: usize = 4;

/// What an item takes in a lane.
#[derive(Clone, Copy)]
pub struct Cost {
    pub samples: u64,
    /// The bytes that it needs in addition to the back end's memory for each sample.
    pub more_bytes: u64,
}

/// Cuts consecutive items into up to `most_groups` groups of a worthwhile size, or into more if the
/// capacity demands it. A group exceeds its share of the memory only if it has a single item.
pub fn cut<T>(
    items: Vec<T>,
    place: Place,
    capacity: Capacity,
    most_groups: usize,
    max_memory: u64,
    cost: impl Fn(&T) -> Cost,
) -> Vec<Group<T>> {
    let Capacity { lanes, least_samples, most_samples, bytes_per_sample, memory, .. } = capacity;
    let total = items.iter().map(|item| cost(item).samples).fold(0, u64::saturating_add);
    let count = (total / least_samples).clamp(1, most_groups.max(1) as u64);
    // Large images get equal groups: one such image is enough work to start with, and equal groups can
    // reuse each other's lanes without growing them.
    let are_large = total / items.len().max(1) as u64 >= least_samples;
    let (growing, most_lanes) = if are_large {
        (1, capacity.lanes_for_large_images)
    } else {
        (count.div_ceil(2), usize::MAX)
    };
    let (mut ends, memory) = (group_ends(total, count, growing), max_memory.min(memory));
    let room = memory / lanes.min(GROUPS_IN_MEMORY) as u64;

    // The item count and the bytes of each group.
    let mut sizes = Vec::<(usize, u64)>::new();
    let (mut done, mut end, mut samples) = (0u64, 0, 0u64);
    for own in items.iter().map(cost) {
        let own_bytes = own.samples.saturating_mul(bytes_per_sample).saturating_add(own.more_bytes);
        let goes_on = done < end && samples < most_samples;
        match sizes.last_mut() {
            Some((length, bytes)) if goes_on && bytes.saturating_add(own_bytes) <= room => {
                (*length, *bytes) = (*length + 1, *bytes + own_bytes);
            }
            _ => {
                sizes.push((1, own_bytes));
                samples = 0;
            }
        }
        if done >= end {
            end = ends.find(|&end| end > done).unwrap_or(u64::MAX);
        }
        (done, samples) = (done.saturating_add(own.samples), samples.saturating_add(own.samples));
    }
    let mut items = items.into_iter();
    let group = |(length, bytes): (usize, u64)| {
        let fitting = usize::try_from(memory / bytes.max(1)).unwrap_or(usize::MAX);
        let most_lanes = fitting.max(LEAST_LANES).min(most_lanes);
        Group { place, bytes, most_lanes, items: items.by_ref().take(length).collect() }
    };
    sizes.into_iter().map(group).collect()
}

/// The cumulative sample count at the end of each group but the last. The first `growing` groups
/// increase in size. Threads prepare many groups at once, so the small ones reach the device early and
/// the larger ones follow steadily.
fn group_ends(total: u64, count: u64, growing: u64) -> impl Iterator<Item = u64> {
    let weight = move |number: u64| number.min(growing);
    let all: u64 = (1..=count).map(weight).sum();
    (1..count).scan(0, move |so_far, number| {
        *so_far += weight(number);
        Some((u128::from(total) * u128::from(*so_far) / u128::from(all)) as u64)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn groups(samples: &[u64], max_memory: u64) -> Vec<Group<u64>> {
        let capacity = Capacity {
            lanes: 6,
            lanes_for_large_images: 16,
            least_samples: 10,
            least_images: 1,
            most_samples: 100,
            bytes_per_sample: 2,
            least_prefetched_bytes: 0,
            memory: u64::MAX,
        };
        let cost = |&samples: &u64| Cost { samples, more_bytes: 0 };
        cut(samples.to_vec(), Place::Host, capacity, 6, max_memory, cost)
    }

    #[test]
    fn groups_grow_and_stay_within_the_capacity() {
        let lengths = |samples: &[u64], max_memory| {
            Vec::from_iter(groups(samples, max_memory).iter().map(|group| group.items.len()))
        };
        assert_eq!(lengths(&[], u64::MAX), [0; 0]);
        assert_eq!(lengths(&[1; 19], u64::MAX), [19]);
        assert_eq!(lengths(&[1; 60], u64::MAX), [4, 8, 12, 12, 12, 12]);
        assert_eq!(lengths(&[50; 15], u64::MAX), [2, 1, 2, 2, 1, 2, 2, 1, 2]);
        assert_eq!(lengths(&[1, 1, 1, 9, 1, 1], 6 * 2 * 2), [2, 1, 1, 2]);
    }

    #[test]
    fn fewer_large_groups_run_at_once() {
        let most_lanes = groups(&[5, 50, 500], 600).into_iter().map(|group| group.most_lanes);
        assert_eq!(Vec::from_iter(most_lanes), [16, 6, LEAST_LANES]);
        assert_eq!(groups(&[5], 600)[0].most_lanes, 60);
    }
}
