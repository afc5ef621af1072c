//! Active messages over UCP's endpoints, and the ends of all requests.
//!
//! UCX calls a send complete once it has the bytes. If a socket is full it keeps the last of them until it is polled
//! again. So each message carries a receipt for what its sender has had, and more must be done only when more is
//! unconfirmed than a socket surely holds. A card answers a flush by itself. Over sockets the peer would have to, and may
//! have left MPI with the last message before the flush comes; so there that message itself asks for a receipt.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::rc::Rc;

use ucx_sys::*;
use weft_backend::network::{STAMP, Stamp};
use weft_backend::{Events, Key, Outcome, Peer, PeerMap, Result, Services};

use crate::inbound::{Inbound, MESSAGE, RECEIPT, Slip, on_failure, on_message, on_receipt};
use crate::library::Worker;
use crate::memory::{RemoteKey, Words};

/// The most messages in flight to one peer, and the most requests in all, past which each peer may have one message.
const SENDS: usize = 16;
const REQUESTS: usize = 256;
/// What the two kernels take of a connection's data, with Linux's default buffers, while neither rank runs.
const SURELY_BUFFERED: u32 = 80 << 10;

/// What a request of UCX stands for, with all that must outlive it.
pub enum Work {
    Send(Vec<u8>, Option<Box<Slip>>),
    /// Confirms the bytes that were sent up to this count.
    Drain(u32),
    Access {
        token: u64,
        _key: Option<Rc<RemoteKey>>,
        words: Option<Words>,
    },
}

/// This rank's dealings with a peer that it has connected.
pub struct Link {
    pub ep: ucp_ep_h,
    /// The peer's memory keys that were used last, newest at the end.
    pub keys: Vec<Rc<RemoteKey>>,
    /// Found out at the first put or get.
    is_on_tcp: Option<bool>,
    stamp: Stamp,
    /// Requests for messages, and for a drain.
    requests: usize,
    sent: u32,
    flushed: u32,
    /// The count that is confirmed or that a receipt was asked for, and whether `drained` waits for one.
    asked: u32,
    awaits_receipt: bool,
    is_lost: bool,
}

fn is_failure(result: *mut c_void) -> bool {
    (UCS_ERR_LAST as isize..0).contains(&(result as isize))
}

impl Link {
    /// Notes that the bytes up to this count have left, unless later ones are known to.
    fn confirm(&mut self, count: u32) {
        for known in [&mut self.flushed, &mut self.asked] {
            if self.sent.wrapping_sub(count) < self.sent.wrapping_sub(*known) {
                *known = count;
            }
        }
    }

    fn is_surely_buffered_after(&self, count: u32) -> bool {
        self.sent.wrapping_sub(count) <= SURELY_BUFFERED
    }
}

/// The fields close in this order.
pub struct Port {
    pending: Vec<(*mut c_void, Peer, Work)>,
    on_sockets: bool,
    /// With one, UCX is asked to report a peer's failure. It then leaves out its transports through shared memory.
    has_network: bool,
    links: PeerMap<Link>,
    pub worker: Worker,
    /// The receipts that UCX has yet to send.
    replies: Vec<(*mut c_void, Box<Slip>)>,
    inbound: Rc<Inbound>,
    own: Peer,
    buffer_length: usize,
    /// The last one is lent by `reserve`.
    spare: Vec<Vec<u8>>,
    /// Whether UCX's last progress found nothing to do. Only then does its descriptor tell of all further work: an
    /// interface that has not yet carried a message is not part of it, and is polled only until it falls quiet.
    is_quiet: bool,
}

impl Port {
    pub fn new(
        worker: Worker,
        services: &Services,
        max_message: usize,
        on_sockets: bool,
        has_network: bool,
    ) -> Result<Self> {
        let inbound = Rc::new(Inbound::new(services));
        let fields = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS | UCP_AM_HANDLER_PARAM_FIELD_CB;
        for (id, cb) in [(MESSAGE, Some(on_message as _)), (RECEIPT, Some(on_receipt as _))] {
            let handler = ucp_am_handler_param_t {
                field_mask: (fields | UCP_AM_HANDLER_PARAM_FIELD_ARG).into(),
                id,
                flags: UCP_AM_FLAG_WHOLE_MSG,
                cb,
                arg: Rc::as_ptr(&inbound).cast_mut().cast(),
            };
            // SAFETY: the argument outlives the worker.
            worker.check("ucp_worker_set_am_recv_handler", unsafe {
                worker.ucp.ucp_worker_set_am_recv_handler(worker.handle, &handler)
            })?;
        }
        let (own, buffer_length) = (services.own(), STAMP + max_message);
        let links = PeerMap::new(own, services.job_size());
        Ok(Self {
            pending: Vec::new(),
            replies: Vec::new(),
            on_sockets,
            has_network,
            links,
            worker,
            inbound,
            own,
            buffer_length,
            spare: Vec::new(),
            is_quiet: false,
        })
    }

