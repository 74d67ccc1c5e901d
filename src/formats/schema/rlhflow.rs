//! RLHFlow's conversations: a user turn for each step, answered `+` or `-`. The first turn holds the problem too.

use anyhow::{Context as _, Result, bail};
use serde_json::{Value, json};

use super::{Context, Labelled, Parsed, opening, plain};
use crate::domain::Label;
use crate::formats::row::Row;
use crate::formats::value;

pub fn read(row: &mut Row, context: &mut Context) -> Result<Parsed> {
    let turns = row.required("conversations", |turns| value::list(turns, turn))?;
    let mut steps: Vec<(&str, Option<Label>)> = Vec::new();
    for (index, (role, content)) in turns.iter().enumerate() {
        match (role.as_str(), content.trim(), steps.last_mut()) {
            ("system", ..) => context.notes.add("Dropped # system turn(s).", 1),
            ("user" | "human", ..) => steps.push((content, None)),
            ("assistant" | "gpt", sign @ ("+" | "-"), Some((_, label @ None))) => {
                *label = Some(Label::hard(sign == "+"))
            }
            _ => bail!("turn {} is neither a user's step nor the assistant's + or - after one", index + 1),
        }
    }
    let first = steps.first_mut().context("`conversations` has no user turn")?;
    let (problem, step) = opening::part(first.0, row, context)?;
    first.0 = step;
    Ok(Parsed::new(plain::about(problem.to_owned(), row, context)?, context.labelled(&steps)))
}

/// The role and the content, under OpenAI's names or ShareGPT's.
fn turn(value: Value) -> Result<(String, String)> {
    let mut turn = Row::from(value::object(value)?);
    let (role, content) = if turn.has("from") { ("from", "value") } else { ("role", "content") };
    Ok((turn.required(role, value::text)?.to_lowercase(), turn.required(content, value::text)?))
}

pub fn write(solution: &Labelled) -> Option<Value> {
    let (problem, steps) = (&solution.record.problem, solution.known_steps()?);
    let turns = steps.iter().enumerate().flat_map(|(index, &(step, good))| {
        let content = if index == 0 { format!("{problem} {step}") } else { step.to_owned() };
        let sign = if good { "+" } else { "-" };
        [json!({ "content": content, "role": "user" }), json!({ "content": sign, "role": "assistant" })]
    });
    Some(opening::with_problem(json!({ "conversations": turns.collect::<Value>() }), problem, steps[0].0))
}
