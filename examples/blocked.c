// C = A·B for row-major float32 matrices, a panel of B at a time so that it stays in the cache.
#include <stddef.h>
#include <string.h>

enum { DEPTH = 128, WIDTH = 512 };

static size_t least(size_t a, size_t b) { return a < b ? a : b; }

void matmul(size_t m, size_t n, size_t k, const float *restrict a, const float *restrict b, float *restrict c) {
    memset(c, 0, m * n * sizeof *c);
    for (size_t left = 0; left < n; left += WIDTH)
        for (size_t top = 0; top < k; top += DEPTH) {
            size_t right = least(left + WIDTH, n), bottom = least(top + DEPTH, k);
            for (size_t row = 0; row < m; row++)
                for (size_t inner = top; inner < bottom; inner++)
                    for (size_t column = left; column < right; column++)
                        c[row * n + column] += a[row * k + inner] * b[inner * n + column];
        }
}
