//! Tests of the GPU kernels that need no GPU: their own source is run on the CPU, and compiled by nvrtc.

use std::collections::HashMap;
use std::ffi::{CString, c_char, c_void};
use std::process::Command;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use candle_core::{CpuStorage, DType, Device, Error, Result, Storage, Tensor, bail};
use libloading::Library;
use parking_lot::Mutex;

use super::Fused;
use super::driver::{Call, Driver, Graph, Matrix, Module, Operation, Product, Staging};
use crate::model::Backend;

/// Few, so that the tests' small batches are dealt to warps in each of the ways that real ones are.
const MULTIPROCESSORS: usize = 2;

/// A library for each module. Each keeps its state in statics, so one kernel runs at a time.
#[derive(Clone)]
struct Emulator {
    libraries: Arc<Mutex<HashMap<Module, Library>>>,
    faults: &'static [(&'static str, &'static str)],
}

/// The kernels on CPU tensors, and what their checks found. Each fault replaces a piece of their source.
pub fn backend(faults: &'static [(&'static str, &'static str)]) -> (Backend, Vec<String>) {
    Backend::with_driver(Device::Cpu, Arc::new(Emulator { libraries: Arc::default(), faults }), MULTIPROCESSORS)
}

impl Emulator {
    fn build(&self, module: Module) -> Library {
        let folder = tempfile::tempdir().unwrap();
        let [text, library] = ["kernels.cpp", "kernels.so"].map(|name| folder.path().join(name));
        let source = self.faults.iter().fold(module.source(), |source, (good, bad)| source.replace(good, bad));
        std::fs::write(&text, include_str!("../../../tests/emulator.cpp").to_owned() + &source).unwrap();
        let flags = "-std=c++17 -O1 -shared -fPIC -fno-strict-aliasing -fno-gnu-unique";
        // A GPU faults on a misaligned load, which a CPU would let pass.
        let traps = "-fsanitize=alignment,bounds,shift -fsanitize-undefined-trap-on-error -o";
        let built = Command::new("g++").args(flags.split(' ').chain(traps.split(' '))).args([&library, &text]).status();
        assert!(built.unwrap().success());
        // SAFETY: it was built from our own source just now, and runs nothing as it loads.
        unsafe { Library::new(library) }.unwrap()
    }
}

impl Driver for Emulator {
    fn address(&self, tensor: &Tensor) -> Result<u64> {
        let (storage, layout) = tensor.storage_and_layout();
        let start = match &*storage {
            Storage::Cpu(CpuStorage::BF16(values)) => values.as_ptr() as usize,
            Storage::Cpu(CpuStorage::F32(values)) => values.as_ptr() as usize,
            Storage::Cpu(CpuStorage::F64(values)) => values.as_ptr() as usize,
            Storage::Cpu(CpuStorage::U32(values)) => values.as_ptr() as usize,
            _ => bail!("no kernel takes {tensor:?}"),
        };
        Ok((start + layout.start_offset() * tensor.dtype().size_in_bytes()) as u64)
    }

    unsafe fn run(&self, call: &Call) -> Result<()> {
        type Launch = unsafe extern "C" fn(*const c_void, u32, u32, u32, *const u64, usize);
        type Multiply = unsafe extern "C" fn(*const [u64; 3], *const [[u64; 4]; 3], f32, f32);
        let module = match call.operation {
            Operation::Kernel { module, .. } => module,
            Operation::Product(_) => Module { is_fallback: false, dtype: DType::BF16 },
        };
        let mut libraries = self.libraries.lock();
        let library = libraries.entry(module).or_insert_with(|| self.build(module));
        // SAFETY: those are the types of the emulator's two functions, and the caller vouches for the arguments.
        unsafe {
            match &call.operation {
                Operation::Kernel { name, blocks: [x, y], threads, arguments, .. } => {
                    let launch = library.get::<Launch>("launch").map_err(Error::msg)?;
                    let kernel = library.get::<*const c_void>(*name).map_err(Error::msg)?;
                    launch(*kernel, *x, *y, *threads, arguments.as_ptr(), arguments.len());
                }
                &Operation::Product(Product { rows, columns, terms, alpha, beta, a, b, c }) => {
                    let words = |Matrix { address, dtype, is_transposed, stride }| {
                        [address, (dtype == DType::BF16).into(), is_transposed.into(), stride as u64]
                    };
                    let multiply = library.get::<Multiply>("product").map_err(Error::msg)?;
                    multiply(&[rows, columns, terms].map(|size| size as u64), &[a, b, c].map(words), alpha, beta);
                }
            }
        }
        Ok(())
    }

