#include "jit/bundle.hpp"

#include <gmock/gmock.h>
#include <sys/stat.h>

#include <fstream>

#include "hardware/process.hpp"
#include "jit/bundle_file.hpp"
#include "jit/source_hash.hpp"
#include "jit/sources.hpp"

namespace warpfit::jit {
namespace {

namespace fs = std::filesystem;
using hardware::Target;
using ::testing::AllOf;
using ::testing::ElementsAre;
using testing::error_of;
using ::testing::HasSubstr;
using testing::kernel_doing;

constexpr Version kCompiler{13, 0};

PackedImage packed(const std::string& body, const std::string& target = "sm_80", Version compiler = kCompiler) {
  return pack(kernel_doing(body), {target}, compiler, body + " for " + target);
}

std::string bytes_of(const fs::path& path) {
  const InputFile file(path);
  return file.read(0, file.size());
}

class Bundle : public ::testing::Test {
 protected:
  [[nodiscard]] fs::path at(const std::string& name) const { return folder_.path() / name; }
  [[nodiscard]] fs::path written(const std::string& name, std::vector<PackedImage> images) const {
    write_bundle(at(name), std::move(images));
    return at(name);
  }
  [[nodiscard]] fs::path holding(const std::string& name, const std::string& bytes) const {
    std::ofstream(at(name), std::ios::binary) << bytes;
    return at(name);
  }
  static Bundles only(const fs::path& path) { return Bundles(path.string() + ":off"); }
  static std::string why_skipped(const fs::path& path) {
    const Bundles bundles = only(path);
    return bundles.skipped().empty() ? "" : bundles.skipped().front().reason;
  }

