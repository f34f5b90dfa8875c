// What the CM knows of one connection. A process keeps a copy, to hand to the next broker.
#pragma once

#include <tuple>

#include "host/cm/mad.h"

namespace uroce::cm {

// The two ends of an exchange of MADs.
struct Path {
  Gid local;
  Gid remote;
  Le32 ifindex{0};  // 0 within this host
  Le32 padding{0};

  bool is_on_wire() const { return ifindex.get() != 0; }
  auto key() const { return std::tuple(remote, local, ifindex.get()); }
};
static_assert(sizeof(Path) == 40);

enum class State : uint8_t {
  kNone,
  kReqSent,
  kReqReceived,
  kRepSent,
  kRepReceived,
  kEstablished,
  kDreqSent,
  kDreqReceived,
  kTimeWait,
  kSidrSent,
  kSidrReceived,
  kClosed,  // never established; lingers to answer duplicates
};

struct Checkpoint {
  Path path;
  Le64 transaction{0};  // of the latest request, ours or the peer's
  Le32 local_id{0};
  Le32 remote_id{0};
  Le32 remote_qpn{0};
  ServiceId service{};
  State state{};
  // How long a passive end waits for an RTU: the REQ's terms.
  uint8_t peer_timeout = 0;
  uint8_t peer_retries = 0;
  uint8_t padding = 0;
};
static_assert(sizeof(Checkpoint) == 72);

// What a connection's owner is told. The MAD that caused it comes along, if one did.
enum class Notice : uint8_t {
  kRequest,  // a REQ or a SIDR_REQ
  kReply,    // a REP or a SIDR_REP
  kEstablished,
  kRejected,
  kUnreachable,
  kDisconnected,
  kDisconnectTimedOut,
  kTimeWaitOver,
  kNoRoom,
};

}  // namespace uroce::cm
