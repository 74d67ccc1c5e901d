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
    packed: Option<cpu::LowRank>,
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
            terms.push(Term {
                down: Parameter::new(down, names.clone().map(|[down, _]| (down, rank)).collect()),
                up: Parameter::new(up, names.map(|[_, up]| up).zip(outputs.clone()).collect()),
                outputs,
                packed: None,
            });
        }
        Self { shape, backend: backend.clone(), terms }.refreshed()
    }

    pub fn parameters(&self) -> impl Iterator<Item = &Parameter> {
        self.terms.iter().flat_map(|term| [&term.down, &term.up])
    }

    /// The adapter that its parameters now stand for. The kernels read a packed copy, which a change to them leaves behind.
    pub fn refreshed(&self) -> Result<Self> {
        let term = |Term { down, up, outputs, .. }: &Term| {
            let inputs = down.tensor.dim(1)?;
            let pack =
                || with_slices([&down.tensor, &up.tensor], |[down, up]| cpu::LowRank::pack(down, up, inputs, outputs));
            let packed = self.backend.fused.then(pack).transpose()?;
            Ok(Term { down: down.clone(), up: up.clone(), outputs: outputs.clone(), packed })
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
        if let Some(packed) = &term.packed {
            with_mut(&y, |y| with_slices([x], |[x]| packed.add(x, y, scale)))?;
            return Ok(y);
        }
        let narrow = (self.backend.product(x, &term.down.tensor.t()?)? * f64::from(scale))?;
        let part = |(outputs, ranks): Part| {
            self.backend.product(&slice(&narrow, 1, &ranks)?, &slice(&term.up.tensor, 0, &outputs)?.t()?)
        };
        let parts = term.parts(self.shape.rank).map(part).collect::<Result<Vec<_>, _>>()?;
        Ok((&y + Tensor::cat(&parts, 1)?.to_dtype(y.dtype())?)?)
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
        let (backend, scale, down, up) = (&self.backend, self.shape.scale(), &term.down.tensor, &term.up.tensor);
        let (narrow, mut to_narrow) = (backend.product(x, &down.t()?)?, Vec::new());
        for (outputs, ranks) in term.parts(self.shape.rank) {
            let gradient = slice(gradient, 1, &outputs)?;
            if let Some(sum) = sums.of(up) {
                backend.add_product(&slice(sum, 0, &outputs)?, &gradient.t()?, &slice(&narrow, 1, &ranks)?, scale)?;
            }
            to_narrow.push(backend.product(&gradient, &slice(up, 0, &outputs)?)?);
        }
        let to_narrow = Tensor::cat(&to_narrow, 1)?;
        sums.of(down).map_or(Ok(()), |sum| backend.add_product(sum, &to_narrow.t()?, x, scale))?;
        Ok(backend.add_product(to_x, &to_narrow, down, scale)?)
    }
}

/// One matrix's share of a term's outputs, and of its ranks.
type Part = (Range<usize>, Range<usize>);

impl Term {
    fn parts(&self, rank: usize) -> impl Iterator<Item = Part> {
        self.outputs.iter().enumerate().scan(0, move |end, (index, outputs)| {
            *end += outputs;
            Some((*end - outputs..*end, index * rank..(index + 1) * rank))
        })
    }
}

fn slice(tensor: &Tensor, dimension: usize, range: &Range<usize>) -> candle_core::Result<Tensor> {
    tensor.narrow(dimension, range.start, range.len())
}
