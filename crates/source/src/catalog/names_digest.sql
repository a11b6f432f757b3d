-- Requires the CTE `watched`. Finds the user-defined objects that a lookup could name although no
-- followed table refers to them. The fingerprint omits them, since they would double a probe's
-- cost.

-- The names that a client can ask `pg_type` about: those of the built-in types that have a codec, of
-- the extensions' types that drivers look up when they connect, and of the columns' own types.
type_names AS (
    SELECT '{bool, bpchar, bytea, cidr, date, float4, float8, inet, int2, int4, int8, interval, json,
        jsonb, name, numeric, oid, text, time, timestamp, timestamptz, timetz, uuid, varchar, citext,
        geography, geometry, halfvec, hstore, raster, sparsevec, vector}'::name[]
        || ARRAY(SELECT typname FROM pg_type WHERE oid = ANY (types) ORDER BY oid)
    FROM watched
),
named_types AS (
    SELECT oid, xmin AS row_xmin, typnamespace FROM pg_type
    WHERE typname = ANY ((TABLE type_names)::name[]) AND oid::int8 >= 16384
      AND NOT pg_is_other_temp_schema(typnamespace)
),
-- User-defined functions and operators with the names of those that lookups implement.
overloads (row_xmin, namespace, name, arguments) AS (
    SELECT xmin, pronamespace, proname, ARRAY[proargtypes[0]] FROM pg_proc
    WHERE proname = ANY ('{count, host, lower, max, min, upper}') AND oid::int8 >= 16384 AND pronargs = 1
    UNION ALL
    SELECT xmin, oprnamespace, oprname, ARRAY[oprleft, oprright] FROM pg_operator
    WHERE oid >= 16384 AND oprkind = 'b'
      AND oprname::text = ANY ('{=, <>, <, <=, >, >=, ~~, !~~, ~~*, !~~*, ||, ->, ->>, #>, #>>}')
),
names_digest AS (SELECT coalesce(sum(hash), 0)::text FROM (
    SELECT hash_record_extended(ROW(oid, row_xmin, typnamespace::regnamespace::text), 1) FROM named_types
    UNION ALL
    SELECT hash_record_extended(ROW(row_xmin, namespace::regnamespace::text, name, arguments), 2)
    FROM overloads
) row_hashes (hash))