    pub fn connect(&mut self, peer: Peer, address: &[u8], key: Key) -> Result<()> {
        let errors = UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
        let wishes = ucp_ep_params_t {
            field_mask: (UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | if self.has_network { errors } else { 0 }).into(),
            address: address.as_ptr().cast(),
            err_mode: UCP_ERR_HANDLING_MODE_PEER,
            err_handler: ucp_err_handler_t { cb: Some(on_failure), arg: Rc::as_ptr(&self.inbound).cast_mut().cast() },
            ..Default::default()
        };
        let mut ep = null_mut();
        // SAFETY: the address is one that UCX wrote, and the handler's argument outlives the worker.
        let status = unsafe { self.worker.ucp.ucp_ep_create(self.worker.handle, &wishes, &mut ep) };
        self.worker.check("no transport of UCX leads there (see UCX_TLS and UCX_NET_DEVICES)", status)?;
        let (stamp, keys) = (Stamp::new(self.own, key), Vec::new());
        self.links.get_or_insert_with(peer, || Link {
            ep,
            keys,
            is_on_tcp: None,
            stamp,
            requests: 0,
            sent: 0,
            flushed: 0,
            asked: 0,
            awaits_receipt: false,
            is_lost: false,
        });
        Ok(())
    }

    #[inline]
    pub fn link(&mut self, peer: Peer) -> Result<&mut Link> {
        self.links.get_mut(peer).ok_or_else(|| format!("{peer} is not connected").into())
    }

    /// Whether only TCP leads to the peer. That happens beside a card too, if the peer's card is in another network.
    pub fn is_on_tcp(&mut self, peer: Peer) -> bool {
        // SAFETY: a link's endpoint is open.
        let ask = |link: &mut Link| *link.is_on_tcp.get_or_insert_with(|| unsafe { self.worker.is_on_tcp(link.ep) });
        self.links.get_mut(peer).is_some_and(ask)
    }

    pub fn is_full(&self) -> bool {
        self.pending.len() >= REQUESTS
    }

    #[inline]
    pub fn reserve(&mut self, peer: Peer, length: usize) -> Result<Option<&mut [u8]>> {
        let most = if self.is_full() { 1 } else { SENDS };
        if self.link(peer)?.requests >= most {
            return Ok(None);
        }
        if self.spare.is_empty() {
            self.spare.push(vec![0; self.buffer_length]);
        }
        Ok(self.spare.last_mut().map(|buffer| &mut buffer[STAMP..STAMP + length]))
    }

    #[inline]
    pub fn commit(&mut self, peer: Peer, length: usize) -> Result<Outcome> {
        let mut buffer = self.spare.pop().ok_or("commit without reserve")?;
        let receipts = self.inbound.receipts(peer);
        let (length, on_sockets, link) = (STAMP + length, self.on_sockets, self.link(peer)?);
        link.confirm(receipts.theirs);
        (link.stamp.receipt, link.sent) = (receipts.ours, link.sent.wrapping_add(length as u32));
        link.stamp.press(&mut buffer);
        let asks = on_sockets && !link.is_surely_buffered_after(link.asked);
        let (ep, slip) = (link.ep, asks.then(|| Box::new([peer.0, link.sent.into()])));
        if asks {
            link.asked = link.sent;
        }
        // An earlier message that awaits a receipt is owed its `drained`, whatever else has been confirmed since.
        let awaits_receipt = link.awaits_receipt;
        let has_surely_left = link.requests == 0 && link.is_surely_buffered_after(link.flushed);
        let header = slip.as_deref().map_or(&[][..], |slip| &slip[..]);
        // SAFETY: the header and the buffer are kept until the request has ended.
        let request = unsafe { self.send(ep, MESSAGE, header, &buffer[..length]) };
        if self.is_request(request, peer) {
            self.link(peer)?.requests += 1;
            self.pending.push((request, peer, Work::Send(buffer, slip)));
            return Ok(Outcome::Started);
        }
        self.spare.push(buffer);
        Ok(if !awaits_receipt && (has_surely_left || self.drain(peer)?) { Outcome::Done } else { Outcome::Started })
    }

