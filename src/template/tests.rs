//! What a comparison with Nomad cannot show: dependencies, messages, limits and odd input.

use std::path::Path;
use std::rc::Rc;

use proptest::prelude::*;

use super::error::ErrorKind;
use super::function::Type;
use super::*;

const SECRET: &str = "hunter2";

/// Has the variable `a` and the file `f`, and refuses every path that starts with `denied`.
#[derive(Default)]
struct Outside {
    /// The calls that had an effect or read a variable.
    calls: Vec<String>,
}

fn metadata() -> VariableMetadata {
    VariableMetadata {
        namespace: "default".into(),
        path: "a".into(),
        create_index: 1,
        modify_index: 2,
        create_time: 1_000_000_000_500_000_000,
        modify_time: 0,
    }
}

impl Sources for Outside {
    fn env(&self, name: &str) -> Option<String> {
        [("NOMAD_JOB_NAME", "web"), ("TOKEN", SECRET)]
            .iter()
            .find(|it| it.0 == name)
            .map(|it| it.1.into())
    }

    fn file(&mut self, path: &Path) -> Result<Option<Vec<u8>>, String> {
        Ok((path == Path::new("f")).then(|| SECRET.into()))
    }

    fn variable(&mut self, _: Option<&str>, path: &str) -> Result<Option<Variable>, String> {
        self.calls.push(format!("get {path}"));
        let items = [("key".into(), SECRET.into())].into();
        match path {
            _ if path.starts_with("denied") => Err("not allowed".into()),
            _ => Ok((path == "a").then_some(Variable { metadata: metadata(), items })),
        }
    }

    fn variables(
        &mut self,
        _: Option<&str>,
        prefix: &str,
    ) -> Result<Vec<VariableMetadata>, String> {
        Ok(Vec::from_iter("a".starts_with(prefix).then(metadata)))
    }

    fn write_file(&mut self, request: &FileWrite<'_>) -> Result<(), String> {
        let FileWrite { path, user, group, mode, append, content } = request;
        self.calls.push(format!(
            "write {path:?} {user}:{group} {mode:o} {append} {}",
            content.escape_ascii()
        ));
        Ok(())
    }

    fn run_plugin(&mut self, program: &str, arguments: &[String]) -> Result<Vec<u8>, String> {
        self.calls.push(format!("run {program} {arguments:?}"));
        Ok(b" out\n".into())
    }
}

fn render_with(text: &str, options: &Options, outside: &mut Outside) -> Render {
    match Template::parse(text.as_bytes(), options) {
        Ok(template) => template.render(outside, &Cancel::never()),
        Err(error) => Render { outcome: Outcome::Failed(error), used: BTreeSet::new() },
    }
}

fn render(text: &str) -> Render {
    render_with(text, &Options::default(), &mut Outside::default())
}

fn complete(text: &str) -> Outcome {
    Outcome::Complete(text.into())
}

#[track_caller]
fn error(text: &str) -> TemplateError {
    match render(text).outcome {
        Outcome::Failed(error) => error,
        other => panic!("{text}: {other:?}"),
    }
}

fn listed(dependencies: &BTreeSet<Dependency>) -> String {
    Vec::from_iter(dependencies.iter().map(Dependency::to_string)).join(" ")
}

#[track_caller]
fn missing(text: &str) -> String {
    match render(text).outcome {
        Outcome::Missing(missing) => listed(&missing),
        other => panic!("{text}: {other:?}"),
    }
}

