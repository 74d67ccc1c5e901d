//! Low-rank adapters. They live beside the base weights, which never change and so can be shared.

use std::ops::Range;

use anyhow::Result;
use candle_core::{DType, Tensor};
use serde::{Deserialize, Serialize};

use super::decoder::Projection;
use super::ops::{with_mut, with_slices};
use super::{Backend, Config, Gradients, Parameter, cpu};
use crate::domain::Digest;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AdapterShape {
    pub rank: usize,
    pub alpha: f32,
    /// The adapted layers, from 0. Those above them are dropped.
    pub layers: Range<usize>,
}

impl AdapterShape {
    pub fn scale(&self) -> f32 {
        self.alpha / self.rank as f32
    }

    /// The names of the two factors that adapt a checkpoint matrix, which is named without its `.weight`.
    pub(super) fn factors(matrix: &str) -> [String; 2] {
        ["A", "B"].map(|factor| format!("{matrix}.lora_{factor}.weight"))
    }
}

pub struct Adapter {
    pub shape: AdapterShape,
    backend: Backend,
    /// By adapted layer, then by projection.
    terms: Vec<Term>,
}

/// The adapters of the checkpoint matrices that one projection joins.
struct Term {
    /// Each matrix's [rank, inputs], one under another.
    down: Parameter,
    /// Each matrix's [outputs, rank], likewise.
    up: Parameter,
    outputs: Vec<usize>,
    /// `down` in the activations' type. In f32 it is the parameter itself.
    cast_down: Tensor,
    packed: Packed,
}

/// What the passes read.
enum Packed {
    Cpu(cpu::LowRank),
    /// [outputs, matrices × rank]: `up` with each matrix's part in columns of its own, so that one product serves all.
    Spread {
        up: Tensor,
        /// [outputs, matrices, 1]: 1 where an output belongs to a matrix, else 0.
        membership: Tensor,
    },
}

impl Adapter {
    /// An adapter on every projection of its layers, which starts by changing nothing.
    pub fn new(config: &Config, shape: AdapterShape, seed: u64, backend: &Backend) -> Result<Self> {
        let (rank, mut terms) = (shape.rank, Vec::new());
        for (layer, projection) in shape.layers.clone().flat_map(|layer| Projection::ALL.map(|one| (layer, one))) {
            let (inputs, parts) = projection.shape(config);
            let names = parts.iter().map(|(name, _)| AdapterShape::factors(&format!("model.layers.{layer}.{name}")));
            let outputs: Vec<_> = parts.iter().map(|(_, outputs)| *outputs).collect();
            // candle's CPU generator takes no seed.
            let key = Digest::of([seed, layer as u64, projection as u64].map(u64::to_le_bytes));
            let mut bytes = vec![0; 2 * parts.len() * rank * inputs];
            blake3::Hasher::new().update(&key.bytes()).finalize_xof().fill(&mut bytes);
            let bound = (inputs as f32).sqrt().recip();
            let values =
                bytes.as_chunks::<2>().0.iter().map(|&pair| f32::from(i16::from_le_bytes(pair)) / 32_768.0 * bound);
            let down = Tensor::from_vec(values.collect(), (parts.len() * rank, inputs), &backend.device)?;
            let up = Tensor::zeros((outputs.iter().sum(), rank), DType::F32, &backend.device)?;
            let down = Parameter::new(down, names.clone().map(|[down, _]| (down, rank)).collect());
            let up = Parameter::new(up, names.map(|[_, up]| up).zip(outputs.clone()).collect());
            terms.push(Term::new(down, up, outputs, None, backend)?);
        }
        Ok(Self { shape, backend: backend.clone(), terms })
    }

    pub fn parameters(&self) -> impl Iterator<Item = &Parameter> {
        self.terms.iter().flat_map(|term| [&term.down, &term.up])
    }

    /// The adapter that its parameters now stand for. The kernels read a packed copy, which a change to them leaves behind.
    pub fn refreshed(&self) -> Result<Self> {
        let term = |Term { down, up, outputs, packed, .. }: &Term| {
            Term::new(down.clone(), up.clone(), outputs.clone(), Some(packed), &self.backend)
        };
        let terms = self.terms.iter().map(term).collect::<Result<_>>()?;
        Ok(Self { shape: self.shape.clone(), backend: self.backend.clone(), terms })
    }

    fn term(&self, layer: usize, projection: Projection) -> Option<&Term> {
        self.terms.get(layer.checked_sub(self.shape.layers.start)? * Projection::ALL.len() + projection as usize)
    }

