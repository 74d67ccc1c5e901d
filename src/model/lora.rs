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
    /// The two in the activations' type. In f32 they are the parameters themselves.
    factors: [Tensor; 2],
    packed: Packed,
}

/// What the forward pass reads.
enum Packed {
    Cpu(cpu::LowRank),
    /// `up`, scaled, with each matrix's part in columns of its own, so that one product serves them all.
    Spread(Tensor),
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
            terms.push(Term::new(down, up, outputs, &shape, backend)?);
        }
        Ok(Self { shape, backend: backend.clone(), terms })
    }

    pub fn parameters(&self) -> impl Iterator<Item = &Parameter> {
        self.terms.iter().flat_map(|term| [&term.down, &term.up])
    }

    /// The adapter that its parameters now stand for. The kernels read a packed copy, which a change to them leaves behind.
    pub fn refreshed(&self) -> Result<Self> {
        let term = |Term { down, up, outputs, .. }: &Term| {
            Term::new(down.clone(), up.clone(), outputs.clone(), &self.shape, &self.backend)
        };
        let terms = self.terms.iter().map(term).collect::<Result<_>>()?;
        Ok(Self { shape: self.shape.clone(), backend: self.backend.clone(), terms })
    }

    fn term(&self, layer: usize, projection: Projection) -> Option<&Term> {
        self.terms.get(layer.checked_sub(self.shape.layers.start)? * Projection::ALL.len() + projection as usize)
    }

    /// A projection's output `y` for `x`, with the adapter's term added.
    pub(super) fn add(&self, layer: usize, projection: Projection, x: &Tensor, y: Tensor) -> Result<Tensor> {
        let (Some(term), scale) = (self.term(layer, projection), self.shape.scale()) else { return Ok(y) };
        match &term.packed {
            Packed::Cpu(packed) => with_mut(&y, |y| with_slices([x], |[x]| packed.add(x, y, scale)))?,
            Packed::Spread(up) => {
                let narrow = self.backend.product(x, &term.factors[0].t()?)?;
                return Ok((y + self.backend.product(&narrow, &up.t()?)?)?);
            }
        }
        Ok(y)
    }

    /// From the gradient of [`add`](Self::add)'s result, adds to those of its own parameters and to `to_x`.
    pub(super) fn backward(
        &self,
        layer: usize,
        projection: Projection,
        [x, gradient, to_x]: [&Tensor; 3],
        sums: &Gradients,
    ) -> Result<()> {
        let Some(term) = self.term(layer, projection) else { return Ok(()) };
        let (backend, scale, [down, up]) = (&self.backend, self.shape.scale(), &term.factors);
        let (narrow, mut to_narrow) = (backend.product(x, &down.t()?)?, Vec::new());
        for (outputs, ranks) in parts(&term.outputs, self.shape.rank) {
            let gradient = slice(gradient, 1, &outputs)?;
            if let Some(sum) = sums.of(&term.up.tensor) {
                backend.add_product(&slice(sum, 0, &outputs)?, &gradient.t()?, &slice(&narrow, 1, &ranks)?, scale)?;
            }
            to_narrow.push(backend.product(&gradient, &slice(up, 0, &outputs)?)?);
        }
        let to_narrow = Tensor::cat(&to_narrow, 1)?;
        sums.of(&term.down.tensor).map_or(Ok(()), |sum| backend.add_product(sum, &to_narrow.t()?, x, scale))?;
        Ok(backend.add_product(to_x, &to_narrow, down, scale)?)
    }
}

impl Term {
    fn new(
        down: Parameter,
        up: Parameter,
        outputs: Vec<usize>,
        shape: &AdapterShape,
        backend: &Backend,
    ) -> Result<Self> {
        let factors = [down.tensor.to_dtype(backend.dtype())?, up.tensor.to_dtype(backend.dtype())?];
        let (ranks, inputs) = down.tensor.dims2()?;
        let packed = if backend.has_cpu_kernels() {
            Packed::Cpu(with_slices(factors.each_ref(), |[down, up]| cpu::LowRank::pack(down, up, inputs, &outputs))?)
        } else {
            let scaled = (&up.tensor * f64::from(shape.scale()))?.to_dtype(backend.dtype())?;
            let rows = parts(&outputs, shape.rank)
                .map(|(outputs, own)| slice(&scaled, 0, &outputs)?.pad_with_zeros(1, own.start, ranks - own.end));
            Packed::Spread(Tensor::cat(&rows.collect::<Result<Vec<_>, _>>()?, 0)?)
        };
        Ok(Self { down, up, outputs, factors, packed })
    }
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
