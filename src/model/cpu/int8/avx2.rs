//! The int8 kernel for x86 processors with no byte dot product.

use std::arch::asm;
use std::mem::{offset_of, size_of};

use super::{Group, LANES, Panel};

/// Sums in wrapping 16-bit lanes, which the quantiser's bounds make exact, and widens twice a group.
///
/// It is assembly because it needs all 16 registers, and the compiler spills some.
#[target_feature(enable = "avx2,fma")]
pub fn multiply<const R: usize>(groups: &[[Group; R]], panel: &Panel) -> [[f32; LANES]; R] {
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
