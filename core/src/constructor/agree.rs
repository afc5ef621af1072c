//! How the members of a new communicator agree on its context and its VCI. The first member chooses both.
//!
//! Under `MPI_THREAD_MULTIPLE` it chooses the VCI that has the fewest communicators, so that threads which use different
//! communicators get different VCIs. The first communicator on a VCI opens it, and its parent exchanges the addresses.
//! Every member then keeps every other's, so what is made from a very large communicator stays on that one's VCI.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{Pod, Zeroable};
use weft_backend::Level;
use weft_backend::settings::VCIS;

use crate::collective::{Exchange, Operation};
use crate::communicator::{Agreement, offset};
use crate::datatype::Buffer;
use crate::deadlock::Purpose;
use crate::job::{Addresses, encode};
use crate::op::MAX_VCIS;
use crate::{Comm, Context, Envelope, Group, Pattern, Process, Rank, Result, Tag};

/// The most members among which the addresses of a VCI are exchanged.
const LARGEST_EXCHANGE: u32 = 4096;

/// What the first member has chosen. Any other member's is all zeroes.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(super) struct Choice {
    pub context: u64,
    vci: u32,
    /// 1 if the members must first exchange that VCI's addresses.
    connects: u32,
}

/// The number of the first VCI that could not be opened, or 0.
#[derive(Default)]
struct Exhausted(AtomicUsize);

impl Process {
    /// The VCI for a new communicator of this group, if it is to have one of its own.
    fn choose_vci(&self, group: &Group) -> Option<usize> {
        let (progress, exhausted) = (self.vcis(), self.extension::<Exhausted>().0.load(Relaxed));
        let limit = self.settings().number(&VCIS).unwrap_or(1).min(if exhausted == 0 { MAX_VCIS } else { exhausted });
        let load = |number: &usize| progress.vci(*number).map_or(0, |vci| vci.communicators());
        let may_move = !progress.is_serial() && group.is_of_one_job() && group.size() <= LARGEST_EXCHANGE;
        may_move.then(|| (1..limit).min_by_key(load))?
    }
}

impl Comm {
    /// This member's proposal for a communicator that is made from this one.
    pub(super) fn propose(&self, may_move: bool) -> Choice {
        let may_move = may_move && self.rank() == Rank(0) && self.remote_group().is_none();
        let vci = may_move.then(|| self.process().choose_vci(self.group())).flatten().unwrap_or(self.vci().number());
        Choice {
            context: self.process().new_context().0,
            vci: vci as u32,
            connects: (!self.is_connected_on(vci)).into(),
        }
    }

    /// Follows the first member's choice. If any member cannot open the VCI, all stay on this communicator's.
    pub(super) async fn follow(&self, exchange: &Exchange, choice: Choice) -> Result<Agreement> {
        let (process, vci) = (self.process(), choice.vci as usize);
        if choice.connects != 0 {
            let complain = |error: &_| process.log(Level::Info, format_args!("VCI {vci} stays closed: {error}"));
            let opened = process.vcis().open(vci).inspect_err(complain).ok();
            let own = opened.map_or_else(Vec::new, |vci| encode(vci.lock().view().2.addresses()));
            let all = exchange.allgather_any(own).await?;
            let Some(all) =
                all.iter().map(|bytes| postcard::from_bytes::<Addresses>(bytes).ok()).collect::<Option<Vec<_>>>()
            else {
                process.extension::<Exhausted>().0.store(vci, Relaxed);
                return Ok(self.bequeath(Context(choice.context)));
            };
            process.vcis().job().directory().add_addresses(vci, self.group().peers().zip(all));
            // Whoever leaves this knows that all can answer it.
            exchange.or(&mut [0]).await?;
        }
        self.note_connected_on(vci);
        Ok(self.bequeath(Context(choice.context)).on_vci(vci))
    }

