//===- copy.c - Threaded copies, the floor for a pass over memory ---------===//
//
// Both buffers are aligned to a cache line.
//
//===----------------------------------------------------------------------===//

#include <stddef.h>
#include <string.h>

#ifdef __AVX__
#include <immintrin.h>
#endif

enum { kLineBytes = 64 };
typedef float Line __attribute__((vector_size(kLineBytes)));
typedef void (*Method)(Line *to, const Line *from, size_t lines);

static void byLibrary(Line *to, const Line *from, size_t lines) {
  memcpy(to, from, lines * kLineBytes);
}

static void byPlainStores(Line *to, const Line *from, size_t lines) {
  for (size_t i = 0; i < lines; ++i)
    to[i] = from[i];
}

static void byStreamingStores(Line *to, const Line *from, size_t lines) {
#if defined(__AVX512F__)
  for (size_t i = 0; i < lines; ++i)
    _mm512_stream_ps((float *)(to + i), from[i]);
  _mm_sfence();
#elif defined(__AVX__)
  for (size_t i = 0; i < 2 * lines; ++i)
    _mm256_stream_ps((float *)((__m256 *)to + i), ((const __m256 *)from)[i]);
  _mm_sfence();
#else
  byLibrary(to, from, lines);
#endif
}

void copyInParts(int method, Line *to, const Line *from, size_t bytes,
                 int parts) {
  static const Method methods[] = {byLibrary, byPlainStores, byStreamingStores};
  size_t lines = bytes / kLineBytes;
#pragma omp parallel for schedule(static) if (parts > 1)
  for (int part = 0; part < parts; ++part) {
    size_t begin = lines * part / parts, end = lines * (part + 1) / parts;
    methods[method](to + begin, from + begin, end - begin);
  }
  memcpy(to + lines, from + lines, bytes % kLineBytes);
}
