//! Turns problems and prefixes into rollouts, on any engine: prompts, seeds and the answer cue.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::silence::{PROBE_PREFIX, PROBE_PROBLEM, PROBE_SAMPLES, SilenceGuard};
use super::{Completion, Ending, Engine, Prompted, Request, Sample};
use crate::answer;
use crate::domain::{Decoding, Frame, ProblemId, Rollout, Sampler, Stop};
use crate::model::Tokenizer;

/// How the reply to the answer cue is read.
const CUE: Decoding = Decoding { temperature: 0.0, top_p: 1.0, max_tokens: 24 };

/// What samples are for. It goes into their seeds, so a problem's rollouts are not its solutions over again.
#[derive(Debug, Clone, Copy)]
pub enum Kind {
    Solution,
    Rollout,
    /// One more step of a solution that may have this many more tokens.
    Step(u32),
}

/// `T` tags a request, and comes back with each of its rollouts.
pub struct Completer<T> {
    engine: Box<dyn Engine>,
    tokenizer: Arc<Tokenizer>,
    sampler: Sampler,
    frame: Arc<Frame>,
    pending: HashMap<u64, Pending<T>>,
    tickets: u64,
    silence: SilenceGuard<(T, u32, Rollout)>,
}

struct Pending<T> {
    /// `None` for a sample of the silence guard's probe.
    tag: Option<T>,
    index: u32,
    seed: u32,
    kind: Kind,
    /// The problem and the prefix.
    prompt: Arc<(String, String)>,
    /// What it wrote before the answer cue, with the cue.
    cued: Option<Completion>,
}

impl<T: Clone> Completer<T> {
    pub fn new(engine: Box<dyn Engine>, tokenizer: Arc<Tokenizer>, sampler: Sampler) -> Self {
        let frame = Arc::new(sampler.frame.clone());
        Self { engine, tokenizer, sampler, frame, pending: HashMap::new(), tickets: 0, silence: SilenceGuard::new() }
    }

    pub fn sampler(&self) -> &Sampler {
        &self.sampler
    }

    pub fn has_room(&self) -> bool {
        self.engine.has_room()
    }

    /// With no requests and its cache kept, if its engine can do that.
    pub fn cleared(mut self) -> Option<Self> {
        self.pending.clear();
        self.silence = SilenceGuard::new();
        self.engine.clear().then_some(self)
    }

    pub fn is_idle(&self) -> bool {
        self.pending.is_empty()
    }

    /// Fails if the prompt leaves no room to write in. Most prompts are cleared by their length in bytes.
    pub fn check(&self, problem: &str, prefix: &str) -> Result<()> {
        let frame = &self.sampler.frame;
        let bytes = frame.before.len() + problem.len() + frame.after.len() + prefix.len();
        // Normalising can lengthen a text, hence the margin.
        if 2 * bytes < self.engine.context() { Ok(()) } else { self.prompt(problem, prefix).map(drop) }
    }

    pub fn request(&mut self, tag: T, kind: Kind, problem: &str, prefix: &str, indexes: &[u32]) -> Result<()> {
        self.submit(Some(tag), kind, problem, prefix, indexes)
    }

    fn submit(&mut self, tag: Option<T>, kind: Kind, problem: &str, prefix: &str, indexes: &[u32]) -> Result<()> {
        let prompt = self.prompt(problem, prefix)?;
        let seeded_by = ProblemId::spaceless(problem);
        let texts = Arc::new((problem.to_owned(), prefix.to_owned()));
        let prompted = Prompted::new(self.frame.clone(), prefix);
        let decoding = self.sampler.decoding;
        let (purpose, ending, decoding) = match kind {
            Kind::Solution => ("solution", Ending::Solution(prompted), decoding),
            Kind::Rollout => ("rollout", Ending::Solution(prompted), decoding),
            Kind::Step(max_tokens) => ("step", Ending::Step(prompted), Decoding { max_tokens, ..decoding }),
        };
        let mut samples = Vec::new();
        for &index in indexes {
            let seed = self.sampler.sample_seed(purpose, seeded_by, prefix, index);
            self.tickets += 1;
            let pending = Pending { tag: tag.clone(), index, seed, kind, prompt: texts.clone(), cued: None };
            self.pending.insert(self.tickets, pending);
            samples.push(Sample { ticket: self.tickets, seed });
        }
        self.engine.submit(Request { prompt, samples, decoding, ending })
    }

    /// The rollouts that one step of the engine finished, each with its tag and index.
    pub fn step(&mut self) -> Result<Vec<(T, u32, Rollout)>> {
        let mut finished = Vec::new();
        for completion in self.engine.step()? {
            let ticket = completion.ticket;
            let mut pending = self.pending.remove(&ticket).context("a sample was finished twice")?;
            let Some((rollout, states_answer)) = self.conclude(&mut pending, completion)? else {
                self.pending.insert(ticket, pending);
                continue;
            };
            // Whatever word follows the cue reads as an answer, so only a number there shows that the completer works.
            let cued = rollout.text.rsplit_once(&self.frame.answer_cue).filter(|_| rollout.stop == Stop::Prompted);
            let is_convincing = states_answer && cued.is_none_or(|(_, reply)| reply.contains(char::is_numeric));
            // Only rollouts are stored for other jobs to use, so only they are held back.
            let is_silent = matches!(pending.kind, Kind::Rollout) && !is_convincing && rollout.stop != Stop::Length;
            if !is_silent {
                finished.extend(self.silence.release_before(ticket));
            }
            match pending.tag {
                None => self.silence.probe_finished(is_silent, &rollout.text)?,
                Some(tag) if is_silent => self.silence.hold(ticket, (tag, pending.index, rollout)),
                Some(tag) => finished.push((tag, pending.index, rollout)),
            }
        }
        if self.silence.start_probe(self.pending.is_empty()) {
            let indexes = (0..PROBE_SAMPLES).collect::<Vec<_>>();
            self.submit(None, Kind::Rollout, PROBE_PROBLEM, PROBE_PREFIX, &indexes)?;
        }
        Ok(finished)
    }

