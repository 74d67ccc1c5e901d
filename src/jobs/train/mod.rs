//! The training jobs.

mod data;
mod episodes;
mod ppo;
mod run;
mod spec;
mod supervised;

use anyhow::{Result, ensure};

pub(super) use ppo::learn;
pub(super) use run::{REWARD_RATE, start};
pub use spec::{Common, Train, Tuning};

use super::select::Sieve;
use super::{Context, Report, generate};
use crate::store::{Kind, Store};

pub fn check(train: &Train, store: &Store) -> Result<()> {
    let Common { set, name, val, selection, model, .. } = train.common();
    store.check_free(Kind::Model, name)?;
    ensure!(**name != **model, "a model cannot take the name of its base");
    [set].into_iter().chain(val).try_for_each(|set| store.set(set).map(drop))?;
    Sieve::new(store, selection.filter.as_ref())?;
    match train {
        Train::Prm(prm) => data::labels_for(store, set, prm.labels.as_deref()).map(drop),
        Train::Orm(orm) => {
            store.set_with_solutions(set)?;
            orm.labels.iter().try_for_each(|labels| store.check_known(Kind::Labels, labels))
        }
        Train::Rft(rft) => generate::check(&rft.generation()?, store),
        Train::Ppo(spec) => ppo::check(spec, store),
        Train::Sft(_) => Ok(()),
    }
}

pub fn run(train: &Train, context: &mut Context) -> Result<Report> {
    let report =
        if let Train::Ppo(spec) = train { ppo::run(train, spec, context) } else { supervised::run(train, context) };
    // Training packed the weights' transposes too, which no other job needs.
    context.models.forget();
    report
}
