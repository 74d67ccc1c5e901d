//! Labels stay current: after any commands, they equal those of a fresh workspace that was told the end state first.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::support::{Bench, completer, text};

const PROBLEMS: usize = 3;
const STEPS: [&str; 4] = ["1 + 1 = 2", "2 + 1 = 3", "2 * 2 = 4", "Maybe the answer is 2."];
/// It has every problem and is never removed, so the golds stay.
const BASE: &str = "base";

/// What the mock completer writes. There are so few texts that an override of one reaches many rollouts.
fn rollout_text(seed: u64) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    format!("so {}\nThe answer is: {}", random.u8(..2), random.u8(1..=3))
}

#[derive(Clone)]
struct Solution {
    problem: usize,
    steps: Vec<String>,
}

#[derive(Clone, PartialEq)]
enum Method {
    Rollouts { n: u32, stops_early: bool },
    Rule { references: String },
    Combined { from: Vec<String> },
}

/// All that has been done to the workspace under test, in the terms that a fresh one needs.
struct History {
    url: String,
    bench: Bench,
    random: fastrand::Rng,
    golds: [u8; PROBLEMS],
    sets: BTreeMap<String, Vec<Solution>>,
    labels: BTreeMap<String, Method>,
    /// The commands that sampled, and those that made labels without sampling.
    sampling: Vec<String>,
    deriving: Vec<String>,
    marks: Vec<String>,
    /// The flags of each override that stands, by problem and text.
    overrides: BTreeMap<(usize, String), String>,
    removed: BTreeSet<String>,
    /// For a failure's message.
    log: Vec<String>,
}

impl History {
    fn new(seed: u64) -> Self {
        let url = completer::writing(rollout_text);
        let mut history = Self {
            bench: completer::bench(&url),
            url,
            random: fastrand::Rng::with_seed(seed),
            golds: [1; PROBLEMS],
            sets: BTreeMap::new(),
            labels: BTreeMap::new(),
            sampling: Vec::new(),
            deriving: Vec::new(),
            marks: Vec::new(),
            overrides: BTreeMap::new(),
            removed: BTreeSet::new(),
            log: Vec::new(),
        };
        history.import(BASE.to_owned(), (0..2 * PROBLEMS).map(|index| index / 2).collect());
        history.annotate();
        history
    }

    fn run(&mut self, line: &str) {
        self.log.push(line.to_owned());
        self.bench.ok(line);
    }

    fn new_name(&self, letter: char) -> String {
        format!("{letter}{:02}", self.log.len())
    }

    fn any_set(&mut self) -> String {
        let live = Vec::from_iter(self.sets.keys().filter(|name| !self.removed.contains(*name)));
        self.random.choice(live).unwrap().clone()
    }

    fn any_labels(&mut self, wanted: impl Fn(&Method) -> bool) -> Option<String> {
        let live = self.labels.iter().filter(|(name, method)| !self.removed.contains(*name) && wanted(method));
        self.random.choice(Vec::from_iter(live)).map(|(name, _)| name.clone())
    }

    /// An exported line, and its problem's number.
    fn any_solution(&mut self) -> (Value, usize) {
        let set = self.any_set();
        let line = self.random.choice(self.bench.lines(&format!("export {set}"))).unwrap();
        let problem = text(&line["problem"]).strip_prefix("Problem ").unwrap().parse().unwrap();
        (line, problem)
    }

    fn act(&mut self) {
        match self.random.u8(..16) {
            0..=1 => {
                let problems = std::iter::repeat_with(|| self.random.usize(..PROBLEMS)).take(3).collect();
                self.import(self.new_name('s'), problems);
            }
            2 => self.annotate(),
            3 => self.extend(),
            4 => self.apply_rule(),
            5..=6 => self.combine(),
            7..=9 => self.correct_gold(),
            10..=11 => self.override_answer(),
            12 => self.mark(),
            13..=14 => self.remove(),
            _ if self.random.bool() => self.run("stop"),
            _ => self.bench.kill_server(),
        }
    }

