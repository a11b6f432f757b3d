-- Requires the CTEs `watched` and `tree`, from watched.sql or from the probe's parameters. It runs
-- on cold caches, where initializing a plan node costs more than reading its rows. So each catalog
-- has one plain scan by known oids or names.

-- Privilege checks ignore the snapshot. The catalog query references this CTE twice, so it is
-- materialized, and both references see the same privileges.
relations AS (
    SELECT *,
        coalesce(has_table_privilege(oid, 'SELECT'), false) AS has_select_privilege,
        coalesce(has_schema_privilege(relnamespace, 'USAGE'), false) AS has_schema_usage,
        row_security_active(oid) AS is_row_security_active
    FROM tree
),
-- A row's xmin changes with any update of it, except the in-place ones of VACUUM and ANALYZE. `key`
-- is the oid of the object that the row describes, or 0 for the session defaults.
row_hashes AS (SELECT key, hash FROM watched w, LATERAL (
    SELECT oid, hash_record_extended(ROW(oid, class_xmin, has_select_privilege, has_schema_usage, is_row_security_active), 1)
    FROM relations
    UNION ALL
    SELECT 0::oid, hash_record_extended(ROW(relnamespace, relname), 2) FROM pg_class
    WHERE relname = ANY (w.table_names::name[]) AND relpersistence <> 't'
    UNION ALL
    SELECT oid, hash_record_extended(ROW(oid, xmin), 3) FROM pg_namespace WHERE oid = ANY (w.schemas)
    UNION ALL
    SELECT inhparent, hash_record_extended(ROW(inhparent, inhrelid, xmin), 4) FROM pg_inherits
    WHERE inhparent = ANY (w.relations)
    UNION ALL
    SELECT attrelid, hash_record_extended(ROW(attrelid, attnum, xmin), 5) FROM pg_attribute
    WHERE attrelid = ANY (w.relations_with_columns) AND attnum > 0
    UNION ALL
    SELECT indrelid, hash_record_extended(ROW(indexrelid, xmin), 6) FROM pg_index
    WHERE indrelid = ANY (w.relations) AND (indisprimary OR indisreplident)
    UNION ALL
    SELECT conrelid, hash_record_extended(ROW(oid, xmin), 7) FROM pg_constraint
    WHERE conrelid = ANY (w.roots) AND contype = 'n' AND NOT convalidated
    UNION ALL
    -- A table that Citus distributes gets a dependency on the extension.
    SELECT objid, hash_record_extended(ROW(objid, refobjid), 20) FROM pg_depend
    WHERE to_regclass('pg_catalog.pg_dist_partition') IS NOT NULL AND classid = 'pg_class'::regclass
      AND objid = ANY (w.roots) AND refclassid = 'pg_extension'::regclass
    UNION ALL
    SELECT oid, hash_record_extended(ROW(oid, xmin), 8) FROM pg_type WHERE oid = ANY (w.types)
    UNION ALL
    SELECT enumtypid, hash_record_extended(ROW(oid, xmin), 9) FROM pg_enum WHERE enumtypid = ANY (w.types)
    UNION ALL
    SELECT oid, hash_record_extended(ROW(oid, xmin), 10) FROM pg_collation WHERE oid = ANY (w.collations)
    UNION ALL
    SELECT oid, hash_record_extended(ROW(oid, xmin), 11) FROM pg_publication
    WHERE pubname = w.publication_name::name
    UNION ALL
    SELECT prrelid, hash_record_extended(ROW(oid, xmin), 12) FROM pg_publication_rel WHERE prpubid = w.publication
    UNION ALL
    SELECT pnpubid, hash_record_extended(ROW(oid, xmin), 13) FROM pg_publication_namespace
    WHERE pnpubid = w.publication
    UNION ALL
    SELECT 0, hash_record_extended(ROW(setdatabase, pg_get_userbyid(setrole), xmin), 14)
    FROM pg_db_role_setting WHERE setdatabase = ANY (ARRAY[0, w.database])
    OFFSET 0
) row_hash (key, hash)),
fingerprint AS (SELECT coalesce(sum(hash), 0)::text FROM row_hashes),
hash_sums AS (
    SELECT coalesce(json_object_agg(key, sum), '{}') AS sums
    FROM (SELECT key, sum(hash) FROM row_hashes GROUP BY key) by_key)
