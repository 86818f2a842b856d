//! The limits of `docs/limits.md` on a job file, each at its value and just past it.

use hostler::config::JobVariables;

use crate::jobs::{evaluate, job, load};

/// `file` makes a job with so many of something. The refusal of one too many must hold `words`.
#[track_caller]
fn assert_limit(limit: usize, words: &str, file: impl Fn(usize) -> String) {
    load(&file(limit)).unwrap();
    let error = load(&file(limit + 1)).expect_err(words).to_string();
    assert!(error.contains(words), "{error:.500}");
}

fn blocks(count: usize, block: &str) -> String {
    (0..count).map(|number| block.replace('#', &number.to_string()) + "\n").collect()
}

fn named(length: usize, block: &str) -> String {
    block.replace('#', &"a".repeat(length))
}

const SECRET: &str = "secret \"s#\" {\n provider = \"nomad\"\n path = \"p\"\n }";
const IDENTITY: &str = "identity {\n name = \"i#\"\n aud = [\"a\"]\n }";
const SERVICE: &str = "service {\n name = \"s#\"\n }";

#[test]
fn a_file_has_at_most_4_mebibytes() {
    let text = job("", "");
    assert_limit(4 << 20, "limit of", |bytes| "#".repeat(bytes - text.len() - 1) + "\n" + &text);
}

#[test]
fn names_have_a_longest_length() {
    assert_limit(200, "200 bytes", |n| job("", "").replace("\"t\"", &named(n, "\"#\"")));
    assert_limit(200, "200 bytes", |n| job("", "").replace("\"g\"", &named(n, "\"#\"")));
    assert_limit(128, "1 to 128", |n| job("", &named(n, "action \"#\" {\n command = \"a\"\n }")));
    assert_limit(128, "1 to 128", |n| job("", &named(n - 1, SECRET)));
    assert_limit(128, "1 to 128", |n| job("", &named(n - 1, IDENTITY)));
    assert_limit(63, "1 to 63", |n| job(&named(n - 1, SERVICE), ""));
}

#[test]
fn blocks_and_copies_have_a_greatest_number() {
    assert_limit(10_000, "10000", |n| job(&format!("count = {n}"), ""));
    assert_limit(100, "100 secrets", |n| job("", &blocks(n, SECRET)));
    assert_limit(100, "100 identities", |n| job("", &blocks(n, IDENTITY)));
    assert_limit(1000, "1000 services", |n| job(&blocks(n, SERVICE), ""));
    let check =
        "check {\n name = \"c#\"\n type = \"tcp\"\n interval = \"9s\"\n timeout = \"1s\"\n }";
    assert_limit(1000, "limit is 1000", |n| {
        let service = format!("service {{\n name = \"s\"\n port = \"p\"\n {} }}", blocks(n, check));
        job(&format!("network {{\n port \"p\" {{}}\n }}\n {service}"), "")
    });
}

#[test]
fn a_periodic_job_has_100_expressions_of_a_kibibyte() {
    let periodic = |crons: Vec<String>| {
        let block = format!("type = \"batch\"\n periodic {{\n crons = {crons:?}\n }}\n group");
        job("", "").replacen("group", &block, 1)
    };
    assert_limit(100, "100 crons", |n| periodic(vec!["@daily".into(); n]));
    assert_limit(1024, "1024 bytes", |n| periodic(vec![format!("{:n$}", "@daily")]));
}

#[test]
fn functions_name_their_limits() {
    let of = |expression: String| job("", &format!("env {{\n X = {expression}\n }}"));
    assert_limit(1024, "1024 values", |n| of(format!("length(range({n}))")));
    assert_limit(10_000, "10000", |n| of(format!("format(\"%{n}s\", \"\")")));
    let large = r#"regex_replace("", "(?:a{1000}){100}", "")"#;
    let error = evaluate("", large, &JobVariables::default()).unwrap_err();
    assert!(error.to_string().contains("limit of 128 KiB"), "{error}");
}

#[test]
fn a_value_has_at_most_64_levels() {
    assert_limit(64, "limit of 64", |levels| {
        let local = |level| format!("l{level} = [local.l{}]\n", level - 1);
        let locals = String::from_iter((2..=levels).map(local));
        format!("locals {{\n l1 = []\n {locals} }}\n{}", job("", ""))
    });
}
