use std::{fmt, io};

/// The reason that a header could not be read, printed as one clause.
#[derive(Debug)]
pub struct Error(String);

impl Error {
    pub(crate) fn new(clause: impl Into<String>) -> Self {
        Self(clause.into())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self(format!("the header could not be read ({error})"))
    }
}
