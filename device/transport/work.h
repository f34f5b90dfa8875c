// Reading WQEs. Programs may write them by hand, so nothing in one is trusted.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "device/commands.h"
#include "device/core/buffers.h"
#include "device/core/keys.h"
#include "device/core/packet.h"

namespace uroce::device {

using Status = enum urocedv_cqe_status;
using BufferList = std::array<Buffer, kMaxSge>;

struct OpcodeTraits {
  enum Kind : uint8_t {
    kMessage,   // done when it is acknowledged
    kAnswered,  // done when its own response arrives
    kLocal,     // sends nothing
  };
  uint8_t services = 0;  // a bit for each Service that has the opcode
  Kind kind = kLocal;
  Operation operation{};
  uint8_t flags = 0;
  const char* name = "unknown opcode";
};

inline constexpr auto kOpcodes = [] {
  using enum Operation;
  using enum OpcodeTraits::Kind;
  constexpr auto bit = [](Service service) { return 1U << static_cast<int>(service); };
  constexpr uint8_t kReliable = bit(Service::kRc) | bit(Service::kXrc);
  constexpr uint8_t kConnected = kReliable | bit(Service::kUc);
  constexpr uint8_t kAll = kConnected | bit(Service::kUd);
  std::array<OpcodeTraits, 17> table{};
  table[UROCEDV_WQE_WRITE] = {kConnected, kMessage, kWrite, 0, "write"};
  table[UROCEDV_WQE_WRITE_IMM] = {kConnected, kMessage, kWrite, Packet::kImmediate, "write"};
  table[UROCEDV_WQE_SEND] = {kAll, kMessage, kSend, 0, "send"};
  table[UROCEDV_WQE_SEND_IMM] = {kAll, kMessage, kSend, Packet::kImmediate, "send"};
  table[UROCEDV_WQE_SEND_INV] = {kReliable, kMessage, kSend, Packet::kInvalidate, "send"};
  table[UROCEDV_WQE_READ] = {kReliable, kAnswered, kRead, 0, "read"};
  table[UROCEDV_WQE_CMP_SWAP] = {kReliable, kAnswered, kCompareSwap, 0, "compare-and-swap"};
  table[UROCEDV_WQE_FETCH_ADD] = {kReliable, kAnswered, kFetchAdd, 0, "fetch-and-add"};
  table[UROCEDV_WQE_FLUSH] = {kReliable, kAnswered, kFlush, 0, "flush"};
  table[UROCEDV_WQE_ATOMIC_WRITE] = {kReliable, kAnswered, kAtomicWrite, 0, "atomic write"};
  table[UROCEDV_WQE_LOCAL_INV] = {kConnected, kLocal, {}, 0, "local invalidate"};
  table[UROCEDV_WQE_BIND_MW] = {kConnected, kLocal, {}, 0, "bind"};
  return table;
}();

constexpr bool is_atomic(Operation operation) {
  return operation == Operation::kCompareSwap || operation == Operation::kFetchAdd;
}

// A send WQE.
struct Work {
  Work(const urocedv_ring& ring, uint32_t index)
      : Work(*static_cast<const urocedv_send_wqe*>(urocedv_ring_entry(&ring, index))) {}
  explicit Work(const urocedv_send_wqe& entry)
      : Work(entry, urocedv_from_le32(entry.control), urocedv_from_le32(entry.length)) {}
  Work(const urocedv_send_wqe& entry, uint32_t control_word, uint32_t bytes)
      : Work(entry, control_word, bytes, urocedv_send_wqe_opcode_of(control_word)) {}
  Work(const urocedv_send_wqe& entry, uint32_t control_word, uint32_t bytes, uint32_t code)
      : wqe(entry),
        control(control_word),
        length(bytes),
        traits(kOpcodes[std::min<size_t>(code, kOpcodes.size() - 1)]) {}

  // The same, for a caller that has found its opcode: as a constant, it folds most tests away.
  Work as(uint32_t known) const {
    return {wqe, (control & ~urocedv_send_wqe_opcode_bits(~0U)) | known, length, known};
  }

  uint32_t opcode() const { return urocedv_send_wqe_opcode_of(control); }
  bool suits(Service service) const {
    return (traits.services >> static_cast<int>(service) & 1) != 0;
  }
  bool is_signaled() const { return urocedv_send_wqe_signaled_of(control) != 0; }
  template <typename Segment>
  const Segment* body() const {
    return reinterpret_cast<const Segment*>(&wqe + 1);
  }
  std::span<const urocedv_data_seg> segments() const {
    return {body<urocedv_data_seg>() + (is_atomic(traits.operation) ? 1 : 0),
            urocedv_send_wqe_segments_of(control)};
  }
  bool writes_memory() const {
    return traits.operation == Operation::kRead || is_atomic(traits.operation);
  }
  uint32_t rights() const { return writes_memory() ? IBV_ACCESS_LOCAL_WRITE : 0; }
  bool consumes_receive() const {
    return traits.operation == Operation::kSend || traits.flags == Packet::kImmediate;
  }
  // How many PSNs it takes.
  uint32_t packets(uint32_t mtu) const {
    return traits.operation <= Operation::kRead ? packet_count(length, mtu) : 1;
  }

  const urocedv_send_wqe& wqe;
  const uint32_t control;
  const uint32_t length;
  const OpcodeTraits& traits;
};

inline Access access_of(const urocedv_data_seg& segment, Pd pd, uint32_t rights) {
  return {Key{urocedv_from_le32(segment.lkey)}, pd, urocedv_from_le64(segment.addr),
          urocedv_from_le32(segment.length), rights};
}

struct Resolved {
  uint64_t length = 0;                        // of the segments before any that is refused
  const urocedv_data_seg* refused = nullptr;  // the first with a bad key, range or right
};

// Checks data segments' keys. It is done afresh for each run, as an MR may have gone since.
inline Resolved resolve(const KeyTable& keys, Pd pd, uint32_t rights,
                        std::span<const urocedv_data_seg> segments, Buffer* buffers) {
  Resolved result;
  const auto add = [&](const urocedv_data_seg& segment) {
    const Access access = access_of(segment, pd, rights);
    std::byte* memory = nullptr;
    if (access.length != 0 && !keys.find_local(access, memory)) [[unlikely]] {
      result.refused = &segment;
      return false;
    }
    *buffers++ = {memory, static_cast<uint32_t>(access.length)};
    result.length += access.length;
    return true;
  };
  if (segments.size() == 1) [[likely]] {
    add(segments[0]);
  } else {
    std::all_of(segments.begin(), segments.end(), add);
  }
  return result;
}

}  // namespace uroce::device
