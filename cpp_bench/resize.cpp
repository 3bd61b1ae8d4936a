// Gives the pixels of runtime/images/resizing.py, so it rounds where OpenCV rounds.
#include <algorithm>
#include <cmath>

#include "image.h"

namespace {

constexpr double kHalveFrom = 2.5;
constexpr int kWeightOne = 2048;

// The mean of each block of `across` by `down` pixels. An odd last row or column is left out.
Image halve(const Image& source, int across, int down) {
  Image image(source.width / across, source.height / down);
  for (int y = 0; y < image.height; ++y) {
    const uint8_t *top = source.at(0, y * down), *bottom = source.at(0, y * down + down - 1);
    for (int x = 0; x < image.width; ++x)
      for (int channel = 0; channel < 3; ++channel) {
        const int left = 3 * x * across + channel, right = left + 3 * (across - 1);
        image.at(x, y)[channel] = (top[left] + top[right] + bottom[left] + bottom[right] + 2) >> 2;
      }
  }
  return image;
}

// Five taps that add up to 32, by the ratio that is left for interpolation.
std::vector<int> taps(double ratio) {
  if (ratio >= 2.125) return {0, 8, 16, 8, 0};
  if (ratio >= 1.75) return {-2, 8, 20, 8, -2};
  if (ratio >= 1.25) return {-3, 8, 22, 8, -3};
  return {0, 0, 32, 0, 0};
}

int reflect(int index, int length) {
  return std::clamp(index < 0 ? -index - 1 : index >= length ? 2 * length - index - 1 : index, 0, length - 1);
}

Image low_pass(const Image& source, int size) {
  const auto across = taps(double(source.width) / size), down = taps(double(source.height) / size);
  Image image(source.width, source.height);
  std::vector<int> row(3 * source.width);
  for (int y = 0; y < source.height; ++y) {
    std::fill(row.begin(), row.end(), 0);
    for (int tap = 0; tap < 5; ++tap) {
      const uint8_t* values = source.at(0, reflect(y + tap - 2, source.height));
      for (size_t index = 0; index < row.size(); ++index) row[index] += down[tap] * values[index];
    }
    for (int x = 0; x < source.width; ++x)
      for (int channel = 0; channel < 3; ++channel) {
        int sum = 512;
        for (int tap = 0; tap < 5; ++tap) sum += across[tap] * row[3 * reflect(x + tap - 2, source.width) + channel];
        image.at(x, y)[channel] = std::clamp(sum >> 10, 0, 255);
      }
  }
  return image;
}

struct Neighbours {
  int first, second, first_weight, second_weight;
};

// Beyond an edge, OpenCV gives a column all the weight, but splits it between two copies of a row.
std::vector<Neighbours> neighbours(int length, int size, bool columns) {
  std::vector<Neighbours> all;
  for (int index = 0; index < size; ++index) {
    const float place = (index + 0.5) * (1 / (double(size) / length)) - 0.5;
    const int before = std::floor(place);
    const float share = columns && (before < 0 || before >= length - 1) ? 0 : place - before;
    all.push_back({std::clamp(before, 0, length - 1), std::clamp(before + 1, 0, length - 1),
                   int(std::lrint((1 - share) * kWeightOne)), int(std::lrint(share * kWeightOne))});
  }
  return all;
}

Image interpolate(const Image& source, int size) {
  const auto columns = neighbours(source.width, size, true), rows = neighbours(source.height, size, false);
  Image image(size, size);
  for (int y = 0; y < size; ++y)
    for (int x = 0; x < size; ++x)
      for (int channel = 0; channel < 3; ++channel) {
        const auto weighted = [&](int row, int weight) {
          const int along = source.at(columns[x].first, row)[channel] * columns[x].first_weight +
                            source.at(columns[x].second, row)[channel] * columns[x].second_weight;
          return (along >> 4) * weight >> 16;
        };
        image.at(x, y)[channel] =
            (weighted(rows[y].first, rows[y].first_weight) + weighted(rows[y].second, rows[y].second_weight) + 2) >> 2;
      }
  return image;
}

}  // namespace

Image resize(Image image, int size) {
  while (true) {
    const bool both = std::min(image.width, image.height) >= 2 * size;
    const int across = both || image.width >= kHalveFrom * size ? 2 : 1;
    const int down = both || image.height >= kHalveFrom * size ? 2 : 1;
    if (across * down == 1) return interpolate(low_pass(image, size), size);
    image = halve(image, across, down);
  }
}
