// A transport packet's headers in host order, as both links carry them.
#pragma once

#include <cstdint>

#include "common/gid.h"
#include "common/numbers.h"

namespace uroce::device {

enum class Service : uint8_t { kRc, kUc, kUd, kXrc };

constexpr bool is_reliable(Service service) {
  return service == Service::kRc || service == Service::kXrc;
}

enum class Operation : uint8_t {
  kSend,
  kWrite,
  kRead,
  kCompareSwap,
  kFetchAdd,
  kFlush,
  kAtomicWrite,
  // Responses. A flush and an atomic write are answered by an empty read response.
  kReadResponse,
  kAcknowledge,
  kAtomicAcknowledge,
};

constexpr bool is_response(Operation operation) { return operation >= Operation::kReadResponse; }

// The AETH's syndrome byte.
namespace syndrome {
constexpr uint8_t kKindMask = 0x60;
constexpr uint8_t kValueMask = 0x1f;
constexpr uint8_t kAck = 0x1f;  // with no credit count
constexpr uint8_t kRnr = 0x20;  // plus the timer code
constexpr uint8_t kSequence = 0x60;
constexpr uint8_t kInvalidRequest = 0x61;
constexpr uint8_t kRemoteAccess = 0x62;
constexpr uint8_t kRemoteOperation = 0x63;
}  // namespace syndrome

// One packet, or a run of consecutive packets of one message: each but the message's last carries
// one MTU. A field that the operation has no header for is zero or ignored.
struct Packet {
  enum Flag : uint8_t {
    kFirst = 1,  // holds the message's first packet
    kLast = 2,   // holds its last
    kOnly = kFirst | kLast,
    // These three count only with kLast.
    kImmediate = 4,
    kInvalidate = 8,
    kSolicited = 16,
    kAckRequest = 32,  // on the run's final packet
    // The payload is in an MR, and the QP will be retried or recalled, so a link may lend it.
    kLendable = 64,
  };

  Service service{};
  Operation operation{};
  uint8_t flags = 0;
  uint8_t syndrome = 0;
  Qpn destination{};
  Psn psn;                 // of the run's first packet
  uint32_t length = 0;     // payload bytes, without padding; an atomic write has 8
  uint32_t immediate = 0;  // ImmDt, the IETH's key, the FETH, or the AETH's MSN
  Qpn source{};            // on the wire, only UD carries it
  uint32_t key = 0;        // R_Key or Q_Key
  uint32_t dma_length = 0;
  Qpn srq{};
  uint32_t mtu = 0;  // the sender's; 0 in a packet from the wire
  uint64_t address = 0;
  uint64_t swap_add = 0;  // in an atomic acknowledge, the original value
  uint64_t compare = 0;

  bool has(Flag flag) const { return (flags & flag) == flag; }
  // The bytes that its PSNs stand for: a read request takes those of its response.
  uint32_t span() const { return operation == Operation::kRead ? dma_length : length; }
};

constexpr uint32_t kMinMtu = 256;

// How many packets `length` bytes take. `mtu` is a power of two.
constexpr uint32_t packet_count(uint32_t length, uint32_t mtu) {
  return length <= kMinMtu ? 1 : ((length - 1) >> __builtin_ctz(mtu)) + 1;
}

// The network header's fields, from the sender's point of view.
struct Route {
  static constexpr uint8_t kAnyPort = 0xff;  // in a route that came from another process

  Gid source;
  Gid destination;
  uint32_t flow_label = 0;
  uint8_t traffic_class = 0;
  uint8_t hop_limit = 0;
  uint8_t port = 0;  // an index into the local Host::ports()

  bool operator==(const Route&) const = default;
};

}  // namespace uroce::device
