// The BTH's opcodes, and the headers that each one brings.
#pragma once

#include <array>
#include <cstdint>

#include "device/core/packet.h"

namespace uroce::device::opcodes {

// In their order on the wire.
enum Part : uint8_t {
  kXrcEth = 1,
  kDeth = 2,
  kFeth = 4,
  kReth = 8,
  kAtomicEth = 16,
  kAeth = 32,
  kAtomicAckEth = 64,
  kTag = 128,  // ImmDt or the IETH
};

struct Shape {
  bool valid = false;
  bool has_payload = false;
  Service service{};
  Operation operation{};
  uint8_t flags = 0;  // of kFlagMask
  uint8_t parts = 0;
  uint8_t size = 0;  // of all the headers
};

constexpr uint8_t kFlagMask = Packet::kOnly | Packet::kImmediate | Packet::kInvalidate;

namespace detail {

struct Row {
  uint8_t code;
  Operation operation;
  int flags;
  int parts;
};

using enum Operation;
using enum Packet::Flag;

constexpr Row kRows[] = {
    {0x00, kSend, kFirst, 0},
    {0x01, kSend, 0, 0},
    {0x02, kSend, kLast, 0},
    {0x03, kSend, kLast | kImmediate, kTag},
    {0x04, kSend, kOnly, 0},
    {0x05, kSend, kOnly | kImmediate, kTag},
    {0x06, kWrite, kFirst, kReth},
    {0x07, kWrite, 0, 0},
    {0x08, kWrite, kLast, 0},
    {0x09, kWrite, kLast | kImmediate, kTag},
    {0x0a, kWrite, kOnly, kReth},
    {0x0b, kWrite, kOnly | kImmediate, kReth | kTag},
    {0x0c, kRead, kOnly, kReth},
    {0x0d, kReadResponse, kFirst, kAeth},
    {0x0e, kReadResponse, 0, 0},
    {0x0f, kReadResponse, kLast, kAeth},
    {0x10, kReadResponse, kOnly, kAeth},
    {0x11, kAcknowledge, kOnly, kAeth},
    {0x12, kAtomicAcknowledge, kOnly, kAeth | kAtomicAckEth},
    {0x13, kCompareSwap, kOnly, kAtomicEth},
    {0x14, kFetchAdd, kOnly, kAtomicEth},
    {0x16, kSend, kLast | kInvalidate, kTag},
    {0x17, kSend, kOnly | kInvalidate, kTag},
    {0x1c, kFlush, kOnly, kFeth | kReth},
    {0x1d, kAtomicWrite, kOnly, kReth},
};

constexpr uint8_t headers_size(unsigned parts) {
  constexpr uint8_t kSizes[] = {4, 8, 4, 16, 28, 4, 8, 4};
  uint8_t size = 12;
  for (unsigned bit = 0; bit < 8; ++bit) size += ((parts >> bit) & 1) * kSizes[bit];
  return size;
}

constexpr Shape shape_of(Service service, const Row& row, unsigned extra) {
  const bool has_payload = row.operation == kSend || row.operation == kWrite ||
                           row.operation == kReadResponse || row.operation == kAtomicWrite;
  const auto parts = static_cast<uint8_t>(row.parts | extra);
  const auto flags = static_cast<uint8_t>(row.flags);
  return {true, has_payload, service, row.operation, flags, parts, headers_size(parts)};
}

constexpr std::array<Shape, 256> make_shapes() {
  std::array<Shape, 256> shapes{};
  for (const Row& row : kRows) {
    shapes[row.code] = shape_of(Service::kRc, row, 0);
    shapes[0xa0 | row.code] =
        shape_of(Service::kXrc, row, is_response(row.operation) ? 0 : kXrcEth);
    if (row.code <= 0x0b) shapes[0x20 | row.code] = shape_of(Service::kUc, row, 0);
    if (row.code == 0x04 || row.code == 0x05) {
      shapes[0x60 | row.code] = shape_of(Service::kUd, row, kDeth);
    }
  }
  return shapes;
}

constexpr size_t kOperations = static_cast<size_t>(kAtomicAcknowledge) + 1;
using Codes = std::array<std::array<uint8_t, kFlagMask + 1>, kOperations>;

// Every combination of flags has a code: that of the row which agrees with the most of them.
constexpr Codes make_codes() {
  Codes codes{};
  for (int flags = 0; flags <= kFlagMask; ++flags) {
    std::array<int, kOperations> best{};
    for (const Row& row : kRows) {
      const int differs = row.flags ^ flags;
      const int score = 1 + ((differs & kOnly) == 0 ? 4 : 0) + ((row.flags & ~flags) == 0 ? 2 : 0) +
                        (differs == 0 ? 1 : 0);
      const auto operation = static_cast<size_t>(row.operation);
      if (score <= best[operation]) continue;
      best[operation] = score;
      codes[operation][flags] = row.code;
    }
  }
  return codes;
}

inline constexpr Codes kCodes = make_codes();

}  // namespace detail

inline constexpr std::array<Shape, 256> kShapes = detail::make_shapes();

// Flags that mean nothing in the packet's operation or position are ignored.
inline uint8_t of(const Packet& packet) {
  constexpr uint8_t kBases[] = {0x00, 0x20, 0x60, 0xa0};
  const uint8_t flags = packet.flags | (packet.service == Service::kUd ? Packet::kOnly : 0);
  return kBases[static_cast<size_t>(packet.service)] |
         detail::kCodes[static_cast<size_t>(packet.operation)][flags & kFlagMask];
}

}  // namespace uroce::device::opcodes
