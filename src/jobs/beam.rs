//! Beam search over steps, steered by a process reward model.
//!
//! Each round samples one step for every solution that a problem still lacks, so n solutions cost about the tokens of n
//! independent ones. Those that state an answer are kept. The best-scored share of the others is continued.

use anyhow::{Context as _, Result, ensure};

use crate::answer::marks_answer;
use crate::domain::{Rollout, Splitter, Stop};
use crate::model::Scorer;
use crate::sampling::{Completer, Kind};

/// One problem's search.
struct Search<'a> {
    problem: &'a str,
    finished: Vec<Rollout>,
    /// Best first.
    open: Vec<Rollout>,
}

pub struct Beams<'a> {
    scorer: &'a Scorer,
    n: usize,
    width: usize,
}

impl<'a> Beams<'a> {
    pub fn new(scorer: &'a Scorer, n: usize, width: usize) -> Result<Self> {
        ensure!(!scorer.encoder.is_outcome(), "--guide needs a model that scores each step, and this one is an ORM");
        Ok(Self { scorer, n, width })
    }

    /// `n` solutions for each problem. `sampled` is told the tokens of each step, those that are dropped too.
    pub fn search(
        &self,
        problems: &[String],
        completer: &mut Completer<(usize, usize)>,
        mut sampled: impl FnMut(u64) -> Result<()>,
    ) -> Result<Vec<Vec<Rollout>>> {
        let root = Rollout { text: String::new(), stop: Stop::End, tokens: 0, seed: 0 };
        let start = |problem| Search { problem, finished: Vec::new(), open: vec![root.clone()] };
        let (mut searches, limit) =
            (Vec::from_iter(problems.iter().map(|problem| start(problem))), completer.sampler().decoding.max_tokens);
        while searches.iter().any(|search| search.finished.len() < self.n) {
            for (number, search) in searches.iter().enumerate() {
                for (rank, beam) in search.open.iter().enumerate() {
                    let indexes = Vec::from_iter(
                        (rank as u32..(self.n - search.finished.len()) as u32).step_by(search.open.len()),
                    );
                    completer.request(
                        (number, rank),
                        Kind::Step(limit - beam.tokens),
                        search.problem,
                        &beam.text,
                        &indexes,
                    )?;
                }
            }
            let mut steps = Vec::new();
            while !completer.is_idle() {
                let new = completer.step()?;
                sampled(new.iter().map(|(.., step)| u64::from(step.tokens)).sum())?;
                steps.extend(new);
            }
            steps.sort_by_key(|((number, _), index, _)| (*number, *index));
            let mut grown = Vec::new();
            for ((number, rank), _, step) in steps {
                let search = &mut searches[number];
                let so_far = search.open[rank].text.clone() + &step.text;
                let has_answered = marks_answer(&step.text) && !completer.sampler().frame.ends_in_thinking(&so_far);
                let ended = step.stop != Stop::End || has_answered;
                let tokens = search.open[rank].tokens + step.tokens;
                let whole = Rollout { text: so_far, tokens, ..step };
                let next = whole.text.trim_end().to_owned() + "\n";
                match ended {
                    true => search.finished.push(whole),
                    false if tokens >= limit || completer.check(search.problem, &next).is_err() => {
                        search.finished.push(Rollout { stop: Stop::Length, ..whole })
                    }
                    false => grown.push((number, Rollout { text: next, ..whole })),
                }
            }
            self.keep_best(&mut searches, grown)?;
        }
        Ok(searches.into_iter().map(|search| search.finished).collect())
    }

    /// By the newest step's score. Siblings share their earlier steps, so the lowest score would often tie them.
    fn keep_best(&self, searches: &mut [Search], grown: Vec<(usize, Rollout)>) -> Result<()> {
        let encode = |(number, beam): &(usize, Rollout)| {
            let steps = Splitter::Lines.split(&beam.text);
            let sequence = self.scorer.encode(searches[*number].problem, &Vec::from_iter(steps.iter()))?;
            sequence.context("a solution has outgrown the guide's context: lower --max-tokens")
        };
        let scores = self.scorer.all(&grown.iter().map(encode).collect::<Result<Vec<_>>>()?)?;
        let mut ranked = Vec::from_iter(scores.iter().map(|scores| scores.last().copied().unwrap_or(0.0)).zip(grown));
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        searches.iter_mut().for_each(|search| search.open.clear());
        for (_, (number, beam)) in ranked {
            let Search { finished, open, .. } = &mut searches[number];
            if open.len() < (self.n - finished.len()).div_ceil(self.width)
                && open.iter().all(|kept| kept.text != beam.text)
            {
                open.push(beam);
            }
        }
        Ok(())
    }
}
