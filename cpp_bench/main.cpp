// Captions photos with a bundle, and times that.
#include <getopt.h>
#include <zlib.h>

#include <algorithm>
#include <chrono>
#include <future>
#include <iomanip>
#include <iostream>
#include <nlohmann/json.hpp>
#include <thread>

#include "captioner.h"

namespace {

// Only a heavy encoder gets several threads for one image, as in runtime/backends/cpu.py.
constexpr double kHeavyGflops = 1;
constexpr int kMostThreads = 8;
constexpr char kUsage[] = R"(Usage: cpp_bench [OPTIONS] BUNDLE PHOTO...

Caption JPEG and PNG files with the bundle in a folder, and time it from pixels to text.

  --backend cpu|cuda               [default: cpu]
  --precision auto|fp32|fp16|int8  [default: auto]
  --beam N     Beam width, 1 to 64.  [default: 3]
  --threads N  CPU threads.  [default: every core]
  --runs N     Single images to time; 0 leaves latency out.  [default: 100]
  --batch N    Images per batch; 0 leaves throughput out.  [default: 16]
  --json       Print one JSON object.
)";

struct Options {
  std::string backend = "cpu", precision = "auto", bundle;
  int beam = 3, threads = std::max(std::thread::hardware_concurrency(), 1u), runs = 100, batch = 16;
  bool json = false;
  std::vector<std::string> photos;
};

[[noreturn]] void misuse(const std::string& cause) {
  std::cerr << cause << "; see cpp_bench --help\n";
  std::exit(2);
}

int number(const char* text, int least, int most) {
  char* end;
  const long value = std::strtol(text, &end, 10);
  if (end == text || *end || value < least || value > most)
    misuse(std::string(text) + " is not a number from " + std::to_string(least) + " to " + std::to_string(most));
  return value;
}

Options parse(int count, char** arguments) {
  const option known[] = {{"backend", 1, nullptr, 'd'}, {"precision", 1, nullptr, 'p'}, {"beam", 1, nullptr, 'k'},
                          {"threads", 1, nullptr, 't'}, {"runs", 1, nullptr, 'r'},      {"batch", 1, nullptr, 'b'},
                          {"json", 0, nullptr, 'j'},    {"help", 0, nullptr, 'h'},      {}};
  Options options;
  for (int key; (key = getopt_long(count, arguments, "h", known, nullptr)) != -1;) switch (key) {
      case 'd': options.backend = optarg; break;
      case 'p': options.precision = optarg; break;
      case 'k': options.beam = number(optarg, 1, 64); break;
      case 't': options.threads = number(optarg, 1, 1024); break;
      case 'r': options.runs = number(optarg, 0, 1'000'000); break;
      case 'b': options.batch = number(optarg, 0, 1024); break;
      case 'j': options.json = true; break;
      case 'h': std::cout << kUsage; std::exit(0);
      default: std::exit(2);  // getopt has named the option
    }
  if (options.backend != "cpu" && options.backend != "cuda") misuse("--backend takes cpu or cuda");
  if (count - optind < 2) misuse("give a bundle's folder and at least one photo");
  options.bundle = arguments[optind];
  options.photos.assign(arguments + optind + 1, arguments + count);
  return options;
}

template <typename Work>
double seconds(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median_latency_ms(Captioner& captioner, const std::vector<Image>& images, int runs) {
  std::vector<double> times;
  for (int run = 0; run < runs; ++run)
    times.push_back(seconds([&] { captioner.caption({&images[run % images.size()]}); }));
  std::sort(times.begin(), times.end());
  return 500 * (times[(runs - 1) / 2] + times[runs / 2]);
}

// Each worker takes full batches, going round the photos.
double images_per_second(Sessions& sessions, const std::vector<Image>& images, int batch, int workers) {
  const size_t rounds = std::max<size_t>(4, images.size() / batch / workers);
  std::vector<std::unique_ptr<Captioner>> captioners;
  for (int worker = 0; worker < workers; ++worker) captioners.push_back(std::make_unique<Captioner>(sessions, batch));
  const auto work = [&](size_t batches) {
    std::vector<std::future<void>> running;
    for (int worker = 0; worker < workers; ++worker)
      running.push_back(std::async(std::launch::async, [&, worker] {
        for (size_t next = worker * batches * batch, round = 0; round < batches; ++round) {
          std::vector<const Image*> chosen;
          for (int row = 0; row < batch; ++row) chosen.push_back(&images[next++ % images.size()]);
          captioners[worker]->caption(chosen);
        }
      }));
    for (auto& one : running) one.get();
  };
  work(1);
  return rounds * batch * workers / seconds([&] { work(rounds); });
}

int run(const Options& options) {
  const bool gpu = options.backend == "cuda";
  const Bundle bundle(options.bundle, options.precision, gpu);
  setenv("ORT_DISABLE_TELEMETRY", "1", 1);
  Ort::Env env(ORT_LOGGING_LEVEL_FATAL, "cpp_bench");  // errors arrive as exceptions
  env.DisableTelemetryEvents();
  const int threads = bundle.encoder_gflops >= kHeavyGflops ? std::min(options.threads, kMostThreads) : 1;
  Sessions sessions(env, bundle, gpu, options.beam, threads);
  Captioner captioner(sessions, 1);

  nlohmann::json report{{"backend", options.backend}, {"precision", bundle.precision}};
  std::vector<Image> images;
  for (const auto& path : options.photos) try {
      Image image = prepare(path, bundle.size);
      const Caption caption = captioner.caption({&image})[0];
      const auto checksum = crc32(0, image.rgb.data(), image.rgb.size());
      report["captions"].push_back(
          {{"path", path}, {"caption", caption.text}, {"score", caption.score}, {"pixels_crc32", checksum}});
      if (!options.json) std::cout << path << '\t' << caption.text << '\n';
      images.push_back(std::move(image));
    } catch (const std::runtime_error& error) {
      report["captions"].push_back({{"path", path}, {"error", error.what()}});
      std::cerr << path << ": " << error.what() << '\n';
    }

  std::cout << std::fixed << std::setprecision(2);
  if (options.runs && !images.empty()) {
    const double latency = report["latency_ms"] = median_latency_ms(captioner, images, options.runs);
    if (!options.json) std::cout << "One image: " << latency << " ms\n";
  }
  if (options.batch && !images.empty()) {
    Sessions single_threaded(env, bundle, gpu, options.beam, 1);
    const double rate = report["images_per_s"] =
        images_per_second(single_threaded, images, options.batch, gpu ? 1 : options.threads);
    if (!options.json) std::cout << "Batches of " << options.batch << ": " << rate << " images a second\n";
  }
  if (options.json) std::cout << report.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) << '\n';
  return images.size() < options.photos.size();
}

}  // namespace

int main(int count, char** arguments) {
  try {
    return run(parse(count, arguments));
  } catch (const std::exception& error) {
    std::cerr << "Error: " << error.what() << '\n';
    return 1;
  }
}
