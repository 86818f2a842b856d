//! Reads a file from an HTTP server, within the operator's limits.

use std::io::{self, BufReader, Read};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use super::checksum::{Checksum, ExpectedChecksum};
use super::compression::Compression;
use super::limited::ByteLimit;
use super::source::Source;
use crate::http::{Client, Headers, Url, WaitLimits};
use crate::model::{ArtifactSettings, format_duration};
use crate::plugin::Cancel;
use crate::sys::isolation::Doing;

const MAX_CHECKSUM_LIST: u64 = 16 << 20;

/// How far a download has come, for another thread to read.
#[derive(Default)]
pub(crate) struct Progress {
    received: AtomicU64,
    /// Zero if the server has not said.
    total: AtomicU64,
}

impl Progress {
    /// The bytes that have come over HTTP, and their total if it is known.
    pub(crate) fn bytes(&self) -> (u64, Option<u64>) {
        let total = self.total.load(Ordering::Relaxed);
        (self.received.load(Ordering::Relaxed), Some(total).filter(|&total| total > 0))
    }
}

/// The requests for one artifact. They share one time limit.
pub(super) struct Downloader<'a> {
    client: Client,
    settings: &'a ArtifactSettings,
    deadline: Option<Instant>,
    size: ByteLimit<'a>,
    cancel: &'a Cancel,
}

impl<'a> Downloader<'a> {
    pub(super) fn new(source: &Source, settings: &'a ArtifactSettings, cancel: &'a Cancel) -> Self {
        let deadline = Instant::now().checked_add(settings.http_timeout);
        let wait_limits = WaitLimits { cancel: cancel.clone(), deadline, idle_timeout: None };
        let most = settings.http_max_size;
        let exceeded =
            format!("it has over {most} bytes: raise http_max_size in client {{ artifact }}");
        Self {
            client: Client::new(wait_limits, source.checks_certificates),
            settings,
            deadline,
            size: ByteLimit::new(most, exceeded, cancel),
            cancel,
        }
    }

    /// The checksum that the source must have.
    pub(super) fn checksum(&self, source: &Source) -> io::Result<Option<Checksum>> {
        let url = match &source.checksum {
            None => return Ok(None),
            Some(ExpectedChecksum::Stated(checksum)) => return Ok(Some(checksum.clone())),
            Some(ExpectedChecksum::Listed(url)) => url,
        };
        let is_same_server = url.origin() == source.url.origin();
        let headers = if is_same_server { source.headers.clone() } else { source.headers.public() };
        let exceeded = format!("it has over {MAX_CHECKSUM_LIST} bytes");
        let (size, progress) =
            (ByteLimit::new(MAX_CHECKSUM_LIST, exceeded, self.cancel), Progress::default());
        let mut list = Vec::new();
        (self
            .get(url, &headers, &size, &progress)
            .and_then(|mut body| body.read_to_end(&mut list)))
        .doing("download its checksum file")?;
        let found = Checksum::find(&encoding_rs::UTF_8.decode(&list).0, url, &source.url);
        found.map(Some).ok_or_else(|| io::Error::other("its checksum file has no line for it"))
    }

    pub(super) fn open<'b>(
        &'b self,
        source: &Source,
        progress: &'b Progress,
    ) -> io::Result<Box<dyn Read + 'b>> {
        self.get(&source.url, &source.headers, &self.size, progress)
    }

    fn get<'b>(
        &'b self,
        url: &Url,
        headers: &Headers,
        size: &'b ByteLimit<'b>,
        progress: &'b Progress,
    ) -> io::Result<Box<dyn Read + 'b>> {
        let response = self.client.get(url, headers).map_err(|error| self.explain(error))?;
        let is_asked_for = response.status() == 206 && headers.has("range");
        if response.status() != 200 && !is_asked_for {
            return Err(io::Error::other(format!(
                "the server answered {}",
                response.status_text()
            )));
        }
        let total = response.header("content-length").and_then(|it| it.parse().ok()).unwrap_or(0);
        size.after(total)?;
        progress.total.store(total, Ordering::Relaxed);
        // An object store sends a file that was stored so, whether or not that was asked for.
        let is_encoded =
            response.header("content-encoding") == Some("gzip") && !headers.has("accept-encoding");
        let body = Body { inner: response.into_body(), downloader: self, progress };
        Ok(match is_encoded {
            true => Box::new(size.limit(Compression::Gzip.decode(BufReader::new(body)))),
            false => Box::new(size.limit(body)),
        })
    }

    fn explain(&self, error: io::Error) -> io::Error {
        let tls_error = error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>());
        if let Some(rustls::Error::InvalidCertificate(cause)) = tls_error {
            io::Error::other(format!(
                "the server's certificate is not trusted ({cause}): add its authority to the \
                 system's roots, or set insecure = true"
            ))
        } else if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            io::Error::other(format!(
                "it takes over {}: raise http_read_timeout in client {{ artifact }}",
                format_duration(self.settings.http_timeout)
            ))
        } else if error.kind() == io::ErrorKind::UnexpectedEof {
            io::Error::other("the server closed the connection before the end")
        } else {
            error
        }
    }
}

struct Body<'a, R> {
    inner: R,
    downloader: &'a Downloader<'a>,
    progress: &'a Progress,
}

impl<R: Read> Read for Body<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer).map_err(|error| self.downloader.explain(error))?;
        self.progress.received.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }
}