#[test]
fn a_render_reads_each_dependency_once_and_reports_it() {
    let text = r#"{{ nomadVarExists "b@prod" }} {{ nomadVarList "x" }} {{ file "f" }}
        {{- range 2 }} {{ (nomadVar "/a/").Metadata.CreateTime.Time.UTC }}{{ end }}"#;
    let mut outside = Outside::default();
    let Render { outcome, used } = render_with(text, &Options::default(), &mut outside);
    let time = "2001-09-09 01:46:40.5 +0000 UTC";
    assert_eq!(outcome, complete(&format!("false [] {SECRET} {time} {time}")));
    assert_eq!(
        listed(&used),
        "file(f) nomad.var.block(a@default.global) nomad.var.block(b@prod.global) \
         nomad.var.list(x@default.global)"
    );
    assert_eq!(outside.calls, ["get b", "get a"]);
    assert!(error(r#"{{ nomadVar "a@default.mars" }}"#).message.contains("another region"));
}

#[test]
fn all_that_is_missing_is_reported_in_place_of_an_error_that_follows() {
    let text =
        r#"{{ nomadVarListSafe "x" }}{{ file "g" }}{{ (nomadVar "b").key.Value | toUpper }}"#;
    assert_eq!(
        missing(text),
        "file(g) nomad.var.block(b@default.global) nomad.var.list(x@default.global)"
    );
}

#[test]
fn files_are_written_and_programs_run_only_when_nothing_is_missing() {
    let text =
        r#"{{ "x" | writeToFile "p" "u" "g" "0640" "append,newline" }}{{ plugin "p" " a " "" }}"#;
    let mut outside = Outside::default();
    render_with(&format!(r#"{{{{ file "g" }}}}{text}"#), &Options::default(), &mut outside);
    assert_eq!(render_with(text, &Options::default(), &mut outside).outcome, complete("out"));
    assert_eq!(outside.calls, [r#"write "p" u:g 640 true x\n"#, r#"run p ["a"]"#]);
}

#[test]
fn a_denied_function_fails_when_it_is_called() {
    let function_denylist = vec!["sprig_*".into(), "plugin".into(), "print".into()];
    let (options, mut outside) =
        (Options { function_denylist, ..Options::default() }, Outside::default());
    let mut outcome = |text| render_with(text, &options, &mut outside).outcome;
    assert_eq!(outcome(r#"{{ if false }}{{ plugin "p" }}{{ end }}{{ print 1 }}"#), complete("1"));
    for text in [r#"{{ plugin "p" }}"#, "{{ sprig_hello }}"] {
        assert!(
            matches!(outcome(text), Outcome::Failed(it) if it.message.contains("function_denylist"))
        );
    }
    assert!(outside.calls.is_empty());
}

#[test]
fn delimiters_can_be_changed_and_text_need_not_be_utf_8() {
    let options =
        Options { left_delimiter: "[[".into(), right_delimiter: "»".into(), ..Options::default() };
    let text = [b"\xff{{ a }} ", "[[- 1 -» [[/* c */»[[ $».".as_bytes()].concat();
    let render = Template::parse(&text, &options).unwrap().render(&mut NoSources, &Cancel::never());
    assert_eq!(render.outcome, Outcome::Complete(b"\xff{{ a }}1<no value>.".into()));
}

#[test]
fn an_error_has_its_line_and_kind() {
    use ErrorKind::*;
    for (text, line, kind, words) in [
        ("a\r\n{{- /*\n*/ -}}\n{{ `\n` ? }}", 5, Syntax, "'?'"),
        ("\n{{ if 1 }}\n\n", 2, Syntax, "this `if` has no `end`"),
        ("\n{{ 1\n\n", 2, Syntax, "never closed"),
        ("\n{{ toJson 1 }}", 2, UnknownFunction, "did you mean \"sprig_toJson\"?"),
        ("{{ tuUpper 1 }}", 1, UnknownFunction, "did you mean \"toUpper\"?"),
        (
            "\n{{ caLeaf 1 }}\n{{ connect 1 }}",
            2,
            Unsupported,
            "\"caLeaf\" is not supported: it needs Consul Connect",
        ),
        ("{{ caLeaf 1 }}\n{{ end }}", 2, Syntax, "closes no block"),
        ("{{ 1\n| print (\nparseInt `a`) }}", 3, Execution, "parseInt: the text is not"),
        ("{{ define `a` }}\n{{ len 1 }}{{ end }}\n{{ executeTemplate `a` }}", 2, Execution, "len:"),
        ("\n\n{{ sockaddr `\nnosuch` }}", 3, UnknownFunction, "sockaddr: there is no function"),
    ] {
        let error = error(text);
        assert!(
            (error.line, error.kind) == (line, kind) && error.message.contains(words),
            "{text}: {error:?}"
        );
    }
}

#[test]
fn a_message_quotes_a_value_only_if_it_cannot_be_a_secret() {
    let own = r#"{{ nomadVar (print "denied/" (env "NOMAD_JOB_NAME")) }}"#;
    assert_eq!(
        error(own).message,
        "nomadVar: nomad.var.block(denied/web@default.global): not allowed"
    );
    assert_eq!(error(r#"{{ file "f" }}{{ sprig_fail "stop" }}"#).message, "sprig_fail: stop");
    let derived = r#"{{ nomadVar (env "TOKEN" | toUpper) }}"#;
    assert_eq!(missing(derived), "nomad.var.block([redacted]@default.global)");
    assert_eq!(listed(&render(derived).used), "nomad.var.block(HUNTER2@default.global)");

    for secret in [r#"(nomadVar "a").key.Value"#, r#"file "f""#, r#"print "denied" (env "TOKEN")"#]
    {
        for (name, function) in callable() {
            let argument = |it: &Type| if matches!(it, Type::Str | Type::Any) { "$s" } else { "1" };
            let arguments =
                Vec::from_iter(function.parameters.iter().chain(&function.rest).map(argument));
            let text = format!("{{{{ $s := {secret} }}}}{{{{ {name} {} }}}}", arguments.join(" "));
            match render(&text).outcome {
                Outcome::Complete(_) => {}
                outcome => assert!(!format!("{outcome:?}").contains(SECRET), "{text}: {outcome:?}"),
            }
        }
    }
}

/// The functions that are supported and quick.
fn callable() -> Vec<(&'static str, &'static function::Function)> {
    let is_slow = |name: &str| {
        ["sprig_gen", "sprig_bcrypt", "sprig_htpasswd"].iter().any(|it| name.starts_with(it))
    };
    let all = library::names().map(|name| (name, library::find(name, &[]).unwrap()));
    all.filter(|(name, it)| !is_slow(name) && !matches!(it.body, function::Body::Unsupported(_)))
        .collect()
}

#[test]
fn each_function_has_one_row_and_is_in_the_manual() {
    let manual = include_str!("../../docs/jobs.md");
    let words = BTreeSet::from_iter(manual.split(|it: char| !it.is_alphanumeric() && it != '_'));
    let mut seen = BTreeSet::new();
    for name in library::names() {
        assert!(seen.insert(name), "{name} has two rows");
        let short = name.strip_prefix("sprig_").unwrap_or(name);
        assert!(short.starts_with("must") || words.contains(short), "{name} is not in the manual");
    }
}

#[test]
fn each_limit_ends_a_render_on_a_small_stack() {
    let cycle = r#"{{ $d := sprig_dict }}{{ $_ := sprig_set $d "a" $d }}"#;
    let big = r#"{{ $s := sprig_repeat 16000000 "a" }}"#;
    let mut rows = Vec::from_iter(
        [
            ("{{ define `a` }}{{ range 1 }}{{ template `a` }}{{ end }}{{ end }}{{ template `a` }}", "250 levels"),
            ("{{ define `a` }}{{ print (executeTemplate `a`) }}{{ end }}{{ template `a` }}", "250 levels"),
            ("{{ sprig_repeat 9999999999999 `ab` }}", "16 MiB"),
            ("{{ sprig_indent 9999999999999 `a` }}", "16 MiB"),
            ("{{ printf (sprig_repeat 20 `%999999[1]s`) `` }}", "16 MiB"),
            ("{{ sprig_until 9999999999999 }}", "1000000 items"),
            ("{{ range 10001 }}{{ nomadVarExists (print .) }}{{ end }}", "10000 files and variables"),
        ]
        .map(|(text, words)| (text.to_owned(), words)),
    );
    rows.extend([
        (format!("{{{{ {} }}}}", "(".repeat(1000)), "100 levels"),
        ("{{ if 1 }}".repeat(1000), "100 levels"),
        (" ".repeat(limits::MAX_TEMPLATE_BYTES + 1), "16 MiB"),
        (format!("{big}{{{{ $s }}}}{{{{ $s }}}}"), "16 MiB"),
        (format!("{big}{{{{ replaceAll `a` $s $s }}}}"), "16 MiB"),
        (format!("{big}{{{{ range 20 }}}}{{{{ $_ := print $s }}}}{{{{ end }}}}"), "256 MiB"),
        (format!("{big}{{{{ sprig_add $s $s $s $s $s }}}}"), "64 MiB"),
        (format!("{big}{{{{ regexMatch `(a{{100}}){{100}}b` $s }}}}"), "steps"),
    ]);
    let walks = "print,sprig_toJson,toYAML,toTOML,spew_sdump,sprig_deepCopy,sprig_deepEqual $d,sprig_merge $d";
    rows.extend(walks.split(',').map(|call| (format!("{cycle}{{{{ {call} $d }}}}"), "100 levels")));
    let check = move || {
        for (text, words) in rows {
            let error = error(&text);
            assert!(error.kind == ErrorKind::Limit && error.message.contains(words), "{error:?}");
        }
        let deep = "{{ $l := 0 }}{{ range 20000 }}{{ $l = sprig_list (sprig_dict 1 $l) }}{{ end }}";
        assert_eq!(render(deep).outcome, complete(""));
    };
    std::thread::Builder::new().stack_size(1 << 20).spawn(check).unwrap().join().unwrap();
}

#[test]
fn each_turn_of_a_loop_is_a_step() {
    let text = b"{{ range loop 9999999999999 }}{{ end }}";
    let template = Template::parse(text, &Options::default()).unwrap();
    let (mut sources, cancel) = (NoSources, Cancel::never());
    let mut context = Context::new(&mut sources, &cancel, library::methods);
    context.budget.steps(9_990_000).unwrap();
    let failure = exec::run(&template.tree, Value::Absent, false, &mut context).unwrap_err();
    assert!(TemplateError::from(failure).message.contains("10000000 steps"));
}

#[test]
fn a_cancelled_render_stops() {
    let text = b"{{ range 9999999999999 }}{{ plugin `p` }}{{ end }}";
    let (template, mut outside) =
        (Template::parse(text, &Options::default()).unwrap(), Outside::default());
    let (canceller, cancel) = Cancel::new();
    drop(canceller);
    assert_eq!(template.render(&mut outside, &cancel).outcome, Outcome::Cancelled);
    assert!(outside.calls.is_empty());
}

#[test]
fn a_map_that_holds_itself_is_freed() {
    let (mut sources, cancel, map) = (NoSources, Cancel::never(), Rc::default());
    let mut context = Context::new(&mut sources, &cancel, library::methods);
    context.insert(&map, value::Key::string("a"), Value::Map(map.clone())).unwrap();
    drop(context);
    assert_eq!(Rc::strong_count(&map), 1);
}

#[test]
fn a_sockaddr_template_may_have_text_and_several_actions() {
    let text = r#"{{ GetAllInterfaces | include "flags" "loopback" | attr "address" }}:{{ 80 }}"#;
    assert_eq!(render_sockaddr(text).as_deref(), Ok("127.0.0.1:80"));
    assert_eq!(render_sockaddr("{{ env `A` }}"), Err("there is no function \"env\"".into()));
}

fn argument() -> impl Strategy<Value = &'static str> {
    #[rustfmt::skip]
    const ARGUMENTS: &[&str] = &[
        "``", "`é`", r#""\xff""#, "`%[2]*d%`", "`(a)|$1`", "`1.2.3`", "`a: [1]`", "`2006`", "`//a:@/%`",
        "0", "1", "-1", "7", "-9223372036854775808", "1e308", "1i", "nil", "true", ".a",
        "(sprig_list 1 `a` nil)", "(sprig_dict `a` sprig_dict)", "(split `,` `a,b`)", "(loop 2)",
        "(sprig_toDate `2006` `9999`)", "(nomadVar `a`)", "(nomadVar `a`).key", "scratch",
    ];
    prop::sample::select(ARGUMENTS)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, ..crate::testing::seeded() })]

    #[test]
    fn any_text_renders_or_fails_at_one_of_its_lines(
        text in r#"(\{\{|\{\{- | -\}\}|\}\}|\}\}| |\n|if|else|end|range|with|define|print|\$a|:=|,|\.|\.a|\(|\)|\||"|`|'|\\|/\*|\*/|1|e|-|é){0,14}"#
    ) {
        if let Outcome::Failed(error) = render(&text).outcome {
            prop_assert!((1..=text.split('\n').count()).contains(&error.line), "{error:?}");
        }
    }

    #[test]
    fn any_call_gives_a_value_or_an_error(
        name in prop::sample::select(Vec::from_iter(callable().into_iter().map(|it| it.0))),
        arguments in prop::collection::vec(argument(), 0..4),
    ) {
        if let Outcome::Failed(error) = render(&format!("{{{{ {name} {} }}}}", arguments.join(" "))).outcome {
            prop_assert!(error.line == 1 && (error.kind != ErrorKind::Syntax || name == "sockaddr"), "{error:?}");
        }
    }

    #[test]
    fn a_string_comes_back_from_each_encoding(text in "(?s)(.|[ \n:#'\"-]| word){0,30}") {
        let literal = String::from_utf8(print::quote(text.as_bytes()).unwrap()).unwrap();
        for (write, read) in [("toJSON", "parseJSON"), ("toYAML", "parseYAML")] {
            let template = format!("{{{{ index (sprig_list {literal} 1 | {write} | {read}) 0 }}}}");
            prop_assert_eq!(render(&template).outcome, complete(&text));
        }
    }
}

#[test]
fn the_limits_on_tokens_and_on_single_arguments_are_named() {
    let matching = |pattern: String| format!("{{{{ regexMatch `{pattern}` `` }}}}");
    assert_eq!(render(&matching("()".repeat(100))).outcome, complete("true"));
    for (text, words) in [
        (matching("()".repeat(101)), "100 groups"),
        (matching("a".repeat((64 << 10) + 1)), "65536 bytes"),
        (matching("(?:a{1000}){1000}".into()), "512 KiB"),
        ("{{ sockaddr (sprig_repeat 4097 ` `) }}".into(), "4096 bytes"),
        (format!("{{{{ print{} }}}}", " .".repeat(1_000_000)), "1000000 tokens"),
    ] {
        let error = error(&text);
        assert!(error.message.contains(words), "{error:?}");
    }
}
