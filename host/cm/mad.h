// The InfiniBand CM's management datagrams (IBTA volume 1, chapter 12), and the IP addressing that
// the RDMA IP CM Service (annex A11) puts in them.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "common/endian.h"
#include "common/gid.h"

namespace uroce::cm {

constexpr uint32_t kManagementQkey = 0x80010000;
constexpr uint16_t kDefaultPkey = 0xffff;
constexpr uint8_t kHopLimit = 64;

class Be24 {
 public:
  uint32_t get() const { return uint32_t{high_} << 16 | low_.get(); }
  void set(uint32_t value) {
    high_ = static_cast<uint8_t>(value >> 16);
    low_.set(static_cast<uint16_t>(value));
  }

 private:
  uint8_t high_;
  Be16 low_;
};

// Some bits of one byte of a message.
template <typename Message, uint8_t Message::*Byte, int High, int Low>
struct Bits {
  static constexpr unsigned kMax = (1U << (High - Low + 1)) - 1;
  static uint8_t get(const Message& message) { return message.*Byte >> Low & kMax; }
  // Saturates: a count that is too large means "as many as possible".
  static void set(Message& message, unsigned value) {
    message.*Byte = (message.*Byte & ~(kMax << Low)) | (value < kMax ? value : kMax) << Low;
  }
};

// A port space and a port, as the wire names them.
class ServiceId {
 public:
  ServiceId() = default;
  ServiceId(uint16_t space, uint16_t port) : value_(uint64_t{space} << 16 | port) {}
  bool is_ip() const { return value_.get() >> 32 == 0; }
  uint16_t space() const { return static_cast<uint16_t>(value_.get() >> 16); }
  uint16_t port() const { return static_cast<uint16_t>(value_.get()); }
  bool operator==(const ServiceId& other) const { return value_.get() == other.value_.get(); }

 private:
  Be64 value_;
};

// Leads the private data of a REQ or a SIDR_REQ.
class IpHeader {
 public:
  IpHeader() = default;
  IpHeader(const Gid& source, uint16_t source_port, const Gid& destination);
  bool is_valid() const;
  Gid source() const { return unpack(source_); }
  Gid destination() const { return unpack(destination_); }
  uint16_t source_port() const { return source_port_.get(); }

 private:
  Gid unpack(const Gid& field) const;

  uint8_t version_;
  uint8_t ip_version_;  // in the high four bits
  Be16 source_port_;
  Gid source_;  // an IPv4 address follows twelve zeros
  Gid destination_;
};

enum class Attribute : uint16_t {
  kReq = 0x10,
  kMra,
  kRej,
  kRep,
  kRtu,
  kDreq,
  kDrep,
  kSidrReq,
  kSidrRep,
};

// What an MRA or a REJ answers.
enum class Subject : uint8_t { kReq, kRep, kOther };

enum class Reason : uint16_t {
  kTimeout = 4,
  kInvalidCommId = 6,
  kInvalidServiceId = 8,
  kInvalidTransport = 9,
  kStaleConnection = 10,
  kInvalidMtu = 26,
  kConsumer = 28,
  kVendorOption = 35,
};

enum class SidrStatus : uint8_t { kSuccess, kUnsupported, kRejected };

enum class Transport : uint8_t { kRc, kUc, kRd, kExtended };
constexpr uint8_t kExtendedXrc = 1;

struct PathFields {
  Be16 local_lid;
  Be16 remote_lid;
  Gid local_gid;
  Gid remote_gid;
  Be32 flow_label_and_rate;
  uint8_t traffic_class;
  uint8_t hop_limit;
  uint8_t service_level;
  uint8_t timeout_byte;

  using AckTimeout = Bits<PathFields, &PathFields::timeout_byte, 7, 3>;
};

// In each message "local" is the sender's. A starting PSN is the first that the sender expects.

struct Req {
  static constexpr Attribute kAttribute = Attribute::kReq;
  Be32 local_id;
  Be32 reserved;
  ServiceId service;
  Be64 guid;
  Be32 reserved2;
  Be32 qkey;
  Be24 qpn;
  uint8_t responder_resources;
  Be24 local_eecn;
  uint8_t initiator_depth;
  Be24 remote_eecn;
  uint8_t transport_byte;
  Be24 starting_psn;
  uint8_t retry_byte;
  Be16 pkey;
  uint8_t mtu_byte;
  uint8_t srq_byte;
  PathFields primary;
  PathFields alternate;
  IpHeader ip;
  std::array<uint8_t, 56> private_data;

  using RemoteResponseTimeout = Bits<Req, &Req::transport_byte, 7, 3>;
  using TransportType = Bits<Req, &Req::transport_byte, 2, 1>;
  using FlowControl = Bits<Req, &Req::transport_byte, 0, 0>;
  using LocalResponseTimeout = Bits<Req, &Req::retry_byte, 7, 3>;
  using RetryCount = Bits<Req, &Req::retry_byte, 2, 0>;
  using Mtu = Bits<Req, &Req::mtu_byte, 7, 4>;
  using RnrRetryCount = Bits<Req, &Req::mtu_byte, 2, 0>;
  using MaxCmRetries = Bits<Req, &Req::srq_byte, 7, 4>;
  using Srq = Bits<Req, &Req::srq_byte, 3, 3>;
  using ExtendedType = Bits<Req, &Req::srq_byte, 2, 0>;
};

struct Mra {
  static constexpr Attribute kAttribute = Attribute::kMra;
  Be32 local_id;
  Be32 remote_id;
  uint8_t subject_byte;
  uint8_t timeout_byte;
  std::array<uint8_t, 222> private_data;