    fn import(&mut self, name: String, problems: Vec<usize>) {
        let solution = |problem| {
            let mut steps = [0; 2].map(|_| self.random.choice(STEPS).unwrap().to_owned()).to_vec();
            steps.push(format!("The answer is: {}", self.random.u8(1..=3)));
            Solution { problem, steps }
        };
        let solutions = Vec::from_iter(problems.into_iter().map(solution));
        // Every file has the first golds, whatever has been corrected since.
        self.bench.import(&name, rows(&solutions, [1; PROBLEMS]));
        self.log.push(format!("import {name}"));
        self.sets.insert(name, solutions);
    }

    fn annotate(&mut self) {
        let (set, name) = (self.any_set(), self.new_name('l'));
        let stops_early = self.random.u8(..4) == 0;
        let strategy = if stops_early { "early-stop" } else { "full" };
        let seed = self.random.u8(..);
        let line = format!("annotate {set} --completer far -n 2 --seed {seed} --strategy {strategy} --name {name}");
        self.run(&line);
        self.sampling.push(line);
        self.labels.insert(name, Method::Rollouts { n: 2, stops_early });
    }

    fn extend(&mut self) {
        let Some(name) = self.any_labels(|method| matches!(method, Method::Rollouts { .. })) else { return };
        let set = self.any_set();
        let Some(Method::Rollouts { n, .. }) = self.labels.get_mut(&name) else { unreachable!() };
        *n += 1;
        let line = format!("annotate {set} --extend {name} -n {n}");
        self.run(&line);
        self.sampling.push(line);
    }

    fn apply_rule(&mut self) {
        let (set, references) = (self.any_set(), self.any_set());
        self.derive(&format!("annotate {set} --method rule --references {references}"), Method::Rule { references });
    }

    /// Only the last source may come to have gaps. A merge would rightly fill an earlier one's gaps from the next.
    fn combine(&mut self) {
        let has_no_gaps = |method: &Method| match method {
            Method::Rollouts { stops_early, .. } => !stops_early,
            Method::Rule { references } => references == BASE,
            Method::Combined { .. } => false,
        };
        let Some(last) = self.any_labels(|_| true) else { return };
        let first = self.any_labels(has_no_gaps).filter(|first| *first != last && self.random.bool());
        let from = vec![first.unwrap_or("human".to_owned()), last];
        let method = if self.random.u8(..3) == 0 { "consensus" } else { "merge" };
        let line = format!("annotate {} --method {method} --from {}", self.any_set(), from.join(","));
        self.derive(&line, Method::Combined { from });
    }

    fn derive(&mut self, line: &str, method: Method) {
        let name = self.new_name('l');
        let line = format!("{line} --name {name}");
        self.run(&line);
        self.deriving.push(line);
        self.labels.insert(name, method);
    }

    fn correct_gold(&mut self) {
        let (solution, problem) = self.any_solution();
        self.golds[problem] = self.random.u8(1..=3);
        self.run(&format!("gold {} {}", text(&solution["id"]), self.golds[problem]));
    }

    /// Of a solution, or of its problem's first rollout.
    fn override_answer(&mut self) {
        let (solution, problem) = self.any_solution();
        let mut place = text(&solution["id"]);
        let mut written = Vec::from_iter(solution["steps"].as_array().unwrap().iter().map(text)).join("\n");
        let labels = self.any_labels(|method| matches!(method, Method::Rollouts { .. }));
        if let Some(labels) = labels.filter(|labels| solution["labels"][labels].is_array() && self.random.bool()) {
            written = text(&self.bench.json(&format!("why {place} 0 --labels {labels}"))["rollouts"][0]["text"]);
            place += &format!(" --step 0 --index 0 --labels {labels}");
        }
        let flags = self.random.choice(["--answer 1", "--answer 2", "--outcome correct", "--outcome wrong"]).unwrap();
        if self.overrides.remove(&(problem, written.clone())).is_some() {
            return self.run(&format!("override {place} --undo"));
        }
        self.run(&format!("override {place} {flags}"));
        self.overrides.insert((problem, written), flags.to_owned());
    }