    /// The finished rollout, and whether it states an answer. `None` if it has been given the answer cue, and goes on.
    fn conclude(&mut self, pending: &mut Pending<T>, completion: Completion) -> Result<Option<(Rollout, bool)>> {
        let seed = pending.seed;
        if let Some(cued) = pending.cued.take() {
            let text = cued.text + &completion.text;
            let states_answer = answer::marks_answer(&text);
            let rollout = Rollout { text, stop: Stop::Prompted, tokens: cued.tokens + completion.tokens, seed };
            return Ok(Some((rollout, states_answer)));
        }
        let states_answer = !completion.truncated && answer::marks_answer(&completion.text);
        let is_written_step = matches!(pending.kind, Kind::Step(_)) && !completion.text.trim().is_empty();
        let needs_cue = !(completion.truncated || states_answer || is_written_step);
        if needs_cue && self.cue(pending, &completion)? {
            return Ok(None);
        }
        let stop = if completion.truncated { Stop::Length } else { Stop::End };
        Ok(Some((Rollout { text: completion.text, stop, tokens: completion.tokens, seed }, states_answer)))
    }

    /// What the unfinished rollouts have written so far, each with its tag.
    pub fn drafts(&self) -> Result<Vec<(T, String)>> {
        let whole = |(ticket, text): (u64, String)| {
            let pending = self.pending.get(&ticket)?;
            Some((pending.tag.clone()?, pending.cued.as_ref().map_or("", |cued| &cued.text).to_owned() + &text))
        };
        Ok(self.engine.drafts()?.into_iter().filter_map(whole).collect())
    }

    /// Asks a sample that ended with no answer to state one. `false` if the context has no room for that.
    fn cue(&mut self, pending: &mut Pending<T>, completion: &Completion) -> Result<bool> {
        let written = completion.text.trim_end();
        let text = [written, if written.is_empty() { "" } else { "\n" }, &self.sampler.frame.answer_cue].concat();
        let Ok(prompt) = self.prompt(&pending.prompt.0, &[&pending.prompt.1[..], &text].concat()) else {
            return Ok(false);
        };
        let samples = vec![Sample { ticket: completion.ticket, seed: pending.seed }];
        self.engine.submit(Request { prompt, samples, decoding: CUE, ending: Ending::Line })?;
        pending.cued = Some(Completion { text, ids: Vec::new(), ..*completion });
        Ok(true)
    }

    fn prompt(&self, problem: &str, prefix: &str) -> Result<Vec<u32>> {
        let prompt = self.tokenizer.prompt(&self.sampler.frame, problem, prefix)?;
        let (length, context) = (prompt.len(), self.engine.context());
        ensure!(length < context, "its prompt has {length} tokens, and the model's context holds {context}");
        Ok(prompt)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::Digest;

    /// Replies with these texts in turn. One that ends in `…` is truncated.
    struct Scripted(Vec<&'static str>, Vec<Request>);

    impl Engine for Scripted {
        fn context(&self) -> usize {
            100
        }

        fn has_room(&self) -> bool {
            true
        }

        fn submit(&mut self, request: Request) -> Result<()> {
            self.1.push(request);
            Ok(())
        }

        fn step(&mut self) -> Result<Vec<Completion>> {
            let (request, text) = (self.1.remove(0), self.0.remove(0));
            assert_eq!(request.decoding.temperature == 0.0, matches!(request.ending, Ending::Line));
            let ticket = request.samples[0].ticket;
            Ok(vec![Completion {
                ticket,
                text: text.to_owned(),
                tokens: 5,
                ids: Vec::new(),
                truncated: text.ends_with('…'),
            }])
        }
    }

    fn rollout(replies: &[&'static str]) -> (String, Stop, u32) {
        let folder = tempfile::tempdir().unwrap();
        let words = r#"{"model": {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"}}"#;
        std::fs::write(folder.path().join("tokenizer.json"), words).unwrap();
        let sampler = Sampler {
            model: "scripted".into(),
            fingerprint: Digest(0),
            device: "cpu".into(),
            precision: None,
            frame: Frame { before: "".into(), after: "\n".into(), answer_cue: "The answer is:".into(), stops: vec![] },
            decoding: Decoding { temperature: 0.7, top_p: 1.0, max_tokens: 5 },
            seed: 0,
            reads_thinking: true,
            scope: None,
        };
        let tokenizer = Arc::new(Tokenizer::open(folder.path()).unwrap());
        let mut completer = Completer::new(Box::new(Scripted(replies.to_vec(), Vec::new())), tokenizer, sampler);
        completer.request((), Kind::Rollout, "problem", "", &[0]).unwrap();
        let (.., rollout) = replies.iter().flat_map(|_| completer.step().unwrap()).next().unwrap();
        (rollout.text, rollout.stop, rollout.tokens)
    }

    #[test]
    fn only_a_sample_that_ended_without_an_answer_is_cued() {
        assert_eq!(rollout(&["The answer is: 4"]), ("The answer is: 4".into(), Stop::End, 5));
        assert_eq!(rollout(&["So 18 of 3.\n", " 18"]), ("So 18 of 3.\nThe answer is: 18".into(), Stop::Prompted, 10));
        assert_eq!(rollout(&["So 18 of…"]), ("So 18 of…".into(), Stop::Length, 5));
    }
}
