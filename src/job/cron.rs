//! Nomad's cron expressions, and the times at which they match.
//!
//! Five fields are the minute, the hour, the day, the month and the weekday. A sixth is the year.
//! With seven, the first is the second.

use std::collections::BTreeSet;

use jiff::civil::{Date, DateTime};
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Timestamp};

const MAX_EXPRESSION_BYTES: usize = 1024;

const ALIASES: [(&str, &str); 6] = [
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
    ("@monthly", "0 0 1 * *"),
    ("@weekly", "0 0 * * 0"),
    ("@daily", "0 0 * * *"),
    ("@hourly", "0 * * * *"),
];

#[derive(PartialEq)]
struct Field {
    what: &'static str,
    first: i16,
    last: i16,
    /// The names of its values from `first` on. Their first three letters will do.
    names: &'static str,
}

const SECOND: Field = Field { what: "second", first: 0, last: 59, names: "" };
const MINUTE: Field = Field { what: "minute", first: 0, last: 59, names: "" };
const HOUR: Field = Field { what: "hour", first: 0, last: 23, names: "" };
const DAY: Field = Field { what: "day", first: 1, last: 31, names: "" };
const MONTH: Field = Field {
    what: "month",
    first: 1,
    last: 12,
    names: "january february march april may june july august september october november december",
};
const WEEKDAY: Field = Field {
    what: "weekday",
    first: 0,
    last: 6,
    names: "sunday monday tuesday wednesday thursday friday saturday",
};
const YEAR: Field = Field { what: "year", first: 1970, last: 2099, names: "" };

type Values = BTreeSet<i16>;

/// One way for a date to match.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum DayRule {
    Day(i16),
    /// `L`.
    LastDay,
    /// `15W`.
    WorkdayNearest(i16),
    /// `LW`.
    LastWorkday,
    Weekday(i16),
    /// `5L`.
    LastWeekday(i16),
    /// `5#3`.
    NthWeekday(i16, i16),
}

#[derive(Debug)]
pub(super) struct Cron {
    seconds: Values,
    minutes: Values,
    hours: Values,
    /// A date must meet one of them, if there are any. So a day and a weekday are alternatives.
    days: BTreeSet<DayRule>,
    months: Values,
    years: Values,
    /// Whether it names times of day: neither its minute nor its hour begins with a wildcard.
    has_fixed_times: bool,
}

