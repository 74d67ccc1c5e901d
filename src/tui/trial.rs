//! A what-if as it arrives, and the commands that start one or keep a rollout.

use std::sync::mpsc::{self, Receiver};

use anyhow::{Context, Result, ensure};

use super::App;
use super::action::View;
use super::overlay::Overlay;
use crate::domain::{Graded, Origin};
use crate::environment::Environment;
use crate::jobs::trial::{Trial, Try};
use crate::server::protocol::{Keep, Prepare, WhatIf};
use crate::server::{Client, Event};

pub struct Trying {
    pub spec: Try,
    /// `None` until the completer is ready.
    pub trial: Option<Trial>,
    /// What is happening, or what went wrong.
    pub state: String,
    /// The selected rollout: its side, and its place there.
    pub side: usize,
    pub row: usize,
    /// Dropping it calls the work off.
    news: Option<Receiver<News>>,
}

enum News {
    Stage(String),
    Draft(Trial),
    Ended(Result<Trial>),
}

impl Trying {
    pub fn is_running(&self) -> bool {
        self.news.is_some()
    }

    pub fn poll(&mut self) {
        for news in Vec::from_iter(self.news.iter().flat_map(Receiver::try_iter)) {
            match news {
                News::Stage(stage) => self.state = format!("{stage}…"),
                News::Draft(trial) => (self.trial, self.state) = (Some(trial), "sampling…".to_owned()),
                News::Ended(Ok(trial)) => (self.trial, self.state, self.news) = (Some(trial), String::new(), None),
                News::Ended(Err(error)) => (self.state, self.news) = (format!("{error:#}"), None),
            }
        }
    }

    pub fn rollouts(&self) -> &[Graded] {
        self.trial.as_ref().and_then(|trial| trial.sides.get(self.side)).map_or(&[], |side| &side.rollouts)
    }
}

impl App {
    pub(super) fn begin_trial(&mut self, spec: Try) {
        let ((sender, news), place) = (mpsc::channel(), self.link.place.clone());
        let request = WhatIf { spec: spec.clone(), environment: Environment::current() };
        std::thread::spawn(move || {
            let pass_on = |event: Event| {
                let news = match event {
                    Event::Progress(progress) => News::Stage(progress.to_string()),
                    Event::Output(draft) => News::Draft(serde_json::from_slice(draft)?),
                };
                sender.send(news).ok().context("nobody is watching")
            };
            let ended = Client::connect(&place).and_then(|mut client| client.follow(request, pass_on));
            sender.send(News::Ended(ended)).ok();
        });
        let (side, state) = (usize::from(spec.text.is_some()), "starting…".to_owned());
        (self.trying, self.view) =
            (Some(Trying { spec, trial: None, state, side, row: 0, news: Some(news) }), View::Trial);
    }

    /// The one on screen, or else one of the selected step as it is.
    pub(super) fn trial_in_view(&self) -> Result<Try> {
        if let Some(trying) = self.trying.as_ref().filter(|_| self.view == View::Trial) {
            return Ok(trying.spec.clone());
        }
        let solution = self.browse.solution_id().context("there is no solution here")?;
        let labels = self.labels_in_view().filter(|labels| matches!(labels.origin, Origin::Rollouts { .. }));
        Ok(Try {
            solution,
            step: self.browse.step(),
            labels: labels.map(|labels| labels.name.clone()),
            ..Try::default()
        })
    }

    pub(super) fn edit_step(&mut self, inserts: bool) -> Result<()> {
        let shown = self.trial_in_view()?;
        // On a what-if, `edit` goes on from its words, whether they are a new step or not.
        let insert = inserts || shown.insert;
        ensure!(insert || shown.step > 0, "step 0 is the problem alone: insert writes a first step");
        let original =
            self.browse.solution().and_then(|solution| solution.steps.iter().nth(shown.step.checked_sub(1)?));
        let text = shown.text.as_deref().or(original).filter(|_| !inserts).unwrap_or_default();
        let (spec, place) = (Try { insert, ..shown.clone() }, self.link.place.clone());
        self.overlay = Some(Overlay::Edit(text.into(), spec.clone()));
        // Whatever fails here fails again, and is shown, once the edit is sent.
        let request = Prepare { spec, environment: Environment::current() };
        std::thread::spawn(move || Client::connect(&place)?.ask(request));
        Ok(())
    }

    pub(super) fn more_rollouts(&mut self) -> Result<()> {
        let so_far = match self.trying.as_ref().filter(|_| self.view == View::Trial) {
            Some(trying) => trying.trial.as_ref().map(|trial| trial.n).or(trying.spec.n),
            None => self.browse.explanation.as_ref().and_then(|why| match why.origin {
                Some(Origin::Rollouts { n, .. }) => Some(n),
                _ => None,
            }),
        };
        let spec = Try { n: so_far.map(|n| (2 * n).min(Try::MOST)), ..self.trial_in_view()? };
        self.begin_trial(spec);
        Ok(())
    }

    pub(super) fn keep_rollout(&mut self) -> Result<String> {
        let (spec, rollout) =
            (self.trial_in_view()?, self.rollout().context("there is no rollout here")?.rollout.clone());
        let (edit, completer) =
            match (self.trying.as_ref().filter(|_| self.view == View::Trial), &self.browse.explanation) {
                (Some(Trying { trial: Some(trial), side, .. }), _) => {
                    (spec.edit().filter(|_| *side > 0), trial.completer.clone())
                }
                (_, why) => match why.as_ref().and_then(|why| why.origin.as_ref()) {
                    Some(Origin::Rollouts { sampler, .. }) => (None, sampler.model.clone()),
                    _ => anyhow::bail!("these labels did not come from rollouts"),
                },
            };
        let (solution, step, into) = (spec.solution, spec.step, Keep::INTO.parse()?);
        self.read = None;
        Ok(self.link.ask(Keep { solution, step, edit, rollout, completer, into })?.to_string())
    }
}
