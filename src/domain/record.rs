//! One row of a set, whole: what files are read into and written from, and what filters and screens look at.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Digest, Labelling, ProblemId, Review, SolutionId, Steps, Verdict};

pub type Metadata = serde_json::Map<String, serde_json::Value>;

/// A problem, with one of its solutions if it has any.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub problem: String,
    /// Never empty: an empty gold is `None`.
    pub gold: Option<String>,
    pub gold_source: GoldSource,
    /// A worked solution that came with the problem. It is not a candidate.
    pub reference: Option<String>,
    pub metadata: Metadata,
    pub candidate: Option<Candidate>,
    /// The problem's id, where the workspace has known it by another than its text gives.
    pub kept_id: Option<ProblemId>,
}

/// Where a gold answer came from. An import never replaces one with another from the same or an earlier variant.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum GoldSource {
    /// Read from the end of a worked solution.
    Derived,
    /// A file gave it as the answer.
    #[default]
    Stated,
    /// A person set it.
    Corrected,
}

impl GoldSource {
    pub fn is_stated(&self) -> bool {
        *self == Self::Stated
    }
}

impl Record {
    /// Its solution's id, or with no solution, its problem's.
    pub fn id(&self) -> Digest {
        self.solution_id().map_or_else(|| self.problem_id().0, |id| id.0)
    }

    pub fn problem_id(&self) -> ProblemId {
        self.kept_id.unwrap_or_else(|| ProblemId::of(&self.problem))
    }

    pub fn solution_id(&self) -> Option<SolutionId> {
        let candidate = self.candidate.as_ref()?;
        Some(SolutionId::of(self.problem_id(), candidate.steps.iter()))
    }
}

/// A solution as one set holds it, with what every source says about it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    pub steps: Steps,
    /// The model that wrote it.
    pub generator: Option<String>,
    pub provenance: Provenance,
    /// The seed that it was sampled with here. Two appearances of a solution with one seed are one sample.
    pub seed: Option<u32>,
    /// The checker's reading against the current gold. `None` on the way in from a file.
    pub verdict: Option<Verdict>,
    /// By source name, with one label for each step. Includes `human` where there are reviews.
    pub labels: BTreeMap<String, Labelling>,
    /// By source name: one score for each step, or a single one for the whole solution.
    pub scores: BTreeMap<String, Vec<f64>>,
    pub reviews: Vec<Review>,
}

impl Candidate {
    pub fn new(steps: Steps) -> Self {
        Self {
            steps,
            generator: None,
            provenance: Provenance::File,
            seed: None,
            verdict: None,
            labels: BTreeMap::new(),
            scores: BTreeMap::new(),
            reviews: Vec::new(),
        }
    }

    /// The sources that score each step, and not only the whole.
    pub fn step_scores(&self) -> impl Iterator<Item = &Vec<f64>> {
        self.scores.values().filter(|scores| scores.len() == self.steps.len())
    }

    /// The numbers of the steps that one source calls good and another bad. A score is good from a half up.
    pub fn disagreements(&self) -> impl Iterator<Item = usize> {
        (1..=self.steps.len()).filter(|&number| {
            let said = self.labels.values().filter_map(|labels| Some(labels.step(number).label()?.hard));
            let said = Vec::from_iter(said.chain(self.step_scores().map(|scores| scores[number - 1] >= 0.5)));
            said.contains(&true) && said.contains(&false)
        })
    }
}

/// How a solution's text came to be, which decides how its answer is read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Provenance {
    /// Written elsewhere. With no marked answer, the checker guesses one.
    #[default]
    File,
    /// Sampled here, to its own end.
    Sampled,
    /// Sampled here. It ended with no answer, and its last step is the reply to the answer cue.
    Prompted,
    /// Sampling ran out of tokens.
    Truncated,
}