    /// A message with a header may be replied to.
    ///
    /// # Safety
    /// The endpoint is open, and the header and the data stay until the request has ended.
    #[inline]
    unsafe fn send(&self, ep: ucp_ep_h, id: u32, header: &[u64], data: &[u8]) -> *mut c_void {
        let wishes = ucp_request_param_t {
            op_attr_mask: UCP_OP_ATTR_FIELD_FLAGS,
            flags: UCP_AM_SEND_FLAG_EAGER | if header.is_empty() { 0 } else { UCP_AM_SEND_FLAG_REPLY },
            ..Default::default()
        };
        let (first, length) = (if header.is_empty() { null() } else { header.as_ptr().cast() }, size_of_val(header));
        // SAFETY: the caller's promise.
        unsafe { self.worker.ucp.ucp_am_send_nbx(ep, id, first, length, data.as_ptr().cast(), data.len(), &wishes) }
    }

    /// Whether all that was sent to the peer has left. If not, a request's end or a receipt asks again.
    fn drain(&mut self, peer: Peer) -> Result<bool> {
        let receipt = self.inbound.receipts(peer).theirs;
        let (on_sockets, link) = (self.on_sockets, self.link(peer)?);
        link.confirm(receipt);
        let &mut Link { ep, sent, requests, .. } = link;
        let is_unconfirmed = requests == 0 && !link.is_lost && !link.is_surely_buffered_after(link.flushed);
        link.awaits_receipt = is_unconfirmed && on_sockets;
        if !is_unconfirmed || on_sockets {
            return Ok(requests == 0 && !is_unconfirmed);
        }
        // SAFETY: the endpoint is open.
        let request = unsafe { self.worker.ucp.ucp_ep_flush_nbx(ep, &ucp_request_param_t::default()) };
        if !self.is_request(request, peer) {
            self.link(peer)?.flushed = sent;
            return Ok(true);
        }
        self.link(peer)?.requests += 1;
        self.pending.push((request, peer, Work::Drain(sent)));
        Ok(false)
    }

    /// A call's result is null if it is done, a status if it failed, or a request. A failure is left for `poll`.
    #[inline]
    fn is_request(&self, result: *mut c_void, peer: Peer) -> bool {
        let failed = is_failure(result);
        if failed && let Some(link) = self.links.get(peer) {
            self.inbound.failures.borrow_mut().push((link.ep, result as ucs_status_t));
        }
        !result.is_null() && !failed
    }

    /// Follows up a put, get, atomic or flush. One that has failed never completes: its peer is lost instead.
    pub fn access(&mut self, result: *mut c_void, peer: Peer, work: Work) -> Outcome {
        if self.is_request(result, peer) {
            self.pending.push((result, peer, work));
        } else if result.is_null() {
            if let Work::Access { words: Some(words), .. } = work {
                words.hand_over();
            }
            return Outcome::Done;
        }
        Outcome::Started
    }

    #[inline]
    pub fn poll(&mut self, events: &mut Events<'_>) -> Result<()> {
        // SAFETY: the worker is open.
        let progress = || self.is_quiet = unsafe { self.worker.ucp.ucp_worker_progress(self.worker.handle) } == 0;
        self.inbound.deliver(events, progress);
        let mut place = 0;
        while let Some(&(request, ..)) = self.pending.get(place) {
            match self.status(request) {
                UCS_INPROGRESS => place += 1,
                status => self.complete(place, status, events)?,
            }
        }
        if self.inbound.has_news() || !self.replies.is_empty() {
            self.exchange_receipts(events)?;
            self.report_failures(events);
        }
        Ok(())
    }

    /// Sends the receipts that were asked for, and takes those that have come.
    fn exchange_receipts(&mut self, events: &mut Events<'_>) -> Result<()> {
        for (ep, slip) in self.inbound.owed.take() {
            let slip = Box::new(slip);
            // SAFETY: UCX keeps a reply endpoint until the worker closes. The slip is kept until the request has ended,
            // and any bytes of it may be read.
            let request = unsafe {
                self.send(ep, RECEIPT, &[], std::slice::from_raw_parts(slip.as_ptr().cast(), size_of::<Slip>()))
            };
            // A peer whose receipt cannot be sent is lost, and waits for none.
            if !request.is_null() && !is_failure(request) {
                self.replies.push((request, slip));
            }
        }
        for (request, slip) in std::mem::take(&mut self.replies) {
            match self.status(request) {
                UCS_INPROGRESS => self.replies.push((request, slip)),
                // SAFETY: the request has ended, and is forgotten here.
                _ => unsafe { self.worker.ucp.ucp_request_free(request) },
            }
        }
        for [peer, count] in self.inbound.returned.take() {
            let Some(link) = self.links.get_mut(Peer(peer)) else { continue };
            link.confirm(count as u32);
            if link.awaits_receipt && self.drain(Peer(peer))? {
                events.drained(Peer(peer));
            }
        }
        Ok(())
    }

