//! The limit on the keys of one `{ ... }`.

use super::Failure;

/// The HCL parser compares each key of an object with every earlier one.
const MAX_KEYS: usize = 10_000;

/// Refuses HCL source in which one pair of braces has too many keys, before it is parsed.
pub(crate) fn check_keys(source: &str) -> Result<(), Failure> {
    let mut open: Vec<(usize, usize)> = Vec::new();
    let (mut quoted, mut escaped) = (false, false);
    for (at, byte) in source.bytes().enumerate() {
        match byte {
            _ if std::mem::take(&mut escaped) => {}
            b'\\' => escaped = true,
            b'"' => quoted = !quoted,
            b'\n' => quoted = false,
            _ if quoted => {}
            b'{' => open.push((at, 0)),
            b'}' => drop(open.pop()),
            b'=' | b':' => match open.last_mut() {
                Some(&mut (start, MAX_KEYS)) => {
                    let mut failure =
                        Failure::from(format!("these braces hold over {MAX_KEYS} keys"))
                            .with_help("keep a large table in JSON, and read it with `jsondecode`");
                    failure.span = Some(start..start + 1);
                    return Err(failure);
                }
                Some((_, keys)) => *keys += 1,
                None => {}
            },
            _ => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_count_for_their_own_braces_and_not_in_strings() {
        let map = |keys| format!("x = {{\n{}}}\n", "k = { a = \"\\\"=:}\" }\n".repeat(keys));
        assert!(check_keys(&map(MAX_KEYS).repeat(2)).is_ok());
        assert_eq!(check_keys(&map(MAX_KEYS + 1)).unwrap_err().span, Some(4..5));
    }
}
