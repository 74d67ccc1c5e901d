//! Labels a solution from the rollouts in hand, and says which more its strategy wants.

use std::ops::Range;

use crate::domain::{Label, Labelling, Outcome, StepLabel, Strategy, Tally};

pub struct Plan {
    /// A step that still lacks rollouts is unknown.
    pub labels: Labelling,
    /// Step numbers, each with how many rollouts it should have next. Empty when the labels are final.
    pub wanted: Vec<(usize, u32)>,
}

/// What a strategy needs to know of a solution.
pub struct Outline {
    pub steps: usize,
    /// The numbers of the steps that close it, which take its outcome. If none does, it starts after the last step.
    pub terminal: Range<usize>,
    pub outcome: Outcome,
}

/// `rollouts` gives a step's outcomes from index 0 up. It is called only for the steps that the strategy samples.
///
/// The labels depend on the outcomes alone, never on how many had arrived when.
pub fn plan<E>(
    strategy: Strategy,
    n: u32,
    solution: &Outline,
    mut rollouts: impl FnMut(usize) -> Result<Vec<Outcome>, E>,
) -> Result<Plan, E> {
    // By step number, so that step 0 is first.
    let mut labels = vec![StepLabel::Unknown; solution.steps + 1];
    let terminal = solution.terminal.clone();
    labels[terminal.clone()].fill(StepLabel::Terminal(solution.outcome));
    let mut wanted = Vec::new();
    let mut sample = |step: usize| {
        let mut outcomes = rollouts(step)?;
        outcomes.truncate(n as usize);
        let success = outcomes.iter().position(|&outcome| outcome == Outcome::Correct);
        Ok(match (strategy, success, outcomes.len() as u32) {
            (Strategy::EarlyStop, Some(index), _) => Some(StepLabel::StoppedEarly(outcomes.drain(..=index).collect())),
            (Strategy::EarlyStop, None, count) if count == n => {
                Some(StepLabel::StoppedEarly(Tally::from_iter(outcomes)))
            }
            (_, _, count) if count == n => Some(StepLabel::Sampled(Tally::from_iter(outcomes))),
            // Doubling needs few rounds, and wastes few rollouts after the first success.
            (_, _, count) => {
                wanted.push((step, if strategy == Strategy::EarlyStop { (2 * count).clamp(1, n) } else { n }));
                None
            }
        })
    };
    labels[0] = sample(0)?.unwrap_or_default();
    let mut unlabelled = (1..terminal.start).chain(terminal.end..=solution.steps).collect::<Vec<_>>();
    if strategy == Strategy::Bisect {
        bisect(
            &mut labels[..terminal.start],
            !terminal.is_empty() && solution.outcome == Outcome::Correct,
            &mut sample,
        )?;
        // What is left is any sign-off after the answer.
        unlabelled.retain(|&step| step >= terminal.end);
    }
    for step in unlabelled {
        labels[step] = sample(step)?.unwrap_or_default();
    }
    Ok(Plan { labels: Labelling { start: labels.remove(0), steps: labels }, wanted })
}

/// Narrows the steps from 1 on down to the first with no success, inferring those on either side of each probe.
fn bisect<E>(
    labels: &mut [StepLabel],
    ends_right: bool,
    mut sample: impl FnMut(usize) -> Result<Option<StepLabel>, E>,
) -> Result<(), E> {
    let inferred = |hard| StepLabel::Given(Label { inferred: true, ..Label::hard(hard) });
    // A solution that ends right is itself a success from each of its steps.
    if ends_right {
        labels[1..].fill(inferred(true));
        return Ok(());
    }
    let mut open: Vec<usize> = (1..labels.len()).collect();
    while !open.is_empty() {
        let middle = (open.len() - 1) / 2;
        let step = open.remove(middle);
        let Some(probe) = sample(step)? else { break };
        labels[step] = probe;
        if let Some(Label { hard, .. }) = probe.label() {
            let settled = if hard { 0..middle } else { middle..open.len() };
            open.drain(settled).for_each(|step| labels[step] = inferred(hard));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    /// Each of `rollouts` is a step's outcomes, as `c`orrect, `w`rong or `t`runcated. Gives the labels of the steps
    /// (upper case if inferred) and the rollouts that each step took.
    fn run(strategy: Strategy, outcome: Outcome, rollouts: &[&str]) -> (String, Vec<usize>) {
        let solution = Outline { steps: rollouts.len() + 1, terminal: rollouts.len()..rollouts.len() + 2, outcome };
        let taken = RefCell::new(vec![0; rollouts.len()]);
        let outcomes = |step: usize| {
            let outcome = |c| Outcome::ALL.into_iter().find(|outcome| outcome.name().starts_with(c)).unwrap();
            Ok::<_, ()>(rollouts[step].chars().take(taken.borrow()[step]).map(outcome).collect())
        };
        loop {
            let Plan { labels, wanted } = plan(strategy, 4, &solution, outcomes).unwrap();
            if wanted.is_empty() {
                let letter = |label: Option<Label>| match label {
                    None => '?',
                    Some(label) => [['b', 'g'], ['B', 'G']][usize::from(label.inferred)][usize::from(label.hard)],
                };
                return (labels.labels().map(letter).collect(), taken.borrow().clone());
            }
            wanted.into_iter().for_each(|(step, count)| taken.borrow_mut()[step] = count as usize);
        }
    }

    const FALLS_AT_4: [&str; 7] = ["wcww", "cwcw", "wwwc", "cccw", "wwww", "wwtw", "tttw"];

    #[test]
    fn full_samples_every_step_but_the_terminal_ones() {
        assert_eq!(run(Strategy::Full, Outcome::Wrong, &FALLS_AT_4), ("gggbb?bb".into(), vec![4; 7]));
    }

    #[test]
    fn early_stop_gives_the_same_hard_labels_for_less() {
        assert_eq!(
            run(Strategy::EarlyStop, Outcome::Wrong, &FALLS_AT_4),
            ("gggbb?bb".into(), vec![2, 1, 4, 1, 4, 4, 4])
        );
    }

    #[test]
    fn bisect_finds_the_first_error_and_infers_the_rest() {
        assert_eq!(run(Strategy::Bisect, Outcome::Wrong, &FALLS_AT_4), ("GGgbbBbb".into(), vec![4, 0, 0, 4, 4, 4, 0]));
        assert_eq!(run(Strategy::Bisect, Outcome::Correct, &FALLS_AT_4[..3]), ("GGgg".into(), vec![4, 0, 0]));
    }

    #[test]
    fn bisect_searches_on_past_an_unknown_probe() {
        assert_eq!(run(Strategy::Bisect, Outcome::Wrong, &["cccc", "cwww", "tttt", "wwww"]).0, "g?bbb");
    }
}
