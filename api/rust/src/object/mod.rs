//! Values of any serde type. Each travels as one message of bytes.

mod format;
mod reader;
mod writer;

use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

use serde::Serialize;
use serde::de::DeserializeOwned;
use weft_core::{Mode, error};

use crate::job::Job;
use crate::{Comm, Request, Result, Source, Status, Tags};

/// A receive of an object that is under way. It behaves as a [`Request`] does, and is a future too.
///
/// ```
/// weft::threads(1, |world| {
///     let incoming = world.start_receive_object::<String>(0, 0)?;
///     world.send_object("hello", 0, 0)?;
///     assert_eq!(futures::executor::block_on(incoming)?.0, "hello");
///     Ok(())
/// })?;
/// # Ok::<(), weft::Error>(())
/// ```
#[must_use = "dropping it cancels the receive"]
#[derive(Debug)]
pub struct Incoming<T>(Request<u8>, PhantomData<fn() -> T>);

fn encode<T: Serialize + ?Sized>(job: &Job, call: &str, object: &T) -> Result<Vec<u8>> {
    let refuse = |cause| error!(Conversion, "a `{}` cannot be serialised: {cause}", std::any::type_name::<T>());
    writer::to_bytes(object).map_err(|cause| job.failed(call, refuse(cause)))
}

fn decode<T: DeserializeOwned>(job: &Job, call: &str, bytes: &[u8], sender: Option<usize>) -> Result<T> {
    let name = std::any::type_name::<T>();
    let decoded = match (sender, reader::from_bytes(bytes)) {
        (_, Ok(object)) => Ok(object),
        (None, _) => Err(error!(Rank, "no `{name}` can come from nobody")),
        (Some(rank), _) if bytes.is_empty() => Err(error!(Conversion, "rank {rank} sent no object")),
        (Some(rank), Err(cause)) => Err(error!(Conversion, "what rank {rank} sent is no `{name}`: {cause}")),
    };
    decoded.map_err(|error| job.failed(call, error))
}

fn decode_message<T: DeserializeOwned>(
    job: &Job,
    call: &str,
    (bytes, status): (Vec<u8>, Status),
) -> Result<(T, Status)> {
    Ok((decode(job, call, &bytes, status.source)?, status))
}

/// # Objects
///
/// With the feature `serde`. An object's [`Status`] counts its bytes.
impl Comm {
    /// Sends a value of any serde type.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     match world.rank() {
    ///         0 => world.send_object(&("mesh", vec![Some(1), None]), 1, 0)?,
    ///         _ => assert_eq!(world.receive_object::<(String, Vec<Option<i32>>)>(0, 0)?.0.1, [Some(1), None]),
    ///     }
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn send_object<T: Serialize + ?Sized>(&self, object: &T, to: impl Into<Option<usize>>, tag: i32) -> Result<()> {
        self.send_as("send_object", &encode(&self.job, "send_object", object)?, to.into(), tag, Mode::Standard)
    }

    /// Receives what [`send_object`](Self::send_object) sent.
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     world.send_object("hello", 0, 3)?;
    ///     let (greeting, status) = world.receive_object::<String>(weft::Any, weft::Any)?;
    ///     assert_eq!((greeting.as_str(), status.tag), ("hello", 3));
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn receive_object<T: DeserializeOwned>(
        &self,
        from: impl Into<Source>,
        tag: impl Into<Tags>,
    ) -> Result<(T, Status)> {
        decode_message(&self.job, "receive_object", self.receive_vec_as("receive_object", from.into(), tag.into())?)
    }

    /// Starts to send an object. The request owns its bytes, so the object is free at once.
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     let send = world.start_send_object(&"a".repeat(100_000), 0, 0)?;
    ///     assert_eq!(world.receive_object::<String>(0, 0)?.0.len(), 100_000);
    ///     send.wait()?;
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn start_send_object<T: Serialize + ?Sized>(
        &self,
        object: &T,
        to: impl Into<Option<usize>>,
        tag: i32,
    ) -> Result<Request<u8>> {
        self.start_send_as("start_send_object", encode(&self.job, "start_send_object", object)?, to.into(), tag)
    }

