//! The buffers that every step of decoding reuses, and the recording of a step's calls.
//!
//! A graph repeats calls with the addresses that they first had, so their results must stay where they are.

use std::collections::HashMap;

use candle_core::{DType, Device, Result, Shape, Tensor};
use parking_lot::Mutex;

use super::driver::Call;

/// A part of a forward pass. A layer's results last until the layer after the next begins.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Section {
    #[default]
    Input,
    Layer(usize),
    Output,
}

#[derive(Default)]
pub struct Scratch(Mutex<State>);

#[derive(Default)]
struct State {
    /// By section, and by the order in which that asks for them.
    buffers: HashMap<(Section, usize, DType), Tensor>,
    section: Section,
    /// Buffers that the section has asked for so far.
    taken: usize,
    /// While there is one, calls are added to it and not run.
    recording: Option<Vec<Call>>,
}

impl Scratch {
    pub fn enter(&self, section: Section) {
        let mut state = self.0.lock();
        state.section = match section {
            Section::Layer(index) => Section::Layer(index % 2),
            other => other,
        };
        state.taken = 0;
    }

    /// The section's next buffer.
    ///
    /// # Safety
    /// Every value must be written before it is read.
    pub unsafe fn take(&self, shape: Shape, dtype: DType, device: &Device) -> Result<Tensor> {
        let mut state = self.0.lock();
        let key = (state.section, state.taken, dtype);
        state.taken += 1;
        let count = shape.elem_count();
        if state.buffers.get(&key).is_none_or(|buffer| buffer.elem_count() < count) {
            // A graph that uses the smaller one keeps it.
            state.buffers.remove(&key);
            // SAFETY: the caller writes it first.
            state.buffers.insert(key, unsafe { Tensor::empty(count.next_power_of_two(), dtype, device) }?);
        }
        state.buffers[&key].narrow(0, 0, count)?.reshape(shape)
    }

    /// The calls that `pass` makes. None of them is run.
    pub fn record(&self, pass: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<Vec<Call>> {
        self.0.lock().recording = Some(Vec::new());
        let result = pass();
        let calls = self.0.lock().recording.take();
        result.map(|()| calls.unwrap_or_default())
    }

    /// Keeps the call if a pass is being recorded, and otherwise gives it back.
    pub fn intercept(&self, call: Call) -> Option<Call> {
        let mut state = self.0.lock();
        let Some(recording) = &mut state.recording else { return Some(call) };
        recording.push(call);
        None
    }
}