    fn mark(&mut self) {
        let id = text(&self.any_solution().0["id"]);
        let line = format!("mark {id} {} {}", self.random.u8(1..=3), self.random.choice(["good", "bad"]).unwrap());
        self.run(&line);
        self.marks.push(line);
    }

    fn remove(&mut self) {
        let name = if self.random.bool() { Some(self.any_set()) } else { self.any_labels(|_| true) };
        if let Some(name) = name.filter(|name| name != BASE) {
            self.run(&format!("rm {name} --force"));
            self.removed.insert(name);
        }
    }

    /// Every correction comes before any label here, and nothing is removed, so no label is ever revised.
    fn fresh_workspace(&self) -> Bench {
        let fresh = completer::bench(&self.url);
        for (name, solutions) in &self.sets {
            fresh.import(name, rows(solutions, self.golds));
        }
        // An override belongs to a text, so a solution with a rollout's text can stand in for the rollout.
        for (number, ((problem, written), flags)) in self.overrides.iter().enumerate() {
            let solution = Solution { problem: *problem, steps: written.lines().map(str::to_owned).collect() };
            fresh.import(&format!("text{number}"), rows(&[solution], self.golds));
            fresh.ok(&format!("override {} {flags}", text(&fresh.lines(&format!("export text{number}"))[0]["id"])));
        }
        for line in self.marks.iter().chain(&self.sampling).chain(&self.deriving) {
            fresh.ok(line);
        }
        fresh
    }

    /// Whether a correction can leave some of these labels unknown, since the evidence for them is missing.
    fn may_have_gaps(&self, name: &str) -> bool {
        match self.labels.get(name) {
            None => false,
            Some(Method::Rollouts { stops_early, .. }) => *stops_early,
            Some(Method::Rule { references }) => self.removed.contains(references),
            Some(Method::Combined { from }) => {
                from.iter().any(|source| self.removed.contains(source) || self.may_have_gaps(source))
            }
        }
    }

    /// Gives the number of known labels that were compared.
    fn assert_current(&self) -> usize {
        let fresh = self.fresh_workspace();
        let mut compared = 0;
        for set in self.sets.keys().filter(|name| !self.removed.contains(*name)) {
            let export = format!("export {set}");
            for (ours, right) in self.bench.lines(&export).iter().zip(fresh.lines(&export)) {
                let context = format!("{ours}\n{right}\nafter:\n{}", self.log.join("\n"));
                assert_eq!([&ours["gold"], &ours["outcome"]], [&right["gold"], &right["outcome"]], "{context}");
                for name in self.labels.keys().filter(|name| !self.removed.contains(*name)) {
                    for step in 0..3 {
                        let (ours, right) = (&ours["labels"][name][step], &right["labels"][name][step]);
                        if self.may_have_gaps(name) {
                            assert!(ours.is_null() || ours["hard"] == right["hard"], "{name}:\n{context}");
                        } else {
                            assert_eq!(ours, right, "{name}:\n{context}");
                        }
                        compared += usize::from(!ours.is_null());
                    }
                }
            }
        }
        compared
    }
}

/// Each problem's worked solution ends on 1, so another gold contradicts it.
fn rows(solutions: &[Solution], golds: [u8; PROBLEMS]) -> Vec<Value> {
    let row = |Solution { problem, steps }: &Solution| {
        json!({
            "problem": format!("Problem {problem}"), "gold": golds[*problem].to_string(), "steps": steps,
            "reference": "1 + 1 = 2\n2 - 1 = 1\nThe answer is: 1",
        })
    };
    solutions.iter().map(row).collect()
}

/// `STEPHERD_TEST_SEQUENCES` asks for more.
#[test]
fn after_any_commands_every_label_equals_a_fresh_workspaces() {
    let sequences = std::env::var("STEPHERD_TEST_SEQUENCES").map_or(4, |count| count.parse().unwrap());
    let mut compared = 0;
    for seed in 0..sequences {
        let mut history = History::new(seed);
        for _ in 0..20 {
            history.act();
            compared += history.assert_current();
        }
        assert_eq!(history.bench.json("check")["faults"], json!([]));
    }
    println!("{compared} labels were compared");
    assert!(compared > 1000);
}