    /// A new context and a VCI, the same on all members of both groups. With `may_move`, that may be another VCI than
    /// this communicator's. The call, not its first poll, takes its place in the order of collectives.
    pub(super) fn agree(
        &self,
        operation: Operation,
        may_move: bool,
    ) -> impl Future<Output = Result<Agreement>> + Send + use<> {
        let (comm, proposal) = (self.clone(), self.propose(may_move));
        let way = match self.remote_group() {
            None => Ok(Exchange::begin(self, operation)),
            Some(_) => Err(Tag(self.count_creation() as i32 & i32::MAX)),
        };
        async move {
            let exchange = match way {
                Ok(exchange) => exchange?,
                Err(tag) => {
                    comm.check_collectives()?;
                    let context = comm.context().with_offset(offset::CREATION);
                    let [word, _] = spread(&comm, &comm.both_groups(), context, tag, [proposal.context, 0]).await?;
                    return Ok(comm.bequeath(Context(word)));
                }
            };
            let mut words: [u64; 2] = bytemuck::cast(if comm.rank() == Rank(0) { proposal } else { Choice::default() });
            // Programs count on a blocking constructor to synchronise, as it does in every other MPI.
            match operation {
                Operation::CommIdup => exchange.broadcast(Rank(0), bytemuck::bytes_of_mut(&mut words)).await?,
                _ => exchange.or(&mut words).await?,
            }
            comm.follow(&exchange, bytemuck::cast(words)).await
        }
    }

    /// The same for a communicator of the library's own, which stays on this one's VCI.
    pub(crate) fn agree_on_context(
        &self,
        operation: Operation,
    ) -> impl Future<Output = Result<Agreement>> + Send + use<> {
        self.agree(operation, false)
    }

    pub(super) fn agree_now(&self, operation: Operation, may_move: bool) -> Result<Agreement> {
        self.block_in(&operation.purpose(self), self.agree(operation, may_move))
    }

    /// A communicator of a group that has none, and that holds this process. The call fails if `parent` is revoked.
    pub(super) fn of_group(process: &Process, group: &Group, tag: Tag, parent: Option<&Self>) -> Result<Self> {
        if group.size() > 1 {
            process.await_job()?;
        }
        let moves = group.size() > 1 && process.choose_vci(group).is_some();
        let (alone, proposal) = (process.alone(), [process.new_context().0, moves.into()]);
        let mut spreading = pin!(spread(&alone, group, Context::RESERVED.with_offset(offset::CREATION), tag, proposal));
        // No communicator carries these messages, so no fault ends them.
        let until_a_fault = poll_fn(|context| {
            parent.map_or(Ok(()), |parent| parent.check_rank(None))?;
            let polled = spreading.as_mut().poll(context);
            polled.is_pending().then(|| alone.check_alive(|peer| group.contains(peer))).transpose()?;
            polled
        });
        let [context, moves] = alone.block_in(&Purpose::Condition, until_a_fault)?;
        let agreement = match parent {
            // The parent's revocation ends the move, which only its own VCI can see to.
            Some(parent) if moves != 0 => parent.bequeath(Context(context)),
            _ => Agreement::on_first_vci(Context(context), group.session()),
        };
        let comm = Self::new(process, agreement, group.clone(), None, None);
        if moves == 0 { Ok(comm) } else { comm.as_part_of(parent.unwrap_or(&comm), || comm.dup()) }
    }
}

/// Hands the first member's words to all of a group, on the VCI of `comm`: up a binomial tree, and then down it.
async fn spread(comm: &Comm, group: &Group, context: Context, tag: Tag, mut words: [u64; 2]) -> Result<[u64; 2]> {
    let own = comm.process().own();
    let rank = group.rank_of(own).expect("only members take part").0;
    let parent = rank.checked_sub(1).map(|before| rank & before);
    let children = || (0..rank.trailing_zeros()).map(|bit| rank + (1 << bit)).filter(|child| *child < group.size());
    // A message names its sender by its rank in the group if that has several jobs, whose own ranks may coincide.
    let name = |rank: u32| Rank(if group.is_of_one_job() { group.peer(Rank(rank)).index() } else { rank });
    let envelope = Envelope { context, source: name(rank), tag, check: 0 };
    let send = |to: u32, buffer: &Buffer| comm.pending(|vci| vci.send(group.peer(Rank(to)), envelope, buffer, false));
    let receive = |from: u32, buffer: &Buffer| {
        comm.pending(|vci| vci.post(Pattern { context, source: Some(name(from)), tag: Some(tag) }, buffer))
    };
    // SAFETY: each operation on the words is awaited, or ended by being dropped, before the words are used.
    let (nothing, buffer) = (Buffer::empty(), unsafe { Buffer::over(&mut words) });
    for child in children() {
        receive(child, &nothing).await.into_result()?;
    }
    if let Some(parent) = parent {
        send(parent, &nothing).await.into_result()?;
        receive(parent, &buffer).await.into_result()?;
    }
    for child in children().rev() {
        send(child, &buffer).await.into_result()?;
    }
    Ok(words)
}
