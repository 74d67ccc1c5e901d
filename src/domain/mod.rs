//! The product's concepts as plain types. Nothing here touches a disk, a tensor or a terminal.

mod catalogue;
mod id;
mod label;
mod record;
mod review;
mod rollout;
mod split;
mod steps;
mod verdict;

pub use catalogue::{Catalogue, HUMAN, Name, Origin, SetInfo, SourceInfo, Strategy};
pub use id::{Digest, ProblemId, SolutionId};
pub use label::{Evidence, Label, Labelling, StepLabel, Tally};
pub use record::{Candidate, Metadata, Provenance, Record};
pub use review::{Judgement, Review, human_labels};
pub use rollout::{Decoding, Frame, Override, Precision, Rollout, Sampler, Stop};
pub use split::Splitter;
pub use steps::Steps;
pub use verdict::{Answer, Outcome, Verdict};
