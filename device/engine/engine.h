// All that one process's lanes share.
#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <optional>

#include "device/engine/lane.h"
#include "device/engine/progress.h"
#include "device/nic.h"
#include "device/snapshot.h"

namespace uroce::device {

class Engine final : Host::Listener {
 public:
  // Keeps every lane from running, and every other command out. Whatever the data path only reads
  // is changed under one of these.
  class Pause {
   public:
    explicit Pause(Engine& engine);
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;
    ~Pause();

   private:
    Engine& engine_;
  };

  Engine(std::unique_ptr<Host> services, Options chosen, Nic::PortObserver& observer);
  ~Engine();
  void abandon() noexcept;

  // Any thread may call these three: lanes are only ever added.
  uint32_t lane_count() const { return lane_count_.load(std::memory_order_acquire); }
  Lane& lane(size_t index) const { return *lanes_[index]; }
  template <typename Visit>
  void for_each_lane(Visit visit) const {
    for (uint32_t i = 0, count = lane_count(); i < count; ++i) visit(lane(i));
  }

  // These need a Pause.
  Lane& first_lane();
  // A lane of `mask` if it names any, so that queues stay unshared; or else the emptiest.
  Lane& choose_lane(uint32_t mask);
  void apply_port(Qp& qp);
  void await_copies(const std::byte* memory = nullptr, uint64_t length = 0) const;

  // For a lane that is running.
  void members(const Gid& group, std::vector<Slot>& slots);
  // For the progress thread.
  void service_host();
  void report_fatal(std::string_view cause);

  const Options options;
  Directory directory;
  const std::unique_ptr<Host> host;
  std::vector<Port> ports;
  KeyTable keys;
  AddressHandles addresses;

 private:
  Lane& add_lane();
  void ports_changed() override;
  Snapshot snapshot() override;

  Nic::PortObserver& observer_;
  const uint32_t most_lanes_;
  std::mutex commands_;
  std::mutex members_;
  std::atomic<uint32_t> lane_count_{0};
  std::array<std::unique_ptr<Lane>, kMaxLanes> lanes_;
  std::optional<Progress> progress_;
};

}  // namespace uroce::device