    /// Starts to receive an object of any size. It takes its turn as [`start_receive_vec`](Self::start_receive_vec) does.
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     let incoming = world.start_receive_object::<String>(0, 0)?;
    ///     world.send_object(&"a".repeat(100_000), 0, 0)?;
    ///     assert_eq!(incoming.wait()?.0.len(), 100_000);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn start_receive_object<T: DeserializeOwned>(
        &self,
        from: impl Into<Source>,
        tag: impl Into<Tags>,
    ) -> Result<Incoming<T>> {
        Ok(Incoming(self.start_receive_vec_as(Incoming::<T>::CALL, from.into(), tag.into())?, PhantomData))
    }

    /// Returns the root's object on every rank. The others pass `None`.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     let name = (world.rank() == 0).then(|| String::from("mesh.dat"));
    ///     assert_eq!(world.broadcast_object(name, 0)?, "mesh.dat");
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn broadcast_object<T: Serialize + DeserializeOwned>(&self, object: Option<T>, root: usize) -> Result<T> {
        let call = "broadcast_object";
        if !self.is_root(root) {
            let mut bytes = Vec::new();
            self.broadcast_vec_as(call, &mut bytes, root)?;
            return object
                .filter(|_| root == crate::InterComm::ASIDE)
                .map_or_else(|| decode(&self.job, call, &bytes, Some(root)), Ok);
        }
        let share = |mut blocks: Vec<Vec<u8>>| self.broadcast_vec_as(call, &mut blocks.pop().unwrap_or_default(), root);
        self.with_encoded(call, object.as_slice(), share)?;
        object.ok_or_else(|| self.job.failed(call, error!(Arg, "the root must pass an object, not `None`")))
    }

    /// Returns everyone's object, by rank, at the root; and nothing elsewhere.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     let names = world.gather_object(&format!("rank {}", world.rank()), 0)?;
    ///     assert_eq!(names.join(", "), ["rank 0, rank 1", ""][world.rank()]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn gather_object<T: Serialize + DeserializeOwned>(&self, object: &T, root: usize) -> Result<Vec<T>> {
        let call = "gather_object";
        let gather = |own: Vec<Vec<u8>>| self.gather_vec_as(call, &own[0], root);
        self.decode_all(call, self.with_encoded(call, std::slice::from_ref(object), gather)?)
    }

    /// Returns everyone's object, by rank.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     assert_eq!(world.allgather_object(&"a".repeat(world.rank()))?, ["", "a"]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn allgather_object<T: Serialize + DeserializeOwned>(&self, object: &T) -> Result<Vec<T>> {
        let call = "allgather_object";
        let gather = |own: Vec<Vec<u8>>| self.allgather_vec_as(call, &own[0]);
        self.decode_all(call, self.with_encoded(call, std::slice::from_ref(object), gather)?)
    }

    /// Returns this rank's one of the root's `objects`. Elsewhere `objects` is not used. Not for intercommunicators.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     let files = [String::from("a.dat"), String::from("b.dat")];
    ///     assert_eq!(world.scatter_object(&files, 0)?, files[world.rank()]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn scatter_object<T: Serialize + DeserializeOwned>(&self, objects: &[T], root: usize) -> Result<T> {
        let (call, objects) = ("scatter_object", if self.is_root(root) { objects } else { &[] });
        self.call(call, || self.core.check_intra())?;
        let bytes = self.with_encoded(call, objects, |blocks| self.scatter_vec_as(call, &blocks, root))?;
        decode(&self.job, call, &bytes, Some(root))
    }

    /// Sends `objects[i]` to rank `i`, and returns what each rank sent here.
    ///
    /// ```
    /// weft::threads(2, |world| {
    ///     let letters = [0, 1].map(|to| format!("{} to {to}", world.rank()));
    ///     assert_eq!(world.alltoall_object(&letters)?[1], format!("1 to {}", world.rank()));
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn alltoall_object<T: Serialize + DeserializeOwned>(&self, objects: &[T]) -> Result<Vec<T>> {
        let call = "alltoall_object";
        self.decode_all(call, self.with_encoded(call, objects, |blocks| self.alltoall_vec_as(call, &blocks))?)
    }

    /// Runs a collective on the objects' bytes. A rank that cannot serialise them takes part with no bytes, which are no
    /// object, so its receivers fail too and none is left waiting.
    fn with_encoded<T: Serialize, R>(
        &self,
        call: &'static str,
        objects: &[T],
        collective: impl FnOnce(Vec<Vec<u8>>) -> Result<R>,
    ) -> Result<R> {
        match objects.iter().map(|object| encode(&self.job, call, object)).collect() {
            Ok(blocks) => collective(blocks),
            Err(error) => collective(vec![Vec::new(); objects.len()]).and(Err(error)),
        }
    }

    fn decode_all<T: DeserializeOwned>(&self, call: &str, blocks: Vec<Vec<u8>>) -> Result<Vec<T>> {
        blocks.into_iter().enumerate().map(|(rank, bytes)| decode(&self.job, call, &bytes, Some(rank))).collect()
    }
}

impl<T: DeserializeOwned> Incoming<T> {
    const CALL: &str = "start_receive_object";

    /// Makes progress, and says whether [`wait`](Self::wait) would return at once.
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     assert!(!world.start_receive_object::<String>(0, 0)?.is_done()?);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn is_done(&self) -> Result<bool> {
        self.0.is_done()
    }

    /// Waits for the object.
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     world.send_object(&[1, 2][..], 0, 0)?;
    ///     assert_eq!(world.start_receive_object::<Vec<i32>>(0, 0)?.wait()?.0, [1, 2]);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn wait(self) -> Result<(T, Status)> {
        let job = self.0.job().clone();
        decode_message(&job, Self::CALL, self.0.wait()?)
    }

    /// Waits until one of the objects has come, and takes its receive out. `None` if there are none.
    ///
    /// ```
    /// weft::threads(1, |world| {
    ///     let mut both = vec![world.start_receive_object::<String>(0, 1)?, world.start_receive_object(0, 2)?];
    ///     world.send_object("second", 0, 2)?;
    ///     assert_eq!(weft::Incoming::wait_any(&mut both)?.unwrap().0, "second");
    ///     Ok(())
    /// })?;
    /// # Ok::<(), weft::Error>(())
    /// ```
    pub fn wait_any(receives: &mut Vec<Self>) -> Result<Option<(T, Status)>> {
        Request::first_done(receives.iter().map(|receive| &receive.0))?
            .map(|place| receives.remove(place).wait())
            .transpose()
    }
}

impl<T: DeserializeOwned> Future for Incoming<T> {
    type Output = Result<(T, Status)>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let request = &mut self.get_mut().0;
        Pin::new(&mut *request).poll(context).map(|message| decode_message(request.job(), Self::CALL, message?))
    }
}
