//! A form is a command line with a field for each flag. Its help, defaults and checks are the command's own.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;

use anyhow::{Result, anyhow, ensure};
use clap::CommandFactory;
use crossterm::event::Event;
use parking_lot::Mutex;
use tui_input::backend::crossterm::to_input_request;
use tui_input::{Input, InputRequest};

use super::forms::Task;
use crate::cli::{Cli, Console};
use crate::jobs::{Interrupted, Progress};
use crate::server::Place;

pub struct Form {
    pub task: Task,
    pub command: &'static str,
    pub fields: Vec<Field>,
    pub focus: usize,
    pub error: Option<String>,
    running: Option<(JoinHandle<Result<()>>, Arc<Capture>)>,
}

pub struct Field {
    /// `--flag`, or for an argument with none, its name.
    pub label: String,
    pub help: String,
    pub input: Input,
    /// What an empty field stands for. Typing replaces it.
    pub suggestion: String,
    /// The command's own default, which the command line need not spell out.
    default: String,
    pub choices: Vec<String>,
    kind: Kind,
}

#[derive(PartialEq)]
enum Kind {
    Flag,
    Switch,
    Argument,
    Arguments,
}

impl Form {
    /// `fields` are the ids of the command's arguments, each with a suggested value or none.
    pub fn new(task: Task, command: &'static str, fields: &[(&str, &str)]) -> Self {
        let mut cli = Cli::command();
        cli.build();
        let found = command.split(' ').try_fold(&cli, |outer, name| outer.find_subcommand(name));
        let arguments = || found.into_iter().flat_map(clap::Command::get_arguments);
        let field = |&(id, suggested): &(&str, &str)| {
            let argument =
                arguments().find(|argument| argument.get_id() == id).expect("a form lists its command's arguments");
            let flag = argument
                .get_long()
                .map(|long| format!("--{long}"))
                .or(argument.get_short().map(|short| format!("-{short}")));
            let kind = match argument.get_num_args().map_or(1, |range| range.max_values()) {
                0 => Kind::Switch,
                _ if flag.is_some() => Kind::Flag,
                1 => Kind::Argument,
                _ => Kind::Arguments,
            };
            let mut default: String =
                argument.get_default_values().iter().map(|value| value.to_string_lossy()).collect();
            let mut choices: Vec<_> =
                argument.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
            if kind == Kind::Switch {
                (default, choices) = ("no".to_owned(), vec!["no".to_owned(), "yes".to_owned()]);
            }
            Field {
                label: flag.unwrap_or(id.to_owned()),
                help: argument.get_help().map(ToString::to_string).unwrap_or_default(),
                input: Input::default(),
                suggestion: if suggested.is_empty() { default.clone() } else { suggested.to_owned() },
                default,
                choices,
                kind,
            }
        };
        Self { task, command, fields: fields.iter().map(field).collect(), focus: 0, error: None, running: None }
    }

    pub fn value(&self, label: &str) -> &str {
        self.fields.iter().find(|field| field.label == label).map_or("", Field::value)
    }

    /// The command and its arguments.
    pub fn words(&self) -> Vec<String> {
        let mut fields: Vec<_> = self.fields.iter().filter(|field| field.value() != field.default).collect();
        // The arguments with no flag come first, in the command's own order, which forms keep.
        fields.sort_by_key(|field| matches!(field.kind, Kind::Flag | Kind::Switch));
        self.command.split(' ').map(str::to_owned).chain(fields.into_iter().flat_map(Field::words)).collect()
    }

    pub fn command_line(&self) -> String {
        format!("stepherd {}", shlex::try_join(self.words().iter().map(String::as_str)).unwrap_or_default())
    }

    pub fn progress(&self) -> Option<Progress> {
        self.running.as_ref().map(|(_, capture)| capture.progress.lock().clone())
    }

