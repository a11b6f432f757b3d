//! Converts the tuples of the stream to stored rows.

use hashbrown::HashMap;
use outrigger_apply::applier::ChangeTarget;
use outrigger_index::metadata::Metadata;
use outrigger_index::row::{self, Cell};
use outrigger_index::schema::{SchemaVersion, Table};
use outrigger_index::source_state::LeafGeneration;
use outrigger_pg::Oid;
use outrigger_source::pgoutput::{Field, Relation, RelationColumn, Tuple};
use smallvec::SmallVec;

/// Buffers with a greater capacity are freed after each change, since every table has its own.
const MAX_RETAINED_BUFFER_BYTES: usize = 16 << 10;

/// Why a tuple does not match a stored table.
#[derive(Debug)]
pub enum SchemaMismatch {
    /// The column is missing, has another type, has left the key, or has a value that is unreadable.
    Column {
        table_index: usize,
        column_index: usize,
    },
    /// The Relation message has evidence of DDL, which the next catalog snapshot is compared with.
    /// This generation records it, and must replace the stored one.
    DdlMarkers(Box<LeafGeneration>),
    NeedsTextFormat,
}

/// A stored table that has the rows of a relation, with the rows of the current change.
pub struct Route {
    pub target: ChangeTarget,
    pub can_have_unsignaled_ddl: bool,
    /// For each stored column that is not dropped, the index of its field in the tuple.
    field_indexes: Vec<Option<usize>>,
    /// All columns but the row key are NULL.
    pub old_row: Vec<u8>,
    pub new_row: Vec<u8>,
    /// Whether `new_row` lacks a value that the stream reader discarded.
    pub has_discarded_value: bool,
}

#[derive(Default)]
pub struct Decoder {
    relations: HashMap<Oid, Relation>,
    /// Built at a relation's next row, since its last Relation message may predate the schema.
    routes: HashMap<Oid, Vec<Route>>,
    routes_version: SchemaVersion,
    datum: Vec<u8>,
}

type Fields<'a> = SmallVec<Field<'a>, 32>;

impl Decoder {
    pub fn register_relation(&mut self, relation: Relation) {
        self.routes.remove(&relation.oid);
        self.relations.insert(relation.oid, relation);
    }

    pub fn get_streamed_columns(&self, oid: Oid) -> &[RelationColumn] {
        self.relations.get(&oid).map_or(&[], |relation| &relation.columns)
    }

    /// Converts a change for every table that stores the relation's rows.
    pub fn decode_change(
        &mut self,
        metadata: &Metadata,
        relation: Oid,
        old: Option<Tuple<'_>>,
        new: Option<Tuple<'_>>,
    ) -> Result<&mut [Route], SchemaMismatch> {
        if self.routes_version != metadata.schema.version {
            self.routes_version = metadata.schema.version;
            self.routes.clear();
        }
        let routes = match self.routes.entry(relation) {
            hashbrown::hash_map::Entry::Occupied(entry) => entry.into_mut(),
            hashbrown::hash_map::Entry::Vacant(entry) => {
                entry.insert(build_routes(metadata, relation, self.relations.get(&relation))?)
            }
        };
        let (mut old_fields, mut new_fields) = (Fields::new(), Fields::new());
        for (tuple, fields) in [(old, &mut old_fields), (new, &mut new_fields)] {
            tuple.into_iter().for_each(|tuple| tuple.iter().for_each(|field| fields.push(field)));
        }
        for route in routes.iter_mut() {
            route.convert_tuples(
                &metadata.schema.tables[route.target.table_index],
                &old_fields,
                &new_fields,
                &mut self.datum,
            )?;
        }
        release_large_buffer(&mut self.datum);
        Ok(routes)
    }
}

