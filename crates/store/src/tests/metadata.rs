//! A commit writes only the records of the metadata that it changes.

use outrigger_index::catalog::{Leaf, PublicationMembership};
use outrigger_index::draft::{MetadataDraft, TableDraft};
use outrigger_index::schema::Table;
use outrigger_index::source_state::{LoadState, TableState};
use outrigger_pg::Oid;
use outrigger_pg::names::TableName;
use outrigger_pg::position::Xid;

use super::*;
use crate::metadata::encode_metadata_changes;

const TABLE_COUNT: u32 = 20;
const LEAF_COUNT: u32 = 30;

fn create_unloaded_tables() -> Metadata {
    let mut draft = MetadataDraft::default();
    for table_number in 0..TABLE_COUNT {
        let (ids, name) =
            (&mut draft.id_allocator, TableName::new("s", format!("t{table_number}")));
        let table = Table {
            id: ids.allocate_table(),
            name: name.clone(),
            is_partitioned: true,
            row_keyspace: ids.allocate_keyspace(),
            source_columns: Vec::new(),
            columns: Vec::new(),
            row_key: Vec::new(),
            indexes: Vec::new(),
        };
        let membership = PublicationMembership {
            publication_oid: Oid(1),
            publication_xmin: Xid(2),
            entry_oid: Oid(3),
            is_listed: true,
        };
        let mut copy = TableDraft { table, state: TableState::new(Oid(table_number), membership) };
        for oid in (0..LEAF_COUNT).map(|leaf_number| Oid(table_number * LEAF_COUNT + leaf_number)) {
            let leaf = Leaf {
                oid,
                name: name.clone(),
                filenode: oid,
                key_index_oid: None,
                attachment_xmins: Vec::new(),
                attributes: Vec::new(),
            };
            copy.add_generation(leaf, LoadState::Unmeasured, Lsn(0), ids);
        }
        draft.add_table(copy.table, copy.state);
    }
    draft.into()
}

#[test]
fn load_progress_writes_one_leaf_and_keeps_the_schema_version() {
    let old = create_unloaded_tables();
    let mut new = old.clone();
    let generation_id = old.get_state(&old.schema.tables[7]).generations[11].id;
    new.update_generation(generation_id, |it| it.load_state = LoadState::Done { end: 1 });
    assert_eq!(new.schema.version, old.schema.version);
    let mut writes = Writes::default();
    encode_metadata_changes(Some(&old), &new, &mut writes).unwrap();
    let tags = Vec::from_iter(writes.iter().map(|(key, _)| key[KeyspaceId::PREFIX_LEN]));
    assert_eq!(tags, b"tg");
}

#[test]
fn stored_metadata_equals_the_live_metadata_after_each_kind_of_change() {
    let (_directory, store) = create_store_at_generation_1();
    let (writer, mut metadata) = (store.create_writer().unwrap(), create_unloaded_tables());
    let changes: [fn(&mut Metadata); 5] = [
        |_| {},
        |it| it.update_table_state(3, |state| state.purge_cursor = Some(vec![1])),
        |it| it.edit_schema(|draft| draft.truncate_relations(&[Oid(5), Oid(40)], Lsn(9))),
        |it| it.edit_schema(|draft| _ = draft.tables.pop_last()),
        |it| it.edit_schema(|draft| draft.tables.clear()),
    ];
    for change in changes {
        change(&mut metadata);
        writer.commit(&create_checkpoint(1), Some(&metadata)).unwrap();
        assert_eq!(store.read_committed_state().unwrap().metadata.to_draft(), metadata.to_draft());
    }
    let keys = store.0.db.iterator(rocksdb::IteratorMode::Start).map(|entry| entry.unwrap().0);
    let records = keys.filter(|key| key.starts_with(&KeyspaceId::METADATA.to_prefix()));
    assert_eq!(Vec::from_iter(records.map(|key| key[KeyspaceId::PREFIX_LEN])), b"cdehhv");
}
