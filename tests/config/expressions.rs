//! Operators, functions and heredocs, beside Nomad 1.11.3.

use std::collections::BTreeMap;

use hostler::config::JobVariables;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use crate::jobs::{evaluate, job, load};
use crate::nomad;

/// A job whose `env` has each expression, by its index.
pub fn job_with(expressions: impl Iterator<Item = String>) -> String {
    let lines = expressions.enumerate().map(|(index, it)| format!("E{index} = {it}\n"));
    job("", &format!("env {{\n{}}}", lines.collect::<String>()))
}

pub fn own_env(job: &str) -> BTreeMap<String, String> {
    load(job).unwrap().job.groups.remove(0).tasks.remove(0).env
}

#[test]
fn expressions_have_the_recorded_values_here_and_in_nomad() {
    let lines = include_str!("expressions.txt").lines().filter(|line| !line.starts_with('#'));
    let rows: Vec<_> = lines.map(|line| line.split_once(" ==> ").unwrap()).collect();
    // The brackets keep an error apart from a null.
    let job = job_with(rows.iter().map(|(it, _)| format!("try(jsonencode([{it}]), \"[error]\")")));
    let mut wrong = Vec::new();
    for (who, env) in [("hostler", own_env(&job)), ("Nomad", nomad::env(&job))] {
        for (index, (expression, value)) in rows.iter().enumerate() {
            let found = &env[&format!("E{index}")];
            if *found != format!("[{value}]") {
                wrong.push(format!("{who}: {expression} is {found}, not [{value}]"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn heredocs_have_nomads_text() {
    let rows = [
        ("<<E\na \nE \t", "a \n"),
        ("<<-E\n  a\n  E ", "a\n"),
        ("<<E\nE ", ""),
        ("<<-E\n    a\n  \n      b\n    E", "a\n  \n  b\n"),
        ("<<-E\n  a\n\n      \n  b\nE", "a\n\n      \nb\n"),
        ("<<-E\n\t\ta\n\t\n\t b\n\tE", "a\n\t\nb\n"),
        ("<<-E\n  a${1}\nb\n  c\n  E", "  a1\nb\n  c\n"),
        ("<<-E\n    ${1}\n  \n      ${\"a\\n  b\"}\n  E", "1\n  \n  a\n  b\n"),
        ("<<-E\n    a\n  %{ if true }\n    b\n  %{ endif }\n  E", "  a\n\n  b\n\n"),
        ("<<-E\n  %{ for a in [1, 2] ~}\n  ${a}\n  %{ endfor ~}\n  E", "  1\n  2\n"),
        ("<<-E\n  $${a} \\n %%{b}\n  E", "${a} \\n %{b}\n"),
        ("<<E\nE", ""),
        ("<<-E\n  \n  E", "  \n"),
        ("<<E\nE and more\n  E;\nE2\nE  ", "E and more\n  E;\nE2\n"),
        ("<<-E\n  ${<<-F\n      a\n    F\n  }b\n  E", "a\nb\n"),
        ("\"%{ if true }a\\n\\\"b\\\"%{ endif }\"", "a\n\"b\""),
    ];
    let job = job_with(rows.iter().map(|(heredoc, _)| heredoc.to_string()));
    for env in [nomad::env(&job), own_env(&job), own_env(&job.replace('\n', "\r\n"))] {
        for (index, (heredoc, text)) in rows.iter().enumerate() {
            assert_eq!(env[&format!("E{index}")], *text, "{heredoc}");
        }
    }
}

/// Text, interpolations and directives, with and without strip markers.
fn templates() -> impl Strategy<Value = String> {
    let tag = |open: &'static str, inside: &'static str| {
        ("~?", "~?").prop_map(move |(before, after)| format!("{open}{before} {inside} {after}}}"))
    };
    let text = || "(\n?[ \t]{0,3}(\n  |\n    |\u{2003}|a|é|E;|\\$\\$\\{b\\}|\\$c|%d)?){0,3}";
    let plain = (text(), prop::option::of(tag("${", "\" v\"")), text())
        .prop_map(|(before, value, after)| before + &value.unwrap_or_default() + &after);
    plain.prop_recursive(2, 6, 3, move |inner| {
        let part = || inner.clone();
        prop_oneof![
            (part(), part()).prop_map(|(a, b)| a + &b),
            (part(), tag("%{", "for i in [1, 2]"), part(), tag("%{", "endfor"), part())
                .prop_map(|parts| <[String; 5]>::from(parts).concat()),
            (part(), tag("%{", "if false"), part(), tag("%{", "else"), part(), tag("%{", "endif"))
                .prop_map(|parts| <[String; 6]>::from(parts).concat()),
        ]
    })
}

#[test]
fn random_templates_read_as_in_nomad() {
    let (mut runner, templates) = (TestRunner::deterministic(), templates());
    let written: Vec<_> = (0..600)
        .map(|index| (index % 3, templates.new_tree(&mut runner).unwrap().current()))
        .map(|(form, text)| match form {
            0 => format!("<<-E\n  {}\n  E", text.replace('\n', "\n  ")),
            1 => format!("<<-E\n{text}\nE"),
            _ => format!("\"{}\"", text.replace('\n', "\\n")),
        })
        .collect();
    let job = job_with(written.iter().cloned());
    let (ours, nomads) = (own_env(&job), nomad::env(&job));
    for (index, template) in written.iter().enumerate() {
        assert_eq!(ours[&format!("E{index}")], nomads[&format!("E{index}")], "{template:?}");
    }
}

#[test]
fn a_bad_heredoc_names_its_cause() {
    for (heredoc, words) in [
        ("<<EOT \na\nEOT", "a space or a tab follows the heredoc's marker; remove it"),
        ("<<-EOT a\nEOT", "start the text on the next line"),
        ("<<\"EOT\"\na\nEOT", "has no marker"),
        ("<<EOT\na\nEOT,", "never closed; end it with a line that reads EOT and nothing else"),
    ] {
        let error = load(&job("", &format!("user = {heredoc}"))).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
        assert_eq!(error.line(), Some(6));
    }
}

#[test]
fn a_heredoc_may_hold_any_number_of_colons() {
    let lines = "a: b = c\n".repeat(10_001);
    assert_eq!(own_env(&job_with([format!("<<E\n{lines}E")].into_iter()))["E0"], lines);
}

#[test]
fn a_dynamic_block_over_a_set_has_the_members_as_keys() {
    let variable = "variable \"s\" {\ntype = set(string)\ndefault = [\"b\", \"a\"]\n}\n";
    let ports =
        "network {\ndynamic \"port\" {\nfor_each = var.s\nlabels = [port.key]\ncontent {}\n}\n}";
    let text = job(ports, "") + variable;
    let job = load(&text).unwrap().job;
    assert_eq!(job.groups[0].ports.iter().map(|port| &port.label).collect::<Vec<_>>(), ["a", "b"]);
    assert_eq!(job, load(&nomad::output(&text)).unwrap().job);
}

#[test]
fn locals_are_evaluated_once_in_any_order() {
    // Were a local evaluated again for each that it waits for, these would pass the limit.
    let chain: String = (0..5000).map(|n| format!("a{n} = local.a{} + 1\n", n + 1)).collect();
    let all: String = (0..5000).rev().map(|n| format!("local[\"a{n}\"], ")).collect();
    let locals = format!("locals {{\nall = [{all}]\n{chain}a5000 = 0\n}}");
    let none = JobVariables::default();
    assert_eq!(evaluate(&locals, "max(local.all...)", &none).unwrap(), "5000");
    for (locals, value) in [
        ("a = try(local[lower(\"B\")], 0)\nb = 1", "1"),
        ("a = true ? 2 : local.b\nb = true ? local.a : 3", "2"),
        ("a = true ? 1 : local.b\nb = \"text\"", "1"),
    ] {
        let top = format!("locals {{\n{locals}\n}}");
        assert_eq!(evaluate(&top, "local.a", &none).unwrap(), value);
    }
    let error = evaluate("locals {\na = try(local.a, 1)\n}", "1", &none).unwrap_err();
    assert!(error.message().contains("cycle"), "{error}");
}

#[test]
fn the_limit_holds_through_templates_and_every_function() {
    let doubling = |pattern: &str| {
        let line = |n| format!("a{} = {}\n", n + 1, pattern.replace('X', &format!("local.a{n}")));
        format!("locals {{\na0 = \"x\"\n{}}}", (0..60).map(line).collect::<String>())
    };
    let mut jobs = [
        "\"${X}${X}\"",
        "<<-E\n  ${X}${X}${NOMAD_DC}\n  E",
        "\"%{ for i in [1, 2] }${X}%{ endfor }\"",
        "format(\"%[1]s%[1]s\", X)",
        "[X, X]",
    ]
    .map(|pattern| (doubling(pattern), "1".to_owned()))
    .to_vec();
    let wide = "locals {\nwide = format(\"%9999s\", \"\")\nr = range(1000)\n}";
    for work in [
        "setproduct(local.r, local.r, local.r)",
        "csvdecode(\"${local.wide}\\n${replace(local.wide, \" \", \"a\\n\")}\")",
        "regex_replace(local.wide, \".+\", replace(local.wide, \" \", \"$0\"))",
        "regex_replace(indent(99999, \"\\n\"), \" \", \"\")",
        "[for a in local.r : [for b in local.r : can(file(\"/dev/zero\"))]]",
        "[for a in local.r : can(format(replace(local.wide, \" \", \"%9999[1]s\"), 1, 2))]",
        "[for a in local.r : [for b in local.r : true ? 1 : range(1000)[0]]]",
    ] {
        jobs.push((wide.to_owned(), work.to_owned()));
    }
    for (top, expression) in jobs {
        let error = evaluate(&top, &expression, &JobVariables::default()).unwrap_err();
        assert!(error.message().contains("limit of 64 MiB"), "{top} {expression}: {error}");
    }
}
