//! Medians and their uncertainty, for runs that are neither normal nor independent.

/// Consecutive runs see the same load on the machine, so they are not independent. The runs are split
/// into this many consecutive groups, whose medians stand in for independent samples.
const GROUPS: usize = 10;
/// Student's t at 97.5%, for 1, 2, … degrees of freedom.
const STUDENT: [f64; GROUPS - 1] = [12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26];

/// `samples` must not be empty, for this function and all the others in this module.
pub fn quartiles(samples: &[u64]) -> [f64; 3] {
    let mut sorted = samples.to_vec();
    sorted.sort_unstable();
    [0.25, 0.5, 0.75].map(|share| {
        let place = share * (sorted.len() - 1) as f64;
        let [below, above] = [place.floor(), place.ceil()].map(|at| sorted[at as usize] as f64);
        below + (above - below) * place.fract()
    })
}

pub fn median(samples: &[u64]) -> f64 {
    quartiles(samples)[1]
}

/// Half the range between the quartiles, as a fraction of the median.
pub fn spread(samples: &[u64]) -> f64 {
    let [low, middle, high] = quartiles(samples);
    (high - low) / 2.0 / middle.max(1.0)
}

fn groups(samples: &[u64]) -> impl Iterator<Item = &[u64]> {
    let count = samples.len().min(GROUPS);
    (0..count).map(move |it| &samples[it * samples.len() / count..(it + 1) * samples.len() / count])
}

/// The smallest sample, and the half-width of a 95% interval of its logarithm if there are at least
/// three samples.
///
/// The half-width is the distance to the third smallest of the groups' minima. If the groups were
/// resampled, the smallest sample would be one of those three minima 97 times in 100.
pub fn fastest(samples: &[u64]) -> (f64, Option<f64>) {
    let mut least: Vec<_> = groups(samples).filter_map(|group| group.iter().min()).collect();
    least.sort_unstable();
    let first = *least[0] as f64;
    (first, least.get(2).map(|&&third| ((third as f64).max(1.0) / first.max(1.0)).ln()))
}

/// The half-width of a 95% interval of the median's logarithm. `None` for a single run.
pub fn uncertainty(samples: &[u64]) -> Option<f64> {
    let logarithms: Vec<_> = groups(samples).map(|group| median(group).max(1.0).ln()).collect();
    let count = logarithms.len();
    let student = STUDENT[count.checked_sub(2)?];
    let mean = logarithms.iter().sum::<f64>() / count as f64;
    let squares: f64 = logarithms.iter().map(|each| (each - mean).powi(2)).sum();
    Some(student * (squares / (count * (count - 1)) as f64).sqrt())
}

/// Whether the noise would hide a difference of 10%.
pub fn is_noisy(samples: &[u64]) -> bool {
    spread(samples) > 0.1 || uncertainty(samples).is_some_and(|width| width > 0.05)
}

/// Whether the quartiles `new` lie wholly below `old`, with a median lower by `share` of it.
pub fn is_clearly_faster(new: [f64; 3], old: [f64; 3], share: f64) -> bool {
    new[2] < old[0] && new[1] <= old[1] * (1.0 - share)
}
