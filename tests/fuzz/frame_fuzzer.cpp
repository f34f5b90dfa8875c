// Whatever a peer writes to the rings, it reaches only what its keys allow.
#include "tests/fuzz/arena.h"
#include "tests/sim/paths.h"

namespace uroce::sim {
namespace {

constexpr uint32_t kMostSteps = 64;

// A ring that nothing may read past.
Ring& incoming_ring() {
  static const auto rings = std::make_unique<std::array<Ring, 2>>();
  ASAN_POISON_MEMORY_REGION(&(*rings)[1], sizeof(Ring::frames));
  return (*rings)[0];
}

class Target {
 public:
  explicit Target(Input& in)
      : in_(in), node_(1, 0, in.ConsumeBool()), consumer_(ring_, node_.counters, in.ConsumeBool()) {
    ring_.frame(0).stamp.set(0);
    node_.link = out_;
    victim_.emplace(node_);
    victim_->arena.forbid(Arena::kLocalOnly);
  }
  ~Target() { victim_->arena.check(); }

  void step() {
    End& end = victim_->ends[in_.below(victim_->ends.size())];
    // Most bad frames end the QP, and it would then ignore the rest of the input.
    if (end.is_down() && in_.below(4) != 3) end.restart();
    switch (in_.below(8)) {
      case 0: post_receive(end.receives.queue); break;
      case 1: post_request(end); break;
      case 2: end.restart(); break;
      case 3: out_->ring.consumed.set(in_.or_any<uint64_t>(in_.below(kMostSteps))); break;
      default: write_frame(end);
    }
    if (consumer_.has_frame()) consumer_.take(node_);
    out_->reap(node_);
    node_.timers.now = now_ += kMillisecond;
    node_.timers.expire();
    node_.run();
  }

 private:
  urocedv_data_seg open_segment(uint32_t length) const {
    return segment(victim_->arena.keys[Arena::kOpen], Arena::kCovered - length, length);
  }

  void post_receive(Queue& queue) {
    auto& wqe = queue.at<urocedv_recv_wqe>(queue.index());
    wqe.control = urocedv_to_le32(urocedv_recv_wqe_segments_bits(1));
    *reinterpret_cast<urocedv_data_seg*>(&wqe + 1) = open_segment(in_.below(Arena::kCovered));
    queue.set_index(queue.index() + 1);
  }

  // So that responses have something to answer.
  void post_request(End& end) {
    const uint32_t length = in_.length() % Arena::kCovered;
    auto& wqe = end.sends.at<urocedv_send_wqe>(end.sends.index());
    wqe = {.control = urocedv_to_le32(urocedv_send_wqe_opcode_bits(in_.below(kOpcodes.size())) |
                                      urocedv_send_wqe_segments_bits(1)),
           .length = urocedv_to_le32(length)};
    std::fill_n(reinterpret_cast<urocedv_data_seg*>(&wqe + 1), 2, open_segment(length));
    end.sends.set_index(end.sends.index() + 1);
    ring(*end.qp);
  }

  void write_frame(const End& end) {
    Frame& frame = ring_.frame(written_);
    frame.service = in_.or_any(static_cast<uint8_t>(end.qp->service));
    frame.operation = in_.or_any<uint8_t>(in_.below(10));
    frame.flags = in_.ConsumeIntegral<uint8_t>() | (in_.ConsumeBool() ? Packet::kOnly : 0);
    frame.syndrome = in_.ConsumeIntegral<uint8_t>();
    frame.destination.set(in_.or_any(raw(end.number)));
    const bool answers = is_response(static_cast<Operation>(frame.operation));
    const Psn psn = answers ? end.qp->requester.next_psn() : end.qp->responder.expected;
    frame.psn.set(in_.or_any((psn - in_.PickValueInArray({0U, 1U, in_.below(16)})).value()));
    frame.length.set(in_.ConsumeBool() ? in_.length() : 0);
    frame.immediate.set(in_.ConsumeBool() ? in_.below(64) : in_.range(victim_->arena).key);
    frame.source.set(in_.or_any(raw(end.peer) | IBV_MTU_256 << 24));
    frame.selector.set(in_.or_any(kQkey));
    const auto [key, address] = in_.range(victim_->arena);
    frame.remote = {Le32(key), Le32(in_.ConsumeBool() ? in_.length() : frame.length.get()),
                    Le64(address)};
    frame.data_offset().set(in_.or_any<uint64_t>(Ring::kDataSize - in_.below(1 << 16)));
    frame.stamp.set(++written_);
    ring_.frame(written_).stamp.set(0);
  }

  Input& in_;
  Nanos now_ = 0;
  Ring& ring_ = incoming_ring();
  uint32_t written_ = 0;
  Node node_;
  Consumer consumer_;
  const std::shared_ptr<RingPath> out_ = std::make_shared<RingPath>(
      now_, [](const Packet&) { return Fate{}; }, 1, false);
  std::optional<Victim> victim_;
};

}  // namespace
}  // namespace uroce::sim

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace uroce::sim;
  Input in(data, size);
  Target target(in);
  for (uint32_t count = 0; count < kMostSteps && in.remaining_bytes() != 0; ++count) target.step();
  return 0;
}
