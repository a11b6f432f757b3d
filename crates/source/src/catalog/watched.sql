-- Finds the objects to read and to watch, for the publication $1 and the tables with the schemas $2
-- and the names $3. It locks no table. OFFSET 0 and the scalar subqueries force an index lookup at
-- every step, whatever the planner's estimate of a catalog's size.

-- Each table, and every partition below it.
tree AS MATERIALIZED (
    SELECT requested.position, true AS is_root, '{}'::xid[] AS attachments, c.*
    FROM unnest($2::text[], $3::text[]) WITH ORDINALITY requested (schema, name, position),
    LATERAL (
        SELECT oid, xmin AS class_xmin, relkind, relnamespace FROM pg_class
        WHERE relname = requested.name::name
          AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = requested.schema::name)
        OFFSET 0) c
    UNION ALL
    SELECT tree.position, false, tree.attachments || i.xmin, c.*
    FROM tree,
    LATERAL (
        SELECT inhrelid, xmin FROM pg_inherits
        WHERE inhparent = tree.oid AND NOT inhdetachpending OFFSET 0) i,
    LATERAL (SELECT oid, xmin, relkind, relnamespace FROM pg_class WHERE oid = i.inhrelid OFFSET 0) c
    WHERE tree.relkind = 'p'
),
column_types AS MATERIALIZED (
    SELECT DISTINCT a.* FROM tree,
    LATERAL (
        SELECT atttypid, attcollation FROM pg_attribute
        WHERE attrelid = tree.oid AND attnum > 0 AND NOT attisdropped OFFSET 0) a
    WHERE is_root
),
-- The columns' types, and the types inside those.
types (oid) AS MATERIALIZED (
    SELECT unnest(ARRAY(SELECT atttypid FROM column_types) || 'text'::regtype::oid)
    UNION
    SELECT part FROM types,
    LATERAL (
        SELECT unnest(ARRAY[typbasetype, typelem] || CASE typtype
            WHEN 'c' THEN ARRAY(SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0)
            WHEN 'r' THEN ARRAY(SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid)
            WHEN 'm' THEN ARRAY(SELECT rngtypid FROM pg_range WHERE rngmultitypid = t.oid)
        END)
        FROM pg_type t WHERE t.oid = types.oid) parts (part)
    WHERE part <> 0
),
user_types AS MATERIALIZED (
    SELECT oid, typnamespace, typrelid FROM pg_type WHERE oid = ANY (ARRAY(TABLE types)) AND oid >= 16384
),
-- The relations that the unqualified name of a followed table could resolve to.
same_name_relations AS MATERIALIZED (
    SELECT relnamespace, relname FROM pg_class
    WHERE relname = ANY ($3::text[]::name[]) AND relpersistence <> 't'
),
publication AS MATERIALIZED (SELECT xmin AS row_xmin, * FROM pg_publication WHERE pubname = $1::text::name),
-- The fields of `WatchedObjects`. The lists are sorted, since they are hashed into the fingerprint.
watched AS MATERIALIZED (
    SELECT $1::text AS publication_name, $3::text[] AS table_names,
        (SELECT oid FROM pg_database WHERE datname = current_database()) AS database,
        (SELECT oid FROM publication) AS publication,
        ARRAY(SELECT oid FROM tree ORDER BY 1) AS relations,
        ARRAY(SELECT oid FROM tree WHERE is_root ORDER BY 1) AS roots,
        ARRAY(SELECT oid FROM tree UNION SELECT typrelid FROM user_types WHERE typrelid <> 0 ORDER BY 1)
            AS relations_with_columns,
        ARRAY(SELECT relnamespace FROM tree UNION SELECT relnamespace FROM same_name_relations
              UNION SELECT typnamespace FROM user_types ORDER BY 1) AS schemas,
        ARRAY(SELECT oid FROM user_types ORDER BY 1) AS types,
        ARRAY(SELECT attcollation FROM column_types WHERE attcollation >= 16384 ORDER BY 1) AS collations
),
