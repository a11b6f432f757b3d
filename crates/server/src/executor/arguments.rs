//! The values of a statement's parameters.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use outrigger_pg::{ClientError, Oid, SqlState};
use outrigger_value::budget::{Quota, Reservation, charge_bytes, charge_work};
use outrigger_value::{BindZones, Datum, Kind, Type, Zone};
use smallvec::SmallVec;

use crate::refusal::Result;

/// The size that needs no reservation, because the connection or the portal is charged for it.
const UNRESERVED_BYTES: usize = 1 << 10;
/// The work of parsing one byte of a value.
const INPUT_BYTE_WORK: usize = 8;

/// Values in the text or binary form that the client sent. They are decoded at execution, because
/// the schema of the read view determines their types.
#[derive(Default)]
pub struct Arguments {
    bytes: Vec<u8>,
    values: SmallVec<Argument, 4>,
    /// The session's time zone when the statement was prepared, if it was prepared separately.
    prepare_zone: Option<Zone>,
    _reservation: Option<Reservation>,
}

struct Argument {
    byte_range: Option<Range<usize>>,
    /// The type in the ParameterDescription, if the client sent the value in binary.
    binary_type_oid: Option<Oid>,
}

impl Arguments {
    pub fn get_empty() -> &'static Arc<Arguments> {
        static EMPTY: LazyLock<Arc<Arguments>> = LazyLock::new(Arc::default);
        &EMPTY
    }

    pub fn with_prepare_zone(zone: Zone) -> Arguments {
        Arguments { prepare_zone: Some(zone), ..Arguments::default() }
    }

    pub fn get_zones<'a>(&'a self, current_zone: &'a Zone) -> BindZones<'a> {
        BindZones {
            prepare_zone: self.prepare_zone.as_ref().unwrap_or(current_zone),
            execution_zone: current_zone,
        }
    }

    pub fn push(&mut self, value: Datum<'_>, binary_type_oid: Option<Oid>) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(value.unwrap_or_default());
        self.values
            .push(Argument { byte_range: value.map(|_| start..self.bytes.len()), binary_type_oid });
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    /// Reserves the memory of the values, and makes them shareable with a scan thread.
    pub fn into_shared(mut self, memory_quota: &Arc<Quota>) -> Result<Arc<Arguments>> {
        let size_bytes = self.bytes.len() + size_of_val(&self.values[..]);
        if size_bytes > UNRESERVED_BYTES {
            self._reservation = Some(memory_quota.reserve(size_bytes)?);
        }
        Ok(Arc::new(self))
    }

    /// Reports malformed text for a number, boolean or uuid at Bind, as Postgres does. Other types
    /// are costly to read twice, or depend on the view or on time zone rules.
    pub fn validate_text_values(&self, types: &[Type]) -> Result<()> {
        let mut value = Vec::new();
        for (argument, ty) in self.values.iter().zip(types) {
            if let Argument { byte_range: Some(range), binary_type_oid: None } = argument
                && (ty.get_kind().is_number() || matches!(ty.get_kind(), Kind::Bool | Kind::Uuid))
            {
                value.clear();
                ty.read_session_input(&self.bytes[range.clone()], None, &mut value)?;
            }
        }
        Ok(())
    }

    /// Decodes the values as `types`, and passes them to `consume` in canonical form.
    pub fn with_datums<T, E: Into<ClientError>>(
        &self,
        types: &[Type],
        zone: &Zone,
        consume: impl FnOnce(&[Datum<'_>]) -> Result<T, E>,
    ) -> Result<T> {
        check_parameter_count(self.values.len(), types.len())?;
        let (mut bytes, mut ranges) = (Vec::new(), SmallVec::<_, 8>::new());
        for (argument, ty) in self.values.iter().zip(types) {
            let start = bytes.len();
            let input = argument.byte_range.clone().map(|byte_range| &self.bytes[byte_range]);
            if let Some(input) = input {
                charge_work(INPUT_BYTE_WORK * input.len())?;
                let is_text = argument.binary_type_oid.is_none();
                charge_bytes(if is_text { ty.estimate_input_bytes(input) } else { input.len() })?;
            }
            match (input, argument.binary_type_oid) {
                (None, _) => {}
                (Some(text), None) => ty.read_session_input(text, Some(zone), &mut bytes)?,
                (Some(binary), Some(described_oid)) if described_oid == ty.get_oid() => {
                    ty.read_binary(binary, &mut bytes)?
                }
                (Some(_), Some(_)) => return Err(ClientError::plan_changed()),
            }
            ranges.push(argument.byte_range.as_ref().map(|_| start..bytes.len()));
        }
        let datums: SmallVec<_, 8> =
            ranges.into_iter().map(|byte_range| Some(&bytes[byte_range?])).collect();
        consume(&datums).map_err(Into::into)
    }
}

pub fn check_parameter_count(actual_count: usize, expected_count: usize) -> Result<()> {
    if actual_count == expected_count {
        return Ok(());
    }
    let message = format!(
        "{actual_count} parameters were given, but the statement requires {expected_count}"
    );
    Err(ClientError::new(SqlState::PROTOCOL_VIOLATION, message))
}
