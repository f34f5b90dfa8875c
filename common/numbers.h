// The numbers of the InfiniBand transport, each a type of its own.
#pragma once

#include <cstdint>

namespace uroce {

constexpr uint32_t kMask24 = 0xffffff;

// A packet sequence number: 24 bits that wrap.
class Psn {
 public:
  constexpr Psn() = default;
  constexpr explicit Psn(uint32_t value) : value_(value & kMask24) {}
  constexpr uint32_t value() const { return value_; }

  constexpr Psn operator+(uint32_t count) const { return Psn(value_ + count); }
  constexpr Psn operator-(uint32_t count) const { return Psn(value_ - count); }
  // How far ahead of `base` this is, going forwards.
  constexpr uint32_t since(Psn base) const { return (value_ - base.value_) & kMask24; }
  // Whether this lies in the half of the space that ends just short of `other`.
  constexpr bool before(Psn other) const { return since(other) > kMask24 / 2; }
  constexpr bool operator==(const Psn&) const = default;

 private:
  uint32_t value_ = 0;
};

// A queue pair number, or an XRC SRQ number.
enum class Qpn : uint32_t {};
// An L_Key or R_Key.
enum class Key : uint32_t {};
// The top bits of a QP number. They name the lane, among all of a host's, that holds the QP.
enum class Slot : uint32_t {};

constexpr uint32_t raw(Qpn number) { return static_cast<uint32_t>(number); }
constexpr uint32_t raw(Key key) { return static_cast<uint32_t>(key); }
constexpr uint32_t raw(Slot slot) { return static_cast<uint32_t>(slot); }

constexpr Qpn kManagementQpn{1};
constexpr Qpn kNoQpn{UINT32_MAX};  // no packet can name it
constexpr Qpn kMulticastQpn{kMask24};
constexpr uint32_t kSlotShift = 14;
// No lane takes the first or the last slot: they hold the two numbers above.
constexpr uint32_t kSlots = 1U << (24 - kSlotShift);
constexpr uint32_t kQpsPerSlot = 1U << kSlotShift;

constexpr Slot slot_of(Qpn number) { return Slot{(raw(number) & kMask24) >> kSlotShift}; }
constexpr uint32_t index_of(Qpn number) { return raw(number) % kQpsPerSlot; }

constexpr uint32_t kFlowLabelMask = 0xfffff;
constexpr uint16_t kRocePort = 4791;

}  // namespace uroce
