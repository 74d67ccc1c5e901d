//! Puts calls on a stream: kernels, products through cuBLAS, and graphs of both.

use std::collections::HashMap;
use std::ffi::c_void;
use std::sync::Arc;

use candle_core::cuda_backend::cudarc::cublas::{self, CudaBlas};
use candle_core::cuda_backend::cudarc::driver::{
    CudaFunction, CudaGraph, CudaSlice, CudaStream, DevicePtr, LaunchConfig, PushKernelArg, result, sys,
};
use candle_core::cuda_backend::{CudaDevice, WrapErr};
use candle_core::{Context, DType, Error, Result};

use super::library::Library;
use crate::model::gpu::driver::{Call, Graph, Matrix, Module, Operation, Product};

/// What cuBLAS asks for on Hopper. With none of its own, it would allocate inside a graph.
const WORKSPACE_BYTES: usize = 32 << 20;

pub struct Queue {
    stream: Arc<CudaStream>,
    library: Arc<Library>,
    functions: HashMap<(Module, &'static str), CudaFunction>,
    blas: CudaBlas,
    _workspace: CudaSlice<u8>,
}

impl Queue {
    pub fn new(device: &CudaDevice, stream: Arc<CudaStream>, library: Arc<Library>) -> Result<Self> {
        let blas = CudaBlas::new(stream.clone()).w()?;
        let workspace = device.alloc_zeros::<u8>(WORKSPACE_BYTES)?;
        let address = workspace.device_ptr(workspace.stream()).0;
        // SAFETY: the workspace is dropped after the handle.
        unsafe { cublas::sys::cublasSetWorkspace_v2(*blas.handle(), address as *mut c_void, WORKSPACE_BYTES) }
            .result()
            .w()?;
        Ok(Self { stream, library, functions: HashMap::new(), blas, _workspace: workspace })
    }

    /// # Safety
    /// All that the call reads or writes must lie within its tensors.
    pub unsafe fn run(&mut self, call: &Call) -> Result<()> {
        self.stream.context().bind_to_thread().w()?;
        // SAFETY: as above.
        unsafe {
            match &call.operation {
                Operation::Kernel { module, name, blocks, threads, arguments } => {
                    self.launch((*module, name), *blocks, *threads, arguments)
                }
                Operation::Product(product) => self.multiply(product),
            }
        }
    }

    /// A graph of the calls, to be launched on `running`.
    ///
    /// # Safety
    /// As for [`run`](Self::run), whenever it is launched.
    pub unsafe fn capture(&mut self, calls: Vec<Call>, running: Arc<CudaStream>) -> Result<Captured> {
        // Relaxed, so that other threads may go on allocating, and libraries may load their kernels.
        self.stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED).w()?;
        // SAFETY: nothing runs yet.
        let queued = calls.iter().try_for_each(|call| unsafe { self.run(call) });
        // It frees nothing, since these graphs allocate nothing. The type has no value for "no flags".
        let flags = sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
        let graph = self.stream.end_capture(flags);
        queued?;
        Ok(Captured { graph: graph.w()?.context("the graph is empty")?, running, _calls: calls })
    }

    unsafe fn launch(
        &mut self,
        kernel: (Module, &'static str),
        blocks: [u32; 2],
        threads: u32,
        arguments: &[u64],
    ) -> Result<()> {
        if !self.functions.contains_key(&kernel) {
            self.functions.insert(kernel, self.library.function(kernel.0, kernel.1)?);
        }
        let mut launch = self.stream.launch_builder(&self.functions[&kernel]);
        for argument in arguments {
            launch.arg(argument);
        }
        let grid =
            LaunchConfig { grid_dim: (blocks[0], blocks[1], 1), block_dim: (threads, 1, 1), shared_mem_bytes: 0 };
        // SAFETY: the caller vouches for the arguments.
        unsafe { launch.launch(grid) }.map(drop).w()
    }

    /// cuBLAS stores columns where we store rows, so it is asked for `cᵀ = bᵀ · aᵀ`.
    unsafe fn multiply(&self, &Product { rows, columns, terms, alpha, beta, a, b, c }: &Product) -> Result<()> {
        use cublas::sys::{cublasComputeType_t, cublasGemmAlgo_t, cublasOperation_t, cudaDataType};
        let operation = |matrix: Matrix| match matrix.is_transposed {
            true => cublasOperation_t::CUBLAS_OP_T,
            false => cublasOperation_t::CUBLAS_OP_N,
        };
        let data_type = |matrix: Matrix| match matrix.dtype {
            DType::BF16 => cudaDataType::CUDA_R_16BF,
            _ => cudaDataType::CUDA_R_32F,
        };
        let int = |size: usize| i32::try_from(size).map_err(Error::msg);
        // SAFETY: the caller vouches for the matrices, and the two factors are f32s, as the sums are.
        unsafe {
            cublas::result::gemm_ex(
                *self.blas.handle(),
                operation(b),
                operation(a),
                int(columns)?,
                int(rows)?,
                int(terms)?,
                (&raw const alpha).cast(),
                b.address as *const c_void,
                data_type(b),
                int(b.stride)?,
                a.address as *const c_void,
                data_type(a),
                int(a.stride)?,
                (&raw const beta).cast(),
                c.address as *mut c_void,
                data_type(c),
                int(c.stride)?,
                cublasComputeType_t::CUBLAS_COMPUTE_32F,
                cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
            )
        }
        .w()
    }
}

pub struct Captured {
    graph: CudaGraph,
    running: Arc<CudaStream>,
    /// They hold the tensors that the graph uses.
    _calls: Vec<Call>,
}

// SAFETY: a graph may be used from any thread, so long as only one uses it at a time, and this type is not `Sync`.
unsafe impl Send for Captured {}

impl Graph for Captured {
    fn launch(&self) -> Result<()> {
        self.running.context().bind_to_thread().w()?;
        // SAFETY: whoever made the graph vouched for its calls.
        unsafe { result::graph::launch(self.graph.cu_graph_exec(), self.running.cu_stream()) }.w()
    }
}
