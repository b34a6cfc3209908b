#include "hardware/process.hpp"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <iostream>

#include "warpfit/error.hpp"

namespace warpfit::testing {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void run_and_exit(const std::function<void()>& body) {
  EXPECT_NO_THROW(body());
  const ::testing::TestResult& result = *::testing::UnitTest::GetInstance()->current_test_info()->result();
  for (int i = 0; i < result.total_part_count(); ++i) std::cerr << result.GetTestPartResult(i);
  _exit(result.Failed() ? 1 : 0);
}

}  // namespace

void in_fresh_process(const std::function<void()>& body) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(run_and_exit(body), ::testing::ExitedWithCode(0), "");
}

bool is_fresh_process() {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  return ::testing::internal::InDeathTestChild();
}

Fork::Fork(const std::function<void()>& body) : pid_(fork()) {
  if (pid_ == 0) run_and_exit(body);
}

int Fork::result() const {
  int status = 0;
  if (pid_ < 0 || waitpid(pid_, &status, 0) != pid_) return 1;
  return WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
}

ScratchFolder::ScratchFolder() {
  std::string name = fs::temp_directory_path() / "warpfit-test-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw std::system_error(errno, std::generic_category(), name);
  path_ = name;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

void set_variable(const char* name, const std::string& value) { ASSERT_EQ(setenv(name, value.c_str(), 1), 0); }

std::string error_of(const std::function<void()>& body) {
  try {
    body();
  } catch (const Error& error) {
    return error.what();
  }
  ADD_FAILURE() << "no error was thrown";
  return "";
}

}  // namespace warpfit::testing
