//! What an export leaves out, found by comparing each record with what its row reads back as.

use super::Notes;
use crate::domain::{Candidate, HUMAN, ProblemId, Record, StepLabel};

/// Whether `back` is the same problem, with the same first steps and no verdict that `record` lacks.
pub fn is_faithful(record: &Record, back: &Record) -> bool {
    let same_problem = record.problem == back.problem || ProblemId::of(&record.problem) == ProblemId::of(&back.problem);
    let (Some(ours), Some(theirs)) = (&record.candidate, &back.candidate) else {
        return same_problem && record.candidate.is_none();
    };
    let same_text = |(a, b): (&str, &str)| a == b || a.split_whitespace().eq(b.split_whitespace());
    let same_verdicts = theirs.labels.iter().all(|(name, theirs)| {
        let ours = ours.labels.get(name).into_iter().flat_map(|ours| ours.labels());
        ours.zip(theirs.labels()).all(|(a, b)| b.is_none_or(|b| a.is_some_and(|a| a.hard == b.hard)))
    });
    same_problem
        && same_verdicts
        && theirs.steps.len() <= ours.steps.len()
        && ours.steps.iter().zip(theirs.steps.iter()).all(same_text)
}

pub fn count(record: &Record, back: &Record, notes: &mut Notes) {
    let mut note = |note, lost: bool| notes.add(note, usize::from(lost));
    note("Left out the gold answer of # row(s).", record.gold.is_some() && back.gold.is_none());
    note("Left out the reference solution of # row(s).", record.reference.is_some() && back.reference.is_none());
    let lost_field = record.metadata.iter().any(|(field, value)| back.metadata.get(field) != Some(value));
    note("Left out metadata from # row(s).", lost_field);
    let differ = |ours: &Option<String>, theirs: &Option<String>| theirs.is_some() && ours.is_some() && ours != theirs;
    note(
        "Changed the spacing or spelling of the problem, gold or reference in # row(s).",
        record.problem != back.problem
            || differ(&record.gold, &back.gold)
            || differ(&record.reference, &back.reference),
    );
    if let (Some(ours), Some(theirs)) = (&record.candidate, &back.candidate) {
        count_solution(ours, theirs, notes);
        count_labels(ours, theirs, notes);
    }
}

fn count_solution(ours: &Candidate, theirs: &Candidate, notes: &mut Notes) {
    let cut = ours.steps.len() - theirs.steps.len();
    notes.add("Left out # step(s), from each solution's first unknown label on.", cut);
    notes.add("Left out # review(s).", ours.reviews.len() - theirs.reviews.len());
    let scores = |candidate: &Candidate| candidate.scores.values().map(Vec::len).sum::<usize>();
    notes.add("Left out # score(s).", scores(ours) - scores(theirs));

    let mut note = |note, lost: bool| notes.add(note, usize::from(lost));
    note("Left out the generator of # solution(s).", ours.generator != theirs.generator);
    note("Left out how # solution(s) ended: sampled, prompted or truncated.", ours.provenance != theirs.provenance);
    let kept = theirs.steps.len();
    let same_spacing =
        ours.steps == theirs.steps || (cut > 0 && ours.steps.prefix(kept).trim_end() == theirs.steps.text().trim_end());
    note("Changed the white space in or between the steps of # solution(s).", !same_spacing);
}

fn count_labels(ours: &Candidate, theirs: &Candidate, notes: &mut Notes) {
    // Reviews that are written bring their labels back with them.
    for (name, labelling) in ours.labels.iter().filter(|(name, _)| *name != HUMAN || theirs.reviews.is_empty()) {
        let back = theirs.labels.get(name);
        for (index, label) in labelling.labels().enumerate().take(theirs.steps.len()) {
            let mut note = |note, lost: bool| notes.add(note, usize::from(lost));
            match (label, back.and_then(|back| back.step(index + 1).label())) {
                (None, _) => {}
                (Some(_), None) if back.is_none() => note("Left out # step label(s).", true),
                (Some(_), None) => note("Left out # label(s) after a first error, recoveries included.", true),
                (Some(label), Some(back)) => {
                    note("Left out # soft label(s), keeping the hard one(s).", label.soft != back.soft);
                    note("Wrote # neutral step(s) as good.", label.neutral && !back.neutral);
                    note("Wrote # inferred label(s) with no mark of that.", label.inferred && !back.inferred);
                }
            }
        }
    }
    count_tallies(ours, notes);
}

/// No format of solutions holds the counts behind a label, or step 0.
pub fn count_tallies(candidate: &Candidate, notes: &mut Notes) {
    let steps = candidate.labels.values().flat_map(|labelling| labelling.steps.iter().chain([&labelling.start]));
    let note = "Left out the rollout counts behind # label(s). `--format rollouts` exports the rollouts.";
    notes.add(note, steps.filter_map(StepLabel::tally).count());
}
