//! The int8 kernel for Arm processors with the dot product extension.

use std::arch::aarch64::*;
use std::arch::asm;

use bytemuck::cast;

use super::{Group, LANES, Panel, WEIGHT_BIAS};

#[target_feature(enable = "neon,dotprod")]
pub fn multiply<const R: usize>(groups: &[[Group; R]], panel: &Panel) -> [[f32; LANES]; R] {
    let mut sums = [[vdupq_n_f32(0.0); 4]; R];
    for (groups, quads) in groups.iter().zip(panel) {
        let mut dots = [[vdupq_n_s32(0); 4]; R];
        for (index, quad) in quads.iter().enumerate() {
            // `sdot` takes signed bytes on both sides, and flipping the top bit takes the bias off.
            // SAFETY: a quad is 64 bytes.
            let uint8x16x4_t(a, b, c, d) = unsafe { vld1q_u8_x4(quad.0.as_ptr().cast()) };
            let mut weights = [a, b, c, d];
            for weights in &mut weights {
                *weights = veorq_u8(*weights, vdupq_n_u8(WEIGHT_BIAS as u8));
            }
            for row in 0..R {
                let values = vdupq_n_s32(cast(groups[row].values[index]));
                for (dot, weights) in dots[row].iter_mut().zip(weights) {
                    // SAFETY: it touches only these registers. It is assembly because its intrinsic is not stable.
                    unsafe {
                        asm!(
                            "sdot {:v}.4s, {:v}.16b, {:v}.16b",
                            inout(vreg) *dot, in(vreg) weights, in(vreg) values,
                            options(pure, nomem, nostack, preserves_flags),
                        );
                    }
                }
            }
        }
        for row in 0..R {
            for (sum, dot) in sums[row].iter_mut().zip(dots[row]) {
                *sum = vfmaq_n_f32(*sum, vcvtq_f32_s32(dot), groups[row].scale);
            }
        }
    }
    // SAFETY: both are 16 floats, in the same order.
    sums.map(|row| unsafe { std::mem::transmute::<[float32x4_t; 4], [f32; LANES]>(row) })
}
