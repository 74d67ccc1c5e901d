//! The integration tests, in one binary so that the dependencies are linked once.

mod audits;
mod corrections;
mod crashes;
mod decoder;
mod devices;
mod faults;
mod files;
mod gradients;
mod jobs;
mod oracle;
mod ppo;
mod prompts;
mod real;
mod recipes;
mod remote;
mod screens;
mod server;
mod support;
mod terminal;
mod training;
mod upkeep;
mod verification;
mod workbench;
