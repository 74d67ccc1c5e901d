//! The int8 product of a few rows with one strip, for each instruction set. All give the same bits.

use std::sync::LazyLock;

use fearless_simd::prelude::*;
use fearless_simd::{dispatch, f32x16};

use super::matrix::{Block, PANELS};
use super::quantise::{Group, QUADS, Quad, WEIGHT_BIAS};
use super::tile::with_rows;
use super::{LANES, instructions, level};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kernel {
    Scalar,
    #[cfg(target_arch = "x86_64")]
    Avx2,
}

impl Kernel {
    pub fn best() -> Self {
        static BEST: LazyLock<Kernel> = LazyLock::new(|| match instructions() {
            #[cfg(target_arch = "x86_64")]
            "avx2" | "avx512" => Kernel::Avx2,
            _ => Kernel::Scalar,
        });
        *BEST
    }

    /// `tile` is one tile of [`activations`](super::quantise::activations).
    pub fn multiply(self, tile: &[Group], strip: &[Quad], scales: &[f32], block: &mut Block) {
        let length = strip.len() / PANELS / QUADS;
        let panels = strip.as_chunks::<QUADS>().0.chunks(length).zip(scales.as_chunks::<LANES>().0);
        with_rows!(tile.len() / length, R => for (index, (panel, scales)) in panels.enumerate() {
            let groups = tile.as_chunks::<R>().0;
            let sums = match self {
                Self::Scalar => &scalar(groups, panel),
                // SAFETY: `best` chooses this only where the processor has AVX2 and FMA.
                #[cfg(target_arch = "x86_64")]
                Self::Avx2 => &unsafe { x86::avx2(groups, panel) },
            };
            dispatch!(level(), simd => for (cells, sums) in block.iter_mut().zip(sums) {
                (f32x16::load_array_ref(simd, sums) * f32x16::load_array_ref(simd, scales)).store_array(&mut cells[index]);
            });
        })
    }
}

