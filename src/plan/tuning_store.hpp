#pragma once

#include <filesystem>

#include "plan/ranking.hpp"
#include "plan/tuning_file.hpp"

// The results that this process plans by: those in the tuning file, and over them its own.
namespace warpfit::planning {

/// The file that WARPFIT_TUNING names, or the one in the cache folder. Empty if there is neither.
[[nodiscard]] std::filesystem::path tuning_file();

/// The same, with the cache folder made if need be. Throws `Error` if there is none.
[[nodiscard]] std::filesystem::path tuning_file_to_write();

/// Fills `measured`, if the results cover the families that would go first without them. Results from under `only()`,
/// or of configurations that are no longer offered, could otherwise put a slow family ahead of an untimed one.
void apply_tuning_results(Request& request);

/// Keeps them in this process, and in the tuning file if it can. If it cannot, it says so once.
void store_tuning_results(const Request& request, const FamilyBests& bests);

}  // namespace warpfit::planning
