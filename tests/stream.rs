//! Tests how the follower applies the replication stream: WAL positions, row changes, row keys,
//! table kinds, column values, and recovery after the process is killed.

mod changes;
mod keys;
mod kills;
mod large_values;
mod messages;
mod positions;
mod refusals;
mod tables;
mod unusual_values;
mod values;

/// Selects every row of `t` whose `v` is not NULL, through the index `t_v`.
const ALL_BY_V: &str = "SELECT id, v FROM t WHERE v IS NOT NULL";
/// Selects every stored row of `t` with a non-negative `id`, in row key order.
const ALL_BY_ID: &str = "SELECT id, v FROM t WHERE id >= 0 ORDER BY id";