  using About = Bits<Mra, &Mra::subject_byte, 7, 6>;
  using ServiceTimeout = Bits<Mra, &Mra::timeout_byte, 7, 3>;
};

struct Rej {
  static constexpr Attribute kAttribute = Attribute::kRej;
  Be32 local_id;
  Be32 remote_id;
  uint8_t subject_byte;
  uint8_t length_byte;
  Be16 reason;
  // For a timeout, the sender's GUID. For an invalid MTU, the top four bits are one that will do.
  Be64 information;
  std::array<uint8_t, 64> more_information;
  std::array<uint8_t, 148> private_data;

  using About = Bits<Rej, &Rej::subject_byte, 7, 6>;
  using InformationLength = Bits<Rej, &Rej::length_byte, 7, 1>;
};

struct Rep {
  static constexpr Attribute kAttribute = Attribute::kRep;
  Be32 local_id;
  Be32 remote_id;
  Be32 qkey;
  Be24 qpn;
  uint8_t reserved;
  Be24 eecn;  // an XRC target's QP number goes here
  uint8_t reserved2;
  Be24 starting_psn;
  uint8_t reserved3;
  uint8_t responder_resources;
  uint8_t initiator_depth;
  uint8_t delay_byte;
  uint8_t retry_byte;
  Be64 guid;
  std::array<uint8_t, 196> private_data;

  using Failover = Bits<Rep, &Rep::delay_byte, 2, 1>;
  using FlowControl = Bits<Rep, &Rep::delay_byte, 0, 0>;
  using RnrRetryCount = Bits<Rep, &Rep::retry_byte, 7, 5>;
  using Srq = Bits<Rep, &Rep::retry_byte, 4, 4>;

  uint32_t qp_number() const { return qpn.get() != 0 ? qpn.get() : eecn.get(); }
};

template <Attribute Which>
struct Confirmation {
  static constexpr Attribute kAttribute = Which;
  Be32 local_id;
  Be32 remote_id;
  std::array<uint8_t, 224> private_data;
};
using Rtu = Confirmation<Attribute::kRtu>;
using Drep = Confirmation<Attribute::kDrep>;

struct Dreq {
  static constexpr Attribute kAttribute = Attribute::kDreq;
  Be32 local_id;
  Be32 remote_id;
  Be24 remote_qpn;
  uint8_t reserved;
  std::array<uint8_t, 220> private_data;
};

struct SidrReq {
  static constexpr Attribute kAttribute = Attribute::kSidrReq;
  Be32 request_id;
  Be16 pkey;
  Be16 reserved;
  ServiceId service;
  IpHeader ip;
  std::array<uint8_t, 180> private_data;
};

struct SidrRep {
  static constexpr Attribute kAttribute = Attribute::kSidrRep;
  Be32 request_id;
  SidrStatus status;
  std::array<uint8_t, 3> reserved;
  Be24 qpn;
  uint8_t reserved2;
  ServiceId service;
  Be32 qkey;
  std::array<uint8_t, 72> information;
  std::array<uint8_t, 136> private_data;
};

class Mad {
 public:
  Mad() = default;
  template <typename Message>
  explicit Mad(const Message& message, uint64_t transaction = 0)
      : base_version_(1),
        management_class_(kCmClass),
        class_version_(2),
        method_(kSendMethod),
        transaction_(transaction),
        attribute_(static_cast<uint16_t>(Message::kAttribute)),
        body_(std::bit_cast<Body>(message)) {}

  // Whether this is one of the messages above.
  bool is_valid() const;
  Attribute attribute() const { return Attribute{attribute_.get()}; }
  uint64_t transaction() const { return transaction_.get(); }

  template <typename Message>
  bool is() const {
    return attribute() == Message::kAttribute;
  }
  template <typename Message>
  Message as() const {
    return std::bit_cast<Message>(body_);
  }

  bool is_request() const { return is<Req>() || is<SidrReq>(); }
  // Of a request.
  ServiceId service() const { return as<Req>().service; }
  IpHeader ip() const { return is<Req>() ? as<Req>().ip : as<SidrReq>().ip; }

 private:
  using Body = std::array<uint8_t, 232>;
  static constexpr uint8_t kCmClass = 7;
  static constexpr uint8_t kSendMethod = 3;

  uint8_t base_version_ = 0;
  uint8_t management_class_ = 0;
  uint8_t class_version_ = 0;
  uint8_t method_ = 0;
  [[maybe_unused]] Be32 status_{};
  Be64 transaction_{};
  Be16 attribute_{};
  [[maybe_unused]] Be16 reserved_{};
  [[maybe_unused]] Be32 modifier_{};
  Body body_{};
};
static_assert(sizeof(Mad) == 256);

inline Rej make_rej(Reason reason) { return {.reason = Be16(static_cast<uint16_t>(reason))}; }

}  // namespace uroce::cm
