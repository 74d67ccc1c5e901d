//! Finds the device that was asked for. A process opens its GPU once, and keeps it.

use std::fmt;
use std::path::Path;

use anyhow::{Context, Result, bail};
use candle_core::Device;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

use super::{Backend, cpu};
use crate::domain::Precision;

static GPU: RwLock<Option<Hardware>> = RwLock::new(None);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum DeviceChoice {
    /// The GPU if this build has one that opens, else the CPU
    #[default]
    Auto,
    Cpu,
    Cuda,
    Metal,
}

#[derive(Clone)]
pub struct Hardware {
    /// In f32.
    pub backend: Backend,
    pub name: String,
    /// What should have worked and does not, so that something slower is used.
    pub failures: Vec<String>,
}

/// A device's, in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Memory {
    pub used: u64,
    pub total: u64,
}

impl DeviceChoice {
    /// The GPU that this build can use.
    const BUILT: Option<Self> = match (cfg!(feature = "cuda"), cfg!(feature = "metal")) {
        (true, _) => Some(Self::Cuda),
        (_, true) => Some(Self::Metal),
        _ => None,
    };

    pub fn open(self) -> Result<Hardware> {
        let on_cpu = |failures| Hardware {
            backend: Backend::cpu(Precision::F32),
            name: cpu::instructions().to_owned(),
            failures,
        };
        match (self, Self::BUILT) {
            (Self::Cpu, _) | (Self::Auto, None) => Ok(on_cpu(Vec::new())),
            (Self::Auto, Some(_)) => Ok(gpu().unwrap_or_else(|error| on_cpu(vec![format!("{error:#}")]))),
            (asked, built) if built == Some(asked) => gpu(),
            (asked, _) => bail!("this build cannot use that device: {}", asked.how_to_build()),
        }
    }

    /// Whether [`open`](Self::open) would open a GPU that this process has not opened yet, which takes a while.
    pub fn has_gpu_to_open(self) -> bool {
        self != Self::Cpu && Self::BUILT.is_some() && GPU.read().is_none()
    }

    /// How to use the machine's GPU, if it has one and this build cannot.
    pub fn advice() -> Option<String> {
        let has_nvidia = Path::new("/dev/nvidiactl").exists() || Path::new("/usr/lib/wsl/lib/libcuda.so").exists();
        let is_apple = cfg!(all(target_os = "macos", target_arch = "aarch64"));
        let present = has_nvidia.then_some(Self::Cuda).or(is_apple.then_some(Self::Metal))?;
        Self::BUILT
            .is_none()
            .then(|| format!("this machine has a GPU that this build cannot use: {}", present.how_to_build()))
    }

    fn how_to_build(self) -> String {
        format!("add `--features {}` to `cargo install`", crate::text::word(&self))
    }
}

/// A failure is not remembered, since a GPU that is full or busy may not stay so.
fn gpu() -> Result<Hardware> {
    // A lock of its own, so that asking for the memory does not wait while the kernels compile.
    static OPENING: Mutex<()> = Mutex::new(());
    let _opening = OPENING.lock();
    if let Some(open) = GPU.read().clone() {
        return Ok(open);
    }
    #[cfg(feature = "cuda")]
    let opened = super::gpu::open();
    #[cfg(not(feature = "cuda"))]
    let opened = Device::new_metal(0).map(|device| Hardware {
        backend: Backend { device, precision: Precision::F32, kernels: super::Kernels::Portable },
        name: "portable operations".to_owned(),
        failures: Vec::new(),
    });
    let opened = opened.context("the GPU does not open")?;
    Ok(GPU.write().insert(opened).clone())
}

impl Memory {
    /// That which the device's tensors come from. Metal shares the system's.
    pub fn of(device: &Device) -> Result<Self> {
        match device {
            #[cfg(feature = "cuda")]
            Device::Cuda(device) => super::gpu::memory(device),
            _ => Self::of_system(),
        }
    }

    fn of_system() -> Result<Self> {
        let mut system = sysinfo::System::new()?;
        system.refresh_memory();
        let limit = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory);
        let total = system.total_memory().min(limit);
        Ok(Self { used: total.saturating_sub(system.available_memory()), total })
    }

    /// If this process has opened one.
    pub fn of_gpu() -> Option<Self> {
        Self::of(&GPU.read().as_ref()?.backend.device).ok()
    }

    /// Lets other programs have the GPU memory that no tensor holds. If that fails, it is only kept for longer.
    pub fn release_idle() {
        #[cfg(feature = "cuda")]
        if let Some(Device::Cuda(device)) = GPU.read().as_ref().map(|open| &open.backend.device) {
            super::gpu::release(device).ok();
        }
    }

    pub fn free(self) -> usize {
        (self.total - self.used) as usize
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.1}/{:.1} GB", self.used as f64 / 1e9, self.total as f64 / 1e9)
    }
}
