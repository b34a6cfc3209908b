#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "hardware/process.hpp"
#include "jit/files.hpp"
#include "plan/tuning_file.hpp"

namespace warpfit::planning {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using testing::error_of;
using ::testing::HasSubstr;

class TuningFile : public ::testing::Test {
 protected:
  static Request request(int size, const char* gpu = "t4") {
    return {.op = "race", .device = Device::named(gpu), .work = R"({"size": )" + std::to_string(size) + "}"};
  }
  void write(const std::string& text) const { std::ofstream(path_, std::ios::binary) << text; }
  [[nodiscard]] std::string text() const { return jit::read_file(path_, 1 << 26); }
  void add() const { add_to_tuning_file(path_, request(1), {{"mma", "a", 1}}); }

  testing::ScratchFolder folder_;
  fs::path path_ = folder_.path() / "tuning results.json";
};

TEST_F(TuningFile, ReplacesOnlyTheFamiliesThatWereTimedAgain) {
  add_to_tuning_file(path_, request(1), {{"mma", "old", 2}, {"cublaslt", "\"absent\"\n", {}}});
  add_to_tuning_file(path_, request(1, "a10"), {{"mma", "another GPU's", 4}});
  add_to_tuning_file(path_, request(1), {{"mma", "new", 3}});
  auto results = read_tuning_file(path_);
  EXPECT_EQ(results.size(), 2U);
  EXPECT_THAT(results[tuning_key(request(1))],
              ElementsAre(FamilyBest{"cublaslt", "\"absent\"\n", {}}, FamilyBest{"mma", "new", 3}));
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_.path()), {}), 1);
}

TEST_F(TuningFile, KeepsWhatItDoesNotKnowAndReadsItAsAnEditorSavedIt) {
  const std::string foreign = R"({"gpu": "NVIDIA Z900", "capability": "14.0", "sms": 400, "by": ["someone"],
      "work": {"op": "scan", "axes": [1, 2]}, "times": [{"family": "new", "config": "x", "us": 1.5, "watts": 9}]})";
  write("\xEF\xBB\xBF{\r\n\"version\": 1, \"fleet\": \"west\", \"format\": \"warpfit tuning\", \"results\": [" +
        foreign + "]}\r\n");
  add();
  const auto document = nlohmann::json::parse(text());
  EXPECT_EQ(document["fleet"], "west");
  EXPECT_EQ(document["results"][0], nlohmann::json::parse(foreign));
  EXPECT_EQ(document["results"].size(), 2U);
}

TEST_F(TuningFile, LosesNothingWhenRanksWriteAtOnce) {
  constexpr int kRanks = 8;
  constexpr int kEach = 6;
  std::vector<testing::Fork> ranks;
  ranks.reserve(kRanks);
  for (int rank = 0; rank < kRanks; ++rank) {
    ranks.emplace_back([&] {
      for (int i = 0; i < kEach; ++i) {
        add_to_tuning_file(path_, request(rank * kEach + i), {{"mma", "a", 1}});
        EXPECT_GT(read_tuning_file(path_).size(), static_cast<std::size_t>(i));
      }
    });
  }
  for (const testing::Fork& rank : ranks) EXPECT_EQ(rank.result(), 0);
  EXPECT_EQ(read_tuning_file(path_).size(), std::size_t{kRanks} * kEach);
}

TEST_F(TuningFile, NeverOverwritesWhatItCannotRead) {
  const std::string start = R"({"format": "warpfit tuning", "version": )";
  const std::string entry = R"(1, "results": [{"gpu": "T4", "capability": "7.5", "sms": 40, "work": {})";
  for (const auto& [contents, complaint] : std::vector<std::pair<std::string, std::string>>{
           {start + R"(2, "tables": {}})", "version 2, from a newer warpfit"},
           {start + R"("one", "results": []})", "version is \"one\""},
           {start + entry, "it is damaged"},
           {start + entry + "}]}", "result 1: key 'times' not found"},
           {start + entry + R"(, "times": [{"family": "mma", "config": "a", "us": -1}]}]})", "us is -1"},
           {start + R"(1, "results": {}})", "it is damaged"},
           {R"({"version": 1, "entries": []})", "not a warpfit tuning file"},
           {std::string(100000, '['), "nests more than 32"},
           {std::string((32 << 20) + 1, ' '), "larger than 32 MiB"}}) {
    write(contents);
    EXPECT_THAT(error_of([&] { add(); }), ::testing::AllOf(HasSubstr(complaint), HasSubstr(path_.string())));
    EXPECT_THAT(error_of([&] { check_tuning_file(path_); }), HasSubstr(complaint));
    EXPECT_TRUE(text() == contents);
  }
}

TEST_F(TuningFile, ReadsAReadOnlyFileAndDoesNotReplaceIt) {
  add();
  const std::string before = text();
  fs::permissions(path_, fs::perms::owner_read);
  EXPECT_THAT(error_of([&] { add_to_tuning_file(path_, request(2), {}); }), HasSubstr("read-only"));
  EXPECT_EQ(text(), before);
  EXPECT_EQ(read_tuning_file(path_).size(), 1U);
  EXPECT_THAT(error_of([&] { check_tuning_file(folder_.path()); }), HasSubstr("a folder"));
  EXPECT_THAT(error_of([&] { check_tuning_file(folder_.path() / "no" / "file"); }), HasSubstr("cannot write"));
}

TEST_F(TuningFile, WritesThroughALinkToAnEmptyFile) {
  write("");
  const fs::path link = folder_.path() / "link";
  fs::create_symlink(path_, link);
  add_to_tuning_file(link, request(1), {{"mma", "a", 1}});
  EXPECT_TRUE(is_symlink(link));
  EXPECT_EQ(read_tuning_file(path_).size(), 1U);
}

}  // namespace
}  // namespace warpfit::planning
