#include "device/engine/xrc.h"

#include <fcntl.h>

#include <cerrno>

#include "common/error.h"
#include "device/engine/engine.h"

namespace uroce::device {

// At the index of the target's number.
struct XrcRecord {
  Le32 number;      // 0 if free
  Le32 connection;  // changes with the peer
  Le32 state;
  Le32 peer;
  Le32 path_mtu;
  Le32 rights;
  Le32 min_rnr_timer;
  Le32 max_dest_rd_atomic;
  Le32 expected;
  Le32 msn;
  Le32 is_local;
  RouteRecord route;
  uint8_t reserved[44];
};
static_assert(sizeof(XrcRecord) == 128);

const uint64_t Xrcd::kFileSize = uint64_t{kQpsPerSlot} * sizeof(XrcRecord);

// The file is opened afresh, as locks belong to an open file description.
Xrcd::Xrcd(Fd file)
    : file_(std::move(file)),
      locks_(
          checked(::open(fmt::format("/proc/self/fd/{}", file_.get()).c_str(), O_RDWR | O_CLOEXEC),
                  "open the XRC domain")),
      records_(Mapping::shared(file_.get(), kFileSize)) {
  records_.keep_from_children();
}

XrcRecord& Xrcd::record(Qpn number) const { return records_.as<XrcRecord>()[index_of(number)]; }

bool Xrcd::lock(Qpn number, short type) const {
  flock64 range{.l_type = type, .l_whence = SEEK_SET, .l_start = index_of(number), .l_len = 1};
  return fcntl64(locks_.get(), F_OFD_SETLK, &range) == 0;
}

const Qp* Xrcd::handle(Qpn number) const {
  const auto found = targets_.find(number);
  return found != targets_.end() && !found->second.handles.empty() ? found->second.handles[0].get()
                                                                   : nullptr;
}

// Other processes destroy targets with no word to this one.
void Xrcd::forget_destroyed() {
  constexpr size_t kFew = 64;
  if (targets_.size() < forget_at_) return;
  std::erase_if(targets_, [&](const auto& entry) {
    return entry.second.handles.empty() && record(entry.first).number.load() != raw(entry.first);
  });
  forget_at_ = 2 * targets_.size() + kFew;
}

void Xrcd::Target::on_async_event(ibv_event_type type) noexcept {
  for (const auto& handle : handles) handle->observer->on_async_event(type);
}

Xrcd* XrcTargets::add_domain(Fd file) {
  return domains_.emplace_back(std::make_unique<Xrcd>(std::move(file))).get();
}

void XrcTargets::remove_domain(Xrcd* domain) {
  std::erase_if(domains_, [&](const auto& owned) { return owned.get() == domain; });
}

void XrcTargets::abandon() noexcept {
  for (const auto& domain : domains_) {
    if (!domain) continue;
    domain->file_.reset();
    domain->locks_.reset();
  }
}

void XrcTargets::add_srq(Srq& srq) {
  lane_.open_port(srq.port);
  srq.number = lane_.claim_number();
  srqs_[srq.number] = &srq;
}

void XrcTargets::remove_srq(Srq& srq) {
  for (auto& [number, target] : srq.xrcd->targets_) {
    if (target.shadow && target.shadow->srq == &srq) target.shadow.reset();
  }
  srqs_.erase(srq.number);
  lane_.free_number(srq.number);
}

Qp* XrcTargets::add_handle(const QpInit& init, Qpn number) {
  auto& handles = init.xrcd->targets_[number].handles;
  Qp* handle = handles.emplace_back(std::make_unique<Qp>(lane_, number, init)).get();
  load(*handle);
  return handle;
}

Qp* XrcTargets::create(const QpInit& init) {
  Xrcd& domain = *init.xrcd;
  lane_.open_port(init.port);
  for (uint32_t tries = 0; tries < kQpsPerSlot; ++tries) {
    // Requests find a target through its domain, so the number need not stay claimed.
    const Qpn number = lane_.claim_number();
    lane_.free_number(number);
    XrcRecord& record = domain.record(number);
    if (domain.handle(Qpn{record.number.load()}) != nullptr || !domain.lock(number, F_WRLCK))
      continue;
    record = {.connection = Le32(record.connection.get() + 1)};
    record.number.store(raw(number));
    domain.lock(number, F_RDLCK);
    return add_handle(init, number);
  }
  fail(ENOMEM, "the XRC domain has no room for another target QP");
}

Qp* XrcTargets::open(const QpInit& init, Qpn number) {
  Xrcd& domain = *init.xrcd;
  if (domain.handle(number) == nullptr) {
    XrcRecord& record = domain.record(number);
    if (raw(number) == 0 || record.number.load() != raw(number)) {
      fail(EINVAL, "the XRC domain has no QP {:#x}", raw(number));
    }
    // If nobody else holds it, its processes have died.
    if (domain.lock(number, F_WRLCK)) record.number.store(0);
    if (!domain.lock(number, F_RDLCK) || record.number.load() != raw(number)) {
      domain.lock(number, F_UNLCK);
      fail(EINVAL, "QP {:#x} of the XRC domain has been destroyed", raw(number));
    }
  }
  return add_handle(init, number);
}

void XrcTargets::close(Qp* handle) {
  Xrcd& domain = *handle->xrcd;
  const Qpn number = handle->number;
  auto& handles = domain.targets_[number].handles;
  std::erase_if(handles, [&](const auto& owned) { return owned.get() == handle; });
  if (!handles.empty()) return;
  // Unlocking first lets one of two processes that close at once see that it is the last.
  domain.lock(number, F_UNLCK);
  if (!domain.lock(number, F_WRLCK)) return;
  domain.record(number).number.replace(raw(number), 0);
  domain.lock(number, F_UNLCK);
  domain.targets_.erase(number);
}

void XrcTargets::load(Qp& qp) {
  const XrcRecord& record = qp.xrcd->record(qp.number);
  qp.state.store(static_cast<ibv_qp_state>(std::min<uint32_t>(record.state.load(), IBV_QPS_ERR)),
                 std::memory_order_relaxed);
  ibv_qp_attr& attr = qp.attr;
  attr.dest_qp_num = record.peer.get() & kMask24;
  attr.path_mtu =
      static_cast<ibv_mtu>(std::clamp<uint32_t>(record.path_mtu.get(), IBV_MTU_256, IBV_MTU_4096));
  attr.qp_access_flags = record.rights.get();
  attr.min_rnr_timer = static_cast<uint8_t>(record.min_rnr_timer.get());
  attr.max_dest_rd_atomic = static_cast<uint8_t>(record.max_dest_rd_atomic.get());
  qp.peer = Qpn{attr.dest_qp_num};
  qp.mtu = 128U << attr.path_mtu;
  qp.responder.expected = Psn(record.expected.load());
  qp.responder.msn = record.msn.get();
}

void XrcTargets::store(const Qp& handle, int mask, const Address& address) {
  XrcRecord& record = handle.xrcd->record(handle.number);
  record.peer.set(handle.attr.dest_qp_num);
  record.path_mtu.set(handle.attr.path_mtu);
  record.rights.set(handle.attr.qp_access_flags);
  record.min_rnr_timer.set(handle.attr.min_rnr_timer);
  record.max_dest_rd_atomic.set(handle.attr.max_dest_rd_atomic);
  if ((mask & IBV_QP_RQ_PSN) != 0) {
    record.expected.set(handle.responder.expected.value());
    record.msn.set(0);
  }
  if ((mask & IBV_QP_AV) != 0) {
    record.route = RouteRecord::of(address.route);
    record.is_local.set(address.is_local ? 1 : 0);
    record.connection.store(record.connection.get() + 1);
  }
  record.state.store(handle.current());
}

// Other changes are stored with their attributes.
void XrcTargets::state_changed(const Qp& qp) {
  if (qp.current() == IBV_QPS_ERR) qp.xrcd->record(qp.number).state.store(IBV_QPS_ERR);
}

Qp* XrcTargets::shadow_of(Xrcd& domain, Qpn number, uint32_t port) {
  const XrcRecord& record = domain.record(number);
  if (record.number.load() != raw(number) || record.state.load() < IBV_QPS_RTR) return nullptr;
  domain.forget_destroyed();
  Xrcd::Target& target = domain.targets_[number];
  const uint32_t connection = record.connection.load();
  if (!target.shadow || target.connection != connection) {
    const Address address{record.route.to_route(static_cast<uint8_t>(port)),
                          record.is_local.get() != 0};
    if (!address.is_local && lane_.wire(port) == nullptr) return nullptr;
    auto shadow = std::make_unique<Qp>(
        lane_, number,
        QpInit{.type = IBV_QPT_XRC_RECV, .port = port, .xrcd = &domain, .observer = &target});
    shadow->route = address.route;
    shadow->link = lane_.link_to(address, Qpn{record.peer.get() & kMask24});
    target.shadow = std::move(shadow);
    target.connection = connection;
  }
  load(*target.shadow);
  target.shadow->set_port_down(!lane_.engine.ports[target.shadow->port].active);
  return target.shadow.get();
}

Qp* XrcTargets::find(const Packet& packet) {
  const auto found = srqs_.find(packet.srq);
  Srq* srq = found != srqs_.end() ? found->second : nullptr;
  Qp* shadow = srq != nullptr ? shadow_of(*srq->xrcd, packet.destination, srq->port) : nullptr;
  // With no such SRQ in its domain, a target that has a handle here refuses the request.
  for (size_t i = 0; shadow == nullptr && i < domains_.size(); ++i) {
    const Qp* handle = domains_[i]->handle(packet.destination);
    if (handle != nullptr) shadow = shadow_of(*domains_[i], packet.destination, handle->port);
    srq = nullptr;
  }
  if (shadow != nullptr && !shadow->responder.is_in_message()) {
    shadow->srq = srq;
    shadow->pd = srq != nullptr ? srq->queue.pd : 0;
    shadow->recv_cq = srq != nullptr ? srq->cq : nullptr;
  }
  return shadow;
}

Verdict XrcTargets::deliver(Qp& shadow, const Arrival& arrival) {
  const Verdict verdict = shadow.deliver(arrival);
  if (verdict == Verdict::kAccepted) {
    XrcRecord& record = shadow.xrcd->record(shadow.number);
    record.msn.set(shadow.responder.msn);
    record.expected.store(shadow.responder.expected.value());
  }
  return verdict;
}

}  // namespace uroce::device
