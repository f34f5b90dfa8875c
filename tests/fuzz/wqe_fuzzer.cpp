// Hand-written WQEs and doorbell records, on two connected nodes, reach only what their keys allow.
#include "tests/fuzz/arena.h"
#include "tests/sim/network.h"

namespace uroce::sim {
namespace {

constexpr uint32_t kMostSteps = 64;

// Returns their total length.
uint32_t write_segments(Input& in, const Arena& arena, std::span<urocedv_data_seg> segments) {
  uint32_t total = 0;
  for (urocedv_data_seg& next : segments) {
    const auto [key, address] = in.range(arena);
    next = segment(Key{key}, address, in.length());
    total += urocedv_from_le32(next.length);
  }
  return total;
}

void write_send(Input& in, urocedv_send_wqe& wqe, const End& end, const Arena& local,
                const Arena& remote) {
  const uint32_t opcode = in.below(kOpcodes.size());
  const uint32_t count = in.below(4);
  auto* body = reinterpret_cast<urocedv_data_seg*>(&wqe + 1);
  const uint32_t skipped = is_atomic(kOpcodes[opcode].operation) ? 1 : 0;
  const uint32_t total = write_segments(in, local, {body + skipped, count});
  const Arena& named = kOpcodes[opcode].kind == OpcodeTraits::kLocal ? local : remote;
  const auto [key, address] = in.range(named);
  const uint32_t flags = in.below(16) * urocedv_send_wqe_fence_bits(1);
  wqe = {.control = urocedv_to_le32(in.or_any(urocedv_send_wqe_opcode_bits(opcode) | flags |
                                              urocedv_send_wqe_segments_bits(count))),
         .length = urocedv_to_le32(in.or_any(total)),
         .immediate = urocedv_to_le32(opcode == UROCEDV_WQE_FLUSH ? in.below(64) : key),
         .key = urocedv_to_le32(end.settings.type == IBV_QPT_UD ? in.or_any(kQkey) : key),
         .remote_addr = urocedv_to_le64(address),
         .target = urocedv_to_le32(in.or_any(raw(end.peer))),
         .ah = urocedv_to_le32(in.or_any(0U))};
  if (opcode != UROCEDV_WQE_BIND_MW) return;
  const Input::Range region = in.range(local);
  *reinterpret_cast<urocedv_bind_seg*>(body) = {
      urocedv_to_le64(region.address), urocedv_to_le64(in.or_any<uint64_t>(in.length())),
      urocedv_to_le32(region.key), urocedv_to_le32(in.or_any(key)), urocedv_to_le32(in.below(256))};
}

void write_receive(Input& in, urocedv_recv_wqe& wqe, const Arena& arena) {
  const uint32_t count = in.below(4);
  wqe.control = urocedv_to_le32(in.or_any(urocedv_recv_wqe_segments_bits(count)));
  write_segments(in, arena, {reinterpret_cast<urocedv_data_seg*>(&wqe + 1), count});
}

void step(Input& in, Network& network, Victim& own, const Victim& peer) {
  End& end = own.ends[in.below(own.ends.size())];
  Queue& receives = end.receives.queue;
  switch (in.below(8)) {
    case 0:
      write_receive(in, receives.at<urocedv_recv_wqe>(receives.index()), own.arena);
      return receives.set_index(in.or_any(receives.index() + 1));
    case 1: return network.run_until(network.now + (kMicrosecond << in.below(20)));
    case 2:
      if (end.is_down()) return end.restart();
      return end.move_to(in.PickValueInArray({IBV_QPS_RTS, IBV_QPS_SQD, IBV_QPS_ERR}));
    case 3:
      // Over a WQE that may be in flight.
      return write_send(in, end.sends.at<urocedv_send_wqe>(end.sends.index() - 1 - in.below(4)),
                        end, own.arena, peer.arena);
    case 4: return end.completions.set_index(in.or_any(end.completions.index() + in.below(8)));
    default:
      write_send(in, end.sends.at<urocedv_send_wqe>(end.sends.index()), end, own.arena, peer.arena);
      end.sends.set_index(in.or_any(end.sends.index() + 1));
      ring(*end.qp);
  }
}

void run(Input in) {
  Network network(in.PickValueInArray({Medium::kRings, Medium::kWire}), in.below(2));
  std::array victims{Victim(network.nodes[0]), Victim(network.nodes[1])};
  for (uint32_t count = 0; count < kMostSteps && in.remaining_bytes() != 0; ++count) {
    const uint32_t side = in.below(2);
    step(in, network, victims[side], victims[1 - side]);
  }
  network.run_until(network.now + kMillisecond);
  for (Victim& victim : victims) victim.arena.check();
}

}  // namespace
}  // namespace uroce::sim

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  uroce::sim::run({data, size});
  return 0;
}
