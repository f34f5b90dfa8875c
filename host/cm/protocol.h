// What a process and the broker's CM tell each other: arrays of one record. A process writes its
// own MADs and reads its peers'. The broker numbers them, and sees that they arrive.
#pragma once

#include <vector>

#include "host/cm/connection.h"

namespace uroce::cm {

// A claim on a port.
struct Binding {
  Gid address;  // may be either family's wildcard
  Le32 scope{0};
  Le16 space{0};
  Le16 port{0};  // 0 asks for an ephemeral one
  uint8_t reuse = 0;
  uint8_t ipv6_only = 0;
  uint8_t padding[6]{};
};

// The device that an id is on. A GUID of 0 is none.
struct Device {
  Le64 guid{0};
  Gid gid;
  Le32 gid_index{0};
  Le32 mtu{0};  // in bytes
};

// What a record carries besides `id`, and what it is answered with.
enum class Kind : uint32_t {
  // From a process.
  kSync = 1,  // value -> the same, once all before it is done
  kResume,    // value: the lowest number that it has not seen on a passive id
  kBind,      // binding -> kBound
  kListen,    // binding -> kBound
  kResolve,   // binding, connection.path.remote -> kResolved
  kConnect,   // connection.path, mad
  kAnswer,    // mad
  kEstablish,
  kDisconnect,
  kPostpone,
  kRelease,
  kAdopt,  // connection

  // From the broker.
  kBound,     // value: an errno; obstacle, binding, device
  kResolved,  // the same, and connection.path
  kNotice,    // notice, connection, mad; for a request, device and in `value` the listener
};

// Why an address has no device.
enum class Obstacle : uint8_t { kNone, kNoNetdev, kKernelDevice };

struct Record {
  Le32 kind{0};
  Le32 id{0};
  Le32 value{0};
  Notice notice{};
  Obstacle obstacle{};
  uint8_t padding[2]{};
  Binding binding;
  Device device;
  Checkpoint connection;
  Mad mad;

  Record() = default;
  Record(Kind what, uint32_t about) : kind(static_cast<uint32_t>(what)), id(about) {}
  Kind what() const { return Kind{kind.get()}; }
};
static_assert(sizeof(Record) == 408);

// A process numbers the ids that it makes from 1, and the broker numbers passive ids from here.
// All stay below 2^31: librdmacm takes them as ints, and would index its table with a negative one.
constexpr uint32_t kFirstPassiveId = 1U << 30;

// Sends from the front of `records`, and removes what has gone. False, with errno set, if the
// socket takes no more.
bool send_records(int socket, std::vector<Record>& records);

enum class Receipt : uint8_t { kRecords, kNothing, kEnd };
// Replaces `records` with one message's. A malformed message is an end.
Receipt receive_records(int socket, std::vector<Record>& records);

// For identifiers, PSNs and ports that no one can predict.
uint64_t make_seed();

bool is_wildcard(const Gid& address);
bool is_loopback(const Gid& address);
Gid wildcard(bool ipv4);

}  // namespace uroce::cm
