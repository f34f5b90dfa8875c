// Checks the addresses that programs give, and keeps the address handles.
#pragma once

#include <vector>

#include "device/commands.h"
#include "device/core/packet.h"
#include "device/host.h"

namespace uroce::device {

// A checked address.
struct Address {
  Route route;
  bool is_local = false;
};

// Throws unless a RoCE NIC would take the address, and `port` can reach it.
Address check_address(Host& host, const Port& port, uint32_t port_index, const ibv_ah_attr& attr);

// It changes only while no lane runs.
class AddressHandles {
 public:
  uint32_t add(const Address& address, Pd pd);
  void remove(uint32_t number);
  const Address* find(uint32_t number, Pd pd, uint32_t port) const;

 private:
  struct Entry {
    uint32_t number;  // its index, under a count of the entry's uses
    Pd pd;            // 0 if it is free
    Address address;
  };
  std::vector<Entry> entries_;
  std::vector<uint32_t> free_;
};

}  // namespace uroce::device
