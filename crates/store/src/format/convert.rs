//! Conversions between records and the live types that they store.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use outrigger_apply::source_history::PostmasterStartTime;
use outrigger_index::ids::{GenerationId, IdAllocator, KeyspaceId, TableId};
use outrigger_pg::Oid;
use outrigger_pg::position::{Lsn, SystemId, TimelineId, Xid};
use outrigger_value::{Expr, Order, Type, record};

pub trait IntoLive<Live> {
    fn into_live(self) -> Live;
}

pub trait FromLive<Live> {
    fn from_live(live: &Live) -> Self;
}

/// Defines a record with the same fields as a live struct. It fails to compile when the two differ.
/// A record of an earlier format ends with values for the fields that it lacks, and is only read.
/// Those values follow `with`. Fields that are stored elsewhere, or not at all, follow `without`.
macro_rules! define_record {
    ($name:ident $(<$($param:ident: $param_live:ty),+>)? for $live:ident
        { $($field:ident: $ty:ty),+ $(,)? } with { $($absent:ident: $value:expr),* $(,)? }) => {
        #[derive(serde::Serialize, serde::Deserialize)]
        pub struct $name $(<$($param),+>)? { $($field: $ty),+ }

        impl $(<$($param: IntoLive<$param_live>),+>)? IntoLive<$live> for $name $(<$($param),+>)? {
            fn into_live(self) -> $live {
                $live { $($field: self.$field.into_live(),)+ $($absent: $value),* }
            }
        }
    };
    ($name:ident $(<$($param:ident: $param_live:ty),+>)? for $live:ident
        { $($field:ident: $ty:ty),+ $(,)? } $(without { $($absent:ident: $value:expr),* })?) => {
        define_record!($name $(<$($param: $param_live),+>)? for $live { $($field: $ty),+ }
            with { $($($absent: $value),*)? });

        impl $(<$($param: FromLive<$param_live>),+>)? FromLive<$live> for $name $(<$($param),+>)? {
            fn from_live(live: &$live) -> Self {
                $name { $($field: FromLive::from_live(&live.$field)),+ }
            }
        }
    };
}
pub(super) use define_record;

macro_rules! convert {
    ($($record:ty => $live:ty: $into_live:expr $(, $from_live:expr)?;)+) => {$(
        impl IntoLive<$live> for $record {
            fn into_live(self) -> $live {
                $into_live(self)
            }
        }

        $(impl FromLive<$live> for $record {
            fn from_live(live: &$live) -> Self {
                $from_live(live)
            }
        })?
    )+};
}

macro_rules! convert_unchanged {
    ($($ty:ty),+) => { convert!($($ty => $ty: std::convert::identity, Clone::clone;)+); };
}

macro_rules! convert_newtypes {
    ($($live:ident($record:ty)),+) => {
        convert!($($record => $live: $live, |it: &$live| it.0;)+);
    };
}

convert_unchanged!(bool, char, u8, i16, u32, i64, u64, usize, String);
convert_unchanged!(Range<u64>, BTreeMap<String, String>);
convert_newtypes!(Oid(u32), Xid(u32), KeyspaceId(u32), GenerationId(u32), TimelineId(u32));
convert_newtypes!(TableId(u32), Lsn(u64), SystemId(u64), PostmasterStartTime(i64));
convert! {
    u32 => IdAllocator: |last_id| IdAllocator { last_id }, |ids: &IdAllocator| ids.last_id;
    (u32, String) => (Oid, String):
        |(oid, name)| (Oid(oid), name),
        |it: &(Oid, String)| (it.0.0, it.1.clone());
    Vec<(u32, Vec<u8>)> => BTreeMap<KeyspaceId, Vec<u8>>:
        |it: Self| it.into_iter().map(|(id, cursor)| (KeyspaceId(id), cursor)).collect(),
        |it: &BTreeMap<KeyspaceId, Vec<u8>>|
            it.iter().map(|(id, cursor)| (id.0, cursor.clone())).collect();
    record::v1::OrderRecord => Order: Into::into, From::from;
    record::v1::TypeRecord => Type: Into::into;
    record::v1::ExprRecord => Expr: Into::into;
    record::v2::TypeRecord => Type: Into::into, From::from;
    record::v2::ExprRecord => Expr: Into::into, From::from;
}

/// Defines the conversions between the collections `$record` and `$live`, item by item.
macro_rules! convert_container {
    ($record:ident => $live:ident $(: $bound:ident)?) => {
        impl<Live $(: $bound)?, Record: IntoLive<Live>> IntoLive<$live<Live>> for $record<Record> {
            fn into_live(self) -> $live<Live> {
                self.into_iter().map(IntoLive::into_live).collect()
            }
        }

        impl<Live, Record: FromLive<Live>> FromLive<$live<Live>> for $record<Record> {
            fn from_live(live: &$live<Live>) -> Self {
                live.iter().map(FromLive::from_live).collect()
            }
        }
    };
}

convert_container!(Vec => Vec);
convert_container!(Vec => BTreeSet: Ord);

impl<Live, Record: IntoLive<Live>> IntoLive<Option<Live>> for Option<Record> {
    fn into_live(self) -> Option<Live> {
        self.map(IntoLive::into_live)
    }
}

impl<Live, Record: FromLive<Live>> FromLive<Option<Live>> for Option<Record> {
    fn from_live(live: &Option<Live>) -> Self {
        live.as_ref().map(FromLive::from_live)
    }
}

impl<Live, Record: IntoLive<Live>> IntoLive<Arc<Live>> for Box<Record> {
    fn into_live(self) -> Arc<Live> {
        Arc::new((*self).into_live())
    }
}

impl<Live, Record: FromLive<Live>> FromLive<Arc<Live>> for Box<Record> {
    fn from_live(live: &Arc<Live>) -> Self {
        Box::new(Record::from_live(live))
    }
}
