//! Refuses work that would only get the server killed.

use anyhow::{Result, ensure};

use crate::domain::Precision;
use crate::model::{Backend, Checkpoint};

pub fn free_bytes() -> usize {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    system.available_memory().min(system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory)) as usize
}

/// What a checkpoint's linear layers take once they are packed.
pub fn frozen_bytes(checkpoint: &Checkpoint, precision: Precision) -> usize {
    let bytes_a_weight = match precision {
        Precision::Int8 => 1,
        Precision::F32 if !checkpoint.is_bf16() => 4,
        Precision::Bf16 | Precision::F32 => 2,
    };
    checkpoint.config.linear_weights() * bytes_a_weight
}

pub fn check(backend: &Backend, needed: usize, what: &str, advice: &str) -> Result<()> {
    let [needed, free] = [needed, free_bytes()].map(|bytes| bytes as f64 / 1e9);
    ensure!(
        !backend.device.is_cpu() || needed <= free,
        "{what} needs {needed:.1} GB, and {free:.1} GB are free: {advice}"
    );
    Ok(())
}
