#include "tests/sim/rig.h"

#include "device/transport/short_path.h"

#include "common/mapping.h"

namespace uroce::sim {
namespace {

constexpr uint32_t kMostWaits = 3;

// Kept from one node to the next, as fresh pages would cost more than a whole simulation.
KeyRecord* records_of(uint32_t side) {
  static const Mapping mapping = Mapping::anonymous(2 * sizeof(KeyRecord) * kMaxKeys);
  return mapping.as<KeyRecord>() + side * kMaxKeys;
}

Gid gid_of(uint32_t side) { return {{0xfd, static_cast<uint8_t>(side)}}; }

Qpn number_of(uint32_t side, uint32_t pair) { return Qpn{(side + 1) << kSlotShift | pair}; }

}  // namespace

void Receives::post(Key key, uint32_t length, uint32_t cut) {
  const uint64_t start = address_of((buffers[next_tag] = Bytes(length)).data());
  auto& wqe = queue.at<urocedv_recv_wqe>(queue.index());
  wqe.control = urocedv_to_le32(urocedv_recv_wqe_segments_bits(cut == 0 ? 1 : 2) |
                                urocedv_recv_wqe_tag_bits(next_tag++));
  auto* segments = reinterpret_cast<urocedv_data_seg*>(&wqe + 1);
  segments[0] = segment(key, start, cut == 0 ? length : cut);
  segments[1] = segment(key, start + cut, length - cut);
  queue.set_index(queue.index() + 1);
}

Node::Node(uint32_t position, uint64_t seed, bool explains)
    : NodeStorage{KeyTable(records_of(position), seed), {}},
      Fabric(table, totals, explains),
      side(position),
      route{gid_of(side), gid_of(1 - side)} {}

Node::~Node() {
  for (const Key key : issued_) keys.release(key);
}

Key Node::add_region(const Region& region) {
  const Key key = issued_.emplace_back(keys.allocate());
  keys.set_region(key, region);
  return key;
}

Key Node::add_window(ibv_mw_type type) { return issued_.emplace_back(keys.add_window(kPd, type)); }

Qp* Node::find(Qpn number) const {
  const auto found =
      std::find_if(qps.begin(), qps.end(), [&](Qp* qp) { return qp->number == number; });
  return found != qps.end() ? *found : nullptr;
}

Verdict Node::deliver(const Arrival& arrival) {
  Qp* qp = find(arrival.packet.destination);
  if (qp == nullptr) return Verdict::kDone;
  Arrival offer = arrival;
  offer.can_wait &= waits_ < kMostWaits;
  const Verdict verdict = qp->deliver(offer);
  require(verdict != Verdict::kWait || offer.can_wait, "a packet that cannot wait was told to");
  waits_ = verdict == Verdict::kWait ? waits_ + 1 : 0;
  after_delivery(qp->number);
  return verdict;
}

bool Node::deliver_short(const Packet& packet, const std::byte* payload) {
  Qp* qp = find(packet.destination);
  if (qp == nullptr || !qp->responder.take_short(*qp, *this, packet, payload)) return false;
  waits_ = 0;
  after_delivery(qp->number);
  return true;
}

void Node::on_accepted(Qpn requester, Psn end) const {
  if (Qp* qp = find(requester)) qp->requester.on_accepted(end);
}

// The only address handle is number 0.
bool Node::aim(Qp& qp, uint32_t ah, Qpn /*target*/) {
  qp.link = link;
  qp.route = route;
  return ah == 0;
}

void Node::report(const std::string& cause) { require(!cause.empty(), "a cause has no words"); }

End::End(Node& owner, uint32_t pair, const Settings& chosen)
    : node(owner),
      settings(chosen),
      number(number_of(node.side, pair)),
      peer(number_of(1 - node.side, pair)),
      uses_srq(settings.uses_srq || settings.type == IBV_QPT_XRC_SEND),
      receives(uses_srq ? node.shared : own_),
      cq_({.ring = completions.ring, .capacity = kCqDepth, .observer = &node.events}) {}

ibv_qp_type End::type() const {
  return settings.type == IBV_QPT_XRC_SEND && node.side == 1 ? IBV_QPT_XRC_RECV : settings.type;
}

void End::open() {
  if (!qp) {
    sends.set_index(0);
    own_.queue.set_index(0);
    qp = std::make_unique<Qp>(node, number,
                              QpInit{.type = type(),
                                     .pd = kPd,
                                     .send_ring = sends.ring,
                                     .recv_ring = uses_srq ? urocedv_ring{} : own_.queue.ring,
                                     .send_cq = &cq_,
                                     .recv_cq = &cq_,
                                     .srq = uses_srq ? &node.srq : nullptr,
                                     .observer = &events});
    node.qps.push_back(qp.get());
  }
  own_.buffers.clear();
  events = {};
  qp->modify({.qp_state = IBV_QPS_INIT, .qkey = kQkey, .qp_access_flags = kRemoteRights},
             IBV_QP_STATE | IBV_QP_QKEY | IBV_QP_ACCESS_FLAGS);
}

void End::connect() {
  if (settings.type != IBV_QPT_UD) node.aim(*qp, 0, peer);
  qp->modify(
      {.qp_state = IBV_QPS_RTR,
       .path_mtu = settings.mtu,
       .rq_psn = settings.first_psn[1 - node.side].value(),
       .dest_qp_num = raw(peer),
       .min_rnr_timer = settings.rnr_timer},
      IBV_QP_STATE | IBV_QP_PATH_MTU | IBV_QP_RQ_PSN | IBV_QP_DEST_QPN | IBV_QP_MIN_RNR_TIMER);
  qp->modify({.qp_state = IBV_QPS_RTS,
              .sq_psn = settings.first_psn[node.side].value(),
              .max_rd_atomic = settings.reads_in_flight,
              .timeout = settings.timeout,
              .retry_cnt = settings.retries,
              .rnr_retry = settings.rnr_retries},
             IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT |
                 IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY);
}

void End::restart() {
  if (qp) move_to(IBV_QPS_RESET);
  open();
  connect();
}

void End::move_to(ibv_qp_state state) {
  qp->modify({.qp_state = state, .en_sqd_async_notify = 1},
             IBV_QP_STATE | (state == IBV_QPS_SQD ? IBV_QP_EN_SQD_ASYNC_NOTIFY : 0));
}

void End::destroy() {
  std::erase(node.qps, qp.get());
  qp.reset();
}

std::optional<Cqe> End::peek() {
  const auto& cqe = completions.at<urocedv_cqe>(seen_);
  const uint32_t control = urocedv_from_le32(cqe.control);
  if (urocedv_cqe_owner_of(control) != ((seen_ & kCqDepth) == 0 ? 1U : 0U)) return std::nullopt;
  require(urocedv_from_le32(cqe.qpn) == raw(number), "a CQE names another QP");
  // Leaves room for both queues to be flushed at once.
  if (++seen_ - completions.index() > kCqDepth / 4) consume();
  return Cqe{static_cast<Status>(urocedv_cqe_status_of(control)),
             urocedv_cqe_is_recv_of(control) != 0,
             urocedv_cqe_opcode_of(control),
             urocedv_cqe_index_of(control),
             urocedv_from_le32(cqe.byte_len),
             urocedv_from_le32(cqe.immediate)};
}

}  // namespace uroce::sim
