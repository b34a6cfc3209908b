#include "warpfit/cache.hpp"

#include <gmock/gmock.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <random>

#include "hardware/process.hpp"
#include "jit/digest.hpp"
#include "jit/disk_cache.hpp"
#include "jit/image.hpp"
#include "jit/nvrtc.hpp"
#include "jit/sources.hpp"

namespace warpfit::jit {
namespace {

namespace fs = std::filesystem;
using testing::Fork;
using ::testing::HasSubstr;
using testing::set_variable;
using ::testing::SizeIs;

constexpr uid_t kNobody = 65534;

/// Runs `body` in a fresh process whose home is an empty folder, with the default cache.
void with_empty_home(const std::function<void(const fs::path& home)>& body) {
  testing::in_fresh_process([&] {
    const testing::ScratchFolder home;
    set_variable("HOME", home.path());
    set_variable("XDG_CACHE_HOME", "");
    set_variable("WARPFIT_CACHE_DIR", "");
    body(home.path());
  });
}

fs::path folder() { return cache_info().directory.value_or(""); }

std::vector<fs::path> files() { return {fs::directory_iterator(folder()), fs::directory_iterator()}; }

Source source() { return testing::kernel_doing("*out = 1;"); }

std::string key_for(std::string_view gpu) { return image_key(source(), testing::target_for(gpu)); }

std::string expected_image(std::string_view gpu = "t4") { return compile(source(), testing::target_for(gpu)).image; }

/// A process with nothing in memory asks for the image.
Fork new_process_gets(const std::string& image, std::string_view gpu = "t4",
                      const std::function<void()>& prepare = {}) {
  return Fork([&] {
    if (prepare) prepare();
    EXPECT_TRUE(*image_for(source(), testing::target_for(gpu)) == image);
  });
}

/// Writing past 100 bytes then raises SIGXFSZ, or fails as on a full disk if that is ignored.
void limit_file_size(void (*on_excess)(int)) {
  const rlimit none{0, 0};
  const rlimit small{100, 100};
  ASSERT_EQ(setrlimit(RLIMIT_CORE, &none), 0);
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &small), 0);
  ASSERT_NE(std::signal(SIGXFSZ, on_excess), SIG_ERR);
}

TEST(DiskCache, TheFolderFollowsTheEnvironmentAndIsMadeOnlyToStore) {
  with_empty_home([](const fs::path& home) {
    EXPECT_EQ(folder(), home / ".cache/warpfit");
    set_variable("XDG_CACHE_HOME", "relative");
    EXPECT_EQ(folder(), home / ".cache/warpfit");
    set_variable("XDG_CACHE_HOME", home / "xdg");
    EXPECT_EQ(folder(), home / "xdg/warpfit");
    set_variable("WARPFIT_CACHE_DIR", "~/my kernels");
    EXPECT_EQ(folder(), home / "my kernels");
    set_variable("WARPFIT_CACHE_DIR", "here");
    EXPECT_EQ(folder(), fs::current_path() / "here");
    set_variable("WARPFIT_CACHE_DIR", "off");
    EXPECT_FALSE(cache_info().directory);
    EXPECT_EQ(new_process_gets(expected_image()).result(), 0);
    EXPECT_TRUE(fs::is_empty(home));
  });
}

TEST(DiskCache, ALaterProcessReadsWhatIsStoredInsteadOfCompiling) {
  with_empty_home([](const fs::path&) {
    EXPECT_EQ(new_process_gets(expected_image()).result(), 0);
    EXPECT_EQ(DiskCache().read(key_for("t4")), expected_image());
    EXPECT_EQ(fs::status(folder()).permissions(), fs::perms::owner_all);
    ASSERT_TRUE(DiskCache().write(key_for("t4"), "from disk"));
    EXPECT_EQ(new_process_gets("from disk").result(), 0);
  });
}

TEST(DiskCache, EightRanksOfTwoKindsStartTogether) {
  with_empty_home([](const fs::path& home) {
    set_variable("WARPFIT_CACHE_DIR", home / "not/yet/made");
    const std::array gpus{"t4", "a100"};
    const std::array images{expected_image(gpus[0]), expected_image(gpus[1])};
    ASSERT_NE(images[0], images[1]);
    std::vector<Fork> ranks;
    ranks.reserve(8);
    for (int rank = 0; rank < 8; ++rank) ranks.push_back(new_process_gets(images[rank % 2], gpus[rank % 2]));
    for (const Fork& rank : ranks) EXPECT_EQ(rank.result(), 0);
    EXPECT_THAT(files(), SizeIs(2));
  });
}

TEST(DiskCache, AReaderSeesAWholeEntryWhileOthersReplaceIt) {
  with_empty_home([](const fs::path&) {
    const std::string key(kDigestLength, 'a');
    const auto rewrite_and_read = [&](char fill) {
      for (int round = 0; round < 200; ++round) {
        ASSERT_TRUE(DiskCache().write(key, std::string(static_cast<std::size_t>(fill) * 100, fill)));
        const std::string seen = DiskCache().read(key).value_or("missing");
        ASSERT_TRUE(seen == std::string(static_cast<std::size_t>(seen[0]) * 100, seen[0]));
      }
    };
    const Fork other([&] { rewrite_and_read('x'); });
    rewrite_and_read('y');
    EXPECT_EQ(other.result(), 0);
  });
}

