#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <climits>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <optional>
#include <string>
#include <vector>

#include "cli/attention_options.hpp"
#include "cli/commands.hpp"
#include "cli/inspect.hpp"
#include "cli/model_options.hpp"
#include "cli/product_options.hpp"
#include "cli/selftest.hpp"
#include "cli/size_option.hpp"
#include "ops/linear/work.hpp"
#include "warpfit/error.hpp"

namespace warpfit::cli {
namespace {

constexpr int kFine = 0;
constexpr int kFailed = 1;
constexpr int kBadInput = 2;

/// What the command line said. `answer` is set by the command that it named.
struct Request {
  bool json = false;
  ops::LinearShape linear;
  ops::GroupedShape grouped;
  ops::MoeShape moe;
  ops::AttentionShape attention;
  ModelOptions model;
  ops::Machines machines;
  std::vector<std::string> gpu_words;  ///< A name such as RTX 4090 needs no quotes.
  std::vector<std::string> reports;
  std::string bundle;
  std::optional<std::string> rehearsed;
  std::optional<int> sms;
  Selftest selftest;
  Inspect inspect;
  std::optional<std::string> tuning_file;
  std::optional<Answer> answer;

  /// With --as, --sms belongs to the rehearsal.
  [[nodiscard]] std::optional<int> sm_limit() const { return rehearsed ? std::nullopt : sms; }

