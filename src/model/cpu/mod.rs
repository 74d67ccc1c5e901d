//! Fused CPU kernels, chosen at run time.
//!
//! Every output is summed in one fixed order that depends on its own row alone. That is what makes a row's logits
//! bit-equal whatever the batch and the thread count. General matrix libraries change their order with the shape, so
//! one serves only training's gradients and the weights that it changes.
#![allow(unsafe_code)]

mod adam;
mod attention;
mod attention_backward;
mod draw;
mod int8;
mod low_rank;
mod matrix;
mod output;
mod product;
mod quantise;
mod rowwise;
mod tile;

use std::sync::LazyLock;

use fearless_simd::Level;

pub use adam::{Adam, sum_of_squares};
pub use attention::Pages;
pub use attention_backward::attention_backward;
pub use draw::draw;
pub use low_rank::LowRank;
pub use matrix::Matrix;
pub use product::{View, add_product, product};
pub use rowwise::{add, rms_norm, rms_norm_backward, rope, softmax, swiglu, swiglu_backward};

/// Columns in a panel, and tokens in a cache page.
pub const LANES: usize = 16;

/// The best instructions that this processor has. `STEPHERD_SIMD=avx2` holds an AVX-512 one back, for comparisons.
fn level() -> Level {
    static LEVEL: LazyLock<Level> = LazyLock::new(|| {
        #[cfg(target_arch = "x86_64")]
        if let Some(avx2) = Level::new().as_avx2()
            && std::env::var_os("STEPHERD_SIMD").is_some_and(|name| name == "avx2")
        {
            return Level::Avx2(avx2);
        }
        Level::new()
    });
    *LEVEL
}

/// Asks for `length` items from `start` on to be brought into the cache. It is only a hint, so any address will do.
#[inline(always)]
fn prefetch<T>(start: *const T, length: usize) {
    for offset in (0..length * size_of::<T>()).step_by(64) {
        let line = start.cast::<i8>().wrapping_add(offset);
        // SAFETY: a prefetch reads nothing and cannot fault.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(line);
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!("prfm pldl2keep, [{}]", in(reg) line, options(readonly, nostack, preserves_flags));
        }
    }
}

/// The name of the instruction set in use.
pub fn instructions() -> &'static str {
    match level() {
        #[cfg(target_arch = "x86_64")]
        Level::Avx512(_) => "avx512",
        #[cfg(target_arch = "x86_64")]
        Level::Avx2(_) => "avx2",
        #[cfg(target_arch = "aarch64")]
        Level::Neon(_) => "neon",
        _ => "baseline",
    }
}

/// Whether int8 has a kernel here that outruns f32.
pub fn int8_is_fast() -> bool {
    int8::Kernel::best() != int8::Kernel::SCALAR
}
