//! The compiled kernels. nvrtc's PTX is kept in the user's cache folder, and the driver keeps what it makes of that.

use std::collections::HashMap;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use candle_core::cuda_backend::WrapErr;
use candle_core::cuda_backend::cudarc::driver::{CudaContext, CudaFunction, CudaModule, sys};
use candle_core::cuda_backend::cudarc::nvrtc::{CompileOptions, compile_ptx_with_opts};
use candle_core::{Error, Result};
use parking_lot::Mutex;

use crate::domain::Digest;
use crate::environment::Environment;
use crate::model::gpu::driver::Module;

/// The first generation with bf16. The driver compiles its code on for later ones.
const ARCHITECTURE: &str = "compute_80";

pub struct Library {
    context: Arc<CudaContext>,
    /// Each is compiled when it is first needed. If it does not compile, its kernels fail their checks with the reason.
    modules: Mutex<HashMap<Module, Result<Arc<CudaModule>>>>,
}

impl Library {
    pub fn new(context: Arc<CudaContext>) -> Self {
        Self { context, modules: Mutex::default() }
    }

    pub fn function(&self, module: Module, name: &str) -> Result<CudaFunction> {
        let mut modules = self.modules.lock();
        let loaded =
            modules.entry(module).or_insert_with(|| self.context.load_module(ptx(module.source())?.into()).w());
        loaded.as_ref().map_err(|error| Error::msg(error.to_string()))?.load_function(name).w()
    }
}

fn ptx(source: String) -> Result<String> {
    let key = Digest::of([&source, ARCHITECTURE, &sys::CUDA_VERSION.to_string()]);
    let path = Environment::current().cache_folder().map(|folder| folder.join(format!("kernels-{key}.ptx")));
    if let Some(kept) = path.as_ref().and_then(|path| std::fs::read_to_string(path).ok()) {
        return Ok(kept);
    }
    let options = CompileOptions { arch: Some(ARCHITECTURE), ..CompileOptions::default() };
    let ptx = compile_ptx_with_opts(source, options).map_err(Error::msg)?.to_src();
    // With nowhere to keep it, it is only compiled again.
    path.map(|path| keep(&ptx, &path));
    Ok(ptx)
}

/// Whole or not at all, since another process may be reading it.
fn keep(ptx: &str, path: &Path) -> std::io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(ptx.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}
