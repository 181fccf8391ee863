//! Requests for one address: their ranges, their retries, and what the replies say (RFC 9110).

use std::io::{self, Read};
use std::ops::Range;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::Duration;

use ureq::http::{Response, StatusCode, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, ResponseExt};

use super::content_range;

/// How long a server may be silent.
const PATIENCE: Duration = Duration::from_secs(15);
/// The waits before a request is made again, unless the server asks for longer.
const PAUSES_MS: [u64; 4] = [100, 300, 900, 2000];
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// The HTTP agent. All inputs share its connections.
static AGENT: LazyLock<Agent> = LazyLock::new(|| {
    let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
    #[cfg(any(windows, target_os = "macos"))]
    let tls = tls.provider(ureq::tls::TlsProvider::NativeTls);
    #[cfg(not(any(windows, target_os = "macos")))]
    #[allow(deprecated, reason = "the other provider adds minutes of C to every installation")]
    let tls =
        tls.unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
    Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("htscope/", env!("CARGO_PKG_VERSION")))
        .accept_encoding("identity")
        .http_status_as_error(false)
        .max_idle_connections(32)
        .max_idle_connections_per_host(32)
        .timeout_resolve(Some(PATIENCE))
        .timeout_connect(Some(PATIENCE))
        .timeout_recv_response(Some(PATIENCE))
        .timeout_per_read(Some(PATIENCE))
        .build()
        .new_agent()
});

pub struct Client {
    address: String,
    /// The URI that the address's redirects last led to. It can expire, so a retry starts from the
    /// address again.
    redirected: Mutex<Option<Uri>>,
}

/// A reply with all of the file or a part of it.
pub struct Reply(Response<Body>);

/// The facts that tell one version of a remote file from another.
pub struct Version {
    pub length: u64,
    tag: Option<String>,
    modified: Option<String>,
    /// Whether the file has no ETag and was modified in the same second as the reply, so that a further
    /// change might not show.
    pub is_too_fresh: bool,
}

pub struct Fault {
    cause: String,
    /// The wait that the server asks for before a retry. `None` if a retry would not help.
    retry_after: Option<Duration>,
}

impl Client {
    pub fn new(address: &str) -> Self {
        Self { address: address.replace(' ', "%20"), redirected: Mutex::default() }
    }

    /// Requests a range, or the whole file, and passes the reply to `take`. Retries after a temporary
    /// fault, whether in the request or in `take`.
    pub fn with_retries<T>(
        &self,
        range: Option<Range<u64>>,
        mut take: impl FnMut(Reply) -> Result<T, Fault>,
    ) -> io::Result<T> {
        let redirected = || self.redirected.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut pauses, mut known) =
            (PAUSES_MS.into_iter().map(Duration::from_millis), redirected().clone());
        loop {
            let has_shortcut = known.is_some();
            let fault = match self.ask(known.take(), range.clone()) {
                Ok(reply) => {
                    *redirected() =
                        Some(reply.0.get_uri().clone()).filter(|it| *it != *self.address);
                    match take(reply) {
                        Ok(taken) => return Ok(taken),
                        Err(fault) => fault,
                    }
                }
                Err(fault) if has_shortcut => {
                    Fault { retry_after: fault.retry_after.or(Some(Duration::ZERO)), ..fault }
                }
                Err(fault) => fault,
            };
            match (fault.retry_after, pauses.next()) {
                (Some(asked), Some(pause)) => std::thread::sleep(asked.clamp(pause, LONGEST_PAUSE)),
                (Some(_), None) => {
                    return Err(io::Error::other(format!(
                        "{}, in {} tries",
                        fault.cause,
                        PAUSES_MS.len() + 1
                    )));
                }
                (None, _) => return Err(io::Error::other(fault.cause)),
            }
        }
    }

    fn ask(&self, known: Option<Uri>, range: Option<Range<u64>>) -> Result<Reply, Fault> {
        let mut request = known.map_or_else(|| AGENT.get(&self.address), |uri| AGENT.get(uri));
        if let Some(Range { start, end }) = range {
            request = request.header("Range", format!("bytes={start}-{}", end - 1));
        }
        let reply = Reply(request.call()?);
        let status = reply.0.status();
        let cause = format!("the server answers {status}");
        match status.as_u16() {
            200 | 206 if reply.header("Content-Encoding").is_some_and(|it| it != "identity") => {
                Err(Fault::lasting("the server compresses the file, although it was asked not to"))
            }
            200 | 206 => Ok(reply),
            408 | 425 | 429 | 500 | 502..=504 => {
                let seconds = reply.header("Retry-After").and_then(|it| it.parse().ok());
                Err(Fault { cause, retry_after: Some(Duration::from_secs(seconds.unwrap_or(0))) })
            }
            416 => Err(Fault::lasting("the file is empty, or has become shorter")),
            _ => Err(Fault::lasting(cause)),
        }
    }
}

impl Reply {
    /// The range that the reply holds, and the file's version. `None` if the reply is the whole file.
    pub fn part(&self) -> Result<Option<(Range<u64>, Version)>, Fault> {
        if self.0.status() != StatusCode::PARTIAL_CONTENT {
            return Ok(None);
        }
        let (part, length) = self
            .header("Content-Range")
            .and_then(content_range::parse)
            .ok_or_else(Fault::wrong_range)?;
        let (tag, modified) = (self.header("ETag"), self.header("Last-Modified"));
        let is_too_fresh = tag.is_none() && modified.is_some() && modified == self.header("Date");
        let (tag, modified) = (tag.map(String::from), modified.map(String::from));
        Ok(Some((part, Version { length, tag, modified, is_too_fresh })))
    }

    pub fn into_body(self) -> impl Read {
        self.0.into_body().into_reader()
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.0.headers().get(name)?.to_str().ok()
    }
}

impl Version {
    pub fn shows_changes(&self) -> bool {
        self.tag.is_some() || self.modified.is_some() && !self.is_too_fresh
    }

    /// Mirrors of one file have the same ETag but may differ in their modification time, so the time is
    /// compared only if there is no ETag.
    pub fn is_same(&self, first: &Self) -> bool {
        (self.length, &self.tag) == (first.length, &first.tag)
            && (self.tag.is_some() || self.modified == first.modified)
    }
}

impl Fault {
    pub fn lasting(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), retry_after: None }
    }

    pub fn wrong_range() -> Self {
        Self::lasting("the server has sent other bytes than were asked for")
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            // An untrusted certificate is reported with this kind of error.
            io::ErrorKind::InvalidData => Self::lasting(error.to_string()),
            io::ErrorKind::UnexpectedEof => {
                Self { cause: "the reply was cut short".into(), retry_after: Some(Duration::ZERO) }
            }
            _ => Self { cause: error.to_string(), retry_after: Some(Duration::ZERO) },
        }
    }
}

impl From<ureq::Error> for Fault {
    fn from(error: ureq::Error) -> Self {
        use ureq::Error::{BadUri, ConnectionFailed, Http, Io, Protocol, Timeout};
        match error {
            Io(error) => error.into(),
            Timeout(_) | ConnectionFailed | Protocol(_) => io::Error::other(error).into(),
            // ureq's messages for these errors would repeat the address, with any secret in it.
            BadUri(_) | Http(_) => Self::lasting("it is not a valid address"),
            _ => Self::lasting(error.to_string()),
        }
    }
}
