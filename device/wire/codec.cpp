#include "device/wire/codec.h"

#include <algorithm>

#include "device/wire/fields.h"
#include "device/wire/opcodes.h"

namespace uroce::device {
namespace {

// The BTH's first word, below the opcode.
constexpr uint32_t kSolicitedBit = 1U << 23;
constexpr uint32_t kMigratedBit = 1U << 22;  // the state of a QP that has no alternate path
constexpr uint32_t kPadShift = 20;
constexpr uint32_t kVersionMask = 0xf << 16;
constexpr uint32_t kDefaultPkey = 0xffff;
constexpr uint32_t kPartitionMask = 0x7fff;  // a limited member may talk to us, a full one
// Its third.
constexpr uint32_t kAckRequestBit = 1U << 31;

void write_bth(const Packet& packet, uint8_t opcode, uint32_t padding, FieldWriter& out) {
  const bool request = !is_response(packet.operation);
  const bool last = (opcodes::kShapes[opcode].flags & Packet::kLast) != 0;
  const bool solicited = request && last && packet.has(Packet::kSolicited);
  const bool ack_request =
      request && is_reliable(packet.service) && packet.has(Packet::kAckRequest);
  out.put<uint32_t>(uint32_t{opcode} << 24 | (solicited ? kSolicitedBit : 0) | kMigratedBit |
                    padding << kPadShift | kDefaultPkey);
  out.put<uint32_t>(raw(packet.destination) & kMask24);
  out.put<uint32_t>((ack_request ? kAckRequestBit : 0) | packet.psn.value());
}

void write_parts(const Packet& packet, uint8_t parts, FieldWriter& out) {
  using namespace opcodes;
  if ((parts & kXrcEth) != 0) out.put<uint32_t>(raw(packet.srq) & kMask24);
  if ((parts & kDeth) != 0) {
    out.put<uint32_t>(packet.key);
    out.put<uint32_t>(raw(packet.source) & kMask24);
  }
  if ((parts & kFeth) != 0) out.put<uint32_t>(packet.immediate);
  if ((parts & (kReth | kAtomicEth)) != 0) {
    out.put<uint64_t>(packet.address);
    out.put<uint32_t>(packet.key);
  }
  if ((parts & kReth) != 0) out.put<uint32_t>(packet.dma_length);
  if ((parts & kAtomicEth) != 0) {
    out.put<uint64_t>(packet.swap_add);
    out.put<uint64_t>(packet.compare);
  }
  if ((parts & kAeth) != 0) {
    out.put<uint32_t>(uint32_t{packet.syndrome} << 24 | (packet.immediate & kMask24));
  }
  if ((parts & kAtomicAckEth) != 0) out.put<uint64_t>(packet.swap_add);
  if ((parts & kTag) != 0) out.put<uint32_t>(packet.immediate);
}

void read_parts(FieldReader& in, uint8_t parts, Packet& packet) {
  using namespace opcodes;
  if ((parts & kXrcEth) != 0) packet.srq = Qpn{in.get<uint32_t>() & kMask24};
  if ((parts & kDeth) != 0) {
    packet.key = in.get<uint32_t>();
    packet.source = Qpn{in.get<uint32_t>() & kMask24};
  }
  if ((parts & kFeth) != 0) packet.immediate = in.get<uint32_t>();
  if ((parts & (kReth | kAtomicEth)) != 0) {
    packet.address = in.get<uint64_t>();
    packet.key = in.get<uint32_t>();
  }
  if ((parts & kReth) != 0) packet.dma_length = in.get<uint32_t>();
  if ((parts & kAtomicEth) != 0) {
    packet.swap_add = in.get<uint64_t>();
    packet.compare = in.get<uint64_t>();
  }
  if ((parts & kAeth) != 0) {
    const auto word = in.get<uint32_t>();
    packet.syndrome = static_cast<uint8_t>(word >> 24);
    packet.immediate = word & kMask24;
  }
  if ((parts & kAtomicAckEth) != 0) packet.swap_add = in.get<uint64_t>();
  if ((parts & kTag) != 0) packet.immediate = in.get<uint32_t>();
}

// `padded` is what lies between the headers and the ICRC.
bool payload_fits(const opcodes::Shape& shape, size_t padded, uint32_t padding) {
  if (padded % 4 != 0 || padded > kMaxMtu || padding > padded) return false;
  if (!shape.has_payload) return padded == 0;
  if (shape.operation == Operation::kAtomicWrite) return padded == 8 && padding == 0;
  return (shape.flags & Packet::kLast) != 0 || (padding == 0 && padded > 0);
}

Layout layout_of(const opcodes::Shape& shape, const Packet& packet) {
  const uint32_t length = shape.has_payload ? packet.length : 0;
  return {shape.size, length, static_cast<uint32_t>(shape.size + (length + 3) / 4 * 4 + kIcrcSize)};
}

}  // namespace

uint32_t datagram_size(const Packet& packet) {
  return layout_of(opcodes::kShapes[opcodes::of(packet)], packet).size;
}

Layout encode_headers(const Packet& packet, std::byte* to) {
  const uint8_t opcode = opcodes::of(packet);
  const opcodes::Shape& shape = opcodes::kShapes[opcode];
  const Layout layout = layout_of(shape, packet);

  FieldWriter out(to);
  write_bth(packet, opcode, -layout.payload % 4, out);
  if (shape.parts != 0) write_parts(packet, shape.parts, out);
  // The ICRC's place takes the zeros that the padding does not need.
  std::memset(out.position() + layout.payload, 0, kIcrcSize);
  return layout;
}

size_t encode(Packet packet, std::span<const std::byte> payload, const Flow& flow, std::byte* to) {
  packet.length = static_cast<uint32_t>(payload.size());
  const Layout layout = encode_headers(packet, to);
  std::copy_n(payload.begin(), layout.payload, to + layout.headers);
  Icrc(flow).seal({to, layout.size}, 0);
  return layout.size;
}

const std::byte* decode(std::span<const std::byte> datagram, Packet& packet) {
  if (datagram.size() < kBthSize + kIcrcSize) return nullptr;
  FieldReader in(datagram.data());
  const auto first = in.get<uint32_t>();
  const opcodes::Shape& shape = opcodes::kShapes[first >> 24];
  if (!shape.valid || datagram.size() < shape.size + kIcrcSize) return nullptr;
  if ((first & (kVersionMask | kPartitionMask)) != kPartitionMask) return nullptr;
  const size_t padded = datagram.size() - shape.size - kIcrcSize;
  const uint32_t padding = (first >> kPadShift) & 3;
  if (!payload_fits(shape, padded, padding)) return nullptr;

  packet = {.service = shape.service, .operation = shape.operation, .flags = shape.flags};
  packet.length = static_cast<uint32_t>(padded - padding);
  packet.destination = Qpn{in.get<uint32_t>() & kMask24};
  const auto third = in.get<uint32_t>();
  packet.psn = Psn(third);
  if ((first & kSolicitedBit) != 0 && packet.has(Packet::kLast)) packet.flags |= Packet::kSolicited;
  if ((third & kAckRequestBit) != 0) packet.flags |= Packet::kAckRequest;
  if (shape.parts != 0) read_parts(in, shape.parts, packet);
  return in.position();
}

}  // namespace uroce::device
