// The responder of a UD QP.
#include "device/transport/qp.h"
#include "device/wire/ip_headers.h"

namespace uroce::device {
namespace {

constexpr size_t kGrhSize = 40;
constexpr size_t kIpv4HeaderSize = 20;
constexpr uint32_t kBthDethIcrcSize = 12 + 8 + 4;

}  // namespace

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

  // An IPv4 header fills the last 20 of the GRH's 40 bytes.
  const bool is_ipv4 = arrival.route.source.is_ipv4();
  const bool has_immediate = packet.has(Packet::kImmediate);
  std::array<std::byte, kMaxIpHeaders> headers{};
  write_ip_headers(arrival.route, {},
                   kBthDethIcrcSize + (has_immediate ? 4 : 0) + ((packet.length + 3) & ~3U),
                   &headers[is_ipv4 ? kGrhSize - kIpv4HeaderSize : 0]);
  received_ = 0;
  const Outcome outcome = fill({headers.data(), kGrhSize}, arrival);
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