    pub fn edit(&mut self, key: &str, event: &Event) {
        let count = self.fields.len();
        let Some(field) = self.fields.get_mut(self.focus) else { return };
        match key {
            _ if self.running.is_some() => {}
            "down" | "tab" => self.focus = (self.focus + 1) % count,
            "up" | "backtab" => self.focus = (self.focus + count - 1) % count,
            "left" | "right" | "space" if !field.choices.is_empty() => {
                let (count, at) =
                    (field.choices.len(), field.choices.iter().position(|choice| choice == field.value()));
                let next = at.map_or(0, |at| (at + if key == "left" { count - 1 } else { 1 }) % count);
                field.input = field.choices[next].as_str().into();
            }
            // Takes the suggestion up, to change it and not to replace it.
            "right" | "end" if field.input.value().is_empty() => field.input = field.suggestion.as_str().into(),
            "backspace" if field.input.value().is_empty() => field.suggestion.clone_from(&field.default),
            _ if field.kind == Kind::Switch => {}
            _ => type_into(&mut field.input, event),
        }
    }

    /// Runs the command on another thread.
    pub fn submit(&mut self, place: &Place) {
        if self.running.is_none() {
            self.error = self.start(place).err().map(|error| format!("{error:#}"));
        }
    }

    pub fn parse(&self) -> Result<Cli> {
        let mut words = self.words();
        ensure!(!words.iter().any(|word| word == "-"), "the workbench has no stdin or stdout to spare: give a file");
        ensure!(
            ![Task::Export, Task::Report].contains(&self.task) || !self.value("--output").is_empty(),
            "give a file to write in --output"
        );
        words.extend(self.task.is_job().then(|| "--detach".to_owned()));
        Cli::of(words)
    }

    fn start(&mut self, place: &Place) -> Result<()> {
        let cli = self.parse()?;
        let capture = Arc::new(Capture::default());
        let console = capture.clone();
        let place = place.clone();
        self.running = Some((std::thread::spawn(move || cli.run_in(place, &*console)), capture));
        Ok(())
    }

    /// What the command printed, once it has succeeded. If it failed, the form stays, with the error.
    pub fn finished(&mut self) -> Option<String> {
        let (thread, capture) = self.running.take_if(|(thread, _)| thread.is_finished())?;
        let result =
            thread.join().unwrap_or_else(|_| Err(anyhow!("the command hit a bug: run it in a shell to see it")));
        self.error = result.err().map(|error| format!("{error:#}"));
        self.error.is_none().then(|| capture.printed.lock().trim_end().to_owned())
    }
}

impl Drop for Form {
    fn drop(&mut self) {
        self.running.iter().for_each(|(_, capture)| capture.abandoned.store(true, Relaxed));
    }
}

impl Field {
    pub fn value(&self) -> &str {
        Some(self.input.value().trim()).filter(|typed| !typed.is_empty()).unwrap_or(&self.suggestion)
    }

    fn words(&self) -> Vec<String> {
        // There is no shell here to do this.
        let home = self.value().strip_prefix("~/").zip(std::env::home_dir());
        let value = home.map_or(self.value().to_owned(), |(rest, home)| home.join(rest).display().to_string());
        match self.kind {
            Kind::Switch => vec![self.label.clone()],
            Kind::Flag if value.len() > 1 && value.starts_with('-') => vec![format!("{}={value}", self.label)],
            Kind::Flag => vec![self.label.clone(), value],
            Kind::Argument => vec![value],
            Kind::Arguments => value.split_whitespace().map(str::to_owned).collect(),
        }
    }
}

pub fn type_into(input: &mut Input, event: &Event) {
    let requests = match event {
        Event::Paste(text) => crate::text::one_line(text).chars().map(InputRequest::InsertChar).collect(),
        key => Vec::from_iter(to_input_request(key)),
    };
    for request in requests {
        input.handle(request);
    }
}

#[derive(Default)]
struct Capture {
    printed: Mutex<String>,
    progress: Mutex<Progress>,
    abandoned: AtomicBool,
}

impl Console for Capture {
    fn output(&self, bytes: &[u8]) -> Result<()> {
        self.printed.lock().push_str(std::str::from_utf8(bytes)?);
        Ok(())
    }

    fn note(&self, text: &str) {
        self.printed.lock().extend([text, "\n"]);
    }

    fn progress(&self, progress: Progress) -> Result<()> {
        *self.progress.lock() = progress;
        ensure!(!self.abandoned.load(Relaxed), Interrupted);
        Ok(())
    }
}
