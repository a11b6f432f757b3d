//! A workload: the scripts of one shape's directory in `workloads/`. See the README there.

use std::fs::{self, File};
use std::path::Path;

use outrigger_testbed::{Postgres, TempDirectory, run_command};

const WORKLOADS_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/workloads");
pub const DEFAULT_SHAPE: &str = "orders";

pub struct Workload {
    pub shape: String,
    pub row_count: u64,
    pub transaction_count: u64,
}

impl Workload {
    pub fn list_shapes() -> Vec<String> {
        let entries =
            fs::read_dir(WORKLOADS_DIRECTORY).expect("`WORKLOADS_DIRECTORY` is readable").flatten();
        let directories = entries.filter(|entry| entry.path().is_dir());
        let mut shapes: Vec<_> =
            directories.flat_map(|directory| directory.file_name().into_string()).collect();
        shapes.sort();
        shapes
    }

    /// Reads the script `file` of this shape, or else of the default shape, and substitutes the
    /// size variables.
    pub fn read_script(&self, file: &str) -> String {
        let read =
            |shape| fs::read_to_string(Path::new(WORKLOADS_DIRECTORY).join(shape).join(file));
        let text = read(&*self.shape).or_else(|_| read(DEFAULT_SHAPE)).expect("a workload's file");
        text.replace(":rows", &self.row_count.to_string())
            .replace(":transactions", &self.transaction_count.to_string())
            .replace(":customers", &self.row_count.div_ceil(10).to_string())
    }

    /// Runs the script `file` as the application role. Its changes are in the cumulative statistics
    /// when this returns.
    pub async fn run_script(&self, postgres: &Postgres, file: &str) {
        let text = self.read_script(file);
        let script =
            format!("SET synchronous_commit = off;\n{text}\nSELECT pg_stat_force_next_flush();");
        let temp_directory = TempDirectory::new("psql");
        let script =
            File::open(temp_directory.write_file(file, script)).expect("the file just written");
        let mut psql = postgres.build_command("psql");
        psql.args(["-Xq", "-v", "ON_ERROR_STOP=1"]).current_dir(WORKLOADS_DIRECTORY).stdin(script);
        run_command(psql).await.expect_success();
    }
}
