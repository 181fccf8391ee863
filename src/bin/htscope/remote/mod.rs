//! Inputs that are `http` or `https` addresses, read by range.

mod client;
mod content_range;

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use htscope::{Error, ErrorKind, ReadRanges, Result};

use self::client::{Client, Fault, Reply, Version};
use crate::job::JOB;
use crate::{console, threads};

/// About what a link of 100 Mbit/s carries in 20 ms.
pub const BYTES_PER_ROUND_TRIP: u64 = 256 << 10;
/// The first request asks for this much, which holds most files' headers.
const START_BYTES: u64 = BYTES_PER_ROUND_TRIP / 2;
/// A longer range is split, so that it comes over several connections and a fault costs little.
const LONGEST_REQUEST: usize = 8 << 20;
const CONNECTIONS: usize = 8;

/// Clones share the connections.
#[derive(Clone)]
pub struct Remote(Arc<Access>);

enum Access {
    ByRange {
        client: Box<Client>,
        version: Version,
        start: Vec<u8>,
    },
    /// All of it has been downloaded, into a file without a name.
    Downloaded(File),
}

/// Whether the path is an `http` or `https` address. If a local file has that very name, it is not.
pub fn is_address(path: &Path) -> bool {
    let name = path.as_os_str().as_encoded_bytes();
    let starts = |scheme: &str| {
        name.get(..scheme.len()).is_some_and(|it| it.eq_ignore_ascii_case(scheme.as_bytes()))
    };
    (starts("http://") || starts("https://")) && !path.exists()
}

/// An input's name for messages, profiles and outputs. An address is shown without its password and
/// query, which can be secrets.
pub fn shown(path: &Path) -> Cow<'_, Path> {
    let Some((scheme, rest)) =
        path.to_str().filter(|_| is_address(path)).and_then(|it| it.split_once("://"))
    else {
        return path.into();
    };
    let rest = rest.split(['?', '#']).next().unwrap_or_default();
    let user_end = rest.split('/').next().and_then(|host| host.rfind('@')).map_or(0, |at| at + 1);
    Cow::Owned(format!("{scheme}://{}", &rest[user_end..]).into())
}

impl Remote {
    /// `None` unless the path is an address.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        if !is_address(path) {
            return Ok(None);
        }
        let access = Access::open(path).map_err(|fault| {
            Error::new(
                ErrorKind::Io,
                format!("cannot read the address: {fault}"),
                "check the address, the network and the server",
            )
        })?;
        Ok(Some(Self(Arc::new(access))))
    }

    pub fn len(&self) -> u64 {
        self.length().unwrap_or(0)
    }

    /// Enough to tell what the file is.
    pub fn start(&self) -> io::Result<Vec<u8>> {
        let mut start = vec![0; self.len().min(htscope::FileOptions::START_BYTES) as usize];
        self.read_range(0, &mut start).map(|()| start)
    }
}

impl Access {
    fn open(path: &Path) -> io::Result<Self> {
        let client = Client::new(&path.to_string_lossy());
        let mut first = Self::first_reply(&client)?;
        // Another change within the same second would not show in a file's time (RFC 9110, 8.8.2.2).
        if matches!(&first, Some((version, _)) if version.is_too_fresh) {
            std::thread::sleep(Duration::from_millis(1100));
            first = Self::first_reply(&client)?;
        }
        match first {
            Some((version, start))
                if version.shows_changes() || start.len() as u64 == version.length =>
            {
                Ok(Self::ByRange { client: client.into(), version, start })
            }
            first => {
                let lack = if first.is_some() {
                    "would not tell if the file changed"
                } else {
                    "does not serve ranges"
                };
                console::notice(format_args!(
                    "{}: the server {lack}, so all of the file is downloaded",
                    shown(path).display()
                ));
                client.with_retries(None, download).map(Self::Downloaded)
            }
        }
    }

    /// `None` if the server ignores the range.
    fn first_reply(client: &Client) -> io::Result<Option<(Version, Vec<u8>)>> {
        client.with_retries(Some(0..START_BYTES), |reply| {
            let Some((range, version)) = reply.part()? else { return Ok(None) };
            if range.start != 0 || range.end > START_BYTES {
                return Err(Fault::wrong_range());
            }
            let mut start = vec![0; range.end as usize];
            reply.into_body().read_exact(&mut start)?;
            JOB.count_bytes(start.len() as u64, 0);
            Ok(Some((version, start)))
        })
    }
}

