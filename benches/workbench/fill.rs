//! A made-up workspace of the shape of Math-Shepherd's data.

use std::path::Path;

use anyhow::{Context, Result};
use stepherd::domain::{
    Candidate, Decoding, Digest, Frame, Label, Labelling, Origin, Provenance, Record, Rollout, Sampler, SourceInfo,
    Steps, Stop, Strategy,
};
use stepherd::jobs::grading::{Grader, Labeller};
use stepherd::store::{Source, Store};

/// Solutions of each problem. All have labels and scores as if from a file, and the first has rollouts too.
pub const EACH: usize = 8;
const N: u32 = 8;

/// Gives the number of rollouts. The very last solution is unlike the others in its text, answer, labels and scores.
pub fn workspace(folder: &Path, problems: usize) -> Result<usize> {
    std::fs::create_dir_all(folder)?;
    let (store, mut random, mut rollouts) = (Store::open(folder)?, fastrand::Rng::with_seed(0), 0);
    let sampler = Sampler {
        model: "made-up".to_owned(),
        fingerprint: Digest(0),
        device: "cpu".to_owned(),
        precision: None,
        frame: Frame {
            before: String::new(),
            after: "\n".into(),
            answer_cue: "The answer is:".into(),
            stops: Vec::new(),
        },
        decoding: Decoding { temperature: 0.7, top_p: 1.0, max_tokens: 512 },
        seed: 0,
        reads_thinking: true,
        scope: None,
    };
    let mut writer = store.new_set(&"large".parse()?, Origin::Derived { command: "made up".to_owned() }, None)?;
    let source = writer.bulk().new_owner()?;
    for number in 0..problems {
        let gold = random.u32(..1000);
        let problem = format!("Market {number}. {} How many crates are left?", working(3, &mut random).join(" "));
        let ending =
            |random: &mut fastrand::Rng| format!("The answer is: {}", gold + random.u32(..3) / 2 * random.u32(..9));
        for index in 0..EACH {
            let mut steps = working(if index == 0 { 3 + number % 2 } else { random.usize(2..9) }, &mut random);
            let is_last = (number + 1, index + 1) == (problems, EACH);
            steps.push(if is_last { "A zebra.\nThe answer is: -77".to_owned() } else { ending(&mut random) });
            let mut candidate = Candidate::new(Steps::join(&steps, "\n"));
            let labels = Labelling::given(steps.iter().map(|_| (!is_last).then(|| Label::hard(random.u8(..4) > 0))));
            let scores = steps.iter().map(|_| if is_last { 1.0 } else { 0.99 * random.f64() }).collect();
            (candidate.labels, candidate.scores) =
                ([("given".to_owned(), labels)].into(), [("prm".to_owned(), scores)].into());
            let (own, gold) = (candidate.steps.clone(), Some(gold.to_string()));
            let record = Record {
                problem: problem.clone(),
                gold: gold.clone(),
                candidate: Some(candidate),
                ..Record::default()
            };
            let solution = writer.add(record)?.context("it has a solution")?;
            if index > 0 {
                continue;
            }
            let grader = Grader::new(&store, &problem, gold);
            for (step, index) in (0..own.len()).flat_map(|step| (0..N).map(move |index| (step, index))) {
                let text = [working(own.len() - 1 - step, &mut random), vec![ending(&mut random)]].concat().join("\n");
                let rollout = Rollout { tokens: text.len() as u32 / 3, text, stop: Stop::End, seed: index };
                store.add_rollout(sampler.prefix_id(grader.problem, &own.prefix(step)), index, rollout)?;
                rollouts += 1;
            }
            let record = Labeller::new(grader, &sampler, Strategy::Full).label(&own, Provenance::File, N)?.record;
            let problem = writer.bulk().problem_of(solution)?;
            writer.bulk().put_labels(source, &problem, solution, &record)?;
        }
    }
    let (set, checker) = ("large".to_owned(), stepherd::answer::VERSION);
    let origin = Origin::Rollouts { set, n: N, strategy: Strategy::Full, sampler, checker };
    let info = SourceInfo { solutions: problems, ..SourceInfo::new("mc".to_owned(), origin) };
    writer.publish(&[Source::new(source, info, None)])?;
    // As a server ends.
    store.close().and_then(|()| store.settle()).map(|()| rollouts)
}

fn working(steps: usize, random: &mut fastrand::Rng) -> Vec<String> {
    let step = |_| {
        let [a, b] = [(); 2].map(|()| random.u32(2..99));
        format!("The stall has {a} shelves with {b} crates on each, so there are ${a} \\times {b} = {}$ crates.", a * b)
    };
    (0..steps).map(step).collect()
}
