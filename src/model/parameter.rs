//! The tensors that training changes, and the sums of their gradients.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use candle_core::{DType, Tensor, TensorId};

/// An f32 tensor that is changed in place.
#[derive(Clone)]
pub struct Parameter {
    pub tensor: Tensor,
    /// The checkpoint tensors that it joins, each with its rows.
    parts: Vec<(String, usize)>,
}

impl Parameter {
    pub(super) fn new(tensor: Tensor, parts: Vec<(String, usize)>) -> Self {
        Self { tensor, parts }
    }

    /// The same names, for another tensor of this shape.
    pub fn holding(&self, tensor: Tensor) -> Self {
        Self { tensor, parts: self.parts.clone() }
    }

    /// With its values as they are now.
    pub fn copy(&self) -> Result<Self> {
        Ok(self.holding(self.tensor.copy()?))
    }

    /// Views of its parts, by their checkpoint names.
    pub fn named(&self) -> impl Iterator<Item = Result<(String, Tensor)>> {
        self.parts.iter().scan(0, |first, (name, rows)| {
            let view = self.tensor.narrow(0, std::mem::replace(first, *first + rows), *rows);
            Some(view.map(|view| (name.clone(), view)).map_err(Into::into))
        })
    }

    /// Takes its values from the tensors of those names.
    pub fn fill(&self, find: impl Fn(&str) -> Result<Option<Tensor>>) -> Result<()> {
        self.named().try_for_each(|part| {
            let (name, view) = part?;
            let found = find(&name)?.with_context(|| format!("the checkpoint has no tensor {name}"))?;
            ensure!(found.dims() == view.dims(), "{name} has the shape {:?}, not {:?}", found.dims(), view.dims());
            Ok(view.slice_set(&found.to_dtype(DType::F32)?.to_device(view.device())?.contiguous()?, 0, 0)?)
        })
    }
}

/// A backward pass adds to these, and computes no gradient for any other weight.
#[derive(Default)]
pub struct Gradients(HashMap<TensorId, Tensor>);

impl Gradients {
    pub fn zeros<'a>(parameters: impl IntoIterator<Item = &'a Parameter>) -> Result<Self> {
        let zeros = |parameter: &Parameter| Ok((parameter.tensor.id(), parameter.tensor.zeros_like()?));
        parameters.into_iter().map(zeros).collect::<Result<_>>().map(Self)
    }

    pub fn of(&self, weight: &Tensor) -> Option<&Tensor> {
        self.0.get(&weight.id())
    }
}
