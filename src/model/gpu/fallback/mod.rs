//! Simpler kernels for attention and sampling, whose portable forms are many times slower than any kernel.
//!
//! They stand in where those of `kernels/` fail their checks. These have run on a real GPU and those have not, so they
//! share no CUDA with them.

mod attention;

pub use attention::Visits;
use candle_core::DType::{F32, F64, U32};
use candle_core::{Result, Tensor, bail};

use super::attention::WIDTHS;
use super::launch::Argument::{Count, In, Out};
use super::launch::Grid;
use super::sampling::all_drawn;
use super::{Fused, Launcher};
use crate::model::{Backend, Config, Draw};

#[derive(Clone, Copy)]
pub struct Fallback<'a>(Launcher<'a>);

impl<'a> Fallback<'a> {
    pub fn for_attention(backend: &'a Backend, config: &Config) -> Option<Self> {
        backend.gpu(Fused::FallbackAttention, backend.dtype()).filter(|_| WIDTHS.contains(&config.head_width)).map(Self)
    }

    pub fn for_sampling(backend: &'a Backend, logits: &Tensor) -> Option<Self> {
        backend.gpu(Fused::FallbackSampling, logits.dtype()).map(Self)
    }

    pub fn draw(self, logits: &Tensor, draws: &[Draw]) -> Result<Option<Vec<u32>>> {
        let (rows, width) = logits.dims2()?;
        let count = draws.len();
        if draws.iter().any(|draw| draw.row >= rows) {
            bail!("a token was to be drawn from a row with no logits");
        }
        let fields = |Draw { row, decoding, uniform }: &Draw| {
            [*row as f64, decoding.temperature.into(), decoding.top_p.into(), *uniform]
        };
        let draws = Tensor::from_iter(draws.iter().flat_map(fields), logits.device())?;
        let drawn = Tensor::zeros(count, U32, logits.device())?;
        let arguments =
            [Out(&drawn, U32, count), In(logits, F32, rows * width), In(&draws, F64, 4 * count), Count(width)];
        // SAFETY: each block reads its draw and that one's row, which exists, and writes its token.
        unsafe { self.0.run("draw", Grid::rows(count, width), &arguments) }?;
        Ok(all_drawn(drawn.to_vec1()?))
    }
}