    fn status(&self, request: *mut c_void) -> ucs_status_t {
        // SAFETY: a pending request has not been freed.
        unsafe { self.worker.ucp.ucp_request_check_status(request) }
    }

    /// Whether `poll` has work of which UCX's descriptor will not tell.
    pub fn has_news(&self) -> bool {
        !self.is_quiet
            || self.inbound.has_news()
            || self.pending.iter().any(|(request, ..)| self.status(*request) != UCS_INPROGRESS)
    }

    /// Looks once more after UCX has been armed, since a card need raise no event for a completion that came just before.
    /// A message that turns up is kept for the next `poll`.
    pub fn has_late_news(&mut self) -> bool {
        // SAFETY: the worker is open.
        self.is_quiet = unsafe { self.worker.ucp.ucp_worker_progress(self.worker.handle) } == 0;
        self.has_news()
    }

    pub fn is_sending_through_memory(&self) -> bool {
        !self.has_network && !self.pending.is_empty()
    }

    fn complete(&mut self, place: usize, status: ucs_status_t, events: &mut Events<'_>) -> Result<()> {
        let (request, peer, work) = self.pending.remove(place);
        // SAFETY: the request has ended, and is forgotten here.
        unsafe { self.worker.ucp.ucp_request_free(request) };
        if status != UCS_OK {
            self.lose(peer, &format!("its connection has failed: {}", self.worker.describe(status)), events);
        }
        match work {
            Work::Send(buffer, _slip) => self.spare.push(buffer),
            Work::Drain(sent) => self.link(peer)?.flushed = sent,
            Work::Access { token, words, .. } => {
                if status == UCS_OK {
                    words.inspect(Words::hand_over);
                    events.completed(token);
                }
                return Ok(());
            }
        }
        self.link(peer)?.requests -= 1;
        if self.drain(peer)? {
            events.drained(peer);
        }
        Ok(())
    }

    #[cold]
    fn report_failures(&mut self, events: &mut Events<'_>) {
        for (ep, status) in self.inbound.failures.take() {
            let peer = self.links.iter().find(|(_, link)| link.ep == ep).map(|(peer, _)| peer);
            if let Some(peer) = peer {
                self.lose(peer, &format!("its connection has failed: {}", self.worker.describe(status)), events);
            }
        }
    }

    #[cold]
    pub fn lose(&mut self, peer: Peer, cause: &str, events: &mut Events<'_>) {
        if self.links.get_mut(peer).is_some_and(|link| !std::mem::replace(&mut link.is_lost, true)) {
            events.lost(peer, cause);
        }
    }
}

impl Drop for Port {
    /// Cancels what is in flight, while its buffers still exist.
    fn drop(&mut self) {
        // Only an endpoint that reports failures can cancel, and UCX aborts if it must destroy another with work queued.
        if self.is_sending_through_memory() {
            return self.worker.abandon();
        }
        let ucp = self.worker.ucp;
        let force = ucp_request_param_t {
            op_attr_mask: UCP_OP_ATTR_FIELD_FLAGS,
            flags: UCP_EP_CLOSE_FLAG_FORCE,
            ..Default::default()
        };
        let mut stuck: Vec<_> = self.pending.iter().map(|(_, peer, _)| *peer).collect();
        stuck.sort_unstable();
        stuck.dedup();
        // SAFETY: each endpoint is closed once, and each request freed once. UCX keeps one that has not ended.
        unsafe {
            for peer in stuck {
                let Some(link) = self.links.get_mut(peer) else { continue };
                // UCX wants an endpoint's keys destroyed before it.
                link.keys.clear();
                let request = ucp.ucp_ep_close_nbx(link.ep, &force);
                if self.is_request(request, peer) {
                    ucp.ucp_request_free(request);
                }
                ucp.ucp_worker_progress(self.worker.handle);
            }
            self.pending.iter().for_each(|(request, ..)| ucp.ucp_request_free(*request));
            self.replies.iter().for_each(|(request, _)| ucp.ucp_request_free(*request));
        }
    }
}