    /// Adds the adapter's term to a projection's output `y` for `x`, in place.
    pub(super) fn add(
        &self,
        backend: &Backend,
        layer: usize,
        projection: Projection,
        x: &Tensor,
        y: &Tensor,
    ) -> Result<()> {
        let Some(term) = self.term(layer, projection) else { return Ok(()) };
        let scale = self.shape.scale();
        match &term.packed {
            Packed::Cpu(packed) => with_mut(y, |y| with_slices([x], |[x]| packed.add(x, y, scale)))?,
            Packed::Spread { up, .. } => {
                let narrow = backend.product(x, &term.cast_down.t()?)?;
                backend.add_product(y, &narrow, &up.t()?, scale)?;
            }
        }
        Ok(())
    }

    /// From the gradient of [`add`](Self::add)'s result, adds to those of its own parameters and to `grad_x`.
    pub(super) fn backward(
        &self,
        layer: usize,
        projection: Projection,
        [x, grad_y, grad_x]: [&Tensor; 3],
        sums: &Gradients,
    ) -> Result<()> {
        let Some(term) = self.term(layer, projection) else { return Ok(()) };
        let backend = &self.backend;
        let scale = self.shape.scale();
        let parts = || parts(&term.outputs, self.shape.rank);
        if let Some(sum) = sums.of(&term.up.tensor) {
            let narrow = backend.product(x, &term.cast_down.t()?)?;
            for (outputs, ranks) in parts() {
                let grad_part = slice(grad_y, 1, &outputs)?.t()?;
                backend.add_product(&slice(sum, 0, &outputs)?, &grad_part, &slice(&narrow, 1, &ranks)?, scale)?;
            }
        }
        let grad_narrow = match &term.packed {
            Packed::Spread { up, .. } => backend.product(grad_y, up)?,
            Packed::Cpu(_) => {
                let part =
                    |outputs| backend.product(&slice(grad_y, 1, &outputs)?, &slice(&term.up.tensor, 0, &outputs)?);
                Tensor::cat(&parts().map(|(outputs, _)| part(outputs)).collect::<Result<Vec<_>, _>>()?, 1)?
            }
        };
        if let Some(sum) = sums.of(&term.down.tensor) {
            backend.add_product(sum, &grad_narrow.t()?, x, scale)?;
        }
        Ok(backend.add_product(grad_x, &grad_narrow, &term.cast_down, scale)?)
    }
}

impl Term {
    /// `before` is how the same parameters were last packed.
    fn new(
        down: Parameter,
        up: Parameter,
        outputs: Vec<usize>,
        before: Option<&Packed>,
        backend: &Backend,
    ) -> Result<Self> {
        let packed = if backend.has_cpu_kernels() {
            let inputs = down.tensor.dim(1)?;
            Packed::Cpu(with_slices([&down.tensor, &up.tensor], |[down, up]| {
                cpu::LowRank::pack(down, up, inputs, &outputs)
            })?)
        } else {
            let membership = match before {
                Some(Packed::Spread { membership, .. }) => membership.clone(),
                _ => membership(&outputs, backend)?,
            };
            let mut spread = up.tensor.to_dtype(backend.dtype())?;
            if outputs.len() > 1 {
                spread = spread.unsqueeze(1)?.broadcast_mul(&membership)?.flatten_from(1)?;
            }
            Packed::Spread { up: spread, membership }
        };
        Ok(Self { cast_down: down.tensor.to_dtype(backend.dtype())?, down, up, outputs, packed })
    }
}

fn membership(outputs: &[usize], backend: &Backend) -> Result<Tensor> {
    let owners = outputs.iter().enumerate().flat_map(|(matrix, &count)| std::iter::repeat_n(matrix, count));
    let marks = owners.flat_map(|owner| (0..outputs.len()).map(move |matrix| f32::from(matrix == owner)));
    Ok(Tensor::from_iter(marks, &backend.device)?.reshape(((), outputs.len(), 1))?.to_dtype(backend.dtype())?)
}

/// Each matrix's share of a term's outputs, and of its ranks.
fn parts(outputs: &[usize], rank: usize) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
    outputs.iter().enumerate().scan(0, move |end, (index, outputs)| {
        *end += outputs;
        Some((*end - outputs..*end, index * rank..(index + 1) * rank))
    })
}

fn slice(tensor: &Tensor, dimension: usize, range: &Range<usize>) -> candle_core::Result<Tensor> {
    tensor.narrow(dimension, range.start, range.len())
}
