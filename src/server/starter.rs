//! The set that an empty workspace opens on. `assets/starter/remake.sh` samples its files with this program.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::answer;
use crate::domain::{
    Candidate, Catalogue, Origin, ProblemId, Provenance, Record, Rollout, SolutionId, SourceInfo, Steps,
};
use crate::jobs::grading::{Grader, Labeller};
use crate::store::{Source, Store};

/// The set's name, as its catalogue gives it.
pub const STARTER: &str = "starter";

const CATALOGUE: &str = include_str!("../../assets/starter/catalogue.json");
const SOLUTIONS: &str = include_str!("../../assets/starter/solutions.jsonl");
const ROLLOUTS: &str = include_str!("../../assets/starter/rollouts.jsonl");

#[derive(Deserialize)]
struct SolutionLine {
    problem: String,
    gold: String,
    steps: Vec<String>,
    text: Option<String>,
    generator: Option<String>,
    provenance: Provenance,
    scores: BTreeMap<String, Vec<f64>>,
}

#[derive(Deserialize)]
struct RolloutLine {
    solution: SolutionId,
    step: usize,
    index: u32,
    #[serde(flatten)]
    rollout: Rollout,
}

/// Stores the set, its scores and its rollouts. The labels are worked out from those, by today's checker.
pub fn install(store: &Store) -> Result<()> {
    let Catalogue { mut sets, mut labels, scores, .. } = serde_json::from_str(CATALOGUE)?;
    let (set, labels) = sets.pop().zip(labels.pop()).context("the starter's catalogue is empty")?;
    let Origin::Rollouts { set: name, n, strategy, sampler, .. } = labels.origin else {
        bail!("the starter has no rollouts")
    };
    let sampler = sampler.current();
    let mut rollouts = lines::<RolloutLine>(ROLLOUTS)?.into_iter().peekable();

    let mut writer = store.new_set(&set.name.parse()?, set.origin, None)?;
    scores.into_iter().try_for_each(|scores| writer.declare_scores(scores))?;
    let (key, mut labelled) = (writer.bulk().new_owner()?, HashSet::new());
    for SolutionLine { problem, gold, steps, text, generator, provenance, scores } in lines(SOLUTIONS)? {
        let text = text.unwrap_or_else(|| steps.join("\n"));
        let steps = Steps::locate(text, &steps).context("a starter solution's steps are not in its text")?;
        let id = SolutionId::of(ProblemId::of(&problem), steps.iter());
        let candidate = Some(Candidate { generator, provenance, scores, ..Candidate::new(steps.clone()) });
        let solution = writer.add(Record { problem, gold: Some(gold), candidate, ..Record::default() })?;
        let Some(solution) = solution.filter(|&solution| labelled.insert(solution)) else { continue };
        // A review can have kept the problem, with a corrected gold, through the removal of an earlier starter.
        let problem = writer.bulk().problem_of(solution)?;
        let grader = Grader::new(store, &problem.text, problem.gold.clone());
        while let Some(line) = rollouts.next_if(|line| line.solution == id) {
            store.add_rollout(sampler.prefix_id(grader.problem, &steps.prefix(line.step)), line.index, line.rollout)?;
        }
        let record = Labeller::new(grader, &sampler, strategy).label(&steps, provenance, n)?.record;
        writer.bulk().put_labels(key, &problem, solution, &record)?;
    }
    let origin = Origin::Rollouts { set: name, n, strategy, sampler, checker: answer::VERSION };
    let info = SourceInfo { solutions: labelled.len(), origin, ..labels };
    writer.publish(&[Source::new(key, info, None)]).map(drop)
}

fn lines<T: DeserializeOwned>(text: &str) -> Result<Vec<T>> {
    Ok(text.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
}
