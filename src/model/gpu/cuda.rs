//! The CUDA device, with its memory pool and the kernels as nvrtc compiles them.

use std::sync::{Arc, OnceLock};

use anyhow::ensure;
use candle_core::cuda_backend::cudarc::driver::result::{device, mem_pool};
use candle_core::cuda_backend::cudarc::driver::sys::{CUmemPool_attribute, CUmemoryPool};
use candle_core::cuda_backend::cudarc::driver::{CudaContext, DevicePtr, LaunchConfig, PushKernelArg};
use candle_core::cuda_backend::cudarc::nvrtc::{CompileOptions, compile_ptx_with_opts};
use candle_core::cuda_backend::{CudaDevice, CudaStorageSlice, WrapErr};
use candle_core::{DType, Device, Error, Result, Storage, Tensor, bail};

use super::{Driver, source};
use crate::model::{Backend, Hardware, Memory};

/// The first generation with bf16. The driver compiles its code on for later ones.
const ARCHITECTURE: &str = "compute_80";

struct Cuda {
    device: CudaDevice,
    /// The PTX for bf16 and for f32.
    modules: [OnceLock<Result<String>>; 2],
}

/// All work goes through one stream. candle's default is a stream for each thread, and jobs change threads.
pub fn open() -> anyhow::Result<Hardware> {
    let device = CudaDevice::new_with_stream(0)?;
    let context = device.cuda_stream().context().clone();
    let (name, (major, minor)) = (context.name()?, context.compute_capability()?);
    ensure!(major >= 8, "the {name} has compute capability {major}.{minor}, and bf16 needs 8.0");
    let mut kept = u64::MAX;
    // SAFETY: with one stream, no events are needed to order work. The attribute is a u64.
    unsafe {
        device.disable_event_tracking();
        // By default the pool gives its memory back whenever the host waits, and would map it again at every step.
        let threshold = CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        mem_pool::set_attribute(pool(&context)?, threshold, (&raw mut kept).cast())?;
    }
    let driver = Arc::new(Cuda { device: device.clone(), modules: Default::default() });
    let (backend, failures) = Backend::with_driver(Device::Cuda(device), driver);
    // A kernel that faults spoils the whole context, and that shows here.
    backend.device.synchronize()?;
    Ok(Hardware { backend, name, failures })
}

/// What the pool holds and has not lent counts as free.
pub fn memory(device: &CudaDevice) -> anyhow::Result<Memory> {
    let context = device.cuda_stream().context().clone();
    let (pool, (free, total)) = (pool(&context)?, context.mem_get_info()?);
    let read = |attribute| {
        let mut bytes = 0u64;
        // SAFETY: both attributes are u64s.
        unsafe { mem_pool::get_attribute(pool, attribute, (&raw mut bytes).cast()) }.map(|()| bytes)
    };
    let held = read(CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)?;
    let idle = held.saturating_sub(read(CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT)?);
    Ok(Memory { used: ((total - free) as u64).saturating_sub(idle), total: total as u64 })
}

/// Gives the pool's idle memory back, for other programs.
pub fn release(device: &CudaDevice) -> anyhow::Result<()> {
    let stream = device.cuda_stream();
    stream.synchronize()?;
    // SAFETY: only memory that nothing uses is released.
    Ok(unsafe { mem_pool::trim_to(pool(stream.context())?, 0) }?)
}

fn pool(context: &CudaContext) -> anyhow::Result<CUmemoryPool> {
    context.bind_to_thread()?;
    // SAFETY: the context holds its device open.
    Ok(unsafe { device::get_default_mem_pool(context.cu_device()) }?)
}

fn compile(dtype: DType) -> Result<String> {
    let options = CompileOptions { arch: Some(ARCHITECTURE), ..CompileOptions::default() };
    compile_ptx_with_opts(source(dtype), options).map(|ptx| ptx.to_src()).map_err(Error::msg)
}

impl Driver for Cuda {
    fn address(&self, tensor: &Tensor) -> Result<u64> {
        let ((storage, layout), stream) = (tensor.storage_and_layout(), self.device.cuda_stream());
        let Storage::Cuda(storage) = &*storage else { bail!("a GPU kernel was given a tensor that is not on the GPU") };
        let start = match &storage.slice {
            CudaStorageSlice::BF16(slice) => slice.device_ptr(&stream).0,
            CudaStorageSlice::F32(slice) => slice.device_ptr(&stream).0,
            CudaStorageSlice::F64(slice) => slice.device_ptr(&stream).0,
            CudaStorageSlice::U32(slice) => slice.device_ptr(&stream).0,
            _ => bail!("no GPU kernel takes {:?}", tensor.dtype()),
        };
        Ok(start + (layout.start_offset() * tensor.dtype().size_in_bytes()) as u64)
    }

    unsafe fn launch(&self, dtype: DType, name: &str, [x, y]: [u32; 2], threads: u32, arguments: &[u64]) -> Result<()> {
        let ptx = self.modules[usize::from(dtype == DType::F32)].get_or_init(|| compile(dtype));
        let ptx = ptx.as_ref().map_err(|error| Error::msg(error.to_string()))?;
        let function = self.device.get_or_load_custom_func(name, dtype.as_str(), ptx)?;
        let mut call = function.builder();
        for argument in arguments {
            call.arg(argument);
        }
        let grid = LaunchConfig { grid_dim: (x, y, 1), block_dim: (threads, 1, 1), shared_mem_bytes: 0 };
        // SAFETY: the caller vouches for the arguments.
        unsafe { call.launch(grid) }.map(drop).w()
    }
}