impl Cron {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        if text.len() > MAX_EXPRESSION_BYTES {
            return Err(format!("it is longer than the limit of {MAX_EXPRESSION_BYTES} bytes"));
        }
        let alias = ALIASES.iter().find(|(name, _)| *name == text.trim());
        let text = alias.map_or(text, |(_, fields)| fields).to_ascii_lowercase();
        let [second, minute, hour, day, month, weekday, year] = match Vec::from_iter(
            text.split_ascii_whitespace(),
        )[..]
        {
            [a, b, c, d, e] => ["0", a, b, c, d, e, "*"],
            [a, b, c, d, e, year] => ["0", a, b, c, d, e, year],
            [second, a, b, c, d, e, year] => [second, a, b, c, d, e, year],
            _ => {
                let aliases = ALIASES.map(|(name, _)| name).join(", ");
                return Err(format!(
                    "write the five fields MINUTE HOUR DAY MONTH WEEKDAY, those and YEAR, SECOND and those six, or one of {aliases}"
                ));
            }
        };
        let mut days = day_rules(&DAY, day, DayRule::Day, special_day)?;
        days.append(&mut day_rules(
            &WEEKDAY,
            weekday,
            |it| DayRule::Weekday(it % 7),
            special_weekday,
        )?);
        Ok(Self {
            seconds: SECOND.list(second)?,
            minutes: MINUTE.list(minute)?,
            hours: HOUR.list(hour)?,
            days,
            months: MONTH.list(month)?,
            years: YEAR.list(year)?,
            has_fixed_times: ![minute, hour].iter().any(|field| field.starts_with(['*', '?'])),
        })
    }

    /// The first launch after `after`. A change of the zone's offset is handled as by Vixie cron.
    pub(super) fn next(&self, after: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        if self.has_fixed_times {
            self.next_reached(after, zone)
        } else {
            self.next_shown(after, zone)
        }
    }

    /// The next moment at which the clocks first reach or pass a matching time. So a time that
    /// daylight saving skips comes at the end of the gap, and one that it repeats comes once.
    fn next_reached(&self, after: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        let mut time = zone.to_datetime(Timestamp::from_second(after.as_second()).ok()?);
        loop {
            let start = time.checked_add(SignedDuration::from_secs(1)).ok()?;
            time = self.first_between(start, DateTime::MAX)?;
            let reached = match zone.to_ambiguous_timestamp(time).offset() {
                AmbiguousOffset::Unambiguous { offset }
                | AmbiguousOffset::Fold { before: offset, .. } => offset.to_timestamp(time).ok()?,
                AmbiguousOffset::Gap { after: offset, .. } => {
                    zone.following(offset.to_timestamp(time).ok()?).next()?.timestamp()
                }
            };
            if reached > after {
                return Some(reached);
            }
        }
    }

    /// The next moment at which the clocks show a matching time, which keeps a rhythm in real time.
    fn next_shown(&self, after: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        let mut from = Timestamp::from_second(after.as_second() + 1).ok()?;
        // Each round searches a span in which the zone's offset stays the same.
        loop {
            let offset = zone.to_offset(from);
            let start = offset.to_datetime(from);
            let change = zone.following(from).next().map(|it| it.timestamp());
            let end = change.map_or(DateTime::MAX, |change| offset.to_datetime(change));
            if let Some(found) = self.first_between(start, end) {
                return offset.to_timestamp(found).ok();
            }
            from = change.filter(|_| start.year() <= YEAR.last)?;
        }
    }

    /// The first match from `start` on, if it is before `end`.
    fn first_between(&self, start: DateTime, end: DateTime) -> Option<DateTime> {
        let last_year = *self.years.last()?;
        let dates = std::iter::successors(Some(start.date()), |date| date.tomorrow().ok());
        let mut dates = dates
            .take_while(|date| *date <= end.date() && date.year() <= last_year)
            .filter(|date| self.has_date(*date));
        let found = dates.find_map(|date| {
            let midnight = DateTime::from(date);
            let passed = start.duration_since(midnight).as_secs();
            midnight.checked_add(SignedDuration::from_secs(self.first_second(passed)?)).ok()
        });
        found.filter(|found| *found < end)
    }

    /// The first matching second of a day from the second `from` on.
    fn first_second(&self, from: i64) -> Option<i64> {
        // The start of each unit of that length which has not ended by `from`.
        fn starts(values: &Values, base: i64, length: i64, from: i64) -> impl Iterator<Item = i64> {
            let all = values.iter().map(move |value| base + i64::from(*value) * length);
            all.filter(move |start| start + length > from)
        }
        starts(&self.hours, 0, 3600, from)
            .flat_map(|hour| starts(&self.minutes, hour, 60, from))
            .flat_map(|minute| starts(&self.seconds, minute, 1, from))
            .next()
    }

    fn has_date(&self, date: Date) -> bool {
        self.years.contains(&date.year())
            && self.months.contains(&date.month().into())
            && (self.days.is_empty() || self.days.iter().any(|rule| rule.holds(date)))
    }
}

impl DayRule {
    fn holds(self, date: Date) -> bool {
        let (day, length) = (i16::from(date.day()), i16::from(date.days_in_month()));
        let weekday = i16::from(date.weekday().to_sunday_zero_offset());
        // The Monday to Friday of this month that is nearest to that day.
        let workday = |near: i16| match (weekday + near - day).rem_euclid(7) {
            6 if near == 1 => 3,
            6 => near - 1,
            0 if near == length => near - 2,
            0 => near + 1,
            _ => near,
        };
        match self {
            Self::Day(wanted) => day == wanted,
            Self::LastDay => day == length,
            Self::WorkdayNearest(near) => near <= length && day == workday(near),
            Self::LastWorkday => day == workday(length),
            Self::Weekday(wanted) => weekday == wanted,
            Self::LastWeekday(wanted) => weekday == wanted && day + 7 > length,
            Self::NthWeekday(wanted, week) => weekday == wanted && (day + 6) / 7 == week,
        }
    }
}

/// The rules of the day or the weekday. A field that is `*` has none.
fn day_rules(
    field: &Field,
    text: &str,
    plain: fn(i16) -> DayRule,
    special: fn(&str) -> Option<DayRule>,
) -> Result<BTreeSet<DayRule>, String> {
    let mut rules = BTreeSet::new();
    for item in field.items(text)? {
        match special(item) {
            Some(rule) => _ = rules.insert(rule),
            None => rules.extend(field.values(item)?.map(plain)),
        }
    }
    rules.retain(|_| !text.split(',').any(|item| matches!(item, "*" | "?")));
    Ok(rules)
}

