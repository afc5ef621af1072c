//! Gives the description of a collective its three forms: blocking, in a scope, and as a request that owns its vectors.

/// Each entry has its blocking and its owning name; any input in brackets, the output, and other arguments; an example on
/// two ranks, as the input, the output before the call, the other arguments, and both ranks' outputs after it; and a body,
/// which sees the slices' buffers under their names, the communicator, and the bytes of an element.
macro_rules! collectives {
    ($comm:ident, $element:ident; $(
        $(#[$doc:meta])*
        fn $name:ident / $start:ident([$($input:ident)?] $output:ident $(, $argument:ident: $type:ty)*)
        example([$($given:literal)?] $room:literal, $rest:literal => $expected:literal)
        $body:block
    )*) => {
        /// # Collectives
        ///
        /// Every member must call the same ones in the same order. Ranks that disagree get an error that names both.
        impl Comm {$(
            $(#[$doc])*
            #[doc = example!([$($input = $given)?] $output = $room, $expected,
                "world.", stringify!($name), "(", $("&", stringify!($input), ", ",)? "&mut ", stringify!($output), $rest, ")?;")]
            #[inline]
            pub fn $name<T>(
                self: &With<Self, T, impl KindOf<T>>,
                $($input: &[T],)?
                $output: &mut [T]
                $(, $argument: $type)*
            ) -> Result<()> {
                // SAFETY: the collective and its check are over when this returns.
                let ($($input,)? room,) = unsafe { ($(reading($input),)? writing($output),) };
                let ($comm, $element) = (self, room.element);
                self.run(stringify!($name), room, |$output| (_ = ($comm, $element), $body).1)
            }
        )*}

        /// # Nonblocking collectives
        ///
        /// Each owns its vectors, and [`Request::wait`] gives the last of them back.
        impl Comm {$(
            #[doc = concat!("Starts [`", stringify!($name), "`](Self::", stringify!($name), ").")]
            #[doc = example!([$($input = $given)?] $output = $room, $expected,
                stringify!($output), " = world.", stringify!($start), "(", $(stringify!($input), ", ",)? stringify!($output),
                $rest, ")?.wait()?.0;")]
            pub fn $start<T: Copy>(
                self: &With<Self, T, impl KindOf<T>>,
                $($input: Vec<T>,)?
                mut $output: Vec<T>
                $(, $argument: $type)*
            ) -> Result<Request<T>> {
                let flight = {
                    // SAFETY: the request owns the vectors, whose elements do not move, until the collective is over.
                    let ($($input,)? room,) = unsafe { ($(reading(&$input),)? writing(&mut $output),) };
                    let ($comm, $element) = (self, room.element);
                    self.job.reap(stringify!($start))?;
                    self.launch(stringify!($start), room, |$output| (_ = ($comm, $element), $body).1)?
                };
                Ok(self.request(flight, $output, ($($input,)? Vec::<T>::new(),).0))
            }
        )*}

        /// # Collectives
        impl<'scope> Scope<'scope, '_> {$(
            #[doc = concat!("Starts [`Comm::", stringify!($name), "`].")]
            #[doc = example!([$($input = $given)?] $output = $room, $expected,
                "world.scope(|scope| scope.", stringify!($name), "(", $("&", stringify!($input), ", ",)? "&mut ",
                stringify!($output), $rest, ").map(drop))?;")]
            pub fn $name<T>(
                self: &'scope With<Self, T, impl KindOf<T>>,
                $($input: &'scope [T],)?
                $output: &'scope mut [T]
                $(, $argument: $type)*
            ) -> Result<Scoped<'scope, T>> {
                let mut output = NonNull::from($output);
                // SAFETY: the slices are borrowed for the scope, which waits for the collective and checks it.
                let ($($input,)? room,) = unsafe { ($(reading($input),)? writing(output.as_mut()),) };
                let ($comm, $element) = (self.comm, room.element);
                let flight = $comm.launch(stringify!($name), room, |$output| (_ = $element, $body).1)?;
                Ok(self.track(flight, Some(output)))
            }
        )*}
    };
}

macro_rules! example {
    ([$($input:ident = $given:literal)?] $output:ident = $room:literal, $expected:literal, $($call:expr),*) => {
        concat!(
            "\n```\nlet results = weft::threads(2, |world| {\n",
            $("    let ", stringify!($input), " = ", $given, ";\n",)?
            "    let mut ", stringify!($output), " = ", $room, ";\n    ", $($call,)* "\n",
            "    Ok(", stringify!($output), ")\n})?;\n",
            "assert_eq!(results, ", $expected, ");\n# Ok::<(), weft::Error>(())\n```"
        )
    };
}
