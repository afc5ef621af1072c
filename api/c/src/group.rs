//! Groups. Every empty one has the handle `MPI_GROUP_EMPTY`.

use std::{collections::BTreeMap, sync::Mutex};

use weft_core::{Likeness, Rank};

use crate::{Handle, Kind, Numbers, Object, Out, Place, Result, abi, lock, point, rank::process};

/// What an `MPI_Group` names.
pub struct Group {
    pub group: weft_core::Group,
}

impl Object for Group {
    const KIND: Kind = Kind::Group;

    fn predefined(handle: usize) -> Option<&'static Self> {
        static EMPTY: Group = Group { group: weft_core::Group::EMPTY };
        (handle == abi::GROUP_EMPTY.word()).then_some(&EMPTY)
    }
}

/// The handles that [`Place::hold`] has given out, by the [`outline`] of their groups.
static SHARED: Mutex<BTreeMap<[u64; 3], Handle<Group>>> = Mutex::new(BTreeMap::new());

/// Tells most groups apart, in constant time. The group is not empty.
fn outline(group: &weft_core::Group) -> [u64; 3] {
    [group.size().into(), group.peer(Rank(0)).0, group.peer(Rank(group.size() - 1)).0]
}

impl Place<Group> {
    /// Stores the handle of an object's group. Programs ask for that again and again and never free it, so equal groups
    /// share a handle, which counts its references.
    pub(crate) fn hold(self, group: weft_core::Group) -> Result {
        if group.size() == 0 {
            return self.hold_new(group);
        }
        let (mut shared, key) = (lock(&SHARED), outline(&group));
        match shared
            .get(&key)
            .and_then(|handle| handle.retain().ok())
            .filter(|known| known.group.compare(&group) == Likeness::Identical)
        {
            Some(known) => self.set(known.share()),
            None => self.hold_new(group)?,
        }
        shared.insert(key, self.handle());
        Ok(())
    }

    /// Stores the handle of a new group, which is `MPI_GROUP_EMPTY` if it has no members.
    fn hold_new(self, group: weft_core::Group) -> Result {
        if group.size() > 0 {
            return self.create(Group { group });
        }
        self.set(abi::GROUP_EMPTY.into());
        Ok(())
    }
}

pub(crate) fn likeness(likeness: Likeness) -> abi::Constant {
    match likeness {
        Likeness::Identical => abi::IDENT,
        Likeness::Congruent => abi::CONGRUENT,
        Likeness::Similar => abi::SIMILAR,
        Likeness::Unequal => abi::UNEQUAL,
    }
}

fn triples(n: usize, ranges: Numbers) -> Result<Vec<[i32; 3]>> {
    Ok(ranges.ints(3 * n)?.as_chunks().0.to_vec())
}

pub fn MPI_Group_size(group: &Group, size: Out) -> Result {
    size.set(group.group.size());
    Ok(())
}

pub fn MPI_Group_rank(group: &Group, rank: Out) -> Result {
    rank.set_or_undefined(group.group.rank_of(process()?.own()).map(|rank| rank.0));
    Ok(())
}

pub fn MPI_Group_translate_ranks(from: &Group, n: usize, ranks: Numbers, to: &Group, translated: Numbers) -> Result {
    let translate = |rank: i32| {
        let Some(rank) = point::destination(rank)? else { return Ok(abi::PROC_NULL.wide()) };
        Ok(to.group.rank_of(from.group.checked_peer(rank)?).map_or(abi::UNDEFINED.wide(), |Rank(rank)| rank.into()))
    };
    translated.write(ranks.ints(n)?.into_iter().map(translate).collect::<Result<Vec<i64>>>()?)
}

pub fn MPI_Group_compare(group1: &Group, group2: &Group, result: Out) -> Result {
    result.set(likeness(group1.group.compare(&group2.group)));
    Ok(())
}

pub fn MPI_Group_union(group1: &Group, group2: &Group, newgroup: Place<Group>) -> Result {
    newgroup.hold_new(group1.group.union(&group2.group))
}

pub fn MPI_Group_intersection(group1: &Group, group2: &Group, newgroup: Place<Group>) -> Result {
    newgroup.hold_new(group1.group.intersection(&group2.group))
}

pub fn MPI_Group_difference(group1: &Group, group2: &Group, newgroup: Place<Group>) -> Result {
    newgroup.hold_new(group1.group.difference(&group2.group))
}

pub fn MPI_Group_incl(group: &Group, n: usize, ranks: Numbers, newgroup: Place<Group>) -> Result {
    newgroup.hold_new(group.group.include(ranks.read(n)?)?)
}

pub fn MPI_Group_excl(group: &Group, n: usize, ranks: Numbers, newgroup: Place<Group>) -> Result {
    newgroup.hold_new(group.group.exclude(ranks.read(n)?)?)
}

pub fn MPI_Group_range_incl(group: &Group, n: usize, ranges: Numbers, newgroup: Place<Group>) -> Result {
    newgroup.hold_new(group.group.include(weft_core::Group::ranges(&triples(n, ranges)?)?)?)
}

pub fn MPI_Group_range_excl(group: &Group, n: usize, ranges: Numbers, newgroup: Place<Group>) -> Result {
    newgroup.hold_new(group.group.exclude(weft_core::Group::ranges(&triples(n, ranges)?)?)?)
}

/// Any constructor may have returned `MPI_GROUP_EMPTY`, so programs may free that too.
pub fn MPI_Group_free(group: Place<Group>) -> Result {
    if group.handle().value() != abi::GROUP_EMPTY.word() {
        let key = outline(&group.free()?.group);
        let mut shared = lock(&SHARED);
        if shared.get(&key).is_some_and(|handle| handle.made().is_none()) {
            shared.remove(&key);
        }
        return Ok(());
    }
    group.set_null();
    Ok(())
}
