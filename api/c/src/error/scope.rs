//! Whose handler an error goes to. Every error reaches exactly one; with no valid object, that of `MPI_COMM_SELF`.

use weft_core::{Comm, Context};

use super::{code, handler::file_handler};
use crate::{Communicator, Errhandler, File, Handle, Kind, Object, Session, Window, abi, rank, rank::Local};

/// The object on which an error is raised.
#[derive(Clone, Copy)]
pub enum Scope {
    /// No object, or no valid one: the error is raised on `MPI_COMM_SELF`.
    None,
    Comm(Handle<Communicator>),
    Win(Handle<Window>),
    File(Handle<File>),
    Session(Handle<Session>),
    /// An object that was to be made with this handler.
    Errhandler(Handle<Errhandler>),
}

impl Scope {
    /// The communicator, file or window whose operations run on this context.
    #[cold]
    pub(crate) fn of(context: Context) -> Self {
        /// Ranks that are threads share both the table of handles and their contexts, so the rank must match too.
        fn owner<T: Object>(local: &Local, context: Context, comm_of: fn(&T) -> &Comm) -> Option<Handle<T>> {
            let is_it = |comm: &Comm| comm.context() == context && comm.process().own() == local.process.own();
            Handle::live().find(|handle| handle.retain().is_ok_and(|object| is_it(comm_of(&object))))
        }
        let (Ok(local), context) = (rank::current(), context.communicator()) else { return Self::None };
        let predefined = [(abi::COMM_WORLD, &local.world), (abi::COMM_SELF, &local.alone)];
        let predefined = predefined.into_iter().find(|(_, it)| it.comm.context() == context);
        let comm = predefined.map(|(handle, _)| handle.into());
        comm.or_else(|| owner(local, context, |it: &Communicator| &it.comm))
            .map(Self::Comm)
            .or_else(|| owner(local, context, File::comm).map(Self::File))
            .or_else(|| owner(local, context, Window::comm).map(Self::Win))
            .unwrap_or(Self::None)
    }

    /// Runs the scope's error handler.
    pub(super) fn invoke(self, code: i32, message: &str) {
        let found = match self {
            Self::None => {
                let local = match rank::current() {
                    Ok(local) => local,
                    Err(_) if weft_core::launch::errors_return_initially() => return,
                    Err(_) => end_job(code, message),
                };
                // Programs count on the rule from before MPI 4.0, and set only the world's handler.
                let to_world = local.alone.handler.current().is_none();
                return Self::Comm(if to_world { abi::COMM_WORLD } else { abi::COMM_SELF }.into())
                    .invoke(code, message);
            }
            Self::Comm(comm) => comm.get().map(|object| run(object.handler.current(), comm, code, message)),
            Self::Win(win) => win.get().map(|object| run(object.handler.current(), win, code, message)),
            Self::Session(it) => it.get().map(|object| run(object.handler.current(), it, code, message)),
            Self::File(file) => file_handler(file)
                .or_else(|_| file_handler(Handle::null()))
                .map(|handler| run(handler.current(), file, code, message)),
            Self::Errhandler(errhandler) => errhandler.get().map(|errhandler| match errhandler {
                Errhandler::Program(Kind::Session, ..) => {
                    run(Some(*errhandler), Handle::<Session>::null(), code, message)
                }
                _ => run(Some(*errhandler), Handle::<Communicator>::null(), code, message),
            }),
        };
        if found.is_err() {
            Self::None.invoke(code, message);
        }
    }
}

fn run<T: Object>(errhandler: Option<Errhandler>, object: Handle<T>, mut code: i32, message: &str) {
    match errhandler {
        None | Some(Errhandler::Fatal) => end_job(code, message),
        Some(Errhandler::Return) => {}
        Some(Errhandler::Program(_, language, callback)) => {
            // SAFETY: the program gave this function as a handler for this kind of object.
            object.with_address(language, |object| unsafe { callback(object, &mut code) })
        }
    }
}

fn end_job(code: i32, message: &str) -> ! {
    let class = code::class_of(code).unwrap_or(abi::ERR_UNKNOWN.get());
    match code::class_name(class) {
        Some(name) => rank::abort(class, &format!("{message} ({name})")),
        None => rank::abort(1, &format!("{message} (error class {class})")),
    }
}
