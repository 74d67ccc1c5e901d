//! Says why a step has its label, by rule, and claims no more than the counts support.

use super::fisher::drop_p_value;
use super::group_answers;
use crate::domain::{Evidence, Labelling, Outcome, Rollout, StepLabel, Stop, Tally};

/// A step is blamed only when the drop from the prefix before it is significant at this level.
pub(super) const LEVEL: f64 = 0.05;

/// Sentences about step `number`. `rollouts` are that step's, and `evidence` is `None` for labels from a file or people.
pub fn explain(labels: &Labelling, number: usize, evidence: Option<&Evidence>, rollouts: &[Rollout]) -> Vec<String> {
    let Some(evidence) = evidence else {
        let said = if labels.step(number).label().is_some() { "was given" } else { "was not given" };
        return vec![format!("This label {said} by its source, which has no rollouts.")];
    };
    let gold = evidence.gold.as_deref().unwrap_or("the gold answer");
    match labels.step(number) {
        StepLabel::Unknown => {
            vec!["This step lacks the rollouts that its label needs. Extend the labels to get them.".into()]
        }
        StepLabel::Presumed(outcome) => vec![format!(
            "An earlier version gave this step the solution's outcome, {outcome}, because an answer had been \
             mentioned. The step does not close the solution, so its label is unknown."
        )],
        StepLabel::Given(_) => {
            vec![
                "Inferred, with no rollouts of its own: bisect assumes that a solution never recovers from an error."
                    .into(),
            ]
        }
        StepLabel::Terminal(outcome) => {
            let answer = evidence.verdict.answer.as_ref().map_or("nothing", |answer| &answer.text);
            vec![
                format!("This step states the final answer, so it takes the solution's outcome: {outcome}."),
                format!("It answers {answer}, and the gold is {gold} ({}).", evidence.verdict.rule),
            ]
        }
        StepLabel::Sampled(tally) | StepLabel::StoppedEarly(tally) => {
            let mut sentences = vec![count(labels, number, tally, gold)];
            sentences.extend(reading(labels, number, tally));
            sentences.push(answers(evidence, number));
            sentences.extend(cautions(evidence, number, tally, rollouts));
            sentences
        }
    }
}

/// Whether an edit changed how often the gold answer is reached. It could go either way, so the test is two-sided.
pub fn contrast(original: Tally, edited: Tally) -> String {
    let (down, up) = (drop_p_value(original, edited), drop_p_value(edited, original));
    let (p, way) = ((2.0 * down.min(up)).min(1.0), if down < up { "lowers" } else { "raises" });
    let counts =
        format!("{} of {} against {} of {}", edited.correct, edited.decided(), original.correct, original.decided());
    match p <= LEVEL {
        true => format!("The edit {way} the chance of the gold answer: {counts} (Fisher's p = {p:.3})."),
        false => format!("{counts} is inconclusive (Fisher's p = {p:.2}). More rollouts may tell them apart."),
    }
}

/// A sentence for each slip in the arithmetic that a step writes out.
pub fn arithmetic(step: &str) -> Vec<String> {
    let slips = crate::answer::calculations(step).into_iter().filter(|one| one.is_wrong);
    slips.map(|slip| format!("Its arithmetic is wrong: {} is not {}.", slip.expression, slip.result)).collect()
}

/// The counts of the step before, where they can be compared: those that stopped early are biased.
fn before(labels: &Labelling, number: usize) -> Option<Tally> {
    match labels.step(number.checked_sub(1)?) {
        StepLabel::Sampled(tally) if tally.decided() > 0 => Some(tally),
        _ => None,
    }
}

/// The p-value of the drop from the step before, where there is one to compare with.
pub(super) fn drop(labels: &Labelling, number: usize, tally: Tally) -> Option<f64> {
    before(labels, number).map(|before| drop_p_value(before, tally))
}

fn count(labels: &Labelling, number: usize, tally: Tally, gold: &str) -> String {
    let (correct, decided) = (tally.correct, tally.decided());
    if matches!(labels.step(number), StepLabel::StoppedEarly(_)) && correct > 0 {
        return format!("Rollout {} reaches {gold}, and sampling stopped there.", tally.total());
    }
    let change = before(labels, number).map_or_else(String::new, |before| {
        let word = match (correct * before.decided()).cmp(&(before.correct * decided)) {
            std::cmp::Ordering::Less => "down from",
            std::cmp::Ordering::Equal => "after",
            std::cmp::Ordering::Greater => "up from",
        };
        format!(", {word} {} of {}", before.correct, before.decided())
    });
    format!("{correct} of {decided} rollouts reach {gold}{change}.")
}

