//! How far reviewers agree with one another.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::audit::Confusion;
use super::{Bootstrap, Estimate, Statistic};
use crate::domain::{Judgement, Review, ReviewKind, standing};

/// Whether each reviewer found one step good.
#[derive(Debug, Default)]
pub struct Votes(pub BTreeMap<String, bool>);

#[derive(Debug, Serialize)]
pub struct Agreement {
    /// Those that two reviewers or more have judged.
    pub steps: usize,
    pub disputed: usize,
    /// Krippendorff's. `None` if the votes on those steps are all of one class.
    pub alpha: Option<Estimate>,
    pub pairs: Vec<Pair>,
}

#[derive(Debug, Serialize)]
pub struct Pair {
    pub reviewers: [String; 2],
    pub steps: usize,
    pub agreement: Option<Estimate>,
    /// Cohen's.
    pub kappa: Option<Estimate>,
}

/// One solution's, by step number. `unsure` is no vote, and neither is an adjudication.
pub fn votes(reviews: &[Review]) -> BTreeMap<usize, Votes> {
    let mut votes = BTreeMap::<_, Votes>::new();
    for review in
        standing(reviews).into_iter().filter(|one| one.kind == ReviewKind::Verdict && one.verdict != Judgement::Unsure)
    {
        votes.entry(review.step).or_default().0.insert(review.reviewer.clone(), review.verdict != Judgement::Bad);
    }
    votes
}

impl Votes {
    pub fn is_disputed(&self) -> bool {
        self.0.values().any(|&good| good) && self.0.values().any(|&good| !good)
    }
}

impl std::fmt::Display for Votes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let votes = self.0.iter().map(|(reviewer, &good)| format!("{reviewer} {}", if good { "good" } else { "bad" }));
        f.write_str(&Vec::from_iter(votes).join(", "))
    }
}

/// Each step comes with its unit's number.
pub fn agreement(steps: &[(usize, Votes)], bootstrap: &Bootstrap) -> Agreement {
    let shared = || steps.iter().filter(|(_, votes)| votes.0.len() > 1);
    let reviewers = Vec::from_iter(BTreeSet::from_iter(shared().flat_map(|(_, votes)| votes.0.keys())));
    let pair = |a: &String, b: &String| {
        let both = || {
            shared()
                .filter_map(|(unit, votes)| Some((*unit, Confusion::of(*votes.0.get(a)?, *votes.0.get(b)?).cells())))
        };
        let sums = bootstrap.sums(both());
        let figure = |figure: fn(Confusion) -> f64| bootstrap.estimate(&Confusion::statistic(&sums, figure));
        let (agreement, kappa) = (figure(Confusion::accuracy), figure(Confusion::kappa));
        Pair { reviewers: [a.clone(), b.clone()], steps: both().count(), agreement, kappa }
    };
    let pairs =
        reviewers.iter().enumerate().flat_map(|(index, a)| reviewers[index + 1..].iter().map(move |b| (*a, *b)));
    // For good votes and then bad ones: their coincidences with the same verdict, and with the other.
    let coincidences = shared().map(|(unit, Votes(votes))| {
        let good = votes.values().filter(|&&good| good).count() as f64;
        let (bad, others) = (votes.len() as f64 - good, votes.len() as f64 - 1.0);
        (*unit, [good * (good - 1.0), good * bad, bad * (bad - 1.0), good * bad].map(|pairs| pairs / others))
    });
    let alpha = Statistic::new(&bootstrap.sums(coincidences), |[both_good, good_mixed, both_bad, bad_mixed]| {
        let mixed = good_mixed.midpoint(bad_mixed);
        let (good, bad) = (both_good + mixed, both_bad + mixed);
        1.0 - (good + bad - 1.0) * mixed / (good * bad)
    });
    Agreement {
        steps: shared().count(),
        disputed: shared().filter(|(_, votes)| votes.is_disputed()).count(),
        alpha: bootstrap.estimate(&alpha),
        pairs: pairs.map(|(a, b)| pair(a, b)).filter(|pair| pair.steps > 0).collect(),
    }
}
