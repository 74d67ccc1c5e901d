//! The tensors that training changes, and the sums of their gradients.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use candle_core::{DType, Tensor, TensorId};

use super::Backend;

/// An f32 tensor that is changed in place.
#[derive(Clone)]
pub struct Parameter {
    pub tensor: Tensor,
    /// The checkpoint tensors that it joins, each with its rows.
    parts: Vec<(String, usize)>,
    /// The copy that the passes read, if they run in bf16 or on another device. `tensor` is then the master.
    working: Option<Tensor>,
}

impl Parameter {
    pub(super) fn new(tensor: Tensor, parts: Vec<(String, usize)>) -> Self {
        Self { tensor, parts, working: None }
    }

    /// With a working copy on the backend's device and in its type, unless `master` is that already.
    pub(super) fn for_backend(master: Tensor, parts: Vec<(String, usize)>, backend: &Backend) -> Result<Self> {
        let working = master.to_device(&backend.device)?.to_dtype(backend.dtype())?;
        let is_master = master.dtype() == backend.dtype() && master.device().same_device(&backend.device);
        Ok(Self { tensor: master, parts, working: (!is_master).then_some(working) })
    }

    /// The tensor that the passes read, and by which [`Gradients`] knows it.
    pub fn working(&self) -> &Tensor {
        self.working.as_ref().unwrap_or(&self.tensor)
    }

    /// To be called after the master has been changed.
    pub fn refresh(&self) -> Result<()> {
        if let Some(working) = &self.working {
            working.slice_set(&self.tensor.to_device(working.device())?.to_dtype(working.dtype())?, 0, 0)?;
        }
        Ok(())
    }

    /// The same names, for another tensor of this shape.
    pub fn holding(&self, tensor: Tensor) -> Self {
        Self::new(tensor, self.parts.clone())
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
        let zeros = |parameter: &Parameter| {
            let working = parameter.working();
            Ok((working.id(), Tensor::zeros(working.shape(), DType::F32, working.device())?))
        };
        parameters.into_iter().map(zeros).collect::<Result<_>>().map(Self)
    }

    pub fn of(&self, weight: &Tensor) -> Option<&Tensor> {
        self.0.get(&weight.id())
    }
}
