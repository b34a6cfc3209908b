#include "plan/record.hpp"

#include <deque>
#include <mutex>
#include <vector>

namespace warpfit::planning {
namespace {

struct Ledger {
  std::mutex mutex;
  std::deque<std::shared_ptr<Record>> records;

  void forget_oldest() {
    records.front()->calls = 0;
    records.pop_front();
  }
};

Ledger& ledger() {
  static auto* const instance = new Ledger;  // Never destroyed: other threads may still call at exit.
  return *instance;
}

}  // namespace

void list_record(const std::shared_ptr<Record>& record) {
  const std::scoped_lock lock(ledger().mutex);
  if (ledger().records.size() == kMostRecords) ledger().forget_oldest();
  ledger().records.push_back(record);
}

}  // namespace warpfit::planning

namespace warpfit {

std::vector<ReportEntry> report() {
  planning::Ledger& ledger = planning::ledger();
  const std::scoped_lock lock(ledger.mutex);
  std::vector<ReportEntry> entries;
  for (const auto& record : ledger.records) entries.emplace_back(record->entry).calls = record->calls;
  return entries;
}

void reset_report() {
  planning::Ledger& ledger = planning::ledger();
  const std::scoped_lock lock(ledger.mutex);
  while (!ledger.records.empty()) ledger.forget_oldest();
}

}  // namespace warpfit
