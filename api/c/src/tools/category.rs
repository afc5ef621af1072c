//! Categories: one for each part of Weft, under one for the whole.

use weft_backend::settings::{ALL, Kind, Setting};

use super::{count, event::EVENTS, found, item, offer, offer_text, performance::variables};
use crate::{Numbers, Out, Result, Text};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Category {
    Weft,
    Messages,
    Progress,
    Backends,
    Collectives,
}

const CATEGORIES: [(Category, &str, &str); 5] = [
    (Category::Weft, "weft", "The library as a whole."),
    (Category::Messages, "messages", "Matching, and the queues of receives and messages."),
    (Category::Progress, "progress", "How a rank waits."),
    (Category::Backends, "backends", "Shared memory and the network."),
    (Category::Collectives, "collectives", "Communicators, and the algorithms of their collectives."),
];

fn of_setting(setting: &Setting) -> Category {
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| setting.name["WEFT_".len()..].starts_with(prefix));
    match setting.kind {
        _ if starts(&["EAGER"]) => Category::Messages,
        _ if starts(&["PROGRESS", "SPIN", "DEADLOCK"]) => Category::Progress,
        _ if starts(&["NET", "NIC", "SHM", "BACKEND"]) => Category::Backends,
        Kind::Keyword(_) if starts(&["TEAMS"]) || setting.help.contains("algorithm") => Category::Collectives,
        _ => Category::Weft,
    }
}

/// The indices of a category's control variables, performance variables, events and categories.
fn members(index: i32) -> Result<[Vec<usize>; 4]> {
    let (wanted, ..) = item(CATEGORIES, index)?;
    let among = |all: Vec<Category>| (0..all.len()).filter(|index| all[*index] == wanted).collect();
    Ok([
        among(ALL.iter().map(of_setting).collect()),
        among(variables().iter().map(|variable| variable.category).collect()),
        among(EVENTS.iter().map(|event| event.category).collect()),
        (1..CATEGORIES.len()).filter(|_| wanted == Category::Weft).collect(),
    ])
}

fn list(index: i32, kind: usize, len: usize, indices: Numbers) -> Result {
    indices.write(members(index)?[kind].iter().copied().take(len))
}

pub fn MPI_T_category_get_num(num_cat: Out) -> Result {
    count(num_cat, CATEGORIES.len())
}

/// Categories change only by gaining the performance variables of backends.
pub fn MPI_T_category_changed(update_number: Out) -> Result {
    count(update_number, variables().len())
}

pub fn MPI_T_category_get_index(name: String, cat_index: Out) -> Result {
    found(CATEGORIES.iter().position(|(_, known, _)| *known == name), cat_index)
}

pub fn MPI_T_category_get_info(
    cat_index: i32,
    name: Text,
    name_len: Numbers,
    desc: Text,
    desc_len: Numbers,
    num_cvars: Numbers,
    num_pvars: Numbers,
    num_categories: Numbers,
) -> Result {
    let ((_, title, help), [cvars, pvars, _, categories]) = (item(CATEGORIES, cat_index)?, members(cat_index)?);
    offer_text(name, name_len, title)?;
    offer_text(desc, desc_len, help)?;
    offer(num_cvars, cvars.len())?;
    offer(num_pvars, pvars.len())?;
    offer(num_categories, categories.len())
}

pub fn MPI_T_category_get_num_events(cat_index: i32, num_events: Out) -> Result {
    members(cat_index).map(|[_, _, events, _]| num_events.set(events.len()))
}

pub fn MPI_T_category_get_cvars(cat_index: i32, len: usize, indices: Numbers) -> Result {
    list(cat_index, 0, len, indices)
}

pub fn MPI_T_category_get_pvars(cat_index: i32, len: usize, indices: Numbers) -> Result {
    list(cat_index, 1, len, indices)
}

pub fn MPI_T_category_get_events(cat_index: i32, len: usize, indices: Numbers) -> Result {
    list(cat_index, 2, len, indices)
}

pub fn MPI_T_category_get_categories(cat_index: i32, len: usize, indices: Numbers) -> Result {
    list(cat_index, 3, len, indices)
}
