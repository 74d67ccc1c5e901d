//! Stepherd's own formats: a line for each solution, or for each review.

use anyhow::{Context as _, Result, ensure};
use serde_json::{Value, json};

use super::{Context, Parsed, csv, plain};
use crate::domain::{Candidate, Metadata, Provenance, Record, Review, Steps};
use crate::formats::row::Row;
use crate::formats::{gold, value};

pub fn read(row: &mut Row, context: &mut Context) -> Result<Parsed> {
    let column = plain::problem_column(row)?;
    let ignored_answer = !row.take("answer").is_null() && !row.has("gold");
    let note = "Ignored `answer` in # row(s), as the solution's own. If it is the gold, use --map gold=answer.";
    context.notes.add(note, usize::from(ignored_answer));
    let problem = Record {
        problem: row.text(column)?.with_context(|| format!("`{column}` is empty"))?,
        gold: gold::take(row, "gold", &mut context.notes)?,
        reference: row.text("reference")?,
        ..Record::default()
    };

    csv::gather_sources(row)?;
    let mut steps =
        row.optional("steps", |value| plain::steps(value, context))?.unwrap_or_else(|| context.join([""; 0]));
    if let Some(text) = row.optional("text", value::text)? {
        steps = match steps.is_empty() {
            true => context.split(&text),
            false => Steps::locate(text, steps.iter()).context("`text` does not hold the steps in order")?,
        };
    }
    let reviews = row.optional("reviews", |value| value::list(value, |one| review(one, steps.len())))?;
    let provenance = row.optional("provenance", |value| Ok(serde_json::from_value(value)?))?;
    let candidate = plain::with_sources(steps, row, context)?.map(|candidate| Candidate {
        provenance: provenance.filter(|_| candidate.provenance == Provenance::File).unwrap_or(candidate.provenance),
        reviews: reviews.unwrap_or_default(),
        ..candidate
    });
    row.take("id");
    row.take("outcome");
    Ok(Parsed::new(problem, candidate))
}

fn review(value: Value, steps: usize) -> Result<Review> {
    let mut row = Row::from(value::object(value)?);
    let step = row.required("step", value::integer)?;
    ensure!((1..=steps as i64).contains(&step), "a review is of step {step}, but the steps run from 1 to {steps}");
    Ok(Review {
        step: step as usize,
        verdict: row.required("verdict", |value| Ok(serde_json::from_value(value)?))?,
        reviewer: row.required("reviewer", value::text)?,
        time: row.required("time", |value| Ok(value::text(value)?.parse()?))?,
        note: row.optional("note", value::text)?,
        queue: row.optional("queue", value::text)?,
        blind: row.optional("blind", value::boolean)?.unwrap_or(false),
        kind: row.optional("kind", |value| Ok(serde_json::from_value(value)?))?.unwrap_or_default(),
    })
}

pub fn read_review(row: &mut Row, context: &mut Context) -> Result<Parsed> {
    let fields = ["step", "verdict", "reviewer", "time", "note", "queue", "blind", "kind"];
    let review: Metadata = fields.into_iter().map(|field| (field.to_owned(), row.take(field))).collect();
    row.fields.insert("reviews".to_owned(), json!([review]));
    row.take("solution");
    read(row, context)
}

pub fn write(record: &Record) -> Metadata {
    let candidate = record.candidate.as_ref();
    let verdict = candidate.and_then(|candidate| candidate.verdict.as_ref());
    let labels = candidate.iter().flat_map(|candidate| &candidate.labels);
    let labels: Metadata = labels.map(|(name, all)| (name.clone(), json!(all.labels().collect::<Vec<_>>()))).collect();
    let mut line = fields([
        ("id", json!(record.id())),
        ("problem", json!(record.problem)),
        ("gold", json!(record.gold)),
        ("reference", json!(record.reference)),
        ("metadata", json!(record.metadata)),
        ("steps", candidate.iter().flat_map(|candidate| candidate.steps.iter()).collect()),
        ("answer", json!(verdict.and_then(|verdict| verdict.answer.as_ref()).map(|answer| &answer.text))),
        ("outcome", json!(verdict.map(|verdict| verdict.outcome))),
        ("labels", labels.into()),
        ("scores", candidate.map_or_else(|| json!({}), |candidate| json!(candidate.scores))),
    ]);
    if let Some(candidate) = candidate {
        line.extend(particulars(candidate));
        if !candidate.reviews.is_empty() {
            line.insert("reviews".to_owned(), json!(candidate.reviews));
        }
    }
    line
}

pub fn write_review(record: &Record, candidate: &Candidate, review: &Review) -> Result<Metadata> {
    let mut line = fields([("solution", json!(record.solution_id()))]);
    line.extend(value::object(json!(review))?);
    line.extend(fields([
        ("problem", json!(record.problem)),
        ("gold", json!(record.gold)),
        ("steps", candidate.steps.iter().collect()),
    ]));
    line.extend(particulars(candidate));
    Ok(line)
}

/// What the lines of a record's reviews hold of it.
pub fn kept_by_reviews(record: &Record) -> Record {
    let mut kept = Record { reference: None, metadata: Metadata::new(), ..record.clone() };
    if let Some(candidate) = &mut kept.candidate {
        candidate.labels.clear();
        candidate.scores.clear();
    }
    kept
}

/// The fields that are written only when they say something.
fn particulars(candidate: &Candidate) -> impl Iterator<Item = (String, Value)> {
    let Candidate { steps, generator, provenance, .. } = candidate;
    let text = (Steps::join(steps.iter(), "\n").text() != steps.text()).then(|| steps.text());
    let provenance = (*provenance != Provenance::File).then_some(provenance);
    let all = fields([("text", json!(text)), ("generator", json!(generator)), ("provenance", json!(provenance))]);
    all.into_iter().filter(|(_, value)| !value.is_null())
}

fn fields<const N: usize>(fields: [(&str, Value); N]) -> Metadata {
    fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}