    unsafe fn graph(&self, calls: Vec<Call>) -> Result<Box<dyn Graph>> {
        Ok(Box::new(Replay(self.clone(), calls)))
    }

    fn staging(&self, _: usize) -> Result<Box<dyn Staging>> {
        Ok(Box::new(Downloaded(Vec::new())))
    }
}

struct Replay(Emulator, Vec<Call>);

impl Graph for Replay {
    fn launch(&self) -> Result<()> {
        // SAFETY: whoever made the graph vouched for its calls.
        self.1.iter().try_for_each(|call| unsafe { self.0.run(call) })
    }
}

struct Downloaded(Vec<u32>);

impl Staging for Downloaded {
    fn upload(&mut self, words: &[u32], to: &Tensor) -> Result<()> {
        to.slice_set(&Tensor::new(words, &Device::Cpu)?, 0, 0)
    }

    fn download(&mut self, from: &Tensor) -> Result<()> {
        self.0 = from.to_vec1()?;
        Ok(())
    }

    fn wait(&mut self) -> Result<Vec<u32>> {
        Ok(self.0.clone())
    }
}

#[test]
#[ignore = "needs g++"]
fn a_fault_in_running_ahead_leaves_the_kernels_in_use_and_each_step_waited_for() {
    let (backend, failures) = backend(&[("id = drawn[id & ~PENDING];", "id = drawn[0];")]);
    assert!(failures.len() == 2 && failures.iter().all(|line| line.contains("decoding")), "{failures:?}");
    assert!(backend.gpu(Fused::Decoding, DType::BF16).is_none());
    assert!(backend.gpu(Fused::Attention, DType::BF16).is_some());
}

#[test]
#[ignore = "needs libnvrtc, at STEPHERD_TEST_NVRTC"]
fn nvrtc_compiles_every_kernel_without_a_warning() {
    type Program = *mut c_void;
    type Create = unsafe extern "C" fn(*mut Program, *const c_char, *const c_char, i32, *const (), *const ()) -> i32;
    type Compile = unsafe extern "C" fn(Program, i32, *const *const c_char) -> i32;
    type Size = unsafe extern "C" fn(Program, *mut usize) -> i32;
    type Read = unsafe extern "C" fn(Program, *mut u8) -> i32;
    for (is_fallback, dtype) in [false, true].into_iter().flat_map(|is| [(is, DType::BF16), (is, DType::F32)]) {
        let text = CString::new(Module { is_fallback, dtype }.source()).unwrap();
        let mut program = null_mut();
        // SAFETY: these are nvrtc's own signatures, and each text is read into a buffer of the size that it states.
        let (log, ptx) = unsafe {
            let nvrtc = Library::new(std::env::var_os("STEPHERD_TEST_NVRTC").unwrap()).unwrap();
            nvrtc.get::<Create>("nvrtcCreateProgram").unwrap()(&mut program, text.as_ptr(), null(), 0, null(), null());
            nvrtc.get::<Compile>("nvrtcCompileProgram").unwrap()(program, 1, [c"-arch=compute_80".as_ptr()].as_ptr());
            let read = |what: &str| {
                let mut size = 0;
                nvrtc.get::<Size>(&format!("nvrtcGet{what}Size")).unwrap()(program, &mut size);
                let mut bytes = vec![0; size.max(1)];
                nvrtc.get::<Read>(&format!("nvrtcGet{what}")).unwrap()(program, bytes.as_mut_ptr());
                String::from_utf8(bytes).unwrap()
            };
            (read("ProgramLog"), read("PTX"))
        };
        assert_eq!(log, "\0");
        assert!(ptx.contains(".entry attend_128(") && ptx.contains("mma.sync") == (dtype == DType::BF16));
    }
}
