//! A terminal workbench for Math-Shepherd process supervision. `docs/architecture.md` maps these modules.
#![deny(unsafe_code)]

pub mod analysis;
pub mod answer;
pub mod cli;
mod disk;
pub mod domain;
pub mod environment;
pub mod filter;
pub mod formats;
pub mod jobs;
pub mod model;
pub mod report;
pub mod sampling;
pub mod server;
pub mod store;
pub mod studies;
pub mod text;
pub mod training;
pub mod tui;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The version and the features, so that a CPU server never takes a CUDA client's job.
pub fn build() -> String {
    let features = [(cfg!(feature = "cuda"), "+cuda"), (cfg!(feature = "metal"), "+metal")];
    [VERSION].into_iter().chain(features.iter().filter(|(on, _)| *on).map(|(_, name)| *name)).collect()
}

/// This program, for starting a server or a download. On Linux it is found even after an upgrade has replaced its file.
fn executable() -> std::io::Result<std::path::PathBuf> {
    let path = std::env::current_exe()?;
    Ok(if path.exists() { path } else { "/proc/self/exe".into() })
}
