//! Parses the messages of pgoutput's protocol version 1, without copying their values.
//!
//! ```text
//! B commit_lsn time xid                 I relation N tuple
//! C flags commit_lsn end_lsn time       U relation [K|O tuple] N tuple
//! R oid schema name identity columns    D relation K|O tuple
//! T count options relations             M flags lsn prefix content
//!
//! tuple = count (n | u | t bytes | b bytes | x)*
//! ```
//!
//! The server never sends `x`: the stream reader writes it in place of a value that it discards.
//! A [`Tuple`] is validated when its message is parsed, so reading its fields cannot fail.

use outrigger_pg::Oid;
use outrigger_pg::cursor::{Cursor, MalformedMessage};
use outrigger_pg::position::{CommitId, Lsn, Xid};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Message<'a> {
    Begin(CommitId),
    Commit {
        end_lsn: Lsn,
    },
    Relation(Relation),
    Insert {
        relation: Oid,
        new: Tuple<'a>,
    },
    /// `old` is sent under REPLICA IDENTITY FULL, and if the key changed or is stored out of line.
    Update {
        relation: Oid,
        old: Option<Tuple<'a>>,
        new: Tuple<'a>,
    },
    Delete {
        relation: Oid,
        old: Tuple<'a>,
    },
    Truncate {
        relations: Vec<Oid>,
    },
    /// From `pg_logical_emit_message`, which any session can call.
    Logical {
        prefix: &'a [u8],
        content: &'a [u8],
    },
    /// Type, Origin, or the Stream Abort that Postgres 18 can send although streaming is off.
    Ignored,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Relation {
    pub oid: Oid,
    /// REPLICA IDENTITY FULL: every column has `is_key`, and no unique index enforces that key.
    pub has_full_identity: bool,
    pub columns: Vec<RelationColumn>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RelationColumn {
    pub name: String,
    pub type_oid: Oid,
    pub is_key: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuple<'a> {
    field_count: u16,
    fields: Cursor<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field<'a> {
    Null,
    /// A TOAST value that the UPDATE did not change.
    Unchanged,
    /// A value that the stream reader discarded, because its message exceeded the size limit.
    Discarded,
    Text(&'a [u8]),
    Binary(&'a [u8]),
}

impl<'a> Tuple<'a> {
    pub fn len(&self) -> usize {
        self.field_count.into()
    }

    pub fn is_empty(&self) -> bool {
        self.field_count == 0
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Field<'a>> + use<'a> {
        let mut fields = self.fields;
        (0..self.field_count).map_while(move |_| parse_field(&mut fields).ok())
    }
}

pub fn parse(bytes: &[u8]) -> Result<Message<'_>, MalformedMessage> {
    let mut cursor = Cursor(bytes);
    let input = &mut cursor;
    let message = match input.read_u8()? {
        b'B' => Message::Begin(CommitId {
            lsn: input.read_lsn()?,
            time: input.read_i64()?,
            xid: Xid(input.read_u32()?),
        }),
        b'C' => {
            let (_flags, _commit_lsn) = (input.read_u8()?, input.read_lsn()?);
            let (end_lsn, _committed_at) = (input.read_lsn()?, input.read_i64()?);
            Message::Commit { end_lsn }
        }
        b'R' => Message::Relation(parse_relation(input)?),
        b'I' => Message::Insert {
            relation: input.read_oid()?,
            new: parse_tuple(input, NEW_TUPLE_MARKERS)?,
        },
        b'U' => {
            let relation = input.read_oid()?;
            let has_old = input.0.first().is_some_and(|marker| OLD_TUPLE_MARKERS.contains(marker));
            let old = has_old.then(|| parse_tuple(input, OLD_TUPLE_MARKERS)).transpose()?;
            Message::Update { relation, old, new: parse_tuple(input, NEW_TUPLE_MARKERS)? }
        }
        b'D' => Message::Delete {
            relation: input.read_oid()?,
            old: parse_tuple(input, OLD_TUPLE_MARKERS)?,
        },
        b'T' => {
            let (relation_count, _options) = (input.read_u32()?, input.read_u8()?);
            let relations =
                (0..relation_count).map(|_| input.read_oid()).collect::<Result<_, _>>()?;
            Message::Truncate { relations }
        }
        b'M' => {
            let (_flags, _lsn) = (input.read_u8()?, input.read_lsn()?);
            let prefix = input.read_string_bytes()?;
            Message::Logical { prefix, content: input.read_nullable_bytes()?.unwrap_or_default() }
        }
        other => skip_message(other, input).map(|()| Message::Ignored)?,
    };
    cursor.expect_end()?;
    Ok(message)
}

pub(crate) const DISCARDED_FIELD_MARKER: u8 = b'x';
const NEW_TUPLE_MARKERS: &[u8] = b"N";
const OLD_TUPLE_MARKERS: &[u8] = b"KO";

fn skip_message(kind: u8, input: &mut Cursor<'_>) -> Result<(), MalformedMessage> {
    match kind {
        b'Y' => _ = (input.read_u32()?, input.read_string()?, input.read_string()?),
        b'O' => _ = (input.read_lsn()?, input.read_string()?),
        b'A' => _ = (input.read_u32()?, input.read_u32()?),
        _ => return Err(MalformedMessage::UnknownKind(kind)),
    }
    Ok(())
}

fn parse_relation(input: &mut Cursor<'_>) -> Result<Relation, MalformedMessage> {
    let oid = input.read_oid()?;
    let (_schema, _name, identity) = (input.read_string()?, input.read_string()?, input.read_u8()?);
    let columns = (0..input.read_u16()?).map(|_| {
        let (flags, name) = (input.read_u8()?, input.read_string()?.to_owned());
        let (type_oid, _modifier) = (input.read_oid()?, input.read_u32()?);
        Ok(RelationColumn { name, type_oid, is_key: flags & 1 != 0 })
    });
    Ok(Relation {
        oid,
        has_full_identity: identity == b'f',
        columns: columns.collect::<Result<_, _>>()?,
    })
}

fn parse_tuple<'a>(input: &mut Cursor<'a>, markers: &[u8]) -> Result<Tuple<'a>, MalformedMessage> {
    let marker = input.read_u8()?;
    if !markers.contains(&marker) {
        return Err(MalformedMessage::UnknownMarker(marker));
    }
    let field_count = input.read_u16()?;
    let start = input.0;
    for _ in 0..field_count {
        parse_field(input)?;
    }
    Ok(Tuple { field_count, fields: Cursor(&start[..start.len() - input.0.len()]) })
}

#[inline]
fn parse_field<'a>(input: &mut Cursor<'a>) -> Result<Field<'a>, MalformedMessage> {
    let read_value =
        |input: &mut Cursor<'a>| input.read_nullable_bytes()?.ok_or(MalformedMessage::Truncated);
    match input.read_u8()? {
        b'n' => Ok(Field::Null),
        b'u' => Ok(Field::Unchanged),
        DISCARDED_FIELD_MARKER => Ok(Field::Discarded),
        b't' => read_value(input).map(Field::Text),
        b'b' => read_value(input).map(Field::Binary),
        other => Err(MalformedMessage::UnknownMarker(other)),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const UPDATE: &[u8] = b"U\0\0\x40\0K\0\x02t\0\0\0\x017nN\0\x02b\0\0\0\x02\x01\x02u";
    const SAMPLES: [&[u8]; 11] = [
        UPDATE,
        b"B\0\0\0\0\0\0\0\x09\0\0\0\0\0\0\0\x05\0\0\x03\0",
        b"C\0\0\0\0\0\0\0\0\x09\0\0\0\0\0\0\0\x0a\0\0\0\0\0\0\0\x05",
        b"R\0\0\x40\0public\0t\0d\0\x01\x01id\0\0\0\0\x17\xff\xff\xff\xff",
        b"I\0\0\x40\0N\0\x01n",
        b"D\0\0\x40\0O\0\x01t\0\0\0\0",
        b"T\0\0\0\x02\x01\0\0\x40\0\0\0\x40\x01",
        b"Y\0\0\x40\0public\0mood\0",
        b"O\0\0\0\0\0\0\0\x09origin\0",
        b"M\x01\0\0\0\0\0\0\0\x09prefix\0\0\0\0\x01x",
        b"A\0\0\x03\0\0\0\x03\x01",
    ];

    #[test]
    fn update_distinguishes_null_from_unchanged() {
        let Ok(Message::Update { relation: Oid(16384), old: Some(old), new }) = parse(UPDATE)
        else {
            panic!("expected an Update with an old tuple");
        };
        assert!(old.iter().eq([Field::Text(b"7"), Field::Null]));
        assert!(new.iter().eq([Field::Binary(&[1, 2]), Field::Unchanged]));
    }

    #[test]
    fn only_complete_messages_of_known_kinds_parse() {
        for sample in SAMPLES {
            assert!(parse(sample).is_ok(), "{sample:?}");
            assert!((0..sample.len()).all(|end| parse(&sample[..end]).is_err()), "{sample:?}");
            assert_eq!(parse(&[sample, b"\0"].concat()), Err(MalformedMessage::TrailingBytes(1)));
        }
        assert_eq!(parse(b"S\0\0\0\x01\x01"), Err(MalformedMessage::UnknownKind(b'S')));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 5000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default()
        })]

        #[test]
        fn corrupted_messages_never_panic(
            sample in prop::sample::select(&SAMPLES[..]),
            corruptions in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
        ) {
            let mut bytes = sample.to_vec();
            for (index, byte) in corruptions {
                *index.get_mut(&mut bytes) = byte;
            }
            if let Ok(Message::Insert { new, .. } | Message::Update { new, .. }) = parse(&bytes) {
                prop_assert_eq!(new.iter().count(), new.len());
            }
        }
    }
}