TEST(DiskCache, ABuilderKilledHalfWayBlocksNobody) {
  with_empty_home([](const fs::path&) {
    const std::string image = expected_image();
    EXPECT_EQ(new_process_gets(image, "t4", [] { limit_file_size(SIG_DFL); }).result(), -SIGXFSZ);
    EXPECT_THAT(files(), SizeIs(1));
    EXPECT_EQ(cache_info().entries, 0U);
    EXPECT_EQ(new_process_gets(image).result(), 0);
    EXPECT_EQ(clear_cache().entries, 1U);
    EXPECT_THAT(files(), SizeIs(0));
  });
}

TEST(DiskCache, AFullDiskCompilesInMemoryAndLeavesNothing) {
  with_empty_home([](const fs::path&) {
    EXPECT_EQ(new_process_gets(expected_image(), "t4", [] { limit_file_size(SIG_IGN); }).result(), 0);
    EXPECT_THAT(files(), SizeIs(0));
  });
}

TEST(DiskCache, ADamagedEntryIsAMissAndIsRebuilt) {
  with_empty_home([](const fs::path&) {
    const std::string key = key_for("t4");
    const std::string image = expected_image();
    std::mt19937 random(1);
    for (int round = 0; round < 100; ++round) {
      ASSERT_TRUE(DiskCache().write(key, image));
      const fs::path entry = files().at(0);
      const auto place = static_cast<std::streamoff>(round < 3 ? 0 : random() % fs::file_size(entry));
      if (round % 3 == 0) fs::resize_file(entry, place);
      if (round % 3 == 1) fs::resize_file(entry, fs::file_size(entry) + place + 1);
      if (round % 3 == 2) {
        std::fstream file(entry);
        const int byte = file.seekg(place).get();
        file.seekp(place).put(static_cast<char>(byte ^ (1 << (random() % 8))));
      }
      EXPECT_FALSE(DiskCache().read(key)) << round;
    }
    EXPECT_EQ(new_process_gets(image).result(), 0);
    EXPECT_EQ(DiskCache().read(key), image);

    fs::rename(files().at(0), folder() / (key_for("a100") + ".warpfit"));
    EXPECT_FALSE(DiskCache().read(key_for("a100")));
  });
}

TEST(DiskCache, AReadOnlyHomeIsReadAndTheRestIsCompiledInMemory) {
  with_empty_home([](const fs::path& home) {
    ASSERT_TRUE(DiskCache().write(key_for("t4"), "from disk"));
    const std::string uncached = expected_image("a100");
    for (const fs::path& path : {home, home / ".cache", folder()}) fs::permissions(path, fs::perms{0555});
    const auto as_a_user = [] {
      // Permissions do not bind root.
      ASSERT_TRUE(geteuid() != 0 || seteuid(kNobody) == 0);
      EXPECT_THAT(cache_info().problem, HasSubstr("read-only"));
      EXPECT_THAT(clear_cache().problem, HasSubstr("cannot remove"));
    };
    EXPECT_EQ(new_process_gets("from disk", "t4", as_a_user).result(), 0);
    EXPECT_EQ(new_process_gets(uncached, "a100", as_a_user).result(), 0);
    EXPECT_THAT(files(), SizeIs(1));
    for (const fs::path& path : {home, home / ".cache", folder()}) fs::permissions(path, fs::perms::owner_all);
  });
}

TEST(DiskCache, AMissingHomeOrAFileInTheWayCompilesInMemory) {
  with_empty_home([](const fs::path& home) {
    const std::string image = expected_image();
    for (const fs::path& missing : {fs::path(), home / "gone"}) {
      set_variable("HOME", missing);
      EXPECT_THAT(cache_info().problem, HasSubstr("no home folder"));
      EXPECT_EQ(new_process_gets(image).result(), 0);
    }
    EXPECT_TRUE(fs::is_empty(home));
    std::ofstream(home / "file") << "text";
    set_variable("WARPFIT_CACHE_DIR", home / "file/cache");
    EXPECT_THAT(cache_info().problem, HasSubstr("is not a folder"));
    EXPECT_EQ(new_process_gets(image).result(), 0);
  });
}

TEST(DiskCache, AFolderThatOthersCanWriteIsUsedOnlyWhenNamed) {
  with_empty_home([](const fs::path&) {
    const std::string key = key_for("t4");
    ASSERT_TRUE(DiskCache().write(key, "from disk"));
    const fs::path shared = folder();
    fs::permissions(shared, fs::perms::all);
    EXPECT_FALSE(DiskCache().read(key));
    EXPECT_FALSE(DiskCache().write(key, "other"));
    EXPECT_THAT(cache_info().problem, HasSubstr("other users can write"));
    set_variable("WARPFIT_CACHE_DIR", shared);
    EXPECT_EQ(DiskCache().read(key), "from disk");
  });
}

TEST(DiskCache, ClearingRemovesOnlyOurEntries) {
  with_empty_home([](const fs::path& home) {
    set_variable("WARPFIT_CACHE_DIR", home);
    const std::string hex(kDigestLength, 'a');
    for (const std::string& name : {std::string("notes.warpfit"), hex, hex + ".txt"})
      std::ofstream(home / name) << "mine";
    fs::create_directory(home / (hex + ".warpfit"));
    ASSERT_TRUE(DiskCache().write(key_for("t4"), "12345"));
    EXPECT_EQ(cache_info().entries, 1U);
    EXPECT_EQ(cache_info().bytes, kDigestLength + 5);
    EXPECT_EQ(clear_cache().bytes, kDigestLength + 5);
    EXPECT_EQ(cache_info().entries, 0U);
    EXPECT_THAT(files(), SizeIs(4));
  });
}

}  // namespace
}  // namespace warpfit::jit
