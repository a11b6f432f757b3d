//! The source's time zone rules: their stored records, and the queue through which a lookup asks
//! the follower to measure a zone.
//!
//! ```text
//! 00 00 00 00 'z' name  ->  initial offset (i32), then (instant (i64), offset (i32)) for each
//!                           transition, all big-endian
//! ```
//!
//! The records are a cache: a missing or malformed one is measured again.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;

use outrigger_value::{NamedZone, ZoneRegistry, ZoneRules};
use parking_lot::Mutex;
use rocksdb::WriteBatch;
use tokio::sync::{Notify, oneshot};

use crate::{Direction, Store, StoreError};

const KEY_PREFIX: &[u8] = b"\0\0\0\0z";
const KEY_RANGE_END: &[u8] = b"\0\0\0\0{";

#[derive(Default)]
pub struct TimeZones {
    registry: Arc<ZoneRegistry>,
    /// `None` while the follower is not connected.
    requests: Mutex<Option<VecDeque<ZoneRequest>>>,
    request_notify: Notify,
}

/// The zone to measure, and the sender for the cause of a failure. Dropping the sender wakes the
/// lookup.
type ZoneRequest = (Arc<NamedZone>, oneshot::Sender<String>);

#[derive(Debug, thiserror::Error)]
pub enum ZoneUnavailable {
    #[error("the source does not know it")]
    Unknown,
    #[error("its rules have not been read from the source yet, and the source is disconnected")]
    Disconnected,
    #[error("its rules could not be read from the source: {0}")]
    MeasurementFailed(String),
}

impl TimeZones {
    pub fn get_registry(&self) -> &Arc<ZoneRegistry> {
        &self.registry
    }

    /// Waits for the follower to measure `zone`. If it cannot, an earlier measurement suffices.
    pub async fn wait_for_rules(&self, zone: &Arc<NamedZone>) -> Result<(), ZoneUnavailable> {
        let (sender, receiver) = oneshot::channel();
        // Without a queue, this drops `sender`.
        let request = (Arc::clone(zone), sender);
        _ = self.requests.lock().as_mut().map(|requests| requests.push_back(request));
        self.request_notify.notify_waiters();
        match receiver.await {
            _ if zone.get_rules().is_some() => Ok(()),
            Ok(cause) => Err(ZoneUnavailable::MeasurementFailed(cause)),
            Err(_) if zone.was_measured() => Err(ZoneUnavailable::Unknown),
            Err(_) => Err(ZoneUnavailable::Disconnected),
        }
    }

    /// Called by the follower. A new connection may be to a server with other rules, so each zone
    /// is measured again before its next use. With no connection, the last measurement applies.
    pub fn set_connected(&self, is_connected: bool) {
        let mut requests = self.requests.lock();
        self.registry.list_zones().iter().for_each(|zone| zone.set_outdated(is_connected));
        *requests = is_connected.then(VecDeque::new);
    }

    /// Called by the follower. Waits for a request, and returns the oldest.
    pub async fn receive_request(&self) -> ZoneRequest {
        loop {
            let request_notification = pin!(self.request_notify.notified());
            if let Some(request) = self.requests.lock().as_mut().and_then(VecDeque::pop_front) {
                return request;
            }
            request_notification.await;
        }
    }
}

impl Store {
    pub fn load_time_zones(&self, registry: &ZoneRegistry) -> Result<(), StoreError> {
        let keys = KEY_PREFIX.to_vec()..KEY_RANGE_END.to_vec();
        let mut records = self.get_auxiliary_view().scan(keys, Direction::Forward);
        while let Some((key, record)) = records.next()? {
            if let Ok(name) = str::from_utf8(&key[KEY_PREFIX.len()..])
                && let Some(rules) = decode_rules(record)
            {
                registry.register_zone(name).set_rules(Some(rules));
            }
        }
        Ok(())
    }

    /// Stores the rules of `zone` unless they are stored already. The store must have a checkpoint.
    pub fn save_time_zone(&self, zone: &NamedZone) -> Result<(), StoreError> {
        let (db, key) = (&self.0.db, [KEY_PREFIX, zone.get_name().as_bytes()].concat());
        let record = zone.get_rules().map(encode_rules);
        let mut batch = WriteBatch::default();
        match record {
            _ if db.get(&key).map_err(|error| db.record_error(error))? == record => return Ok(()),
            Some(record) => batch.put(key, record),
            None => batch.delete(key),
        }
        db.write_chained(batch)
    }
}

fn encode_rules(rules: &ZoneRules) -> Vec<u8> {
    let mut record = rules.initial_offset.to_be_bytes().to_vec();
    for (instant, offset) in &rules.transitions {
        record.extend(instant.to_be_bytes());
        record.extend(offset.to_be_bytes());
    }
    record
}

fn decode_rules(record: &[u8]) -> Option<ZoneRules> {
    let (initial_offset, rest) = record.split_first_chunk()?;
    let (transitions, []) = rest.as_chunks::<12>() else { return None };
    let decode_transition = |bytes: &[u8; 12]| {
        Some((i64::from_be_bytes(*bytes.first_chunk()?), i32::from_be_bytes(*bytes.last_chunk()?)))
    };
    Some(ZoneRules {
        initial_offset: i32::from_be_bytes(*initial_offset),
        transitions: transitions.iter().map(decode_transition).collect::<Option<_>>()?,
    })
}
