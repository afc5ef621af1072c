//! Info objects: pairs of strings of any bytes, in the order in which their keys were first set.

use std::{
    env,
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    sync::{LazyLock, Mutex},
};

use crate::{Kind, Object, Out, Place, Result, Strings, Text, abi, error, lock, rank};

#[derive(Default)]
pub struct Info(Mutex<Vec<(OsString, OsString)>>);

static ENVIRONMENT: LazyLock<Info> = LazyLock::new(|| Info::of_process(env::args_os()));

/// `MPI_INFO_ENV`. A program may look at it before `MPI_Init`, when the job's size is not known yet.
fn environment() -> &'static Info {
    if let Some(local) = rank::running().filter(|_| ENVIRONMENT.get("maxprocs").is_none()) {
        ENVIRONMENT.set("maxprocs", local.world.comm.size().to_string());
    }
    &ENVIRONMENT
}

/// The longest value. Open MPI's limit counts the terminator.
fn longest_value() -> usize {
    abi::MAX_INFO_VAL.word() - usize::from(abi::is_open_mpi())
}

impl Object for Info {
    const KIND: Kind = Kind::Info;

    fn predefined(handle: usize) -> Option<&'static Self> {
        (handle == abi::INFO_ENV.word()).then(environment)
    }
}

impl Info {
    fn find(&self, key: &OsStr) -> Option<OsString> {
        lock(&self.0).iter().find(|(known, _)| known == key).map(|(_, value)| value.clone())
    }

    /// A hint whose value is text.
    pub(crate) fn get(&self, key: &str) -> Option<String> {
        self.find(key.as_ref()).map(|value| value.to_string_lossy().into_owned())
    }

    /// A hint whose value is a keyword or a number, in lower case and without surrounding blanks.
    pub(crate) fn keyword(&self, key: &str) -> Option<String> {
        self.get(key).map(|value| value.trim().to_ascii_lowercase())
    }

    pub(crate) fn is_true(&self, key: &str) -> bool {
        self.keyword(key).is_some_and(|value| value == "true")
    }

    /// What a `get_info` call returns: an object's hints, and the kinds of memory that Weft takes, which all report.
    pub(crate) fn used<K: Into<OsString>, V: Into<OsString>>(hints: impl IntoIterator<Item = (K, V)>) -> Self {
        let used = Self::from_iter(hints);
        lock(&used.0).retain(|(key, value)| checked(key).is_ok() && value.len() <= longest_value());
        used.set("mpi_memory_alloc_kinds", crate::accelerator::granted_kinds());
        used
    }

    pub(crate) fn set(&self, key: impl AsRef<OsStr>, value: impl AsRef<OsStr>) {
        let (key, value, mut pairs) = (key.as_ref(), value.as_ref(), lock(&self.0));
        match pairs.iter_mut().find(|(known, _)| known == key) {
            Some((_, old)) => *old = value.into(),
            None => pairs.push((key.into(), value.into())),
        }
    }

    pub(crate) fn pairs(&self) -> Vec<(OsString, OsString)> {
        lock(&self.0).clone()
    }

    /// How this process was started, under the keys that the standard gives for `MPI_INFO_ENV`.
    fn of_process(words: impl IntoIterator<Item = OsString>) -> Self {
        let mut words = words.into_iter();
        let command = words.next();
        let arguments = Some(words.collect::<Vec<_>>().join(OsStr::new(" "))).filter(|text| !text.is_empty());
        let facts = [
            ("command", command),
            ("argv", arguments),
            ("maxprocs", rank::current().ok().map(|local| local.world.comm.size().to_string().into())),
            ("host", Some(crate::environment::host_name().into())),
            ("mpi_memory_alloc_kinds", env::var_os(weft_core::launch::wire::MEMORY_ALLOC_KINDS)),
            ("mpi_initial_errhandler", env::var_os(weft_core::launch::wire::INITIAL_ERRHANDLER)),
            ("arch", Some(env::consts::ARCH.into())),
            ("wdir", env::current_dir().ok().map(Into::into)),
        ];
        let fits = |value: &OsString| value.len() <= longest_value();
        facts.into_iter().filter_map(|(key, value)| Some((key, value.filter(fits)?))).collect()
    }
}

impl Clone for Info {
    fn clone(&self) -> Self {
        Self(Mutex::new(self.pairs()))
    }
}

impl<K: Into<OsString>, V: Into<OsString>> FromIterator<(K, V)> for Info {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self(Mutex::new(pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect()))
    }
}

fn checked(key: &OsStr) -> Result<&OsStr> {
    match key.len() {
        0 => Err(error!(InfoKey, "the key is empty")),
        length if length >= abi::MAX_INFO_KEY.word() => {
            Err(error!(InfoKey, "a key of {length} bytes is beyond MPI_MAX_INFO_KEY"))
        }
        _ => Ok(key),
    }
}

pub fn MPI_Info_create(info: Place<Info>) -> Result {
    info.create(Info::default())
}

pub fn MPI_Info_create_env(argc: usize, argv: Strings, info: Place<Info>) -> Result {
    info.create(if argc == 0 { environment().clone() } else { Info::of_process(argv.read(argc)?) })
}

pub fn MPI_Info_dup(info: &Info, newinfo: Place<Info>) -> Result {
    newinfo.create(info.clone())
}

pub fn MPI_Info_free(info: Place<Info>) -> Result {
    info.free().map(drop)
}

pub fn MPI_Info_set(info: &Info, key: OsString, value: OsString) -> Result {
    if value.len() > longest_value() {
        return Err(error!(InfoValue, "a value of {} bytes is beyond MPI_MAX_INFO_VAL", value.len()));
    }
    info.set(checked(&key)?, &value);
    Ok(())
}

pub fn MPI_Info_delete(info: &Info, key: OsString) -> Result {
    let (key, mut pairs) = (checked(&key)?, lock(&info.0));
    let index = pairs.iter().position(|(known, _)| known == key);
    pairs.remove(index.ok_or_else(|| error!(InfoNokey, "the info object has no key {key:?}"))?);
    Ok(())
}

pub fn MPI_Info_get(info: &Info, key: OsString, valuelen: usize, value: Text, flag: Out) -> Result {
    let found = info.find(checked(&key)?);
    flag.set(found.is_some());
    found.map_or(Ok(()), |text| value.write(text.as_bytes(), valuelen + 1).map(drop))
}

pub fn MPI_Info_get_valuelen(info: &Info, key: OsString, valuelen: Out, flag: Out) -> Result {
    let found = info.find(checked(&key)?).inspect(|text| valuelen.set(text.len()));
    flag.set(found.is_some());
    Ok(())
}

pub fn MPI_Info_get_string(info: &Info, key: OsString, buflen: Out, value: Text, flag: Out) -> Result {
    let found = info.find(checked(&key)?);
    flag.set(found.is_some());
    found.map_or(Ok(()), |text| value.write_measured(text.as_bytes(), buflen))
}

pub fn MPI_Info_get_nkeys(info: &Info, nkeys: Out) -> Result {
    nkeys.set(lock(&info.0).len());
    Ok(())
}

pub fn MPI_Info_get_nthkey(info: &Info, n: usize, key: Text) -> Result {
    let pairs = lock(&info.0);
    let (name, _) = pairs.get(n).ok_or_else(|| error!(Arg, "there is no key {n} among {} keys", pairs.len()))?;
    key.write(name.as_bytes(), abi::MAX_INFO_KEY.word()).map(drop)
}
