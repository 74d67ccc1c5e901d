//! The int8 kernel for AVX-512, which multiplies 64 bytes and sums them in fours in one instruction.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::{Block, Group, PANELS, Panel, QUADS};

/// A whole strip at once, since 32 registers hold six rows of four panels.
#[target_feature(enable = "avx512f,avx512vnni")]
pub fn multiply<const R: usize>(groups: &[[Group; R]], panels: [&Panel; PANELS], block: &mut Block) {
    block[..R].fill(Default::default());
    for (index, groups) in groups.iter().enumerate() {
        let quads = [&panels[0][index], &panels[1][index], &panels[2][index], &panels[3][index]];
        let mut dots = [[_mm512_setzero_si512(); PANELS]; R];
        for row in 0..R {
            dots[row] = [_mm512_set1_epi32(groups[row].offset); PANELS];
        }
        for quad in 0..QUADS {
            for row in 0..R {
                let values = _mm512_set1_epi32(cast(groups[row].values[quad]));
                for (dot, quads) in dots[row].iter_mut().zip(quads) {
                    // SAFETY: a quad is 64 bytes.
                    let weights = unsafe { _mm512_loadu_si512(quads[quad].0.as_ptr().cast()) };
                    *dot = _mm512_dpbusd_epi32(*dot, weights, values);
                }
            }
        }
        // The dots fill the registers. If the compiler tries to keep the sums there too, it spills and copies them all.
        let block = std::hint::black_box(&mut *block);
        for row in 0..R {
            let scale = _mm512_set1_ps(groups[row].scale);
            for (sums, dot) in block[row].iter_mut().zip(dots[row]) {
                let (dot, sums) = (_mm512_cvtepi32_ps(dot), sums.as_mut_ptr());
                // SAFETY: `sums` is 16 floats.
                unsafe { _mm512_storeu_ps(sums, _mm512_fmadd_ps(dot, scale, _mm512_loadu_ps(sums))) };
            }
        }
    }
}
