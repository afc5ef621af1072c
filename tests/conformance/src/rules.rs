//! The rules of the contract. A test keeps docs/backend-contract.md in step with them.

macro_rules! rules {
    ($($variant:ident $name:literal $text:literal)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Rule {
            $($variant),*
        }

        impl Rule {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                [$($name),*][self as usize]
            }

            pub fn named(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|rule| rule.name() == name)
            }

            pub fn text(self) -> &'static str {
                [$($text),*][self as usize]
            }
        }
    };
}

rules! {
    Open "open" "`open` succeeds on a usable machine, and gives every rank of a job the same limits and features."
    Claims "claims" "Each claimed group has all its calls, and does not refuse ordinary memory, segments or teams."
    Answers "answers" "Each call gives only the answers that are listed for it, and explains a failure."
    Threads "threads" "Any one thread at a time may call an instance, also while another sleeps on its descriptor."
    Instances "instances" "A process may hold many instances, of one rank or of several, and call them at once from different threads."
    Leaks "leaks" "Memory, descriptors and threads do not grow with use, and `close` frees them."
    Whole "whole" "A message of any length from 1 to `max_message` arrives with exactly its bytes."
    Order "order" "Messages from one rank to another arrive once each, in the order of their commits."
    Loan "loan" "`commit` sends only the first `length` bytes of the loan, which may be fewer than were reserved."
    InPlace "in-place" "`send` reads a body after it has returned only from `in_place_from` on, and only from Started until `drained` or `lost`."
    Peers "peers" "Each message names its sender, among any number of peers, whether or not the receiver has connected to it."
    OtherJobs "other-jobs" "A peer may belong to another job, with another key."
    Key "key" "No message is delivered from a process that has not shown the receiver's key."
    NoBlocking "no-blocking" "No call waits for a peer."
    BackPressure "back-pressure" "`reserve` is busy before 256 MiB wait for one peer, and recovers when the peer polls."
    Independence "independence" "A peer that does not poll holds up no message to any other."
    DoneArrives "done-arrives" "After `commit` answers Done, or `drained` follows Started, the messages arrive without a further call of the sender."
    Overflow "overflow" "Nothing is lost or repeated when many send to a rank that does not poll, though they then sleep or stop calling."
    Quiet "quiet" "With nothing to do, `arm` gives a descriptor that stays unreadable, or says that it has none."
    WakeOnMessage "wake-on-message" "`arm` says that work is pending, or its descriptor becomes readable, whenever `poll` has a message."
    WakeOnRoom "wake-on-room" "A sleeper is woken when a busy call would succeed, and when `drained` is due."
    Close "close" "`close` returns with traffic in flight, loses nothing that was Done or drained, and makes no peer's `poll` fail."
    Death "death" "With `FEATURE_DEATH_NOTICE`, a connected peer that dies is reported, also to a sleeper, and holds up no message of another. No live peer is ever reported."
    Get "get" "When a get is complete, its bytes and no others have changed, at any length and alignment."
    Put "put" "When a put is complete, its local bytes may change. It changes its remote bytes and no others."
    Flush "flush" "When a flush is complete, every earlier put to that peer is in its memory, without a further call on either side."
    Tokens "tokens" "Each call that answers Started is completed once, with its own token, and that wakes a sleeper."
    Regions "regions" "Regions may be many and large, overlap, be read-only unless that is refused, and reuse addresses, and no key is longer than `max_key`."
    AtomicResults "atomic-results" "Each claimed atomic gives the former value, and changes only its own 4 or 8 bytes."
    Atomicity "atomicity" "Atomics of several ranks on one word take effect one at a time."
    Offload "offload" "Once it has been reached, a target need make no call for what is claimed as offloaded. Such atomics are never refused, and may name the rank itself."
    OrderedPut "ordered-put" "A put of up to `ordered_put` bytes is in its target's memory before a message that is committed after it was taken."
    Segments "segments" "A segment is zeroed and page-aligned, shows every rank the same bytes, and lasts while any has it mapped."
    Wake "wake" "After a store and `wake`, the peer sees the store after its `arm`, or its descriptor becomes readable."
    TeamResults "team-results" "A team's collective gives the defined result, combined in member order, or all members refuse it."
    TeamBarrier "team-barrier" "No member leaves a barrier before all have come, and the last to come wakes the rest."
    TeamMismatch "team-mismatch" "If members' check words differ, at least one of them reports another's."
    Mpi "mpi" "MPI over this backend alone gives the standard's results."
}
