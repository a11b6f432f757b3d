-- The last part of the catalog query. It returns the JSON that `CatalogRows` deserializes.
SELECT json_build_object(
    'fingerprint', (TABLE fingerprint),
    'hash_sums', (TABLE hash_sums),
    'watched_objects', (
        SELECT to_json(fields) FROM (
            SELECT publication_name, table_names, database::int8, publication::int8, relations::int8[],
                roots::int8[], relations_with_columns::int8[], schemas::int8[], types::int8[], collations::int8[],
                (TABLE names_digest) AS names_digest
            FROM watched) fields),
    'role', current_user,
    'defaults', json_build_object(
        'server_version', current_setting('server_version'),
        'database', current_database(),
        'login', session_user,
        'server', '{}'::json,
        'names', (TABLE names),
        'presets', ARRAY(
            SELECT json_build_object(
                'role', CASE WHEN setrole <> 0 THEN pg_get_userbyid(setrole) END,
                'name', lower(split_part(setting, '=', 1) COLLATE "C"),
                'value', substr(setting, strpos(setting, '=') + 1))
            FROM pg_db_role_setting, unnest(setconfig) setting
            WHERE setdatabase = ANY (ARRAY[0, (SELECT database FROM watched)])
            ORDER BY setrole, setdatabase, setting),
        'namesakes', ARRAY(
            SELECT json_build_object(
                'schema', (SELECT nspname FROM pg_namespace WHERE oid = relnamespace), 'name', relname)
            FROM same_name_relations),
        'type_schemas', ARRAY(
            SELECT json_build_array(oid::int8, (SELECT nspname FROM pg_namespace WHERE oid = typnamespace))
            FROM user_types ORDER BY oid)),
    'encoding', current_setting('server_encoding'),
    'has_citus', to_regclass('pg_catalog.pg_dist_partition') IS NOT NULL,
    'default_collation', (
        SELECT json_build_object(
            'provider', d ->> 'datlocprovider',
            'locale', coalesce(d ->> 'datlocale', d ->> 'daticulocale', d ->> 'datcollate'),
            'ctype', d ->> 'datctype')
        FROM pg_database, to_jsonb(pg_database) d WHERE datname = current_database()),
    'collations', ARRAY(
        SELECT json_build_object(
            'oid', c.oid::int8,
            'qualified_name', format('%s.%I', collnamespace::regnamespace, collname),
            'name', collname,
            'provider', collprovider,
            'locale', coalesce(j ->> 'colllocale', j ->> 'colliculocale', collcollate, ''),
            'ctype', coalesce(collctype, ''),
            'deterministic', collisdeterministic)
        FROM pg_collation c, to_jsonb(c) j
        WHERE c.oid = ANY (ARRAY(SELECT attcollation FROM column_types)) AND collprovider <> 'd'),
    'types', ARRAY(
        SELECT json_build_object(
            'metadata', json_build_object(
                'oid', t.oid::int8,
                'name', typname,
                'size', typlen,
                'class', typtype,
                'array_oid', typarray::int8,
                'has_send_function', typsend::oid <> 0,
                'has_mutable_output', typtype = 'b' AND t.oid >= 16384 AND typoutput <> 'array_out'::regproc
                    AND (SELECT provolatile <> 'i' FROM pg_proc WHERE oid = typoutput),
                'extension', (
                    SELECT (SELECT extname FROM pg_extension WHERE oid = refobjid) FROM pg_depend
                    WHERE classid = 'pg_type'::regclass AND objid = t.oid AND deptype = 'e' LIMIT 1),
                'labels', ARRAY(
                    SELECT json_build_object(
                        'oid', oid::int8, 'label', enumlabel, 'sort_order', enumsortorder,
                        'xmin', xmin::text::int8)
                    FROM pg_enum WHERE enumtypid = t.oid),
                'ddl_marker', array_to_string(ARRAY(
                    SELECT attnum FROM pg_attribute
                    WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped ORDER BY 1), ',')),
            'relation', typrelid::int8,
            'base', CASE WHEN typtype = 'd' THEN ARRAY[typbasetype::int8, typtypmod] END,
            'element', (SELECT oid::int8 FROM pg_type e WHERE oid = t.typelem AND typarray = t.oid),
            'components', ARRAY(
                SELECT json_build_array(atttypid::int8, atttypmod) FROM pg_attribute
                WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped ORDER BY attnum
            ) || ARRAY(
                SELECT json_build_array(rngsubtype::int8, -1) FROM pg_range WHERE rngtypid = t.oid
                UNION ALL
                SELECT json_build_array(rngtypid::int8, -1) FROM pg_range WHERE rngmultitypid = t.oid))
        FROM pg_type t WHERE oid = ANY (ARRAY(TABLE types))),
    'publication', (
        SELECT json_build_object(
            'oid', oid::int8,
            'xmin', row_xmin::text::int8,
            'publishes_all_by_leaf',
                pubinsert AND pubupdate AND pubdelete AND pubtruncate AND NOT pubviaroot,
            'name', pubname,
            -- In a publication FOR ALL TABLES, pg_publication_rel lists the excluded tables.
            'has_exceptions', puballtables AND EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = p.oid),
            'publishes_generated_columns', coalesce(to_jsonb(p) ->> 'pubgencols' = 's', false))
        FROM publication p),
    'relations', ARRAY(
        SELECT json_build_object(
            'index', r.position - 1,
            'oid', r.oid::int8,
            'name', json_build_object(
                'schema', (SELECT nspname FROM pg_namespace WHERE oid = r.relnamespace),
                'name', c.relname),
            'schema_oid', r.relnamespace::int8,
            'kind', r.relkind,
            'persistence', c.relpersistence,
            'identity', c.relreplident,
            'filenode', c.relfilenode::int8,
            'row_security', c.relrowsecurity,
            'attachments', r.attachments::text[]::int8[],
            'has_select_privilege', r.has_select_privilege,
            'has_schema_usage', r.has_schema_usage,
            'is_row_security_active', r.is_row_security_active,
            'has_inheritance_children', r.is_root AND r.relkind = 'r'
                AND (SELECT true FROM pg_inherits WHERE inhparent = r.oid LIMIT 1) IS NOT NULL,
            'other_access_method', CASE WHEN c.relam <> 2 /* heap */ THEN (
                SELECT amname FROM pg_am WHERE oid = c.relam) END,
            'is_partially_published', (
                SELECT prqual IS NOT NULL OR prattrs IS NOT NULL FROM pg_publication_rel
                WHERE prrelid = r.oid AND prpubid = (SELECT oid FROM publication)) IS TRUE,
            'entry', CASE WHEN r.is_root THEN coalesce(
                (SELECT oid::int8 FROM publication WHERE puballtables),
                -- A table that leaves the schema and returns has a new row in pg_depend.
                (SELECT n.oid::int8 # d.xmin::text::int8 FROM pg_publication_namespace n, pg_depend d
                 WHERE pnnspid = r.relnamespace AND pnpubid = (SELECT oid FROM publication)
                   AND classid = 'pg_class'::regclass AND objid = r.oid AND objsubid = 0
                   AND refclassid = 'pg_namespace'::regclass LIMIT 1),
                (SELECT oid::int8 FROM pg_publication_rel
                 WHERE prrelid = r.oid AND prpubid = (SELECT oid FROM publication))) END,
            'is_listed', EXISTS (
                SELECT FROM pg_publication_rel
                WHERE prrelid = r.oid AND prpubid = (SELECT oid FROM publication)),
            'attributes', ARRAY(
                SELECT json_build_array(attname, attnum, xmin::text::int8, attgenerated,
                    atttypid::int8, atttypmod, attcollation::int8,
                    attnotnull AND (attnum = ANY (unvalidated.not_null)) IS NOT TRUE)
                FROM pg_attribute
                WHERE attrelid = r.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
            'keys', ARRAY(
                SELECT json_build_object(
                    'oid', indexrelid::int8,
                    'is_primary', indisprimary,
                    'is_identity', indisreplident,
                    'is_immediate', indimmediate,
                    'attributes', indkey[0:indnkeyatts - 1],
                    'collations', indcollation::oid[]::int8[],
                    'has_default_classes', (
                        SELECT bool_and(opcdefault AND opcmethod = 403 /* btree */) FROM pg_opclass
                        WHERE oid = ANY (indclass::oid[])))
                FROM pg_index
                WHERE indrelid = r.oid AND (indisprimary OR indisreplident) AND indisvalid AND indislive))
        FROM relations r, LATERAL (SELECT * FROM pg_class WHERE oid = r.oid OFFSET 0) c,
        -- From 18 on, NOT NULL can be NOT VALID.
        LATERAL (
            SELECT array_agg(conkey[1]) AS not_null FROM pg_constraint
            WHERE (r.is_root OR c.relreplident = 'i') AND conrelid = r.oid AND contype = 'n'
              AND NOT convalidated) unvalidated
        ORDER BY r.position, r.is_root DESC, r.oid)
)::text