 private:
  testing::ScratchFolder folder_;
};

TEST_F(Bundle, AnImageIsFoundByItsSourceAndTarget) {
  const fs::path path = written("a b.bundle", {packed("a"), packed("b"), packed("a", "compute_75", {12, 4})});
  const Bundles bundles = only(path);
  EXPECT_TRUE(bundles.skipped().empty());
  ASSERT_EQ(bundles.opened().size(), 1U);
  EXPECT_THAT(bundles.opened()[0].targets, ElementsAre(Target{"compute_75"}, Target{"sm_80"}));
  EXPECT_FALSE(bundles.holds({"sm_75"}));
  const BundledImage* image = bundles.find(kernel_doing("a"), {"compute_75"}, {});
  ASSERT_NE(image, nullptr);
  EXPECT_EQ(image->bytes(), "a for compute_75");
  EXPECT_EQ(&image->bytes(), &image->bytes());
  EXPECT_EQ(image->compiler(), (Version{12, 4}));
  EXPECT_EQ(image->bundle(), path.string());
  EXPECT_EQ(bundles.find(kernel_doing("b"), {"sm_80"}, {})->bytes(), "b for sm_80");
  EXPECT_EQ(bundles.find(kernel_doing("b"), {"compute_75"}, {}), nullptr);
  EXPECT_EQ(bundles.find(kernel_doing("c"), {"sm_80"}, {}), nullptr);
}

TEST_F(Bundle, TheFirstImageThatTheDriverLoadsIsTaken) {
  const std::string newer = written("new", {packed("a", "compute_80", {13, 3})});
  const std::string older = written("old:er", {packed("a", "compute_80", {12, 9})});
  fs::copy(older, at("older"));
  for (const char* separator : {":", ", "}) {
    const Bundles bundles(newer + separator + at("older").string() + ":off");
    const auto found = [&](Version driver) {
      return bundles.find(kernel_doing("a"), {"compute_80"}, {.driver = driver});
    };
    EXPECT_EQ(found({13, 3})->bundle(), newer);
    EXPECT_EQ(found({13, 0})->bundle(), at("older").string());
    EXPECT_EQ(found({12, 4}), nullptr);
  }
  EXPECT_EQ(Bundles(older).opened().front().name, older);
}

TEST_F(Bundle, TheSameImagesGiveTheSameBytes) {
  EXPECT_EQ(bytes_of(written("a", {packed("a"), packed("b"), packed("a", "sm_75")})),
            bytes_of(written("b", {packed("a", "sm_75"), packed("b"), packed("a")})));
}

TEST_F(Bundle, AStaleEntryIsSkippedWithAReasonAndTheRestAreUsed) {
  PackedImage stale = packed("a");
  stale.entry.headers_hash = SourceHasher({{{"kernels/ptx/convert.cuh", "older"}}}).of_headers(stale.entry.includes);
  const Bundles bundles = only(written("mixed", {stale, packed("b")}));
  ASSERT_EQ(bundles.skipped().size(), 1U);
  EXPECT_THAT(bundles.skipped()[0].reason, AllOf(HasSubstr("1 of the 2 images"), HasSubstr("stale")));
  EXPECT_THAT(bundles.skipped()[0].remedy, HasSubstr("precompile"));
  EXPECT_EQ(bundles.find(kernel_doing("a"), {"sm_80"}, {}), nullptr);
  EXPECT_NE(bundles.find(kernel_doing("b"), {"sm_80"}, {}), nullptr);
}

TEST_F(Bundle, WhatIsNoBundleIsSkippedWithTheCause) {
  EXPECT_THAT(why_skipped(at("missing")), AllOf(HasSubstr("missing"), HasSubstr("No such file")));
  EXPECT_THAT(why_skipped(at("")), HasSubstr("a folder"));
  ASSERT_EQ(mkfifo(at("pipe").c_str(), S_IRWXU), 0);
  EXPECT_THAT(why_skipped(at("pipe")), HasSubstr("a pipe"));
  EXPECT_THAT(why_skipped(holding("empty", "")), HasSubstr("not a warpfit bundle"));
  EXPECT_THAT(why_skipped(holding("next", "warpfit-bundle 2 anything")), HasSubstr("newer warpfit"));
  EXPECT_THAT(why_skipped(holding("huge", "warpfit-bundle 1 99999999999999 0\n")), HasSubstr("too large"));
}

TEST_F(Bundle, NoCutOrChangedByteGivesAWrongImage) {
  const std::string whole = bytes_of(written("whole", {packed("a")}));
  for (std::size_t i = 0; i < whole.size(); ++i) {
    EXPECT_NE(why_skipped(holding("cut", whole.substr(0, i))), "") << i;
    std::string changed = whole;
    changed[i] ^= 0x10;
    const Bundles bundles = only(holding("changed", changed));
    if (!bundles.skipped().empty()) continue;
    EXPECT_THAT(error_of([&] { (void)bundles.find(kernel_doing("a"), {"sm_80"}, {})->bytes(); }), HasSubstr("damaged"));
  }
}

TEST_F(Bundle, AnOpenOneOutlivesItsReplacement) {
  const Bundles bundles = only(written("live", {packed("a")}));
  EXPECT_NE(only(written("live", {packed("other")})).find(kernel_doing("other"), {"sm_80"}, {}), nullptr);
  EXPECT_EQ(bundles.find(kernel_doing("a"), {"sm_80"}, {})->bytes(), "a for sm_80");
}

TEST_F(Bundle, WritingLeavesOtherFilesAlone) {
  const fs::path notes = holding("notes.txt", "mine");
  fs::create_symlink(notes, at("link"));
  for (const fs::path& path : {notes, at("link")}) {
    EXPECT_THAT(error_of([&] { write_bundle(path, {}); }), HasSubstr("is not a warpfit bundle"));
  }
  EXPECT_EQ(bytes_of(notes), "mine");
  EXPECT_THAT(error_of([&] { write_bundle(at("no/folder"), {}); }), HasSubstr("No such file"));
  EXPECT_THAT(error_of([&] { write_bundle(at(""), {}); }), HasSubstr("a folder"));
}

TEST(BundleFile, Version1OpensWhole) {
  const BundleFile file(fs::canonical("/proc/self/exe").parent_path() / "../../tests/fixtures/version1.bundle");
  EXPECT_EQ(file.writer(), "0.1.0");
  ASSERT_EQ(file.entries().size(), 1U);
  const BundleEntry& entry = file.entries()[0];
  EXPECT_EQ(entry.target, Target{"sm_90a"});
  EXPECT_EQ(entry.compiler, kCompiler);
  EXPECT_THAT(entry.includes, ElementsAre("kernels/gemm/split/kernel.cuh"));
  EXPECT_THAT(file.read(entry), AllOf(::testing::StartsWith("\177ELF"), HasSubstr("warpfit_split_gemm")));
}

TEST(SourceHash, CoversTheHeadersThatASourceReachesAndNoOthers) {
  const auto hash = [](const char* include, const char* inner, const char* other) {
    const std::vector<Header> headers{{"outer", "#include \"inner\"\n"}, {"inner", inner}, {"other", other}};
    return SourceHasher(headers).of({.entry = "kernel", .text = std::string("#include ") + include});
  };
  EXPECT_NE(hash("\"outer\"", "1", "1"), hash("\"outer\"", "2", "1"));
  EXPECT_EQ(hash("\"outer\"", "1", "1"), hash("\"outer\"", "1", "2"));
  EXPECT_NE(hash("MACRO", "1", "1"), hash("MACRO", "1", "2"));
  EXPECT_NE(hash("\"outer\"", "#include <outer>", "1"), hash("\"outer\"", "", "1"));
}

}  // namespace
}  // namespace warpfit::jit
