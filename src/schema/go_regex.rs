//! Regular expressions as Go spells them.

/// Why a pattern has not compiled within `size_limit` bytes. The crate's error has no kind, and does
/// not name the limit.
pub(crate) fn describe(error: &regex_lite::Error, size_limit: usize) -> String {
    match regex_lite::RegexBuilder::new("a").size_limit(0).build() {
        Err(too_large) if too_large == *error => {
            format!("it compiles to over the limit of {} KiB: repeat less", size_limit >> 10)
        }
        _ => error.to_string(),
    }
}

/// `pattern`, as `regex_lite` must be given it to match what it matches in Go.
///
/// Go takes more characters as themselves: `\<`, a `{` that starts no count, all between `\Q` and
/// `\E`, and inside a class `[`, `&&`, `~~` and a `-` that makes no range.
pub(crate) fn translate(pattern: &str) -> String {
    let (mut rest, mut result) = (pattern, String::new());
    while !rest.is_empty() {
        if let Some(after) = rest.strip_prefix("\\Q") {
            let (literal, after) = after.split_once("\\E").unwrap_or((after, ""));
            result += &regex_lite::escape(literal);
            rest = after;
        } else if rest.starts_with('[') {
            class(&mut rest, &mut result);
        } else if rest.starts_with('{') && !starts_with_count(rest) {
            result += "\\{";
            rest = &rest[1..];
        } else {
            result += item(&mut rest);
        }
    }
    result
}

/// Whether `text` starts with `{N}`, `{N,}` or `{N,M}`.
fn starts_with_count(text: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    let rest = text[1..].trim_start_matches(is_digit);
    text[1..].starts_with(is_digit)
        && rest.strip_prefix(',').unwrap_or(rest).trim_start_matches(is_digit).starts_with('}')
}

/// Takes one character or one escape off `rest`.
fn item<'a>(rest: &mut &'a str) -> &'a str {
    let length = match rest.as_bytes() {
        [b'\\', b'x' | b'p' | b'P', b'{', ..] => rest.find('}').map_or(rest.len(), |at| at + 1),
        [b'\\', b'x', ..] => rest.ceil_char_boundary(4),
        [b'\\', ..] => rest.ceil_char_boundary(2),
        _ => rest.ceil_char_boundary(1),
    };
    let (item, after) = rest.split_at(length);
    *rest = after;
    if matches!(item, "\\<" | "\\>") { &item[1..] } else { item }
}

/// Moves the class that `rest` starts with to `result`, up to its `]`.
fn class(rest: &mut &str, result: &mut String) {
    let (opening, members) = rest.split_at(if rest.starts_with("[^") { 2 } else { 1 });
    *result += opening;
    *rest = members;
    let mut push = |member: &str| {
        let is_special = matches!(member, "[" | "]" | "&" | "~" | "-");
        result.extend([if is_special { "\\" } else { "" }, member]);
    };
    // A `]` that comes first is a member.
    while !rest.is_empty() && (!rest.starts_with(']') || rest.len() == members.len()) {
        let name = rest
            .strip_prefix("[:")
            .map(|it| it.trim_start_matches(|c| matches!(c, '^' | 'a'..='z')));
        if let Some(after) = name.and_then(|after| after.strip_prefix(":]")) {
            push(&rest[..rest.len() - after.len()]);
            *rest = after;
            continue;
        }
        let first = item(rest);
        push(first);
        let is_set = matches!(first, "\\d" | "\\D" | "\\s" | "\\S" | "\\w" | "\\W");
        if !is_set && rest.starts_with('-') && !rest.starts_with("-]") {
            *rest = &rest[1..];
            let last = item(rest);
            let escape = if matches!(last, "[" | "&" | "~" | "-") { "\\" } else { "" };
            push(&format!("-{escape}{last}"));
        }
    }
}
