#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "plan/ranking.hpp"

// The file of tuning results. Every failure is an `Error` that gives the path and the cause, and leaves the file alone.
namespace warpfit::planning {

/// A family's fastest configuration for one problem on one kind of GPU.
struct FamilyBest {
  std::string family;
  std::string config;
  std::optional<double> us;  ///< Empty if the family was tried and cannot be used.
  bool operator==(const FamilyBest&) const = default;
};

using FamilyBests = std::vector<FamilyBest>;

/// Replaces the families that `newer` has, and keeps the others.
void merge_into(FamilyBests& bests, const FamilyBests& newer);

/// Identifies the request's GPU model, SM count and work. A rehearsal is not the GPU that it rehearses.
[[nodiscard]] std::string tuning_key(const Request& request);

/// By `tuning_key`. A missing or empty file has none.
[[nodiscard]] std::map<std::string, FamilyBests> read_tuning_file(const std::filesystem::path& path);

/// Throws what `add_to_tuning_file` would, so that it is known before the work is done.
void check_tuning_file(const std::filesystem::path& path);

/// Keeps all else that the file holds. Processes take turns, and a reader sees the old file or the new one.
void add_to_tuning_file(const std::filesystem::path& path, const Request& request, const FamilyBests& bests);

}  // namespace warpfit::planning
