//! The format of *dirty rows*: the rows of a loading leaf generation that the stream has changed.
//!
//! ```text
//! keyspace, generation id, 00, row id -> (empty)   the stored row, or its absence, is correct
//!                                     -> xid, row  the row has cells that are not known yet
//! keyspace, generation id, 01, row id -> (empty)   a flag: the row is or was incomplete
//! ```
//!
//! The flags let a load find its incomplete rows without scanning all dirty rows.

use std::ops::Range;

use outrigger_index::ids::{GenerationId, KeyspaceId};
use outrigger_index::row::CorruptionError;
use outrigger_index::writes::Writes;
use outrigger_pg::position::Xid;

use super::batch::RowState;

const KIND_DIRTY_ROW: u8 = 0;
const KIND_INCOMPLETE_FLAG: u8 = 1;
/// The offset of the `KIND_*` byte in a key.
const KIND_OFFSET: usize = 8;

fn build_prefix(keyspace: KeyspaceId, generation_id: GenerationId, kind: u8) -> Vec<u8> {
    [&keyspace.to_prefix()[..], &generation_id.to_suffix(), &[kind]].concat()
}

/// The dirty row key for the row that is stored under `row_key`.
pub fn build_key(keyspace: KeyspaceId, generation_id: GenerationId, row_key: &[u8]) -> Vec<u8> {
    [&build_prefix(keyspace, generation_id, KIND_DIRTY_ROW), &row_key[KeyspaceId::PREFIX_LEN..]]
        .concat()
}

pub fn write_entry(mut key: Vec<u8>, state: RowState<&[u8]>, out: &mut Writes) {
    let RowState::Incomplete { row, since_xid } = state else { return out.put(&key, &[]) };
    out.put(&key, &[&since_xid.0.to_be_bytes(), row].concat());
    key[KIND_OFFSET] = KIND_INCOMPLETE_FLAG;
    out.put(&key, &[]);
}

pub fn get_flag_range(keyspace: KeyspaceId, generation_id: GenerationId) -> Range<Vec<u8>> {
    build_prefix(keyspace, generation_id, KIND_INCOMPLETE_FLAG)
        ..build_prefix(keyspace, generation_id, KIND_INCOMPLETE_FLAG + 1)
}

/// Converts the key of an incomplete flag to the key of its dirty row.
pub fn get_key_from_flag(flag: &[u8]) -> Vec<u8> {
    let mut key = flag.to_vec();
    key[KIND_OFFSET] = KIND_DIRTY_ROW;
    key
}

/// Decodes the `value` of a dirty row. Returns the row and its `since_xid` if it is incomplete.
pub fn decode_incomplete_row(value: &[u8]) -> Result<Option<(&[u8], Xid)>, CorruptionError> {
    if value.is_empty() {
        return Ok(None);
    }
    let (since_xid, row) = value.split_first_chunk().ok_or(CorruptionError::Framing)?;
    Ok(Some((row, Xid(u32::from_be_bytes(*since_xid)))))
}