fn build_routes(
    metadata: &Metadata,
    oid: Oid,
    relation: Option<&Relation>,
) -> Result<Vec<Route>, SchemaMismatch> {
    let streamed = relation.map_or(&[][..], |relation| &relation.columns);
    let mut routes = Vec::new();
    for (table_index, (table, state)) in metadata.iter_tables().enumerate() {
        let Some(stored_generation) = state.generations.iter().find(|it| it.leaf.oid == oid) else {
            continue;
        };
        let mut generation = LeafGeneration::clone(stored_generation);
        let mut field_indexes = vec![None; table.columns.len()];
        for (column, stored_column) in
            table.columns.iter().enumerate().filter(|(_, it)| !it.is_dropped)
        {
            let ordinal = &mut generation.leaf.attributes[column].ordinal;
            let field_index = streamed.iter().take(*ordinal + 1).position(|streamed| {
                streamed.name == stored_column.column.name
                    && streamed.type_oid == stored_column.column.ty.get_declared_oid()
                    && (streamed.is_key || !table.row_key.contains(&column))
            });
            *ordinal =
                field_index.ok_or(SchemaMismatch::Column { table_index, column_index: column })?;
            field_indexes[column] = field_index;
        }
        generation.has_wide_replica_identity |= relation
            .is_some_and(|relation| relation.has_full_identity)
            || streamed.iter().filter(|streamed| streamed.is_key).count() > table.row_key.len();
        if generation != **stored_generation {
            return Err(SchemaMismatch::DdlMarkers(Box::new(generation)));
        }
        routes.push(Route {
            target: ChangeTarget::new(table_index, &generation),
            can_have_unsignaled_ddl: table.can_have_unsignaled_ddl(),
            field_indexes,
            old_row: Vec::new(),
            new_row: Vec::new(),
            has_discarded_value: false,
        });
    }
    Ok(routes)
}

impl Route {
    #[inline]
    pub fn release_large_buffer(&mut self) {
        release_large_buffer(&mut self.new_row);
    }

    fn convert_tuples(
        &mut self,
        table: &Table,
        old: &[Field<'_>],
        new: &[Field<'_>],
        datum: &mut Vec<u8>,
    ) -> Result<(), SchemaMismatch> {
        self.old_row.clear();
        self.new_row.clear();
        self.has_discarded_value = false;
        for (column, (stored_column, field_index)) in
            table.columns.iter().zip(&self.field_indexes).enumerate()
        {
            let table_index = self.target.table_index;
            let create_mismatch = || SchemaMismatch::Column { table_index, column_index: column };
            let is_key = table.row_key.contains(&column);
            let ty = &stored_column.column.ty;
            let mut push = |field: Option<Field<'_>>, output: &mut Vec<u8>| {
                datum.clear();
                let cell = match field.ok_or_else(create_mismatch)? {
                    Field::Null => Ok(Cell::Known(None)),
                    Field::Unchanged => Ok(Cell::Unchanged),
                    // The row cannot be identified, so the table must be loaded again.
                    Field::Discarded if is_key => return Err(create_mismatch()),
                    Field::Discarded => {
                        self.has_discarded_value = true;
                        Ok(Cell::Unchanged)
                    }
                    Field::Binary(_) if !ty.has_binary_codec() => {
                        return Err(SchemaMismatch::NeedsTextFormat);
                    }
                    Field::Binary(bytes) => {
                        ty.read_source_binary(bytes, datum).map(|()| create_known_cell(datum))
                    }
                    Field::Text(text) => {
                        ty.read_text(text, datum).map(|()| create_known_cell(datum))
                    }
                };
                cell.map(|cell| row::push_cell(output, cell)).map_err(|_| create_mismatch())
            };
            let select_field = |fields| get_field(fields, *field_index);
            if !old.is_empty() {
                push(
                    if is_key { select_field(old) } else { Some(Field::Null) },
                    &mut self.old_row,
                )?;
            }
            if !new.is_empty() {
                // A key that is stored out of line is sent only in the old tuple.
                let is_in_old_tuple = is_key && select_field(new) == Some(Field::Unchanged);
                push(
                    if is_in_old_tuple { select_field(old) } else { select_field(new) },
                    &mut self.new_row,
                )?;
            }
        }
        Ok(())
    }
}

fn create_known_cell(datum: &[u8]) -> Cell<'_> {
    Cell::Known(Some(datum))
}

#[inline]
fn release_large_buffer(buffer: &mut Vec<u8>) {
    if buffer.capacity() > MAX_RETAINED_BUFFER_BYTES {
        *buffer = Vec::new();
    }
}

/// NULL for a dropped column, and `None` if the tuple is too short.
fn get_field<'a>(fields: &[Field<'a>], field_index: Option<usize>) -> Option<Field<'a>> {
    field_index.map_or(Some(Field::Null), |field_index| fields.get(field_index).copied())
}
