//! The job queue. One local job runs at a time, on its own thread, and remote jobs run beside it.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, bail};
use jiff::Timestamp;
use parking_lot::{Condvar, Mutex, MutexGuard, RecursiveRwLock, RecursiveRwLockReadGuard};
use serde::{Deserialize, Serialize};

use crate::environment::Environment;
use crate::jobs::{Context, Counts, Interrupted, JobSpec, Models, Monitor, Progress, Report};
use crate::model::Memory;
use crate::store::{Key, Kind, Store};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum JobState {
    Queued,
    Running,
    Paused,
    Done,
    Failed,
    Cancelled,
}

impl JobState {
    pub fn is_active(self) -> bool {
        matches!(self, Self::Queued | Self::Running)
    }

    /// It has not ended, and so holds on to its names.
    pub fn is_open(self) -> bool {
        self.is_active() || self == Self::Paused
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Done => "done",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Pause,
    Resume,
    Cancel,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Job {
    /// From 1.
    pub id: u64,
    pub name: String,
    pub state: JobState,
    /// The command, and the set that it works on.
    pub kind: String,
    pub set: String,
    pub progress: Progress,
    #[serde(flatten)]
    pub counts: Counts,
    #[serde(flatten)]
    pub report: Option<Report>,
    pub error: Option<String>,
    pub created: Timestamp,
}

impl Job {
    /// Its error, its result or its progress, whichever it has.
    pub fn detail(&self) -> String {
        match self.state {
            JobState::Failed => self.error.clone().unwrap_or_default(),
            JobState::Done => {
                self.report.as_ref().map_or(self.counts.to_string(), |report| report.describe(&self.counts))
            }
            _ => self.progress.to_string(),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Slot {
    job: Job,
    spec: JobSpec,
    /// Only while it is active. A job that outlives its server needs `resume` to supply it again.
    #[serde(skip)]
    environment: Environment,
    #[serde(skip)]
    remote: bool,
    /// The state that a running job has been asked to stop in.
    #[serde(skip)]
    stop_as: Option<JobState>,
}

pub struct Queue {
    store: Arc<Store>,
    models: Models,
    /// By id, less 1.
    slots: Mutex<Vec<Slot>>,
    stopped: Condvar,
    /// Held shared while no job may start.
    held: RecursiveRwLock<()>,
    /// Held shared by the requests that local jobs wait for.
    urgent: RecursiveRwLock<()>,
    /// Held from checking that a name is free until it has been taken.
    naming: Mutex<()>,
}

impl Queue {
    pub fn open(store: Arc<Store>) -> Result<Arc<Self>> {
        let (models, slots, stopped, held, urgent, naming) = Default::default();
        let queue = Self { store, models, slots, stopped, held, urgent, naming };
        queue.load().map(|()| Arc::new(queue))
    }

    /// Jobs that were active come back paused, so one that exhausts memory cannot kill the server in a loop.
    pub fn load(&self) -> Result<()> {
        let mut slots: Vec<Slot> = self.store.jobs()?;
        for slot in slots.iter_mut().filter(|slot| slot.job.state.is_active()) {
            slot.enter(JobState::Paused, &self.store)?;
            self.store.log(slot.key(), stamped("the server had stopped without warning"))?;
        }
        *self.slots.lock() = slots;
        Ok(())
    }

    pub fn models(&self) -> &Models {
        &self.models
    }

    /// Local jobs wait at their next micro-batch until this is dropped.
    pub fn go_ahead(&self) -> RecursiveRwLockReadGuard<'_, ()> {
        self.urgent.read()
    }

    /// Does `work` with no job running. Those that were go back to the queue, and go on after it.
    pub fn alone<T>(self: &Arc<Self>, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let (held, mut slots) = (self.held.read(), self.slots.lock());
        for slot in slots.iter_mut().filter(|slot| slot.job.state == JobState::Running) {
            slot.stop_as = slot.stop_as.or(Some(JobState::Queued));
        }
        self.stopped.wait_while(&mut slots, |slots| slots.iter().any(|slot| slot.job.state == JobState::Running));
        drop(slots);
        let result = work();
        drop(held);
        self.dispatch(&mut self.slots.lock()).and(result)
    }

    pub fn specs(&self) -> Vec<(Job, JobSpec)> {
        self.slots.lock().iter().map(|slot| (slot.job.clone(), slot.spec.clone())).collect()
    }

    pub fn jobs(&self) -> Vec<Job> {
        self.slots.lock().iter().map(|slot| slot.job.clone()).collect()
    }

    /// The newest job of this name, else the job of this number.
    pub fn job(&self, name: &str) -> Result<Job> {
        let slots = self.slots.lock();
        Ok(slots[index_of(&slots, name)?].job.clone())
    }

    pub fn is_active(&self) -> bool {
        self.slots.lock().iter().any(|slot| slot.job.state.is_active())
    }

    /// Fails if a job that has not ended makes or adds to this.
    pub fn check_unclaimed(&self, output: (Kind, &str)) -> Result<()> {
        unclaimed(&self.slots.lock(), output)
    }

    /// Fails if a job will write any of these names. No job can claim one until the guard is dropped.
    pub fn hold_names(&self, names: &[(Kind, String)]) -> Result<MutexGuard<'_, ()>> {
        let naming = self.naming.lock();
        all_unclaimed(&self.slots.lock(), names)?;
        Ok(naming)
    }

    /// The caller holds the job's names, and has checked that the store has none of them.
    pub fn submit(self: &Arc<Self>, spec: JobSpec, environment: Environment) -> Result<Job> {
        let mut slots = self.slots.lock();
        all_unclaimed(&slots, &spec.outputs())?;
        let job = Job {
            id: slots.len() as u64 + 1,
            name: spec.output().1.to_owned(),
            state: JobState::Queued,
            kind: spec.kind(),
            set: spec.set().to_owned(),
            progress: Progress::default(),
            counts: Counts::default(),
            report: None,
            error: None,
            created: Timestamp::now(),
        };
        let mut slot = Slot { job, spec, environment: Environment::default(), remote: false, stop_as: None };
        slot.enqueue(environment, &self.store)?;
        slots.push(slot);
        self.dispatch(&mut slots)?;
        Ok(slots[slots.len() - 1].job.clone())
    }

    /// An action that does not apply, such as resuming a finished job, does nothing.
    pub fn control(self: &Arc<Self>, name: &str, action: Action, environment: Environment) -> Result<Job> {
        let mut slots = self.slots.lock();
        let index = index_of(&slots, name)?;
        let target = if action == Action::Pause { JobState::Paused } else { JobState::Cancelled };
        match (action, slots[index].job.state) {
            (Action::Resume, JobState::Running) => {
                slots[index].stop_as.take_if(|state| *state == JobState::Paused).map_or((), drop)
            }
            (Action::Resume, state @ (JobState::Paused | JobState::Failed)) => {
                if state == JobState::Failed {
                    all_unclaimed(&slots, &slots[index].spec.outputs())?;
                }
                slots[index].enqueue(environment, &self.store)?;
                self.dispatch(&mut slots)?;
            }
            (Action::Pause | Action::Cancel, JobState::Running) => {
                slots[index].stop_as = Some(target);
                self.stopped.wait_while(&mut slots, |slots| slots[index].stop_as.is_some());
            }
            (Action::Pause | Action::Cancel, JobState::Queued)
            | (Action::Cancel, JobState::Paused | JobState::Failed) => {
                slots[index].enter(target, &self.store)?;
            }
            _ => {}
        }
        Ok(slots[index].job.clone())
    }

    /// Pauses every job, and waits for the running ones.
    pub fn shut_down(&self) {
        let mut slots = self.slots.lock();
        for slot in slots.iter_mut() {
            match slot.job.state {
                JobState::Running => slot.stop_as = slot.stop_as.or(Some(JobState::Paused)),
                // If this cannot be stored, the next server pauses it.
                JobState::Queued => slot.enter(JobState::Paused, &self.store).unwrap_or_default(),
                _ => {}
            }
        }
        self.stopped.wait_while(&mut slots, |slots| slots.iter().any(|slot| slot.stop_as.is_some()));
    }

    fn dispatch(self: &Arc<Self>, slots: &mut [Slot]) -> Result<()> {
        if self.held.is_locked() {
            return Ok(());
        }
        let mut cores_taken = slots.iter().any(|slot| slot.job.state == JobState::Running && !slot.remote);
        for (index, slot) in slots.iter_mut().enumerate() {
            if slot.job.state == JobState::Queued && (slot.remote || !std::mem::replace(&mut cores_taken, true)) {
                let (queue, spec, environment, counts) =
                    (self.clone(), slot.spec.clone(), slot.environment.clone(), slot.job.counts);
                std::thread::Builder::new().spawn(move || queue.run(index, &spec, &environment, counts))?;
                slot.enter(JobState::Running, &self.store)?;
            }
        }
        Ok(())
    }

    fn run(self: Arc<Self>, index: usize, spec: &JobSpec, environment: &Environment, counts: Counts) {
        let remote = self.slots.lock()[index].remote;
        let watcher = Watcher { queue: &self, index, remote, quiet_until: Cell::new(Instant::now()) };
        let id = Key(index as u64 + 1);
        let mut context =
            Context { id, store: &self.store, models: &self.models, environment, monitor: &watcher, counts };
        let result = catch_unwind(AssertUnwindSafe(|| spec.run(&mut context)))
            .unwrap_or_else(|_| Err(anyhow!("the job hit a bug: see server.log in the workspace")));
        let mut slots = self.slots.lock();
        let slot = &mut slots[index];
        let state = match (result, slot.stop_as.take()) {
            (Ok(report), _) => {
                (slot.job.report, slot.job.counts) = (report, context.counts);
                JobState::Done
            }
            // With no request left, it was resumed while it was stopping.
            (Err(error), asked) if error.is::<Interrupted>() => asked.unwrap_or(JobState::Queued),
            (Err(error), _) => {
                slot.job.error = Some(format!("{error:#}"));
                JobState::Failed
            }
        };
        if let Err(error) = slot.enter(state, &self.store) {
            (slot.job.state, slot.job.error) =
                (JobState::Failed, Some(format!("cannot store the job's results: {error:#}")));
        }
        self.stopped.notify_all();
        self.dispatch(&mut slots).unwrap_or_else(|error| eprintln!("cannot start the next job: {error:#}"));
    }
}

impl Slot {
    fn key(&self) -> Key {
        Key(self.job.id)
    }

    fn enqueue(&mut self, environment: Environment, store: &Store) -> Result<()> {
        self.remote = self.spec.is_remote(store, &environment)?;
        (self.environment, self.job.error) = (environment, None);
        self.enter(JobState::Queued, store)
    }

    fn enter(&mut self, state: JobState, store: &Store) -> Result<()> {
        self.job.state = state;
        let Progress { tokens_per_second, seconds_left, gpu_memory, .. } = &mut self.job.progress;
        (*tokens_per_second, *seconds_left, *gpu_memory) = (None, None, None);
        if !state.is_active() {
            self.environment = Environment::default();
        }
        let has_detail = matches!(state, JobState::Failed | JobState::Done);
        let detail = if has_detail { format!(": {}", self.job.detail()) } else { String::new() };
        store.log(self.key(), stamped(&format!("{}{detail}", state.name())))?;
        store.save_job(self.key(), self)
    }
}

fn stamped(line: &str) -> String {
    format!("{} {line}", jiff::ZonedDateTime::now().strftime("%F %T"))
}

fn index_of(slots: &[Slot], name: &str) -> Result<usize> {
    let numbered = || slots.iter().position(|slot| slot.job.id.to_string() == name.trim_start_matches('#'));
    let found = slots.iter().rposition(|slot| slot.job.name == name).or_else(numbered);
    found.with_context(|| format!("no job named {name:?}: `stepherd jobs` lists them"))
}

fn all_unclaimed(slots: &[Slot], names: &[(Kind, String)]) -> Result<()> {
    names.iter().try_for_each(|(kind, name)| unclaimed(slots, (*kind, name)))
}

/// A job claims all that it will write, such as a PPO run's episodes, and not only the name that it goes by.
fn unclaimed(slots: &[Slot], (kind, name): (Kind, &str)) -> Result<()> {
    let wanted = (kind, name.to_owned());
    let claimant = slots.iter().find(|slot| slot.job.state.is_open() && slot.spec.outputs().contains(&wanted));
    if let Some(Slot { job, .. }) = claimant {
        bail!(
            "the name {name:?} is taken by a {} job: let it finish, or run `stepherd jobs cancel {}`",
            job.state.name(),
            job.name
        );
    }
    Ok(())
}

struct Watcher<'a> {
    queue: &'a Queue,
    index: usize,
    remote: bool,
    /// Until then, reports of counts are only checked for a request to stop.
    quiet_until: Cell<Instant>,
}

/// The most of a job's time that goes to saving its progress. A GPU reports far more often than a disk can sync.
const SAVING_SHARE: f64 = 0.02;

impl Monitor for Watcher<'_> {
    fn report(&self, mut progress: Progress, counts: Option<&Counts>) -> Result<()> {
        if !self.remote {
            drop(self.queue.urgent.write());
        }
        let slot = &mut self.queue.slots.lock()[self.index];
        let started = Instant::now();
        let is_routine =
            counts.is_some() && progress.stage == slot.job.progress.stage && progress.done < progress.total;
        if is_routine && slot.stop_as.is_none() && started < self.quiet_until.get() {
            return Ok(());
        }
        if !self.remote {
            progress.gpu_memory = Memory::of_gpu();
        }
        let is_on_gpu = progress.gpu_memory.is_some();
        let before = std::mem::replace(&mut slot.job.progress, progress);
        if let Some(&counts) = counts {
            let news = counts.samples != slot.job.counts.samples || before.done != slot.job.progress.done;
            slot.job.counts = counts;
            // Saving flushes the job's results too, and under the lock, so no client sees progress that a kill could undo.
            if news {
                self.queue.store.save_job(slot.key(), slot)?;
            }
        }
        if is_on_gpu {
            self.quiet_until.set(started + started.elapsed().div_f64(SAVING_SHARE).min(Duration::from_secs(1)));
        }
        slot.stop_as.map_or(Ok(()), |_| Err(Interrupted.into()))
    }

    fn log(&self, line: String) {
        // A store that cannot take a line will fail the job at its next result.
        self.queue.store.log(Key(self.index as u64 + 1), stamped(&line)).ok();
    }
}
