// The preparation of runtime/images, pixel for pixel, for sRGB JPEG and PNG files.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

struct Image {
  Image(int width, int height) : width(width), height(height), rgb(size_t{3} * width * height) {}
  uint8_t* at(int x, int y) { return &rgb[3 * (size_t(y) * width + x)]; }
  const uint8_t* at(int x, int y) const { return &rgb[3 * (size_t(y) * width + x)]; }

  int width, height;
  std::vector<uint8_t> rgb;
};

// A file's picture, upright and RGB, squashed to `size` by `size`.
Image prepare(const std::string& path, int size);

// Squashed to `size` by `size`.
Image resize(Image image, int size);
