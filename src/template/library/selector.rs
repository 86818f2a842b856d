//! The argument of a function that asks a server: `TAG.NAME?QUERY@DATACENTER~NEAR|FILTER`.

use crate::template::error::Result;

const QUERY_KEYS: [&str; 4] = ["ns", "partition", "peer", "sameness-group"];

pub(super) struct Selector<'a> {
    /// What comes before the first mark.
    pub(super) name: &'a str,
    /// Those of Consul's API that the other parts stand for.
    pub(super) parameters: Vec<(&'static str, String)>,
    pub(super) filter: Option<&'a str>,
}

/// Whether `text` is letters, digits, `_`, `-` and `more`, and is not empty.
pub(super) fn is_word(text: &str, more: &str) -> bool {
    let is_allowed =
        |it: char| it.is_ascii_alphanumeric() || "_-".contains(it) || more.contains(it);
    !text.is_empty() && text.chars().all(is_allowed)
}

impl<'a> Selector<'a> {
    /// `marks` are those of `?@~|` that the function takes. Any other is part of the name.
    pub(super) fn parse(text: &'a str, marks: &str) -> Result<Self> {
        let mut selector = Self { name: text, parameters: Vec::new(), filter: None };
        for mark in marks.chars().rev() {
            let Some((before, part)) = selector.name.split_once(mark) else { continue };
            selector.name = before;
            match mark {
                '|' => selector.filter = Some(part),
                '~' if is_word(part, ".") => selector.parameters.push(("near", part.into())),
                '@' if is_word(part, ".") => selector.parameters.push(("dc", part.into())),
                '?' if is_word(part, "=&") => selector.add_query(part)?,
                _ => return Err(format!("what follows {mark} in the argument is no name").into()),
            }
        }
        Ok(selector)
    }

    fn add_query(&mut self, query: &str) -> Result<()> {
        for pair in query.split('&') {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            let key = QUERY_KEYS.into_iter().find(|it| *it == key);
            let key = key.ok_or("a query can have only ns, partition, peer and sameness-group")?;
            self.parameters.push((key, value.into()));
        }
        Ok(())
    }

    pub(super) fn get(&self, parameter: &str) -> Option<&str> {
        self.parameters.iter().find(|(name, _)| *name == parameter).map(|(_, value)| &**value)
    }

    /// The two parts of a name of the form `TAG.SERVICE`.
    pub(super) fn tag_and_service(&self) -> Result<(Option<&'a str>, &'a str)> {
        match self.name.rsplit_once('.') {
            Some((tag, name)) if is_word(tag, "=:.") && is_word(name, "") => Ok((Some(tag), name)),
            None if is_word(self.name, "") => Ok((None, self.name)),
            _ => Err("the argument must begin with SERVICE or TAG.SERVICE".into()),
        }
    }

    /// Refuses a name, for a function that lists all that there is.
    pub(super) fn without_name(self) -> Result<Self> {
        match self.name {
            "" => Ok(self),
            _ => Err("the argument must be empty, or begin with @ or ?".into()),
        }
    }
}
