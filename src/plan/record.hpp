#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "warpfit/report.hpp"

namespace warpfit::planning {

/// Past this many entries, `report()` forgets the oldest.
inline constexpr std::size_t kMostRecords = 4096;

/// One entry of `report()`, listed from its first call on.
struct Record {
  explicit Record(ReportEntry description) : entry(std::move(description)) {}
  ReportEntry entry;
  std::atomic<std::uint64_t> calls = 0;  ///< 0 while it is not listed.
};

void list_record(const std::shared_ptr<Record>& record);

inline void count_call(const std::shared_ptr<Record>& record) {
  if (record->calls.fetch_add(1, std::memory_order_relaxed) == 0) list_record(record);
}

}  // namespace warpfit::planning
