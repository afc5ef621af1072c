//! Calls on lists of requests. Most only say which are ready, and leave it to the caller to collect each.

use smallvec::SmallVec;

use super::Process;
use crate::deadlock::Purpose;
use crate::vci::{Slack, Vci};
use crate::{Error, Request, Result, State, Status};

/// Places in a list of requests.
pub type Places = SmallVec<[usize; 8]>;

/// `NULL` if all are constants.
#[inline(always)]
fn first_in_a_table(requests: &[Request]) -> Request {
    requests.iter().copied().find(|request| !request.is_constant()).unwrap_or(Request::NULL)
}

impl Process {
    /// Collects the requests at `places` in turn, under one lock, for as long as each has simply succeeded, or does so
    /// within one spin. `retire` gets its place, its status and whether it is persistent, and must
    /// not use the rank. Returns the first place that is left to [`Process::wait`].
    #[inline(always)]
    pub fn collect(
        &self,
        mut places: std::ops::Range<usize>,
        request_at: impl Fn(usize) -> Option<Request>,
        mut retire: impl FnMut(usize, &Status, bool),
    ) -> usize {
        let first = loop {
            match places.clone().next().and_then(&request_at) {
                None => return places.start,
                Some(Request::NULL | Request::DONE) => retire(places.start, &Status::EMPTY, false),
                Some(request) => break request,
            }
            places.start += 1;
        };
        self.progress.call(
            self.progress.vci_of(first),
            #[inline(always)]
            |vci| {
                vci.note_wait();
                let mut unseen = places.end;
                while let Some(request) = places.clone().next().and_then(&request_at) {
                    let is_empty = matches!(request, Request::NULL | Request::DONE);
                    if is_empty {
                        retire(places.start, &Status::EMPTY, false);
                    }
                    if is_empty
                        || vci.net().ops.take_success(
                            request,
                            #[inline(always)]
                            |status, persistent| retire(places.start, status, persistent),
                        )
                    {
                        places.start += 1;
                        continue;
                    }
                    // Messages mostly come in the order of the list, so a wait for its last takes all in one poll.
                    let last_pending = (places.start..unseen)
                        .rev()
                        .find_map(|place| Some((place, vci.net().ops.pending_round(request_at(place)?)?)));
                    match last_pending {
                        Some((place, round)) if vci.spin_for(round) => unseen = place,
                        _ => break,
                    }
                }
                places.start
            },
        )
    }

    /// `MPI_Startall`, for the sends and receives of one VCI that the list begins with, under one lock. Returns the first
    /// place that is left to [`Process::start_persistent`], or the one that has failed.
    #[inline(always)]
    pub fn start_together(
        &self,
        places: std::ops::Range<usize>,
        request_at: impl Fn(usize) -> Option<Request>,
    ) -> Result<usize, (usize, Error)> {
        let Some(first) = places.clone().next().and_then(&request_at) else { return Ok(places.start) };
        self.progress.call_with(
            Slack::Burst,
            self.progress.vci_of(first),
            #[inline(always)]
            |vci| {
                for place in places.clone() {
                    let Some(request) = request_at(place).filter(|it| vci.starts_under_lock(*it)) else {
                        return Ok(place);
                    };
                    vci.start(request).map_err(|error| (place, error))?;
                }
                Ok(places.end)
            },
        )
    }

    /// Whether none is pending.
    pub fn test_all(&self, requests: &[Request]) -> Result<bool> {
        let mut rest = requests;
        Ok(self.progress.test(self.home_of(requests), || self.skip_finished(&mut rest))?.is_some())
    }

    /// Returns once none is pending.
    pub fn wait_all(&self, requests: &[Request]) -> Result<()> {
        let mut rest = requests;
        self.progress.wait(self.home_of(requests), &Purpose::Requests, || self.skip_finished(&mut rest))
    }

    fn skip_finished(&self, rest: &mut &[Request]) -> Result<Option<()>> {
        let pending = self.search(rest, |_, state| state == State::Pending)?;
        *rest = &rest[pending.unwrap_or(rest.len())..];
        Ok(pending.is_none().then_some(()))
    }

    /// The places of up to `most` requests that are done; none if all are inactive. `None` while there are only
    /// pending ones.
    #[inline]
    pub fn test_some(&self, requests: &[Request], most: usize) -> Result<Option<Places>> {
        let home = self.home_of(requests);
        if most > 1 {
            self.take_in_for(home, requests)?;
        }
        self.progress.test(home, || self.finished(requests, most))
    }

    /// The places of up to `most` requests that are done; none only if all are inactive.
    pub fn wait_some(&self, requests: &[Request], most: usize) -> Result<Places> {
        let home = self.home_of(requests);
        if most > 1 {
            self.take_in_for(home, requests)?;
        } else {
            self.progress.call(home, |_| ());
        }
        self.progress.wait(home, &Purpose::Requests, || self.finished(requests, most))
    }

    /// Takes in what has arrived, before a call that reads a whole list to return several. Reading it once for each
    /// message would take quadratic time.
    fn take_in_for(&self, home: &Vci, requests: &[Request]) -> Result<()> {
        let (last, mut seen) = self.progress.call(home, |vci| {
            let ops = &mut vci.net().ops;
            (requests.iter().rev().find_map(|it| ops.pending_round(*it)), ops.completions)
        });
        let Some(last) = last else { return Ok(()) };
        for _ in 1..requests.len() {
            self.progress.progress(home)?;
            // Once the list's last has ended, what comes next probably belongs to the program's next step.
            let mut vci = home.lock();
            let ops = &mut vci.net().ops;
            if std::mem::replace(&mut seen, ops.completions) == ops.completions || ops.pending_round(last).is_none() {
                break;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn finished(&self, requests: &[Request], most: usize) -> Result<Option<Places>> {
        let (mut done, mut any_pending) = (Places::new(), false);
        self.search(requests, |place, state| {
            any_pending |= state == State::Pending;
            state == State::Done && {
                done.push(place);
                done.len() == most
            }
        })?;
        Ok((!done.is_empty() || !any_pending).then_some(done))
    }

    /// The VCI that a wait for a list spins in. It serves the others too, having been the last to lock them.
    #[inline]
    fn home_of(&self, requests: &[Request]) -> &Vci {
        self.progress.vci_of(first_in_a_table(requests))
    }

    /// Shows `is_last` the state of each request, and returns the place at which it says to stop. Of a run of pending
    /// ones it may see only the first.
    #[inline(always)]
    fn search(&self, requests: &[Request], mut is_last: impl FnMut(usize, State) -> bool) -> Result<Option<usize>> {
        let mut place = 0;
        while place < requests.len() {
            let first = first_in_a_table(&requests[place..]);
            let mut vci = self.lock_for(first);
            let ops = &mut vci.net().ops;
            while let Some(&request) = requests.get(place) {
                let state = match request {
                    _ if ops.is_under_way(request) => State::Pending,
                    Request::NULL => State::Inactive,
                    _ if request.is_constant() => State::Done,
                    _ if request.vci() == first.vci() => ops.state(request)?,
                    _ => break,
                };
                if is_last(place, state) {
                    return Ok(Some(place));
                }
                place += 1;
                if state == State::Pending {
                    place += ops.count_under_way(&requests[place..]);
                }
            }
        }
        Ok(None)
    }
}
