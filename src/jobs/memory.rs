//! Fits work to memory: sizes that follow what is free, a refusal of what cannot fit, and less at once if it runs out.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use anyhow::{Result, ensure};

use super::{Monitor, Opener};
use crate::domain::Precision;
use crate::model::{Backend, Checkpoint, Decoder, Masters, Memory};
use crate::sampling::Room;
use crate::training::Limits;

/// In full training, each weight has a master and two moments, in f32.
const MASTER_BYTES: usize = 12;
const GRADIENT_BYTES: usize = 4;
/// The most of a GPU's free memory that full training's state may take. Activations and PPO's models need the rest.
const STATE_SHARE: f64 = 0.7;

const MOST_HALVINGS: u32 = 5;

/// How CUDA, cuBLAS and Metal say it. Their errors' types are lost on the way through candle.
const OUT_OF_MEMORY: [&str; 3] = ["OUT_OF_MEMORY", "ALLOC_FAILED", "Failed to create metal resource"];

/// How often the running job has run out of GPU memory. Each time halves every size.
#[derive(Default)]
pub(super) struct Halvings(AtomicU32);

impl Halvings {
    /// Does `work` again whenever it runs out. It must go on from what it has stored.
    pub fn retry<T>(&self, monitor: &dyn Monitor, mut work: impl FnMut(bool) -> Result<T>) -> Result<T> {
        let ran_out = |error: &anyhow::Error| OUT_OF_MEMORY.iter().any(|words| format!("{error:#}").contains(words));
        let (mut result, mut halvings) = (work(false), 0);
        while halvings < MOST_HALVINGS && result.as_ref().is_err_and(ran_out) {
            halvings += 1;
            self.0.store(halvings, Relaxed);
            monitor.log(format!("the GPU's memory ran out, so it goes on with 1/{} of the batch", 1 << halvings));
            result = work(true);
        }
        // A remote job that ends must not undo a local one's.
        if halvings > 0 {
            self.0.store(0, Relaxed);
        }
        result.map_err(|error| match ran_out(&error) {
            true => error.context("the GPU has too little free memory: use a smaller model, or stop other programs"),
            false => error,
        })
    }

    fn apply(&self, size: usize) -> usize {
        (size >> self.0.load(Relaxed)).max(1)
    }
}

/// The sizes that no flag has set.
struct Sizes {
    sampling: Room,
    scoring_tokens: usize,
    training: Limits,
}

impl Sizes {
    fn of(decoder: &Decoder) -> Result<Self> {
        let free = Memory::of(&decoder.backend.device)?.free();
        Ok(if decoder.backend.device.is_cpu() { Self::on_cpu(decoder, free) } else { Self::on_gpu(decoder, free) })
    }

    /// With more tokens the products gain no more, and their rows no longer stay in the processor's cache.
    fn on_cpu(decoder: &Decoder, free: usize) -> Self {
        Self {
            sampling: Room { cache_bytes: Room::CPU.cache_bytes.max(decoder.config.linear_weights()), ..Room::CPU },
            scoring_tokens: 512,
            training: Limits { batch_tokens: 1024, activation_bytes: (free / 8).min(2 << 30) },
        }
    }

    /// Half of what is free goes to the cache or the activations. A batch is as many tokens as then need no recomputing.
    fn on_gpu(decoder: &Decoder, free: usize) -> Self {
        let tokens = (free / 2 / (decoder.config.layers * decoder.activation_bytes())).clamp(256, 8192);
        // A step's logits take at most an eighth of what is free: all its rows in bf16, or a quarter of them in f32.
        let rows = (tokens / 2).min(free / 8 / (2 * decoder.config.vocabulary)).max(4);
        Self {
            sampling: Room { cache_bytes: free / 2, rows, tokens, logit_rows: rows / 4 },
            scoring_tokens: tokens,
            training: Limits { batch_tokens: tokens, activation_bytes: free / 2 },
        }
    }
}

