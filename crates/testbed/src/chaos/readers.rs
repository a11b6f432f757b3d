//! Clients that send lookups continuously, and check every result.

use std::cell::RefCell;
use std::time::Duration;

use tokio::time::sleep;
use tokio_postgres::Error;

use super::marks::{self, VersionOracle};
use super::reconnect::connect_with_retry;
use super::{ChaosReport, bank};
use crate::client::{Rows, describe_error};
use crate::outrigger::Outrigger;
use crate::wait::wait_until_ok;

const STRONG_SETTING: &str = "consistency = 'strong'";
/// The session setting of each reader.
pub const SETTINGS: [&str; 3] =
    ["consistency = 'bounded'", STRONG_SETTING, "max_staleness = 'off'"];

const LOOKUP_INTERVAL: Duration = Duration::from_millis(25);
/// A lookup of all `accounts` costs as much as many lookups of `marks`.
const MARK_LOOKUPS_PER_BANK_LOOKUP: usize = 4;

/// Sends and checks lookups forever under the session `setting`, and records them in `report`.
pub async fn run_reader(
    url: &str,
    setting: &str,
    oracle: &VersionOracle,
    report: &RefCell<ChaosReport>,
) {
    let record = |lookup: &str, result: Result<Option<String>, Error>| {
        let is_success = result.is_ok();
        let violation = result.unwrap_or_else(|error| check_error(&error));
        report.borrow_mut().record_lookup(
            is_success,
            violation.map(|reason| format!("{setting}: {lookup}: {reason}")),
        );
    };
    loop {
        let client = connect_with_retry(url).await;
        // This fails only if the connection is lost.
        let _ = client.batch_execute(&format!("SET outrigger.{setting}")).await;
        for lookup in bank::LOOKUPS.iter().cycle().take_while(|_| !client.is_closed()) {
            record(
                lookup,
                client.try_query_rows(lookup).await.map(|rows| bank::check_balances(&rows)),
            );
            for _ in 0..MARK_LOOKUPS_PER_BANK_LOOKUP {
                let start = oracle.start_lookup(setting == STRONG_SETTING);
                let result = client.try_query_rows(marks::LOOKUP).await;
                record(marks::LOOKUP, result.map(|rows| oracle.check_result(&start, &rows)));
                if client.is_closed() {
                    break;
                }
                sleep(LOOKUP_INTERVAL).await;
            }
        }
    }
}

/// Describes `error`, unless it is a lost connection or an error that is expected during a fault.
fn check_error(error: &Error) -> Option<String> {
    const EXPECTED_SQLSTATES: [&str; 5] = ["40001", "55000", "53000", "57014", "57P01"];
    let db_error = error.as_db_error()?;
    let is_expected = EXPECTED_SQLSTATES.contains(&db_error.code().code())
        || db_error.message().starts_with("the store failed");
    (!is_expected).then(|| describe_error(error))
}

/// Retries `lookup` as a strong read, and returns the first result. The follower may restart by
/// itself meanwhile.
pub async fn fetch_strong_rows(outrigger: &Outrigger, lookup: &str) -> Rows {
    wait_until_ok(lookup, async || {
        assert!(outrigger.is_running(), "outrigger has exited");
        let fetch = async {
            let client = outrigger.try_connect().await?;
            client.batch_execute(&format!("SET outrigger.{STRONG_SETTING}")).await?;
            client.try_query_rows(lookup).await
        };
        fetch.await.map_err(|error| describe_error(&error))
    })
    .await
}
