//! The integration tests, in one binary so that the dependencies are linked once.

mod corrections;
mod crashes;
mod decoder;
mod files;
mod jobs;
mod prompts;
mod real;
mod remote;
mod screens;
mod server;
mod support;
mod terminal;