impl Opener<'_> {
    pub(super) fn room(&self, decoder: &Decoder, cache_mb: Option<u32>) -> Result<Room> {
        let Room { cache_bytes, rows, tokens, logit_rows } = Sizes::of(decoder)?.sampling;
        let [cache_bytes, rows, tokens, logit_rows] = [cache_mb.map_or(cache_bytes, bytes), rows, tokens, logit_rows]
            .map(|size| self.models.halvings.apply(size));
        Ok(Room { cache_bytes, rows, tokens, logit_rows })
    }

    pub(super) fn scoring_tokens(&self, decoder: &Decoder) -> Result<usize> {
        Ok(self.models.halvings.apply(Sizes::of(decoder)?.scoring_tokens))
    }

    pub(super) fn limits(&self, decoder: &Decoder, tokens: Option<u32>, activation_mb: Option<u32>) -> Result<Limits> {
        let (usual, halvings) = (Sizes::of(decoder)?.training, &self.models.halvings);
        Ok(Limits {
            batch_tokens: halvings.apply(tokens.map_or(usual.batch_tokens, |tokens| tokens as usize)),
            activation_bytes: halvings.apply(activation_mb.map_or(usual.activation_bytes, bytes)),
        })
    }
}

fn bytes(mb: u32) -> usize {
    (mb as usize) << 20
}

/// What a checkpoint's linear layers take once they are loaded.
pub fn frozen_bytes(checkpoint: &Checkpoint, backend: &Backend) -> usize {
    let bytes_a_weight = match backend.precision {
        Precision::Int8 => 1,
        Precision::F32 if !(checkpoint.is_bf16() && backend.has_cpu_kernels()) => 4,
        Precision::Bf16 | Precision::F32 => 2,
    };
    checkpoint.config.linear_weights() * bytes_a_weight
}

/// The least that a weight takes of the device's memory in full training. A GPU can leave the masters to the host.
pub fn full_training_bytes(is_gpu: bool, precision: Precision) -> usize {
    if is_gpu { value_bytes(precision) + GRADIENT_BYTES } else { MASTER_BYTES + GRADIENT_BYTES }
}

pub fn value_bytes(precision: Precision) -> usize {
    if precision == Precision::F32 { 4 } else { 2 }
}

/// Where full training of so many weights keeps their masters. It fails if they fit nowhere.
pub fn place_masters(backend: &Backend, weights: usize, what: &str) -> Result<Masters> {
    const ADVICE: &str = "leave out --full, to train an adapter";
    let is_gpu = !backend.device.is_cpu();
    let least = weights * full_training_bytes(is_gpu, backend.precision);
    check(backend, least, what, ADVICE)?;
    let on_device = (least + weights * MASTER_BYTES) as f64;
    if !is_gpu || on_device <= STATE_SHARE * Memory::of(&backend.device)?.free() as f64 {
        return Ok(Masters::OnDevice);
    }
    check(&Backend::cpu(Precision::F32), weights * MASTER_BYTES, &format!("on the host, {what}"), ADVICE)?;
    Ok(Masters::OnHost)
}

pub fn check(backend: &Backend, needed: usize, what: &str, advice: &str) -> Result<()> {
    let [needed, free] = [needed, Memory::of(&backend.device)?.free()].map(|bytes| bytes as f64 / 1e9);
    ensure!(needed <= free, "{what} needs {needed:.1} GB, and {free:.1} GB are free: {advice}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;
    use parking_lot::Mutex;

    use super::*;
    use crate::jobs::{Counts, Progress};

    impl Monitor for Mutex<Vec<String>> {
        fn report(&self, _: Progress, _: Option<&Counts>) -> Result<()> {
            Ok(())
        }

        fn log(&self, line: String) {
            self.lock().push(line);
        }
    }

    #[test]
    fn running_out_halves_the_sizes_until_the_work_fits_or_plainly_cannot() {
        let (halvings, log) = (Halvings::default(), Mutex::new(Vec::new()));
        let with_room_for = |room: usize| {
            halvings.retry(&log, |_| match halvings.apply(1000) {
                size if size <= room => Ok(size),
                _ => Err(anyhow!("DriverError(CUDA_ERROR_OUT_OF_MEMORY)").context("after update 3")),
            })
        };
        assert_eq!(with_room_for(300).unwrap(), 250);
        assert!(matches!(&log.lock()[..], [_, second] if second.ends_with("1/4 of the batch")));
        assert!(with_room_for(30).unwrap_err().to_string().contains("too little free memory"));
        assert_eq!(with_room_for(1000).unwrap(), 1000);
        let other = halvings.retry(&log, |again| Err::<(), _>(anyhow!("the loss is not finite, {again}")));
        assert_eq!(other.unwrap_err().to_string(), "the loss is not finite, false");
    }
}
