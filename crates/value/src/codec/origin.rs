//! The origin of a value, which decides what a codec accepts.

use crate::Zone;

/// The source can store and send some values that it would reject as input.
#[derive(Clone, Copy)]
pub(crate) enum ValueOrigin<'a> {
    Source,
    /// Has the session's time zone, if it is known.
    Client(Option<&'a Zone>),
}
