#include <cstdio>  // before jpeglib.h, which needs FILE

#include <jerror.h>
#include <jpeglib.h>
#include <libexif/exif-data.h>
#include <png.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <memory>
#include <stdexcept>

#include "image.h"

namespace {

constexpr uint64_t kMostPixels = 250'000'000;
const std::string kExifHeader("Exif\0\0", 6);

void check_size(uint64_t width, uint64_t height) {
  if (width * height > kMostPixels) throw std::runtime_error("it is above 250 megapixels; scale it down");
}

[[noreturn]] void throw_jpeg_error(j_common_ptr jpeg) {
  char message[JMSG_LENGTH_MAX];
  jpeg->err->format_message(jpeg, message);
  throw std::runtime_error(message);
}

Image read_jpeg(FILE* file, int size, std::string& exif) {
  jpeg_error_mgr errors;
  jpeg_decompress_struct jpeg;
  jpeg.err = jpeg_std_error(&errors);
  errors.error_exit = throw_jpeg_error;
  errors.emit_message = [](j_common_ptr common, int) {  // libjpeg would paint the missing part grey
    if (common->err->msg_code == JWRN_JPEG_EOF) throw_jpeg_error(common);
  };
  jpeg_create_decompress(&jpeg);
  const std::unique_ptr<jpeg_decompress_struct, void (*)(j_decompress_ptr)> owner(&jpeg, jpeg_destroy_decompress);
  jpeg_stdio_src(&jpeg, file);
  jpeg_save_markers(&jpeg, JPEG_APP0 + 1, 0xffff);
  jpeg_read_header(&jpeg, TRUE);
  check_size(jpeg.image_width, jpeg.image_height);
  if (jpeg.num_components == 4) throw std::runtime_error("it is a CMYK JPEG; save it as RGB");
  for (auto marker = jpeg.marker_list; marker && exif.empty(); marker = marker->next) {
    const std::string data(marker->data, marker->data + marker->data_length);
    if (data.rfind(kExifHeader, 0) == 0) exif = data;
  }
  const unsigned fits = std::min(jpeg.image_width, jpeg.image_height) / size;
  jpeg.scale_num = 1;
  jpeg.scale_denom = fits >= 8 ? 8 : fits >= 4 ? 4 : fits >= 2 ? 2 : 1;
  jpeg.out_color_space = JCS_RGB;
  jpeg_start_decompress(&jpeg);
  Image image(jpeg.output_width, jpeg.output_height);
  while (jpeg.output_scanline < jpeg.output_height) {
    JSAMPROW row = image.at(0, jpeg.output_scanline);
    jpeg_read_scanlines(&jpeg, &row, 1);
  }
  return image;
}

// Not libpng's simplified API: it corrects gamma, and Pillow does not.
Image read_png(FILE* file, std::string& exif) {
  struct Reader {
    png_structp png = png_create_read_struct(
        PNG_LIBPNG_VER_STRING, nullptr, [](png_structp, const char* message) { throw std::runtime_error(message); },
        [](png_structp, const char*) {});
    png_infop info = png_create_info_struct(png);
    ~Reader() { png_destroy_read_struct(&png, &info, nullptr); }
  } reader;
  const auto [png, info] = std::pair(reader.png, reader.info);
  png_init_io(png, file);
  png_read_info(png, info);
  check_size(png_get_image_width(png, info), png_get_image_height(png, info));
  Image image(png_get_image_width(png, info), png_get_image_height(png, info));
  png_get_color_type(png, info) == PNG_COLOR_TYPE_GRAY ? png_set_scale_16(png) : png_set_strip_16(png);
  png_set_expand(png);
  png_set_gray_to_rgb(png);
  png_set_add_alpha(png, 255, PNG_FILLER_AFTER);
  png_set_interlace_handling(png);
  png_read_update_info(png, info);
  std::vector<uint8_t> rgba(image.rgb.size() / 3 * 4);
  std::vector<png_bytep> rows;
  for (size_t start = 0; start < rgba.size(); start += size_t{4} * image.width) rows.push_back(&rgba[start]);
  png_read_image(png, rows.data());
  png_read_end(png, info);
  png_uint_32 length;
  if (png_bytep data; png_get_eXIf_1(png, info, &length, &data)) exif = kExifHeader + std::string(data, data + length);
  for (size_t index = 0; index < image.rgb.size(); ++index) {  // laid over white
    const int value = rgba[index / 3 * 4 + index % 3], alpha = rgba[index / 3 * 4 + 3];
    image.rgb[index] = (value * alpha + 255 * (255 - alpha) + 127) / 255;
  }
  return image;
}

int orientation(const std::string& exif) {
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(
      exif_data_new_from_data(reinterpret_cast<const unsigned char*>(exif.data()), exif.size()), exif_data_unref);
  const ExifEntry* entry = data ? exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (!entry || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return 1;
  return exif_get_short(entry->data, exif_data_get_byte_order(data.get()));
}

Image upright(Image stored, int turn) {
  if (turn < 2 || turn > 8) return stored;
  const bool swap = turn >= 5;
  const bool mirror = turn == 2 || turn == 3 || turn == 7 || turn == 8;
  const bool flip = turn == 3 || turn == 4 || turn == 6 || turn == 7;
  Image image(swap ? stored.height : stored.width, swap ? stored.width : stored.height);
  for (int y = 0; y < stored.height; ++y)
    for (int x = 0; x < stored.width; ++x)
      std::copy_n(stored.at(mirror ? stored.width - 1 - x : x, flip ? stored.height - 1 - y : y), 3,
                  swap ? image.at(y, x) : image.at(x, y));
  return image;
}

}  // namespace

Image prepare(const std::string& path, int size) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rb"), std::fclose);
  if (!file) throw std::runtime_error(std::strerror(errno));
  const int first = std::ungetc(std::fgetc(file.get()), file.get());
  if (first != 0xff && first != 0x89) throw std::runtime_error("it is neither a JPEG nor a PNG file");
  std::string exif;
  Image stored = first == 0xff ? read_jpeg(file.get(), size, exif) : read_png(file.get(), exif);
  return upright(resize(std::move(stored), size), exif.empty() ? 1 : orientation(exif));
}
