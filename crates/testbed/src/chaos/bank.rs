//! The table `accounts`, whose balances always sum to zero, with its writers and its invariant
//! check.
//!
//! A lost, repeated or partially visible transaction changes the total or the number of accounts.

use std::cell::RefCell;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;

use super::ChaosReport;
use super::reconnect::connect_with_retry;
use crate::client::Rows;

const ACCOUNT_COUNT: i64 = 400;
const TRANSFER_INTERVAL: Duration = Duration::from_millis(40);

/// `memo` is stored out of line (TOAST), so pgoutput omits it from updates that leave it unchanged.
/// The memos together exceed one batch.
pub const SCHEMA: &str = "
    CREATE TABLE accounts (id int PRIMARY KEY, branch int, balance bigint, memo text);
    ALTER TABLE accounts ALTER memo SET STORAGE EXTERNAL;
    INSERT INTO accounts
        SELECT g, g % 10, 0, repeat(md5(g::text), 250) FROM generate_series(1, 400) g;";

pub const INDEXES: &str = "
    CREATE INDEX by_branch ON accounts (branch) INCLUDE (balance);
    CREATE INDEX by_balance ON accounts (balance);
    CREATE INDEX by_memo ON accounts (memo) WHERE branch = 0;";

/// Each lookup returns every balance: through `by_branch`, `by_balance` and the stored rows.
pub const LOOKUPS: [&str; 3] = [
    "SELECT balance, id FROM accounts WHERE branch >= 0",
    "SELECT balance, id FROM accounts WHERE balance > -1000000000",
    "SELECT balance, id FROM accounts WHERE id > -1000000000",
];

/// Commits random transfers forever, and reconnects after a connection loss.
pub async fn run_transfers(url: &str, seed: u64, report: &RefCell<ChaosReport>) {
    let rng = &mut SmallRng::seed_from_u64(seed);
    loop {
        let client = connect_with_retry(url).await;
        while !client.is_closed() {
            // Under REPEATABLE READ, a transfer fails instead of missing an account that was
            // concurrently deleted and reinserted.
            let transfer = format!(
                "BEGIN ISOLATION LEVEL REPEATABLE READ; {}; END",
                generate_transfer_sql(rng)
            );
            match client.batch_execute(&transfer).await {
                Ok(()) => report.borrow_mut().transfer_count += 1,
                Err(_) => _ = client.batch_execute("ROLLBACK").await,
            }
            sleep(TRANSFER_INTERVAL).await;
        }
    }
}

fn generate_transfer_sql(rng: &mut SmallRng) -> String {
    let [from, to, amount] = [(); 3].map(|()| rng.random_range(1..=ACCOUNT_COUNT));
    let extra_statement = match rng.random_range(0..100) {
        0 => {
            return format!(
                "LOCK accounts IN EXCLUSIVE MODE;
                 UPDATE accounts SET balance = balance + {amount} * (abs(id) % 2 * 2 - 1)"
            );
        }
        1..20 => "UPDATE accounts SET id = -id WHERE id IN (@, -@)",
        20..40 => "UPDATE accounts SET branch = (branch + 1) % 10 WHERE id IN (@, -@)",
        40..50 => {
            "WITH closed AS (DELETE FROM accounts WHERE id IN (@, -@) RETURNING *)
             INSERT INTO accounts SELECT -id, branch, balance, reverse(memo) FROM closed"
        }
        _ => "",
    };
    format!(
        "UPDATE accounts SET balance = balance - {amount} WHERE id IN ({from}, -{from}); {};
         UPDATE accounts SET balance = balance + {amount} WHERE id IN ({to}, -{to})",
        extra_statement.replace('@', &from.to_string())
    )
}

pub fn check_balances(rows: &Rows) -> Option<String> {
    let parse_number = |value: &Option<String>| value.as_deref()?.parse::<i64>().ok();
    let total: Option<i64> = rows.iter().map(|row| parse_number(&row[0])).sum();
    let mut ids: Vec<_> = rows.iter().map(|row| parse_number(&row[1]).map(i64::abs)).collect();
    ids.sort_unstable();
    let is_consistent = total == Some(0) && ids.into_iter().eq((1..=ACCOUNT_COUNT).map(Some));
    (!is_consistent).then(|| format!("{} accounts with a total of {total:?}", rows.len()))
}
