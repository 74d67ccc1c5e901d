//! Tests of the GPU kernels that need no GPU: their own source is run on the CPU, and compiled by nvrtc.

use std::ffi::{CString, c_char, c_void};
use std::process::Command;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use candle_core::{CpuStorage, DType, Device, Error, Result, Storage, Tensor, bail};
use libloading::Library;
use parking_lot::Mutex;

use super::{Driver, Fused, source};
use crate::model::Backend;
use crate::model::random::noise;

/// A library for bf16 and one for f32. Each keeps its state in statics, so one kernel runs at a time.
struct Emulator(Mutex<[Library; 2]>);

/// The kernels on CPU tensors, and what their checks found. `change` is made to their source first.
pub fn backend(change: impl Fn(String) -> String) -> (Backend, Vec<String>) {
    let folder = tempfile::tempdir().unwrap();
    let libraries = [DType::BF16, DType::F32].map(|dtype| {
        let [text, library] = ["cpp", "so"].map(|end| folder.path().join(dtype.as_str()).with_extension(end));
        std::fs::write(&text, include_str!("../../../tests/emulator.cpp").to_owned() + &change(source(dtype))).unwrap();
        let flags = "-std=c++17 -O1 -shared -fPIC -fno-strict-aliasing -fno-gnu-unique";
        // A GPU faults on a misaligned load, which a CPU would let pass.
        let traps = "-fsanitize=alignment,bounds,shift -fsanitize-undefined-trap-on-error -o";
        let built = Command::new("g++").args(flags.split(' ').chain(traps.split(' '))).args([&library, &text]).status();
        assert!(built.unwrap().success());
        // SAFETY: it was built from our own source just now, and runs nothing as it loads.
        unsafe { Library::new(library) }.unwrap()
    });
    Backend::with_driver(Device::Cpu, Arc::new(Emulator(Mutex::new(libraries))))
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

    unsafe fn launch(&self, dtype: DType, name: &str, [x, y]: [u32; 2], threads: u32, arguments: &[u64]) -> Result<()> {
        type Launch = unsafe extern "C" fn(*const c_void, u32, u32, u32, *const u64, usize);
        let library = &self.0.lock()[usize::from(dtype == DType::F32)];
        // SAFETY: that is the type of the emulator's `launch`, and the caller vouches for the arguments.
        unsafe {
            let (launch, kernel) = (library.get::<Launch>("launch"), library.get::<*const c_void>(name));
            launch.map_err(Error::msg)?(
                *kernel.map_err(Error::msg)?,
                x,
                y,
                threads,
                arguments.as_ptr(),
                arguments.len(),
            );
        }
        Ok(())
    }
}

#[test]
#[ignore = "needs g++"]
fn a_kernel_that_is_wrong_or_missing_is_named_and_only_it_is_left_out() {
    let faults = [
        ("y[half] = rounded(b * c + a * s)", "y[half] = rounded(b * c - a * s)"),
        ("KERNEL adam(", "KERNEL other("),
        ("(slope - note[1])", "slope"),
        (", spare -= kept", ""),
    ];
    let (backend, failures) = backend(|source| faults.iter().fold(source, |text, (good, bad)| text.replace(good, bad)));
    let named = Vec::from_iter(failures.iter().map(|line| line.split(" failed its check").next().unwrap()));
    let expected = ["rope kernel for bf16", "attention kernel for bf16", "rope kernel for f32"];
    let more = ["attention kernel for f32", "sampling kernel for f32", "optimiser kernel for f32"];
    assert_eq!(named, Vec::from_iter(expected.iter().chain(&more).map(|name| format!("the {name}"))));
    let x = noise("x", &[1], 1.0).unwrap();
    assert!(backend.gpu(Fused::Rope, &x).is_none() && backend.gpu(Fused::Norm, &x).is_some());
}

#[test]
#[ignore = "needs libnvrtc, at STEPHERD_TEST_NVRTC"]
fn nvrtc_compiles_every_kernel_without_a_warning() {
    type Program = *mut c_void;
    type Create = unsafe extern "C" fn(*mut Program, *const c_char, *const c_char, i32, *const (), *const ()) -> i32;
    type Compile = unsafe extern "C" fn(Program, i32, *const *const c_char) -> i32;
    type Size = unsafe extern "C" fn(Program, *mut usize) -> i32;
    type Read = unsafe extern "C" fn(Program, *mut u8) -> i32;
    for dtype in [DType::BF16, DType::F32] {
        let (text, mut program) = (CString::new(source(dtype)).unwrap(), null_mut());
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
        assert!(ptx.contains(".entry to_pages_128(") && ptx.contains("mma.sync") == (dtype == DType::BF16));
    }
}
