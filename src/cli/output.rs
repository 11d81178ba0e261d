//! What commands print. A reader that goes away, as `head` does, cuts no work short and changes no verdict.

use std::fmt::{self, Display};
use std::io::{self, ErrorKind, Write};

/// Nobody reads the progress of a command that only waits, so it has ended without a verdict.
#[derive(Debug)]
pub struct Unread;

impl Display for Unread {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("standard output is closed")
    }
}

impl std::error::Error for Unread {}

/// Whether anybody still reads standard output.
#[derive(PartialEq)]
pub enum Reader {
    Present,
    Gone,
}

pub fn print(text: impl AsRef<[u8]>) -> io::Result<Reader> {
    match io::stdout().write_all(text.as_ref()) {
        Ok(()) => Ok(Reader::Present),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(Reader::Gone),
        Err(error) => Err(error),
    }
}

/// One line, whether or not it is read.
pub fn say(line: impl Display) -> io::Result<()> {
    print(format!("{line}\n")).map(drop)
}

/// Called by a command that is about to wait for more to say.
pub fn ensure_read(reader: &Reader) -> Result<(), Unread> {
    match reader {
        Reader::Present => Ok(()),
        Reader::Gone => Err(Unread),
    }
}

/// One line on standard error. If that fails, there is nowhere left to say so.
pub fn remark(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}
