// For --explain: watches one send queue for the bugs that pass by luck. Each is reported once.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace uroce::provider {

struct Qp;

class SendWatch {
 public:
  explicit SendWatch(const Qp& qp);

  // The WQEs up to `end` are about to be posted. The poster's lock is held.
  void posting(uint32_t end) noexcept;
  // The WQEs up to `end` have succeeded, and their slots are not yet free. The CQ's lock is held.
  void completed(uint32_t end) noexcept;
  void reset() { unsignaled_ = 0; }

 private:
  // Of the buffers that the device reads for a WQE. Empty if it reads none, or they are gone.
  std::optional<size_t> digest(uint32_t index) const;

  const Qp& qp_;
  std::vector<std::optional<size_t>> digests_;  // by ring index, as posted
  uint32_t unsignaled_ = 0;                     // requests since the last signalled one
  bool warned_of_unsignaled_ = false;
  bool warned_of_change_ = false;
};

}  // namespace uroce::provider
