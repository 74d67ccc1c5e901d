//! The public data sets, which are not part of the repository.

use std::collections::HashSet;
use std::path::Path;

use super::{Import, import};
use crate::domain::ProblemId;

fn read(file: &str) -> Import {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/data").join(file);
    import(std::fs::read(path).expect(file), "").expect(file)
}

fn problems(file: &str) -> HashSet<ProblemId> {
    read(file).records.iter().map(|record| ProblemId::of(&record.problem)).collect()
}

#[test]
#[ignore = "needs ../shared/data"]
fn every_file_imports_with_no_flags() {
    // Format, records, those with a solution, those with a gold, and rows skipped.
    let files = [
        ("gsm8k/test.jsonl", ("problems", 1319, 0, 1319, 0)),
        ("gsm8k/train.jsonl", ("problems", 7473, 0, 7473, 0)),
        ("gsm8k/example_model_solutions.jsonl", ("gsm8k-solutions", 5276, 5276, 5276, 0)),
        ("math500/test.jsonl", ("problems", 500, 0, 500, 0)),
        ("math-train/problems_and_answers.json", ("problems", 7500, 0, 7498, 0)),
        ("svamp/SVAMP.json", ("problems", 1000, 0, 1000, 0)),
        ("mawps/addsub.jsonl", ("problems", 395, 0, 395, 0)),
        ("mawps/multiarith.jsonl", ("problems", 600, 0, 600, 0)),
        ("mawps/singleeq.jsonl", ("problems", 508, 0, 508, 0)),
        ("mawps/singleop.jsonl", ("problems", 562, 0, 562, 0)),
        ("processbench/gsm8k.json", ("processbench", 400, 400, 0, 0)),
        ("processbench/math.json", ("processbench", 1000, 1000, 0, 0)),
        ("mr-gsm8k/original.json", ("processbench", 1418, 1418, 0, 0)),
        ("prm800k/sample.jsonl", ("prm800k", 15, 15, 15, 1)),
        ("math-shepherd/sample.jsonl", ("math-shepherd", 7, 7, 0, 0)),
        ("pool-qwen-math/math_cot_100.jsonl", ("pool", 800, 800, 800, 0)),
        ("pool-search-and-learn/sample.jsonl", ("pool", 160, 160, 160, 0)),
    ];
    for (file, expected) in files {
        let Import { records, format, skipped, .. } = read(file);
        let solutions = records.iter().filter(|record| record.candidate.is_some()).count();
        let golds = records.iter().filter(|record| record.gold.is_some()).count();
        assert_eq!((format, records.len(), solutions, golds, skipped), expected, "{file}");
    }
}

#[test]
#[ignore = "needs ../shared/data"]
fn problems_meet_across_files() {
    let (test, train) = (problems("gsm8k/test.jsonl"), problems("gsm8k/train.jsonl"));
    let processbench = problems("processbench/gsm8k.json");
    assert_eq!((processbench.len(), processbench.intersection(&test).count()), (375, 375));
    assert_eq!(problems("math-shepherd/sample.jsonl").intersection(&train).count(), 7);
}

#[test]
#[ignore = "needs ../shared/data"]
fn gsm8k_golds_are_the_numbers_that_end_their_solutions() {
    for file in ["gsm8k/test.jsonl", "gsm8k/train.jsonl", "gsm8k/example_model_solutions.jsonl"] {
        for record in read(file).records {
            let last_word = record.reference.as_ref().unwrap().split_whitespace().last().unwrap();
            assert_eq!(record.gold, Some(last_word.replace(',', "")));
        }
    }
}
