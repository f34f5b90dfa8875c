// The responder of a UD QP.
#include "device/transport/qp.h"

namespace uroce::device {

Verdict Responder::on_datagram(const Arrival& arrival) {
  const Packet& packet = arrival.packet;
  Counters& counters = qp_.fabric.counters;
  if (packet.operation != Operation::kSend || !packet.has(Packet::kOnly) || packet.length > kMaxMtu)
      [[unlikely]] {
    ++counters.drop_malformed;
    return Verdict::kDone;
  }
  if (packet.key != qp_.attr.qkey) [[unlikely]] {
    ++counters.drop_qkey;
    because(Outcome::kInvalid, "the datagram's Q_Key is not this QP's");
    return Verdict::kDone;
  }
  if (!take_receive()) [[unlikely]]
    return refuse(arrival, Outcome::kNoReceive);

  const bool is_ipv4 = arrival.route.source.is_ipv4();
  const bool has_immediate = packet.has(Packet::kImmediate);
  received_ = 0;
  const Outcome outcome = fill(qp_.fabric.grh.of(arrival.route, packet), arrival);
  if (outcome == Outcome::kTooLong) [[unlikely]] {
    // Anyone may send to a UD QP, so this must not end it. The receive waits for the next one.
    ++counters.drop_too_long;
    return Verdict::kDone;
  }
  if (outcome != Outcome::kDone) [[unlikely]]
    return refuse(arrival, outcome);
  complete_message(
      packet, has_immediate ? UROCEDV_WQE_SEND_IMM : UROCEDV_WQE_SEND, urocedv_cqe_has_grh_bits(1),
      urocedv_cqe_src_qp_bits(raw(packet.source)) | urocedv_cqe_is_ipv4_bits(is_ipv4 ? 1 : 0));
  return Verdict::kAccepted;
}

}  // namespace uroce::device
