#include "attention/located.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <sstream>
#include <vector>

namespace warpfit::testing {
namespace {

constexpr int kMostRuns = 8;
constexpr std::array kAxes{"batch", "head", "row", "column"};

/// Such as "0-7 16-23 of 64".
void print_runs(std::ostream& text, const std::vector<bool>& wrong) {
  int runs = 0;
  for (auto first = std::ranges::find(wrong, true); first != wrong.end(); ++runs) {
    const auto end = std::find(first, wrong.end(), false);
    const auto next = std::find(end, wrong.end(), true);
    if (runs < kMostRuns || next == wrong.end()) {
      text << (runs > kMostRuns ? " .. " : " ") << first - wrong.begin();
      if (end - first > 1) text << '-' << end - wrong.begin() - 1;
    }
    first = next;
  }
  text << " of " << wrong.size();
}

Sizes index_of(std::int64_t element, const Sizes& shape) {
  Sizes index(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; element /= shape[axis]) index[axis] = element % shape[axis];
  return index;
}

}  // namespace

std::string faults_in(std::string_view name, const TestTensor& tensor, const Bounded& expected,
                      std::span<const char* const> axes) {
  const Sizes& shape = tensor.shape();
  const Values actual = tensor.values();
  const Values limits = rounded(expected, tensor.view().dtype).errors;
  std::vector<std::vector<bool>> wrong_along;
  for (const std::int64_t size : shape) wrong_along.emplace_back(size);
  std::vector<std::int64_t> wrong;
  int nans = 0;
  double worst = 0;
  for (std::int64_t i = 0; i < std::ssize(actual); ++i) {
    const double error = std::abs(actual[i] - expected.values.at(i));
    if (actual[i] == expected.values[i] || (std::isfinite(error) && error <= limits[i])) continue;
    wrong.push_back(i);
    nans += std::isnan(actual[i]) ? 1 : 0;
    worst = std::max(worst, error / limits[i]);
    const Sizes index = index_of(i, shape);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) wrong_along[axis][index[axis]] = true;
  }
  if (wrong.empty()) return {};

  std::ostringstream text;
  text.precision(5);
  text << "\n  " << name << ": " << wrong.size() << " of " << actual.size() << " wrong, " << nans << " NaN, worst "
       << worst << "x the limit";
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const char* usual = shape.size() > 2 ? kAxes.at(axis) : "index";
    text << "; " << (axes.empty() ? usual : axes.last(shape.size())[axis]);
    print_runs(text, wrong_along[axis]);
  }
  for (const std::int64_t i : {wrong.front(), wrong.back()}) {
    text << "; " << ::testing::PrintToString(index_of(i, shape)) << " is " << actual[i] << ", not "
         << expected.values[i];
  }
  return text.str();
}

}  // namespace warpfit::testing
