//! The request of an HTTP check, and the judgement of its answer.

use httparse::Status;

use super::probe::{MAX_OUTPUT_BYTES, Observation, Target};
use crate::http::{Headers, USER_AGENT, Url};
use crate::job::ServiceProvider;
use crate::model::CheckStatus;

const MAX_REDIRECTS: u8 = 10;
const MAX_HEADERS: usize = 200;

pub(super) enum Step {
    Wait,
    Done(Observation),
    /// The call goes on with a new connection, to that port of the same address.
    Redirect(u16),
}

pub(super) struct HttpCall {
    url: Url,
    method: String,
    has_body: bool,
    redirects: u8,
}

impl HttpCall {
    pub(super) fn new(target: &Target) -> Result<Self, String> {
        let check = &target.check;
        let scheme = if check.https { "https" } else { "http" };
        let root = Url::parse(&format!("{scheme}://{}/", target.authority()))?;
        let url =
            root.join(&check.path).map_err(|why| format!("its path is wrong, since {why}"))?;
        if url.origin() != root.origin() {
            return Err("its path names a server: give only a path".into());
        }
        let method = check.method.clone().unwrap_or_else(|| "GET".into());
        if method.is_empty() || !method.bytes().all(|it| it.is_ascii_graphic()) {
            return Err("its method is not one word".into());
        }
        for (name, values) in &check.headers {
            values.iter().try_for_each(|value| Headers::default().set(name, value))?;
        }
        Ok(Self { url, method, has_body: true, redirects: 0 })
    }

    pub(super) fn has_tls(&self) -> bool {
        self.url.scheme == "https"
    }

    pub(super) fn request(&self, Target { check, .. }: &Target) -> Vec<u8> {
        let Self { url, method, .. } = self;
        let body = if self.has_body { &*check.body } else { "" };
        let mark = if url.query.is_empty() { "" } else { "?" };
        let mut text = format!("{method} {}{mark}{} HTTP/1.1\r\n", url.path, url.query);
        let mut add = |name: &str, value: &str| text += &format!("{name}: {}\r\n", value.trim());
        for (name, value) in [("Host", &*url.address()), ("User-Agent", USER_AGENT)] {
            if !check.headers.keys().any(|own| own.eq_ignore_ascii_case(name)) {
                add(name, value);
            }
        }
        let is_framing = |name: &str| {
            ["connection", "content-length", "transfer-encoding"].contains(&&*name.to_lowercase())
        };
        for (name, values) in check.headers.iter().filter(|(name, _)| !is_framing(name)) {
            values.iter().for_each(|value| add(name, value));
        }
        if !body.is_empty() || matches!(&**method, "POST" | "PUT" | "PATCH") {
            add("Content-Length", &body.len().to_string());
        }
        add("Connection", "close");
        (text + "\r\n" + body).into_bytes()
    }

    /// Looks at all that the server has sent. With `has_ended`, no more will come.
    pub(super) fn read(&mut self, target: &Target, mut input: &[u8], has_ended: bool) -> Step {
        loop {
            let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
            let mut head = httparse::Response::new(&mut headers);
            match head.parse(input) {
                Ok(Status::Complete(length)) => input = &input[length..],
                Ok(Status::Partial) => return Step::Wait,
                Err(cause) => {
                    return Step::Done(Observation::failure(format!(
                        "its answer is not HTTP: {cause}"
                    )));
                }
            }
            let header = |name: &str| {
                let found = head.headers.iter().find(|it| it.name.eq_ignore_ascii_case(name));
                found.and_then(|it| str::from_utf8(it.value).ok()).map(str::trim)
            };
            let code = head.code.unwrap_or_default();
            if matches!(code, 100 | 102..200) {
                continue;
            }
            let location = header("location").filter(|_| matches!(code, 301..=303 | 307 | 308));
            let length = header("content-length").and_then(|it| it.parse::<usize>().ok());
            let (body, is_whole) = match length {
                _ if self.method == "HEAD" || matches!(code, 101 | 204 | 304) => (Vec::new(), true),
                _ if header("transfer-encoding").is_some() => unchunk(input),
                Some(length) => (input[..length.min(input.len())].to_vec(), input.len() >= length),
                None => (input.to_vec(), false),
            };
            if !is_whole && !has_ended && body.len() < MAX_OUTPUT_BYTES {
                return Step::Wait;
            }
            return match location {
                Some(location) => self.follow(code, location),
                None => Step::Done(judge(target.provider, code, &body)),
            };
        }
    }