fn scalar<const R: usize>(groups: &[[Group; R]], panel: &[[Quad; QUADS]]) -> [[f32; LANES]; R] {
    let mut sums = [[0.0; LANES]; R];
    for (groups, quads) in groups.iter().zip(panel) {
        for (group, sums) in groups.iter().zip(&mut sums) {
            for (column, sum) in sums.iter_mut().enumerate() {
                let terms = quads.iter().flat_map(|quad| quad.0[column]).zip(group.values.as_flattened());
                let dot: i32 = terms.map(|(weight, &value)| (i32::from(weight) - WEIGHT_BIAS) * i32::from(value)).sum();
                *sum = (dot as f32).mul_add(group.scale, *sum);
            }
        }
    }
    sums
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::asm;
    use std::mem::{offset_of, size_of};

    use super::{Group, LANES, QUADS, Quad};

    /// Sums in wrapping 16-bit lanes, which the quantiser's bounds make exact, and widens twice a group.
    ///
    /// It is assembly because it needs all 16 registers, and the compiler spills some.
    #[target_feature(enable = "avx2,fma")]
    pub fn avx2<const R: usize>(groups: &[[Group; R]], panel: &[[Quad; QUADS]]) -> [[f32; LANES]; R] {
        #[repr(C, align(64))]
        struct Sums<const R: usize>([[f32; LANES]; R], [[i32; LANES]; R], [i16; LANES]);
        let mut sums = Sums([[0.0; LANES]; R], [[0; LANES]; R], [1; LANES]);
        // Row r sums its first 8 columns in register `left`, and the others in `right`.
        macro_rules! each_row {
            ($($line:literal),*) => {
                concat!(
                    each_row!(@ "0" "0" "6" $($line)*), each_row!(@ "1" "1" "7" $($line)*), each_row!(@ "2" "2" "8" $($line)*),
                    each_row!(@ "3" "3" "9" $($line)*), each_row!(@ "4" "4" "10" $($line)*), each_row!(@ "5" "5" "11" $($line)*),
                )
            };
            (@ $row:literal $left:literal $right:literal $($line:literal)*) => {
                concat!(
                    ".if ", $row, " < {rows}\n.irp r, ", $row, "\n.irp right, ymm", $right, "\n.irp left, ymm", $left, "\n",
                    $($line, "\n",)* ".endr\n.endr\n.endr\n.endif\n"
                )
            };
        }
        for (groups, quads) in groups.iter().zip(panel) {
            // SAFETY: it reads only `groups`, `quads` and `sums`, and writes only `sums`. Every offset is a constant
            // within them, and the aligned accesses are to types that are aligned to 64 bytes.
            unsafe {
                asm!(
                    ".irp half, 0, 1",
                    each_row!(
                        r"vbroadcastss \left, dword ptr [{groups} + {group} * \r + {offsets} + 4 * \half]",
                        r"vmovdqa \right, \left"
                    ),
                    ".irp quad, 0, 1, 2, 3, 4, 5, 6, 7",
                    r"vmovdqa ymm12, [{quads} + 512 * \half + 64 * \quad]",
                    r"vmovdqa ymm13, [{quads} + 512 * \half + 64 * \quad + 32]",
                    each_row!(
                        r"vbroadcastss ymm14, dword ptr [{groups} + {group} * \r + 32 * \half + 4 * \quad]",
                        "vpmaddubsw ymm15, ymm12, ymm14",
                        "vpmaddubsw ymm14, ymm13, ymm14",
                        r"vpaddw \left, \left, ymm15",
                        r"vpaddw \right, \right, ymm14"
                    ),
                    ".endr",
                    "vmovdqa ymm12, [{sums} + 128 * {rows}]",
                    each_row!(
                        r"vpmaddwd \left, \left, ymm12",
                        r"vpmaddwd \right, \right, ymm12",
                        r".if \half == 0",
                        r"vmovdqa [{sums} + 64 * {rows} + 64 * \r], \left",
                        r"vmovdqa [{sums} + 64 * {rows} + 64 * \r + 32], \right",
                        ".else",
                        r"vpaddd \left, \left, [{sums} + 64 * {rows} + 64 * \r]",
                        r"vpaddd \right, \right, [{sums} + 64 * {rows} + 64 * \r + 32]",
                        r"vcvtdq2ps \left, \left",
                        r"vcvtdq2ps \right, \right",
                        r"vbroadcastss ymm13, dword ptr [{groups} + {group} * \r + {scale}]",
                        r"vfmadd213ps \left, ymm13, [{sums} + 64 * \r]",
                        r"vfmadd213ps \right, ymm13, [{sums} + 64 * \r + 32]",
                        r"vmovaps [{sums} + 64 * \r], \left",
                        r"vmovaps [{sums} + 64 * \r + 32], \right",
                        ".endif"
                    ),
                    ".endr",
                    groups = in(reg) groups.as_ptr(),
                    quads = in(reg) quads.as_ptr(),
                    sums = in(reg) &raw mut sums,
                    rows = const R,
                    group = const size_of::<Group>(),
                    offsets = const offset_of!(Group, lane_offsets),
                    scale = const offset_of!(Group, scale),
                    out("ymm0") _, out("ymm1") _, out("ymm2") _, out("ymm3") _,
                    out("ymm4") _, out("ymm5") _, out("ymm6") _, out("ymm7") _,
                    out("ymm8") _, out("ymm9") _, out("ymm10") _, out("ymm11") _,
                    out("ymm12") _, out("ymm13") _, out("ymm14") _, out("ymm15") _,
                    options(nostack, preserves_flags),
                );
            }
        }
        sums.0
    }
}

#[cfg(test)]
mod tests {
    use super::super::quantise::{self, GROUP};
    use super::*;

    #[test]
    fn no_lane_overflows_even_when_rows_equal_the_weights() {
        let mut random = fastrand::Rng::with_seed(3);
        let inputs = 2 * GROUP;
        // Parallel vectors reach the Cauchy–Schwarz bound. Sparse ones rotate into flat ones, which strain it most.
        for density in [1.0, 0.1, 0.02] {
            let mut weight = |_| if random.f32() < density { random.f32() - 0.3 } else { 0.0 };
            let weights: Vec<f32> = (0..PANELS * LANES * inputs).map(&mut weight).collect();
            let (strip, scales) = quantise::weights(&weights, inputs, PANELS);
            for rows in quantise::activations(&weights, inputs).chunks(6 * 2) {
                let [fast, plain] = [Kernel::best(), Kernel::Scalar].map(|kernel| {
                    let mut block = Block::default();
                    kernel.multiply(rows, &strip, &scales, &mut block);
                    block
                });
                assert_eq!(fast, plain);
            }
        }
    }
}
