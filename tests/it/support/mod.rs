//! A scratch workspace that the real binary is run on.

pub mod completer;
pub mod gguf;
pub mod http;
pub mod process;
pub mod pty;
pub mod tiny;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_stepherd");

pub struct Bench {
    folder: TempDir,
    pub environment: Vec<(&'static str, String)>,
}

impl Bench {
    /// With no network, and none of the user's settings or caches.
    pub fn new() -> Self {
        let mut bench = Self::online();
        let own = [("HF_HUB_CACHE", "hub"), ("HF_HOME", "hub"), ("XDG_CACHE_HOME", "cache")];
        let own = own.map(|(name, folder)| (name, bench.path(folder).display().to_string()));
        bench.environment.extend(own.into_iter().chain([("HF_HUB_OFFLINE", "1".to_owned())]));
        bench
    }

    /// With the user's model cache, and the hub.
    pub fn online() -> Self {
        let folder = TempDir::new().unwrap();
        let path = |name: &str| folder.path().join(name).display().to_string();
        let environment = vec![
            ("STEPHERD_WORKSPACE", path("workspace")),
            ("STEPHERD_CONFIG", path("config.toml")),
            ("STEPHERD_REVIEWER", "tester".to_owned()),
        ];
        std::fs::write(path("config.toml"), "").unwrap();
        Self { folder, environment }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        std::fs::write(self.path(name), text).unwrap();
    }

    /// `line` is split as a shell would, and runs in the scratch folder.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(BINARY);
        command.args(shlex::split(line).unwrap()).envs(self.environment.clone()).current_dir(self.folder.path());
        command
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        let Output { status, stdout, stderr } = self.command(line).output().unwrap();
        assert!(status.success(), "`{line}` failed: {}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }

    #[track_caller]
    pub fn fails(&self, line: &str, cause: &str) {
        let Output { status, stderr, .. } = self.command(line).output().unwrap();
        let stderr = String::from_utf8(stderr).unwrap();
        assert!(!status.success() && stderr.contains(cause), "`{line}` gave {status}, and no {cause:?} in: {stderr}");
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} --json"))).unwrap()
    }

    #[track_caller]
    pub fn lines(&self, line: &str) -> Vec<Value> {
        self.ok(line).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn import(&self, name: &str, rows: impl IntoIterator<Item = Value>) -> Value {
        self.write("rows.jsonl", &json_lines(rows));
        self.json(&format!("import rows.jsonl --name {name}"))
    }

    pub fn names(&self, kind: &str) -> Vec<String> {
        self.json("list")[kind].as_array().unwrap().iter().map(|one| text(&one["name"])).collect()
    }

    pub fn job(&self, name: &str) -> Value {
        self.json("jobs")["jobs"].as_array().unwrap().iter().rfind(|job| job["name"] == name).unwrap().clone()
    }

    /// Unpacks a file of `tests/workspaces` into the scratch folder.
    pub fn unpack(&self, file: &str) {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/workspaces").join(file);
        let archive = zstd::Decoder::new(std::fs::File::open(path).unwrap()).unwrap();
        tar::Archive::new(archive).unpack(self.folder.path()).unwrap();
    }

    /// Imports a file of `tests/cases/files` as the set `s`.
    #[track_caller]
    pub fn import_case(&self, file: &str) -> Value {
        self.json(&format!("import {} --name s", case(file).display()))
    }

    /// For each solution of the set, one field of each step's label.
    #[track_caller]
    pub fn labels(&self, set: &str, labels: &str, field: &str) -> Value {
        let solutions = self.lines(&format!("export {set} --labels {labels}"));
        let steps = solutions.iter().map(|solution| solution["labels"][labels].as_array().cloned().unwrap_or_default());
        steps.map(|steps| Value::from_iter(steps.iter().map(|label| label[field].clone()))).collect()
    }

    /// It starts the server if none is running.
    pub fn server_pid(&self) -> u32 {
        self.json("jobs")["server_pid"].as_u64().unwrap() as u32
    }

    pub fn kill_server(&self) {
        let pid = self.server_pid();
        signal(pid, Signal::KILL);
        until("the server to die", || {
            self.command("jobs --json").output().is_ok_and(|output| {
                serde_json::from_slice::<Value>(&output.stdout).is_ok_and(|status| status["server_pid"] != pid)
            })
        });
    }

    /// Works each label out again from the exported rollouts, by the method's rules. Gives the labels' soft values.
    #[track_caller]
    pub fn check_labels(&self, set: &str, labels: &str, n: usize) -> Vec<f64> {
        let mut outcomes: HashMap<(String, u64), Vec<String>> = HashMap::new();
        for line in self.lines(&format!("export {set} --format rollouts --labels {labels}")) {
            let step = outcomes.entry((text(&line["solution"]), line["step"].as_u64().unwrap())).or_default();
            assert_eq!(line["index"], step.len(), "a rollout is missing or stored twice");
            step.push(text(&line["outcome"]));
        }
        let mut softs = Vec::new();
        for solution in self.lines(&format!("export {set} --labels {labels}")) {
            let id = text(&solution["id"]);
            let steps = Vec::from_iter(solution["steps"].as_array().unwrap().iter().map(text));
            let terminal = stepherd::answer::terminal_steps(&stepherd::domain::Steps::join(&steps, "\n"));
            assert_eq!(outcomes[&(id.clone(), 0)].len(), n);
            for index in 0..steps.len() {
                let sampled = outcomes.get(&(id.clone(), index as u64 + 1));
                assert_eq!(sampled.map(Vec::len), (!terminal.contains(&(index + 1))).then_some(n));
                let all = sampled.cloned().unwrap_or_else(|| vec![text(&solution["outcome"])]);
                let count = |outcome: &str| all.iter().filter(|one| *one == outcome).count();
                let soft = count("correct") as f64 / (all.len() - count("undecided")) as f64;
                let had_no_chance = 2 * (count("truncated") + count("undecided")) > all.len();
                let unknown = count("correct") == 0 && (had_no_chance || count("wrong") == 0);
                let expected = if unknown { Value::Null } else { json!({ "hard": soft > 0.0, "soft": soft }) };
                assert_eq!(solution["labels"][labels][index], expected, "step {} of {id}", index + 1);
                softs.extend((!unknown).then_some(soft));
            }
        }
        softs
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        self.command("stop").output().ok();
    }
}

pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

pub fn json_lines(rows: impl IntoIterator<Item = Value>) -> String {
    rows.into_iter().map(|row| format!("{row}\n")).collect()
}

/// Solutions whose gold is 1, with distinct steps.
pub fn solutions(problems: usize, each: usize, steps: usize) -> impl Iterator<Item = Value> {
    (0..problems * each).map(move |index| {
        let working = (0..steps).map(|step| format!("so {}", index * steps + step));
        let steps: Vec<_> = working.chain([format!("The answer is: {}", 1 + index % 2)]).collect();
        json!({ "problem": format!("Problem {}", index / each), "gold": "1", "steps": steps })
    })
}

pub fn case(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases/files").join(file)
}

pub fn shared(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/data").join(file)
}

/// The limit only ends a test that would otherwise hang.
#[track_caller]
pub fn until(what: &str, mut done: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(300);
    while !done() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
