//! Turning one rank's failure into every rank's.

use biloba_core::{Error, ErrorKind, Result};

use super::{Communicator, ReduceOp};

impl Communicator {
    /// Returns `result` if it is `Ok` on every rank. Otherwise every rank gets the error of the
    /// lowest rank that has one. Collective: one small all-reduce when all is well.
    pub fn agree<R>(&self, result: Result<R>) -> Result<R> {
        self.share_first_error(result.as_ref().err())?;
        result
    }

    fn share_first_error(&self, error: Option<&Error>) -> Result<()> {
        let mut first = [if error.is_some() { self.rank() } else { self.size() } as i32];
        self.all_reduce_in_place(&mut first, ReduceOp::Min)?;
        let first = first[0] as usize;
        if first == self.size() {
            return Ok(());
        }
        let encode = |error: &Error| format!("{} {error}", <&str>::from(error.kind()));
        let bytes =
            self.broadcast_vec(error.map(encode).unwrap_or_default().into_bytes(), first)?;
        let text = String::from_utf8_lossy(&bytes);
        let (kind, message) = text.split_once(' ').unwrap_or_default();
        Err(Error::new(kind.parse().unwrap_or(ErrorKind::Communication), message))
    }
}
