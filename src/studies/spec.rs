//! Descriptions of studies. The command line and the workbench's forms both build them by parsing flags.

use serde::{Deserialize, Serialize};

use crate::analysis::{Signature, Twins};
use crate::domain::{Aggregate, Kind};
use crate::filter::Filter;
use crate::jobs::between;

const MARGIN: f64 = 0.05;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Study {
    Verify(Verify),
    Audit(Audit),
    Agreement(Agreement),
    Compare(Compare),
    ProcessBench(ProcessBench),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Grouping {
    /// Twins stay together: problems that differ only in names and numbers, or in a few words
    #[default]
    Template,
    /// Each problem goes its own way, with all its solutions
    Problem,
}

impl Grouping {
    pub fn groups(self, problems: &[&Signature]) -> Twins {
        match self {
            Self::Template => Twins::among(problems),
            Self::Problem => Twins { groups: problems.iter().map(|problem| problem.id.0).collect(), broken_up: None },
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, clap::Args)]
pub struct Scope {
    /// Only what matches this filter (see `stepherd filter --help`)
    #[arg(long = "where", value_name = "FILTER")]
    pub filter: Option<Filter>,
    /// What is resampled for the intervals
    #[arg(long, default_value = "template")]
    pub by: Grouping,
    /// Decides every random draw
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize, clap::Args)]
#[command(after_help = "Cells for --cases: METHOD@N, or METHOD:SCORES@N, such as vote@8 or best:prm@8.")]
pub struct Verify {
    pub set: String,
    /// Scores to choose by [default: all that score every solution]
    #[arg(long, value_name = "S", value_delimiter = ',')]
    pub scores: Vec<String>,
    /// How a solution's step scores become one [default: as the model's makers do, else lowest]
    #[arg(long)]
    pub aggregate: Option<Aggregate>,
    #[command(flatten)]
    pub scope: Scope,
}

#[derive(Debug, Clone, Serialize, Deserialize, clap::Args)]
#[command(group = clap::ArgGroup::new("judged").required(true).multiple(true))]
#[command(
    after_help = "Cells for --cases: differ, differ-before-end, unknown, good-as-good, good-as-bad, bad-as-good, \
bad-as-bad (the truth first), position:N, generator:NAME, reason:NAME, tenth:N and disputed. They are the first source's."
)]
pub struct Audit {
    pub set: String,
    /// The labels to judge. Several sources are judged on the same steps, with their paired differences
    #[arg(long, value_name = "L", group = "judged", value_delimiter = ',')]
    pub labels: Vec<String>,
    /// The scores to judge
    #[arg(long, value_name = "S", group = "judged", value_delimiter = ',')]
    pub scores: Vec<String>,
    /// The labels to take as the truth [default: the reviews from this set's random queue]
    #[arg(long, value_name = "TRUTH")]
    pub against: Option<String>,
    /// Take as the truth the other reviews: those of chosen or disputed steps
    #[arg(long, conflicts_with = "against")]
    pub picked: bool,
    /// A score or soft label at or above this is good [default for scores: fitted on other problems]
    #[arg(long, value_name = "T", allow_negative_numbers = true, value_parser = |text: &str| between(text, -1e12, 1e12))]
    pub threshold: Option<f64>,
    /// What a neutral step counts as
    #[arg(long, default_value = "good")]
    pub neutral: Neutral,
    /// Say how many more steps would bring balanced accuracy's interval within this much either side
    #[arg(long, value_name = "X", default_value_t = MARGIN, value_parser = |text: &str| between(text, 0.001, 0.5))]
    pub margin: f64,
    #[command(flatten)]
    pub scope: Scope,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Neutral {
    Good,
    Bad,
    Unknown,
}

#[derive(Debug, Clone, Serialize, Deserialize, clap::Args)]
#[command(after_help = "Cells for --cases: disputed, disputed:REVIEWER:REVIEWER and flags.")]
pub struct Agreement {
    pub set: String,
    #[command(flatten)]
    pub scope: Scope,
}

#[derive(Debug, Clone, Serialize, Deserialize, clap::Args)]
#[command(after_help = "Cells for --cases: missed:SET, won:SET and lost:SET.")]
pub struct Compare {
    /// Sets of solutions to the same problems, as `eval` makes. Each is compared with the first
    #[arg(required = true, num_args = 2.., value_name = "SET")]
    pub sets: Vec<String>,
    #[command(flatten)]
    pub scope: Scope,
}

#[derive(Debug, Clone, Serialize, Deserialize, clap::Args)]
#[command(group = clap::ArgGroup::new("judged").required(true))]
#[command(after_help = "`stepherd run processbench --with model=M` imports the subsets, scores them and runs this.
Cells for --cases: missed:SET.")]
pub struct ProcessBench {
    /// The subsets, GSM8K's first. Each one's truth is the labels that were imported with it
    #[arg(required = true, value_name = "SET")]
    pub sets: Vec<String>,
    /// The scores to judge
    #[arg(long, value_name = "S", group = "judged")]
    pub scores: Option<String>,
    /// The labels to judge, such as a judge's
    #[arg(long, value_name = "L", group = "judged", conflicts_with_all = ["threshold", "fit"])]
    pub labels: Option<String>,
    /// A score at or above this is good [default: 0.5 for a PRM that classifies steps, else as --fit]
    #[arg(long, value_name = "T", allow_negative_numbers = true, value_parser = |text: &str| between(text, -1e12, 1e12))]
    pub threshold: Option<f64>,
    /// Take the threshold with the best F1 on the first subset
    #[arg(long, conflicts_with = "threshold")]
    pub fit: bool,
    #[command(flatten)]
    pub scope: Scope,
}

impl ProcessBench {
    pub(super) fn judged(&self) -> (Kind, &str) {
        match &self.labels {
            Some(labels) => (Kind::Labels, labels),
            None => (Kind::Scores, self.scores.as_deref().unwrap_or_default()),
        }
    }
}

impl Verify {
    pub(super) fn of(set: &str) -> Self {
        Self { set: set.to_owned(), scores: Vec::new(), aggregate: None, scope: Scope::default() }
    }
}

impl Audit {
    /// With nothing to judge yet.
    pub(super) fn of(set: &str) -> Self {
        let (set, scope) = (set.to_owned(), Scope::default());
        Self {
            set,
            labels: Vec::new(),
            scores: Vec::new(),
            against: None,
            picked: false,
            threshold: None,
            neutral: Neutral::Good,
            margin: MARGIN,
            scope,
        }
    }

