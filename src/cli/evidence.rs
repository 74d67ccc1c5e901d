//! Commands that look into a label, and those by which a person corrects things.

use std::fmt::Write;

use anyhow::Result;

use super::Run;
use crate::domain::{Judgement, Outcome, Override, ReviewKind};
use crate::environment::Environment;
use crate::server::protocol::{self, Change, Correct, Explanation, Graded, Regraded, RolloutPlace, SetGold, Shown};

#[derive(Debug, clap::Args)]
pub struct Why {
    /// A solution's id, or its first 6 digits or more
    solution: String,
    /// From 1, or 0 for the problem alone
    step: usize,
    /// [default: the newest that have rollouts for it]
    #[arg(long, value_name = "L")]
    labels: Option<String>,
    /// Also print the exact prompt
    #[arg(long)]
    prompt: bool,
}

#[derive(Debug, clap::Args)]
pub struct Mark {
    /// A solution's id, or its first 6 digits or more
    solution: String,
    /// From 1
    step: usize,
    verdict: Judgement,
    /// [default: STEPHERD_REVIEWER, else your user name]
    #[arg(long, value_name = "NAME")]
    reviewer: Option<String>,
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    note: Option<String>,
    /// What the review is, if not your vote
    #[arg(long = "as", value_name = "KIND", default_value = "verdict")]
    kind: ReviewKind,
}

#[derive(Debug, clap::Args)]
pub struct Gold {
    /// The id of the problem, or of one of its solutions
    id: String,
    #[arg(allow_hyphen_values = true)]
    answer: String,
}

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("correction").required(true))]
pub struct Correction {
    /// A solution's id
    solution: String,
    /// With --index, correct a rollout from this step, and not the solution
    #[arg(long, requires = "index")]
    step: Option<usize>,
    /// The rollout's index, as `why` shows it
    #[arg(long, requires = "step")]
    index: Option<u32>,
    /// The labels whose rollout it is [default: as for `why`]
    #[arg(long, value_name = "L", requires = "step")]
    labels: Option<String>,
    /// What it really answers. The checker compares that with the gold
    #[arg(long, group = "correction", allow_hyphen_values = true)]
    answer: Option<String>,
    /// Its outcome, whatever the checker says
    #[arg(long, group = "correction")]
    outcome: Option<Outcome>,
    /// Take an earlier correction back
    #[arg(long, group = "correction")]
    undo: bool,
}

#[derive(Debug, clap::Args)]
pub struct Regrade {
    #[arg(value_name = "L")]
    labels: String,
    /// List these changes again the next time
    #[arg(long)]
    dry_run: bool,
}

const LABELS_FOLLOW: &str = "Its labels are up to date, and `stepherd regrade L` lists what changed in L.";

pub fn default_reviewer() -> String {
    let environment = Environment::current();
    let name = ["STEPHERD_REVIEWER", "USER", "LOGNAME"].into_iter().find_map(|variable| environment.get(variable));
    name.map_or_else(|| format!("user-{}", rustix::process::getuid().as_raw()), str::to_owned)
}

pub fn why(Why { solution, step, labels, prompt }: Why, run: &Run) -> Result<()> {
    let explanation = run.ask(protocol::Why { solution, step, labels })?;
    run.ask(Shown { solutions: vec![explanation.solution] })?;
    let words = describe(&explanation, prompt)?;
    run.report(&explanation, |_| words)
}

fn describe(explanation: &Explanation, with_prompt: bool) -> Result<String> {
    let Explanation { solution, step, labels, basis, problem, gold, text, why, rollouts, reviews, prompt, .. } =
        explanation;
    let mut out = format!("Problem: {problem}\nGold: {}\n", gold.as_deref().unwrap_or("none"));
    writeln!(out, "Step {step} of {}: {}\n", solution.0.short(), text.as_deref().unwrap_or("(the problem alone)"))?;
    writeln!(out, "{labels}: {basis}\n{}", why.join("\n"))?;
    reviews.iter().try_for_each(|review| writeln!(out, "{review}"))?;
    describe_rollouts(rollouts, &mut out)?;
    prompt.iter().filter(|_| with_prompt).try_for_each(|prompt| writeln!(out, "\nPrompt:\n{prompt}"))?;
    Ok(out)
}

pub fn describe_rollouts(rollouts: &[Graded], out: &mut String) -> std::fmt::Result {
    rollouts.iter().try_for_each(|Graded { index, rollout, verdict }| {
        writeln!(out, "\nRollout {index}: {verdict}\n    {}", rollout.text.trim_end().replace('\n', "\n    "))
    })
}

pub fn mark(Mark { solution, step, verdict, reviewer, note, kind }: Mark, run: &Run) -> Result<()> {
    let review = run.ask(protocol::Mark {
        solution,
        step,
        verdict,
        reviewer: reviewer.unwrap_or_else(default_reviewer),
        note,
        kind,
    })?;
    run.report(&review, ToString::to_string)
}

pub fn gold(Gold { id, answer }: Gold, run: &Run) -> Result<()> {
    let before = run.ask(SetGold { id, gold: answer.clone() })?;
    let words =
        format!("The gold is now {answer}, and was {}. {LABELS_FOLLOW}", before.as_deref().unwrap_or("missing"));
    run.report(&serde_json::json!({ "gold": answer, "before": before }), |_| words)
}

pub fn correct(
    Correction { solution, step, index, labels, answer, outcome, undo: _ }: Correction,
    run: &Run,
) -> Result<()> {
    let rollout = step.zip(index).map(|(step, index)| RolloutPlace { labels, step, index });
    let correction = answer.map(Override::Answer).or(outcome.map(Override::Outcome));
    run.report(&run.ask(Correct { solution, rollout, correction })?, |verdict| {
        format!("It is now {verdict}. {LABELS_FOLLOW}")
    })
}

pub fn regrade(Regrade { labels, dry_run }: Regrade, run: &Run) -> Result<()> {
    run.report(
        &run.ask(protocol::Regrade { labels, dry_run })?,
        |Regraded { labels, revision, previous, solutions, changes }| {
            let line = |Change { solution, step, before, after }: &Change| {
                format!("{} step {step}: {before} → {after}\n", solution.0.short())
            };
            let flipped = changes.iter().filter(|change| change.before.word() != change.after.word()).count();
            let stored = previous.as_ref().map_or(format!("{labels} is at revision {revision}."), |previous| {
                format!("{labels} is at revision {revision}, and the labels from before are kept as {previous}.")
            });
            let lines: String = changes.iter().map(line).collect();
            format!(
                "{lines}In {solutions} solutions, {} labels have changed, {flipped} of them in their hard label. {stored}",
                changes.len()
            )
        },
    )
}
