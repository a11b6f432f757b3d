-- Requires names_digest.sql. Builds the JSON of `CatalogNames`, without `text_type`.
names AS (SELECT json_build_object(
    'type_names', (TABLE type_names),
    'types', ARRAY(
        SELECT json_build_object(
            'oid', t.oid::int8,
            'schema', (SELECT nspname FROM pg_namespace WHERE oid = typnamespace),
            'name', typname,
            'sql_name', CASE WHEN typnamespace = 'pg_catalog'::regnamespace
                THEN format_type(t.oid, NULL) ELSE quote_ident(typname) END,
            'class', typtype,
            'delimiter', typdelim,
            'is_array', typinput = 'array_in'::regproc,
            'array_oid', typarray::int8,
            'element_oid', typelem::int8,
            'base_oid', typbasetype::int8,
            'subtype_oid', coalesce((
                SELECT rngsubtype::int8 FROM pg_range
                WHERE typtype IN ('r', 'm') AND t.oid IN (rngtypid, rngmultitypid)), 0),
            'relation_oid', typrelid::int8,
            'is_used', is_used,
            'attributes', ARRAY(
                SELECT json_build_array(atttypid::int8, attname) FROM pg_attribute
                WHERE is_used AND attrelid = typrelid AND attnum > 0 AND NOT attisdropped
                ORDER BY attnum),
            'labels', ARRAY(
                SELECT enumlabel FROM pg_enum WHERE is_used AND enumtypid = t.oid
                ORDER BY enumsortorder))
        FROM (
            SELECT oid, bool_or(is_used) AS is_used FROM (
                SELECT unnest(ARRAY[oid, typarray]), true FROM pg_type
                WHERE oid = ANY (ARRAY(TABLE types))
                UNION ALL
                SELECT oid, false FROM named_types) listed (oid, is_used)
            GROUP BY oid) listed,
        LATERAL (SELECT * FROM pg_type WHERE oid = listed.oid OFFSET 0) t
        ORDER BY t.oid),
    'overloads', ARRAY(
        SELECT json_build_object(
            'schema', (SELECT nspname FROM pg_namespace WHERE oid = namespace),
            'name', name,
            'argument_oids', arguments::int8[],
            'has_builtin_signature',
                EXISTS (
                    SELECT FROM pg_proc WHERE proname = name AND pronargs = 1
                        AND proargtypes[0] = arguments[1] AND oid::int8 < 16384)
                OR EXISTS (
                    SELECT FROM pg_operator WHERE oprname = name AND oprleft = arguments[1]
                        AND oprright = arguments[2] AND oid::int8 < 16384))
        FROM overloads
        WHERE NOT EXISTS (
            SELECT FROM pg_type
            WHERE oid = ANY (arguments) AND oid::int8 >= 16384 AND typtype NOT IN ('d', 'e'))
        ORDER BY namespace, name, arguments)
))
