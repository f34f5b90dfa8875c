// Messages between the broker and its clients.
//
// Each request gets one reply, of the same kind and sequence number. A device's client also has a
// second socket for notices, so that its progress thread wakes for those alone.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "common/fd.h"
#include "host/protocol/body.h"

namespace uroce::host {

constexpr std::string_view kBrokerName = "broker";
// The broker is started with its listening socket under this number.
constexpr int kBrokerListenerFd = 3;
constexpr uint64_t kProtocolVersion = 2;

enum class Role : uint32_t {
  kDevice = 1,
  kCm,    // the connection is handed to the connection manager, which has its own messages
  kTool,  // the command, or the shim
};

// What a request carries -> what its reply does. Descriptors are in brackets.
enum class Kind : uint32_t {
  // version, role, whether it knew an earlier broker, settings -> nothing
  kHello = 1,

  // From a device's client.
  kAttach,     // -> topology [notices, multicast table]
  kDirectory,  // [the directory of its lanes] ->
  kOpenWire,   // port, slot -> [socket, keeper]
  kAdoptWire,  // [keeper] ->
  kJoin,       // slot, group ->
  kLeave,      // slot, group ->
  kOpenXrc,    // flags, size [inode] -> [file to hold, file to remember]
  kAdoptXrc,   // [inode, file] ->

  // From a tool. A hold lasts until the tool's process exits, with or without its connection.
  kHoldPorts,  // -> topology
  kHoldView,   // -> path [directory]
  kSetLink,    // whether up ->
  kCensus,     // -> census

  // On the socket for notices.
  kTopology,  // topology
  kSnapshot,  // from the broker, nothing; in answer, a snapshot
};

struct Message {
  Kind kind{};
  uint32_t sequence = 0;
  int error = 0;       // an errno; the body is then a text
  bool setup = false;  // whether the error is a SetupError
  Bytes body;
  std::vector<Fd> fds;

  // Throws EPROTO if it did not come.
  Fd take_fd(size_t index);
};

// False, with errno set, if it was not sent. A long body travels in a file.
bool post(int socket, const Message& message);

// Thrown by fetch() when the other end has gone.
struct HangUp {};

// Empty if none waits. One that is malformed is consumed, and throws Error.
std::optional<Message> fetch(int socket);

Fd duplicate(int fd);

// A connected pair, non-blocking and close-on-exec.
std::pair<Fd, Fd> make_socket_pair();

}  // namespace uroce::host
