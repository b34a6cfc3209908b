#include "hardware/library.hpp"

#include <gmock/gmock.h>

#include "warpfit/error.hpp"

namespace warpfit::hardware {
namespace {

using ::testing::HasSubstr;

TEST(Library, TakesTheFirstNameThatExistsAndBindsItsFunctions) {
  const auto library = std::get<Library>(Library::find({"libwarpfit-absent.so.1", "libm.so.6"}));
  double (*root)(double) = nullptr;
  library.bind(root, "sqrt");
  EXPECT_EQ(root(9.0), 3.0);
  EXPECT_TRUE(std::filesystem::exists(library.path()));
  EXPECT_THROW(library.bind(root, "no_such_function"), Error);
}

TEST(Library, AMissingOneIsAStatedReason) {
  EXPECT_THAT(std::get<Refusal>(Library::find({"libwarpfit-absent.so.1"})).reason,
              HasSubstr("libwarpfit-absent.so.1 was not found"));
}

}  // namespace
}  // namespace warpfit::hardware