fn download(reply: Reply) -> std::result::Result<File, Fault> {
    if reply.part()?.is_some() {
        return Err(Fault::wrong_range());
    }
    let unstorable =
        |error| Fault::lasting(format!("there is no room for a temporary file ({error})"));
    let (mut file, mut body) = (tempfile::tempfile().map_err(unstorable)?, reply.into_body());
    match io::copy(&mut body, &mut file) {
        Err(error) if error.kind() == io::ErrorKind::StorageFull => return Err(unstorable(error)),
        copied => copied?,
    };
    JOB.count_bytes(file.stream_position()?, 0);
    Ok(file)
}

/// Fills `buffer` with the bytes from `offset` on. If the server sends less than was asked for, it is
/// asked for the rest.
fn fill(
    client: &Client,
    version: &Version,
    mut offset: u64,
    mut buffer: &mut [u8],
) -> io::Result<()> {
    while !buffer.is_empty() {
        let end = offset + buffer.len() as u64;
        let count = client.with_retries(Some(offset..end), |reply| match reply.part()? {
            Some((_, own)) if !own.is_same(version) => {
                Err(Fault::lasting("it has changed since it was opened"))
            }
            Some((range, _))
                if range.start == offset && (offset + 1..=end).contains(&range.end) =>
            {
                let count = (range.end - offset) as usize;
                reply.into_body().read_exact(&mut buffer[..count])?;
                Ok(count)
            }
            _ => Err(Fault::wrong_range()),
        })?;
        JOB.count_bytes(count as u64, 0);
        (offset, buffer) = (offset + count as u64, &mut buffer[count..]);
    }
    Ok(())
}

impl ReadRanges for Remote {
    fn length(&self) -> io::Result<u64> {
        match &*self.0 {
            Access::ByRange { version, .. } => Ok(version.length),
            Access::Downloaded(file) => file.length(),
        }
    }

    fn read_range(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read_ranges(&mut [(offset, buffer)])
    }

    fn read_ranges(&self, ranges: &mut [(u64, &mut [u8])]) -> io::Result<()> {
        let (client, version, start) = match &*self.0 {
            Access::ByRange { client, version, start } => (client, version, start),
            Access::Downloaded(file) => return file.read_ranges(ranges),
        };
        let mut requests = Vec::new();
        for (offset, buffer) in ranges {
            let at_hand = start.get(*offset as usize..).unwrap_or_default();
            let (known, rest) = buffer.split_at_mut(at_hand.len().min(buffer.len()));
            known.copy_from_slice(&at_hand[..known.len()]);
            let offsets = (*offset + known.len() as u64..).step_by(LONGEST_REQUEST);
            requests.extend(offsets.zip(rest.chunks_mut(LONGEST_REQUEST)));
        }
        let (helpers, waiting) =
            (requests.len().min(CONNECTIONS).saturating_sub(1), Mutex::new(requests));
        let waiting = || waiting.lock().unwrap_or_else(PoisonError::into_inner);
        let next = || waiting().pop();
        let work = || {
            let mut requests = std::iter::from_fn(next);
            requests
                .try_for_each(|(offset, buffer)| fill(client, version, offset, buffer))
                .inspect_err(|_| waiting().clear())
        };
        std::thread::scope(|scope| {
            // If a thread cannot start, the others take over its requests.
            let helpers = Vec::from_iter((0..helpers).flat_map(|_| threads::spawn(scope, work)));
            let join = |helper: std::thread::ScopedJoinHandle<_>| {
                helper.join().unwrap_or_else(|it| std::panic::resume_unwind(it))
            };
            work().and(helpers.into_iter().try_for_each(join))
        })
    }

    fn bytes_per_round_trip(&self) -> u64 {
        match &*self.0 {
            Access::ByRange { .. } => BYTES_PER_ROUND_TRIP,
            Access::Downloaded(file) => file.bytes_per_round_trip(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passwords_and_queries_are_not_shown() {
        for (given, wanted) in [
            ("https://me:p@ss@example.org/a@b/c.jph?key=secret#x", "https://example.org/a@b/c.jph"),
            ("HTTP://example.org/c.jph", "HTTP://example.org/c.jph"),
            ("a?b.jph", "a?b.jph"),
        ] {
            assert_eq!(shown(Path::new(given)).as_os_str(), wanted);
        }
    }
}
