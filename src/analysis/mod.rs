//! What follows from counts and texts. Everything here is a pure function.

mod fisher;
mod groups;
mod strategy;
mod why;

pub use groups::{deal, group_answers, template_of};
pub use strategy::{Plan, plan, sampled_steps};
pub use why::explain;
