//! Cuts a call's images into the sub-batches that share launches and memory.

use crate::backend::gpu::cuda::SLOTS;

/// Fewer samples than this do not fill a GPU; more than the maximum only take more memory.
const MIN_GPU_SAMPLES: u64 = 8 << 20;
pub const MAX_SAMPLES: u64 = 192 << 20;

#[derive(Clone, Copy)]
pub struct Cost {
    pub samples: u64,
    pub bytes: u64,
}

/// Consecutive images, until they have `enough` samples. Only one alone can take over `memory`.
pub fn cut<T>(
    images: Vec<T>,
    enough: u64,
    memory: u64,
    cost: impl Fn(&T) -> Cost,
) -> impl Iterator<Item = Vec<T>> {
    let mut images = images.into_iter().peekable();
    std::iter::from_fn(move || {
        let mut taken = vec![images.next()?];
        let Cost { mut samples, bytes } = cost(&taken[0]);
        let mut room = memory.saturating_sub(bytes);
        while samples < enough
            && let Some(image) = images.next_if(|image| cost(image).bytes <= room)
        {
            let more = cost(&image);
            (samples, room) = (samples + more.samples, room - more.bytes);
            taken.push(image);
        }
        Some(taken)
    })
}

/// About `count` of them, if they fill a GPU and are small enough for every slot to hold one.
pub fn cut_for_gpu<T>(
    images: Vec<T>,
    count: usize,
    max_memory: u64,
    device_memory: u64,
    cost: impl Fn(&T) -> Cost,
) -> impl Iterator<Item = Vec<T>> {
    let total = images.iter().map(|image| cost(image).samples).fold(0, u64::saturating_add);
    let enough = total.div_ceil(count as u64).clamp(MIN_GPU_SAMPLES, MAX_SAMPLES);
    cut(images, enough, max_memory.min(device_memory / 2) / (SLOTS as u64 + 1), cost)
}
