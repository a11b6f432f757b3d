-- The state of the publication $1, and of the tables with the schemas $2 and the names $3.
WITH RECURSIVE publication AS (
    SELECT * FROM pg_publication WHERE pubname = $1::text::name
), target AS (
    SELECT requested.position, c.oid, c.relnamespace, c.relowner, c.relpersistence
    FROM unnest($2::text[], $3::text[]) WITH ORDINALITY requested (schema, name, position)
    JOIN pg_namespace n ON n.nspname = requested.schema::name
    JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = requested.name::name
    -- No other relation can be published. initdb creates the objects with oids below 16384.
    WHERE c.relkind IN ('r', 'p') AND c.relpersistence <> 't' AND c.oid >= 16384
), listed AS (
    SELECT r.* FROM publication p JOIN pg_publication_rel r ON r.prpubid = p.oid
), tree (root, oid) AS (
    SELECT oid, oid FROM (SELECT oid FROM target UNION SELECT prrelid FROM listed) roots
    UNION ALL
    SELECT root, inhrelid FROM tree, LATERAL (
        SELECT inhrelid FROM pg_inherits
        WHERE inhparent = tree.oid AND (SELECT relkind FROM pg_class WHERE oid = tree.oid) = 'p'
        OFFSET 0) child
), breaks_writes AS MATERIALIZED (
    SELECT root FROM tree, LATERAL (SELECT * FROM pg_class WHERE oid = tree.oid OFFSET 0) leaf
    LEFT JOIN LATERAL (
        SELECT indkey::int2[] AS columns FROM pg_index
        WHERE indrelid = leaf.oid AND indisvalid AND indimmediate
          AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END
        OFFSET 0) identity ON true
    WHERE relkind = 'r' AND relpersistence = 'p' AND (
        relreplident <> 'f' AND identity.columns IS NULL
        -- Citus's columnar storage rejects INSERT into a published table.
        OR (SELECT amname FROM pg_am WHERE oid = relam) = 'columnar'
        -- From 18 on, every generated column of the replica identity must be published.
        OR current_setting('server_version_num')::int >= 180000 AND (
            SELECT true FROM pg_attribute
            WHERE attrelid = leaf.oid AND attnum > 0 AND NOT attisdropped
              AND (relreplident = 'f' OR attnum = ANY (identity.columns))
              AND (attgenerated = 'v' OR attgenerated = 's'
                   AND (SELECT to_jsonb(p) ->> 'pubgencols' FROM publication p) = 'n')
            LIMIT 1))
)
SELECT json_build_object(
    'role', current_user,
    'database', current_database(),
    'can_create', has_database_privilege(current_database(), 'CREATE'),
    'existing_publication', (
        SELECT json_build_object(
            'is_owned', pg_has_role(pubowner, 'USAGE'),
            'publishes_all_operations', pubinsert AND pubupdate AND pubdelete AND pubtruncate,
            'publishes_via_root', pubviaroot,
            'omits_generated_columns', coalesce(to_jsonb(p) ->> 'pubgencols' = 'n', false),
            'has_implicit_tables', puballtables
                OR EXISTS (SELECT FROM pg_publication_namespace WHERE pnpubid = p.oid))
        FROM publication p),
    'listed_tables', ARRAY(
        SELECT json_build_object(
            'oid', c.oid::int8,
            'name', json_build_object('schema', n.nspname, 'name', c.relname),
            'is_owned', pg_has_role(c.relowner, 'USAGE'),
            'has_schema_usage', has_schema_privilege(n.oid, 'USAGE'),
            'breaks_writes', c.oid IN (TABLE breaks_writes),
            'is_partial', r.prqual IS NOT NULL OR r.prattrs IS NOT NULL)
        FROM listed r
        JOIN pg_class c ON c.oid = r.prrelid
        JOIN pg_namespace n ON n.oid = c.relnamespace
        ORDER BY n.nspname, c.relname),
    'target_tables', ARRAY(
        SELECT json_build_object(
            'index', position - 1,
            'oid', oid::int8,
            'is_owned', pg_has_role(relowner, 'USAGE') AND has_schema_privilege(relnamespace, 'USAGE'),
            'is_publishable', relpersistence = 'p' AND oid NOT IN (TABLE breaks_writes),
            'is_implicitly_published', EXISTS (
                SELECT FROM publication p
                WHERE puballtables OR EXISTS (
                    SELECT FROM pg_publication_namespace
                    WHERE pnpubid = p.oid AND pnnspid = relnamespace)))
        FROM target ORDER BY position)
)::text
