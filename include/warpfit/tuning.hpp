#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "warpfit/export.hpp"

namespace warpfit {

/// How far the tuning of one problem has come. The views last until the callback returns.
struct TuningProgress {
  enum class Stage : std::uint8_t { compiling, timing, finished };

  std::string_view op;
  std::string_view problem;  ///< Shapes, dtypes and options, in words.
  Stage stage = Stage::compiling;
  int done = 0;  ///< Candidates that have been through this stage.
  int total = 0;
};

/// While it lives, each of the calling thread's GPU calls whose problem has no stored result is tuned first, on made-up
/// tensors, unless its stream is being captured. Results go to the tuning file, and serve every thread from then on.
/// An inner one replaces an outer one.
class WARPFIT_API Tuning {
 public:
  /// Runs on the calling thread. What it throws stops the tuning, and comes out of the call.
  using Callback = std::function<void(const TuningProgress&)>;

  explicit Tuning(Callback on_progress = {});
  ~Tuning();
  Tuning(const Tuning&) = delete;
  Tuning(Tuning&&) = delete;
  Tuning& operator=(const Tuning&) = delete;
  Tuning& operator=(Tuning&&) = delete;

 private:
  Callback on_progress_;
  const Callback* previous_;
};

/// Freezes plans, for the whole process, so that a call keeps giving the same bits: `Tuning` then measures nothing.
/// Results that were already stored still apply.
WARPFIT_API void set_deterministic(bool on);
[[nodiscard]] WARPFIT_API bool is_deterministic();

}  // namespace warpfit
