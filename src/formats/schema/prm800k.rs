//! OpenAI's PRM800K: people's ratings of a solution's steps, and of other steps that could have stood there.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::{Context, Labelled, Parsed, plain};
use crate::domain::Label;
use crate::formats::row::Row;
use crate::formats::value;

/// The metadata field that names the labels which the row's `labeler` made.
const LABELLED_AS: &str = "labeler_of";

type Step = (String, Option<Label>);

/// What a labeller saw and did at one position.
struct Position {
    completions: Vec<Step>,
    chosen: Option<usize>,
    /// A labeller writes a step only to supply a correct one.
    written: Option<Step>,
}

impl Position {
    /// The step that the labeller went on from.
    fn taken(&self) -> Option<&Step> {
        self.chosen.map(|index| &self.completions[index]).or(self.written.as_ref())
    }
}

pub fn read(row: &mut Row, context: &mut Context) -> Result<Parsed> {
    for flag in ["is_quality_control_question", "is_initial_screening_question"] {
        if row.optional(flag, value::boolean)? == Some(true) {
            context.rows_left_out += 1;
            context
                .notes
                .add("Skipped # screening or quality-control row(s): such rows repeat, and are not for training.", 1);
            return Ok(Parsed::default());
        }
    }
    let mut question = Row::from(row.required("question", value::object)?);
    let mut label = Row::from(row.required("label", value::object)?);
    let positions = label.required("steps", |steps| value::list(steps, position))?;
    let generated = question.optional("pre_generated_steps", |steps| value::list(steps, value::text))?;
    let steps = match generated.filter(|steps| !steps.is_empty()) {
        Some(generated) => rate(generated, &positions),
        None => positions.iter().map_while(Position::taken).cloned().collect(),
    };
    let all = positions.iter().flat_map(|position| position.completions.iter().chain(&position.written));
    let rated = |(_, label): &&Step| label.is_some();
    let dropped = all.filter(rated).count() - steps.iter().filter(rated).count();
    context.notes.add("Dropped # rated alternative step(s) outside the solutions.", dropped);

    let problem = plain::problem(&mut question, context)?;
    row.fields.extend(question.fields.into_iter().chain(label.fields));
    if row.has("labeler") {
        row.fields.insert(LABELLED_AS.to_owned(), context.name.clone().into());
    }
    Ok(Parsed::new(problem, context.labelled(&steps)))
}

/// Phase 2 rates a finished solution. At its error nothing is chosen, so each step is found by its text.
fn rate(generated: Vec<String>, positions: &[Position]) -> Vec<Step> {
    let (mut positions, mut on_course) = (positions.iter(), true);
    let step = |text: String| {
        let Some(position) = positions.next().filter(|_| on_course) else { return (text, None) };
        let same = |step: &&Step| step.0.trim() == text.trim();
        // Once the labeller goes on from another step, later ratings are of another solution.
        on_course = position.taken().is_none_or(|step| same(&step));
        let label = position.taken().into_iter().chain(&position.completions).find(same).and_then(|step| step.1);
        (text, label)
    };
    generated.into_iter().map(step).collect()
}

fn position(value: Value) -> Result<Position> {
    let mut row = Row::from(value::object(value)?);
    let completions = row.optional("completions", |all| value::list(all, completion))?.unwrap_or_default();
    let chosen = row.optional("chosen_completion", |index| {
        let index = value::integer(index)?;
        ensure!((0..completions.len() as i64).contains(&index), "there is no completion {index}");
        Ok(index as usize)
    })?;
    let written = row.optional("human_completion", |step| match step {
        Value::String(text) => Ok((text, None)),
        step => completion(step),
    })?;
    let written = written.map(|(text, label)| (text, label.or(Some(Label::hard(true)))));
    Ok(Position { completions, chosen, written })
}

fn completion(value: Value) -> Result<Step> {
    let mut row = Row::from(value::object(value)?);
    let label = match row.optional("rating", value::integer)? {
        None => None,
        Some(rating @ -1..=1) => Some(Label { neutral: rating == 0, ..Label::hard(rating >= 0) }),
        Some(rating) => bail!("`rating` is {rating}: it must be -1, 0, 1 or null"),
    };
    Ok((row.required("text", value::text)?, label))
}

/// Written as phase 2, where an unknown step has a null rating or comes after the rated ones.
pub fn write(solution: &Labelled) -> Option<Value> {
    let Labelled { record, candidate, source, labelling } = solution;
    let rating = |label: Label| if label.hard { i32::from(!label.neutral) } else { -1 };
    let ratings: Vec<_> = labelling.labels().map(|label| label.map(rating)).collect();
    let last = ratings.iter().rposition(Option::is_some)?;
    let positions = candidate.steps.iter().zip(&ratings[..=last]).enumerate().map(|(index, (text, &rating))| {
        json!({
            "completions": [{ "text": text, "rating": rating, "flagged": false }],
            "human_completion": null,
            "chosen_completion": (index < last || rating != Some(-1)).then_some(0),
        })
    });
    let finish_reason = match () {
        () if ratings.contains(&Some(-1)) => "found_error",
        () if ratings.contains(&None) => "give_up",
        () => "solution",
    };
    let answer = candidate.verdict.as_ref().and_then(|verdict| Some(json!(verdict.answer.as_ref()?.text)));
    // An imported labeller is credited only with the labels that came in the same row.
    let of_labeller = |field| solution.kept(field).filter(|_| solution.kept(LABELLED_AS) == Some(json!(source)));
    Some(json!({
        "labeler": of_labeller("labeler").unwrap_or_else(|| json!(source)),
        "timestamp": of_labeller("timestamp"),
        "generation": solution.kept("generation"),
        "is_quality_control_question": false,
        "is_initial_screening_question": false,
        "question": {
            "problem": record.problem,
            "ground_truth_solution": record.reference,
            "ground_truth_answer": record.gold,
            "pre_generated_steps": candidate.steps.iter().collect::<Value>(),
            "pre_generated_answer": solution.kept("pre_generated_answer").or(answer),
            "pre_generated_verifier_score": solution.kept("pre_generated_verifier_score"),
        },
        "label": { "steps": positions.collect::<Value>(), "total_time": of_labeller("total_time"), "finish_reason": finish_reason },
    }))
}
