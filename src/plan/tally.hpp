#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "plan/record.hpp"

namespace warpfit::planning {

/// The calls that one thread makes during a piece of work.
class Tally {
 public:
  /// The calls run as usual.
  [[nodiscard]] static Tally of(const std::function<void()>& work);
  /// The calls are planned, but nothing is compiled or launched, so their results are left unwritten.
  [[nodiscard]] static Tally of_dry_run(const std::function<void()>& work);

  /// The one that this thread's calls belong to, or null.
  [[nodiscard]] static Tally* current();

  [[nodiscard]] bool is_dry() const { return is_dry_; }
  void add_call(const std::shared_ptr<Record>& record) { calls_.push_back(record); }
  void add_planned(const std::string& work) { planned_.push_back(work); }

  /// The `Request::work` of each call of a dry run.
  [[nodiscard]] const std::vector<std::string>& planned() const { return planned_; }
  /// Counts the calls in `report()` once more, for the replay of a graph that holds them.
  void count_again() const;

 private:
  Tally(const std::function<void()>& work, bool is_dry);

  bool is_dry_;
  std::vector<std::shared_ptr<Record>> calls_;
  std::vector<std::string> planned_;
};

}  // namespace warpfit::planning
