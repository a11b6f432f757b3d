//! Enums with explicit stored tags, which do not depend on the order of the variants.

/// Declares an enum that serde writes as a variant's tag and then its fields.
macro_rules! tagged_enum {
    (enum $name:ident { $($tag:literal => $variant:ident $(($($field:ident: $ty:ty),+))?,)+ }) => {
        #[derive(Clone, Debug)]
        pub(in crate::record) enum $name {
            $($variant $(($($ty),+))?,)+
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                match self {
                    $(Self::$variant $(($($field),+))? => {
                        tagged_enum!(@serialize serializer, $name, $tag, $variant $($(, $field)+)?)
                    })+
                }
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                use serde::de::{EnumAccess, Error, VariantAccess, Visitor};

                struct TagVisitor;

                impl<'de> Visitor<'de> for TagVisitor {
                    type Value = $name;

                    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                        f.write_str(stringify!($name))
                    }

                    #[deny(unreachable_patterns)]
                    fn visit_enum<A: EnumAccess<'de>>(self, data: A) -> Result<$name, A::Error> {
                        let (tag, fields) = data.variant::<u32>()?;
                        match tag {
                            $($tag => {
                                let ($($($field,)+)?) = fields.newtype_variant()?;
                                Ok($name::$variant $(($($field),+))?)
                            })+
                            _ => Err(Error::custom(format!("{} has no tag {tag}", stringify!($name)))),
                        }
                    }
                }

                deserializer.deserialize_enum(stringify!($name), &[$(stringify!($variant)),+], TagVisitor)
            }
        }
    };
    (@serialize $serializer:ident, $name:ident, $tag:literal, $variant:ident) => {
        $serializer.serialize_unit_variant(stringify!($name), $tag, stringify!($variant))
    };
    (@serialize $serializer:ident, $name:ident, $tag:literal, $variant:ident $(, $field:ident)+) => {
        $serializer.serialize_newtype_variant(stringify!($name), $tag, stringify!($variant), &($($field,)+))
    };
}
pub(super) use tagged_enum;

/// Declares the record of a runtime enum with no fields, and the conversions between the two.
macro_rules! unit_enum_record {
    (enum $name:ident for $runtime:ident { $($tag:literal => $variant:ident,)+ }) => {
        tagged_enum!(enum $name { $($tag => $variant,)+ });

        impl From<$runtime> for $name {
            fn from(value: $runtime) -> Self {
                match value {
                    $($runtime::$variant => Self::$variant,)+
                }
            }
        }

        impl From<$name> for $runtime {
            fn from(record: $name) -> Self {
                match record {
                    $($name::$variant => Self::$variant,)+
                }
            }
        }
    };
}
pub(super) use unit_enum_record;
