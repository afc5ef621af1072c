//! `WEFT_TUNING`: the sizes at which the core changes method, for the backends that it names.

use std::fmt;

use crate::Capabilities;
use crate::settings::{Kind, Settings, TUNING};

/// The fields of [`Capabilities`] that may be set.
pub const TUNABLE: [&str; 4] = ["eager_limit", "piece", "pack_limit", "remote_from"];

/// One backend's sizes, in the order of [`TUNABLE`]. `None` keeps the backend's own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tuning(pub [Option<usize>; TUNABLE.len()]);

/// Reads `NAME:FIELD=SIZE,FIELD=SIZE`. Another backend's name may stand before any field.
pub(crate) fn parse(text: &str) -> Option<Vec<(&str, usize, usize)>> {
    let mut backend = None;
    let items = text.split([',', ';']).map(str::trim).filter(|item| !item.is_empty()).map(|item| {
        let (field, size) = item.split_once('=')?;
        let (name, field) = field.rsplit_once(':').map_or((None, field), |(name, field)| (Some(name.trim()), field));
        backend = name.or(backend);
        let field = TUNABLE.iter().position(|known| field.trim().eq_ignore_ascii_case(known))?;
        Some((backend?, field, Kind::Size.canonical(size.trim())?.parse().ok()?))
    });
    items.collect()
}

impl Tuning {
    pub fn of(backend: &str, settings: &Settings) -> Self {
        let mut tuning = Self::default();
        for (name, field, size) in settings.text(&TUNING).and_then(parse).unwrap_or_default() {
            if name.eq_ignore_ascii_case(backend) {
                tuning.0[field] = Some(size);
            }
        }
        tuning
    }

    pub fn apply(self, can: &mut Capabilities) {
        let fields = [&mut can.eager_limit, &mut can.piece, &mut can.pack_limit, &mut can.remote_from];
        fields.into_iter().zip(self.0).for_each(|(field, size)| *field = size.unwrap_or(*field));
    }
}

/// As `WEFT_TUNING` takes it, after the backend's name and a colon.
impl fmt::Display for Tuning {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let set = TUNABLE.iter().zip(self.0).filter_map(|(field, size)| Some(format!("{field}={}", size?)));
        formatter.write_str(&set.collect::<Vec<_>>().join(","))
    }
}
