-- Every index of a user table. A partitioned index is one row, with the sums over its leaves. This
-- recurses over pg_inherits, because pg_partition_tree would hold a lock on every leaf.
WITH RECURSIVE top AS (
    SELECT i.*, c.relname AS name, c.relam, n.nspname AS schema, t.relname AS table_name
    FROM pg_index i
    JOIN pg_class c ON c.oid = i.indexrelid AND NOT c.relispartition
    JOIN pg_class t ON t.oid = i.indrelid AND t.relkind IN ('r', 'p') AND t.relpersistence <> 't'
    JOIN pg_namespace n ON n.oid = t.relnamespace
    WHERE n.nspname NOT IN ('pg_catalog', 'information_schema')
), member (top, index) AS (
    SELECT indexrelid, indexrelid FROM top
    UNION ALL
    SELECT top, inhrelid FROM member JOIN pg_inherits ON inhparent = index
), totals AS (
    SELECT top,
           coalesce(sum(pg_relation_size(index)), 0) AS size_bytes,
           sum(pg_stat_get_numscans(index)) AS scan_count,
           sum(pg_stat_get_tuples_inserted(t.oid)) AS insert_count,
           sum(greatest(pg_stat_get_tuples_updated(t.oid) - pg_stat_get_tuples_hot_updated(t.oid), 0))
               AS non_hot_update_count,
           sum(greatest(c.reltuples, 0)) FILTER (WHERE t.relkind = 'r') AS entries,
           sum(greatest(t.reltuples, 0)) FILTER (WHERE t.relkind = 'r') AS table_rows,
           bool_or(i.indisreplident) AS replica_identity
    FROM member
    JOIN pg_index i ON i.indexrelid = index
    JOIN pg_class c ON c.oid = index
    JOIN pg_class t ON t.oid = i.indrelid
    GROUP BY top
), usage AS (
    SELECT name, json_build_object('schema', schema, 'name', table_name) AS "table",
           pg_get_indexdef(indexrelid) AS definition,
           indisprimary AS "primary", indisunique AS "unique", indisexclusion AS exclusion,
           indisvalid AS valid, replica_identity, size_bytes, scan_count, insert_count, non_hot_update_count,
           CASE WHEN indpred IS NOT NULL AND table_rows > 0 THEN least(entries / table_rows, 1)
                ELSE 1 END AS row_fraction,
           -- The columns of expressions and of the predicate appear only in pg_depend.
           ARRAY(SELECT unnest(indkey::int2[]) EXCEPT SELECT 0
                 UNION SELECT refobjsubid FROM pg_depend
                 WHERE classid = 'pg_class'::regclass AND objid = indexrelid
                   AND refclassid = 'pg_class'::regclass AND refobjsubid > 0) AS columns,
           CASE WHEN indisvalid
                 AND relam IN (SELECT oid FROM pg_am WHERE amname IN ('btree', 'hash'))
                 AND (indpred IS NULL OR pg_get_expr(indpred, indrelid)
                      = format('(%s IS NOT NULL)', pg_get_indexdef(indexrelid, 1, false)))
                THEN (indkey::int2[])[0:indnkeyatts - 1] ELSE '{}' END AS searchable_columns
    FROM top JOIN totals ON totals.top = indexrelid
    ORDER BY schema, table_name, name
), foreign_key AS (
    SELECT conname AS name, json_build_object('schema', nspname, 'name', relname) AS "table",
           conkey AS columns
    FROM pg_constraint
    JOIN pg_class t ON t.oid = conrelid
    JOIN pg_namespace n ON n.oid = t.relnamespace
    WHERE contype = 'f'
    ORDER BY cardinality(conkey) DESC, conname
)
SELECT json_build_object(
    'stats_reset_time', to_char(pg_stat_get_db_stat_reset_time(oid), 'YYYY-MM-DD HH24:MI "UTC"'),
    -- An index that is being dropped has no definition.
    'indexes', ARRAY(SELECT usage FROM usage WHERE definition IS NOT NULL),
    'foreign_keys', ARRAY(SELECT foreign_key FROM foreign_key)
)::text
FROM pg_database WHERE datname = current_database()