/// What the counts do and do not say about the step.
fn reading(labels: &Labelling, number: usize, tally: Tally) -> Option<String> {
    if tally.label().is_none() {
        let cause = if 2 * (tally.truncated + tally.undecided) > tally.total() {
            "Most were truncated or undecided"
        } else {
            "None gave an answer that could be checked"
        };
        return Some(format!("{cause}, so the label is unknown, not bad."));
    }
    if labels.is_never_solved() {
        return Some(
            "The completer never solves this, from the problem alone or from any step here, so the label says little. \
             Try a stronger completer."
                .into(),
        );
    }
    let p = drop(labels, number, tally);
    if let Some(p) = p.filter(|&p| p <= LEVEL) {
        return Some(format!("The drop is significant (Fisher's p = {p:.3}), so it points at this step."));
    }
    if tally.correct > 0 {
        return None;
    }
    if let Some((later, _)) = labels.tallies().find(|&(step, tally)| step > number && tally.correct > 0) {
        return Some(format!("Rollouts from step {later} do succeed, so the answer is still within reach from here."));
    }
    Some(match (before(labels, number), p) {
        (Some(Tally { correct: 0, .. }), _) => {
            "None succeeded before this step either, so this does not blame it.".into()
        }
        (_, Some(p)) => format!(
            "That is inconclusive (Fisher's p = {p:.2}): the drop may be chance. Try more rollouts or a stronger completer."
        ),
        (_, None) => "The step before has no full count to compare with, so this does not blame the step.".into(),
    })
}

fn answers(evidence: &Evidence, number: usize) -> String {
    let verdicts = &evidence.rollouts[number];
    let groups = group_answers(verdicts).into_iter().map(|group| {
        let verdict = &verdicts[group[0]];
        format!("{} ×{}", verdict.answer.as_ref().map_or(verdict.outcome.name(), |answer| &answer.text), group.len())
    });
    format!("Answers: {}.", groups.collect::<Vec<_>>().join(", "))
}

fn cautions(evidence: &Evidence, number: usize, tally: Tally, rollouts: &[Rollout]) -> impl Iterator<Item = String> {
    let gold = evidence.gold.as_deref().unwrap_or_default();
    let has_gold =
        |line: &str| line.split_whitespace().any(|word| word.trim_matches(['.', ',', '$', '*', '(', ')']) == gold);
    let missed =
        rollouts.iter().zip(&evidence.rollouts[number]).filter(|(_, verdict)| verdict.outcome != Outcome::Correct);
    let suspects = missed.filter(|(rollout, _)| rollout.text.lines().last().is_some_and(has_gold)).count();
    let prompted = rollouts.iter().filter(|rollout| rollout.stop == Stop::Prompted).count();
    let cut_short = if evidence.steps.text().contains("<think>") {
        "ran out of tokens or never closed <think>: raise --max-tokens, or use a completer that reasons"
    } else {
        "ran out of tokens: raise --max-tokens"
    };
    [
        (tally.truncated as usize, cut_short.to_owned()),
        (tally.undecided as usize, "could not be decided by the checker, and are left out".to_owned()),
        (prompted, "stated no answer until prompted".to_owned()),
        (suspects, format!("missed with {gold} in the last line: check how the answer was read")),
    ]
    .into_iter()
    .filter(|(count, _)| *count > 0)
    .map(|(count, what)| format!("{count} {what}."))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn said(counts: &[u32], number: usize) -> String {
        let of = |&correct: &u32| StepLabel::Sampled(Tally { correct, wrong: 8 - correct, ..Tally::default() });
        let labels = Labelling { start: of(&counts[0]), steps: counts[1..].iter().map(of).collect() };
        let tally = labels.step(number).tally().unwrap();
        format!("{} {}", count(&labels, number, tally, "18"), reading(&labels, number, tally).unwrap_or_default())
    }

    #[test]
    fn only_a_significant_drop_blames_a_step() {
        assert!(said(&[6, 0], 1).starts_with("0 of 8 rollouts reach 18, down from 6 of 8. The drop is significant"));
        assert!(said(&[4, 0], 1).contains("significant (Fisher's p = 0.038)"));
        assert!(said(&[3, 0], 1).contains("inconclusive"));
        assert!(said(&[1, 0], 1).contains("inconclusive"));
        assert!(said(&[6, 0, 0], 2).contains("does not blame"));
        assert!(said(&[1, 0, 2], 1).contains("from step 2 do succeed"));
        assert!(said(&[0, 0, 0], 1).contains("never solves"));
        assert_eq!(said(&[3, 5], 1), "5 of 8 rollouts reach 18, up from 3 of 8. ");
    }
}
