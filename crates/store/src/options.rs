//! The RocksDB options of the store and of ingested files, including their memory limits.

use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, Cache, DBCompressionType, Env, Error, LogLevel, Options,
};

use crate::{descriptors, disk};

/// Options for which the `rocksdb` crate has no setter. Preallocated space would count as disk
/// usage, and SST files should not contain the host name.
const BASE_OPTION_STRING: &str =
    "allow_fallocate=false;db_host_id=;memtable_op_scan_flush_trigger=20000";

/// RocksDB's default block size. HyperClockCache is faster when it is given its entry size.
const BLOCK_BYTES: usize = 4 << 10;

/// Assigns 3/8 of `memory_bytes` to the block cache, and 1/8 to the memtables. `free_bytes` is the
/// free space on the disk.
pub fn create_store_options(memory_bytes: usize, free_bytes: u64) -> Result<Options, Error> {
    let mut table_options = create_table_options(true);
    table_options.set_block_cache(&Cache::new_hyper_clock_cache(memory_bytes / 8 * 3, BLOCK_BYTES));
    // Index and filter blocks grow with the data, so they are charged to the block cache.
    table_options.set_cache_index_and_filter_blocks(true);
    table_options.set_pin_top_level_index_and_filter(true);

    // Recovery keeps the replayed WAL in the memtable if the disk may lack the space for a flush.
    let recovery_option =
        format!("avoid_flush_during_recovery={}", free_bytes < memory_bytes as u64 / 8);
    let mut options = create_base_options(&table_options, &recovery_option)?;
    options.create_if_missing(true);
    // `CompactionScheduler` enables compactions once there is space. After a compaction has filled
    // the disk, RocksDB refuses even those that would free space.
    options.set_disable_auto_compactions(free_bytes < disk::MIN_FREE_BYTES);
    options.set_max_open_files(descriptors::get_max_open_files());
    // Each shard of the table cache rounds its share of `max_open_files` up, so use few shards.
    options.set_table_cache_num_shard_bits(3);
    options.set_write_buffer_size(memory_bytes / 16);
    options.set_max_write_buffer_number(2);
    options.set_allow_concurrent_memtable_write(false);
    // Nearly every row that is read exists, so the last level needs no Bloom filter.
    options.set_optimize_filters_for_hits(true);
    // A large batch reads blocks in order, with gaps, which the kernel's read-ahead serves well.
    options.set_advise_random_on_open(false);

    // Compaction runs at low CPU priority, except on a full disk: the stream then waits for it to
    // free space, so a busy machine must not starve it. The priority cannot be raised later.
    if free_bytes >= disk::MIN_FREE_BYTES {
        let mut background_env = Env::new()?;
        background_env.lower_thread_pool_cpu_priority();
        options.set_env(&background_env);
    }
    // Each file in level 0 slows every lookup, so compaction starts as soon as a core is free.
    // Until then many files are allowed: each ingestion adds several, which rarely overlap.
    options.set_level_zero_file_num_compaction_trigger(2);
    options.set_level_zero_slowdown_writes_trigger(400);
    options.set_level_zero_stop_writes_trigger(800);
    options.set_max_bytes_for_level_base(64 << 20);
    // A table that is used as a queue leaves runs of tombstones, which lookups must skip.
    options.add_compact_on_deletion_collector_factory(20_000, 18_000, 0.0);

    options.set_skip_stats_update_on_db_open(true);
    options.set_log_level(LogLevel::Error);
    options.set_stats_dump_period_sec(0);
    options.set_keep_log_file_num(2);
    options.set_max_log_file_size(4 << 20);
    options.set_max_manifest_file_size(16 << 20);
    Ok(options)
}

/// The options for SST files that are written for ingestion.
pub fn create_file_options() -> Result<Options, Error> {
    create_base_options(&create_table_options(true), "")
}

/// The options for ingested SST files of index entries. Entries are only read by range scans, so
/// they need no Bloom filter. The files are uncompressed: unless the keys are monotonically
/// increasing, they overlap, so compaction soon rewrites and compresses them.
pub fn create_index_file_options() -> Result<Options, Error> {
    let mut options = create_base_options(&create_table_options(false), "")?;
    options.set_compression_type(DBCompressionType::None);
    Ok(options)
}

fn create_table_options(has_bloom_filter: bool) -> BlockBasedOptions {
    let mut table_options = BlockBasedOptions::default();
    table_options.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
    if has_bloom_filter {
        table_options.set_bloom_filter(10.0, false);
        table_options.set_partition_filters(true);
    }
    table_options
}

fn create_base_options(
    table_options: &BlockBasedOptions,
    extra_options: &str,
) -> Result<Options, Error> {
    let mut options = Options::default()
        .get_options_from_string(format!("{BASE_OPTION_STRING};{extra_options}"))?;
    options.set_block_based_table_factory(table_options);
    options.set_compression_type(DBCompressionType::Lz4);
    Ok(options)
}
