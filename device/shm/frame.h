// The memory of one connection between two lanes: a ring each way.
#pragma once

#include <cstddef>

#include "common/endian.h"
#include "common/prefetch.h"
#include "device/core/packet.h"

namespace uroce::device {

// Starts to take a line away from the other core. The consumer does this too, and then writes to
// the line: on AMD processors, the producer's next stores to lines that were only read do not
// overlap, and cost ten times as much.
inline void claim_line(const void* line) {
#ifdef __x86_64__
  asm volatile("prefetchw %0" : : "m"(*static_cast<const char*>(line)));
#else
  __builtin_prefetch(line, 1);
#endif
}

inline void dirty_lines(std::byte* bytes, uint32_t length) {
  for (uint32_t at = 0; at < length; at += kLine) bytes[at] = {};
}

// A run of packets, on one cache line.
struct alignas(64) Frame {
  // The top byte of `source`.
  enum Note : uint32_t {
    kMtuMask = 7U << 24,    // as enum ibv_mtu, or 0 for a packet that came from the wire
    kReport = 1U << 27,     // the producer wants waking when this is consumed
    kWantsAck = 1U << 28,   // being consumed is not enough: the requester needs an ACK packet
    kRoute = 1U << 29,      // holds no packet, but the RouteRecord of those that follow
    kLoan = 1U << 30,       // its payload is still in the producer's memory
    kStreaming = 1U << 31,  // many frames before it are not yet known to be consumed
  };
  struct Remote {
    Le32 key;
    Le32 dma_length;
    Le64 address;
    Le64 operands[2];  // or a small payload
  };

  // The frame's index plus 1, written last. The consumer flips its top bit to refuse the frame.
  Le32 stamp;
  uint8_t service;
  uint8_t operation;
  uint8_t flags;
  uint8_t syndrome;
  Le32 destination;
  Le32 psn;
  Le32 length;
  Le32 immediate;
  Le32 source;
  Le32 selector;  // the Q_Key on UD, or the SRQ number on XRC
  // A send or a read response needs none of this, so all of it can hold a payload. A payload that
  // is too large is in the ring's data, and the last word is its offset.
  Remote remote;

  // In `flags`: the consumer need not write to the payload's lines. See Producer::warm and
  // fill_long.
  static constexpr uint8_t kLeaveClean = 128;
  static constexpr uint32_t kRefused = 1U << 31;
  static constexpr bool has_remote(Operation op) {
    return op != Operation::kSend && op != Operation::kReadResponse;
  }
  static constexpr uint32_t inline_room(Operation op) {
    return has_remote(op) ? sizeof(Remote::operands) : sizeof(Remote);
  }
  std::byte* inline_payload(Operation op) {
    return reinterpret_cast<std::byte*>(this + 1) - inline_room(op);
  }
  // The packet's headers, but for those that a send lacks. `notes` and `bytes` are `source` and
  // `length`, as the caller has read them once.
  Packet header(uint32_t notes, uint32_t bytes) const {
    const uint32_t mtu_code = (notes & kMtuMask) >> 24;
    return {.service = static_cast<Service>(service),
            .operation = static_cast<Operation>(operation),
            .flags = static_cast<uint8_t>(flags & ~kLeaveClean),
            .syndrome = syndrome,
            .destination = Qpn{destination.get() & kMask24},
            .psn = Psn(psn.get()),
            .length = bytes,
            .immediate = immediate.get(),
            .source = Qpn{notes & kMask24},
            .key = selector.get(),
            .srq = Qpn{selector.get() & kMask24},
            .mtu = mtu_code != 0 ? 128U << mtu_code : 0};
  }
  void read_remote(Packet& packet) const {
    packet.key = remote.key.get();
    packet.dma_length = remote.dma_length.get();
    packet.address = remote.address.get();
    packet.swap_add = remote.operands[0].get();
    packet.compare = remote.operands[1].get();
  }
  // For a loan, the payload's address, or 0 once it is revoked.
  Le64& data_offset() { return remote.operands[1]; }
  // A loan's last bytes, which land after the rest: programs poll a word there.
  static constexpr uint32_t kLoanTail = sizeof(Le64);
  std::byte* loan_tail() { return reinterpret_cast<std::byte*>(&remote.operands[0]); }
};
static_assert(sizeof(Frame) == 64);

struct RouteRecord {
  Gid source;
  Gid destination;
  Le32 flow_label;
  uint8_t traffic_class;
  uint8_t hop_limit;
  uint8_t reserved[2];

  static RouteRecord of(const Route& route) {
    return {route.source, route.destination, Le32(route.flow_label), route.traffic_class,
            route.hop_limit};
  }
  Route to_route(uint8_t port) const {
    return {source, destination, flow_label.get(), traffic_class, hop_limit, port};
  }
};
static_assert(sizeof(RouteRecord) == 40);

constexpr uint32_t kMostCopyRanges = 16;

// The borrower's offer of half of a batch of loans.
struct Share {
  enum Stage : uint32_t { kIdle, kOffered, kTaken, kDone };

  Le64 state;  // the first frame's index, above the stage
  Le32 count;
  Le32 front;  // how many 64ths of each loan the borrower copies
  Le64 destinations[kMostCopyRanges];
};

struct Ring {
  static constexpr uint32_t kFrames = 512;
  // Larger than a core's own cache. A line that has left the producer's for the shared one is
  // read several times faster than one that must be taken from it.
  static constexpr uint32_t kDataSize = 4 << 20;

  Frame& frame(uint32_t index) { return frames[index % kFrames]; }

  // The consumer writes these. The first counts frames consumed and, in its top half, refused.
  alignas(128) Le64 consumed;
  alignas(128) Le32 is_polled;  // so the other side need not ring
  Le32 takes_loans;
  alignas(128) Share share;
  // The producer writes this: in a stream, how far it has got. It is only a hint.
  alignas(128) Le32 announced;
  alignas(128) Frame frames[kFrames];
  uint8_t reserved[65536 - 640 - sizeof frames];  // so that the data starts a page of any size
  std::byte data[kDataSize];
};
static_assert(sizeof(Ring) == 65536 + Ring::kDataSize);

// The first message each way on a connection's socket. It carries the sender's directory and
// waker and, from the side that connects, the rings.
struct Hello {
  static constexpr uint32_t kVersion = 0x75720003;

  Le32 version;
  Le32 slot;
  Le32 lane;
  Le32 connection;  // the sender's number for it
};
static_assert(sizeof(Hello) == 16);

}  // namespace uroce::device