    /// A redirect to another host passes: that host's health is not the service's.
    fn follow(&mut self, code: u16, location: &str) -> Step {
        let done = |status, output: &str| {
            Step::Done(Observation { status_code: Some(code), ..Observation::new(status, output) })
        };
        let next =
            self.url.join(location).ok().filter(|it| matches!(&*it.scheme, "http" | "https"));
        let Some(next) = next else {
            return done(CheckStatus::Critical, "it redirects to what is no HTTP URL");
        };
        if next.host != self.url.host {
            return done(CheckStatus::Passing, "it redirects to another host, which is not asked");
        }
        if self.redirects == MAX_REDIRECTS {
            return done(CheckStatus::Critical, "it redirects more than 10 times");
        }
        if code < 307 && self.method != "HEAD" {
            self.method = "GET".into();
            self.has_body = false;
        }
        self.redirects += 1;
        self.url = next;
        Step::Redirect(self.url.http_port())
    }
}

/// What has come of a chunked body, and whether that is all.
fn unchunk(mut input: &[u8]) -> (Vec<u8>, bool) {
    let mut body = Vec::new();
    loop {
        match httparse::parse_chunk_size(input) {
            Ok(Status::Complete((_, 0))) | Err(_) => return (body, true),
            Ok(Status::Partial) => return (body, false),
            Ok(Status::Complete((start, size))) => {
                let end =
                    start.saturating_add(size.try_into().unwrap_or(usize::MAX)).min(input.len());
                body.extend(&input[start..end]);
                input = input.get(end + 2..).unwrap_or_default();
            }
        }
    }
}

fn judge(provider: ServiceProvider, code: u16, body: &[u8]) -> Observation {
    let status = match (provider, code) {
        (_, 200..300) | (ServiceProvider::Nomad, ..400) => CheckStatus::Passing,
        (ServiceProvider::Consul, 429) => CheckStatus::Warning,
        _ => CheckStatus::Critical,
    };
    let output = if code == 200 { b"nomad: http ok" } else { body };
    Observation { status_code: Some(code), ..Observation::new(status, output) }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;
    use crate::job::{CheckKind, ServiceCheck};
    use crate::services::address::Endpoint;

    fn result(answer: &[u8], has_ended: bool) -> Option<Observation> {
        let check = ServiceCheck::new("c", CheckKind::Http, Duration::ZERO, Duration::ZERO);
        let endpoint = Endpoint { host: "::1".into(), port: 80 };
        let target = Target { check, endpoint, provider: ServiceProvider::Nomad };
        match HttpCall::new(&target).unwrap().read(&target, answer, has_ended) {
            Step::Done(observation) => Some(observation),
            Step::Wait | Step::Redirect(_) => None,
        }
    }

    #[test]
    fn an_answer_is_judged_once_it_is_whole() {
        let answer =
            b"HTTP/1.1 103 Early\r\n\r\nHTTP/1.1 503 No\r\nTransfer-Encoding: chunked\r\n\r\n\
                       3\r\nnot\r\n4\r\n now\r\n0\r\n";
        assert!((0..answer.len()).all(|length| result(&answer[..length], false).is_none()));
        let expected = Observation { status_code: Some(503), ..Observation::failure("not now") };
        assert_eq!(result(answer, false), Some(expected));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_body_gives_a_result_at_its_end(body in "([0-9a-f]{1,17}|\r\n|;|é){0,12}") {
            let answer = format!("HTTP/1.1 500 No\r\nTransfer-Encoding: chunked\r\n\r\n{body}");
            prop_assert_eq!(result(answer.as_bytes(), true).unwrap().status_code, Some(500));
        }
    }
}