  /// Follows --as, or else WARPFIT_AS, while the result lives.
  [[nodiscard]] std::optional<Rehearsal> rehearsal() const {
    if (!rehearsed) return std::nullopt;
    if (Device::named(*rehearsed).is_cpu() || gpu_count() > 0)
      return std::optional<Rehearsal>(std::in_place, *rehearsed, sms);
    throw Error(
        ErrorKind::unsupported,
        fmt::format(
            "--as {} needs a GPU to stand in, and this machine has none; `warpfit explain --gpu` plans without one",
            *rehearsed));
  }
};

CLI::App* add_command(CLI::App& parent, const std::string& name, const std::string& description, Request& request) {
  CLI::App* command = parent.add_subcommand(name, description);
  command->add_flag_callback("--json", [&request] { request.json = true; }, "Print JSON");
  return command;
}

/// Adds OP SHAPE to the command. The result gives it, if it was there, once the command line is parsed.
auto add_shape(CLI::App& command, Request& request) {
  command.require_subcommand(0, 0);  // Any number, so that a second one is refused by name.
  const auto add_operation = [&](const std::string& name, const std::string& description) -> CLI::App& {
    return *add_command(command, name, description, request)->fallthrough();  // The command's own options may follow.
  };
  add_linear_shape(add_operation("linear", "activation(x @ weight^T + bias) + residual"), request.linear);
  add_grouped_shape(
      *add_operation("grouped-linear", "linear with a weight for each group of rows").alias("grouped_linear"),
      request.grouped);
  add_moe_shape(add_operation("moe", "A layer of experts; the default sizes are Qwen3-30B-A3B's"), request.moe);
  add_attention_shape(add_operation("attention", "softmax(q @ k^T / sqrt(head size)) @ v"), request.attention);
  return [&request, &command]() -> std::optional<Shape> {
    const std::vector<CLI::App*> given = command.get_subcommands();
    if (given.empty()) return std::nullopt;
    const std::string& name = given.front()->get_name();
    if (given.back() != given.front()) {
      throw Error(ErrorKind::bad_value,
                  fmt::format("both {} and {} are given; expected one operation", name, given.back()->get_name()));
    }
    if (name == "linear") return request.linear;
    if (name == "grouped-linear") return request.grouped;
    return name == "moe" ? Shape{request.moe} : Shape{request.attention};
  };
}

/// Adds WORK to the command. The result gives its jobs, once the command line is parsed.
auto add_work(CLI::App& command, Request& request) {
  const auto shape = add_shape(command, request);
  command.add_option("--from", request.reports, "What warpfit.report().save() wrote; may be repeated")
      ->allow_extra_args(false)
      ->type_name("report.json");
  request.model.add_to(command, true);
  return [&command, &request, shape] {
    std::vector<ops::Job> jobs;
    if (const auto given = shape()) jobs.push_back(std::visit([](const auto& it) { return ops::job_for(it); }, *given));
    for (const std::string& report : request.reports)
      std::ranges::move(ops::jobs_in_report(report), std::back_inserter(jobs));
    request.model.add_jobs(jobs);
    if (!jobs.empty()) return jobs;
    throw Error(ErrorKind::bad_value,
                fmt::format("{} needs work; expected linear, grouped-linear, moe or attention and a shape, "
                            "--model config.json or --from report.json",
                            command.get_name()));
  };
}

/// Adds the options behind `Request::rehearsal`.
void add_rehearsal(CLI::App& command, Request& request) {
  command.add_option("--as", "Rehearse this GPU on the one that is here")
      ->each([&request](const std::string& gpu) { request.rehearsed = gpu; })
      ->type_name("GPU");
  command.add_option("--sms", "Use only this many SMs; with --as, in place of that GPU's own count")
      ->each([&request](const std::string& text) {
        request.sms = static_cast<int>(std::clamp<std::int64_t>(size_from(text, "sms"), INT_MIN, INT_MAX));
      })
      ->type_name("COUNT");
}

void add_driver(CLI::App& command, std::optional<std::string>& driver) {
  command.add_option("--driver", "The driver's CUDA version; the default is this machine's, or the newest")
      ->each([&driver](const std::string& version) { driver = version; })
      ->type_name("VERSION");
}

void add_machines(CLI::App& command, ops::Machines& machines) {
  command.add_option("--gpu", "Names or capabilities, such as t4,a10,10.7; the default is this machine's best device")
      ->each([&machines](const std::string& name) { machines.gpus.push_back(name); })
      ->delimiter(',')
      ->take_all()
      ->type_name("A,B");
  command.add_option("--nvrtc", "The compiler's version, or none; the default is this machine's, or a current one")
      ->each([&machines](const std::string& version) { machines.nvrtc = version; })
      ->type_name("VERSION");
  add_driver(command, machines.driver);
}

void add_inspect(CLI::App& app, Request& request) {
  CLI::App* command = add_command(app, "inspect", "Say whether a wheel, library or folder will run on a GPU", request);
  Inspect& inspect = request.inspect;
  command->add_option("path", inspect.paths, "Wheels, libraries, archives, objects, cubins, fatbins, PTX or folders")
      ->required();
  const auto add_list = [&](const std::string& name, std::vector<std::string>& values, const std::string& description) {
    // One word each, so that paths may follow.
    return command->add_option(name, values, description)->delimiter(',')->allow_extra_args(false)->type_name("A,B");
  };
  CLI::Option* gpus = add_list("--gpu", inspect.gpus, "Names, capabilities or all; the default is this machine's GPUs");
  CLI::Option* allow = add_list("--allow", inspect.allowed, "Verdicts besides runs and jit that exit with 0");
  add_driver(*command, inspect.driver);
  command->add_option("--kernels", "Name up to this many missing or stubbed kernels of each file, in full")
      ->each([&inspect](const std::string& text) {
        const std::int64_t count = size_from(text, "kernels");
        if (count < 0) throw Error(ErrorKind::bad_value, fmt::format("kernels is {}; expected 0 or more", count));
        inspect.most_kernels = count;
      })
      ->type_name("COUNT");
  command->add_flag("--list", inspect.list, "Only count each file's images by target")->excludes(gpus, allow);
  command->callback([&request] { request.answer = run_inspect(request.inspect); });
}

void add_commands(CLI::App& app, Request& request) {
  add_command(app, "doctor", "Say what is on this machine, what will run, and what to fix", request)
      ->callback([&request] { request.answer = examine_machine(); });

  CLI::App* gpus = add_command(app, "gpus", "List the GPUs that warpfit knows, or describe one", request);
  gpus->add_option("name", request.gpu_words, "A product name or a capability");
  gpus->callback([&request] {
    const std::vector<std::string>& words = request.gpu_words;
    request.answer = words.empty() ? list_gpus() : describe_gpu(fmt::to_string(fmt::join(words, " ")));
  });

  CLI::App* explaining = add_command(app, "explain", "Say what would run on GPUs that need not be here", request);
  explaining->callback([&request, shape = add_shape(*explaining, request)] {
    const std::optional<Shape> given = shape();
    if (given.has_value() == request.model.given()) {
      throw Error(ErrorKind::bad_value,
                  "explain needs an operation or a model; expected one of linear, grouped-linear, moe, attention and "
                  "--model config.json");
    }
    request.answer = given ? explain(*given, request.machines)
                           : explain_model(request.model.model(), request.model.uses().front(), request.machines);
  });
  request.model.add_to(*explaining, false);
  add_machines(*explaining, request.machines);
  for (CLI::App* operation : explaining->get_subcommands({})) add_machines(*operation, request.machines);

  CLI::App* running = add_command(app, "run", "Run, check and time an operation, or the founding cases", request);
  add_rehearsal(*running, request);
  running->callback([&request, shape = add_shape(*running, request)] {
    const std::optional<Shape> given = shape();
    const auto rehearsal = request.rehearsal();
    const std::optional<int> sms = request.sm_limit();
    request.answer = given ? run(*given, sms) : run_founding_cases(sms);
  });

  CLI::App* tuning = add_command(app, "tune", "Time the candidates on this GPU, and store the quickest", request);
  add_rehearsal(*tuning, request);
  tuning->add_option("-o,--output", "The tuning file to add to; the default is WARPFIT_TUNING's, or the cache folder's")
      ->each([&request](const std::string& file) { request.tuning_file = file; })
      ->type_name("FILE");
  tuning->callback([&request, jobs = add_work(*tuning, request)] {
    const std::vector<ops::Job> work = jobs();
    const auto rehearsal = request.rehearsal();
    request.answer = tune(work, request.sm_limit(), request.tuning_file);
  });

  CLI::App* precompiling = add_command(app, "precompile", "Build a bundle for GPUs that need not be here", request);
  add_machines(*precompiling, request.machines);
  precompiling->add_option("-o,--output", request.bundle, "The bundle to write")->type_name("BUNDLE")->required();
  precompiling->callback([&request, jobs = add_work(*precompiling, request)] {
    request.answer = precompile(jobs(), request.machines, request.bundle);
  });

  CLI::App* testing =
      add_command(app, "selftest", "Check each kernel that can run here, and record the verdicts", request);
  testing->add_option("--as", request.selftest.as, "Rehearse this GPU on the one that is here")->type_name("GPU");
  testing->add_option("--time-limit", request.selftest.seconds, "For each kernel; the default is 30")
      ->type_name("SECONDS")
      ->check(CLI::Range(1, 86400));
  testing->callback([&request] { request.answer = run_selftest(request.selftest); });

  add_inspect(app, request);

  CLI::App* cache = add_command(app, "cache", "Show where compiled kernels are kept", request);
  const CLI::App* clear = add_command(*cache, "clear", "Remove them", request);
  cache->callback([&request, clear] { request.answer = clear->parsed() ? empty_cache() : show_cache(); });
}

int answer(int argc, const char* const* argv) {
  CLI::App app("Fast transformer kernels that fit whatever NVIDIA GPU you have, and say why.", "warpfit");
  Request request;
  app.add_flag_callback("--json", [&request] { request.json = true; }, "Print JSON");
  app.set_version_flag("--version", "warpfit " WARPFIT_VERSION);
  app.require_subcommand(0, 1);
  add_commands(app, request);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kFine : kBadInput;
  }
  if (!request.answer) {
    fmt::print(stderr, "{}", app.help());
    return kBadInput;
  }
  // A path need not be UTF-8.
  const Answer& answer = *request.answer;
  fmt::print("{}", request.json ? answer.json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n' : answer.text);
  if (std::fflush(stdout) != 0) throw Error(ErrorKind::runtime, "the output could not be written");
  return answer.fine ? kFine : kFailed;
}

int fail(const std::exception& error, int status) {
  std::fputs("warpfit: ", stderr);
  std::fputs(error.what(), stderr);
  std::fputs("\n", stderr);
  return status;
}

}  // namespace
}  // namespace warpfit::cli

int main(int argc, char** argv) {
  using warpfit::ErrorKind;
  namespace cli = warpfit::cli;
  try {
    return cli::answer(argc, argv);
  } catch (const warpfit::Error& error) {
    const bool is_bad_input = error.kind() == ErrorKind::bad_value || error.kind() == ErrorKind::bad_type;
    return cli::fail(error, is_bad_input ? cli::kBadInput : cli::kFailed);
  } catch (const std::exception& error) {
    return cli::fail(error, cli::kFailed);
  }
}
