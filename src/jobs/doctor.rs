//! Says what this build runs on, and whether that computes what it should.

use std::fmt;
use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;

use super::Monitor;
use super::models::open_device;
use super::self_test::{Check, self_test};
use crate::model::{DeviceChoice, Hardware, Memory};

#[derive(Debug, Serialize)]
pub struct Examination {
    build: String,
    device: &'static str,
    /// The GPU, or the instructions that the CPU's kernels use.
    hardware: String,
    memory: Memory,
    model_cache: PathBuf,
    /// A GPU that did not open, or kernels that failed their checks.
    failures: Vec<String>,
    advice: Option<String>,
    checks: Vec<Check>,
    pub passed: bool,
}

pub fn examine(device: DeviceChoice, monitor: &dyn Monitor) -> Result<Examination> {
    let Hardware { backend, name, failures } = open_device(device, monitor)?;
    let memory = Memory::of(&backend.device)?;
    monitor.stage("testing")?;
    let checks = self_test(&backend)?;
    Ok(Examination {
        build: crate::build(),
        device: backend.device_name(),
        hardware: name,
        memory,
        model_cache: hf_hub::resolve_cache_dir(),
        advice: DeviceChoice::advice(),
        passed: failures.is_empty() && checks.iter().all(|check| check.passed),
        failures,
        checks,
    })
}

impl fmt::Display for Examination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { build, device, hardware, memory, model_cache, .. } = self;
        writeln!(f, "Build        {build}\nDevice       {device} ({hardware})\nMemory       {memory} in use")?;
        writeln!(f, "Model cache  {}", model_cache.display())?;
        self.failures.iter().try_for_each(|failure| writeln!(f, "Fault        {failure}"))?;
        self.advice.iter().try_for_each(|advice| writeln!(f, "Advice       {advice}"))?;
        writeln!(f, "\nA tiny model, against plain f32 operations on the CPU:")?;
        for Check { name, precision, error, limit, passed } in &self.checks {
            let verdict = if *passed { "ok" } else { "FAILED" };
            writeln!(f, "{name:<9} {:<5} {verdict:<7} off by {error:.0e}, of at most {limit:.0e}", precision.name())?;
        }
        Ok(())
    }
}