fn special_day(item: &str) -> Option<DayRule> {
    match item {
        "l" => Some(DayRule::LastDay),
        "lw" => Some(DayRule::LastWorkday),
        _ => DAY.value(item.strip_suffix('w')?).map(DayRule::WorkdayNearest),
    }
}

fn special_weekday(item: &str) -> Option<DayRule> {
    let Some((weekday, week)) = item.split_once('#') else {
        return WEEKDAY.value(item.strip_suffix('l')?).map(DayRule::LastWeekday);
    };
    let week = number(week).filter(|week| (1..=5).contains(week))?;
    Some(DayRule::NthWeekday(WEEKDAY.value(weekday)?, week))
}

fn number(text: &str) -> Option<i16> {
    text.parse().ok().filter(|_| text.bytes().all(|byte| byte.is_ascii_digit()))
}

impl Field {
    fn list(&self, text: &str) -> Result<Values, String> {
        let mut all = Values::new();
        for item in self.items(text)? {
            all.extend(self.values(item)?);
        }
        Ok(all)
    }

    fn items<'a>(&self, text: &'a str) -> Result<Vec<&'a str>, String> {
        let items = Vec::from_iter(text.split(',').filter(|item| !item.is_empty()));
        if items.is_empty() { Err(self.refusal(text)) } else { Ok(items) }
    }

    /// Those of `*`, `5` or `5-20`, each with or without a step such as `/2`.
    fn values(&self, item: &str) -> Result<impl Iterator<Item = i16> + use<>, String> {
        let (range, step) = item.split_once('/').map_or((item, None), |it| (it.0, Some(it.1)));
        let value = |text| self.value(text).ok_or_else(|| self.refusal(item));
        let (first, last) = match (range, range.split_once('-'), step) {
            ("*", ..) | ("?", _, None) => (self.first, self.last),
            (_, Some((from, to)), _) => match (value(from)?, value(to)?) {
                // Sunday ends the week here. Nomad would leave it out.
                (first, 0) if *self == WEEKDAY && from != to => (first, 7),
                both => both,
            },
            (_, None, Some(_)) => (value(range)?, self.last),
            (_, None, None) => (value(range)?, value(range)?),
        };
        if first > last {
            return Err(format!(
                "the range {item:?} runs backwards: write it as two, with a comma"
            ));
        }
        let longest = self.last.min(59);
        let step = step.map_or(Some(1), number).filter(|step| (1..=longest).contains(step));
        let step = step.ok_or_else(|| {
            format!("the {} {item:?} needs a step from 1 to {longest} after its slash", self.what)
        })?;
        Ok((first..=last).step_by(step as usize))
    }

    fn value(&self, text: &str) -> Option<i16> {
        let mut names = self.names.split_whitespace().zip(self.first..);
        match number(text) {
            Some(7) if *self == WEEKDAY => Some(0),
            Some(number) => (self.first..=self.last).contains(&number).then_some(number),
            None => names.find(|(name, _)| text == *name || text == &name[..3]).map(|it| it.1),
        }
    }

    fn refusal(&self, item: &str) -> String {
        let Self { what, first, last, .. } = self;
        let hint = if *self == YEAR { "; with six fields, the last is the year" } else { "" };
        format!("{item:?} is no {what}: write *, a value from {first} to {last}, or a range{hint}")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn launches(text: &str, zone: &str, after: &str, count: usize) -> Vec<String> {
        let (cron, zone) = (Cron::parse(text).unwrap(), TimeZone::get(zone).unwrap());
        let times = std::iter::successors(after.parse().ok(), |it| cron.next(*it, &zone));
        times.skip(1).take(count).map(|it| it.strftime("%m-%d %H:%M").to_string()).collect()
    }

    #[test]
    fn a_daily_job_runs_once_a_day_and_an_hourly_one_each_hour() {
        let new_york = |text, after| launches(text, "America/New_York", after, 3);
        let spring = new_york("30 2 * * *", "2026-03-07T00:00:00Z");
        assert_eq!(spring, ["03-07 07:30", "03-08 07:00", "03-09 06:30"]);
        let autumn = new_york("30 1 * * *", "2026-11-01T00:00:00Z");
        assert_eq!(autumn, ["11-01 05:30", "11-02 06:30", "11-03 06:30"]);
        assert_eq!(new_york("30 1 1 11 * 2026", "2026-11-01T00:00:00Z"), autumn[..1]);
        assert_eq!(new_york("30 1 * * *", "2026-11-01T06:10:00Z")[0], autumn[1]);
        let hourly = |after| new_york("30 * * * *", after);
        assert_eq!(hourly("2026-03-08T06:00:00Z"), ["03-08 06:30", "03-08 07:30", "03-08 08:30"]);
        assert_eq!(hourly("2026-11-01T05:00:00Z"), ["11-01 05:30", "11-01 06:30", "11-01 07:30"]);
        assert_eq!(new_york("0 0 30 2 *", "2026-11-01T00:00:00Z"), [""; 0]);
    }

    #[test]
    fn a_range_of_weekdays_that_ends_in_sunday_has_sunday() {
        // The first of March is a Sunday.
        let days = |range: &str| {
            launches(&format!("0 0 * * {range}"), "UTC", "2026-03-05T12:00:00Z", 3).join(",")
        };
        for range in ["fri-sun", "5-7", "5-0", "0-7", "1-7"] {
            assert_eq!(days(range), "03-06 00:00,03-07 00:00,03-08 00:00", "{range}");
        }
        assert_eq!(days("sun-sun"), "03-08 00:00,03-15 00:00,03-22 00:00");
    }

    fn field(values: &'static str) -> impl Strategy<Value = String> {
        let item = format!(r"\*|({values})(-({values}))?(/[1-6])?");
        prop::string::string_regex(&format!("({item})(,({item}))?")).unwrap()
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn no_text_makes_it_panic(text in r"([-*?/,#lwL0-9é@]{1,5}[ \t]){4,8}") {
            Cron::parse(&text).map(|it| it.next(Timestamp::UNIX_EPOCH, &TimeZone::UTC)).ok();
        }

        /// Looks at the clock each minute, around changes of half an hour, of an hour and at midnight.
        #[test]
        fn the_next_time_is_that_of_a_cron_which_wakes_each_minute(
            (minute, hour) in (field("[0-5]?[0-9]"), field("[0-3]|23")),
            zone in prop::sample::select(&["Australia/Lord_Howe", "Europe/Berlin", "America/Havana"][..]),
            (changes, before) in (0..4usize, 0..100_000i64),
        ) {
            let Ok(cron) = Cron::parse(&format!("{minute} {hour} * * *")) else { return Ok(()) };
            let zone = TimeZone::get(zone).unwrap();
            let change = zone.following("2024-01-01T00:00:00Z".parse().unwrap()).nth(changes);
            let after = change.unwrap().timestamp().as_second() - before;
            let at = |second| Timestamp::from_second(second).unwrap();
            let matches = |clock: DateTime| {
                cron.hours.contains(&clock.hour().into()) && cron.minutes.contains(&clock.minute().into())
            };
            let is_fixed = !minute.starts_with('*') && !hour.starts_with('*');
            let first = after / 60 - 120;
            // Fixed times follow a clock of their own, which catches up and never goes back.
            let mut done_until = zone.to_datetime(at(first * 60));
            let expected = (first..).map(|minute| at(minute * 60)).find(|time| {
                let (clock, mut has_passed_one) = (zone.to_datetime(*time), false);
                while done_until < clock {
                    done_until += SignedDuration::from_mins(1);
                    has_passed_one |= matches(done_until);
                }
                *time > at(after) && if is_fixed { has_passed_one } else { matches(clock) }
            });
            prop_assert_eq!(cron.next(at(after), &zone), expected);
        }

        #[test]
        fn a_daily_job_has_one_launch_on_each_day_of_a_year(
            (minute, hour, year) in (0..60, 0..4, 2024..2040i16),
            zone in prop::sample::select(&["Australia/Lord_Howe", "Europe/Berlin", "America/Havana"][..]),
        ) {
            let cron = Cron::parse(&format!("{minute} {hour} * * *")).unwrap();
            let zone = TimeZone::get(zone).unwrap();
            let mut day = Date::new(year, 1, 1).unwrap();
            let mut last = zone.to_timestamp(day.yesterday().unwrap().at(12, 0, 0, 0)).unwrap();
            while day.year() == year {
                last = cron.next(last, &zone).unwrap();
                prop_assert_eq!(zone.to_datetime(last).date(), day);
                day = day.tomorrow().unwrap();
            }
        }
    }
}
