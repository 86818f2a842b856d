//! Regular expressions as Go spells them.

/// The most characters beyond ASCII whose other cases one pattern may need.
const MAX_FOLDED: usize = 1 << 18;
/// No later character has a case.
const LAST_CASED: char = '\u{1e943}';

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
/// `\E`, and inside a class `[`, `&&`, `~~` and a `-` that makes no range. Under `(?i)` the crate
/// folds only ASCII, so the other cases of all further letters are written out.
pub(crate) fn translate(pattern: &str) -> Result<String, String> {
    let (mut rest, mut result, mut cases) = (pattern, String::new(), Cases::default());
    while !rest.is_empty() {
        if let Some(after) = rest.strip_prefix("\\Q") {
            let (literal, after) = after.split_once("\\E").unwrap_or((after, ""));
            for character in literal.chars() {
                cases.push_item(&regex_lite::escape(&character.to_string()), &mut result)?;
            }
            rest = after;
        } else if rest.starts_with('[') {
            class(&mut rest, &mut result, &mut cases)?;
        } else if rest.starts_with('{') && !starts_with_count(rest) {
            result += "\\{";
            rest = &rest[1..];
        } else {
            cases.follow_groups(rest);
            cases.push_item(item(&mut rest), &mut result)?;
        }
    }
    Ok(result)
}

/// Follows the flag `i` through a pattern.
#[derive(Default)]
struct Cases {
    are_ignored: bool,
    /// The flag outside each open group.
    outer: Vec<bool>,
    folded: usize,
}

impl Cases {
    /// Notes any parenthesis that `rest` starts with.
    fn follow_groups(&mut self, rest: &str) {
        if rest.starts_with(')') {
            self.are_ignored = self.outer.pop().unwrap_or_default();
        } else if let Some(inside) = rest.strip_prefix('(') {
            let flags = inside.strip_prefix('?').unwrap_or_default();
            let after = flags.trim_start_matches(['i', 'm', 's', 'U', '-']);
            let flags = &flags[..flags.len() - after.len()];
            let before = self.are_ignored;
            if let Some(at) = flags.rfind('i') {
                self.are_ignored = !flags[..at].contains('-');
            }
            // Flags that stand alone last beyond their parenthesis.
            self.outer.push(if after.starts_with(')') { self.are_ignored } else { before });
        }
    }

    fn push_item(&mut self, item: &str, result: &mut String) -> Result<(), String> {
        match self.others(item, item)?.as_str() {
            "" => *result += item,
            others => result.extend(["[", item, others, "]"]),
        }
        Ok(())
    }

    /// The further characters that the range from `first` to `last` is to match.
    fn others(&mut self, first: &str, last: &str) -> Result<String, String> {
        let mut others = String::new();
        let ends = character(first).zip(character(last)).filter(|_| self.are_ignored);
        let Some((first, last)) = ends else { return Ok(others) };
        // Go gives the dotless i no other case.
        for own in (first.max('\u{80}')..=last.min(LAST_CASED)).filter(|own| *own != 'ı') {
            self.folded += 1;
            if self.folded > MAX_FOLDED {
                return Err(format!(
                    "the pattern ignores the case of over {MAX_FOLDED} characters: narrow its ranges"
                ));
            }
            let upper = only(own.to_uppercase()).unwrap_or(own);
            let lower = only(upper.to_lowercase()).unwrap_or(own);
            let final_form = if lower == 'σ' { 'ς' } else { lower };
            others.extend(
                [upper, lower, final_form].iter().filter(|it| !(first..=last).contains(it)),
            );
        }
        Ok(others)
    }
}

fn only(mut characters: impl Iterator<Item = char>) -> Option<char> {
    characters.next().filter(|_| characters.next().is_none())
}

/// The character that an item stands for, unless it is a set or an escape by a letter.
fn character(item: &str) -> Option<char> {
    match item.strip_prefix("\\x") {
        Some(hex) => char::from_u32(u32::from_str_radix(hex.trim_matches(['{', '}']), 16).ok()?),
        None => only(item.chars()),
    }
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
fn class(rest: &mut &str, result: &mut String, cases: &mut Cases) -> Result<(), String> {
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
        let mut last = first;
        push(first);
        let is_set = matches!(first, "\\d" | "\\D" | "\\s" | "\\S" | "\\w" | "\\W");
        if !is_set && rest.starts_with('-') && !rest.starts_with("-]") {
            *rest = &rest[1..];
            last = item(rest);
            let escape = if matches!(last, "[" | "&" | "~" | "-") { "\\" } else { "" };
            push(&format!("-{escape}{last}"));
        }
        push(&cases.others(first, last)?);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flag_i_folds_every_letter_within_its_group() {
        for (pattern, matching, other) in [
            ("(?i)zürich+", "ZÜRICHH", "ZURICH"),
            ("(?i)[а-я]+", "МИр", "MIR"),
            ("(?i)[^é]", "e", "É"),
            (r"(?si)\xe9\x{3a3}\Qö.\E", "ÉςÖ.", "ÉςÖx"),
            ("(?i:é)é", "Éé", "ÉÉ"),
            ("((?i)é(?P<i>é))é", "ÉÉé", "ÉÉÉ"),
            ("(?i)é(?-i)é", "Éé", "ÉÉ"),
            ("(?i)ß|ı", "ß", "I"),
        ] {
            let regex =
                regex_lite::Regex::new(&format!("^(?:{})$", translate(pattern).unwrap())).unwrap();
            assert!(regex.is_match(matching) && !regex.is_match(other), "{pattern}");
        }
        let wide = r"[\x{80}-\x{10ffff}]".repeat(3);
        assert_eq!(translate(&wide).unwrap(), wide);
        assert!(translate(&format!("(?i){wide}")).unwrap_err().contains("narrow"));
    }
}
