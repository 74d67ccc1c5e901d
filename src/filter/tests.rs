use serde_json::json;

use super::{Filter, SYNTAX};
use crate::answer::{Reading, grade};
use crate::domain::{Candidate, Judgement, Label, Labelling, Record, Review, Steps};

fn labelling(signs: &str) -> Labelling {
    Labelling::given(signs.chars().map(|sign| (sign != '?').then(|| Label::hard(sign == '+'))))
}

/// `a` is wrong and reviewed, `b` is correct, and `c` is a problem alone.
fn records() -> [(char, Record); 3] {
    let solved = |steps: [&str; 3], labels: &[(&str, &str)], scores: &[(&str, &[f64])]| {
        let steps = Steps::join(steps, "\n");
        Candidate {
            verdict: Some(grade(Some("18"), steps.text(), Reading::Stated)),
            labels: labels.iter().map(|&(name, signs)| (name.into(), labelling(signs))).collect(),
            scores: scores.iter().map(|&(name, scores)| (name.into(), scores.to_vec())).collect(),
            ..Candidate::new(steps)
        }
    };
    let (step, time) = (2, jiff::Timestamp::UNIX_EPOCH);
    let review = Review {
        step,
        verdict: Judgement::Bad,
        reviewer: "r".into(),
        time,
        note: None,
        queue: None,
        blind: true,
        kind: Default::default(),
    };
    let a = Candidate {
        generator: Some("Qwen2-7B".into()),
        reviews: vec![review],
        ..solved(
            ["x=5 trips", r"\frac{6}{2} or -3", "The answer is: 21"],
            &[("mc8", "++-"), ("human", "+-?"), ("v1.2@3", "+??")],
            &[("prm", &[0.9, 0.1, 0.5]), ("orm", &[0.75])],
        )
    };
    let b = solved(
        ["Six", "times three", "The answer is: 18"],
        &[("mc8", "+++"), ("8", "+++")],
        &[("prm", &[0.8, 0.7, 0.9])],
    );
    let record = |problem: &str, metadata, candidate: Option<Candidate>| Record {
        problem: problem.into(),
        gold: candidate.is_some().then(|| "18".into()),
        metadata: serde_json::from_value(metadata).unwrap(),
        candidate,
        ..Record::default()
    };
    [
        (
            'a',
            record(
                "A Ferry, per\nhour",
                json!({ "level": 2, "Subject": "Number Theory", "tags": ["x", "y"] }),
                Some(a),
            ),
        ),
        ('b', record("Été at the ferry", json!({ "level": "Level 5", "extra": { "ok": true }, "n": "03" }), Some(b))),
        ('c', record("What is wrong?", json!({ "id": 9007199254740993_u64 }), None)),
    ]
}

#[track_caller]
fn check(cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        let filter: Filter = text.parse().expect(text);
        let found: String =
            records().iter().filter(|(_, record)| filter.matches(record)).map(|(name, _)| name).collect();
        assert_eq!(found, *expected, "{text}");
    }
}

#[test]
fn words_search_and_states_select() {
    check(&[
        ("", "abc"),
        ("FERRY", "ab"),
        ("éTÉ", "b"),
        ("\"per hour\"", "a"),
        ("x=5", "a"),
        ("-3", "a"),
        (r"\frac{6}", "a"),
    ]);
    check(&[("problem:six", ""), ("solution:six", "b"), ("generator:qwen", "a"), ("'or'", "a"), ("'wrong'", "c")]);
    check(&[
        ("wrong", "a"),
        ("outcome:correct", "b"),
        ("outcome!=correct", "ac"),
        ("reviewed", "a"),
        ("is:unreviewed", "b"),
    ]);
    check(&[("has:gold", "ab"), ("has:reference", ""), ("answer:42/2", "a"), ("gold=18.0", "ab")]);
    check(&[("steps > 2", "ab"), ("steps:0", "c"), ("length=16", "b"), ("length:<15", "c")]);
    check(&[(&format!("id:{}", records()[1].1.solution_id().unwrap().0.short()), "b")]);
}

#[test]
fn labels_never_take_unknown_for_good_or_bad() {
    check(&[("label:bad", "a"), ("label:mc8=good", "ab"), ("label:human=unknown", "ab"), ("label:mc8=unknown", "")]);
    check(&[("error:mc8=3", "a"), ("error:mc8<3", ""), ("error:2", "a"), ("error<=1", ""), ("error:none", "b")]);
    check(&[("error:v1.2@3=none", ""), ("error:8=none", "b"), ("label:neutral", "")]);
    check(&[("disagree:mc8,human", "a"), ("disagree:mc8,v1.2@3", ""), ("disagree:mc8,8", "")]);
    check(&[("disagree:human,prm>0.3", ""), ("disagree:mc8,prm>0.3", "a"), ("disagree:mc8,orm>0.5", "a")]);
    check(&[("disagree:v1.2@3,orm>0.9", "")]);
}

