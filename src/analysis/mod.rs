//! What follows from counts and texts. Everything here is a pure function.

pub mod agreement;
pub mod audit;
mod bootstrap;
mod fisher;
mod groups;
pub mod methods;
mod ranking;
mod reason;
pub mod rule;
mod strategy;
pub mod verify;
mod why;

pub use bootstrap::{Bootstrap, Estimate};
pub use groups::{answer_classes, deal, group_answers, template_of};
pub use ranking::{auc, sigmoid};
pub use reason::Reason;
pub use strategy::{Outline, Plan, plan};
pub use why::{arithmetic, contrast, explain};
