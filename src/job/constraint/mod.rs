//! Whether the node, or one of its devices, meets a constraint.

mod device;
mod node;
mod versions;

use std::cmp::Ordering;

use regex_lite::Regex;

pub(crate) use self::device::Condition;
pub(crate) use self::node::{check_all, check_node, validate};
use self::versions::VersionRange;
use crate::schema::go_regex;

/// An operator that compares two values.
enum Test {
    Equals,
    Differs,
    Order(fn(Ordering) -> bool),
    IsSet(bool),
    Matches(Regex),
    Version(VersionRange),
    ContainsAll,
    ContainsAny,
}

impl Test {
    /// `value` is the right side, which some operators have a syntax for.
    fn parse(operator: &str, value: &str) -> Result<Self, String> {
        Ok(match operator {
            "=" | "==" | "is" => Self::Equals,
            "!=" | "not" => Self::Differs,
            "is_set" => Self::IsSet(true),
            "is_not_set" => Self::IsSet(false),
            "regexp" => Self::Matches(
                Regex::new(&go_regex::translate(value)?)
                    .map_err(|cause| format!("{value:?} is not a regular expression: {cause}"))?,
            ),
            "version" | "semver" => {
                Self::Version(VersionRange::parse(value, operator == "semver").ok_or_else(
                    || format!("{value:?} is not a range of versions such as \">= 1.2, < 2\""),
                )?)
            }
            "set_contains" | "set_contains_all" => Self::ContainsAll,
            "set_contains_any" => Self::ContainsAny,
            other => Self::Order(order(other).ok_or_else(|| {
                format!("{other:?} is not a constraint's operator: use one such as = or regexp")
            })?),
        })
    }
}

fn order(operator: &str) -> Option<fn(Ordering) -> bool> {
    Some(match operator {
        "<" => Ordering::is_lt,
        "<=" => Ordering::is_le,
        ">" => Ordering::is_gt,
        ">=" => Ordering::is_ge,
        _ => return None,
    })
}

/// Whether `item` is in `list`, which has commas between its members.
fn is_member(item: &str, list: &str) -> bool {
    list.split(',').any(|member| member.trim() == item.trim())
}
