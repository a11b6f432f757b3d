//! The kinds of type, one for each codec.

/// Selects the codec of a type. A domain has the kind of its base type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// A quoted literal, NULL or parameter whose type is not yet inferred from its context.
    Unknown,
    /// A type with no codec. Its values are stored as their text output.
    Opaque,
    Bool,
    // The order of the variants matters: from `Int2` to `Float8`, and from `Date` to `TimestampTz`,
    // each type has an implicit cast to the later ones.
    Int2,
    Int4,
    Int8,
    Numeric,
    Float4,
    Float8,
    Date,
    Timestamp,
    TimestampTz,
    Time,
    TimeTz,
    Interval,
    Oid,
    Text,
    Varchar,
    /// `char(n)`.
    Char,
    Name,
    Citext,
    Bytea,
    Uuid,
    Inet,
    Cidr,
    Json,
    Jsonb,
    Enum,
    Array,
}

impl Kind {
    pub fn is_integer(self) -> bool {
        matches!(self, Kind::Int2 | Kind::Int4 | Kind::Int8)
    }

    pub fn is_number(self) -> bool {
        (Kind::Int2..=Kind::Float8).contains(&self)
    }

    pub fn is_string(self) -> bool {
        (Kind::Text..=Kind::Citext).contains(&self)
    }

    pub(crate) fn is_datetime(self) -> bool {
        (Kind::Date..=Kind::TimestampTz).contains(&self)
    }

    /// The same result for all kinds whose values are comparable without conversion.
    pub(crate) fn get_family(self) -> Kind {
        match self {
            Kind::Int2 | Kind::Int4 => Kind::Int8,
            Kind::Varchar | Kind::Name => Kind::Text,
            Kind::Cidr => Kind::Inet,
            other => other,
        }
    }
}