    pub(super) fn judged(&self) -> Vec<(Kind, &str)> {
        Kind::each([(Kind::Labels, self.labels.iter().collect()), (Kind::Scores, self.scores.iter().collect())])
            .collect()
    }

    pub(super) fn truth(&self) -> &str {
        self.against.as_deref().unwrap_or(if self.picked { "picked reviews" } else { "random reviews" })
    }
}

impl Study {
    /// What it reads.
    pub fn inputs(&self) -> Vec<(Kind, &str)> {
        let (sets, labels, scores, scope) = match self {
            Self::Verify(spec) => (vec![&spec.set], vec![], Vec::from_iter(&spec.scores), &spec.scope),
            Self::Audit(spec) => {
                let labels = spec.labels.iter().chain(&spec.against).collect();
                (vec![&spec.set], labels, Vec::from_iter(&spec.scores), &spec.scope)
            }
            Self::ProcessBench(spec) => {
                (spec.sets.iter().collect(), spec.labels.iter().collect(), spec.scores.iter().collect(), &spec.scope)
            }
            Self::Agreement(spec) => (vec![&spec.set], vec![], vec![], &spec.scope),
            Self::Compare(spec) => (Vec::from_iter(&spec.sets), vec![], vec![], &spec.scope),
        };
        Kind::each([(Kind::Set, sets), (Kind::Labels, labels), (Kind::Scores, scores)])
            .chain(scope.filter.iter().flat_map(Filter::sources))
            .collect()
    }

    pub fn title(&self) -> String {
        match self {
            Self::Verify(spec) => format!("Best of N on {}", spec.set),
            Self::Audit(spec) => {
                let judged = [&spec.labels[..], &spec.scores].concat().join(", ");
                format!("{judged} against {} on {}", spec.truth(), spec.set)
            }
            Self::ProcessBench(spec) => format!("{} on ProcessBench", spec.judged().1),
            Self::Agreement(spec) => format!("Reviewers of {}", spec.set),
            Self::Compare(spec) => format!("{} against {}", spec.sets[1..].join(", "), spec.sets[0]),
        }
    }
}