#[test]
fn scores_use_the_lowest_step_unless_told_otherwise() {
    check(&[("score:prm<0.5", "a"), ("score:prm>=0.7", "b"), ("score:prm=0.1..0.7", "ab"), ("score:prm!=0..0.5", "b")]);
    check(&[
        ("score>0.72", "a"),
        ("score:0..0.2", "a"),
        ("score:orm>-1", "a"),
        ("last:prm=0.5", "a"),
        ("max:prm<0.9", ""),
    ]);
    check(&[("mean:prm>0.6", "b"), ("product:prm<0.05", "a")]);
}

#[test]
fn metadata_compares_as_numbers_or_as_text() {
    check(&[("meta:level", "ab"), ("meta:level>=4", "b"), ("meta.level=2.0", "a"), ("meta:level=1..5", "ab")]);
    check(&[
        ("meta:subject=\"number theory\"", "a"),
        ("meta:level!=2", "b"),
        ("meta:extra.ok=true", "b"),
        ("meta:n=3", "b"),
    ]);
    check(&[
        ("meta:tags=y", "a"),
        ("meta:tags!=y", ""),
        ("meta:id=9007199254740993", "c"),
        ("meta:id=9007199254740992", ""),
    ]);
    check(&[("meta:level !wrong", "b")]);
}

#[test]
fn not_binds_tightest_then_and_then_or() {
    check(&[("wrong or correct six", "ab"), ("(wrong OR correct) and six", "b"), ("not wrong ferry", "b")]);
    check(&[("not(wrong || correct)", "c"), ("-ferry", "c"), ("!!wrong && -(six)", "a")]);
}

#[test]
fn an_error_says_where_and_what_is_expected() {
    let cases = [
        ("é steps>x", "at character 9 of the filter: expected a number, found `x`"),
        ("(wrong", "at the end of the filter: expected `)`"),
        ("wrong)", "at character 6 of the filter: this `)` closes nothing"),
        ("wrong or", "expected a word or a condition"),
        ("and wrong", "at character 1"),
        ("level>3", "meta:level for metadata"),
        ("outcome:right", "one of correct, wrong"),
        ("label:mc8", "as in label:mc8=bad"),
        ("score:prm", "expected a comparison"),
        ("score:prm=3..1", "from low to high"),
        ("score:prm<nan", "expected a number"),
        ("disagree:mc8", "a second source"),
        ("meta:level>easy", "expected a number"),
        ("has>gold", "expected `:`"),
        ("id:xyz", "the digits of an id"),
        ("a \"b", "at character 3 of the filter: this quote is not closed"),
        (&format!("{}a", "(".repeat(1000)), "nested deeper than 32"),
        (&"a ".repeat(3000), "up to 4000 characters"),
    ];
    for (text, expected) in cases {
        let error = text.parse::<Filter>().unwrap_err().to_string();
        assert!(error.contains(expected), "{text}: {error}");
    }
}

#[test]
fn a_filter_names_its_sources_and_keeps_its_text() {
    let text = "not (label:a=bad or disagree:a,b) disagree:c,d>0 error:e=1 mean:f<1 score<1";
    let filter: Filter = serde_json::from_value(json!(text)).unwrap();
    assert_eq!((filter.labels(), filter.scores()), (vec!["a", "b", "c", "e"], vec!["d", "f"]));
    assert_eq!((json!(filter), filter.to_string()), (json!(text), text.to_owned()));
}

#[test]
fn every_example_parses_and_no_mixture_of_them_panics() {
    assert_eq!(SYNTAX.iter().find(|(example, _)| example.parse::<Filter>().is_err()), None);
    let (mut random, records) = (fastrand::Rng::with_seed(3), records());
    let mut matched = 0;
    for _ in 0..3000 {
        let mut piece = || {
            let example = SYNTAX[random.usize(..SYNTAX.len())].0;
            let (start, end) = example.split_at(random.usize(..=example.len()));
            [start, end, example, "é", " "][random.usize(..5)]
        };
        let filter = [piece(), piece(), piece()].concat().parse::<Filter>();
        matched += usize::from(filter.is_ok_and(|filter| filter.matches(&records[0].1)));
    }
    assert!(matched > 0);
}
