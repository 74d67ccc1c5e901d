//! The evidence behind one label.

use anyhow::{Context, Result};

use super::{Answer, Named, Outlet, Workspace};
use crate::analysis::{arithmetic, explain};
use crate::domain::{Evidence, HUMAN, Labelling, Origin, ProblemId, human_labels};
use crate::server::protocol::{Explanation, Graded, Why};
use crate::store::{LabelRecord, Problem, Source, Store};

impl Answer for Why {
    fn answer(self, workspace: &Workspace, _: &Outlet) -> Result<Explanation> {
        explanation(&*workspace.view()?, &self)
    }
}

pub(super) fn explanation(store: &Store, request: &Why) -> Result<Explanation> {
    let (solution, step) = (Named::find(store, &request.solution)?, request.step);
    solution.check_step(step, 0)?;
    let (source, labels) = choose(store, &solution, request.labels.as_deref())?;
    let record = source.as_ref().map(|source| store.label_record(source, solution.key)).transpose()?.flatten();
    let LabelRecord { evidence, notes, .. } = record.unwrap_or_default();
    let is_superseded = source.as_ref().is_some_and(|source| source.info.superseded);
    let (name, origin) = source.map_or((HUMAN.to_owned(), None), |source| (source.info.name, Some(source.info.origin)));
    let Problem { text: problem, gold, .. } = solution.problem;
    let mut rollouts = Vec::new();
    let mut prompt = None;
    if let (Some(evidence), Some(origin @ Origin::Rollouts { sampler, .. })) = (&evidence, &origin) {
        rollouts = graded_rollouts(store, origin, store.problem_id(&problem), evidence, step)?;
        prompt = (!rollouts.is_empty()).then(|| sampler.frame.prompt(&problem, &evidence.steps.prefix(step)));
    }
    let texts: Vec<_> = rollouts.iter().map(|graded| graded.rollout.clone()).collect();
    let note = step.checked_sub(1).zip(notes).and_then(|(index, notes)| notes.into_iter().nth(index));
    let mut why = note.map_or_else(|| explain(&labels, step, evidence.as_ref(), &texts), |note| vec![note]);
    let text = step.checked_sub(1).and_then(|index| solution.steps.iter().nth(index));
    why.extend(text.into_iter().flat_map(arithmetic));
    if is_superseded {
        why.push(format!("{name} is a superseded revision, from before a correction or a new checker."));
    }
    let basis = labels.step(step);
    Ok(Explanation {
        solution: solution.id,
        step,
        labels: name,
        verdict: basis.word().to_owned(),
        hard: basis.label().map(|label| label.hard),
        soft: basis.label().and_then(|label| label.soft),
        basis,
        text: text.map(str::to_owned),
        reviews: store.reviews(solution.key)?.into_iter().filter(|review| review.step == step).collect(),
        problem,
        gold,
        why,
        origin,
        prompt,
        rollouts,
    })
}

/// The rollouts that a label counted, each with the verdict that it counted.
pub(super) fn graded_rollouts(
    store: &Store,
    origin: &Origin,
    problem: ProblemId,
    evidence: &Evidence,
    step: usize,
) -> Result<Vec<Graded>> {
    let Origin::Rollouts { sampler, .. } = origin else { return Ok(Vec::new()) };
    // A long solution has many steps with no rollouts, and building each one's prefix would take quadratic time.
    if evidence.rollouts[step].is_empty() {
        return Ok(Vec::new());
    }
    let mut stored = store.rollouts(sampler.prefix_id(problem, &evidence.steps.prefix(step)))?;
    let graded = evidence.rollouts[step].iter().zip(0..).map(|(verdict, index)| {
        let rollout = stored.remove(&index).context("the database is damaged: a label's rollout is missing")?;
        Ok(Graded { index, rollout, verdict: verdict.clone() })
    });
    graded.collect()
}

/// The source is `None` for the labels that reviews add up to.
pub(super) fn choose(store: &Store, solution: &Named, name: Option<&str>) -> Result<(Option<Source>, Labelling)> {
    let mut sources = match name {
        Some(HUMAN) => Vec::new(),
        Some(name) => vec![store.label_source(name)?],
        None => store.label_sources()?,
    };
    sources.sort_by_key(|source| (matches!(source.info.origin, Origin::Rollouts { .. }), source.key));
    for source in sources.into_iter().rev() {
        if let Some(labels) = store.labels(&source, solution.key)? {
            return Ok((Some(source), labels));
        }
    }
    let reviews = store.reviews(solution.key)?;
    let human = (!reviews.is_empty() && name.is_none_or(|name| name == HUMAN))
        .then(|| human_labels(&reviews, solution.steps.len()));
    human.map(|labels| (None, labels)).with_context(|| match name {
        Some(name) => format!("the labels {name} do not cover this solution"),
        None => "this solution has no labels: make some with `stepherd annotate SET --name L`".to_owned(),
    })
}
