//! The CUDA device: opening it, its memory pool, and the driver that runs the kernels on it.

mod library;
mod queue;
mod staging;

use std::sync::Arc;

use anyhow::ensure;
use candle_core::cuda_backend::cudarc::driver::result::{device, mem_pool};
use candle_core::cuda_backend::cudarc::driver::sys::{CUdevice_attribute, CUmemPool_attribute, CUmemoryPool};
use candle_core::cuda_backend::cudarc::driver::{CudaContext, DevicePtr};
use candle_core::cuda_backend::{CudaDevice, CudaStorageSlice, WrapErr};
use candle_core::{Device, Result, Storage, Tensor, bail};
use library::Library;
use parking_lot::Mutex;
use queue::Queue;

use super::driver::{Call, Driver, Graph, Staging};
use crate::model::{Backend, Hardware, Memory};

struct Cuda {
    /// On the stream that all work runs on.
    running: Mutex<Queue>,
    /// On a stream of its own, so that a graph takes in no other thread's work.
    capturing: Mutex<Queue>,
    device: CudaDevice,
}

/// All work goes through one stream. candle's default is a stream for each thread, and jobs change threads.
pub fn open() -> anyhow::Result<Hardware> {
    let device = CudaDevice::new_with_stream(0)?;
    let context = device.cuda_stream().context().clone();
    let name = context.name()?;
    let (major, minor) = context.compute_capability()?;
    ensure!(major >= 8, "the {name} has compute capability {major}.{minor}, and bf16 needs 8.0");
    let mut kept = u64::MAX;
    // SAFETY: with one stream, no events are needed to order work. The attribute is a u64.
    unsafe {
        device.disable_event_tracking();
        // By default the pool gives its memory back whenever the host waits, and would map it again at every step.
        let threshold = CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        mem_pool::set_attribute(pool(&context)?, threshold, (&raw mut kept).cast())?;
    }
    let library = Arc::new(Library::new(context.clone()));
    let driver = Cuda {
        running: Mutex::new(Queue::new(&device, device.cuda_stream(), library.clone())?),
        capturing: Mutex::new(Queue::new(&device, context.new_stream()?, library)?),
        device: device.clone(),
    };
    let multiprocessors = context.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
    let (backend, failures) = Backend::with_driver(Device::Cuda(device), Arc::new(driver), multiprocessors as usize);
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

fn address(tensor: &Tensor) -> Result<u64> {
    let (storage, layout) = tensor.storage_and_layout();
    let Storage::Cuda(storage) = &*storage else { bail!("a GPU kernel was given a tensor that is not on the GPU") };
    let start = match &storage.slice {
        CudaStorageSlice::BF16(slice) => slice.device_ptr(slice.stream()).0,
        CudaStorageSlice::F32(slice) => slice.device_ptr(slice.stream()).0,
        CudaStorageSlice::F64(slice) => slice.device_ptr(slice.stream()).0,
        CudaStorageSlice::U32(slice) => slice.device_ptr(slice.stream()).0,
        _ => bail!("no GPU kernel takes {:?}", tensor.dtype()),
    };
    Ok(start + (layout.start_offset() * tensor.dtype().size_in_bytes()) as u64)
}

impl Driver for Cuda {
    fn address(&self, tensor: &Tensor) -> Result<u64> {
        address(tensor)
    }

    unsafe fn run(&self, call: &Call) -> Result<()> {
        // SAFETY: the caller vouches for the call.
        unsafe { self.running.lock().run(call) }
    }

    unsafe fn graph(&self, calls: Vec<Call>) -> Result<Box<dyn Graph>> {
        // SAFETY: the caller vouches for the calls.
        Ok(Box::new(unsafe { self.capturing.lock().capture(calls, self.device.cuda_stream()) }?))
    }

    fn staging(&self, words: usize) -> Result<Box<dyn Staging>> {
        Ok(Box::new(staging::Pinned::new(self.device.cuda_stream(), words).w()?))
    }
}
