//! `testbed demo`: follows a table under write load, runs a lookup, and compares the result with
//! the source.

use std::path::Path;
use std::time::{Duration, Instant};

use outrigger_testbed::{Client, Outrigger, Postgres, Version, run_command};

use crate::workload::{DEFAULT_SHAPE, Workload};

const LOOKUP_SQL: &str = "SELECT id, created_at, status, total FROM orders \
                      WHERE customer_id = 42 ORDER BY created_at DESC LIMIT 5";

#[derive(clap::Args)]
pub struct Options {
    /// Rows in the table
    #[arg(long, default_value_t = 200_000)]
    rows: u64,
    /// Stay up, under load, until Ctrl-C
    #[arg(long)]
    keep: bool,
}

pub async fn run(binary: &Path, options: Options) {
    let version = Version::find_newest_installed();
    let workload =
        Workload { shape: DEFAULT_SHAPE.into(), row_count: options.rows, transaction_count: 20 };
    println!(
        "Starting a throwaway Postgres {version} with {} orders under load.",
        workload.row_count
    );
    let postgres = Postgres::builder().with_version(version).start().await;
    workload.run_script(&postgres, "table.sql").await;
    workload.run_script(&postgres, "fill.sql").await;

    let indexes = workload.read_script("indexes.sql");
    let mut outrigger = Outrigger::new(binary, &postgres.get_url(), &indexes);
    let writer = postgres.connect_client().await;
    tokio::select! {
        () = run_write_loop(&writer, &workload) => {}
        () = run_demo_steps(&mut outrigger, &postgres, &indexes, options.keep) => {}
    }

    // Wait for the last write, so that both servers are queried in the same state.
    writer.run("SELECT").await;
    outrigger.assert_matches_source(&postgres, LOOKUP_SQL).await;
    println!("Postgres, which has no index for that lookup, gives the same rows. Cleaning up.");
    outrigger.terminate().await;
}

async fn run_write_loop(writer: &Client, workload: &Workload) {
    let churn = workload.read_script("churn.sql");
    loop {
        writer.run(&churn).await;
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

async fn run_demo_steps(
    outrigger: &mut Outrigger,
    postgres: &Postgres,
    indexes: &str,
    keep_running: bool,
) {
    println!("\n$ cat indexes.sql\n{indexes}");
    println!("$ outrigger run --source {} --indexes indexes.sql &", postgres.get_url());
    let started_at = Instant::now();
    outrigger.start_and_wait_until_ready().await;
    println!("Loaded and following after {:.1?}.", started_at.elapsed());

    println!("\n$ psql {} -c '{LOOKUP_SQL}'", outrigger.get_url());
    let mut psql = postgres.build_command("psql");
    psql.args(["-X", "-c", LOOKUP_SQL, &outrigger.get_url()]);
    print!("{}", run_command(psql).await.expect_success());

    println!("$ outrigger status\n{}", outrigger.run_cli(&["status"]).await.stdout);
    if keep_running {
        println!("Both are yours to try until Ctrl-C:");
        println!("  psql {}", postgres.get_url());
        println!("  psql {}", outrigger.get_url());
        println!("  outrigger status --watch --data-dir {}", outrigger.get_data_dir().display());
        std::future::pending().await
    }
}
